package column

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
)

// Integer appends to an integer type of up to 64 bits. It reports false, and leaves
// the explanation to Number, if the value does not fit.
func (b *Builder) Integer(negative bool, magnitude uint64) bool {
	if negative {
		if b.Type.Kind == Uint || magnitude-1 > b.highest {
			return false
		}
		magnitude = -magnitude
	} else if magnitude > b.highest {
		return false
	}

	b.putWord(magnitude)
	return true
}

// Fraction appends digits / 10^places to a Float64, for at most 15 digits. Both
// numbers are then exact as floats, so their quotient is the nearest one.
func (b *Builder) Fraction(negative bool, digits uint64, places int) {
	v := float64(int64(digits)) / float64(Pow10(places))
	if negative {
		v = -v
	}
	b.Float64(v)
}

// Float64 appends to a Float64.
func (b *Builder) Float64(v float64) { b.putWord(math.Float64bits(v)) }

// putPlainNumber appends a few digits with at most a minus and a point, without the general
// parser. If it reports false it has done nothing.
func (b *Builder) putPlainNumber(s []byte) bool {
	negative := s[0] == '-'
	if negative {
		s = s[1:]
	}
	if len(s) == 0 || len(s) > 15 {
		return false
	}

	var digits uint64
	places := 0
	for i, c := range s {
		switch {
		case c-'0' <= 9:
			digits = digits*10 + uint64(c-'0')
		case c == '.' && places == 0 && i > 0 && i < len(s)-1:
			places = len(s) - 1 - i
		default:
			return false
		}
	}

	if b.Type.IsFloat64() {
		b.Fraction(negative, digits, places)
		return true
	}
	return b.Type.SmallInteger() && places == 0 && b.Integer(negative, digits)
}

func (b *Builder) putInteger(s []byte) error {
	t := b.Type
	var n numeral
	if !n.parse(s) {
		return b.refuse(s, "is not a number, which %s needs", t)
	}

	v := n.scale(0)
	if v.inexact {
		return b.refuse(s, "is not a whole number, which %s needs", t)
	}
	return b.putExact(s, n.negative, v)
}

func (b *Builder) putDecimal(s []byte) error {
	var n numeral
	if !n.parse(s) {
		return b.refuse(s, "is not a number, which %s needs", b.Type)
	}

	v := n.scale(b.Type.scale)
	if v.inexact && b.Type.time.Exact {
		return b.refuse(s, "has more digits after the point than %s holds", b.Type)
	}
	if v.inexact && b.Type.time.ExactDecimals {
		return b.refuse(s, "has more digits than %s, and with schema.on_conflict: widen none are rounded", b.Type)
	}
	if v.half {
		fits := v.whole.mulAdd(1, 1) // rounds away from zero
		v.overflow = v.overflow || !fits
	}
	return b.putExact(s, n.negative, v)
}

// putExact appends an integer, or the digits of a Decimal, if it is in range. s is its text.
func (b *Builder) putExact(s []byte, negative bool, v scaled) error {
	t := b.Type
	if limit := t.bound(negative); v.overflow || v.whole.exceeds(&limit) {
		if b.terse {
			return errDoesNotFit
		}
		low, high := t.bound(true), t.bound(false)
		return b.refuse(s, "is out of range for %s (%s to %s)", t,
			decimalText(new(big.Int).Neg(low.big()), t.scale), decimalText(high.big(), t.scale))
	}

	if negative {
		v.whole.negate()
	}
	var encoded [32]byte
	for i, word := range v.whole {
		binary.LittleEndian.PutUint64(encoded[8*i:], word)
	}
	b.putBytes(encoded[:t.size])
	return nil
}

// bound is the largest magnitude that the type holds with the given sign.
func (t *Type) bound(negative bool) uint256 {
	limit := t.limit
	switch {
	case negative && t.Kind == Uint:
		return uint256{}
	case negative && t.Kind == Int:
		limit.mulAdd(1, 1)
	}
	return limit
}

// decimalText spells n / 10^scale.
func decimalText(n *big.Int, scale int) string {
	return new(big.Rat).SetFrac(n, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).FloatString(scale)
}

func (b *Builder) putFloat(s []byte) error {
	t := b.Type
	// ParseFloat also reads hexadecimal, which is no decimal number.
	var n numeral
	if !n.parse(s) && !isSpecialFloat(s) {
		return b.refuse(s, "is not a number, which %s needs", t)
	}

	bits := 64
	if t.size == 4 {
		bits = 32
	}
	v, err := strconv.ParseFloat(view(s), bits)
	if t.size == 2 && err == nil {
		v, err = roundToBFloat16(v)
	}
	if err != nil {
		return b.refuse(s, "is out of range for %s", t)
	}
	if t.time.Exact && t.changesFloat(s, &n, v) {
		return b.refuse(s, "has more digits than %s holds", t)
	}

	if t.size == 8 {
		b.putWord(math.Float64bits(v))
	} else {
		b.putWord(uint64(math.Float32bits(float32(v)) >> (32 - 8*t.size)))
	}
	return nil
}

func isSpecialFloat(s []byte) bool {
	_, unsigned := cutSign(s)
	return bytes.EqualFold(s, []byte("nan")) || bytes.EqualFold(unsigned, []byte("inf")) || bytes.EqualFold(unsigned, []byte("infinity"))
}

// roundToBFloat16 keeps 8 significant bits, within Float32's exponents.
func roundToBFloat16(v float64) (float64, error) {
	_, exponent := math.Frexp(v)
	step := max(exponent, -125) - 8
	rounded := math.Ldexp(math.RoundToEven(math.Ldexp(v, -step)), step)
	if !math.IsInf(v, 0) && math.Abs(rounded) > math.MaxFloat32 {
		return 0, strconv.ErrRange
	}
	return rounded, nil
}

// wholeNumber reads any spelling of a whole number that fits 64 bits.
func wholeNumber(s []byte) (int64, bool) {
	var n numeral
	if !n.parse(s) || n.scale(0).inexact {
		return 0, false
	}
	return n.floor(0)
}

func (b *Builder) putEnumNumber(s []byte) error {
	t := b.Type
	if v, ok := wholeNumber(s); ok && v == int64(int16(v)) {
		if _, known := t.enum.byValue[int16(v)]; known {
			b.putWord(uint64(v))
			return nil
		}
	}
	return fmt.Errorf("%s is neither a name nor a number of %s", Excerpt(s), clip(t.base, 200))
}
