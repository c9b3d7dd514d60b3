package decode

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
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
		size += len(key)
		if text, isPlain := f.plainText(value); holdsText && isPlain {
			keys.b.String(key)
			values.b.String(text)
			size += t.cost + len(text)
		} else if err := f.putEntry(t, t, member{name: key, pos: int(value)}); err != nil {
			return err
		}
	}
	t.b.Close()
	return f.spend(size)
}

// plainText is a shortcut for what a String makes of a text or an integer. It is valid until the next call.
func (f *filler) plainText(n datum.Node) (text []byte, isPlain bool) {
	switch kind := f.tree.Kind(n); {
	case kind == datum.Text && !f.tree.IsEdited(n):
		return f.tree.Bytes(n), true
	case kind == datum.Int && !f.tree.HasAlias(n):
		return strconv.AppendInt(f.digits[:0], int64(f.tree.Word(n)), 10), true
	}
	return nil, false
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
	list := &f.keys
	list.paths, list.text = list.paths[:0], list.text[:0]
	if err := cmp.Or(list.collect(f.tree, datum.Span{}, n), f.spend(len(list.text))); err != nil {
		return err
	}

	slices.SortFunc(list.paths, list.compare)
	for _, path := range slices.CompactFunc(list.paths, func(a, b datum.Span) bool { return list.compare(a, b) == 0 }) {
		if err := putKey(t.elems[0].b, list.textOf(path)); err != nil {
			return fmt.Errorf("key %s: %w", column.Excerpt(list.textOf(path)), err)
		}
	}
	return t.b.CloseArray()
}

// maxKeyText bounds the joined keys of one map, in which a long key is repeated for each one within it.
const maxKeyText = 1 << 20

// keyList has the paths of a map's values, as parts of one text.
type keyList struct {
	paths []datum.Span
	text  []byte
}

func (l *keyList) textOf(path datum.Span) []byte { return l.text[path.From:path.To] }

func (l *keyList) compare(a, b datum.Span) int { return bytes.Compare(l.textOf(a), l.textOf(b)) }

func (l *keyList) collect(tree *datum.Tree, prefix datum.Span, object datum.Node) error {
	for value := object + 1; value < tree.End(object); value = tree.End(value) {
		if tree.IsExcluded(value) {
			continue
		}

		start := len(l.text)
		if prefix.To > prefix.From {
			l.text = append(append(l.text, l.textOf(prefix)...), '.')
		}
		l.text = append(l.text, tree.Key(object, value)...)
		path := datum.Span{From: start, To: len(l.text)}
		if len(l.text) > maxKeyText {
			return fmt.Errorf("the keys take more than the limit of %d bytes", maxKeyText)
		}

		if tree.Kind(value) != datum.Object {
			l.paths = append(l.paths, path)
		} else if err := l.collect(tree, path, value); err != nil {
			return err
		}
	}
	return nil
}
