package column

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the binary must work on a machine without a zone database
)

// Unit is what a time given as a number counts. The zero Unit tells it from
// the number's size.
type Unit string

// UnmarshalText accepts d, s, ms, us and ns.
func (u *Unit) UnmarshalText(text []byte) error {
	switch s := string(text); s {
	case "d", "s", "ms", "us", "ns":
		*u = Unit(s)
		return nil
	}
	return fmt.Errorf("%q is not a unit; use s, ms, us, ns, or d for days", text)
}

// digits is the number of decimal places between a second and the unit.
func (u Unit) digits(n *numeral) int {
	if u == "" {
		switch v := n.scale(0).whole; {
		case !v.exceeds(&uint256{1e11 - 1}):
			u = "s"
		case !v.exceeds(&uint256{1e14 - 1}):
			u = "ms"
		case !v.exceeds(&uint256{1e17 - 1}):
			u = "us"
		}
	}

	switch u {
	case "s":
		return 0
	case "ms":
		return 3
	case "us":
		return 6
	}
	return 9
}

// LoadZone finds a time zone by the name that ClickHouse gives it.
func LoadZone(name string) (*time.Location, error) {
	if name == "UTC" || name == "Etc/UTC" {
		return time.UTC, nil
	}
	if offset, ok := strings.CutPrefix(name, "Fixed/UTC"); ok {
		if t, err := time.Parse("-07:00:00", offset); err == nil {
			_, seconds := t.Zone()
			return time.FixedZone(name, seconds), nil
		}
	}
	return time.LoadLocation(name)
}

// Instant appends a point in time. A Date takes its day in the type's zone,
// text its RFC 3339 form, and a number its milliseconds since 1970.
func (b *Builder) Instant(at time.Time) error {
	switch b.Type.Kind {
	case Date, DateTime:
		if b.Type.time.Inferred && b.Type.losesTime(at.Unix()%secondsPerDay, int64(at.Nanosecond())) {
			return b.refuseLoss(at.AppendFormat(nil, time.RFC3339Nano))
		}
		if b.Type.time.Exact && b.Type.cutsFraction(at.Unix(), int64(at.Nanosecond())) {
			return b.refuseFraction(at.UTC().AppendFormat(nil, time.RFC3339Nano))
		}
		if !b.putInstant(at.Unix(), int64(at.Nanosecond())) {
			return b.putFar(at.AppendFormat(nil, time.RFC3339Nano), at.Unix() < 0)
		}
		return nil
	case Int, Uint:
		b.timeText = strconv.AppendInt(b.timeText[:0], at.UnixMilli(), 10)
		return b.putInteger(b.timeText)
	default:
		b.timeText = at.UTC().AppendFormat(b.timeText[:0], time.RFC3339Nano)
		return b.Text(b.timeText)
	}
}

// putInstant appends a time since 1970, and reports whether it is in range.
func (b *Builder) putInstant(seconds, nanos int64) bool {
	t := b.Type
	if t.Kind == Date {
		return b.putDay(floorDiv(seconds+offsetAt(t.time.Zone, seconds), secondsPerDay))
	}
	if seconds < t.low || seconds > t.high {
		return false
	}
	b.putWord(uint64(seconds*Pow10(t.scale) + nanos/Pow10(9-t.scale)))
	return true
}

// putDay appends a day since 1970, and reports whether it is in range.
func (b *Builder) putDay(day int64) bool {
	if day < b.Type.low || day > b.Type.high {
		return false
	}
	b.putWord(uint64(day))
	return true
}

// putTimeNumber appends a time given as a count of the column's unit since 1970.
func (b *Builder) putTimeNumber(s []byte) error {
	t := b.Type
	unit := t.time.Unit
	if unit == "" && t.time.Layout != "" {
		return b.putTimeText(s)
	}
	if unit == "" && t.Kind == Date {
		return b.refuse(s, "is a number; for a %s, give the column a unit (d, s, ms, us, ns) or a layout", t)
	}

	var n numeral
	if !n.parse(s) {
		return b.refuse(s, "is not a number")
	}

	if unit == "d" {
		if n.scale(0).inexact {
			return b.refuse(s, "is not a whole number of days")
		}
		day, fits := n.floor(0)
		if !fits || day < day0000 || day > day9999 {
			return b.putFar(s, n.negative)
		}
		return b.putWallTime(s, wallTime{day: day})
	}

	ticks, fits := n.floor(t.scale - unit.digits(&n))
	if !fits {
		return b.putFar(s, n.negative)
	}

	perSecond := Pow10(t.scale)
	seconds := floorDiv(ticks, perSecond)
	nanos := (ticks - seconds*perSecond) * Pow10(9-t.scale)
	if isUnusual := seconds < day1900*secondsPerDay || seconds >= (day2299+1)*secondsPerDay; unit == "" && isUnusual && seconds >= t.low && seconds <= t.high {
		return b.refuse(s, "is outside the years 1900 to 2299 if its unit is what its size suggests; give the column a unit")
	}
	if t.time.Exact && t.Kind == DateTime && seconds >= t.low && seconds <= t.high && n.scale(t.scale-unit.digits(&n)).inexact {
		return b.refuseFraction(s)
	}
	if !b.putInstant(seconds, nanos) {
		return b.putFar(s, n.negative)
	}
	return nil
}

// putTimeText appends a time given as text: in the column's layout, in a known spelling, or as digits.
func (b *Builder) putTimeText(s []byte) error {
	options := &b.Type.time
	var w wallTime
	if options.Layout == "" && w.parseISO(s) {
		return b.putWallTime(s, w)
	}
	if options.Layout == "" && options.Unit == "" && w.parseCompact(s) {
		if len(s) == len("YYYYMMDDhhmm") {
			return b.refuse(s, "could be a time to the minute or a count of milliseconds; give the column a layout or a unit")
		}
		return b.putWallTime(s, w)
	}
	if n := (numeral{}); (options.Layout == "" || options.Unit != "") && n.parse(s) {
		return b.putTimeNumber(s)
	}

	switch isInfinity, isEarly := cutInfinity(s); {
	case isInfinity:
		return b.putFar(s, isEarly)
	case options.Layout != "":
		if !w.parseLayout(string(options.Layout), view(s)) {
			return b.refuse(s, "is not a valid time in the layout %q", options.Layout)
		}
	case !w.parseNamed(view(s), &b.lastLayout):
		return b.refuse(s, "is not a valid date or time in a known spelling; for another, such as day or month first, give the column a layout")
	}
	return b.putWallTime(s, w)
}

func (b *Builder) putWallTime(s []byte, w wallTime) error {
	if b.Type.time.Inferred && b.Type.losesTime(w.second, w.nanos) {
		return b.refuseLoss(s)
	}

	var ok bool
	if b.Type.Kind == Date {
		ok = b.putDay(w.day)
	} else {
		seconds, err := w.unix(b.Type.time.Zone)
		if err != nil {
			return b.refuse(s, "%v", err)
		}
		if b.Type.time.Exact && b.Type.cutsFraction(seconds, w.nanos) {
			return b.refuseFraction(s)
		}
		ok = b.putInstant(seconds, w.nanos)
	}

	if !ok {
		return b.putFar(s, w.day < 1)
	}
	return nil
}

func floorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}
