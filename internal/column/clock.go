package column

import (
	"fmt"
	"strings"
)

// longestClock is the most seconds that Time and Time64 hold, either side of zero: 999:59:59.
const longestClock = 1000*3600 - 1

// putClockText appends [-]h:mm:ss with any fraction, or a number. It refuses 12:30, which is hours
// and minutes to most people, and minutes and seconds to the server.
func (b *Builder) putClockText(s []byte) error {
	if n := (numeral{}); n.parse(s) {
		return b.putClockNumber(s)
	}

	negative, rest := cutSign(s)
	hours, rest := cutDigits(rest)
	minute, second := twoDigits(rest, 1), twoDigits(rest, 4)
	if len(hours) == 0 || len(hours) > 3 || minute|second < 0 || rest[0] != ':' || rest[3] != ':' || minute > 59 || second > 59 {
		return b.refuse(s, "is not a time like 08:30:00, of at most 999 hours")
	}
	var w wallTime
	if len(w.cutFraction(rest[6:])) > 0 {
		return b.refuse(s, "has more than a time of day, which is all that %s holds", b.Type)
	}
	if b.Type.time.Exact && w.nanos%Pow10(9-b.Type.scale) != 0 {
		return b.refuseFraction(s)
	}

	hour, _ := wholeNumber(hours)
	ticks := (hour*3600+int64(minute*60+second))*Pow10(b.Type.scale) + w.nanos/Pow10(9-b.Type.scale)
	if negative {
		ticks = -ticks
	}
	b.putWord(uint64(ticks))
	return nil
}

// putClockNumber appends a number of seconds, or of the column's unit.
func (b *Builder) putClockNumber(s []byte) error {
	t := b.Type
	var n numeral
	if !n.parse(s) || t.time.Unit == "d" {
		return b.refuse(s, "is not a number of seconds, or of parts of one")
	}

	digits := 0
	if t.time.Unit != "" {
		digits = t.time.Unit.digits(&n)
	}
	negative := n.negative
	n.negative = false // so that finer digits are cut as they are in text
	ticks, fits := n.floor(t.scale - digits)
	if !fits || ticks >= (longestClock+1)*Pow10(t.scale) {
		return b.refuse(s, "is out of range for %s (999 hours); if it is not in seconds, give the column a unit", t)
	}
	if t.time.Exact && n.scale(t.scale-digits).inexact {
		return b.refuseFraction(s)
	}
	if negative {
		ticks = -ticks
	}
	b.putWord(uint64(ticks))
	return nil
}

func spellClock(t *Type, v storedValue) string {
	ticks, sign := v.number().Int64(), ""
	if ticks < 0 {
		ticks, sign = -ticks, "-"
	}
	seconds := ticks / Pow10(t.scale)
	text := fmt.Sprintf("%s%02d:%02d:%02d.%0*d", sign, seconds/3600, seconds/60%60, seconds%60, t.scale, ticks%Pow10(t.scale))
	if t.scale == 0 {
		return strings.TrimSuffix(text, ".0")
	}
	return text
}
