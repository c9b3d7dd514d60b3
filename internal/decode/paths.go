package decode

import (
	"errors"
	"fmt"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// follower finds the values of columns along their paths. It serves the goroutine of its Rows.
type follower struct {
	*filler
	// epoch counts the records.
	epoch uint64
	// found is where find has arrived.
	found datum.Node
}

// enter makes a value that of a level, unless it is that already. The value may be None.
func (f *follower) enter(l *level, n datum.Node) {
	if l.visit == (visit{f.epoch, n}) {
		return
	}
	l.visit = visit{f.epoch, n}
	l.top.node = n
	l.top.child.begin()
	clear(l.wanted)

	l.unknown = 0
	if n == datum.None {
		return
	}
	l.wanted.add(l.top.ending)
	if len(l.top.items) > 0 {
		l.wanted.add(l.top.passing)
	}
	if inner := f.objectIn(n); inner != datum.None {
		l.top.child.visit = visit{f.epoch, inner}
		l.unknown = f.match(l.top.child, inner, !l.top.silent && len(l.top.ending) == 0)
		f.want(l.wanted, l.top.child)
	}
}

// objectIn returns the object that a value is or holds, or None.
func (f *follower) objectIn(n datum.Node) datum.Node {
	if f.tree.Kind(n) == datum.Object {
		return n
	}
	inner, err := f.opener.open(f.tree, n)
	if err != nil || f.tree.Kind(inner) != datum.Object {
		return datum.None
	}
	return inner
}

// want adds the columns for which the located fields of o may have a value. It matches the objects
// that paths lead through, and so leaves out the columns that those lack.
func (f *follower) want(wanted columnSet, o *object) {
	for _, located := range o.located {
		wanted.add(located.ending)
		if len(located.passing) == 0 || located.target != nil || f.tree.Kind(located.node) == datum.Null {
			continue
		}

		inner := f.objectIn(located.node)
		if inner == datum.None || located.child == nil || located.items != nil || f.tree.IsForeign(inner) || located.child.mayTakeEntries {
			wanted.add(located.passing)
			continue
		}
		f.matchInside(located, inner)
		f.want(wanted, located.child)
	}
}

// matchInside matches the members of the object that is a field's value, unless that is done.
func (f *follower) matchInside(at *field, n datum.Node) {
	o := at.child
	if o.visit == (visit{f.epoch, n}) {
		return
	}
	o.visit = visit{f.epoch, n}

	// An array's elements are matched again for each column, and are counted only for the first.
	isNew := at.counted.epoch != f.epoch || n > at.counted.node
	if isNew {
		at.counted = o.visit
	}
	isTakenWhole := len(at.ending) > 0 || o.mayTakeEntries && f.isEntries(at, n)
	at.unknown = f.match(o, n, isNew && !at.silent && !isTakenWhole)
}

// fillColumn appends the first value that the column's routes lead to.
func (f *follower) fillColumn(c *fieldColumn) (found bool, err error) {
	for i := range c.routes {
		r := &c.routes[i]
		at, rest := &r.level.top, r.path
		if len(rest) > 0 && rest[0].index < 0 {
			if !at.child.has(rest[0]) {
				continue
			}
			at, rest = rest[0], rest[1:]
		}
		if at.node == datum.None || !c.named && f.tree.IsExcluded(at.node) {
			continue
		}

		if c.listsKeys {
			return true, f.putKeys(c.target, at.node)
		}
		if len(rest) == 0 {
			return true, f.put(c.target, at.node)
		}
		if found, err := f.follow(walk{c, r}, c.target, at, at.node, rest); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// walk is a column on one of its routes.
type walk struct {
	column *fieldColumn
	route  *route
}

// follow appends what lies at the end of the steps that are left, within the value n of the field at.
// A path through an array of objects gives an Array one element for each.
func (f *follower) follow(w walk, t *target, at *field, n datum.Node, rest []*field) (found bool, err error) {
	if !w.column.named && f.tree.IsExcluded(n) {
		return false, nil
	}
	if len(rest) == 0 {
		return true, f.arrive(t, n)
	}

	inner, err := f.opener.open(f.tree, n)
	if err != nil && !errors.Is(err, errNoContainer) {
		_ = f.spend(len(f.tree.Bytes(n))) // for the time, as it may be tried for each element; the row's end notices
	}
	if err != nil {
		return false, f.cannotEnter(w, at, n, rest[0], err)
	}

	next, isArray := rest[0], f.tree.Kind(inner) == datum.Array
	takesMany := t != nil && t.b.Type.Kind == column.Array
	switch {
	case isArray && next.index >= 0:
		if err := f.spend(min(next.index, int(f.tree.End(inner)-inner))); err != nil {
			return false, err
		}
		if element := f.tree.Element(inner, next.index); element != datum.None {
			return f.follow(w, t, next, element, rest[1:])
		}
		return false, nil
	case isArray && takesMany:
		return true, f.gather(w, t, at, inner, rest)
	case isArray || next.index >= 0:
		return false, f.cannotEnter(w, at, inner, next, errNoContainer)
	case f.tree.IsForeign(inner):
		return false, fmt.Errorf("field %q has only fields that its schema lacks; was it written with another schema?", at.name)
	}

	f.matchInside(at, inner)
	switch {
	case takesMany && (next.name == entryKey || next.name == entryValue) && f.isEntries(at, inner):
		return true, f.gatherEntries(w, t, inner, rest)
	case at.child.has(next):
		return f.follow(w, t, next, next.node, rest[1:])
	}
	return false, nil
}

// arrive appends the value at the end of a path. A pending rule has no target, and only wants it found.
func (f *follower) arrive(t *target, n datum.Node) error {
	if t == nil {
		f.found = n
		return nil
	}
	return f.put(t, n)
}

// cannotEnter is the error of a path that meets a value with nothing in it, or nil if that counts as missing.
func (f *follower) cannotEnter(w walk, at *field, n datum.Node, next *field, cause error) error {
	kind := f.tree.Kind(n)
	hasOtherUse := len(at.ending) > 0 || kind == datum.Array && len(at.items) > 0
	takesAnyShape := w.route.guessed || w.route.lenient || w.column.target == nil
	if kind == datum.Null || f.isEmptyText(n) || hasOtherUse || takesAnyShape {
		return nil
	}

	switch {
	case !errors.Is(cause, errNoContainer):
		return fmt.Errorf("in the text of field %q: %w", at.name, cause)
	case next.index >= 0:
		return fmt.Errorf("field %q is %s, not an array", at.name, describeKind(kind))
	case kind == datum.Array:
		return fmt.Errorf("field %q is an array, not an object that has %q; for a row of each element, set unnest", at.name, next.name)
	}
	return fmt.Errorf("field %q is %s, not an object that has %q", at.name, describeKind(kind), next.name)
}

// gather fills an Array with the value at the rest of the path in each object of an array.
func (f *follower) gather(w walk, t *target, at *field, array datum.Node, rest []*field) error {
	tree, elem, count := f.tree, t.elems[0], 0
	for n := array + 1; n < tree.End(array); n = tree.End(n) {
		count++
		row := elem.b.Rows()
		if err := f.spend(t.cost); err != nil {
			return err
		}

		err := f.gatherOne(w, elem, at, n, rest)
		if err == nil {
			err = f.complete(elem.b, row)
		}
		if err != nil {
			return fmt.Errorf("element %d: %w", count, err)
		}
	}
	return t.b.CloseArray()
}

func (f *follower) gatherOne(w walk, elem *target, at *field, n datum.Node, rest []*field) error {
	kind := f.tree.Kind(n)
	if kind == datum.Null {
		return nil
	}
	isNested := kind == datum.Array && elem.b.Type.Kind == column.Array
	isNoObject := !isNested && f.objectIn(n) == datum.None
	if isNoObject && w.route.lenient {
		return nil
	}
	if isNoObject {
		return fmt.Errorf("it is %s, not an object that has %q", describeKind(kind), rest[0].name)
	}

	before := f.tally
	found, err := f.follow(w, elem, at, n, rest)
	f.unknownElements = before.unknownElements + f.unknown - before.unknown

	fitsNothing := !found && at.unknown > 0 && len(at.child.located) == 0
	if err == nil && fitsNothing && !w.column.named && !w.route.guessed && len(at.ending) == 0 {
		return fmt.Errorf("none of the object's members has a column in %q", at.name)
	}
	return err
}

// isEntries reports whether the columns like m.key and m.value take an object's keys and values, and no members of those names.
func (f *follower) isEntries(at *field, n datum.Node) bool {
	o, tree := at.child, f.tree
	if tree.IsMap(n) || tree.Names(n) != nil {
		return tree.IsMap(n) && o.mayTakeEntries
	}
	isPair := len(o.fields) == 2 && o.exact[entryKey] != nil && o.exact[entryValue] != nil
	return isPair && datum.Member(tree, n, []byte(entryKey)) == datum.None && datum.Member(tree, n, []byte(entryValue)) == datum.None
}

// gatherEntries fills an Array with an object's keys, or with the rest of the path in each of its values.
func (f *follower) gatherEntries(w walk, t *target, object datum.Node, rest []*field) error {
	elem, part := t.elems[0], rest[0]
	err := f.eachMember(object, false, func(m member) error {
		row := elem.b.Rows()
		err := f.spend(t.cost)
		switch {
		case err != nil:
		case part.name == entryKey:
			err = putKey(elem.b, m.name)
		default:
			if _, err = f.follow(w, elem, part, datum.Node(m.pos), rest[1:]); err == nil {
				err = f.complete(elem.b, row)
			}
		}
		if err != nil {
			return fmt.Errorf("key %s: %w", column.Excerpt(m.name), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return t.b.CloseArray()
}

// find returns the value of a pending rule, or None.
func (f *follower) find(c *fieldColumn) datum.Node {
	f.found = datum.None
	for i := 0; i < len(c.routes) && f.found == datum.None; i++ {
		r := &c.routes[i]
		if r.level.top.node != datum.None {
			_, _ = f.follow(walk{c, r}, nil, &r.level.top, r.level.top.node, r.path) // without a target it has no errors of use
		}
	}
	return f.found
}
