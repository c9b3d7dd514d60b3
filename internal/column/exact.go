package column

import (
	"bytes"
	"math"
	"strconv"
)

// A column that copies a database's must hold each value as it is. The functions here report
// what such an Exact type would round, cut or turn into its zero.

// DroppedNull reports whether an Exact type that cannot hold NULL was given one for that row, and nothing since.
func (b *Builder) DroppedNull(row int) bool { return b.nullEnd == row+1 && b.rows == row }

// WatchNulls has the builder set a flag whenever it drops a NULL. One look at that then serves many builders.
func (b *Builder) WatchNulls(alarm *bool) { b.nullAlarm = alarm }

func (b *Builder) dropNull() {
	b.nullEnd = b.rows + 1
	if b.nullAlarm != nil {
		*b.nullAlarm = true
	}
}

// cutsFraction is for a time since 1970. One that is out of range is left to far_times.
func (t *Type) cutsFraction(seconds, nanos int64) bool {
	return t.Kind == DateTime && nanos%Pow10(9-t.scale) != 0 && seconds >= t.low && seconds <= t.high
}

func (b *Builder) refuseFraction(s []byte) error {
	return b.refuse(s, "has a finer fraction of a second than %s holds", b.Type)
}

// changesFloat reports whether the float that stands for the number n, spelt s, has other digits.
// So 0.1 fits a Float32, though no float is exactly that, and so does whatever a Float32 was printed as.
func (t *Type) changesFloat(s []byte, n *numeral, stored float64) bool {
	if math.IsNaN(stored) || math.IsInf(stored, 0) {
		return false
	}

	// Programs differ in the last digits that they print for a double, so what may be one is taken.
	const doubleDigits = 17
	var own, printed [40]byte
	digits := n.appendSignificant(own[:0])
	mayBeDouble := n.exponent != 0 || len(n.fraction) > 0 && len(digits) <= doubleDigits
	if len(digits) == 0 || t.size == 8 && mayBeDouble {
		return false
	}

	for _, places := range [...]int{-1, len(digits) - 1} {
		var back numeral
		var backDigits [40]byte
		back.parse(strconv.AppendFloat(printed[:0], stored, 'e', places, max(32, 8*t.size)))
		if bytes.Equal(back.appendSignificant(backDigits[:0]), digits) {
			return false
		}
	}

	double, err := strconv.ParseFloat(view(s), 64)
	return t.size == 8 || err != nil || double != stored || len(digits) > doubleDigits
}

// appendSignificant appends the digits without the zeros at either end.
func (n *numeral) appendSignificant(out []byte) []byte {
	return bytes.Trim(append(append(out, n.whole...), n.fraction...), "0")
}
