package decode

import (
	"fmt"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// target is a builder with what it takes to read values into it.
type target struct {
	b        *column.Builder
	shortcut column.Shortcut
	column   *rowColumn // nil inside another value
	// ready says that a value needs no entry in a Rows' changes: the column is listed there,
	// and is no member of a Nested column.
	ready   bool
	elems   []*target
	members *object // of a named Tuple
	order   []int   // in which a Variant tries its members
	cost    int     // of one more element in an Array or Map
}

// newTarget takes the path of the value, by which its unknown members are named.
func newTarget(b *column.Builder, path string) *target {
	t := &target{b: b, shortcut: b.Type.Shortcut()}
	switch typ := b.Type; typ.Kind {
	case column.Dynamic:
		return t
	case column.JSON:
		// These builders only check the typed paths, and are never sent.
		for i, elem := range typ.Elems {
			t.elems = append(t.elems, newTarget(column.NewBuilder(elem), path+"."+typ.Names[i]))
		}
		return t
	case column.Variant:
		t.order = variantOrder(typ)
	}

	if len(b.Type.Names) > 0 {
		t.members = newObject(path + ".")
	}
	for i, elem := range b.Elems {
		t.cost += elem.Type.LeastSize()
		if t.members == nil {
			t.elems = append(t.elems, newTarget(elem, path))
			continue
		}
		name := b.Type.Names[i]
		t.elems = append(t.elems, newTarget(elem, path+"."+name))
		t.members.field(name).target = t.elems[i]
	}
	return t
}

// reader reads JSON into builders. It takes single values and arrays straight from the text, and
// leaves anything else to its filler. After an error a builder may hold part of a value, which
// the caller truncates. It serves the goroutine of its Rows or Walker.
type reader struct {
	scanner
	*ledger
	fill *filler

	scratch []byte   // decoded strings; a stack, because keys outlive their values
	folded  []byte   // a key in lower case
	members []member // of the objects that eachMember is in; a stack too
	encoded []byte   // the value of a JSON or Dynamic column, while it is written
	// hugeAreFloats says that a whole number beyond 64 bits is a float, and so need not be kept as text in a JSON column.
	hugeAreFloats bool
}

func (r *reader) start(text []byte) {
	r.reset(text)
	r.scratch = r.scratch[:0]
	r.members = r.members[:0]
}

// forget lets go of the last message.
func (r *reader) forget() {
	r.buf = nil
	clear(r.members[:cap(r.members)])
}

// borrow copies s to memory that is valid until the reader is next used.
func (r *reader) borrow(s string) []byte {
	if cap(r.encoded) < 32 {
		r.encoded = make([]byte, 0, 32)
	}
	r.encoded = append(r.encoded[:0], s...)
	return r.encoded
}

// whole reads text that holds exactly one value.
func (r *reader) whole(t *target, text []byte) error {
	r.start(text)
	end, err := r.value(t, r.space(0), 0)
	if err != nil {
		return err
	}
	return r.expectEnd(end)
}

// value appends the value at pos, or nothing if that counts as missing.
func (r *reader) value(t *target, pos, depth int) (end int, err error) {
	if end := r.plain(t, pos); end > 0 {
		return end, nil
	}
	return r.unusual(t, pos, depth)
}

// unusual appends the value at pos by the full rules. It is for what plain has left.
func (r *reader) unusual(t *target, pos, depth int) (end int, err error) {
	b := t.b
	switch c, kind := r.at(pos), b.Type.Kind; {
	case c == 'n':
		b.Null()
		return r.literal(pos, "null")
	case c == '[' && kind == column.Array:
		return r.array(t, pos, depth)
	case c == '"' && b.Type.Scalar():
		mark := len(r.scratch)
		var text []byte
		text, end, err = r.text(pos, &r.scratch)
		if err == nil {
			err = b.Text(text)
		}
		r.scratch = r.scratch[:mark]
		return end, err
	case (c == '-' || c-'0' <= 9) && b.Type.Scalar():
		if end, err = r.number(pos); err == nil {
			err = b.Number(r.buf[pos:end])
		}
		return end, err
	case (c == '{' || c == '[') && kind.Textual():
		if end, err = r.skip(pos, depth); err == nil {
			err = b.Text(r.buf[pos:end])
		}
		return end, err
	case kind == column.Dynamic:
		return r.dynamic(b, pos, depth)
	case c == '{' && kind == column.JSON:
		return r.document(t, pos, depth)
	}
	return r.throughTree(t, pos, depth)
}

// throughTree has the filler append the value at pos.
func (r *reader) throughTree(t *target, pos, depth int) (int, error) {
	tree := r.fill.tree
	defer tree.Rewind(tree.Mark())

	n, end, err := r.parse(tree, pos, depth)
	if err != nil {
		return 0, err
	}
	return end, r.fill.put(t, n)
}

// array reads an array one element at a time, so that its length does not count against datum.MaxValues.
func (r *reader) array(t *target, pos, depth int) (int, error) {
	elem := t.elems[0]
	first := elem.b.Rows()
	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, ']') {
		row := elem.b.Rows()
		if err := r.spend(t.cost); err != nil {
			return 0, err
		}
		pos, err = r.value(elem, pos, depth+1)
		if err == nil {
			err = r.complete(elem.b, row)
		}
		if err != nil {
			return 0, fmt.Errorf("element %d: %w", row-first+1, err)
		}
	}
	if err != nil {
		return 0, err
	}
	return pos, t.b.CloseArray()
}

// describeKind names the kind of a value, for an error message.
func describeKind(kind datum.Kind) string {
	switch kind {
	case datum.Object:
		return "an object"
	case datum.Array:
		return "an array"
	case datum.Text, datum.Binary, datum.Labelled, datum.Clock, datum.Instant:
		return "text"
	case datum.Bool:
		return "a boolean"
	case datum.Null:
		return "null"
	default:
		return "a number"
	}
}
