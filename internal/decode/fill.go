package decode

import (
	"errors"
	"fmt"
	"math"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// filler appends the values of a tree to builders. It has the rules for Array, Map, Tuple and
// Variant, whatever the format. After an error a builder may hold part of a value, which the
// caller truncates. It serves the goroutine of its Rows.
type filler struct {
	*ledger
	tree   *datum.Tree
	opener opener

	scalar  datum.Scalar
	digits  [20]byte // of an integer
	folded  []byte   // a key in lower case
	members []member // of the objects that eachMember is in; a stack
	keys    keyList
	// texts has a reader for each depth of JSON text that is being read, and inUse counts the busy ones.
	texts []*textReader
	inUse int
}

// textReader reads JSON that is no part of the message's own text.
type textReader struct {
	reader
	written []byte
}

// readText lends a reader, which the caller gives back with doneWithText.
func (f *filler) readText() *textReader {
	if f.inUse == len(f.texts) {
		f.texts = append(f.texts, &textReader{reader: reader{ledger: f.ledger, fill: f}})
	}
	f.inUse++
	return f.texts[f.inUse-1]
}

func (f *filler) doneWithText() { f.inUse-- }

// putJSON appends a value that is given as JSON.
func (f *filler) putJSON(t *target, text []byte) error {
	r := f.readText()
	defer f.doneWithText()
	return r.whole(t, text)
}

// put appends a value, or nothing if that counts as missing.
func (f *filler) put(t *target, n datum.Node) error {
	tree := f.tree
	switch kind := tree.Kind(n); {
	case kind == datum.Text && t.shortcut == column.StringShortcut && !tree.IsEdited(n):
		text := tree.Bytes(n)
		t.b.String(text)
		return f.spend(len(text)) // a parent's text is stored once for each element
	case kind == datum.Int && t.shortcut == column.IntegerShortcut:
		if v := int64(tree.Word(n)); t.b.Integer(v < 0, uint64(max(v, -v))) {
			return nil
		}
	case kind == datum.Float64 && t.shortcut == column.FloatShortcut:
		t.b.Float64(math.Float64frombits(tree.Word(n)))
		return nil
	case kind == datum.Null:
		t.b.Null()
		return nil
	case kind == datum.Array && t.b.Type.Kind == column.Array:
		return f.array(t, n)
	case kind == datum.Object && t.b.Type.Kind == column.Map && tree.IsSorted(n):
		return f.sortedEntries(t, n)
	}
	return f.putUnusual(t, n)
}

func (f *filler) putUnusual(t *target, n datum.Node) error {
	typ, kind := t.b.Type, f.tree.Kind(n)
	switch {
	case f.tree.IsForeign(n):
		return errors.New("the value has only fields that its schema lacks; was it written with another schema?")
	case f.tree.HasAlias(n) && takesAlias(typ, f.tree.Alias(n).Use):
		return f.putAlias(t, n)
	case typ.Scalar() && kind < datum.Array:
		f.scalar.Bytes = nil
		f.tree.Read(n, &f.scalar)
		if err := f.spend(len(f.scalar.Bytes)); err != nil {
			return err
		}
		return f.scalar.Put(t.b)
	case typ.Kind.Textual() || typ.Kind == column.Dynamic:
		return f.putAsJSON(t, n)
	case typ.Scalar():
		return f.mismatch(t, n)
	case typ.Kind == column.Variant:
		return f.variant(t, n)
	case f.isEmptyText(n):
		t.b.Null()
		return nil
	}

	inner, err := f.opener.open(f.tree, n)
	if errors.Is(err, errNoContainer) {
		return f.mismatch(t, n)
	}
	if err != nil {
		return fmt.Errorf("in its text: %w", err)
	}
	return f.container(t, inner)
}

// container appends an array or an object to a type that is made of others.
func (f *filler) container(t *target, n datum.Node) error {
	isArray := f.tree.Kind(n) == datum.Array
	switch kind := t.b.Type.Kind; {
	case kind == column.Array && isArray:
		return f.array(t, n)
	case kind == column.Array && f.readsAsPairs(t, n):
		return f.pairs(t, n)
	case kind == column.Tuple && isArray:
		return f.tuple(t, n)
	case kind == column.Tuple && t.members != nil:
		return f.namedTuple(t, n)
	case kind == column.Map && isArray && !t.b.InVariant():
		return f.listedEntries(t, n)
	case kind == column.JSON && f.tree.IsSorted(n):
		return f.sortedAsJSON(t, n)
	case kind == column.Map && !isArray:
		return f.entries(t, n)
	case kind == column.JSON && !isArray:
		return f.putAsJSON(t, n)
	}
	return f.mismatch(t, n)
}

// putAsJSON is for the columns that the server fills from JSON text, or whose type it infers from that.
func (f *filler) putAsJSON(t *target, n datum.Node) error {
	r := f.readText()
	defer f.doneWithText()

	r.written = f.tree.AppendJSON(r.written[:0], n)
	if err := f.spend(len(r.written)); err != nil {
		return err
	}
	if t.b.Type.Kind.Textual() {
		return t.b.Text(r.written)
	}
	return r.whole(t, r.written)
}

func (f *filler) mismatch(t *target, n datum.Node) error {
	return fmt.Errorf("the value is %s, but the type is %s", describeKind(f.tree.Kind(n)), t.b.Type)
}

func (f *filler) isEmptyText(n datum.Node) bool {
	kind := f.tree.Kind(n)
	return (kind == datum.Text || kind == datum.Binary) && len(f.tree.Bytes(n)) == 0
}

// complete gives its type's default to a builder that has got no value for that row.
func (l *ledger) complete(b *column.Builder, row int) error {
	if b.Rows() > row {
		return nil
	}
	if b.DroppedNull(row) && b.Type.Scalar() && l.partial != nil && !*l.partial {
		return errNull(b.Type)
	}
	if l.strict && !b.Type.HoldsNull() {
		return errNoValue(b.Type)
	}
	b.Pad(row + 1)
	return nil
}

// ErrNoValue is in the error for a value that a strict plan lacks.
var ErrNoValue = errors.New("it is null or missing")

func errNoValue(t *column.Type) error {
	return fmt.Errorf("%w, and strict keeps the zero of %s from standing for that", ErrNoValue, t)
}

// putPart appends one element, key or member, which gets its default if it counts as missing.
func (f *filler) putPart(t *target, n datum.Node) error {
	row := t.b.Rows()
	if n != datum.None {
		if err := f.put(t, n); err != nil {
			return err
		}
	}
	return f.complete(t.b, row)
}

func (f *filler) array(t *target, n datum.Node) error {
	tree, count := f.tree, 0
	for element, end := n+1, tree.End(n); element < end; element = tree.End(element) {
		count++
		if err := f.spend(t.cost); err != nil {
			return err
		}
		if err := f.putPart(t.elems[0], element); err != nil {
			return fmt.Errorf("element %d: %w", count, err)
		}
	}
	return t.b.CloseArray()
}

// tuple reads an array into a Tuple, by position.
func (f *filler) tuple(t *target, n datum.Node) error {
	tree, count := f.tree, 0
	for element := n + 1; element < tree.End(n); element = tree.End(element) {
		count++
		if count > len(t.elems) {
			continue
		}
		if err := f.putPart(t.elems[count-1], element); err != nil {
			return fmt.Errorf("element %d: %w", count, err)
		}
	}

	if count != len(t.elems) {
		return fmt.Errorf("the array has %d elements, but %s has %d", count, t.b.Type, len(t.elems))
	}
	t.b.Close()
	return nil
}

// namedTuple reads an object into a Tuple, by name.
func (f *filler) namedTuple(t *target, n datum.Node) error {
	o := t.members
	unknown := f.match(o, n, true)
	f.unknownElements += unknown
	if unknown > 0 && len(o.located) == 0 {
		return fmt.Errorf("none of the object's members is one of %s", t.b.Type)
	}

	for _, member := range o.fields {
		value := datum.None
		if o.has(member) {
			value = member.node
		}
		if value != datum.None && f.tree.IsExcluded(value) {
			continue
		}
		if err := f.putPart(member.target, value); err != nil {
			return fmt.Errorf("member %q: %w", member.name, err)
		}
	}
	t.b.Close()
	return nil
}
