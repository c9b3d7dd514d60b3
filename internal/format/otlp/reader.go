package otlp

import (
	"errors"
	"fmt"

	"chsink/internal/datum"
	"chsink/internal/decode"
)

// The levels of an Outline. A metric is the parent of its points, and so they have one more.
const (
	resourceLevel = iota
	scopeLevel
	recordLevel
	pointLevel
)

// Visitor takes a record with its parents, which are valid during the call. table is an index into the signal's Tables.
type Visitor func(table int, scope *decode.Scope) error

// Reader splits messages into records. It serves one goroutine.
//
// The tree holds the message, and then one value of each level: the current record and its parents.
type Reader struct {
	signal   *Signal
	json     *jsonConverter // nil for Protobuf
	splitter *decode.Splitter
	writer

	root    frame
	mayJoin int
	visit   Visitor
	// all has every signal, once a message has had to be explained.
	all []*Signal
	// records counts those of the message so far.
	records int
	// unknownField names an unknown field that lies where records could, or is empty.
	unknownField string
}

// NewReader takes the splitter that is to make the scopes, and its tree.
func NewReader(signal *Signal, isJSON bool, tree *datum.Tree, splitter *decode.Splitter) *Reader {
	r := &Reader{signal: signal, splitter: splitter, writer: newWriter(tree)}
	r.root.mayJoin = &r.mayJoin
	if isJSON {
		r.json = &jsonConverter{tree: tree}
	}
	return r
}

// Size is the memory that the reader keeps beside its tree.
func (r *Reader) Size() int {
	if r.json == nil {
		return r.size()
	}
	return r.size() + cap(r.json.out)
}

// Each visits the records of a message. An error says where in the message it has come up.
func (r *Reader) Each(message []byte, visit Visitor) error {
	var refusal error
	err := r.read(message, func(table int, scope *decode.Scope) error {
		refusal = visit(table, scope)
		return refusal
	})
	if err != nil && refusal == nil && r.records == 0 {
		return r.explain(message, err)
	}
	return err
}

// explain adds the likely cause to the error for a message of which nothing could be read.
func (r *Reader) explain(message []byte, err error) error {
	if r.all == nil {
		r.all = allSignals()
	}

	isJSON := r.json != nil
	if other := recogniseAmong(r.all, message, isJSON); other != nil {
		return fmt.Errorf("the message has %s, and the mapping has signal: %s; as %[2]s: %[3]w", other.Name, r.signal.Name, err)
	}

	switch {
	case recogniseAmong(r.all, message, !isJSON) == nil:
		return err
	case isJSON:
		return errors.New("the message is Protobuf; set format: otlp_proto")
	}
	return errors.New("the message is JSON; set format: otlp_json")
}

func (r *Reader) read(message []byte, visit Visitor) error {
	r.visit, r.records, r.unknownField = visit, 0, ""
	if r.json != nil {
		var err error
		message, err = r.json.convert(r.signal.root, message)
		if err != nil {
			return err
		}
		r.unknownField = r.json.unknownField
	}

	r.mayJoin = 4 * len(message)
	r.tree.Rewind(datum.Mark{})
	if err := r.root.open(r.tree, r.signal.root, r.tree.Hold(message)); err != nil {
		return err
	}
	r.noteUnknown(&r.root)
	if err := r.eachChild(&r.root, 1, r.resourceEntry); err != nil {
		return err
	}

	if r.records == 0 && r.unknownField != "" {
		return fmt.Errorf("the message has no OTLP %s, but the unknown field %s", r.signal.Name, r.unknownField)
	}
	return nil
}

func (r *Reader) noteUnknown(f *frame) {
	if f.unknownField != 0 && r.unknownField == "" {
		r.unknownField = fmt.Sprint(f.unknownField)
	}
}

// eachChild visits the entries of the next level, and takes each out of the tree again.
func (r *Reader) eachChild(parent *frame, slot int, visit func(*frame) error) error {
	mark := r.tree.Mark()
	return parent.eachMessage(slot, func(child *frame) error {
		r.tree.Rewind(mark)
		return visit(child)
	})
}

func (r *Reader) resourceEntry(entry *frame) error {
	const resource, scopes, schemaURL = 1, 2, 3
	r.noteUnknown(entry)

	object := r.openLevel()
	r.text(resourceSchemaURL, entry.span(schemaURL))
	err := entry.within(resource, entry.merged(resource), func(own *frame) error {
		all := r.tree.Next()
		if err := r.attributes(resourceAttributes, own, 1); err != nil {
			return err
		}
		r.serviceName(all)
		return nil
	})
	if err != nil {
		return err
	}
	r.enter(resourceLevel, object)

	if !entry.has(scopes) {
		return r.eachChild(entry, retiredScopes, r.scopeEntry)
	}
	return r.eachChild(entry, scopes, r.scopeEntry)
}

func (r *Reader) scopeEntry(entry *frame) error {
	const scope, records, schemaURL = 1, 2, 3
	r.noteUnknown(entry)

	object := r.openLevel()
	r.text(scopeSchemaURL, entry.span(schemaURL))
	err := entry.within(scope, entry.merged(scope), func(own *frame) error {
		r.text(scopeName, own.span(1))
		r.text(scopeVersion, own.span(2))
		r.unsigned(scopeDroppedAttrCount, uint64(uint32(own.number(4))))
		return r.attributes(scopeAttributes, own, 3)
	})
	if err != nil {
		return err
	}
	r.enter(scopeLevel, object)

	return r.eachChild(entry, records, func(record *frame) error { return r.signal.readRecord(r, record) })
}

// enter closes an object, and makes it the value of a level.
func (r *Reader) enter(level int, object datum.Node) {
	r.tree.Close(object)
	r.splitter.Enter(level, object)
}

// give enters a record, and visits it.
func (r *Reader) give(level int, object datum.Node, table int) error {
	r.enter(level, object)
	r.records++
	return r.visit(table, r.splitter.Scope(r.records-1))
}
