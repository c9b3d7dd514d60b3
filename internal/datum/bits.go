package datum

import (
	"bytes"
	"fmt"
	"math/big"
	"slices"
	"strconv"
)

// AppendBits writes the digits of a number that has its lowest byte first. It reports false for
// one that is wider than any column.
func AppendBits(out, bits []byte) (_ []byte, fits bool) {
	bits = bytes.TrimRight(bits, "\x00")
	if len(bits) > 32 {
		return out, false
	}

	if len(bits) > 8 {
		highestFirst := slices.Clone(bits)
		slices.Reverse(highestFirst)
		return new(big.Int).SetBytes(highestFirst).Append(out, 10), true
	}

	var n uint64
	for i, b := range bits {
		n |= uint64(b) << (8 * i)
	}
	return strconv.AppendUint(out, n, 10), true
}

// bitsType is the narrowest type for that many bits. A length of 0 is unknown.
func bitsType(length int) string {
	for width := 8; width <= 256 && length > 0; width *= 2 {
		if length <= width {
			return fmt.Sprintf("UInt%d", width)
		}
	}
	return "String"
}
