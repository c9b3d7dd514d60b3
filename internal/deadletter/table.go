// Package deadletter keeps the messages that cannot become rows, in a table or in a topic,
// and the marks by which a replay of them is finished after an interruption.
package deadletter

import (
	"context"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/store"
	"chsink/internal/table"
)

// insertBytes is about the most that one insert into the table holds, as its rows are a second
// copy of the messages.
const insertBytes = 8 << 20

// Options says where a mapping's dead letters go.
type Options struct {
	Mapping, Source string
	Table           table.Name
	// TTL applies when the table is created. With 0 its rows are kept for ever.
	TTL time.Duration
	// Topic, if set, takes the dead letters, except those that it never can.
	Topic string
	// PositionsOnly keeps the keys, values and headers of messages out of new dead letters and their reasons.
	PositionsOnly bool
	// Quorum has the mapping's settings that make an insert wait for other replicas.
	Quorum []cluster.Setting
}

// Table is a mapping's dead-letter table. It is safe for concurrent use.
type Table struct {
	options Options
	plan    *decode.Plan
	store   store.DeadLetters
}

// NewTable does not look at the server.
func NewTable(options Options, servers store.DeadLetters) (*Table, error) {
	definition := &table.Table{Name: options.Table, Zone: "UTC", Columns: decode.DeadLetterColumns()}
	plan, err := decode.Compile(definition, decode.Options{})
	if err != nil {
		return nil, err
	}
	return &Table{options: options, plan: plan, store: servers}, nil
}

// Plan describes the table's columns.
func (t *Table) Plan() *decode.Plan { return t.plan }

// Topic is where the mapping's dead letters go if they can. It is empty if all go to the table.
func (t *Table) Topic() string { return t.options.Topic }

// PositionsOnly reports whether nothing of a message may be stored.
func (t *Table) PositionsOnly() bool { return t.options.PositionsOnly }

// Create makes the table where it is missing.
func (t *Table) Create(ctx context.Context) error {
	return t.store.CreateDeadLetters(ctx, t.plan.Table, t.options.TTL)
}

// Read visits the latest version of each of the mapping's dead letters, in the order of their positions.
func (t *Table) Read(ctx context.Context, visit func(*decode.Letter) error) error {
	return t.store.ReadDeadLetters(ctx, t.options.Table, t.options.Mapping, func(l *decode.Letter) error {
		ReadMarker(l)
		return visit(l)
	})
}

// Insert stores letters in one insert. The table keeps the latest version for each position,
// so storing one again repeats nothing.
func (t *Table) Insert(ctx context.Context, letters []*decode.Letter) error {
	if len(letters) == 0 {
		return nil
	}
	rows := decode.DeadLetters{Plan: t.plan}
	for _, letter := range letters {
		rows.Add(storedForm(letter))
	}
	return t.store.InsertDeadLetters(ctx, t.plan, t.options.TTL, t.options.Quorum, []column.Block{rows.Freeze()})
}

// Update stores letters that the table has, with a time that makes them replace those versions.
func (t *Table) Update(ctx context.Context, letters []*decode.Letter) error {
	for _, letter := range letters {
		letter.Time = letter.Time.Add(time.Millisecond)
	}
	return t.Insert(ctx, letters)
}
