package decode

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// This file has the filler read the maps of datum.Tree.OpenSorted.

// sortedEntries reads all entries into a Map, also those of equal keys.
func (f *filler) sortedEntries(t *target, n datum.Node) error {
	tree, keys, values := f.tree, t.elems[0], t.elems[1]
	holdsText := keys.shortcut == column.StringShortcut && values.shortcut == column.StringShortcut

	size := 0
	for value, end := n+1, tree.End(n); value < end; value = tree.End(value) {
		if tree.IsHidden(value) {
			continue
		}

		key := tree.Key(n, value)
		if holdsText && tree.Kind(value) == datum.Text && !tree.IsEdited(value) {
			text := tree.Bytes(value)
			keys.b.String(key)
			values.b.String(text)
			size += t.cost + len(key) + len(text)
		} else if err := f.putEntry(t, t, member{name: key, pos: int(value)}); err != nil {
			return err
		}
	}
	t.b.Close()
	return f.spend(size)
}

// sortedAsJSON fills a JSON column. The server takes only UTF-8 there, so any other byte becomes U+FFFD.
func (f *filler) sortedAsJSON(t *target, n datum.Node) error {
	r := f.readText()
	defer f.doneWithText()

	r.written = f.tree.AppendJSON(r.written[:0], n)
	if !utf8.Valid(r.written) {
		r.written = []byte(string(bytes.Runes(r.written)))
	}
	if err := f.spend(len(r.written)); err != nil {
		return err
	}

	hasTypedPaths := len(t.elems) > 0
	if !hasTypedPaths && !f.hasLongNumber(n) {
		t.b.Encoded(r.written)
		return nil
	}

	r.hugeAreFloats = true
	defer func() { r.hugeAreFloats = false }()
	return r.whole(t, r.written)
}

// hasLongNumber reports whether a float within a value may be spelt as a whole number that is too large for the server.
func (f *filler) hasLongNumber(n datum.Node) bool {
	const digitsOfLargest = len("18446744073709551615")
	for inner := n + 1; inner < f.tree.End(n); inner++ {
		if f.tree.Kind(inner) == datum.Number && len(f.tree.Bytes(inner)) >= digitsOfLargest {
			return true
		}
	}
	return false
}

// putKeys fills an Array with a map's keys, sorted and each once. Those of a map within it are joined to its own with a dot.
func (f *filler) putKeys(t *target, n datum.Node) error {
	f.paths, f.pathText = f.paths[:0], f.pathText[:0]
	if err := f.collectPaths(nil, n); err != nil {
		return err
	}
	slices.SortFunc(f.paths, bytes.Compare)

	for _, path := range slices.CompactFunc(f.paths, bytes.Equal) {
		if err := putKey(t.elems[0].b, path); err != nil {
			return fmt.Errorf("key %s: %w", column.Excerpt(path), err)
		}
	}
	return t.b.CloseArray()
}

func (f *filler) collectPaths(prefix []byte, object datum.Node) error {
	tree := f.tree
	for value := object + 1; value < tree.End(object); value = tree.End(value) {
		if tree.IsExcluded(value) {
			continue
		}

		start := len(f.pathText)
		if len(prefix) > 0 {
			f.pathText = append(append(f.pathText, prefix...), '.')
		}
		f.pathText = append(f.pathText, tree.Key(object, value)...)
		path := f.pathText[start:]
		if err := f.spend(memberCost + len(path)); err != nil {
			return err
		}

		if tree.Kind(value) != datum.Object {
			f.paths = append(f.paths, path)
		} else if err := f.collectPaths(path, value); err != nil {
			return err
		}
	}
	return nil
}
