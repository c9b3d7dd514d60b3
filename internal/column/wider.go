package column

import (
	"fmt"
	"strings"
	"time"
)

// Wider lists the types to which a column can be altered without any loss, the narrowest first.
// They end in one that holds text. It is empty for a type that has none.
func (t *Type) Wider() (names []string) {
	switch {
	case strings.HasPrefix(t.Name, "SimpleAggregateFunction") || t.Length > 0:
		return nil
	case t.Kind == Array && strings.HasPrefix(t.Name, "Array("):
		for _, elem := range t.Elems[0].Wider() {
			names = append(names, "Array("+elem+")")
		}
		if t.innermost().Scalar() {
			names = append(names, "Nullable(String)")
		}
		return names
	case t.Kind == Map:
		for _, value := range t.Elems[1].Wider() {
			names = append(names, "Map("+t.Elems[0].Name+", "+value+")")
		}
		return names
	case t.Kind == JSON:
		return []string{"Nullable(String)"}
	}

	names = t.widerScalars()
	for i := 0; i < len(names) && t.Nullable; i++ {
		names[i] = "Nullable(" + names[i] + ")"
	}
	return names
}

func (t *Type) innermost() *Type {
	for t.Kind == Array {
		t = t.Elems[0]
	}
	return t
}

func (t *Type) widerScalars() []string {
	const text = "String"
	switch t.Kind {
	case Int, Uint:
		return append(t.widerThanInteger(), text)
	case Decimal:
		return append(decimalsFor(len(t.limit.big().String())-t.scale, t.scale), text)
	case Float:
		if t.size < 8 {
			return []string{"Float64", text}
		}
		return []string{text}
	case Date:
		if t.size < 4 {
			return []string{"Date32", "DateTime64(6)", text}
		}
		return []string{"DateTime64(6)", text}
	case DateTime:
		return t.widerThanDateTime()
	case IPv4:
		return []string{"IPv6", text}
	case Bool, Enum, UUID, IPv6, Clock:
		return []string{text}
	default:
		return nil
	}
}

// widerThanInteger has no float, which would round large integers, old ones or later ones.
func (t *Type) widerThanInteger() (names []string) {
	for _, size := range []int{2, 4, 8, 16, 32} {
		if size > t.size && t.Kind == Uint && size <= 8 {
			names = append(names, fmt.Sprint("UInt", 8*size))
		}
		if size > t.size {
			names = append(names, fmt.Sprint("Int", 8*size))
		}
	}
	return append(names, decimalsFor(len(t.limit.big().String()), 0)...)
}

// decimalsFor lists the decimals with room for so many digits before the point, and for more than those behind it.
func decimalsFor(whole, fraction int) (names []string) {
	if whole <= 20 && fraction <= 18 && whole+fraction < 38 {
		names = append(names, "Decimal(38, 18)")
	}
	if whole <= 38 && fraction <= 38 && whole+fraction < 76 {
		names = append(names, "Decimal(76, 38)")
	}
	return names
}

// widerThanDateTime stops at microseconds, as finer types hold fewer years. Only UTC turns into text,
// which has no offset to tell the two occurrences of an hour apart.
func (t *Type) widerThanDateTime() (names []string) {
	if t.scale < 6 {
		zone := ""
		if quote := strings.IndexByte(t.base, '\''); quote >= 0 {
			zone = ", " + strings.TrimSuffix(t.base[quote:], ")")
		}
		names = append(names, "DateTime64(6"+zone+")")
	}
	if t.time.Zone == time.UTC {
		names = append(names, "String")
	}
	return names
}
