package otlp

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
)

// The members of an AnyValue.
const (
	stringValue = iota + 1
	boolValue
	intValue
	doubleValue
	arrayValue
	kvlistValue
	bytesValue
	// stringIndex is only for profiles, and counts as no value here.
	stringIndex
)

// values adds attributes and bodies to a tree. They keep their types, and are spelt so that a String
// column gets the exporter's text: a double as a Number, bytes in base64, and anything nested as the
// JSON that encoding/json writes.
type values struct {
	tree *datum.Tree
	// entries has those of the maps that are being added; a stack.
	entries []entry

	spelt   *bytes.Buffer
	encoder *json.Encoder // writes to spelt
}

// entry is a KeyValue.
type entry struct {
	key, value datum.Span
	// start has the first eight bytes of the key, which decide most comparisons.
	start uint64
}

func newValues(tree *datum.Tree) values {
	v := values{tree: tree, spelt: &bytes.Buffer{}}
	v.encoder = json.NewEncoder(v.spelt)
	v.encoder.SetEscapeHTML(false)
	return v
}

func (v *values) size() int {
	const entryBytes = 40
	return entryBytes*cap(v.entries) + v.spelt.Cap()
}

// addAttributes adds the map of a repeated KeyValue. It keeps all entries of one key, in their order.
func (v *values) addAttributes(f *frame, slot int) error {
	object := v.tree.OpenSorted()
	defer v.tree.Close(object)

	v.entries = v.entries[:0]
	entries, err := v.sortedEntries(f, slot)
	if err != nil {
		return err
	}
	for _, e := range entries {
		v.tree.SetKey(e.key)
		if text, isText := plainText(v.tree, e.value); isText {
			v.tree.AddText(datum.Text, text)
		} else if word, isInteger := plainInteger(v.tree.Text(e.value)); isInteger {
			v.tree.AddWord(datum.Int, 0, word)
		} else if err := v.withValue(f, slot, e, v.addOutermost); err != nil {
			return err
		}
	}
	return nil
}

// sortedEntries pushes the entries of a repeated KeyValue onto the stack, and returns them.
func (v *values) sortedEntries(f *frame, slot int) ([]entry, error) {
	first := len(v.entries)
	for all := f.all(slot); all.next(); {
		v.entries = append(v.entries, entry{})
		e := &v.entries[len(v.entries)-1]
		if isPlain := e.readPlain(v.tree, all.span()); !isPlain {
			own, err := all.open()
			if err != nil {
				return nil, all.locate(err)
			}
			e.key, e.value = own.span(1), own.merged(2)
			if *f.mayJoin < 0 {
				return nil, all.locate(errTooManyParts)
			}
		}
		e.start = startOf(v.tree.Text(e.key))

		if err := checkRoom(int(v.tree.Next()) + len(v.entries)); err != nil {
			return nil, err
		}
	}

	entries := v.entries[first:]
	v.sort(entries)
	return entries, nil
}

// startOf pads a short key with zeros.
func startOf(key []byte) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64(key)
	}
	var start uint64
	for i, c := range key {
		start |= uint64(c) << (56 - 8*i)
	}
	return start
}

// sort keeps the order of equal keys. It inserts the entries of a short list itself, which spares a call for each comparison.
func (v *values) sort(entries []entry) {
	const mostInserted = 32
	if len(entries) > mostInserted {
		slices.SortStableFunc(entries, func(a, b entry) int { return v.compareKeys(&a, &b) })
		return
	}

	for i := 1; i < len(entries); i++ {
		e, at := entries[i], i
		for at > 0 && entries[at-1].start >= e.start && (entries[at-1].start > e.start || v.compareKeys(&entries[at-1], &e) > 0) {
			entries[at] = entries[at-1]
			at--
		}
		entries[at] = e
	}
}

func (v *values) compareKeys(a, b *entry) int {
	return bytes.Compare(v.tree.Text(a.key), v.tree.Text(b.key))
}

// The tags of the first and second member of a message, if those have a length.
const firstTag, secondTag = 1<<3 | 2, 2<<3 | 2

// readPlain is a shortcut for a KeyValue that has a short key and a short value. Most programs
// write the key first, and the Collector writes it last.
func (e *entry) readPlain(tree *datum.Tree, at datum.Span) (isPlain bool) {
	data := tree.Text(at)
	if len(data) < 2 || data[1] >= 0x80 {
		return false
	}
	middle := 2 + int(data[1])
	if len(data) < middle+2 || !endsWithShortField(data[middle:]) {
		return false
	}

	earlier := datum.Span{From: at.From + 2, To: at.From + middle}
	later := datum.Span{From: earlier.To + 2, To: at.To}
	if data[0] == secondTag && data[middle] == firstTag {
		e.key, e.value = later, earlier
		return true
	}
	e.key, e.value = earlier, later
	return data[0] == firstTag && data[middle] == secondTag
}

// plainInteger is a shortcut for an AnyValue that has an integer.
func plainInteger(data []byte) (word uint64, isPlain bool) {
	const integerTag = intValue << 3
	if len(data) < 2 || data[0] != integerTag {
		return 0, false
	}
	word, width := protowire.ConsumeVarint(data[1:])
	return word, width == len(data)-1
}

// plainText is a shortcut for an AnyValue that has a short string.
func plainText(tree *datum.Tree, at datum.Span) (_ datum.Span, isPlain bool) {
	data := tree.Text(at)
	return datum.Span{From: at.From + 2, To: at.To}, len(data) >= 2 && data[0] == firstTag && endsWithShortField(data)
}

// endsWithShortField reports whether the byte behind a tag is the length of all that follows.
func endsWithShortField(data []byte) bool { return data[1] < 0x80 && int(data[1]) == len(data)-2 }

// withValue visits the AnyValue of one of a member's entries, and adds its key to an error.
func (v *values) withValue(f *frame, slot int, e entry, visit func(*frame) error) error {
	own := &f.typ.members[slot]
	inner, err := f.openInner(own.message.members[2].message, e.value)
	if err == nil {
		err = visit(inner)
	}
	if err != nil {
		return decode.Within(fmt.Sprintf("%s[%s]", own.name, column.Excerpt(v.tree.Text(e.key))), err)
	}
	return nil
}

// addOutermost adds an AnyValue that lies in no other. One that is nested gets its JSON.
func (v *values) addOutermost(f *frame) error {
	n := v.tree.Next()
	if err := v.add(f, 0); err != nil {
		return err
	}

	if v.tree.Kind(n) >= datum.Array {
		v.spelt.Reset()
		v.spell(n)
		v.tree.CloseSpelt(n, v.tree.Hold(v.spelt.Bytes()))
	}
	return nil
}

// add adds an AnyValue that lies in so many others.
func (v *values) add(f *frame, depth int) error {
	tree := v.tree
	if err := cmp.Or(tree.Check(depth), checkRoom(int(tree.Next()))); err != nil {
		return err
	}

	switch slot := f.chosen(stringValue, boolValue, intValue, doubleValue, arrayValue, kvlistValue, bytesValue, stringIndex); slot {
	case stringValue:
		tree.AddText(datum.Text, f.span(slot))
	case boolValue:
		tree.AddWord(datum.Bool, 0, min(f.number(slot), 1))
	case intValue:
		tree.AddWord(datum.Int, 0, f.number(slot))
	case doubleValue:
		v.addDouble(math.Float64frombits(f.number(slot)))
	case bytesValue:
		v.addBytes(tree.Text(f.span(slot)))
	case arrayValue:
		return f.within(slot, f.span(slot), func(own *frame) error { return v.addArray(own, depth+1) })
	case kvlistValue:
		return f.within(slot, f.span(slot), func(own *frame) error { return v.addKeyValueList(own, depth+1) })
	default:
		tree.AddWord(datum.Null, 0, 0)
	}
	return nil
}

// addDouble adds as text what JSON has no number for.
func (v *values) addDouble(number float64) {
	v.spelt.Reset()
	kind := datum.Text
	switch {
	case math.IsNaN(number):
		v.spelt.WriteString("NaN")
	case math.IsInf(number, 1):
		v.spelt.WriteString("Infinity")
	case math.IsInf(number, -1):
		v.spelt.WriteString("-Infinity")
	default:
		kind = datum.Number
		_ = v.encoder.Encode(number) // it is finite
	}
	v.tree.AddText(kind, v.tree.Hold(bytes.TrimSpace(v.spelt.Bytes())))
}

// addBytes adds null for no bytes, which is what the exporter's JSON has for them.
func (v *values) addBytes(data []byte) {
	if len(data) == 0 {
		v.tree.AddWord(datum.Null, 0, 0)
		return
	}
	v.spelt.Reset()
	v.spelt.Grow(base64.StdEncoding.EncodedLen(len(data)))
	v.tree.AddText(datum.Text, v.tree.Hold(base64.StdEncoding.AppendEncode(v.spelt.AvailableBuffer(), data)))
}

func (v *values) addArray(f *frame, depth int) error {
	defer v.tree.Close(v.tree.Open(datum.Array))
	return f.eachMessage(1, func(element *frame) error { return v.add(element, depth) })
}

// addKeyValueList hides all entries of one key but the last. The exporter stores only that one, and lists the keys within all.
func (v *values) addKeyValueList(f *frame, depth int) error {
	tree, first := v.tree, len(v.entries)
	defer tree.Close(tree.OpenMap())
	defer func() { v.entries = v.entries[:first] }()

	entries, err := v.sortedEntries(f, 1)
	if err != nil {
		return err
	}
	for i, e := range entries {
		tree.SetKey(e.key)
		if i+1 < len(entries) && v.compareKeys(&e, &entries[i+1]) == 0 {
			tree.SetDerived()
		}
		if err := v.withValue(f, 1, e, func(own *frame) error { return v.add(own, depth) }); err != nil {
			return err
		}
	}
	return nil
}

// spell appends a value's JSON to spelt.
func (v *values) spell(n datum.Node) {
	tree, kind := v.tree, v.tree.Kind(n)
	if kind == datum.Text {
		v.spellText(tree.Bytes(n))
		return
	}
	if kind < datum.Array {
		v.spelt.Write(tree.AppendJSON(v.spelt.AvailableBuffer(), n))
		return
	}

	opener, closer := byte('['), byte(']')
	if kind == datum.Object {
		opener, closer = '{', '}'
	}
	v.spelt.WriteByte(opener)
	empty := v.spelt.Len()
	for inner := n + 1; inner < tree.End(n); inner = tree.End(inner) {
		if tree.IsHidden(inner) {
			continue
		}
		if v.spelt.Len() > empty {
			v.spelt.WriteByte(',')
		}
		if kind == datum.Object {
			v.spellText(tree.Key(n, inner))
			v.spelt.WriteByte(':')
		}
		v.spell(inner)
	}
	v.spelt.WriteByte(closer)
}

func (v *values) spellText(text []byte) {
	_ = v.encoder.Encode(string(text)) // any string can be encoded
	v.spelt.Truncate(v.spelt.Len() - len("\n"))
}

// textOf is what a String column makes of an attribute.
func (v *values) textOf(n datum.Node) []byte {
	switch v.tree.Kind(n) {
	case datum.Null:
		return nil
	case datum.Text:
		return v.tree.Bytes(n)
	default:
		return v.tree.AppendJSON(nil, n)
	}
}
