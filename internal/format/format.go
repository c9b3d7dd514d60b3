// Package format is what the message formats share. A format splits a message into
// records. It appends their single values straight to the columns, and puts anything
// nested into a datum.Tree, so the same rules hold for all of them.
package format

import (
	"chsink/internal/datum"
	"chsink/source"
)

// Reader splits messages into records. It serves one goroutine.
type Reader interface {
	// Each visits the records of a message. A record is valid during its visit.
	Each(m *source.Message, visit func(Record) error) error
}

// Record is what becomes one row.
type Record interface {
	// Fill gives its fields to a row.
	Fill(row *Row) error
	// Append adds all of it to a tree, as an object.
	Append(tree *datum.Tree) (datum.Node, error)
	// Fields lists what its schema declares, and is nil if it has none.
	Fields() []Field
}

// Field is a declared field, and the ClickHouse type that suits it.
type Field struct {
	Name, Type string
	// Default is the source's default for a change stream's field, as JSON that a column of that type reads. It is empty if there is none.
	Default string
}

// Raw reads a message as one record without fields. A meta column takes its bytes.
type Raw struct{}

// Each visits the one record.
func (r Raw) Each(_ *source.Message, visit func(Record) error) error { return visit(r) }

// Fill only says that the row is wanted.
func (Raw) Fill(row *Row) error {
	row.matched = true
	return nil
}

// Append adds an empty object.
func (Raw) Append(tree *datum.Tree) (datum.Node, error) {
	n := tree.Open(datum.Object)
	tree.Close(n)
	return n, nil
}

// Fields is nil, as the record has none.
func (Raw) Fields() []Field { return nil }
