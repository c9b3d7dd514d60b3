package decode

import (
	"bytes"
	"errors"
	"fmt"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// takesAlias reports whether a type reads a value by its alias, and not as it is.
func takesAlias(t *column.Type, use datum.Use) bool {
	// A unit or a layout says how a number or text is a time, whatever else it may be.
	needsTime := t.Kind.Temporal() && !t.HasTimeRule()

	switch use {
	case datum.AsBits:
		return t.Kind.Numeric() || t.Kind == column.Bool
	case datum.AsTime:
		return t.Kind.Temporal() && !t.HasLayout()
	case datum.AsInstant, datum.AsSkipped:
		return t.Kind.Temporal()
	case datum.AsClock:
		return t.Kind == column.Clock || needsTime
	case datum.AsYear:
		return needsTime
	case datum.AsList:
		return t.Kind == column.Array
	case datum.AsShape:
		return t.IsShape()
	case datum.AsLegacyUUID:
		return t.Kind == column.UUID
	default:
		return false
	}
}

// putAlias appends the second reading of a value.
func (f *filler) putAlias(t *target, n datum.Node) error {
	alias, typ := f.tree.Alias(n), t.b.Type

	switch use := alias.Use; {
	case use == datum.AsBits:
		return f.putBits(t, n)
	case use == datum.AsShape:
		return f.putShape(t, n)
	case use == datum.AsList:
		return f.putJSON(t, alias.Text)
	case use == datum.AsLegacyUUID:
		return errors.New("the value is binary of subtype 3, a UUID whose byte order depends on the driver that wrote it; store it in FixedString(16)")
	case use == datum.AsYear:
		return fmt.Errorf("the value is a year, but the type is %s; store it in an integer", typ)
	case use == datum.AsClock && typ.Kind != column.Clock:
		return fmt.Errorf("the value is a time of day or a duration, but the type is %s; store it in Time64 or String", typ)
	case use == datum.AsInstant && typ.Kind == column.DateTime:
		return t.b.Instant(alias.At)
	case use == datum.AsSkipped && typ.Kind == column.DateTime:
		return fmt.Errorf("%s does not exist, as the clocks skip it; correct the source's row, or debezium.time_zone", alias.Text)
	case use == datum.AsSkipped:
		day, _, _ := bytes.Cut(alias.Text, []byte(" "))
		return t.b.Text(day)
	}
	return t.b.Text(alias.Text)
}

func (f *filler) putBits(t *target, n datum.Node) error {
	digits, fits := datum.AppendBits(f.folded[:0], f.tree.Bytes(n))
	f.folded = digits
	if !fits {
		return fmt.Errorf("the value has more than 256 bits, but the type is %s; store it in String", t.b.Type)
	}
	return t.b.Digits(digits)
}
