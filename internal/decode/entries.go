package decode

import (
	"errors"
	"fmt"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// This file has the filler read keys and values: an object as a Map or as pairs, and pairs as a Map.

// The names that every format gives the parts of a map's entry.
const entryKey, entryValue = "key", "value"

// memberCost is charged for looking at a member. Under unnest a parent's are looked at for each element, and that needs a limit too.
const memberCost = 2

// eachMember visits an object's members in order, but for the hidden ones. Of those that share a
// name it visits only the last, unless all is set. A member's pos is its node.
func (f *filler) eachMember(n datum.Node, all bool, visit func(member) error) error {
	tree, first := f.tree, len(f.members)
	defer func() {
		clear(f.members[first:])
		f.members = f.members[:first]
	}()

	for value := n + 1; value < tree.End(n); value = tree.End(value) {
		if !tree.IsHidden(value) {
			f.members = append(f.members, member{name: tree.Key(n, value), pos: int(value)})
		}
		if len(f.members)-first > maxMembers {
			return errTooManyMembers
		}
	}

	members := f.members[first:]
	if err := f.spend(memberCost * len(members)); err != nil {
		return err
	}
	if !all {
		members = lastOfEach(members)
	}
	for _, m := range members {
		if err := visit(m); err != nil {
			return err
		}
	}
	return nil
}

// entries reads an object into a Map.
func (f *filler) entries(t *target, n datum.Node) error {
	err := f.eachMember(n, false, func(m member) error { return f.putEntry(t, t, m) })
	if err == nil {
		t.b.Close()
	}
	return err
}

// readsAsPairs reports whether an object is meant as the keys and values of an Array of Tuples, and not as one of those Tuples.
func (f *filler) readsAsPairs(array *target, n datum.Node) bool {
	pair := array.b.Type.Elems[0]
	switch {
	case pair.Kind != column.Tuple || len(pair.Elems) != 2 || !pair.Elems[0].Scalar() || array.b.InVariant():
		return false
	case f.tree.IsMap(n) || f.tree.Names(n) != nil:
		return f.tree.IsMap(n)
	case len(pair.Names) == 0:
		return true
	}
	return pair.Names[0] == entryKey && datum.Member(f.tree, n, []byte(entryKey)) == datum.None
}

// pairs reads an object into an Array of Tuples of a key and its value.
func (f *filler) pairs(t *target, n datum.Node) error {
	pair := t.elems[0]
	err := f.eachMember(n, true, func(m member) error {
		err := f.putEntry(t, pair, m)
		if err == nil {
			pair.b.Close()
		}
		return err
	})
	if err == nil {
		t.b.Close()
	}
	return err
}

// putEntry appends a member to the two elems of pair, as one more entry of list.
func (f *filler) putEntry(list, pair *target, m member) error {
	err := f.spend(list.cost)
	if err == nil {
		err = putKey(pair.elems[0].b, m.name)
	}
	if err == nil {
		err = f.putPart(pair.elems[1], datum.Node(m.pos))
	}
	if err != nil {
		return fmt.Errorf("key %s: %w", column.Excerpt(m.name), err)
	}
	return nil
}

func putKey(keys *column.Builder, name []byte) error {
	row := keys.Rows()
	err := keys.Text(name)
	if err == nil && keys.Rows() == row {
		return fmt.Errorf("an empty key is no %s", keys.Type)
	}
	return err
}

// listedEntries reads an array into a Map. Each element is an object of a key and a value, or an array of the two.
func (f *filler) listedEntries(t *target, n datum.Node) error {
	tree, count := f.tree, 0
	for entry := n + 1; entry < tree.End(n); entry = tree.End(entry) {
		count++
		key, value := f.partsOf(entry)
		if key == datum.None {
			return fmt.Errorf("the value is an array, but the type is %s, and element %d is no key with its value", t.b.Type, count)
		}

		if tree.IsExcluded(key) {
			continue
		}
		if value != datum.None && tree.IsExcluded(value) {
			value = datum.None
		}

		keys := t.elems[0]
		row := keys.b.Rows()
		err := f.spend(t.cost)
		if err == nil {
			err = f.put(keys, key)
		}
		if err == nil && keys.b.Rows() == row {
			err = errors.New("its key is null or empty")
		}
		if err == nil {
			err = f.putPart(t.elems[1], value)
		}
		if err != nil {
			return fmt.Errorf("element %d: %w", count, err)
		}
	}
	t.b.Close()
	return nil
}

// partsOf returns None for the key of anything but an entry.
func (f *filler) partsOf(entry datum.Node) (key, value datum.Node) {
	tree := f.tree
	key, value = datum.None, datum.None
	if tree.Kind(entry) == datum.Array && tree.Element(entry, 1) != datum.None && tree.Element(entry, 2) == datum.None {
		return entry + 1, tree.Element(entry, 1)
	}

	for part := entry + 1; tree.Kind(entry) == datum.Object && part < tree.End(entry); part = tree.End(part) {
		f.folded = appendFolded(f.folded[:0], tree.Key(entry, part))
		switch string(f.folded) {
		case entryKey:
			key = part
		case entryValue:
			value = part
		default:
			return datum.None, datum.None
		}
	}
	return key, value
}
