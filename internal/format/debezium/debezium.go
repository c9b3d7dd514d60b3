// Package debezium turns change events into the rows of a ReplacingMergeTree.
package debezium

import (
	"bytes"
	"errors"
	"fmt"

	"chsink/internal/datum"
	"chsink/internal/format"
	"chsink/internal/format/avro"
	"chsink/internal/registry"
	"chsink/source"
)

// encoding reads events in one format. A record is valid until the next call.
type encoding interface {
	// event returns the op and its row: the one before a delete, and the one after anything
	// else. The row is nil if the event has none.
	event(m *source.Message) (op byte, row format.Record, err error)
	key(m *source.Message) (format.Record, error)
}

// Reader reads one change from each message. It is also the current record. It serves one
// goroutine.
type Reader struct {
	values, keys encoding
	own          datum.Names // of the version and the flag

	format.Record
	message *source.Message
	deleted bool
	scalar  datum.Scalar
}

func newReader(cfg Options, values, keys encoding) *Reader {
	return &Reader{values: values, keys: keys, own: datum.Names{List: []string{cfg.VersionColumn, cfg.DeletedColumn}}}
}

// Each visits a change, or the delete that a tombstone stands for.
func (r *Reader) Each(m *source.Message, visit func(format.Record) error) (err error) {
	op := byte('d')
	if m.Value != nil {
		op, r.Record, err = r.values.event(m)
	} else if r.Record, err = r.keys.key(m); err != nil {
		err = fmt.Errorf("the key of a tombstone: %w", err)
	}

	switch {
	case err != nil:
		return err
	case op == 't':
		return errors.New("the source table was truncated, which no row can express; remove the older rows yourself")
	case op != 'c' && op != 'u' && op != 'r' && op != 'd':
		return errors.New("the message is no change of a row: its op is not c, u, r or d")
	case r.Record == nil:
		return errors.New("the change has no row in after, or for a delete in before")
	case op == 'u' && bytes.Contains(m.Value, []byte("__debezium_unavailable_value")):
		return errors.New("the update lacks a large value that did not change, and would erase it; set REPLICA IDENTITY FULL on the source table")
	}

	r.message = m
	r.deleted = op == 'd'
	return visit(r)
}

// version orders the changes of a key by their place in the partition, which holds them all.
// The positions and times in an event would not do: a snapshot's are later than those of
// changes that follow it.
func (r *Reader) version() int64 { return r.message.Offset + int64(r.message.Ordinal) }

// flag is the value of the deleted column.
func (r *Reader) flag() int64 {
	if r.deleted {
		return 1
	}
	return 0
}

// Fill gives a row the change's fields, its version and its flag.
func (r *Reader) Fill(row *format.Row) error {
	if err := r.Record.Fill(row); err != nil {
		return err
	}
	if !row.Matches() {
		return errors.New("no field of the change matches a column")
	}

	bindings := row.Bindings(&r.own)
	for i, value := range [...]int64{r.version(), r.flag()} {
		if row.Skips(&bindings[i]) {
			continue
		}
		if row.HasMembers() { // those are read last, and may have a field of this name
			row.Member(&bindings[i]).AddWord(datum.Int, 0, uint64(value))
			continue
		}
		r.scalar.SetInt(value, datum.Logical{})
		if err := row.Put(&bindings[i], &r.scalar); err != nil {
			return err
		}
	}
	return nil
}

// Append adds the change's fields, its version and its flag to a tree.
func (r *Reader) Append(tree *datum.Tree) (datum.Node, error) {
	row, err := r.Record.Append(tree)
	if err != nil {
		return datum.None, err
	}

	for i, value := range [...]int64{r.version(), r.flag()} {
		tree.SetName(r.own.List[i])
		tree.AddWord(datum.Int, 0, uint64(value))
	}
	tree.Close(row)
	return row, nil
}

// IsPartial reports whether the change is a delete, which may have nothing but its key.
func (r *Reader) IsPartial() bool { return r.deleted }

// Fields lists the fields of the row, the version and the flag.
func (r *Reader) Fields() []format.Field {
	return append(r.Record.Fields(), format.Field{Name: r.own.List[0], Type: "UInt64"}, format.Field{Name: r.own.List[1], Type: "UInt8"})
}

// KeyFields names the primary key of the current change. Call it last, as it can outdate the record.
func (r *Reader) KeyFields() (names []string, err error) {
	key, err := r.keys.key(r.message)
	var tree datum.Tree
	var object datum.Node
	if err == nil {
		object, err = key.Append(&tree)
	}
	if err != nil {
		return nil, fmt.Errorf("a new table is ordered by the message's key, unless schema.order_by is set: %w", err)
	}

	for member := object + 1; member < tree.End(object); member = tree.End(member) {
		names = append(names, string(tree.Key(object, member)))
	}
	return names, nil
}

// NewAvro reads events with one reader, and their keys with another.
func NewAvro(cfg Options, values, keys *avro.Reader) *Reader {
	names := []string{"op", "before", "after"}
	return newReader(cfg, &avroEvents{Reader: values, names: names}, &avroEvents{Reader: keys})
}

// avroEvents reads events in Avro.
type avroEvents struct {
	*avro.Reader
	names []string
	parts [3]avro.Record // for each of the names
}

func (a *avroEvents) event(m *source.Message) (op byte, row format.Record, err error) {
	envelope, err := a.Open(m, registry.Value)
	if err == nil {
		err = envelope.Parts(a.names, a.parts[:])
	}
	if text := a.parts[0].Text(); err == nil && len(text) == 1 {
		op = text[0]
	}

	part := &a.parts[2]
	if op == 'd' {
		part = &a.parts[1]
	}
	if err != nil || !part.IsRecord() {
		return op, nil, err
	}
	return op, part, nil
}

func (a *avroEvents) key(m *source.Message) (format.Record, error) { return a.Open(m, registry.Key) }
