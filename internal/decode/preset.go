package decode

import (
	"bytes"
	"slices"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// Envelope names the member in which the row of a change event has the event, for the paths that start at $.
const Envelope = wholeMessage

// Field is the field of the record in which the column's value lies, and is empty if it lies in none.
// A name with dots is taken for a path.
func (c *Column) Field() string {
	if len(c.Paths) == 0 {
		return ""
	}
	path := Path(c.Paths[len(c.Paths)-1])
	if path.StartsAtKey() || path.StartsAtMessage() {
		return ""
	}
	return path.firstName()
}

// Origin is the path of the column's value. It is empty if the column has none.
func (c *Column) Origin() string {
	if len(c.Paths) == 0 {
		return ""
	}
	return Path(c.Paths[0]).String()
}

// IsText reports whether column i holds any bytes as they are.
func (p *Plan) IsText(i int) bool {
	return slices.Contains([]column.Kind{column.String, column.FixedString}, p.Schema.Types[i].Kind)
}

// Preset gives column i of the next row a value that a table has had: its bytes, or else JSON, or nil for NULL.
// That row's record must not have the column's field.
func (r *Rows) Preset(i int, value []byte, isText bool) error {
	var err error
	switch {
	case value == nil:
		err = r.ValueJSON(i, []byte("null"))
	case isText && r.plan.IsText(i):
		err = (&datum.Scalar{Kind: datum.Binary, Bytes: value}).Put(r.Value(i))
	case isText:
		err = r.ValueJSON(i, datum.AppendQuoted(nil, value))
	default:
		err = r.ValueJSON(i, value)
	}
	if err != nil {
		return &Error{r.plan.Columns[i].Name, err}
	}
	return nil
}

// Encode returns a value of the tree as column i would hold it. It returns false if the column does
// not take it, or is no scalar. It rolls the current message back.
func (r *Rows) Encode(i int, n datum.Node) (value []byte, ok bool) {
	defer r.Rollback()
	b := r.Value(i)
	rows := b.Rows()
	if !b.Type.Scalar() || r.fill.tree.Kind(n) == datum.Null || r.fill.put(r.columns[i].target, n) != nil || b.Rows() == rows {
		return nil, false
	}
	return bytes.Clone(b.Last()), true
}
