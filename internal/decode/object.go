package decode

import (
	"bytes"
	"encoding/binary"
	"unicode"
	"unicode/utf8"

	"chsink/internal/datum"
	"chsink/internal/shortmap"
)

// object matches the keys of a JSON object to known fields.
//
// Most producers keep their keys in one order, so each field remembers the next, and
// a value under the expected key is read where it stands. Any other value is only
// located. It is read afterwards, when the last duplicate of its key is known, and
// in an order that does not depend on the message.
//
// An object in a tree is matched by the filler, which uses only the names and located.
type object struct {
	path        string // that of its fields, for people; empty, or ending in a dot
	fields      []*field
	short       shortmap.Map // one more than the index in fields
	exact       map[string]*field
	folded      map[string]*field // nil for a name that several fields share
	unknownKeys shortmap.Map
	head        field // head.next is expected first
	unordered   int   // for so many more objects, no key is expected

	pass uint64 // counts the objects matched, so that fields need no reset
	// read counts the values of this pass that were read where they stand, and located has the others.
	read    int
	located []*field

	// visit is the object in a tree that was matched last.
	visit visit
	// records has the choices for each kind of record, and the next two repeat those of the last.
	records     map[*datum.Names][]choice
	lastNames   *datum.Names
	lastChoices []choice
	// mayTakeEntries says that columns like m.key and m.value lead into the object.
	mayTakeEntries bool
}

// field is a known key, or one element of an array that a path picks.
type field struct {
	name string
	// target is set if the value goes to one builder, and nowhere else.
	target *target
	expectation
	finding
	uses
}

// expectation lets the one pass over JSON recognise a key without looking it up.
type expectation struct {
	// next is the field that followed it last time.
	next *field
	// quoted is "name": as two words, to compare under mask with the next 16 bytes of
	// a message. For a name that does not fit, it never matches and long is set.
	quoted, mask [2]uint64
	long         string
}

// finding is the value that a field has had in one pass of its object.
type finding struct {
	pass uint64
	// pos and end are its place in JSON text, and node its place in a tree.
	pos, end int
	node     datum.Node

	read  bool // the value is in the builder already
	plain bool // it is a string without escapes
	// inexact says that the key has matched only in another letter case, which spelling has.
	inexact  bool
	spelling []byte

	// counted is the last object within it whose unknown members were counted, and unknown the number of those in the last matched.
	counted visit
	unknown int
}

// uses is what the paths of a plan want of a field.
type uses struct {
	// ending and passing are the columns of some levels whose paths end here, or lead through.
	ending, passing []int
	child           *object  // has the members that those paths go on to
	items           []*field // has the elements that they pick
	index           int      // of such an element, and -1 for a key
	prefix          string   // the path of its object

	// asked says that a path which is not guessed leads through it.
	asked bool
	// doubtful says that no column has asked for it, so it can still be an unknown field. It is known to a gate, or to guessed paths.
	doubtful bool
	unnested bool // it is a step of unnest
	silent   bool // the members within it are never unknown fields
}

func newObject(path string) *object {
	return &object{path: path, pass: 1, exact: map[string]*field{}, folded: map[string]*field{}}
}

// field returns the field with that name, adding it if need be.
func (o *object) field(name string) *field {
	if f := o.exact[name]; f != nil {
		return f
	}

	o.mayTakeEntries = o.mayTakeEntries || name == entryKey || name == entryValue

	f := &field{name: name, expectation: expectation{quoted: [2]uint64{1}}, uses: uses{index: -1, prefix: o.path}}
	switch quoted := append(datum.AppendQuoted(nil, []byte(name)), ':'); {
	case len(quoted) != len(name)+3: // a name with escapes is always looked up
	case len(quoted) > 16:
		f.long = string(quoted)
	default:
		f.quoted = words(quoted)
		f.mask = words(bytes.Repeat([]byte{0xFF}, len(quoted)))
	}

	o.fields = append(o.fields, f)
	o.exact[name] = f
	if len(name) <= shortmap.MaxLength {
		o.short.Put(shortmap.KeyOf([]byte(name)), uint32(len(o.fields)))
	}

	lower := string(appendFolded(nil, []byte(name)))
	if _, taken := o.folded[lower]; taken {
		o.folded[lower] = nil
	} else {
		o.folded[lower] = f
	}
	return f
}

func words(text []byte) [2]uint64 {
	var padded [16]byte
	copy(padded[:], text)
	return [2]uint64{binary.LittleEndian.Uint64(padded[:]), binary.LittleEndian.Uint64(padded[8:])}
}

// appendFolded appends a name in lower case. It keeps bytes that are not UTF-8.
func appendFolded(out, name []byte) []byte {
	for len(name) > 0 {
		if c := name[0]; c > 'Z' && c < utf8.RuneSelf {
			out = append(out, c)
			name = name[1:]
			continue
		}
		r, size := utf8.DecodeRune(name)
		if r == utf8.RuneError {
			out = append(out, name[:size]...)
		} else {
			out = utf8.AppendRune(out, unicode.ToLower(r))
		}
		name = name[size:]
	}
	return out
}

// begin forgets the object that was matched last.
func (o *object) begin() {
	o.pass++
	o.read = 0
	o.located = o.located[:0]
}

// has reports whether the object that was matched last has the field.
func (o *object) has(f *field) bool { return f.pass == o.pass }
