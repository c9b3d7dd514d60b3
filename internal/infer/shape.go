// Package infer chooses columns for fields that no table has yet.
package infer

import (
	"bytes"
	"strconv"
	"time"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
)

// kinds is a set of what values have been.
type kinds uint16

const (
	null kinds = 1 << iota
	boolean
	natural  // from 0 to the largest Int64
	negative // an Int64 too
	unsigned // only a UInt64
	float
	day
	instant
	wallTime
	nanos // a time finer than microseconds
	empty // text
	text
	array
	object
)

// maxDepth is how deep arrays are followed into arrays. A deeper one counts as text.
const maxDepth = 4

// shape is what is known of a field's values.
type shape struct {
	kinds kinds
	elem  *shape
}

// observe adds a value, as valid JSON, that lies within depth arrays.
func (s *shape) observe(value []byte, depth int) {
	var walker decode.Walker
	switch value[0] {
	case 'n':
		s.kinds |= null
	case 't', 'f':
		s.kinds |= boolean
	case '{':
		s.kinds |= object
	case '"':
		s.kinds |= kindOfText(walker.Text(value))
	case '[':
		if depth >= maxDepth {
			s.kinds |= text
			break
		}

		s.kinds |= array
		if s.elem == nil {
			s.elem = &shape{}
		}
		_ = walker.Elements(value, func(elem []byte) error { // its syntax has been checked
			s.elem.observe(elem, depth+1)
			return nil
		})
	default:
		s.kinds |= kindOfNumber(value)
	}
}

func kindOfNumber(digits []byte) kinds {
	if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
		if n < 0 {
			return negative
		}
		return natural
	}
	if _, err := strconv.ParseUint(string(digits), 10, 64); err == nil {
		return unsigned
	}
	if _, err := strconv.ParseFloat(string(digits), 64); err == nil && bytes.ContainsAny(digits, ".eENI") {
		return float
	}
	return text // which keeps all its digits
}

func kindOfText(value []byte) kinds {
	at, isDate, _, ok := column.GuessTime(value, time.UTC)
	var kind kinds
	switch {
	case len(value) == 0:
		return empty
	case !ok || value[4] != '-':
		return text
	case isDate:
		return day
	case bytes.ContainsAny(value[len(time.DateOnly):], "Zz+-"):
		kind = instant
	default:
		kind = wallTime
	}

	if at.Nanosecond()%1000 != 0 {
		kind |= nanos
	}
	return kind
}

func (s *shape) merge(other *shape) {
	s.kinds |= other.kinds
	if other.elem != nil {
		if s.elem == nil {
			s.elem = &shape{}
		}
		s.elem.merge(other.elem)
	}
}

// columnType is the narrowest type that holds all the values. It is empty while they
// have been only null or empty arrays.
func (s *shape) columnType(nullable bool) string {
	digits := "6"
	if s.kinds&nanos != 0 {
		digits = "9"
	}

	k := s.kinds &^ (null | empty | nanos)
	only := func(allowed kinds) bool { return k&^allowed == 0 }

	typ := "String"
	switch {
	case s.kinds&^null == 0:
		return ""
	case k == 0:
	case k == boolean:
		typ = "Bool"
	case only(natural | negative):
		typ = "Int64"
	case only(natural | unsigned):
		typ = "UInt64"
	case only(natural | negative | unsigned):
		typ = "Int128"
	case only(natural | negative | float):
		typ = "Float64"
	case k == day:
		typ = "Date32"
	case k == instant:
		typ = "DateTime64(" + digits + ", 'UTC')"
	case only(instant | wallTime):
		typ = "DateTime64(" + digits + ")"
	case k == object:
		return "JSON"
	case k == array:
		if elem := s.elem.columnType(nullable); elem != "" {
			return "Array(" + elem + ")"
		}
		return ""
	}

	emptyIsNull := s.kinds&empty != 0 && typ != "String"
	if nullable || s.kinds&null != 0 || emptyIsNull {
		return format.Nullable(typ)
	}
	return typ
}
