package avro

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/source"
)

// Reader reads messages with one schema, or else with those of a registry. It serves one goroutine.
type Reader struct {
	Schema   *Schema
	Registry registry.Finder[*Schema]
	// Zone is that of Kafka Connect's and Debezium's timestamps that have none. It is nil for UTC.
	Zone *time.Location

	cursor cursor
	record Record
	files  containers
}

// Record is a record and its bytes.
type Record struct {
	cursor *cursor
	node   *node
	data   []byte
}

// Open finds the record in a message's value or key. It is valid until the next call.
func (r *Reader) Open(m *source.Message, part registry.Part) (*Record, error) {
	schema, message := r.Schema, part.Of(m)
	if schema == nil {
		found, frame, err := r.Registry.Unframe(m, part)
		if err != nil {
			return nil, err
		}
		schema, message = found, frame.Body
	} else {
		message = schema.withoutSingleObjectHeader(message)
	}
	return r.open(schema, message)
}

// open finds the record that is all of data.
func (r *Reader) open(schema *Schema, data []byte) (*Record, error) {
	c := &r.cursor
	c.start(data)
	c.interpreter.Zone = r.Zone
	root := c.choose(schema.root)
	if root.kind != record {
		return nil, cmp.Or(c.err, errors.New("the message is not a record"))
	}

	r.record = Record{cursor: c, node: root, data: c.rest}
	return &r.record, nil
}

// Each visits the message's one record, or those of a container file.
func (r *Reader) Each(m *source.Message, visit func(format.Record) error) error {
	if IsContainer(m.Value) {
		return r.eachInContainer(m.Value, visit)
	}

	record, err := r.Open(m, registry.Value)
	if err != nil {
		return err
	}
	if err := visit(record); err != nil {
		return r.Schema.explain(m.Value, err)
	}
	return nil
}

// finish returns the cursor's error. It also refuses bytes behind the record, as the values
// before them are then not to be trusted.
func (r *Record) finish() error {
	if c := r.cursor; c.err == nil && len(c.rest) > 0 {
		return fmt.Errorf("invalid Avro: %d bytes follow the record; was it written with another schema, or framed for a registry?", len(c.rest))
	}
	return r.cursor.err
}

// Fill gives the fields to a row.
func (r *Record) Fill(row *format.Row) error {
	c, bindings := r.cursor, row.Bindings(&r.node.names)
	c.start(r.data)

	for i, declared := range r.node.inner {
		b := &bindings[i]
		n := c.choose(declared)

		var err error
		switch {
		case row.Skips(b):
			c.skip(n, 1)
		case n.scalar() && n.logical.MayHaveAlias():
			err = c.fillAliased(row, b, n)
		case n.scalar():
			err = row.Put(b, c.read(n))
		case n.kind == array && n.inner[0].scalar() && !n.inner[0].logical.MayHaveAlias() && format.TakesList(b):
			err = c.fillList(row, b, n.inner[0])
		default:
			tree := row.Member(b)
			if c.heldEnd == 0 {
				c.hold(tree)
			}
			c.append(tree, n, 1)
		}
		if c.err != nil || err != nil {
			return cmp.Or(c.err, err)
		}
	}
	return r.finish()
}

// fillAliased reads a single value, which goes through the tree if it has an alias.
func (c *cursor) fillAliased(row *format.Row, b *decode.Binding, n *node) error {
	s := c.read(n)
	alias := c.interpreter.Scalar(s, n.logical)
	if alias.Use == datum.NoAlias {
		return row.Put(b, s)
	}

	row.Member(b).AddAliased(s, alias)
	return nil
}

// fillList reads an array of single values into an Array column.
func (c *cursor) fillList(row *format.Row, b *decode.Binding, item *node) error {
	row.Direct(b)
	for count := c.block(); count > 0 && c.err == nil; {
		if err := row.PutElement(b, c.read(item)); err != nil {
			return err
		}
		count--
		if count == 0 {
			count = c.block()
		}
	}
	return row.CloseList(b)
}

// Append adds the record to a tree.
func (r *Record) Append(tree *datum.Tree) (datum.Node, error) {
	c, n := r.cursor, tree.Next()
	c.start(r.data)
	c.hold(tree)
	c.append(tree, r.node, 0)
	return n, r.finish()
}

// Fields lists the declared fields.
func (r *Record) Fields() (fields []format.Field) {
	for i, name := range r.node.names.List {
		n := r.node.inner[i]
		fields = append(fields, format.Field{Name: name, Type: n.columnType([]*node{r.node}), Default: r.defaultOf(i)})
	}
	return fields
}

// Parts finds the named fields. Those that are null or absent stay the zero Record.
func (r *Record) Parts(names []string, parts []Record) error {
	c := r.cursor
	c.start(r.data)
	clear(parts)

	for i, n := range r.node.inner {
		n = c.choose(n)
		from := c.rest
		c.skip(n, 1)
		if at := slices.Index(names, r.node.names.List[i]); at >= 0 && n.kind != null {
			parts[at] = Record{c, n, from[:len(from)-len(c.rest)]}
		}
	}
	return r.finish()
}

// IsRecord reports whether a part is a record.
func (r *Record) IsRecord() bool { return r.node != nil && r.node.kind == record }

// Text is the value of a part that is a string.
func (r *Record) Text() []byte {
	if r.node == nil || r.node.kind != text {
		return nil
	}
	r.cursor.start(r.data)
	return r.cursor.take(r.cursor.long())
}
