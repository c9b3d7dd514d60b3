package column

import (
	"bytes"
	"fmt"
	"time"
)

// FarTimes says what becomes of infinity, and of times outside a column's range. Empty is a dead letter.
type FarTimes string

// The other ways.
const (
	NearestTime FarTimes = "nearest"
	NullTime    FarTimes = "null"
)

// UnmarshalText accepts dead_letter, nearest and null.
func (f *FarTimes) UnmarshalText(text []byte) error {
	switch way := FarTimes(text); way {
	case "dead_letter":
		*f = ""
	case NearestTime, NullTime:
		*f = way
	default:
		return fmt.Errorf("%q is not dead_letter, nearest or null", text)
	}
	return nil
}

// cutInfinity reads PostgreSQL's words for the times before and after all others.
func cutInfinity(s []byte) (isInfinity, isEarly bool) {
	isEarly, word := cutSign(s)
	return bytes.EqualFold(word, []byte("infinity")), isEarly
}

// putFar deals with a time, spelt s, that is before or after the type's range.
func (b *Builder) putFar(s []byte, isEarly bool) error {
	t := b.Type
	switch {
	case t.time.Far == NullTime && t.Nullable:
		b.Default()
	case t.time.Far != NearestTime:
		return b.outOfRange(s)
	case t.Kind == Date && isEarly:
		b.putDay(t.low)
	case t.Kind == Date:
		b.putDay(t.high)
	case isEarly:
		b.putInstant(t.low, 0)
	default:
		b.putInstant(t.high, 1e9-1)
	}
	return nil
}

func (b *Builder) outOfRange(s []byte) error {
	t := b.Type
	spell := func(bound int64) string {
		if t.Kind == Date {
			return time.Unix(bound*secondsPerDay, 0).UTC().Format(time.DateOnly)
		}
		return time.Unix(bound, 0).UTC().Format("2006-01-02 15:04:05 UTC")
	}

	remedy := "; see far_times"
	if t.time.Far == NullTime {
		remedy = ", and far_times: null needs a Nullable column"
	}
	return b.refuse(s, "is out of range for %s (%s to %s)%s", t, spell(t.low), spell(t.high), remedy)
}
