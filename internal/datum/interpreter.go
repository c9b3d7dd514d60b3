package datum

import (
	"bytes"
	"math"
	"time"

	"chsink/internal/column"
)

// Interpreter finds the aliases of Debezium's values, and places timestamps in their zone. An alias
// is valid until the next call. It serves one goroutine.
type Interpreter struct {
	// Zone is that of timestamps that have none. It is nil for UTC.
	Zone *time.Location

	text    []byte // of the alias
	shifted []byte // of a timestamp that has been placed in the zone
	scalar  Scalar
}

// Scalar returns the alias of a single value, and moves a timestamp without a zone to its instant.
func (in *Interpreter) Scalar(s *Scalar, l Logical) Alias {
	switch m := l.Meaning; {
	case s.Kind == Text:
		return in.ofText(s, m)
	case s.Kind == Binary && m == Bits:
		return Alias{Use: AsBits}
	case s.Kind == Instant && l.Local:
		return in.ofTimestamp(s)
	case s.Kind == Labelled && m == Days:
		return in.ofDay(s.Int)
	case s.Kind == Int && m == Elapsed:
		return in.clock(s.Int, l.Scale)
	case s.Kind == Int && m == Year:
		return Alias{Use: AsYear}
	}
	return Alias{}
}

// These are the numbers that PostgreSQL's driver has for infinity, whatever the unit.
const driverInfinity, driverMinusInfinity = 9223372036825200000, -9223372036832400000

// IsInfinite reports whether a timestamp is one of Debezium's numbers for PostgreSQL's infinities.
// In nanoseconds they would pass for the years 2262 and 1677.
func IsInfinite(n int64) bool {
	return n == driverInfinity || n == driverMinusInfinity || n == math.MaxInt64 || n == math.MinInt64
}

// IsInfiniteDay reports whether a number of days is the date infinity. Debezium's number for that
// has overflowed, and so is negative like that for -infinity: it is the first below in the log,
// and one of the others in a snapshot, by the connector's zone.
func IsInfiniteDay(n int64) bool { return n == -2147472692 || n == -622191234 || n == -622191233 }

// far is the alias of a time that no column holds, by which far_times applies to it.
func (in *Interpreter) far(isEarly bool) Alias {
	in.text = append(in.text[:0], "-infinity"...)
	if isEarly {
		return Alias{Use: AsTime, Text: in.text}
	}
	return Alias{Use: AsTime, Text: in.text[1:]}
}

func (in *Interpreter) ofDay(day int64) Alias {
	const first, last = -719528, 2932896 // of the years 0 to 9999
	if day >= first && day <= last {
		return Alias{}
	}
	return in.far(day < 0 && !IsInfiniteDay(day))
}

func (in *Interpreter) ofTimestamp(s *Scalar) Alias {
	if IsInfinite(s.Int) {
		return in.far(s.Int < 0)
	}
	if in.Zone == nil {
		return Alias{}
	}

	alias := in.place(s.Time, in.Zone)
	switch alias.Use {
	case AsInstant:
		s.Time = alias.At
	case AsSkipped:
		s.Kind, s.Bytes = Labelled, in.wallText(s.Time)
	default:
	}
	return alias
}

// place makes the alias of a time that a zone's clocks show. wall has that reading as its time in UTC.
func (in *Interpreter) place(wall time.Time, zone *time.Location) Alias {
	wall = wall.UTC()
	if year := wall.Year(); year < 0 || year > 9999 {
		return in.far(year < 0)
	}

	at, exists := column.InZone(wall, zone)
	if !exists {
		in.text = wall.AppendFormat(in.text[:0], time.DateTime+" in ")
		in.text = append(in.text, zone.String()...)
		return Alias{Use: AsSkipped, Text: in.text}
	}

	in.text = wall.AppendFormat(in.text[:0], time.DateOnly)
	return Alias{Use: AsInstant, Text: in.text, At: at}
}

// wallText spells a time that has no instant.
func (in *Interpreter) wallText(wall time.Time) []byte {
	in.shifted = wall.UTC().AppendFormat(in.shifted[:0], "2006-01-02T15:04:05.999999999")
	return in.shifted
}

func (in *Interpreter) ofText(s *Scalar, m Meaning) Alias {
	text := s.Bytes
	bare, endsInZ := bytes.CutSuffix(text, []byte("Z"))
	isDated := m == DateText || m == WallText || m == ZonedText

	switch {
	case m == Set:
		return in.ofSet(text)
	case m == ElapsedText:
		return in.ofInterval(text)
	case !endsInZ:
	case isDated && (text[0] == '+' || text[0] == '-'): // ISO 8601 gives a sign to years outside 0 to 9999
		return in.far(isEarlyText(text))
	case m == DateText:
		return Alias{Use: AsTime, Text: bare}
	case m == ClockText:
		return Alias{Use: AsClock, Text: bare}
	case m == WallText && in.Zone != nil:
		return in.ofWallText(s)
	}
	return Alias{}
}

// isEarlyText tells on which side a far time lies. Two of Debezium's dates for the infinities have the wrong sign.
func isEarlyText(text []byte) bool {
	isInfinity := bytes.HasPrefix(text, []byte("-5877611-06-21"))
	isMinusInfinity := bytes.HasPrefix(text, []byte("+292269055-"))
	return text[0] == '-' && !isInfinity || isMinusInfinity
}

func (in *Interpreter) ofWallText(s *Scalar) Alias {
	wall, err := time.Parse(time.RFC3339Nano, string(s.Bytes))
	if err != nil {
		wall, err = time.Parse("2006-01-02T15:04Z07:00", string(s.Bytes))
	}
	if err != nil {
		return Alias{} // the column refuses it
	}

	alias := in.place(wall, in.Zone)
	if alias.Use == AsSkipped {
		s.Bytes = in.wallText(wall)
		return alias
	}

	in.shifted = alias.At.UTC().AppendFormat(in.shifted[:0], time.RFC3339Nano)
	s.Bytes = in.shifted
	return alias
}

func (in *Interpreter) ofSet(names []byte) Alias {
	if len(names) == 0 {
		in.text = append(in.text[:0], "[]"...)
		return Alias{Use: AsList, Text: in.text}
	}

	in.text = append(in.text[:0], '[')
	for name := range bytes.SplitSeq(names, []byte(",")) {
		in.text = append(AppendQuoted(in.text, name), ',')
	}
	in.text[len(in.text)-1] = ']'
	return Alias{Use: AsList, Text: in.text}
}

// clock is the alias of a duration in parts of a second.
func (in *Interpreter) clock(n int64, scale int) Alias {
	in.scalar.SetInt(n, Logical{Meaning: TimeOfDay, Scale: scale})
	return Alias{Use: AsClock, Text: in.scalar.Bytes}
}

// ofInterval reads text like P0Y0M1DT2H3M4.5S, whose numbers each have their own sign. One with
// months has no alias, as their length is unknown.
func (in *Interpreter) ofInterval(text []byte) Alias {
	const longest = 10_000 * time.Hour // past Time64, and short of an overflow
	rest, hasNoMonths := bytes.CutPrefix(text, []byte("P0Y0M"))
	if !hasNoMonths {
		return Alias{}
	}

	var total time.Duration
	for _, part := range [...]struct {
		end, unit string
		times     time.Duration
	}{{"DT", "h", 24}, {"H", "h", 1}, {"M", "m", 1}, {"S", "s", 1}} {
		number, after, found := bytes.Cut(rest, []byte(part.end))
		length, err := time.ParseDuration(string(number) + part.unit)
		if !found || err != nil || length.Abs() > longest {
			return Alias{}
		}
		total += length * part.times
		rest = after
	}
	return in.clock(int64(total), 9)
}
