package sqltext

import (
	"regexp"
	"strconv"
	"time"
)

// lifetimePattern matches a column, perhaps within a function, and perhaps an interval after it.
var lifetimePattern = regexp.MustCompile(`^(?:(toDateTime|toDate|toStartOfDay|toStartOfHour)\((` + Name + `)\)|(` + Name + `))` +
	`(?: \+ toInterval(Second|Minute|Hour|Day|Week|Month|Quarter|Year)\((\d{1,9})\))?$`)

// Lifetime is a TTL that removes a row no sooner than Least after the time in a column.
type Lifetime struct {
	Column string
	Least  time.Duration
}

// Lifetimes lists the table's TTLs that remove rows, without their conditions. It reports false
// if one of them is more than a column and an interval, or has a GROUP BY.
func (d *Definition) Lifetimes() (lifetimes []Lifetime, areKnown bool) {
	ttls := pieceOf(d.EngineFull).after("TTL").before("SETTINGS")
	if ttls.index("GROUP") < len(ttls.tokens) {
		return nil, false
	}

	for _, ttl := range ttls.items() {
		if keepsRows := ttl.index("TO", "RECOMPRESS") < len(ttl.tokens); keepsRows {
			continue
		}
		match := lifetimePattern.FindStringSubmatch(ttl.before("WHERE", "DELETE").text())
		if match == nil {
			return nil, false
		}

		function, column, unit, count := match[1], match[2]+match[3], match[4], match[5]
		lifetimes = append(lifetimes, Lifetime{Column: unquote(column), Least: leastInterval(unit, count) - mostRoundedOff(function)})
	}
	return lifetimes, true
}

// leastInterval is the shortest that so many units can be, by any calendar and time zone.
func leastInterval(unit, count string) time.Duration {
	const day, century = 24 * time.Hour, 100 * 365 * 24 * time.Hour
	length := map[string]time.Duration{
		"Second": time.Second, "Minute": time.Minute, "Hour": time.Hour,
		"Day": day, "Week": 7 * day, "Month": 28 * day, "Quarter": 89 * day, "Year": 365 * day,
	}[unit]
	if length == 0 {
		return 0
	}

	units, _ := strconv.ParseInt(count, 10, 64) // the pattern has checked the digits
	least := min(time.Duration(units), century/length) * length
	if length >= day {
		least -= time.Hour // summer time may begin
	}
	return least
}

// mostRoundedOff is how much earlier a function's result can be than its argument.
func mostRoundedOff(function string) time.Duration {
	switch function {
	case "toStartOfHour":
		return time.Hour
	case "toStartOfDay":
		return 25 * time.Hour
	case "toDate":
		return 50 * time.Hour // the day is taken in the column's zone, and begins in the server's
	}
	return 0
}

// ExpiringColumns names the columns that have a TTL of their own.
func (d *Definition) ExpiringColumns() (names []string) {
	for _, element := range pieceOf(d.Create).inBrackets().items() {
		if element.index("TTL") < len(element.tokens) {
			names = append(names, unquote(element.token(0)))
		}
	}
	return names
}
