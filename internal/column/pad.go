package column

import (
	"encoding/binary"
	"slices"
)

// Pad appends defaults until the builder has n rows. It writes them in bulk.
func (b *Builder) Pad(n int) {
	if b.rows < n {
		b.pad(n)
	}
}

func (b *Builder) pad(n int) {
	if n == b.rows+1 && b.Type.Kind != Tuple {
		b.Default()
		return
	}

	b.padOwnData(n)
	if b.Type.Kind == Tuple {
		for _, elem := range b.Elems {
			elem.Pad(n)
		}
	}
}

// padOwnData is Pad for all but the Elems, at which it does not look.
func (b *Builder) padOwnData(n int) {
	count := n - b.rows
	if b.dict != nil {
		b.dict.indexes = appendZeros(b.dict.indexes, count)
		b.rows = n
		return
	}

	if b.Type.Nullable {
		b.nulls = repeatFrom(append(b.nulls, 1), len(b.nulls), count)
	}

	start := len(b.data)
	switch b.Type.Kind {
	case Tuple:
	case Array, Map:
		b.data = binary.LittleEndian.AppendUint64(b.data, uint64(b.endOf(b.rows-1)))
		b.data = repeatFrom(b.data, start, count)
	case JSON, Enum, Variant, Dynamic:
		b.appendZero()
		b.data = repeatFrom(b.data, start, count)
	default:
		b.data = appendZeros(b.data, count*b.Type.defaultSize())
	}
	b.rows = n
}

// defaultSize is the number of bytes that appendZero adds to a builder's own data.
func (t *Type) defaultSize() int {
	switch t.Kind {
	case Tuple:
		return 0
	case String, Variant, Dynamic:
		return 1
	case JSON:
		return len(emptyJSON)
	case Array, Map:
		return 8
	default:
		return t.size
	}
}

// PadFlags appends 1 to a plain UInt8 until it has n rows.
func (b *Builder) PadFlags(n int) {
	if b.rows < n {
		b.data = repeatFrom(append(b.data, 1), b.rows, n-b.rows)
		b.rows = n
	}
}

// Settle says that the rows so far will stay, so that no Truncate has to walk over them.
func (b *Builder) Settle() {
	b.markRow, b.markAt = b.rows, len(b.data)
	if b.Type.Kind == Tuple {
		for _, elem := range b.Elems {
			elem.Settle()
		}
	}
}

// appendZeros appends n zeros, and allocates nothing when there is room. Appending
// a made slice would allocate in builds that do not optimize it, such as those with -race.
func appendZeros[T byte | uint32](data []T, n int) []T {
	start := len(data)
	data = slices.Grow(data, n)[:start+n]
	clear(data[start:])
	return data
}

// repeatFrom makes count copies out of data[start:], by doubling.
func repeatFrom(data []byte, start, count int) []byte {
	filled := len(data)
	end := start + count*(filled-start)
	data = slices.Grow(data, end-filled)[:end]
	for filled < end {
		filled += copy(data[filled:], data[start:filled])
	}
	return data
}
