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

// Create makes the table where it is missing.
func (t *Table) Create(ctx context.Context) error {
	return t.store.CreateDeadLetters(ctx, t.plan.Table, t.options.TTL)
}

// Read visits the latest version of each of the mapping's dead letters, in the order of their positions.
func (t *Table) Read(ctx context.Context, visit func(*decode.Letter) error) error {
	return t.store.ReadDeadLetters(ctx, t.options.Table, t.options.Mapping, visit)
}

// Insert stores letters in one insert. The table keeps the latest version for each position,
// so storing one again repeats nothing.
func (t *Table) Insert(ctx context.Context, letters []*decode.Letter) error {
	if len(letters) == 0 {
		return nil
	}
	rows := decode.DeadLetters{Plan: t.plan}
	for _, letter := range letters {
		rows.Add(letter)
	}
	return t.store.InsertDeadLetters(ctx, t.plan, t.options.TTL, t.options.Quorum, []column.Block{rows.Freeze()})
}
