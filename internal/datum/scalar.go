// Package datum holds the values of messages with the types that their formats give them: single
// ones, and trees of them. Every format makes these, so one set of rules serves all.
package datum

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"chsink/internal/column"
)

// Kind is a value's type. For a single value it says which fields of a Scalar hold it.
type Kind uint8

// The kinds.
const (
	Null     Kind = iota
	Bool          // Int is 1 or 0
	Int           // Int
	Uint          // the bits of Int
	Unnamed       // Int is an enum's number that its schema lacks
	Float32       // Float
	Float64       // Float
	Text          // Bytes
	Binary        // Bytes, which may be text too
	Number        // Bytes has the digits
	Labelled      // Bytes as text, and Int in a column of numbers: an enum, a day, or a time without a zone
	Clock         // a time of day: like Labelled, and Time in a column of times
	Instant       // Time, and Int in a column of numbers
	Duration      // Bytes has the digits of its seconds, and Int and Nanos its two parts

	// Array and Object are only in a Tree.
	Array
	Object
)

// Scalar is a single value. It is reused, and keeps its memory.
type Scalar struct {
	Kind Kind
	// Width is the bytes that a schema gives a whole number, or 0.
	Width uint8
	Nanos int32
	Int   int64
	Float float64
	Bytes []byte
	Time  time.Time

	digits []byte // of a number, on their way to a builder
	own    []byte // holds Bytes when those are not part of the message
}

// Put appends the value to a scalar column, by the rules that hold for its JSON form.
func (s *Scalar) Put(b *column.Builder) error {
	switch kind := b.Type.Kind; s.Kind {
	case Null:
		b.Null()
		return nil
	case Text:
		return b.Text(s.Bytes)
	case Binary:
		return b.Binary(s.Bytes)
	case Number, Duration:
		return b.Digits(s.Bytes)
	case Bool:
		return b.Bool(s.Int != 0)
	case Float32, Float64:
		return s.putFloat(b)
	case Unnamed:
		if kind == column.Enum {
			return fmt.Errorf("the schema has no name for the enum's number %d; update the schema", s.Int)
		}
	case Labelled, Clock:
		if s.Kind == Clock && kind == column.DateTime {
			return b.Instant(s.Time)
		}
		if !kind.Numeric() {
			return b.Text(s.Bytes)
		}
	case Instant:
		if !kind.Numeric() {
			return b.Instant(s.Time)
		}
	default:
	}
	return s.putWholeNumber(b)
}

func (s *Scalar) putFloat(b *column.Builder) error {
	if s.Kind == Float64 && b.Type.IsFloat64() {
		b.Float64(s.Float)
		return nil
	}

	s.digits = s.appendFloat(s.digits[:0])
	if s.nonFinite() {
		return b.Text(s.digits)
	}
	return b.Number(s.digits)
}

func (s *Scalar) putWholeNumber(b *column.Builder) error {
	magnitude := uint64(s.Int)
	negative := s.Int < 0 && s.Kind != Uint
	if negative {
		magnitude = -magnitude
	}
	if b.Type.SmallInteger() && b.Integer(negative, magnitude) {
		return nil
	}
	s.digits = s.appendInteger(s.digits[:0])
	return b.Number(s.digits)
}

// AppendText writes the value as a String column would have it.
func (s *Scalar) AppendText(out []byte) []byte {
	switch s.Kind {
	case Text, Binary, Labelled, Clock:
		return append(out, s.Bytes...)
	case Float32, Float64:
		return s.appendFloat(out)
	case Instant:
		return s.Time.UTC().AppendFormat(out, time.RFC3339Nano)
	default:
		return s.AppendJSON(out)
	}
}

func (s *Scalar) appendInteger(out []byte) []byte {
	if s.Kind == Uint {
		return strconv.AppendUint(out, uint64(s.Int), 10)
	}
	return strconv.AppendInt(out, s.Int, 10)
}

// nonFinite reports whether the float is one for which JSON has no number.
func (s *Scalar) nonFinite() bool { return math.IsNaN(s.Float) || math.IsInf(s.Float, 0) }

// appendFloat writes the shortest digits that name the float, as JSON encoders do.
func (s *Scalar) appendFloat(out []byte) []byte {
	style, bits := byte('f'), 64
	if size := math.Abs(s.Float); size != 0 && (size < 1e-6 || size >= 1e21) {
		style = 'e'
	}
	if s.Kind == Float32 {
		bits = 32
	}
	return strconv.AppendFloat(out, s.Float, style, -1, bits)
}

// AppendJSON writes the value as JSON.
func (s *Scalar) AppendJSON(out []byte) []byte {
	switch s.Kind {
	case Null:
		return append(out, "null"...)
	case Bool:
		return strconv.AppendBool(out, s.Int != 0)
	case Int, Uint, Unnamed:
		return s.appendInteger(out)
	case Float32, Float64:
		if s.nonFinite() {
			return append(s.appendFloat(append(out, '"')), '"')
		}
		return s.appendFloat(out)
	case Number, Duration:
		return append(out, s.Bytes...)
	case Instant:
		return append(s.Time.UTC().AppendFormat(append(out, '"'), time.RFC3339Nano), '"')
	default:
		return AppendQuoted(out, s.Bytes)
	}
}
