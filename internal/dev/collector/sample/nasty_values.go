package sample

import (
	"fmt"
	"math"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

const (
	// stableEntries is the size up to which the exporter's sort keeps equal keys in their order.
	// Only maps within it get equal keys, so that each has one right result.
	stableEntries = 12
	maxDepth      = 3
)

func (n nasty) text() string {
	if n.format == Proto && n.oneIn(12) {
		return pick(n.dice, "\xff", "cut \xe2\x82", "\xc0\xaf overlong", "\xed\xa0\x80 surrogate", "a\x80b\xf8c")
	}
	if n.oneIn(40) {
		return strings.Repeat("long ", 30+n.IntN(60))
	}
	return pick(n.dice,
		"", " ", "plain", "checkout", "GET /cart", "null", "true", "12", "-1.50", "NaN", "2025-03-04", "2025-03-04 05:06:07",
		`"quoted" and 'quoted'`, `back\slash \u0041 /`, `{"looks":["like",1]}`, "<a href=x>&amp;</a>",
		"\x00", "tab\tline\nreturn\r", "\x01\b\f\v\x1b\x1f\x7f", "\u2028 and \u2029", "\ufffd", "\ufeffmark", "größe 日本語 🙂",
	)
}

func (n nasty) integer() int64 {
	return pick(n.dice, 0, 1, -1, 127, 128, 300, 1<<31, -1<<31-1, 1<<53+1, math.MaxInt64, math.MinInt64, n.Int64(), -n.Int64N(1e6))
}

func (n nasty) count() uint64 {
	return pick(n.dice, 0, 1, 128, 1<<53+1, 1<<63, math.MaxUint64, n.Uint64N(1000))
}

func (n nasty) smallInteger() int32 {
	return pick[int32](n.dice, 0, 1, -1, 20, -64, math.MaxInt32, math.MinInt32)
}

func (n nasty) flags() uint32 { return pick[uint32](n.dice, 0, 0, 1, 255, 256, 0x301, math.MaxUint32) }

// enum gives one of the numbers up to last, or now and then an unknown one.
func (n nasty) enum(last int32) int32 {
	if n.oneIn(5) {
		return pick(n.dice, last+1, 255, 256, 300, -1, math.MaxInt32, math.MinInt32)
	}
	return n.Int32N(last + 1)
}

// finite favours the numbers at which the text of a double changes its form.
func (n nasty) finite() float64 {
	anyMagnitude := math.Ldexp(n.Float64()-0.5, n.IntN(2000)-1000)
	return pick(n.dice,
		0, math.Copysign(0, -1), 1, -1, 0.1, 1.0/3, 100, 1e-6, 9.99e-7, 1e-7, -1.5e-9, 1e-10, 1e15, 1<<53, 1<<63, 1<<64, -1e19,
		1e20, 999999999999999900000, 1e21, 1e100, math.MaxFloat64, -math.MaxFloat64, math.SmallestNonzeroFloat64,
		anyMagnitude, n.NormFloat64()*1000,
	)
}

func (n nasty) double() float64 {
	if n.oneIn(6) {
		return pick(n.dice, math.NaN(), math.Inf(1), math.Inf(-1))
	}
	return n.finite()
}

// doubleAt gives a double for an attribute or a body, within so many arrays and kvlists.
func (n nasty) doubleAt(depth int) float64 {
	if depth == 0 && !n.jsonColumns {
		return n.double()
	}

	// Go writes these without an exponent, and a JSON column refuses an integer of more than 64 bits.
	f := n.finite()
	looksLikeLongInteger := (f >= 1<<64 || f <= -1<<63) && math.Abs(f) < 1e21
	if n.jsonColumns && looksLikeLongInteger {
		return 1e21
	}
	return f
}

// time gives a time that every layout can hold. They fall on few days, as each day is a partition.
func (n nasty) time() pcommon.Timestamp {
	if n.oneIn(4) {
		return pick[pcommon.Timestamp](n.dice, 0, 0, 1, 999_999_999, morning, morning+999_999_999, 1<<31*1e9)
	}
	return pcommon.Timestamp(morning + n.Uint64N(3600e9))
}

// wideTime may also be one that only a DateTime64 can hold: in 2200, or in 1969 when read with a sign.
func (n nasty) wideTime() pcommon.Timestamp {
	if n.oneIn(10) {
		return pick[pcommon.Timestamp](n.dice, 7_258_118_400_123_456_789, math.MaxUint64, math.MaxUint64-1_500_000_000)
	}
	return n.time()
}

// traceID repeats some ids, so that a trace has spans in several messages.
func (n nasty) traceID() pcommon.TraceID {
	marked := pcommon.TraceID([]byte(zeroTraceID))
	return pick(n.dice, pcommon.TraceID{}, marked, pcommon.TraceID{15: 1}, pcommon.TraceID{0: 0xAB}, n.randomTraceID(), n.randomTraceID())
}

func (n nasty) spanID() pcommon.SpanID {
	marked := pcommon.SpanID([]byte(zeroSpanID))
	return pick(n.dice, pcommon.SpanID{}, marked, pcommon.SpanID{7: 1}, n.randomSpanID(), n.randomSpanID())
}

// value fills a value that lies within so many arrays and kvlists.
func (n nasty) value(v pcommon.Value, depth int) {
	kinds := 10
	if depth >= maxDepth {
		kinds = 8
	}

	switch n.IntN(kinds) {
	case 0: // absent
	case 1, 2:
		v.SetStr(n.text())
	case 3:
		v.SetBool(n.oneIn(2))
	case 4:
		v.SetInt(n.integer())
	case 5, 6:
		v.SetDouble(n.doubleAt(depth))
	case 7:
		v.SetEmptyBytes().FromRaw([]byte(pick(n.dice, "", "\x00", "\xfb\xff", "\xff\xfe\xfd", "four")))
	case 8:
		elements := v.SetEmptySlice()
		for range n.IntN(4) {
			n.value(elements.AppendEmpty(), depth+1)
		}
	case 9:
		n.entries(v.SetEmptyMap(), n.IntN(4), depth+1)
	}
}

func (n nasty) key() string {
	if n.format == Proto && n.oneIn(30) {
		return "bad\xffkey"
	}
	return pick(n.dice,
		"", "a", "B", "ab", "a-b", "z", "10", "9", "http.route", "http.request.method", "with space", `q"uote`, `back\slash`,
		"<&>", "line\nbreak", "\x01", "\u2028", "é", "\uff5e", "🙂", firstTwin, secondTwin, firstTwin, secondTwin,
	)
}

func (n nasty) entries(m pcommon.Map, count, depth int) {
	for range count {
		n.value(m.PutEmpty(n.key()), depth)
	}
}

func (n nasty) attributes(m pcommon.Map) {
	if !n.oneIn(25) {
		n.entries(m, n.IntN(6), 0)
		return
	}
	for range stableEntries + n.IntN(30) {
		n.value(m.PutEmpty(fmt.Sprint("wide.", n.IntN(100))), maxDepth)
	}
}

func (n nasty) resource(resource pcommon.Resource) {
	if n.oneIn(6) {
		return
	}
	m := resource.Attributes()
	resource.SetDroppedAttributesCount(n.flags())

	n.entries(m, n.IntN(4), 0)
	for _, key := range []string{"service.name", "k8s.pod.name", "deployment.environment.name"} {
		if !n.oneIn(4) {
			n.value(m.PutEmpty(key), 0)
		}
	}
	if n.oneIn(4) {
		n.value(m.PutEmpty(secondServiceName), 0)
	}
}

func (n nasty) scope(scope pcommon.InstrumentationScope) {
	if n.oneIn(5) {
		return
	}
	scope.SetName(n.text())
	scope.SetVersion(n.text())
	scope.SetDroppedAttributesCount(n.flags())
	n.attributes(scope.Attributes())
}
