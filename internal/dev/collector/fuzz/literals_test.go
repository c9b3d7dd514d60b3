package fuzz_test

import (
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// valueText is pdata's text of a value, except that a NaN or an infinity within it keeps its neighbours.
func valueText(value pcommon.Value) string {
	if value.Type() != pcommon.ValueTypeMap && value.Type() != pcommon.ValueTypeSlice {
		return value.AsString()
	}
	own := pcommon.NewValueEmpty()
	value.CopyTo(own)
	spellNonFinite(own)
	return own.AsString()
}

// spellNonFinite replaces each double that JSON has no number for with its text.
func spellNonFinite(value pcommon.Value) {
	switch value.Type() {
	case pcommon.ValueTypeDouble:
		if math.IsNaN(value.Double()) || math.IsInf(value.Double(), 0) {
			value.SetStr(value.AsString())
		}
	case pcommon.ValueTypeSlice:
		for _, element := range value.Slice().All() {
			spellNonFinite(element)
		}
	case pcommon.ValueTypeMap:
		for _, member := range value.Map().All() {
			spellNonFinite(member)
		}
	}
}

// attributes spells a Map. Equal keys keep their order, as the exporter's do in a map of up to
// twelve entries. In a larger one, the exporter's order is arbitrary.
func (m *model) attributes(attributes pcommon.Map) string {
	type entry struct{ key, text string }

	var entries []entry
	for key, value := range attributes.All() {
		entries = append(entries, entry{key, valueText(value)})
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })

	var pairs []string
	for _, e := range entries {
		pairs = append(pairs, quote(e.key)+":"+quote(e.text))
	}
	return "{" + strings.Join(pairs, ",") + "}"
}

// nanoseconds spells a DateTime64(9).
func (m *model) nanoseconds(timestamp pcommon.Timestamp) string {
	at := timestamp.AsTime()
	if at.Year() < 1900 {
		m.hasFarTime = true
	}
	return quote(at.Format(time.DateTime + ".000000000"))
}

// seconds spells a DateTime.
func (m *model) seconds(timestamp pcommon.Timestamp) string {
	at := timestamp.AsTime()
	if at.Unix() < 0 || at.Unix() > math.MaxUint32 {
		m.hasFarTime = true
	}
	return quote(at.Format(time.DateTime))
}

var escapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\b", `\b`, "\f", `\f`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\x00", `\0`)

func quote(text string) string { return "'" + escapes.Replace(text) + "'" }

func count(n uint64) string { return strconv.FormatUint(n, 10) }

// double spells a Float64. ClickHouse and pdata turn to an exponent at the same sizes.
func double(f float64) string {
	text := pcommon.NewValueDouble(f).AsString()
	text = strings.Replace(text, "e+", "e", 1)
	text = strings.Replace(text, "Infinity", "inf", 1)
	return strings.ToLower(text)
}

func list[T any](elements iter.Seq2[int, T], spell func(T) string) string {
	var literals []string
	for _, element := range elements {
		literals = append(literals, spell(element))
	}
	return "[" + strings.Join(literals, ",") + "]"
}
