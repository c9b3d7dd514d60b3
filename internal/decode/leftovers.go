package decode

import (
	"errors"
	"fmt"
	"slices"

	"chsink/internal/column"
)

// WatchesUnknown reports whether fields that no column takes are more than counted.
func (p *Plan) WatchesUnknown() bool { return p.options.Unknown != "" || p.options.Growing }

// findCollector finds and checks the column that takes the unknown fields, if there is one.
func (p *Plan) findCollector() error {
	name := p.options.Unknown.Column()
	p.collector = p.columnIndex(name)
	if p.collector < 0 {
		if name != "" && !p.options.Growing {
			return fmt.Errorf("unknown_fields: %s has no column %q; add it as Map(String, String) or JSON", p.Table.Name, name)
		}
		return nil
	}

	p.Columns[p.collector].Paths = nil

	t := p.Schema.Types[p.collector]
	textKeys := t.Kind == column.Map && t.Elems[0].Kind == column.String
	if t.Kind != column.JSON && t.Kind != column.String && !textKeys {
		return fmt.Errorf("unknown_fields: column %q is %s; make it Map(String, String), JSON or String", name, t)
	}
	return nil
}

// leftovers deals with the unknown fields of the object at pos, of which the first pass
// has counted that many. It reports whether any of them has found a use.
func (r *Rows) leftovers(pos, depth, counted int) (used bool, err error) {
	s, refuse := &r.json, r.plan.RefusesUnknown()
	r.collected = append(r.collected[:0], '{')
	err = s.eachLeftover(r.root.object, nil, pos, depth, func(path, value []byte) (err error) {
		taken := false
		if r.Discover != nil {
			if taken, err = r.Discover(path, value); err != nil {
				return err
			}
		}

		switch {
		case taken:
		case refuse:
			return fmt.Errorf("no column takes the field %s, and unknown_fields is dead_letter", column.Excerpt(path))
		case r.plan.collector < 0:
			return nil
		case value[0] != 'n':
			r.collected = append(append(append(AppendQuoted(r.collected, path), ':'), value...), ',')
		}

		used = true
		if counted > 0 {
			counted--
			r.Unknown--
		}
		return nil
	})
	if err == nil && refuse && counted > 0 {
		err = errors.New("a nested object has a field that its column does not take, and unknown_fields is dead_letter")
	}

	if n := len(r.collected); err == nil && n > 1 {
		r.collected[n-1] = '}'
		if err := r.ValueJSON(r.plan.collector, r.collected); err != nil {
			return false, &Error{r.plan.Columns[r.plan.collector].Name, err}
		}
	}
	return used, err
}

// eachLeftover visits the fields of the object at pos that no column takes. It also looks
// into objects that only paths lead through, and joins the names there with dots.
func (r *reader) eachLeftover(o *object, prefix []byte, pos, depth int, visit func(path, value []byte) error) error {
	_, err := r.eachMember(pos, depth, func(m member) error {
		f, path := o.find(m.name, &r.folded), m.name
		if len(prefix) > 0 {
			path = append(slices.Clip(prefix), m.name...)
		}
		if f == nil {
			return visit(path, r.buf[m.pos:m.end])
		}
		if len(f.ending) == 0 && r.at(m.pos) == '{' {
			return r.eachLeftover(f.child, append(slices.Clip(path), '.'), m.pos, depth+1, visit)
		}
		return nil
	})
	return err
}

// RefusesUnknown reports whether a field that no column takes makes a dead letter.
func (p *Plan) RefusesUnknown() bool { return p.options.Unknown == RefuseUnknown }

// Growing reports whether a column can be added for a field that none takes.
func (p *Plan) Growing() bool { return p.options.Growing }
