// Package column holds ClickHouse's types, the rules by which a value is stored
// in each, and their columnar wire form. Every input format feeds the same
// builders, so a logical value gives the same row in each.
package column

import (
	"slices"
	"time"

	"chsink/internal/table"
)

// Type is a parsed type. Nullable and LowCardinality are flags rather than
// wrappers, which keeps a scalar one call away from its bytes.
type Type struct {
	Name           string // as the server prints it
	Kind           Kind
	Nullable       bool
	LowCardinality bool
	// Elems is an Array's element, a Map's key and value, the members of a
	// Tuple or Variant, or the typed paths of a JSON.
	Elems []*Type
	// Names has a name for each of Elems in a named Tuple and in a JSON.
	Names []string
	// Length is set for a QBit, which is sent as an Array of that many elements. Name is that of the Array.
	Length int

	base      string  // Name without its wrappers, for messages
	size      int     // bytes of a fixed-width value
	scale     int     // fraction digits of a Decimal or DateTime64
	limit     uint256 // the largest integer, or the largest digits of a Decimal
	low, high int64   // range of a Date in days, or of a DateTime in seconds
	enum      *enum
	time      TimeOptions
}

type enum struct {
	byName  map[string]int16
	byValue map[int16]string
	first   int16 // the lowest value, which is the type's default
}

// TimeOptions says how to read values, mostly those of the date and time types.
type TimeOptions struct {
	Zone   *time.Location // for types that name none
	Unit   Unit
	Layout Layout
	Far    FarTimes
	Years  table.AllYears
	// Inferred says that sink has chosen the type, which so takes no value by a rule that loses something.
	Inferred bool
	// ExactDecimals has a Decimal refuse the digits that it would round.
	ExactDecimals bool
	// Exact has any type refuse what it would round or cut, and note a NULL that it cannot hold. A Date still takes a time's day.
	Exact bool
}

// Scalar reports whether the type holds one plain value.
func (t *Type) Scalar() bool { return traitsOf[t.Kind].scalar }

// SmallInteger reports whether the type is an integer of up to 64 bits, which Builder.Integer fills.
func (t *Type) SmallInteger() bool { return t.Kind.Integer() && t.size <= 8 }

// IsFloat64 reports whether the type is the one that Builder.Float64 and Builder.Fraction fill.
func (t *Type) IsFloat64() bool { return t.Kind == Float && t.size == 8 }

// Contains reports whether the type is of a kind, or has one within it.
func (t *Type) Contains(kind Kind) bool {
	return t.Kind == kind || slices.ContainsFunc(t.Elems, func(elem *Type) bool { return elem.Contains(kind) })
}

// HoldsNull reports whether the type can store NULL.
func (t *Type) HoldsNull() bool { return t.Nullable || t.Kind == Variant || t.Kind == Dynamic }

// HasTime reports whether a date or time occurs anywhere in the type.
func (t *Type) HasTime() bool {
	for _, elem := range t.Elems {
		if elem.HasTime() {
			return true
		}
	}
	return t.Kind.Temporal() || t.Kind == Clock
}

// Width is the size of a fixed-width value in bytes, or 0.
func (t *Type) Width() int { return t.size }

// Scale is the number of digits after the point in a Decimal or DateTime64, or 0.
func (t *Type) Scale() int { return t.scale }

// Zone is the time zone in which the type reads a time that names none.
func (t *Type) Zone() *time.Location { return t.time.Zone }

// HasTimeRule reports whether the configuration says how to read the type's times.
func (t *Type) HasTimeRule() bool { return t.time.Unit != "" || t.time.Layout != "" }

// String names the type without Nullable and LowCardinality.
func (t *Type) String() string { return t.base }

// LeastSize is the memory that a value takes, however short its spelling.
func (t *Type) LeastSize() int {
	if t.Kind != Tuple {
		if t.size == 0 {
			return 8
		}
		return t.size
	}

	size := 0
	for _, elem := range t.Elems {
		size += elem.LeastSize()
	}
	return size
}
