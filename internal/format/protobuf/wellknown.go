package protobuf

import (
	"errors"
	"math"
	"strings"
	"time"

	"chsink/internal/datum"
)

// special says what a well-known message stands for.
type special uint8

const (
	ordinary special = iota
	// unwrapped stands for its one field, and variant for the one that is set.
	unwrapped
	variant
	timestamp
	duration
	wrapper
	date
	timeOfDay
	binaryDecimal
	textDecimal
)

// scalar reports whether the message stands for a single value.
func (s special) scalar() bool { return s != ordinary && s != unwrapped && s != variant }

// specialOf knows a well-known message by its name and its fields.
func specialOf(m *message) special {
	found := map[string]struct {
		special
		fields string
	}{
		"google.protobuf.Timestamp": {timestamp, "seconds nanos"},
		"google.protobuf.Duration":  {duration, "seconds nanos"},
		"google.protobuf.Struct":    {unwrapped, "fields"},
		"google.protobuf.ListValue": {unwrapped, "values"},
		"google.protobuf.FieldMask": {unwrapped, "paths"},
		"google.protobuf.Value":     {variant, "null_value number_value string_value bool_value struct_value list_value"},
		"google.type.Date":          {date, "year month day"},
		"google.type.TimeOfDay":     {timeOfDay, "hours minutes seconds nanos"},
		"google.type.Decimal":       {textDecimal, "value"},
		"confluent.type.Decimal":    {binaryDecimal, "value precision scale"},
	}[string(m.name)]

	switch fields := strings.Join(m.names.List, " "); {
	case fields == found.fields:
		return found.special
	case fields == "value" && m.name.Parent() == "google.protobuf" && m.fields[0].message == nil:
		return wrapper
	}
	return ordinary
}

// specialType is the ClickHouse type that suits a well-known message.
func (m *message) specialType() string {
	switch m.special {
	case timestamp:
		return "DateTime64(9, 'UTC')"
	case duration:
		return "Decimal(21, 9)"
	case wrapper:
		return m.fields[0].plainType()
	case date:
		return "Date32"
	case unwrapped:
		return map[string]string{"fields": "JSON", "values": "Array(Dynamic)", "paths": "Array(String)"}[m.names.List[0]]
	case variant:
		return "Dynamic"
	default:
		return "String"
	}
}

// readSpecial reads a message that stands for a single value.
func (r *Reader) readSpecial(m *message, data []byte) error {
	fr, s := &r.leaf, &r.scalar
	if err := fr.scan(m, data); err != nil {
		return err
	}

	part := func(i int) int64 { return int64(fr.single(m.fields[i]).word) }
	first := fr.single(m.fields[0])
	switch seconds := int64(first.word); m.special {
	case wrapper, textDecimal:
		m.fields[0].set(s, first)
	case binaryDecimal:
		return s.SetDecimal(first.bytes, part(2))
	case timestamp:
		if part(1) < 0 || part(1) >= 1e9 || seconds < -62135596800 || seconds > 253402300799 {
			return errors.New("a Timestamp is outside the years 1 to 9999, or its nanos are no part of a second")
		}
		s.Kind, s.Time = datum.Instant, time.Unix(seconds, part(1))
		s.Int = s.Time.UnixMilli()
	case duration:
		nanos := part(1)
		if seconds < 0 && nanos > 0 || seconds > 0 && nanos < 0 || nanos >= 1e9 || nanos <= -1e9 || seconds == math.MinInt64 {
			return errors.New("a Duration has parts of different signs, or its nanos are no part of a second")
		}
		s.SetDuration(seconds, nanos)
	case date:
		r.text = datum.AppendPadded(r.text[:0], part(0), 4)
		r.text = datum.AppendPadded(append(r.text, '-'), part(1), 2)
		r.text = datum.AppendPadded(append(r.text, '-'), part(2), 2)
		s.Kind, s.Bytes = datum.Text, r.text
	default: // timeOfDay
		if uint64(part(0)) > 24 || uint64(part(1)) > 59 || uint64(part(2)) > 60 || uint64(part(3)) >= 1e9 {
			return errors.New("a TimeOfDay has a part that is out of its range")
		}
		s.SetInt(((part(0)*60+part(1))*60+part(2))*1e9+part(3), datum.Logical{Meaning: datum.TimeOfDay, Scale: 9})
	}
	return nil
}
