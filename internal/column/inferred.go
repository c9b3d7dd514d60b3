package column

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"time"
)

// A type that someone has chosen says how to read a value: 30 in a DateTime is a time. One that
// sink has inferred only says what earlier values were, so it takes nothing by a rule that loses
// something. The functions here report the values that it refuses for that reason.

// losesNumber is for a value that is a number.
func (t *Type) losesNumber(s []byte) bool {
	var n numeral
	switch t.Kind {
	case Date, DateTime, Clock, Bool, IPv4:
		return true
	case Decimal:
		return n.parse(s) && n.scale(t.scale).inexact
	case Float:
		const exactDigits = 15
		if len(s) <= exactDigits || bytes.ContainsAny(s, ".eE") || !n.parse(s) {
			return false
		}
		whole, _ := new(big.Int).SetString(string(s), 10)
		_, accuracy := new(big.Float).SetInt(whole).Float64()
		return accuracy != big.Exact
	default:
		return false
	}
}

// losesText is for a value that is text, and not empty.
func (t *Type) losesText(s []byte) bool {
	var n numeral
	switch {
	case t.Kind.Numeric():
		_, digits := cutSign(s)
		isPadded := s[0] == '+' || len(digits) > 1 && digits[0] == '0' && isDigit(digits[1]) // as a postcode may be
		return isPadded || !n.parse(s) && !isSpecialFloat(s) || t.losesNumber(s)
	case t.Kind == Date:
		return len(s) > len(time.DateOnly) || n.parse(s)
	case t.Kind == DateTime:
		return n.parse(s)
	}
	return false
}

// losesTime is for a time that has so many seconds of its day, and nanoseconds.
func (t *Type) losesTime(second, nanos int64) bool {
	return t.Kind == Date && (second != 0 || nanos != 0) || t.Kind == DateTime && nanos%Pow10(9-t.scale) != 0
}

// ErrOtherKind is in the error of an inferred, Exact type for a value that is unlike the earlier ones.
var ErrOtherKind = errors.New("which was inferred from earlier values")

func (b *Builder) refuseLoss(s []byte) error {
	if b.Type.time.Exact { // the reason of a change stream's dead letter gets its remedy later
		return fmt.Errorf("%s is not of the kind of %s, %w", Excerpt(s), b.Type, ErrOtherKind)
	}
	return b.refuse(s, "is not of the kind of %s, which was inferred from earlier values; alter the column, or set schema.on_conflict: widen", b.Type)
}

func (b *Builder) refuseFlag(v bool) error { return b.refuseLoss(strconv.AppendBool(nil, v)) }
