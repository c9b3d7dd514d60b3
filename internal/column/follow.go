package column

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/table"
)

// Need is what a change stream's column lacks for a value.
type Need struct {
	// Null says that the value is NULL or has one within it. Otherwise it is too large or too fine.
	Null bool
	// OtherKind says that the value was refused with ErrOtherKind.
	OtherKind bool
	// Declared is the type that the event's schema gives the value, or nil.
	Declared *Type
	// KeepsNotNull says that a NULL for the whole column already has a meaning, which must not change.
	KeepsNotNull bool
}

// WiderFor lists the types to which a change stream's column can be altered without any loss, the best
// first. Unlike Wider it has text only where the source has or sink has inferred the type, as text would also
// take a value that was refused for being unclear, such as a binary decimal without its scale.
func (t *Type) WiderFor(need Need) []string {
	var names []string
	if need.Declared != nil {
		names = append(names, t.joined(need.Declared, need.KeepsNotNull))
	}
	if need.Null {
		names = append(names, t.withNulls())
	} else {
		names = append(names, t.roomier(need.Declared, need.OtherKind)...)
	}

	var distinct []string
	for _, name := range names {
		if name != t.Name && !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// isAlterable reports whether the type is a single value, or an Array, Map or Tuple under that name.
func (t *Type) isAlterable() bool {
	if t.Scalar() {
		return !strings.HasPrefix(t.Name, "SimpleAggregateFunction")
	}
	return t.Length == 0 && (t.Kind == Array || t.Kind == Map || t.Kind == Tuple) && strings.HasPrefix(t.Name, t.Kind.String()+"(")
}

// wrap gives a scalar the type's wrappers. The server finds LowCardinality suspicious for all but text.
func (t *Type) wrap(base string, nullable bool) string {
	name := base
	if nullable || t.Nullable {
		name = "Nullable(" + name + ")"
	}
	if t.LowCardinality && (base == t.base || base == "String") {
		name = "LowCardinality(" + name + ")"
	}
	return name
}

// withElems names an Array, Map or Tuple whose elements are what change makes of them. A Map keeps its keys.
func (t *Type) withElems(change func(i int, elem *Type) string) string {
	var elems []string
	isChanged := false
	for i, elem := range t.Elems {
		name := elem.Name
		if t.Kind != Map || i > 0 {
			name = change(i, elem)
		}
		isChanged = isChanged || name != elem.Name

		if len(t.Names) > 0 {
			name = table.Identifier(t.Names[i]) + " " + name
		}
		elems = append(elems, name)
	}

	if !isChanged {
		return t.Name
	}
	return t.Kind.String() + "(" + strings.Join(elems, ", ") + ")"
}

// withNulls lets each single value in the type be NULL.
func (t *Type) withNulls() string {
	switch {
	case !t.isAlterable():
		return t.Name
	case t.Scalar():
		return t.wrap(t.base, true)
	}
	return t.withElems(func(_ int, elem *Type) string { return elem.withNulls() })
}

// joined is the type with as much of the declared one as it can take on without any loss.
func (t *Type) joined(declared *Type, keepsNotNull bool) string {
	switch {
	case !t.isAlterable():
		return t.Name
	case t.Scalar() && declared.Scalar():
		return t.wrap(t.joinedScalar(declared), declared.Nullable && !keepsNotNull)
	case t.Kind != declared.Kind || len(t.Elems) != len(declared.Elems) || !slices.Equal(t.Names, declared.Names):
		return t.Name
	}
	return t.withElems(func(i int, elem *Type) string { return elem.joined(declared.Elems[i], false) })
}

func (t *Type) joinedScalar(declared *Type) string {
	const mostDigits = 76
	isExact := t.Kind.Integer() || t.Kind == Decimal

	switch kind := declared.Kind; {
	case declared.size > t.size && (kind == t.Kind && (kind.Integer() || kind == Float || kind == Date) || kind == Int && t.Kind == Uint):
		return declared.base
	case declared.IsFloat64() && t.Kind.Integer() && t.size <= 4:
		return declared.base
	case kind == Decimal && isExact:
		scale := max(t.scale, declared.scale)
		if precision := max(t.wholeDigits(), declared.wholeDigits()) + scale; precision <= mostDigits {
			return fmt.Sprintf("Decimal(%d, %d)", precision, scale)
		}
	case kind == DateTime && t.Kind == DateTime:
		if finer := t.finerTimes(declared.scale); len(finer) > 0 {
			return finer[0]
		}
	}
	return t.base
}

// wholeDigits is the number of digits before the point in the largest integer or Decimal.
func (t *Type) wholeDigits() int { return len(t.limit.big().String()) - t.scale }

// roomier lists the types of the same sort that hold more, the narrowest first. declared may be nil.
func (t *Type) roomier(declared *Type, isOtherKind bool) (names []string) {
	if !t.isAlterable() || t.Kind == Tuple {
		return nil
	}
	if t.Scalar() {
		for _, base := range t.roomierScalars(isOtherKind || declared != nil && declared.Kind == String) {
			names = append(names, t.wrap(base, false))
		}
		return names
	}

	last := len(t.Elems) - 1
	var inner *Type
	if declared != nil && declared.Kind == t.Kind {
		inner = declared.Elems[last]
	}
	for _, name := range t.Elems[last].roomier(inner, isOtherKind) {
		names = append(names, t.withElems(func(int, *Type) string { return name }))
	}
	return names
}

func (t *Type) roomierScalars(needsText bool) []string {
	const text = "String"
	wider := t.widerScalars()
	mayBeText := slices.Contains(wider, text) && (needsText || t.time.Inferred && !t.Kind.Numeric())

	names := slices.DeleteFunc(wider, func(name string) bool {
		// Someone who has chosen a Date for a timestamp wants its day.
		return name == text || t.Kind == Date && !t.time.Inferred && name != "Date32"
	})
	if t.Kind == DateTime || t.Kind == Clock {
		names = t.finerTimes(3, 6, 7, 9)
	}
	if mayBeText {
		names = append(names, text)
	}
	return names
}

// finerTimes names the type with each of those scales that is finer than its own, and still has all its years.
func (t *Type) finerTimes(scales ...int) (names []string) {
	zone := ""
	if quote := strings.IndexByte(t.base, '\''); quote >= 0 {
		zone = ", " + strings.TrimSuffix(t.base[quote:], ")")
	}

	for _, scale := range scales {
		name := fmt.Sprintf("%s64(%d%s)", t.Kind, scale, zone)
		finer, err := Parse(name, t.time)
		if err == nil && scale > t.scale && finer.low <= t.low && finer.high >= t.high {
			names = append(names, name)
		}
	}
	return names
}
