package column

import "encoding/binary"

// Last is the last value of a scalar builder as the server holds it: a string without
// its length, or a number's bytes, the lowest first. NULL gives the type's default.
func (b *Builder) Last() []byte {
	var value []byte
	switch {
	case b.dict != nil:
		value = b.entry(b.dict.indexes[b.rows-1])
	case b.Type.Kind == String:
		value = b.data[b.startOf(b.rows-1):]
	default:
		return b.data[len(b.data)-b.Type.size:]
	}

	if b.Type.Kind == String {
		_, width := binary.Uvarint(value)
		return value[width:]
	}
	return value
}

// entry is a value of a LowCardinality's dictionary, as it is encoded.
func (b *Builder) entry(index uint32) []byte {
	if index == 0 {
		return b.data[:b.dict.ends[0]]
	}
	return b.data[b.dict.ends[index-1]:b.dict.ends[index]]
}

// Gap is a run of rows that hold the type's default, from row From up to but not including To.
type Gap struct{ From, To int }

// Scatter appends row i to to[places[i]]. All of those have the builder's type.
//
// It passes over the gaps, which are in order. If there are any, ranks has the number that each
// row gets in its place, and the caller pads the builders to their last row.
func (b *Builder) Scatter(to []*Builder, places []uint8, gaps []Gap, ranks []int) {
	inner := make([][]uint8, len(b.Elems)) // the places of each one's rows
	row, at := 0, 0
	for i := range len(gaps) + 1 {
		gap := Gap{len(places), len(places)}
		if i < len(gaps) {
			gap = gaps[i]
		}

		for ; row < gap.From; row++ {
			out := to[places[row]]
			if len(gaps) > 0 && out.rows < ranks[row] {
				out.padOwnData(ranks[row])
			}
			if b.dict != nil {
				b.copyEntry(out, row)
			} else {
				at = b.copyOwnData(out, row, at, places[row], inner)
			}
		}
		row = gap.To
		at += (gap.To - gap.From) * b.Type.defaultSize()
	}

	elems := make([]*Builder, len(to))
	for i, elem := range b.Elems {
		for place, out := range to {
			elems[place] = out.Elems[i]
		}

		switch b.Type.Kind {
		case Tuple:
			elem.Scatter(elems, places, gaps, ranks)
		case Map:
			elem.Scatter(elems, inner[0], nil, nil) // a value goes with its key
		default:
			elem.Scatter(elems, inner[i], nil, nil)
		}
	}
}

// copyEntry appends a row of a LowCardinality to out.
func (b *Builder) copyEntry(out *Builder, row int) {
	if index := b.dict.indexes[row]; index == 0 {
		out.Default()
	} else {
		out.putBytes(b.entry(index))
	}
}

// copyOwnData appends to out all but the Elems of the row that starts at data[at], and returns
// where the next row starts. It adds the row's place to inner, once for each of its elements.
func (b *Builder) copyOwnData(out *Builder, row, at int, place uint8, inner [][]uint8) int {
	out.rows++
	if b.Type.Nullable {
		out.nulls = append(out.nulls, b.nulls[row])
	}

	size := b.Type.size
	switch b.Type.Kind {
	case String, JSON:
		length, width := binary.Uvarint(b.data[at:])
		size = width + int(length)
	case Array, Map:
		count := b.endOf(row) - b.endOf(row-1)
		out.data = binary.LittleEndian.AppendUint64(out.data, uint64(out.endOf(out.rows-2)+count))
		for range count {
			inner[0] = append(inner[0], place)
		}
		return at + 8
	case Tuple:
		return at
	case Variant, Dynamic:
		size = 1
		if member := b.data[row]; member != nullMember {
			inner[member] = append(inner[member], place)
		}
	}

	out.data = append(out.data, b.data[at:at+size]...)
	return at + size
}
