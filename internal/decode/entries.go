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

// holdsPairs reports whether an Array can stand for a Map.
func holdsPairs(array *column.Type) bool {
	pair := array.Elems[0]
	return pair.Kind == column.Tuple && len(pair.Elems) == 2 && pair.Elems[0].Kind.Textual() ||
		len(pair.Names) == 2 && pair.Names[0] == entryKey && pair.Elems[0].Scalar()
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
