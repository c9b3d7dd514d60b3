package protobuf

import (
	"fmt"

	"chsink/internal/datum"
)

// The functions of this file add values to a tree. Their depth is that of the first frame that is free.

// Append adds the record to a tree.
func (r *Reader) Append(tree *datum.Tree) (datum.Node, error) {
	fr, err := r.scanRecord()
	if err != nil {
		return datum.None, err
	}
	n := tree.Next()
	return n, r.appendRecord(tree, fr, r.current, 1)
}

func (r *Reader) appendRecord(tree *datum.Tree, fr *frame, m *message, depth int) error {
	record := tree.OpenRecord(&m.names)
	for i, f := range m.fields {
		if f.absentFrom(fr) {
			continue
		}
		tree.SetField(i)
		if err := r.appendField(tree, fr, f, depth); err != nil {
			return err
		}
	}

	for i, members := range m.oneofs {
		if r.readCase(fr, m, members) {
			tree.SetName(m.cases.List[i])
			tree.SetDerived()
			tree.Add(&r.scalar)
		}
	}
	if fr.isForeign() {
		tree.MarkForeign(record)
	}
	tree.Close(record)
	return nil
}

// readCase reads which member of a oneof is set, as its name and number, and reports whether any is.
func (r *Reader) readCase(fr *frame, m *message, members []*field) bool {
	for _, f := range members {
		if fr.has(f) {
			r.text = append(r.text[:0], m.names.List[f.index]...)
			r.scalar.Kind, r.scalar.Int, r.scalar.Bytes = datum.Labelled, int64(f.number), r.text
			return true
		}
	}
	return false
}

func (r *Reader) appendField(tree *datum.Tree, fr *frame, f *field, depth int) error {
	switch {
	case f.isMap:
		defer tree.Close(tree.OpenMap())
		return fr.each(f, func(o value) error { return r.appendEntry(tree, f.message, o.bytes, depth) })
	case f.list:
		defer tree.Close(tree.Open(datum.Array))
		return fr.each(f, func(o value) error { return r.appendValue(tree, f, o, depth) })
	case f.scalar():
		err := r.readField(fr, f)
		tree.Add(&r.scalar)
		return err
	}
	return r.appendValue(tree, f, fr.single(f), depth)
}

func (r *Reader) appendEntry(tree *datum.Tree, entry *message, data []byte, depth int) error {
	fr, err := r.scan(entry, data, depth)
	if err == nil {
		err = r.readField(fr, entry.fields[0])
	}
	if err == nil {
		err = tree.Check(depth)
	}
	if err != nil {
		return err
	}

	r.key = r.scalar.AppendText(r.key[:0])
	tree.SetKey(tree.Hold(r.key))
	return r.appendField(tree, fr, entry.fields[1], depth+1)
}

func (r *Reader) appendValue(tree *datum.Tree, f *field, o value, depth int) error {
	if err := tree.Check(depth); err != nil {
		return err
	}
	if f.scalar() {
		err := r.read(f, o)
		tree.Add(&r.scalar)
		return err
	}

	m := f.message
	fr, err := r.scan(m, o.bytes, depth)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", m.name.Name(), err)
	case m.special == unwrapped:
		return r.appendField(tree, fr, m.fields[0], depth+1)
	case m.special == variant:
		return r.appendVariant(tree, fr, m, depth+1)
	}
	return r.appendRecord(tree, fr, m, depth+1)
}

// appendVariant adds the member that a google.protobuf.Value has.
func (r *Reader) appendVariant(tree *datum.Tree, fr *frame, m *message, depth int) error {
	for _, member := range m.fields[1:] {
		if fr.has(member) {
			return r.appendField(tree, fr, member, depth)
		}
	}
	tree.AddWord(datum.Null, 0, 0)
	return nil
}
