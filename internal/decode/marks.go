package decode

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// marks has one bit for each byte of a text, set at quotes, backslashes and control
// characters, and from the text's end on. They are found in one pass, after which
// the end of a string takes no loop and no call.
type marks []byte

const markStep = 32

// of marks a text, and reuses m's memory.
func (m marks) of(text []byte) marks {
	whole := len(text) / markStep * markStep
	size := whole/8 + markStep/8 + 8
	m = slices.Grow(m[:0], size)[:size]
	mark(m, text[:whole])

	// The last step ends with the text, and so overlaps the one before.
	var padded [markStep]byte
	last := padded[:]
	if whole > 0 {
		last = text[len(text)-markStep:]
	} else {
		copy(padded[markStep-len(text):], text)
	}
	var found [markStep / 8]byte
	mark(found[:], last)

	const beyond = (1<<markStep - 1) << markStep
	overlap := markStep - (len(text) - whole)
	tail := (beyond | uint64(binary.LittleEndian.Uint32(found[:]))) >> overlap
	binary.LittleEndian.PutUint32(m[whole/8:], uint32(tail))
	binary.LittleEndian.PutUint64(m[size-8:], 1<<64-1)
	return m
}

// next is the first mark from pos on, for a pos at most one past the text's end.
func (m marks) next(pos int) int {
	for {
		if w := binary.LittleEndian.Uint64(m[pos>>3:pos>>3+8]) >> (pos & 7); w != 0 {
			return pos + bits.TrailingZeros64(w)
		}
		pos += 56
	}
}

// markPortable marks a text whose length is a multiple of markStep.
func markPortable(out, text []byte) {
	const ones, lows, highs = 0x0101010101010101, 0x7F7F7F7F7F7F7F7F, 0x8080808080808080
	for i := range len(text) / 8 {
		w := binary.LittleEndian.Uint64(text[8*i:])
		// Flipping bit 1 turns the quote into 0x20 and keeps the controls below it.
		aboveQuote := (w^ones*2)&lows + ones*(0x80-0x21)
		notBackslash := (w^ones*'\\')&lows + lows
		found := ^(aboveQuote&notBackslash | w) & highs
		out[i] = byte(found >> 7 * 0x0102040810204080 >> 56) // gathers the eight bits
	}
}
