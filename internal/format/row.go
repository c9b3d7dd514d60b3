package format

import (
	"fmt"

	"chsink/internal/column"
	"chsink/internal/decode"
)

// maxBound is how many lists of names a Row remembers the bindings of.
const maxBound = 64

// Row takes records into one table's rows. It serves one goroutine.
type Row struct {
	*decode.Rows
	// Rest is an unfinished JSON object, for what cannot go straight to a column.
	Rest []byte

	whole   []byte // a finished JSON object, in place of Rest
	matched bool   // a field of the record has a column
	bound   map[*Names][]decode.Binding
}

// NewRow wraps the rows.
func NewRow(rows *decode.Rows) *Row {
	return &Row{Rows: rows, bound: map[*Names][]decode.Binding{}}
}

// Append makes a row of the record. After an error the caller rolls back.
func (r *Row) Append(record Record) error {
	r.reset()
	if err := record.Fill(r); err != nil {
		return err
	}

	if len(r.Rest) > 0 {
		r.Rest = append(r.Rest, '}')
		r.whole = r.Rest
	}
	return r.EndRecord(r.whole, r.matched)
}

func (r *Row) reset() {
	r.Rest = r.Rest[:0]
	r.whole = nil
	r.matched = false
}

// Restart lets a Fill begin again. It drops all that the message has given.
func (r *Row) Restart() {
	r.Rewind()
	r.reset()
}

// Bindings says for each of the names how its field reaches the table.
func (r *Row) Bindings(names *Names) []decode.Binding {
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
	if b.Skip && b.Unknown {
		r.Unknown++
	}
	return b.Skip
}

// Direct returns the Builder of a field that has one, ready for the value of this row.
func (r *Row) Direct(b *decode.Binding) *column.Builder {
	r.matched = true
	return r.Value(b.Column)
}

// Member starts a field in Rest. The caller appends its value.
func (r *Row) Member(b *decode.Binding) {
	if len(r.Rest) == 0 {
		r.Rest = append(r.Rest, '{')
	}
	r.Rest = AppendKey(r.Rest, []byte(b.Name))
}

// Put sets a field to a single value.
func (r *Row) Put(b *decode.Binding, s *Scalar) error {
	if b.Builder == nil || !b.Builder.Type.Scalar() {
		r.Member(b)
		r.Rest = s.AppendJSON(r.Rest)
		return nil
	}

	builder := r.Direct(b)
	if s.Kind == Text && builder.Type.Kind == column.String {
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

// TakesList reports whether a field goes to an Array of single values, which PutElement fills.
func TakesList(b *decode.Binding) bool {
	return b.Builder != nil && b.Builder.Type.Kind == column.Array && b.Builder.Type.Elems[0].Scalar()
}

// PutElement appends to the Array that Direct has returned. Close must follow the last.
func (r *Row) PutElement(b *decode.Binding, s *Scalar) error {
	elem := b.Builder.Elems[0]
	row := elem.Rows()
	err := r.Spend(elem.Type.LeastSize())
	if err == nil {
		err = s.Put(elem)
	}
	if err != nil {
		return r.Blame(b, fmt.Errorf("an element: %w", err))
	}
	elem.Pad(row + 1)
	return nil
}

// Blame adds to an error the column of a field that has a Builder.
func (r *Row) Blame(b *decode.Binding, err error) error {
	return &decode.Error{Column: r.Plan().Columns[b.Column].Name, Err: err}
}

// Separate writes a comma, unless an array or object has just been opened.
func Separate(out []byte) []byte {
	if last := out[len(out)-1]; last != '{' && last != '[' {
		return append(out, ',')
	}
	return out
}

// AppendKey starts a member of an object.
func AppendKey(out, name []byte) []byte {
	return append(decode.AppendQuoted(Separate(out), name), ':')
}

// CheckSize refuses a nested value past the limits.
func CheckSize(out []byte, depth int) error {
	if depth > MaxDepth {
		return fmt.Errorf("values are nested deeper than the limit of %d", MaxDepth)
	}
	if len(out) > MaxJSON {
		return fmt.Errorf("its nested values would take more than the limit of %d bytes", MaxJSON)
	}
	return nil
}

// Absent notes declared fields that have no value. Their record is still meant for the table.
func (r *Row) Absent(bindings []decode.Binding) {
	for i := 0; i < len(bindings) && !r.matched; i++ {
		r.matched = !bindings[i].Unknown
	}
}

// Matches reports whether the row has a field so far, or may have.
func (r *Row) Matches() bool { return r.matched || len(r.Rest) > 0 }
