package deadletter

import (
	"context"
	"time"

	"chsink/internal/decode"
	"chsink/internal/history"
)

// movesSuffix follows the dead-letter table's name in that of the table of moves.
const movesSuffix = "_moves"

// Moves is the table in which a change stream saves the values of keys that have changed.
// It has the columns and the TTL of this one, and is created by its first insert.
func (t *Table) Moves() *Table {
	options := t.options
	options.Table.Table += movesSuffix
	moves, _ := NewTable(options, t.store) // the same columns have been compiled before
	return moves
}

// Keep stores letters of the table's mapping, with the time of now.
func (t *Table) Keep(ctx context.Context, letters []*decode.Letter) error {
	for _, l := range letters {
		l.Time, l.Mapping, l.Source = time.Now(), t.options.Mapping, t.options.Source
	}
	return t.Insert(ctx, letters)
}

// Search begins a search among the letters of one topic.
func (t *Table) Search(topic string) history.Search {
	return history.Search{Table: t.options.Table, Mapping: t.options.Mapping, Topic: topic}
}
