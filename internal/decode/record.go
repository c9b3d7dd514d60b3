package decode

import "chsink/internal/column"

// Binding says how a field at the top of a record reaches the table, for the formats
// that know their names beforehand.
type Binding struct {
	Name string
	// Builder is set if the field goes to one column, and nowhere else. Its column is Column.
	Builder *column.Builder
	Column  int
	// Skip says that nothing needs the field's value, and Unknown that it is to be counted.
	// If there is neither Skip nor a Builder, the value must be given to EndRecord.
	Skip, Unknown bool
}

// Bind finds the way to the table for each name, by the rules that hold for the keys of JSON.
func (r *Rows) Bind(names []string) []Binding {
	bindings := make([]Binding, len(names))
	winners := map[*field]int{} // the name that fills each field
	for i, name := range names {
		b := &bindings[i]
		b.Name = name

		f := r.root.find([]byte(name), &r.json.folded)
		if f == nil {
			b.Unknown = true
			b.Skip = !r.plan.WatchesUnknown()
			continue
		}

		// The last name wins, unless it is inexact and an earlier one is exact.
		if earlier, taken := winners[f]; taken {
			if names[earlier] == f.name && name != f.name {
				b.Skip = true
				continue
			}
			bindings[earlier] = Binding{Name: names[earlier], Skip: true}
		}

		winners[f] = i
		if f.target != nil {
			b.Builder = f.target.b
			b.Column = f.target.column.index
		}
	}
	return bindings
}

// Plan is the plan that the rows follow.
func (r *Rows) Plan() *Plan { return r.plan }

// Spend charges a message for that many bytes of values.
func (r *Rows) Spend(size int) error { return r.json.spend(size) }

// EndRecord finishes a row with the fields of one JSON object, which may be nil. matched
// says that a field has been appended to its Builder already.
func (r *Rows) EndRecord(object []byte, matched bool) error {
	if object != nil {
		r.json.start(object)
		_, err := r.jsonRow(0, 0, matched)
		return err
	}
	if !matched && len(r.root.fields) > 0 {
		return r.nothingMatches()
	}
	return r.EndRow()
}
