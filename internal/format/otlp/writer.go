package otlp

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"time"

	"chsink/internal/datum"
)

// maxValues bounds those of a record and its parents together. A value takes up to 36 times its bytes in the message.
const maxValues = 250_000

// writer adds fields to the object that is open in a tree.
type writer struct {
	tree  *datum.Tree
	names *datum.Names
	values

	instant datum.Scalar
	digits  [32]byte // of an id
}

func newWriter(tree *datum.Tree) writer {
	names := &datum.Names{}
	for _, traits := range allFields() {
		names.List = append(names.List, traits.name)
	}
	return writer{tree: tree, names: names, values: newValues(tree), instant: datum.Scalar{Kind: datum.Instant}}
}

// checkRoom refuses a record that has too many values.
func checkRoom(values int) error {
	if values > maxValues {
		return fmt.Errorf("a record, with its resource and scope, has more than the limit of %d values", maxValues)
	}
	return nil
}

// openLevel starts the object of a record or of one of its parents.
func (w *writer) openLevel() datum.Node { return w.tree.OpenRecord(w.names) }

func (w *writer) text(name field, text datum.Span) {
	w.tree.SetField(int(name))
	w.tree.AddText(datum.Text, text)
}

// label adds the text for an enum's number, which is empty if there is none.
func (w *writer) label(name field, number uint64, labels []string) {
	var text []byte
	if index := uint32(number); index < uint32(len(labels)) {
		text = append(w.digits[:0], labels[index]...)
	}
	w.text(name, w.tree.Hold(text))
}

func (w *writer) word(name field, kind datum.Kind, word uint64) {
	w.tree.SetField(int(name))
	w.tree.AddWord(kind, 0, word)
}

func (w *writer) signed(name field, n int64) { w.word(name, datum.Int, uint64(n)) }

func (w *writer) unsigned(name field, n uint64) { w.word(name, narrowest(datum.Uint, n), n) }

// narrowest prefers Int to Uint, as columns and conditions take that more quickly.
func narrowest(kind datum.Kind, word uint64) datum.Kind {
	if kind == datum.Uint && word <= math.MaxInt64 {
		return datum.Int
	}
	return kind
}

func (w *writer) flag(name field, isSet bool) {
	var word uint64
	if isSet {
		word = 1
	}
	w.word(name, datum.Bool, word)
}

func (w *writer) double(name field, bits uint64) { w.word(name, datum.Float64, bits) }

// optionalDouble adds null for a member that is absent.
func (w *writer) optionalDouble(name field, f *frame, slot int) {
	if f.has(slot) {
		w.double(name, f.number(slot))
	} else {
		w.word(name, datum.Null, 0)
	}
}

// time reads the nanoseconds as a signed number, as the exporter does.
func (w *writer) time(name field, nanos uint64) {
	w.instant.Int = int64(nanos)
	w.instant.Time = time.Unix(0, int64(nanos))
	w.tree.SetField(int(name))
	w.tree.Add(&w.instant)
}

// id adds an id in hexadecimal. One that is absent or all zero is empty.
func (w *writer) id(name field, f *frame, slot int) error {
	id, err := idIn(f, slot)
	if len(bytes.TrimLeft(id, "\x00")) == 0 {
		id = nil
	}
	w.text(name, w.tree.Hold(hex.AppendEncode(w.digits[:0], id)))
	return err
}

// fullID is id for an exemplar, where the exporter writes zeros for one that is absent.
func (w *writer) fullID(name field, f *frame, slot int) error {
	id, err := idIn(f, slot)
	if len(id) == 0 {
		var zeros [16]byte
		id = zeros[:f.typ.members[slot].encoding.idSize()]
	}
	w.text(name, w.tree.Hold(hex.AppendEncode(w.digits[:0], id)))
	return err
}

func idIn(f *frame, slot int) ([]byte, error) {
	own, id := &f.typ.members[slot], f.tree.Text(f.span(slot))
	if size := own.encoding.idSize(); len(id) != 0 && len(id) != size {
		return nil, fmt.Errorf("%s has %d bytes, and must have %d or none", own.name, len(id), size)
	}
	return id, nil
}

// objects adds an array with an object for each occurrence of a message. addFields fills one.
func (w *writer) objects(name field, f *frame, slot int, addFields func(*frame) error) error {
	w.tree.SetField(int(name))
	array := w.tree.Open(datum.Array)
	defer w.tree.Close(array)

	return f.eachMessage(slot, func(inner *frame) error {
		if err := checkRoom(int(w.tree.Next())); err != nil {
			return err
		}
		defer w.tree.Close(w.tree.OpenRecord(w.names))
		return addFields(inner)
	})
}

// numbers adds an array of a repeated number.
func (w *writer) numbers(name field, f *frame, slot int, kind datum.Kind) error {
	w.tree.SetField(int(name))
	array := w.tree.Open(datum.Array)
	defer w.tree.Close(array)

	return f.eachNumber(slot, func(word uint64) error {
		w.tree.AddWord(narrowest(kind, word), 0, word)
		return checkRoom(int(w.tree.Next()))
	})
}

func (w *writer) attributes(name field, f *frame, slot int) error {
	w.tree.SetField(int(name))
	return w.addAttributes(f, slot)
}

func (w *writer) body(f *frame, slot int) error {
	return f.within(slot, f.merged(slot), func(own *frame) error {
		w.tree.SetField(int(body))
		return w.addOutermost(own)
	})
}

// serviceName adds the text of the first service.name among some attributes.
func (w *writer) serviceName(attributes datum.Node) {
	tree := w.tree
	var text []byte
	for n := attributes + 1; n < tree.End(attributes); n = tree.End(n) {
		if string(tree.Key(attributes, n)) == "service.name" {
			text = w.textOf(n)
			break
		}
	}
	w.text(serviceName, tree.Hold(text))
}
