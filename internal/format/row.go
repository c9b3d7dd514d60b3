package format

import (
	"fmt"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
)

// maxBound is how many lists of names a Row remembers the bindings of.
const maxBound = 64

// Row takes records into one table's rows, for a plan that does not need them whole. It serves one goroutine.
type Row struct {
	*decode.Rows

	// rest is an unfinished object in the tree, for what cannot go straight to a column, or None.
	rest    datum.Node
	matched bool // a field of the record has a column
	bound   map[*datum.Names][]decode.Binding
}

// NewRow wraps the rows.
func NewRow(rows *decode.Rows) *Row {
	return &Row{Rows: rows, bound: map[*datum.Names][]decode.Binding{}}
}

// Append makes a row of the record. After an error the caller rolls back.
func (r *Row) Append(record Record) error {
	r.reset()
	if err := record.Fill(r); err != nil {
		return err
	}

	if r.rest != datum.None {
		r.Tree().Close(r.rest)
	}
	return r.EndRecord(r.rest, r.matched)
}

func (r *Row) reset() {
	r.BeginRecord()
	r.rest = datum.None
	r.matched = false
}

// Restart lets a Fill begin again. It drops all that the message has given.
func (r *Row) Restart() {
	r.Rewind()
	r.reset()
}

// Bindings says for each of the names how its field reaches the table.
func (r *Row) Bindings(names *datum.Names) []decode.Binding {
	bindings, known := r.bound[names]
	if !known {
		if len(r.bound) >= maxBound {
			clear(r.bound)
		}
		bindings = r.Bind(names.List)
		r.bound[names] = bindings
	}
	return bindings
}

// Skips reports whether a field's value is not needed, and counts it if it is unknown.
func (r *Row) Skips(b *decode.Binding) bool {
	if b.Skip {
		r.NoteUnknown(b.Name)
	}
	return b.Skip
}

// Direct returns the Builder of a field that has one, ready for the value of this row.
func (r *Row) Direct(b *decode.Binding) *column.Builder {
	r.matched = true
	return r.Value(b.Column)
}

// Member returns the tree, whose next value is to be that of the field.
func (r *Row) Member(b *decode.Binding) *datum.Tree {
	tree := r.Tree()
	if r.rest == datum.None {
		r.rest = tree.Open(datum.Object)
	}
	tree.SetName(b.Name)
	return tree
}

// Put sets a field to a single value.
func (r *Row) Put(b *decode.Binding, s *datum.Scalar) error {
	if b.Builder == nil || !b.Builder.Type.Scalar() {
		r.Member(b).Add(s)
		return nil
	}

	builder := r.Direct(b)
	if s.Kind == datum.Text && builder.Type.Kind == column.String {
		builder.String(s.Bytes)
		return nil
	}
	if err := s.Put(builder); err != nil {
		return r.Blame(b, err)
	}
	return nil
}

// PutJSON sets a field that has a Builder from JSON text, which need not be valid.
func (r *Row) PutJSON(b *decode.Binding, text []byte) error {
	r.matched = true
	if err := r.ValueJSON(b.Column, text); err != nil {
		return r.Blame(b, err)
	}
	return nil
}

// PutMember is PutJSON for a member of a layout.
func (r *Row) PutMember(b *decode.Binding, l *decode.Layout, member int) error {
	r.matched = true
	if err := r.MemberValue(b.Column, l, member); err != nil {
		return r.Blame(b, err)
	}
	return nil
}

// PutPlain is PlainValues. The caller must put the member that it returns in another way, unless that is past the last.
func (r *Row) PutPlain(columns []int, l *decode.Layout, from int) int {
	next := r.PlainValues(columns, l, from)
	r.matched = r.matched || next > from
	return next
}

// TakesList reports whether a field goes to an Array of single values, which PutElement fills.
func TakesList(b *decode.Binding) bool {
	return b.Builder != nil && b.Builder.Type.Kind == column.Array && b.Builder.Type.Elems[0].Scalar()
}

// PutElement appends to the Array that Direct has returned. CloseList must follow the last.
func (r *Row) PutElement(b *decode.Binding, s *datum.Scalar) error {
	elem := b.Builder.Elems[0]
	row := elem.Rows()
	err := r.Spend(elem.Type.LeastSize())
	if err == nil {
		err = s.Put(elem)
	}
	if err == nil {
		err = r.Complete(elem, row)
	}
	if err != nil {
		return r.Blame(b, fmt.Errorf("an element: %w", err))
	}
	return nil
}

// CloseList ends that Array.
func (r *Row) CloseList(b *decode.Binding) error {
	if err := b.Builder.CloseArray(); err != nil {
		return r.Blame(b, err)
	}
	return nil
}

// Blame adds to an error the column of a field that has a Builder.
func (r *Row) Blame(b *decode.Binding, err error) error {
	return &decode.Error{Column: r.Plan().Columns[b.Column].Name, Err: err}
}

// Absent notes declared fields that have no value. Their record is still meant for the table.
func (r *Row) Absent(bindings []decode.Binding) {
	for i := 0; i < len(bindings) && !r.matched; i++ {
		r.matched = !bindings[i].Unknown
	}
}

// Matches reports whether the row has a field so far, or may have.
func (r *Row) Matches() bool { return r.matched || r.HasMembers() }

// HasMembers reports whether some field has gone to the tree.
func (r *Row) HasMembers() bool { return r.rest != datum.None }
