package column

import (
	"bytes"
	"encoding/binary"
)

// RepeatLast appends the last value once more, as it has been encoded. It returns the bytes that this has added.
func (b *Builder) RepeatLast() int { return b.repeat(1) }

// repeat appends the last n values once more.
func (b *Builder) repeat(n int) (added int) {
	if n == 0 {
		return 0
	}
	first, before := b.rows-n, len(b.data)

	if b.dict != nil {
		b.dict.indexes = append(b.dict.indexes, b.dict.indexes[first:]...)
		b.rows += n
		return 4 * n
	}
	if b.Type.Nullable {
		b.nulls = append(b.nulls, b.nulls[first:]...)
		added += n
	}

	switch b.Type.Kind {
	case String, JSON:
		b.data = append(b.data, b.data[b.startOf(first):]...)
		b.markRow, b.markAt = b.rows, before // where the next repeat will start
	case Array, Map:
		added += b.repeatElements(first)
	case Tuple:
		for _, elem := range b.Elems {
			added += elem.repeat(n)
		}
	case Variant, Dynamic:
		added += b.repeatMembers(first)
	default:
		b.data = append(b.data, b.data[first*b.size:]...)
	}
	b.rows += n
	return added + len(b.data) - before
}

// repeatElements repeats the offsets and the elements of an Array's or Map's rows from first on.
func (b *Builder) repeatElements(first int) (added int) {
	count := b.endOf(b.rows-1) - b.endOf(first-1)
	for row := first; row < b.rows; row++ {
		b.data = binary.LittleEndian.AppendUint64(b.data, uint64(b.endOf(row)+count))
	}
	for _, elem := range b.Elems {
		added += elem.repeat(count)
	}
	return added
}

// repeatMembers repeats the discriminators and the values of a Variant's rows from first on.
func (b *Builder) repeatMembers(first int) (added int) {
	chosen := b.data[first:]
	for member, elem := range b.Elems {
		added += elem.repeat(bytes.Count(chosen, []byte{byte(member)}))
	}
	b.data = append(b.data, chosen...)
	return added
}
