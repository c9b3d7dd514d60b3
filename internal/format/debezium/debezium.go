// Package debezium turns change events into the rows of a ReplacingMergeTree.
package debezium

import (
	"errors"
	"fmt"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/source"
)

// Kind is what an event says has happened.
type Kind uint8

// The kinds.
const (
	// Control is an event that changes no row, such as a heartbeat.
	Control Kind = iota
	// Insert is also a snapshot's read.
	Insert
	Update
	Delete
	Truncation
)

// part is a member of an event's envelope.
type part int

const (
	before part = iota
	after
	origin // the member source
)

// encoding reads events in one format. What it returns is valid until it opens the next message.
type encoding interface {
	// open returns the event's op, or 0 if it has none.
	open(m *source.Message) (op byte, err error)
	// part returns a record, or else the text of a MongoDB document, or neither. A flattened event is its own after.
	part(which part) (record format.Record, document []byte, err error)
	// whole returns the envelope as a record, or nil if it is null.
	whole() (format.Record, error)
	// mayLack is false if the row in that part certainly has no placeholder.
	mayLack(m *source.Message, which part, p *Placeholder) bool
	key(m *source.Message) (format.Record, error)
	// keyLike reads the JSON of a key that has the schema of the message's own.
	keyLike(m *source.Message, text []byte) (format.Record, error)
	guessBy(plans []*decode.Plan)
}

// Reader reads one event from each message. It is also the record of that event's row, with the
// version and the deletion flag. It serves one goroutine.
type Reader struct {
	// Keys reads the key of the current event.
	Keys
	// Source has what the current event says about where it comes from.
	Source      Source
	Placeholder *Placeholder

	options Options
	values  encoding
	own     datum.Names // of the version and the flag
	// ownBindings lead those two to ownRow.
	ownBindings []decode.Binding
	ownRow      *format.Row
	// early is the record of after if Open can read that into a row, and else nil.
	early *jsonRow
	// documents has MongoDB's before and after.
	documents [2]*mongoRow

	row     format.Record
	kind    Kind
	version uint64
	scalar  datum.Scalar
}

func newReader(cfg Options, values, keys encoding) *Reader {
	r := &Reader{
		Source: Source{encoding: values, isFlattened: cfg.Flattened}, Placeholder: NewPlaceholder(cfg.Placeholder),
		options: cfg, values: values, own: datum.Names{List: []string{cfg.VersionColumn, cfg.DeletedColumn}},
		documents: [2]*mongoRow{newMongoRow(), newMongoRow()},
	}
	r.Keys = Keys{encoding: keys, source: &r.Source, document: newMongoRow(), areIgnored: cfg.IgnoresKeys}
	return r
}

// GuessBy has values without a schema read as the columns of these plans need them.
func (r *Reader) GuessBy(plans []*decode.Plan) {
	r.values.guessBy(plans)
	r.encoding.guessBy(plans)
}

// Each visits the row of an event that has one.
func (r *Reader) Each(m *source.Message, visit func(format.Record) error) error {
	kind, err := r.Open(m)
	if err != nil || kind == Control || kind == Truncation {
		return err
	}
	return visit(r)
}

// Open makes a message the current event. A tombstone is the delete of its key.
func (r *Reader) Open(m *source.Message) (Kind, error) {
	r.message = m
	r.Source.reset(m.Value == nil)

	op, err := r.readOp(m)
	if err != nil {
		return Control, err
	}
	r.kind, err = r.kindOf(op)
	if err != nil || r.kind == Control {
		return Control, err
	}

	// The offset orders the changes of a key, as one partition has them all.
	r.version = uint64(m.Offset) + uint64(m.Ordinal)
	if r.options.VersionsFromSource() {
		r.version, err = r.Source.version(op == 'r')
	}
	if err == nil && r.kind != Truncation {
		r.row, err = r.findRow()
	}
	return r.kind, err
}

func (r *Reader) readOp(m *source.Message) (op byte, err error) {
	switch {
	case m.Value == nil && !r.hasKey():
		return 'm', nil // it follows a delete in a table without a key
	case m.Value == nil:
		return 'd', nil
	}

	op, err = r.values.open(m)
	if err != nil || op != 0 && !r.options.Flattened {
		return op, err
	}
	return r.Source.opWithoutEnvelope()
}

func (*Reader) kindOf(op byte) (Kind, error) {
	switch op {
	case 'c', 'r':
		return Insert, nil
	case 'u':
		return Update, nil
	case 'd':
		return Delete, nil
	case 't':
		return Truncation, nil
	case 'm':
		return Control, nil
	}
	return Control, errors.New("the message is no change of a row: its op is not c, u, r or d; events without their envelope need debezium.flattened: true")
}

// findRow returns the row before a delete, and the one after anything else.
func (r *Reader) findRow() (format.Record, error) {
	if r.message.Value == nil {
		key, err := r.keyRecord()
		if err != nil {
			return nil, fmt.Errorf("the key of a tombstone: %w", err)
		}
		return key, nil
	}

	row, err := r.partOf(r.partOfRow())

	switch {
	case row != nil || err != nil:
		return row, err
	case r.Source.isMongoDB() && r.kind == Delete:
		return r.keyRecord()
	case r.Source.isMongoDB():
		return nil, errors.New("the update has no document in after; set the connector's capture.mode to change_streams_update_full")
	}
	return nil, errors.New("the change has no row in after, or for a delete in before")
}

// partOf returns nil if the event has no row there.
func (r *Reader) partOf(which part) (format.Record, error) {
	record, document, err := r.values.part(which)
	if document == nil || err != nil {
		r.Source.hasRecord = r.Source.hasRecord || record != nil
		return record, err
	}
	if !r.Source.isMongoDB() {
		return nil, nil
	}
	return r.documents[which], r.documents[which].open(document)
}

// Version orders the event among those of its key.
func (r *Reader) Version() uint64 { return r.version }

// MayLack is false if the event's row certainly has no placeholder.
func (r *Reader) MayLack() bool {
	return r.message.Value != nil && r.values.mayLack(r.message, r.partOfRow(), r.Placeholder)
}

// partOfRow is the part that has the event's row.
func (r *Reader) partOfRow() part {
	if r.kind == Delete && !r.options.Flattened {
		return before
	}
	return after
}

// Fill gives a row the change's fields, its version and its flag.
func (r *Reader) Fill(row *format.Row) error {
	if err := r.row.Fill(row); err != nil {
		return err
	}
	if !row.Matches() {
		return errors.New("no field of the change matches a column")
	}

	if r.ownRow != row {
		r.ownRow, r.ownBindings = row, row.Bindings(&r.own)
	}
	if err := r.putOwn(row, &r.ownBindings[0], r.version); err != nil {
		return err
	}
	return r.putOwn(row, &r.ownBindings[1], flagOf(r.kind == Delete))
}

// putOwn gives a row its version or its flag.
func (r *Reader) putOwn(row *format.Row, b *decode.Binding, value uint64) error {
	if row.Skips(b) {
		return nil
	}
	if row.HasMembers() { // those are read last, and may have a field of this name
		row.Member(b).AddWord(kindOfWord(value), 0, value)
		return nil
	}
	if b.Builder != nil && b.Builder.Type.SmallInteger() && row.Direct(b).Integer(false, value) {
		return nil
	}

	r.scalar.Kind, r.scalar.Int = kindOfWord(value), int64(value)
	return row.Put(b, &r.scalar)
}

func flagOf(isDeleted bool) uint64 {
	if isDeleted {
		return 1
	}
	return 0
}

func kindOfWord(word uint64) datum.Kind {
	if int64(word) < 0 {
		return datum.Uint
	}
	return datum.Int
}

// Append adds the change's fields, its version and its flag to a tree.
func (r *Reader) Append(tree *datum.Tree) (datum.Node, error) {
	row, err := r.AppendRow(tree)
	if err == nil {
		r.AddOwn(tree, row, r.version, r.kind == Delete)
	}
	return row, err
}

// AppendRow adds the change's fields alone.
func (r *Reader) AppendRow(tree *datum.Tree) (datum.Node, error) { return r.row.Append(tree) }

// AppendBefore adds the row as it was before an update or a delete, or returns None if the event does not say.
func (r *Reader) AppendBefore(tree *datum.Tree) (datum.Node, error) {
	if r.kind == Delete {
		return r.AppendRow(tree)
	}
	old, err := r.partOf(before)
	if old == nil || err != nil {
		return datum.None, err
	}
	return old.Append(tree)
}

// AddOwn gives the object that was last added to a tree a version and a flag.
func (r *Reader) AddOwn(tree *datum.Tree, row datum.Node, version uint64, isDeleted bool) {
	for i, value := range [...]uint64{version, flagOf(isDeleted)} {
		tree.SetName(r.own.List[i])
		tree.AddWord(kindOfWord(value), 0, value)
	}
	tree.Close(row)
}

// AppendEnvelope adds the whole event to a tree, or returns None for a tombstone.
func (r *Reader) AppendEnvelope(tree *datum.Tree) (datum.Node, error) {
	if r.message.Value == nil {
		return datum.None, nil
	}
	envelope, err := r.values.whole()
	if err != nil {
		return datum.None, err
	}
	return envelope.Append(tree)
}

// Fields lists the fields of the row, the version and the flag.
func (r *Reader) Fields() []format.Field {
	return append(r.row.Fields(), format.Field{Name: r.own.List[0], Type: "UInt64"}, format.Field{Name: r.own.List[1], Type: "UInt8"})
}

// HasSchema reports whether the row's fields are declared.
func (r *Reader) HasSchema() bool { return len(r.row.Fields()) > 0 }
