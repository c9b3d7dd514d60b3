package column

import (
	"encoding/binary"
	"fmt"
	"slices"

	"chsink/internal/shortmap"
)

// nullMember is the discriminator of NULL in a Variant or Dynamic.
const nullMember = 255

// emptyJSON is the default of a JSON, with its length in front.
const emptyJSON = "\x02{}"

// Builder collects the values of one column in ClickHouse's native form. A method that
// returns an error has appended nothing. It serves one goroutine.
//
// One type serves all kinds, and switches on them: an interface with a type for each kind
// would cost a call that cannot be inlined for every value.
type Builder struct {
	Type *Type
	// Elems builds the elements of an Array, the keys and values of a Map, or
	// the members of a Tuple or Variant.
	Elems []*Builder

	rows int
	// size and highest repeat the Type's width and largest integer, which spares each value a load.
	size    int
	highest uint64
	// terse makes every error errDoesNotFit. A Variant tries its members in turn, and
	// has no use for their reasons.
	terse      bool
	lastLayout int  // which of parseNamed's layouts fitted last, and is tried first
	wrapped    bool // Nullable or LowCardinality
	// data holds a scalar's values, an Array's or Map's end offsets, a
	// Variant's discriminators, or the distinct values of a LowCardinality.
	data  []byte
	nulls []byte
	dict  *dictionary
	// A row of a string column and where it starts in data. Strings carry their
	// length in front, so Truncate walks from here rather than from row 0.
	markRow, markAt int
	timeText        []byte // the text of a time, while Instant appends it
	// nullEnd is one more than the last row for which an Exact type has dropped a NULL, or 0.
	nullEnd int
	// nullAlarm, if not nil, is set whenever that happens.
	nullAlarm *bool
	// streams is kept for its memory, by the first of the builders that are frozen together.
	streams [][]byte
}

// NewBuilder returns an empty builder.
func NewBuilder(t *Type) *Builder {
	b := &Builder{Type: t, size: t.size, highest: t.limit[0], wrapped: t.Nullable || t.LowCardinality}
	for _, elem := range t.stored() {
		inner := NewBuilder(elem)
		inner.terse = t.Kind == Variant
		b.Elems = append(b.Elems, inner)
	}

	if t.LowCardinality {
		b.dict = newDictionary()
	}
	b.Reset()
	return b
}

// stored lists the types of the columns nested in t on the wire. A Dynamic
// travels as a Variant whose only member holds self-describing values, and a
// JSON as text, so that blocks built apart can be joined.
func (t *Type) stored() []*Type {
	switch t.Kind {
	case JSON:
		return nil
	case Dynamic:
		return []*Type{{Kind: String}}
	default:
		return t.Elems
	}
}

// InVariant reports whether it is a member of a Variant. Such a one takes a value only in its own
// form, and leaves the others, such as a number for an address, to the members that suit them.
func (b *Builder) InVariant() bool { return b.terse }

// Rows is the number of values appended.
func (b *Builder) Rows() int { return b.rows }

// Size is the number of bytes appended.
func (b *Builder) Size() int {
	n := len(b.data) + len(b.nulls)
	if b.dict != nil {
		n += 4 * len(b.dict.indexes)
	}
	for _, elem := range b.Elems {
		n += elem.Size()
	}
	return n
}

// Reset empties the builder and keeps its memory.
func (b *Builder) Reset() {
	b.rows, b.nullEnd = 0, 0
	b.markRow, b.markAt = 0, 0
	b.data = b.data[:0]
	b.nulls = b.nulls[:0]

	if b.dict != nil {
		b.appendZero() // entry 0, which a Nullable type reads as NULL
		b.dict.reset(len(b.data))
	}
	for _, elem := range b.Elems {
		elem.Reset()
	}
}

// Truncate drops every value from row n on, and any half-built one.
func (b *Builder) Truncate(n int) {
	b.nullEnd = 0
	if b.dict != nil {
		b.dict.indexes = b.dict.indexes[:n]
		b.rows = n
		return
	}

	if b.Type.Nullable {
		b.nulls = b.nulls[:n]
	}
	switch b.Type.Kind {
	case String, JSON:
		b.truncateStrings(n)
	case Array, Map:
		b.data = b.data[:8*n]
		for _, elem := range b.Elems {
			elem.Truncate(b.endOf(n - 1))
		}
	case Tuple:
		for _, elem := range b.Elems {
			elem.Truncate(n)
		}
	case Variant, Dynamic:
		for row := b.rows - 1; row >= n; row-- {
			if member := b.data[row]; member != nullMember {
				b.Elems[member].Truncate(b.Elems[member].rows - 1)
			}
		}
		b.data = b.data[:n]
	default:
		b.data = b.data[:n*b.Type.size]
	}
	b.rows = n
}

func (b *Builder) truncateStrings(n int) {
	if n < b.rows {
		b.data = b.data[:b.startOf(n)]
	}
}

// startOf is where a row of a string column starts in data.
func (b *Builder) startOf(n int) int {
	if n < b.markRow {
		b.markRow, b.markAt = 0, 0
	}
	for ; b.markRow < n; b.markRow++ {
		length, width := binary.Uvarint(b.data[b.markAt:])
		b.markAt += width + int(length)
	}
	return b.markAt
}

// endOf is the number of elements in an Array or Map up to the end of a row.
func (b *Builder) endOf(row int) int {
	if row < 0 {
		return 0
	}
	return int(binary.LittleEndian.Uint64(b.data[8*row:]))
}

// LastLength is the number of elements in an Array's last row.
func (b *Builder) LastLength() int { return b.endOf(b.rows-1) - b.endOf(b.rows-2) }

// finish completes the value whose bytes start at data[start].
func (b *Builder) finish(start int) {
	b.rows++
	if b.wrapped {
		b.finishWrapped(start)
	}
}

func (b *Builder) finishWrapped(start int) {
	if b.dict != nil {
		b.data = b.dict.intern(b.data, start)
	} else {
		b.nulls = append(b.nulls, 0)
	}
}

// Null appends NULL if the type can hold it. Otherwise it appends nothing, and
// the caller treats the value as missing.
func (b *Builder) Null() {
	if b.Type.HoldsNull() {
		b.Default()
	} else if b.Type.time.Exact {
		b.dropNull()
	}
}

// Default appends the type's default value.
func (b *Builder) Default() {
	b.rows++
	if b.dict != nil {
		b.dict.indexes = append(b.dict.indexes, 0)
		return
	}
	if b.Type.Nullable {
		b.nulls = append(b.nulls, 1)
	}
	b.appendZero()
}

// appendZero appends the bytes of the type's default value, and counts no row.
func (b *Builder) appendZero() {
	switch b.Type.Kind {
	case String:
		b.data = append(b.data, 0)
	case JSON:
		b.data = append(b.data, emptyJSON...)
	case Enum:
		b.appendWord(uint64(b.Type.enum.first))
	case Array, Map:
		b.data = binary.LittleEndian.AppendUint64(b.data, uint64(b.Elems[0].rows))
	case Tuple:
		for _, elem := range b.Elems {
			elem.Default()
		}
	case Variant, Dynamic:
		b.data = append(b.data, nullMember)
	default:
		b.data = appendZeros(b.data, b.Type.size)
	}
}

// Close completes an Array, Map or Tuple from what was appended to its Elems.
// A Tuple's missing members take their type's default.
func (b *Builder) Close() {
	if b.Type.Kind == Tuple {
		for _, elem := range b.Elems {
			elem.Pad(b.rows + 1)
		}
	} else {
		b.data = binary.LittleEndian.AppendUint64(b.data, uint64(b.Elems[0].rows))
	}
	b.finish(0)
}

// CloseArray is Close for an Array, which it refuses if the type has another length.
func (b *Builder) CloseArray() error {
	if b.Type.Length > 0 {
		if count := b.Elems[0].rows - b.endOf(b.rows-1); count != b.Type.Length {
			return fmt.Errorf("the array has %d elements, but %s has %d", count, b.Type, b.Type.Length)
		}
	}
	b.Close()
	return nil
}

// Choose completes a Variant from the value appended to one of its Elems.
func (b *Builder) Choose(member int) {
	b.data = append(b.data, byte(member))
	b.rows++
}

// Encoded appends a value that the caller has already checked: a JSON's text,
// or a Dynamic's type and value in ClickHouse's binary encoding.
func (b *Builder) Encoded(value []byte) {
	if b.Type.Kind == Dynamic {
		b.Elems[0].String(value)
		b.Choose(0)
		return
	}
	b.String(value)
}

// String appends to a String. It is Text without the choice of a type.
func (b *Builder) String(s []byte) {
	if b.dict != nil && len(s) <= shortmap.MaxLength {
		b.putShort(s)
		return
	}
	if b.dict != nil {
		b.putLong(s)
		return
	}
	start := len(b.data)
	if len(s) < 0x80 {
		b.data = append(b.data, byte(len(s)))
	} else {
		b.data = binary.AppendUvarint(b.data, uint64(len(s)))
	}
	b.data = append(b.data, s...)
	b.finish(start)
}

// putShort appends a short string to a LowCardinality. It finds a known one without
// copying or hashing its bytes one by one.
func (b *Builder) putShort(s []byte) {
	key := shortmap.KeyOf(s)
	entry := b.dict.short.Get(key)
	if entry == 0 {
		b.data = append(append(b.data, byte(len(s))), s...)
		entry = b.dict.addEntry(len(b.data))
		b.dict.short.Put(key, entry)
	}
	b.dict.indexes = append(b.dict.indexes, entry)
	b.rows++
}

// putLong appends a longer string to a LowCardinality. It first tries the one that followed the
// row before the last time, as the keys of a Map come in the same order again and again.
func (b *Builder) putLong(s []byte) {
	d := b.dict
	var before uint32
	if b.rows > 0 {
		before = d.indexes[b.rows-1]
	}
	guess := &d.successors[before%uint32(len(d.successors))]

	if *guess != 0 && len(s) < 0x80 {
		if known := b.entry(*guess); int(known[0]) == len(s) && string(known[1:]) == string(s) {
			d.indexes = append(d.indexes, *guess)
			b.rows++
			return
		}
	}

	start := len(b.data)
	b.data = append(binary.AppendUvarint(b.data, uint64(len(s))), s...)
	b.finish(start)
	*guess = d.indexes[b.rows-1]
}

// appendWord appends as many of v's low bytes as the type is wide, and counts no row.
func (b *Builder) appendWord(v uint64) {
	start := len(b.data)
	if cap(b.data)-start < 8 {
		b.data = slices.Grow(b.data, 8)
	}
	binary.LittleEndian.PutUint64(b.data[start:start+8], v)
	b.data = b.data[:start+b.size]
}

// putWord appends a value of at most eight bytes.
func (b *Builder) putWord(v uint64) {
	start := len(b.data)
	b.appendWord(v)
	b.finish(start)
}

func (b *Builder) putBytes(v []byte) {
	start := len(b.data)
	b.data = append(b.data, v...)
	b.finish(start)
}

// Flag appends 1 or 0 to a Bool or UInt8.
func (b *Builder) Flag(set bool) {
	var v uint64
	if set {
		v = 1
	}
	b.putWord(v)
}
