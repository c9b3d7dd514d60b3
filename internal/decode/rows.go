package decode

import (
	"fmt"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/source"
)

// sampleEvery is how many messages lie between two whose unknown fields are named.
const sampleEvery = 64

// Rows collects the rows of a plan. It serves one goroutine and is reused.
type Rows struct {
	// Discover, if set, is offered each unknown field.
	Discover func(Leftover) (taken bool, err error)
	// FramedKey, if set, adds a key that names its schema to a tree. For any other it returns None, and the key's text.
	FramedKey func(*source.Message, *datum.Tree) (_ datum.Node, text []byte, err error)
	// Partial says that the current message has only some of its fields by design, so strict does not ask for the others, and a NULL is not refused.
	Partial bool
	// Index is for MetaIndex. The caller of EndRecord sets it to the record's place in its message.
	Index int
	// SamplesAll has UnknownNames look at every message.
	SamplesAll bool

	plan     *Plan
	builders []*column.Builder // of the plan's Schema; those of the flags stay empty until complete
	columns  []rowColumn
	changes  changes
	levels   *levels
	gate     *gate // nil if there is none

	message    *source.Message
	messages   int    // since the last Freeze
	count      int    // finished rows
	lastRecord uint64 // of the last Scope
	// mayHaveDroppedNull is set by the builders of the plan's nullChecks, and cleared by a row that passes those.
	mayHaveDroppedNull bool

	ledger   ledger
	json     reader
	fill     filler
	follower follower

	collected []byte  // the unknown fields of a row
	leftover  []byte  // the value of one of them
	places    []uint8 // the shard of each row
	placeKey  uint64  // decides the shard of the current message's rows, if isPlaced
	isPlaced  bool
	keeps     Keeps               // nil if every row is wanted
	ranks     []int               // the number of each row on its shard, while FreezeShards splits the rows
	shards    [][]*column.Builder // for each shard, while FreezeShards splits the rows
}

// NewRows returns an empty Rows with a tree of its own.
func NewRows(p *Plan) *Rows { return NewRowsOn(p, &datum.Tree{}) }

// NewRowsOn returns an empty Rows. Those that take the same scopes must share their tree.
func NewRowsOn(p *Plan, tree *datum.Tree) *Rows {
	r := &Rows{plan: p, builders: p.Schema.NewBuilders(), ledger: ledger{strict: p.options.Strict}}
	r.fill = filler{ledger: &r.ledger, tree: tree}
	r.json = reader{ledger: &r.ledger, fill: &r.fill}
	r.follower = follower{filler: &r.fill}
	if p.options.Changes {
		r.ledger.partial = &r.Partial
	}

	r.columns = make([]rowColumn, len(p.Columns))
	for i := range r.columns {
		c := &r.columns[i]
		*c = rowColumn{target: newTarget(r.builders[i], p.Columns[i].Name), index: i, nested: -1, changes: &r.changes}
		c.column = c
	}
	for group, members := range p.nested {
		for _, i := range members {
			r.columns[i].nested = group
		}
	}
	for _, i := range p.nullChecks {
		r.builders[i].WatchNulls(&r.mayHaveDroppedNull)
	}

	r.levels = newLevels(p, r.columns)
	return r
}

// Count is the number of finished rows.
func (r *Rows) Count() int { return r.count }

// Size is the memory that the rows so far take.
func (r *Rows) Size() (size int) {
	for _, b := range r.builders {
		size += b.Size()
	}
	return size
}

// Unknown counts the fields that have matched nothing since the last Freeze.
func (r *Rows) Unknown() int { return r.ledger.unknown }

// SetUnknown corrects that count.
func (r *Rows) SetUnknown(count int) { r.ledger.unknown = count }

// UnknownNames has the paths of the unknown fields in a sample of those messages.
func (r *Rows) UnknownNames(yield func([]byte) bool) {
	from := 0
	for _, to := range r.ledger.sampledEnds {
		if !yield(r.ledger.sampled[from:to]) {
			return
		}
		from = to
	}
}

// HasFilled reports whether any row since the last Freeze has had a value for column i.
func (r *Rows) HasFilled(i int) bool { return r.columns[i].hasAnyValue() }

// OfMessage is the number of rows that the current message has given.
func (r *Rows) OfMessage() int { return r.count - r.changes.first }

// Damaged starts the reason of a dead letter whose bytes are not those that were sent.
const Damaged = "damaged: "

// Begin starts a message, or refuses one that is damaged or too large.
func (r *Rows) Begin(m *source.Message) error {
	r.message = m
	r.changes.first = r.count
	r.Partial, r.Index, r.isPlaced = false, -1, false
	r.ledger.sampling = r.messages%sampleEvery == 0 || r.SamplesAll
	r.messages++
	r.fill.inUse = 0 // in case of a panic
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
	return r.fill.putJSON(r.columns[i].target, text)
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

	if r.mayHaveDroppedNull && !r.Partial {
		if err := r.checkNulls(); err != nil {
			return err
		}
	}
	for _, i := range p.required {
		if !r.columns[i].has(r.count) && !r.Partial {
			return &Error{p.Columns[i].Name, errNoValue(p.Schema.Types[i])}
		}
	}

	if r.keeps != nil {
		return r.placeUnlessUnwanted()
	}
	r.count++
	if p.sharder != nil {
		return r.assignShard()
	}
	return nil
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
			if elem := b.Type.Elems[0]; r.ledger.strict && length > 0 && !elem.HoldsNull() {
				return &Error{columns[i].Name, errNoValue(elem)}
			}
			r.columns[i].madeUp++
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
	r.messages = 0
	r.ledger.unknown = 0
	r.ledger.sampled, r.ledger.sampledEnds = r.ledger.sampled[:0], r.ledger.sampledEnds[:0]
	r.message = nil
	r.json.forget()
	r.fill.opener.json.forget()
	for _, text := range r.fill.texts {
		text.forget()
	}
	for i := range r.columns {
		r.columns[i].gaps = r.columns[i].gaps[:0]
		r.columns[i].madeUp = 0
	}
}
