package datum

import (
	"fmt"
	"strconv"
	"time"
)

// Record returns the alias of an object that has just been closed: a geometry, or one of Debezium's
// structured times.
func (in *Interpreter) Record(t *Tree, object Node, l Logical) Alias {
	p := parts{tree: t, object: object}

	switch l.Meaning {
	case Geometry:
		return Alias{Use: AsShape}
	case DateParts, TimestampParts:
		return in.ofCalendar(&p)
	case ClockParts:
		return in.ofClock(&p)
	case ElapsedParts:
		return in.ofElapsed(&p)
	default:
		return Alias{}
	}
}

// parts reads the members of a structured time.
type parts struct {
	tree   *Tree
	object Node
	// isInvalid says that a member which has been read is not a number of a sensible size.
	isInvalid bool
}

// find returns None for a member that is missing or null.
func (p *parts) find(name string) Node {
	member := Member(p.tree, p.object, []byte(name))
	if member != None && p.tree.Kind(member) == Null {
		return None
	}
	return member
}

func (p *parts) has(name string) bool { return p.find(name) != None }

// number is 0 for a member that is missing or null.
func (p *parts) number(name string) int {
	member := p.find(name)
	if member == None {
		return 0
	}

	var digits [24]byte
	n, err := strconv.ParseInt(string(p.tree.AppendJSON(digits[:0], member)), 10, 32)
	if err != nil {
		p.isInvalid = true
	}
	return int(n)
}

func (in *Interpreter) ofCalendar(p *parts) Alias {
	if special := p.find("specialValue"); special != None {
		return in.ofSpecialValue(string(p.tree.AppendJSON(nil, special)))
	}

	year, month, day := p.number("year"), p.number("month"), p.number("day")
	hour, minute, second := p.number("hour"), p.number("minute"), p.number("second")
	wall := time.Date(year, time.Month(month), day, hour, minute, second, p.number("nanos"), time.UTC)
	offset := p.number("offsetSeconds")
	exists := int(wall.Month()) == month && wall.Day() == day && wall.Hour() == hour && wall.Minute() == minute && wall.Second() == second

	switch {
	case p.isInvalid || !p.has("year"):
		return Alias{}
	case !exists: // as MySQL's 0000-00-00, which the column then refuses by that name
		in.text = fmt.Appendf(in.text[:0], "%04d-%02d-%02d %02d:%02d:%02d", year, month, day, hour, minute, second)
		return Alias{Use: AsTime, Text: in.text}
	case p.has("offsetSeconds"):
		return in.place(wall.Add(-time.Duration(offset)*time.Second), time.UTC) // as a ZonedTimestamp would be
	case p.has("hour") && in.Zone != nil:
		return in.place(wall, in.Zone)
	}

	alias := in.place(wall, time.UTC)
	if !p.has("hour") {
		alias.Use = AsTime // a day begins in the column's zone
	}
	return alias
}

func (in *Interpreter) ofSpecialValue(quoted string) Alias {
	switch quoted {
	case `"POSITIVE_INFINITY"`:
		return in.far(false)
	case `"NEGATIVE_INFINITY"`:
		return in.far(true)
	}
	return Alias{}
}

// ofClock gives no alias to a time with an offset, which a Time column would lose.
func (in *Interpreter) ofClock(p *parts) Alias {
	if p.number("offsetSeconds") != 0 {
		return Alias{}
	}
	return in.sum(p, p.number("hour"), p.number("minute"), p.number("second"))
}

// ofElapsed gives no alias to a duration with months, as their length is unknown.
func (in *Interpreter) ofElapsed(p *parts) Alias {
	if p.number("years") != 0 || p.number("months") != 0 {
		return Alias{}
	}
	return in.sum(p, 24*p.number("days")+p.number("hours"), p.number("minutes"), p.number("seconds"))
}

func (in *Interpreter) sum(p *parts, hours, minutes, seconds int) Alias {
	const longest = 1e9 // past Time64, and short of an overflow
	total := int64(hours)*3600 + int64(minutes)*60 + int64(seconds)
	nanos := int64(p.number("nanos"))
	if p.isInvalid || max(total, -total) > longest {
		return Alias{}
	}
	return in.clock(total*1e9+nanos, 9)
}
