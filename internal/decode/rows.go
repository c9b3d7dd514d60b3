package decode

import (
	"fmt"
	"strconv"
	"time"

	"chsink/internal/column"
	"chsink/source"
)

// Rows collects the rows of a plan. It serves one goroutine and is reused.
type Rows struct {
	// Unknown counts the fields that matched nothing, since the last Freeze.
	Unknown int
	// Discover, if set, is offered each unknown field, with its value as JSON.
	Discover func(path, value []byte) (taken bool, err error)

	plan      *Plan
	builders  []*column.Builder // of the plan's Schema; those of the flags stay empty until complete
	columns   []rowColumn
	changes   changes
	message   *source.Message
	count     int // finished rows
	json      reader
	root      *rowObject
	collected []byte              // the unknown fields of a row
	places    []uint8             // the shard of each row
	ranks     []int               // the number of each row on its shard, while FreezeShards splits the rows
	shards    [][]*column.Builder // for each shard, while FreezeShards splits the rows
}

// NewRows returns an empty Rows.
func NewRows(p *Plan) *Rows {
	r := &Rows{plan: p, builders: p.Schema.NewBuilders()}
	r.json.unknown = &r.Unknown

	r.columns = make([]rowColumn, len(p.Columns))
	for i := range r.columns {
		c := &r.columns[i]
		*c = rowColumn{target: newTarget(r.builders[i]), index: i, nested: -1, changes: &r.changes}
		c.column = c
		c.ready = false
	}
	for group, members := range p.nested {
		for _, i := range members {
			r.columns[i].nested = group
		}
	}

	r.root = newRowObject(p, r.columns)
	return r
}

// Count is the number of finished rows.
func (r *Rows) Count() int { return r.count }

// OfMessage is the number of rows that the current message has given.
func (r *Rows) OfMessage() int { return r.count - r.changes.first }

// Damaged starts the reason of a dead letter whose bytes are not those that were sent.
const Damaged = "damaged: "

// Begin starts a message, or refuses one that is damaged or too large.
func (r *Rows) Begin(m *source.Message) error {
	r.message = m
	r.changes.first = r.count
	r.json.allow(r.plan.options.MaxMessageBytes)

	if m.Damage != nil {
		return fmt.Errorf("%s%w", Damaged, m.Damage)
	}
	if len(m.Value) > r.plan.options.MaxMessageBytes {
		return fmt.Errorf("the message has %d bytes, past the limit of %d (max_message_bytes)", len(m.Value), r.plan.options.MaxMessageBytes)
	}
	return nil
}

// Rollback drops every row of the current message.
func (r *Rows) Rollback() {
	r.count = r.changes.first
	r.changes.rollBack()
}

// Rewind is Rollback for a message that is to be read again, so it renews its allowance.
func (r *Rows) Rewind() {
	r.Rollback()
	r.json.allow(r.plan.options.MaxMessageBytes)
}

// Value returns the builder that takes a column's value in the current row. An
// earlier value is dropped; if none is appended, the field counts as missing.
func (r *Rows) Value(i int) *column.Builder {
	c := &r.columns[i]
	c.open(r.count)
	return c.b
}

// ValueJSON sets a column's value in the current row from JSON text.
func (r *Rows) ValueJSON(i int, text []byte) error {
	r.Value(i)
	return r.json.whole(r.columns[i].target, text)
}

// EndRow adds the metadata and finishes the row. The columns that it lacks get their defaults later.
func (r *Rows) EndRow() error {
	p := r.plan
	if err := r.json.spend(p.rowSize); err != nil {
		return err
	}

	for _, i := range p.metas {
		if err := r.putMeta(i); err != nil {
			return &Error{p.Columns[i].Name, fmt.Errorf("the message's %s: %w", p.Columns[i].Meta, err)}
		}
	}
	for _, group := range r.changes.nested {
		if err := r.alignNested(p.nested[group]); err != nil {
			return err
		}
	}
	r.changes.nested = r.changes.nested[:0]

	r.count++
	if p.sharder != nil {
		return r.assignShard()
	}
	return nil
}

// putMeta fills column i from the part of the message that it names.
func (r *Rows) putMeta(i int) error {
	b, m := r.Value(i), r.message
	var value []byte
	switch meta := r.plan.Columns[i].Meta; meta {
	case MetaTopic:
		return b.Text(r.json.borrow(m.Partition.Topic))
	case MetaPartition:
		return b.Text(r.json.borrow(m.Partition.Name))
	case MetaOffset:
		return b.Number(strconv.AppendInt(r.json.borrow(""), m.Offset, 10))
	case MetaTimestamp:
		if m.Timestamp < 0 {
			return nil
		}
		return b.Instant(time.UnixMilli(m.Timestamp))
	case MetaKey:
		value = m.Key
	case MetaValue:
		value = m.Value
	default:
		for _, h := range m.Headers {
			if string(h.Name) == meta.Header() {
				value = h.Value
			}
		}
	}

	switch {
	case value == nil:
		return nil
	case b.Type.Scalar():
		return b.Text(value)
	}
	return r.json.whole(r.columns[i].target, value)
}

// alignNested gives the members that a message lacks as many defaults as the
// others have elements. Unequal lengths would fail the whole insert.
func (r *Rows) alignNested(group []int) error {
	columns := r.plan.Columns
	present := -1 // the first member that the message has
	for _, i := range group {
		b := r.builders[i]
		if !r.columns[i].has(r.count) {
			continue
		}
		if present < 0 {
			present = i
		} else if want := r.builders[present].LastLength(); b.LastLength() != want {
			return &Error{columns[i].Name, fmt.Errorf("has %d elements but %s has %d; the arrays of a Nested column must have one length",
				b.LastLength(), columns[present].Name, want)}
		}
	}

	for _, i := range group {
		if present >= 0 && !r.columns[i].has(r.count) && columns[i].Flag < 0 {
			b := r.Value(i)
			length := r.builders[present].LastLength()
			if err := r.json.spend(length * b.Type.Elems[0].LeastSize()); err != nil {
				return err
			}
			b.Elems[0].Pad(b.Elems[0].Rows() + length)
			b.Close()
		}
	}
	return nil
}

// Freeze returns the finished rows as a block, and starts afresh.
func (r *Rows) Freeze() column.Block {
	r.complete()
	block := r.plan.Schema.Freeze(r.builders)
	r.reset()
	return block
}

// complete brings every builder up to the last finished row.
func (r *Rows) complete() {
	for i := range r.columns {
		r.columns[i].catchUp(r.count)
	}
	for _, i := range r.plan.flagged {
		r.columns[i].writeFlags(r.builders[r.plan.Columns[i].Flag])
	}
}

// reset forgets the rows, once the builders are empty.
func (r *Rows) reset() {
	r.count, r.changes.first = 0, 0
	r.Unknown = 0
	r.message = nil
	r.json.forget()
	for i := range r.columns {
		r.columns[i].gaps = r.columns[i].gaps[:0]
	}
}
