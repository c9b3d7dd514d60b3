package debezium

import (
	"errors"
	"fmt"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
)

// mongoRow is a MongoDB document, as a record of plain values. It is reused, and keeps its own copy of the text.
type mongoRow struct {
	walker decode.Walker
	// spelt has the document in Extended JSON, as its first node.
	spelt  datum.Tree
	values extendedJSON
	names  *datum.Names
}

const mongoDocument datum.Node = 0

func newMongoRow() *mongoRow {
	m := &mongoRow{names: &datum.Names{}}
	m.values.from = &m.spelt
	return m
}

// open makes a document the current row.
func (m *mongoRow) open(document []byte) error {
	m.spelt.Rewind(datum.Mark{})
	if _, err := m.walker.Append(&m.spelt, document); err != nil {
		return fmt.Errorf("the MongoDB document: %w", err)
	}
	if m.spelt.Kind(mongoDocument) != datum.Object {
		return errors.New("the MongoDB document is no object")
	}

	m.learnNames()
	return nil
}

// openKey makes the current row one that has only an _id.
func (m *mongoRow) openKey(id []byte) error {
	m.spelt.Rewind(datum.Mark{})
	m.spelt.Open(datum.Object)
	m.spelt.SetName("_id")
	if _, err := m.walker.Append(&m.spelt, id); err != nil {
		return fmt.Errorf("the id in the MongoDB key: %w", err)
	}
	m.spelt.Close(mongoDocument)

	m.learnNames()
	return nil
}

// learnNames keeps the last document's list of names, and so its bindings, if this one has the same.
func (m *mongoRow) learnNames() {
	known, count, isSame := m.names.List, 0, true
	for member := mongoDocument + 1; member < m.spelt.End(mongoDocument); member = m.spelt.End(member) {
		name := m.spelt.Key(mongoDocument, member)
		if count >= len(known) || known[count] != string(name) {
			if isSame {
				known = known[:count:count] // so that the old list stays as it is
			}
			known = append(known, string(name))
			isSame = false
		}
		count++
	}

	if !isSame || count < len(known) {
		m.names = &datum.Names{List: known[:count]}
	}
}

// Fields is nil, as a document has no schema.
func (*mongoRow) Fields() []format.Field { return nil }

func (m *mongoRow) Fill(row *format.Row) error {
	bindings := row.Bindings(m.names)
	member := mongoDocument + 1
	for i := range bindings {
		b := &bindings[i]
		if !row.Skips(b) {
			if err := m.values.append(row.Member(b), member); err != nil {
				return fmt.Errorf("field %s: %w", b.Name, err)
			}
		}
		member = m.spelt.End(member)
	}
	return nil
}

func (m *mongoRow) Append(tree *datum.Tree) (datum.Node, error) {
	row := tree.OpenRecord(m.names)
	member := mongoDocument + 1
	for i, name := range m.names.List {
		tree.SetField(i)
		if err := m.values.append(tree, member); err != nil {
			return datum.None, fmt.Errorf("field %s: %w", name, err)
		}
		member = m.spelt.End(member)
	}
	tree.Close(row)
	return row, nil
}
