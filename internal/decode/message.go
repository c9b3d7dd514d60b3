package decode

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"chsink/internal/column"
)

// rowObject is the object that makes a row.
type rowObject struct {
	*object
	columns []fieldColumn
	wanted  columnSet // the columns that readLocated visits
	dotted  bool      // some field is a rival
}

// fieldColumn is a column that takes a field.
type fieldColumn struct {
	*target
	name   string
	direct *field // set if there is one path, of one step
	paths  [][]*field
}

func newRowObject(p *Plan, columns []rowColumn) *rowObject {
	root := &rowObject{object: newObject()}
	for i, c := range p.Columns {
		fc := fieldColumn{name: c.Name, target: columns[i].target}
		for _, path := range c.Paths {
			fc.paths = append(fc.paths, root.addPath(path, len(root.columns)))
		}
		if len(fc.paths) > 1 {
			fc.paths[0][0].rival = true
			root.dotted = true
		}
		if len(fc.paths) == 1 && len(fc.paths[0]) == 1 {
			fc.direct = fc.paths[0][0]
		}
		if len(fc.paths) > 0 {
			root.columns = append(root.columns, fc)
		}
	}
	root.wanted = make(columnSet, (len(root.columns)+63)/64)

	// Lead the way to the field of each pending rule, so that it is found among the leftovers.
	for _, rule := range p.Pending {
		for o, i := root.object, 0; i < len(rule.From)-1; i++ {
			o = o.field(rule.From[i]).inside()
		}
	}

	// A field that nothing else needs can be read where it stands.
	for _, c := range root.columns {
		if f := c.direct; f != nil && len(f.ending) == 1 && f.child == nil {
			f.target = c.target
		}
	}
	return root
}

// addPath returns the field of each step of a column's path, adding those that are new.
func (o *object) addPath(path []string, column int) []*field {
	f := o.field(path[0])
	if len(path) == 1 {
		f.ending = append(f.ending, column)
		return []*field{f}
	}
	f.passing = append(f.passing, column)
	return append([]*field{f}, f.inside().addPath(path[1:], column)...)
}

func (f *field) inside() *object {
	if f.child == nil {
		f.child = newObject()
	}
	return f.child
}

// JSON appends the rows of the current message. After an error the caller rolls back.
func (r *Rows) JSON(message []byte) error {
	return r.json.eachObject(message, func(pos, depth int) (int, error) { return r.jsonRow(pos, depth, false) })
}

// eachObject has read take each object of a message: one, an array of them, or several
// of either in a row.
func (r *reader) eachObject(message []byte, read func(pos, depth int) (int, error)) (err error) {
	r.start(message)
	pos, count, depth := 0, 0, 0
	if bytes.HasPrefix(message, []byte("\ufeff")) {
		pos = len("\ufeff")
	}

	for pos = r.space(pos); err == nil && (pos < len(message) || depth > 0); pos = r.space(pos) {
		var done bool
		switch c := r.at(pos); {
		case c == '[' && depth == 0:
			pos, done, err = r.open(pos, 0)
			depth = 1
		case c != '{':
			if _, err = r.skip(pos, depth); err == nil {
				err = fmt.Errorf("a row must be a JSON object, but this is %s", r.describe(pos))
			}
		default:
			if pos, err = read(pos, depth); err != nil {
				break
			}
			count++
			if depth > 0 {
				pos, done, err = r.step(pos, ']')
			}
		}
		if done {
			depth = 0
		}
	}

	if err != nil {
		return explain(message, count, err)
	}
	if count == 0 {
		return errors.New("the message holds no JSON object")
	}
	return nil
}

// IsUTF16 reports whether a text starts with that encoding's byte order mark.
func IsUTF16(text []byte) bool {
	return bytes.HasPrefix(text, []byte{0xFF, 0xFE}) || bytes.HasPrefix(text, []byte{0xFE, 0xFF})
}

// explain adds what helps to find the cause in a message, after that many good objects.
func explain(message []byte, good int, err error) error {
	switch {
	case IsUTF16(message):
		return errors.New("the message is UTF-16 text; JSON must be sent as UTF-8")
	case len(message) > 5 && message[0] == 0:
		return errors.New("the message starts with a zero byte, as those framed by a schema registry do; for those, set the source's schema_registry")
	case good == 0:
		return err
	}
	return Within(fmt.Sprintf("object %d of the message", good+1), err)
}

// Within adds a place to an error, and keeps its column.
func Within(place string, err error) error {
	failure := &Error{Err: err}
	errors.As(err, &failure)
	return &Error{failure.Column, fmt.Errorf("%s: %w", place, failure.Err)}
}

// jsonRow makes a row of the object at pos. matched says that the row has a field already.
func (r *Rows) jsonRow(pos, depth int, matched bool) (int, error) {
	s, root, unknown := &r.json, r.root, r.Unknown
	end, err := s.object(root.object, pos, depth, r.count)
	if err != nil {
		return 0, s.preferSyntax(pos, depth, err)
	}
	matched = matched || root.read > 0

	if len(root.located) > 0 {
		found, err := r.readLocated(depth + 1)
		if err != nil {
			return 0, s.preferSyntax(pos, depth, err)
		}
		matched = matched || found
	}

	mayHaveLeftovers := r.Unknown > unknown || len(r.plan.Pending) > 0
	if mayHaveLeftovers && r.plan.WatchesUnknown() {
		used, err := r.leftovers(pos, depth, r.Unknown-unknown)
		if err != nil {
			return 0, err
		}
		matched = matched || used
	}

	if !matched && len(root.fields) > 0 {
		return 0, r.nothingMatches()
	}
	return end, r.EndRow()
}

// ErrNothingMatches is in the error for a record that is not meant for the table.
var ErrNothingMatches = errors.New("no field matches a column")

func (r *Rows) nothingMatches() error {
	var names []string
	for _, c := range r.plan.Columns {
		if len(c.Paths) > 0 && len(names) < 5 {
			names = append(names, strings.Join(c.Paths[0], "."))
		}
	}
	return fmt.Errorf("%w of %s, which takes fields such as %s", ErrNothingMatches, r.plan.Table.Name, strings.Join(names, ", "))
}

// follow reads the value at the end of a path whose first field belongs to o. A
// path through an array of objects gives an Array one element for each.
func (r *reader) follow(t *target, o *object, path []*field, depth int) (found bool, err error) {
	f := path[0]
	if !o.has(f) {
		return false, nil
	}

	switch c := r.at(f.pos); {
	case len(path) == 1:
		return true, r.field(t, f, depth)
	case c == '{':
		if err := r.matchInside(o, f, depth); err != nil {
			return false, err
		}
		return r.follow(t, f.child, path[1:], depth+1)
	case c == '[' && t.b.Type.Kind == column.Array:
		return true, r.gather(t, path, depth)
	case c == 'n' || r.emptyText(f.pos) || len(f.ending) > 0:
		return false, nil
	}
	return false, fmt.Errorf("field %q is %s, not an object that has %q", f.name, r.describe(f.pos), path[1].name)
}

// gather fills an Array with the value at the rest of the path in each object of an array.
func (r *reader) gather(t *target, path []*field, depth int) error {
	f := path[0]
	if f.opened == f.pass { // another column has counted the unknown fields
		defer func(counted int) { *r.unknown = counted }(*r.unknown)
	}
	f.opened = f.pass

	_, err := r.array(t, f.pos, depth, func(elem *target, pos, depth int) (int, error) {
		switch r.at(pos) {
		case 'n':
			return r.skip(pos, depth)
		case '{':
			end, err := r.object(f.child, pos, depth, 0)
			if err == nil {
				_, err = r.follow(elem, f.child, path[1:], depth+1)
			}
			return end, err
		}
		return 0, fmt.Errorf("it is %s, not an object that has %q", r.describe(pos), path[1].name)
	})
	return err
}
