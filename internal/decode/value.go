package decode

import (
	"errors"
	"fmt"

	"chsink/internal/column"
)

// target is a builder with what it takes to read JSON into it.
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

func newTarget(b *column.Builder) *target {
	t := &target{b: b, shortcut: b.Type.Shortcut(), ready: true}
	switch typ := b.Type; typ.Kind {
	case column.Dynamic:
		return t
	case column.JSON:
		// These builders only check the typed paths, and are never sent.
		for _, elem := range typ.Elems {
			t.elems = append(t.elems, newTarget(column.NewBuilder(elem)))
		}
		return t
	case column.Variant:
		t.order = variantOrder(typ)
	}

	for _, elem := range b.Elems {
		t.elems = append(t.elems, newTarget(elem))
		t.cost += elem.Type.LeastSize()
	}

	if len(b.Type.Names) > 0 {
		t.members = newObject()
		for i, name := range b.Type.Names {
			t.members.field(name).target = t.elems[i]
		}
	}
	return t
}

// reader reads JSON values into builders. After an error a builder may hold part
// of a value, which the caller truncates. It serves the goroutine of its Rows or Walker.
type reader struct {
	scanner
	spare   scanner  // for a value that is read between two rows of a message
	scratch []byte   // decoded strings; a stack, because keys outlive their values
	folded  []byte   // a key in lower case
	members []member // of the objects that eachMember is in; a stack too
	encoded []byte   // the value of a JSON or Dynamic column, while it is written
	unknown *int     // counts the fields that match nothing
	// allowed is how many bytes the rows of one message may take, and left how many of
	// those remain. A short message can stand for many wide defaults.
	allowed, left int
}

// allow starts the allowance of a message.
func (r *reader) allow(maxMessage int) {
	r.allowed = max(4*maxMessage, 64<<20)
	r.left = r.allowed
}

// spend takes bytes from the allowance, and fails if that is used up.
func (r *reader) spend(size int) error {
	r.left -= size
	if r.left < 0 {
		return r.overspent()
	}
	return nil
}

// tally is what a reader has counted of a message so far.
type tally struct {
	unknown, left int
}

func (r *reader) tally() tally { return tally{unknown: *r.unknown, left: r.left} }

// restore takes back what a failed attempt at a value has counted.
func (r *reader) restore(before tally) {
	*r.unknown = before.unknown
	r.left = before.left
}

func (r *reader) overspent() error {
	return fmt.Errorf("the message's rows would take more than the limit of %d bytes (four times max_message_bytes, at least 64 MiB)", r.allowed)
}

func (r *reader) start(text []byte) {
	r.reset(text)
	r.scratch = r.scratch[:0]
	r.members = r.members[:0]
}

// forget lets go of the last message.
func (r *reader) forget() {
	r.buf, r.spare.buf = nil, nil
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
	swap := func() { r.scanner, r.spare = r.spare, r.scanner }
	swap()
	defer swap()

	r.start(text)
	end, err := r.value(t, r.space(0), 0)
	if err != nil {
		return err
	}
	if rest := r.space(end); rest < len(text) {
		return r.expected("the end", rest)
	}
	return nil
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
	c := r.at(pos)
	if c == 'n' {
		b.Null()
		return r.literal(pos, "null")
	}
	if !b.Type.Scalar() {
		return r.composite(t, pos, depth)
	}

	switch c {
	case '"':
		mark := len(r.scratch)
		var text []byte
		text, end, err = r.text(pos, &r.scratch)
		if err == nil {
			err = b.Text(text)
		}
		r.scratch = r.scratch[:mark]
	case 't', 'f':
		if end, err = r.skip(pos, depth); err == nil {
			err = b.Bool(c == 't')
		}
	case '{', '[':
		if !b.Type.Kind.Textual() {
			return 0, r.mismatch(t, pos)
		}
		if end, err = r.skip(pos, depth); err == nil {
			err = b.Text(r.buf[pos:end])
		}
	default:
		if end, err = r.number(pos); err == nil {
			err = b.Number(r.buf[pos:end])
		}
	}
	return end, err
}

func (r *reader) mismatch(t *target, pos int) error {
	return fmt.Errorf("the value is %s, but the type is %s", r.describe(pos), t.b.Type)
}

func (r *reader) emptyText(pos int) bool { return r.at(pos) == '"' && r.at(pos+1) == '"' }

// composite appends the value at pos to a type that is no scalar.
func (r *reader) composite(t *target, pos, depth int) (int, error) {
	c := r.at(pos)
	switch kind := t.b.Type.Kind; {
	case kind == column.Variant:
		return r.variant(t, pos, depth)
	case kind == column.Dynamic:
		return r.dynamic(t.b, pos, depth)
	case kind == column.Array && c == '[':
		return r.array(t, pos, depth, r.value)
	case kind == column.Tuple && c == '[':
		return r.tuple(t, pos, depth)
	case kind == column.Tuple && c == '{' && t.members != nil:
		return r.namedTuple(t, pos, depth)
	case kind == column.Map && c == '{':
		return r.entries(t, pos, depth)
	case kind == column.JSON && c == '{':
		return r.document(t, pos, depth)
	case r.emptyText(pos):
		t.b.Null()
		return pos + 2, nil
	}
	return 0, r.mismatch(t, pos)
}

// array calls element for each entry, with the Array's element target.
func (r *reader) array(t *target, pos, depth int, element func(*target, int, int) (int, error)) (int, error) {
	elem := t.elems[0]
	first := elem.b.Rows()
	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, ']') {
		row := elem.b.Rows()
		if err := r.spend(t.cost); err != nil {
			return 0, err
		}
		if pos, err = element(elem, pos, depth+1); err != nil {
			return 0, fmt.Errorf("element %d: %w", row-first+1, err)
		}
		elem.b.Pad(row + 1)
	}
	if err == nil {
		t.b.Close()
	}
	return pos, err
}

// tuple reads an array into a Tuple, by position.
func (r *reader) tuple(t *target, pos, depth int) (int, error) {
	n := 0
	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, ']') {
		n++
		if n > len(t.elems) {
			pos, err = r.skip(pos, depth+1)
		} else {
			pos, err = r.value(t.elems[n-1], pos, depth+1)
		}
		if err != nil {
			return 0, fmt.Errorf("element %d: %w", n, err)
		}
	}
	if err != nil {
		return 0, err
	}

	if n != len(t.elems) {
		return 0, fmt.Errorf("the array has %d elements, but %s has %d", n, t.b.Type, len(t.elems))
	}
	t.b.Close()
	return pos, nil
}

// namedTuple reads an object into a Tuple, by name.
func (r *reader) namedTuple(t *target, pos, depth int) (int, error) {
	end, err := r.object(t.members, pos, depth, t.b.Rows())
	if err != nil {
		return 0, err
	}

	for _, f := range t.members.fields {
		if t.members.has(f) && !f.read {
			if err := r.field(f.target, f, depth+1); err != nil {
				return 0, fmt.Errorf("member %q: %w", f.name, err)
			}
		}
	}
	t.b.Close()
	return end, nil
}

// entries reads an object into a Map.
func (r *reader) entries(t *target, pos, depth int) (int, error) {
	keys, values := t.elems[0].b, t.elems[1]
	end, err := r.eachMember(pos, depth, func(m member) error {
		row := keys.Rows()
		err := errors.Join(r.spend(t.cost), keys.Text(m.name))
		if err == nil && keys.Rows() == row {
			err = fmt.Errorf("an empty key is no %s", keys.Type)
		}
		if err == nil {
			_, err = r.value(values, m.pos, depth+1)
		}
		if err != nil {
			return fmt.Errorf("key %s: %w", column.Excerpt(m.name), err)
		}
		values.b.Pad(row + 1)
		return nil
	})
	if err == nil {
		t.b.Close()
	}
	return end, err
}
