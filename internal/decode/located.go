package decode

import "math/bits"

// readLocated reads the values that matching a row's object has only located, in the order of
// their columns. It reports whether any column has found its field.
func (r *Rows) readLocated(depth int) (matched bool, err error) {
	s, root := &r.json, r.root
	clear(root.wanted)
	if err := s.want(root.wanted, root.object, depth, !root.hasRival()); err != nil {
		return false, err
	}

	for word, set := range root.wanted {
		for ; set != 0; set &= set - 1 {
			c := &root.columns[64*word+bits.TrailingZeros64(set)]
			c.open(r.count)

			found := c.direct != nil
			if found {
				err = s.field(c.target, c.direct, depth)
			}
			for j := 0; j < len(c.paths) && !found && err == nil; j++ {
				found, err = s.follow(c.target, root.object, c.paths[j], depth)
			}
			if err != nil {
				return false, &Error{c.name, err}
			}
			matched = matched || found
		}
	}
	return matched, nil
}

// columnSet has one bit for each of a rowObject's columns.
type columnSet []uint64

func (s columnSet) add(columns []int) {
	for _, i := range columns {
		s[i>>6] |= 1 << (i & 63)
	}
}

// want adds the columns for which the located fields of o may have a value. If descend is set,
// it matches the objects that paths lead through, and so leaves out the columns that those lack.
func (r *reader) want(wanted columnSet, o *object, depth int, descend bool) error {
	for _, f := range o.located {
		wanted.add(f.ending)

		switch {
		case len(f.passing) == 0 || r.at(f.pos) == 'n':
		case descend && r.at(f.pos) == '{':
			if err := r.matchInside(o, f, depth); err != nil {
				return err
			}
			if err := r.want(wanted, f.child, depth+1, true); err != nil {
				return err
			}
		default:
			wanted.add(f.passing)
		}
	}
	return nil
}

// hasRival reports whether the row has a dotted key such as "a.b". Its column then does not look
// into "a", whose unknown fields count only if another column does.
func (root *rowObject) hasRival() bool {
	if !root.dotted {
		return false
	}
	for _, f := range root.located {
		if f.rival {
			return true
		}
	}
	return false
}

// matchInside matches the keys of the object that is the value of o's field f, unless that is done.
func (r *reader) matchInside(o *object, f *field, depth int) error {
	if f.opened == o.pass {
		return nil
	}
	f.opened = o.pass
	_, err := r.object(f.child, f.pos, depth, 0)
	return err
}
