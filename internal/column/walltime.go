package column

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

// wallTime is a time as it was written.
type wallTime struct {
	day       int64 // since 1970
	second    int64 // of that day
	nanos     int64
	hasOffset bool
	offset    int64
	zoneName  string // an abbreviation, where the text has no offset
}

// offsetAt is the seconds by which a zone is ahead of UTC at a time.
func offsetAt(zone *time.Location, unix int64) int64 {
	if zone == time.UTC {
		return 0
	}
	_, offset := time.Unix(unix, 0).In(zone).Zone()
	return int64(offset)
}

// unix is the time in seconds since 1970. An hour that the zone has twice is
// read as its first occurrence, as the server does.
func (w *wallTime) unix(zone *time.Location) (int64, error) {
	local := w.day*secondsPerDay + w.second
	if w.hasOffset {
		return local - w.offset, nil
	}
	if zone == time.UTC && w.zoneName == "" {
		return local, nil
	}

	// The offset is that of the day before, or else that of the day after.
	for _, near := range [...]int64{local - secondsPerDay, local + secondsPerDay} {
		unix := local - offsetAt(zone, near)
		name, offset := time.Unix(unix, 0).In(zone).Zone()
		if unix+int64(offset) == local && (w.zoneName == "" || w.zoneName == name) {
			return unix, nil
		}
	}

	if w.zoneName == "" {
		if w.second == 0 { // a bare date, on a day whose clocks jump at midnight
			return local - offsetAt(zone, local-secondsPerDay), nil
		}
		return 0, fmt.Errorf("does not exist in %s, whose clocks skip it; write the time with its offset", zone)
	}
	if hours, ok := standardZone(w.zoneName); ok {
		return local - hours*3600, nil
	}
	return 0, fmt.Errorf("has the zone %q, which is not in use in %s then; write a numeric offset instead", w.zoneName, zone)
}

// standardZone gives the offset of an abbreviation that RFC 1123 fixes. Others, such as
// IST, mean several zones.
func standardZone(name string) (hours int64, ok bool) {
	switch name {
	case "UTC", "GMT", "UT":
		return 0, true
	case "EDT":
		return -4, true
	case "EST", "CDT":
		return -5, true
	case "CST", "MDT":
		return -6, true
	case "MST", "PDT":
		return -7, true
	case "PST":
		return -8, true
	}
	return 0, false
}

// twoDigits reads the two digits at i, or returns -1.
func twoDigits(s []byte, i int) int {
	if i+1 >= len(s) || !isDigit(s[i]) || !isDigit(s[i+1]) {
		return -1
	}
	return int(s[i]-'0')*10 + int(s[i+1]-'0')
}

// parseISO reads RFC 3339 and its relatives that start with the year.
func (w *wallTime) parseISO(s []byte) bool {
	if w.parseUsualStart(s) {
		return w.parseZone(w.cutFraction(s[len(time.DateTime):]))
	}

	if len(s) < 10 || s[4] != s[7] || s[4] != '-' && s[4] != '/' && s[4] != '.' {
		return false
	}
	century, year := twoDigits(s, 0), twoDigits(s, 2)
	if century|year < 0 || !w.setDay(century*100+year, twoDigits(s, 5), twoDigits(s, 8)) {
		return false
	}

	s = s[10:]
	if len(s) == 0 {
		return true
	}
	if len(s) < 6 || s[0] != 'T' && s[0] != ' ' && s[0] != 't' || s[3] != ':' {
		return false
	}

	hour, minute, second := twoDigits(s, 1), twoDigits(s, 4), 0
	s = s[6:]
	if len(s) > 0 && s[0] == ':' {
		second = twoDigits(s, 1)
		if second < 0 {
			return false
		}
		s = w.cutFraction(s[3:])
	}

	// Unix time gives a leap second the number of the second after it.
	if hour|minute < 0 || hour > 23 || minute > 59 || second > 60 || second == 60 && minute != 59 {
		return false
	}
	w.second = int64(hour*3600 + minute*60 + second)
	return w.parseZone(s)
}

// parseCompact reads YYYYMMDD, YYYYMMDDhhmm and YYYYMMDDhhmmss.
func (w *wallTime) parseCompact(s []byte) bool {
	digits, rest := cutDigits(s)
	if len(rest) > 0 || len(digits) != 8 && len(digits) != 12 && len(digits) != 14 || s[0] == '0' {
		return false
	}

	hour, minute, second := max(twoDigits(s, 8), 0), max(twoDigits(s, 10), 0), max(twoDigits(s, 12), 0)
	*w = wallTime{second: int64(hour*3600 + minute*60 + second)}
	return hour <= 23 && minute <= 59 && second <= 59 && w.setDay(twoDigits(s, 0)*100+twoDigits(s, 2), twoDigits(s, 4), twoDigits(s, 6))
}

// parseUsualStart reads "2006-01-02T15:04:05", also with a space for the T, eight bytes at a time.
func (w *wallTime) parseUsualStart(s []byte) bool {
	if len(s) < len(time.DateTime) || s[10] != 'T' && s[10] != ' ' {
		return false
	}
	date, dateFits := digitPairs(s, "0000-00-")
	clock, clockFits := digitPairs(s[11:], "00:00:00")
	hour, minute, second := byte(clock), byte(clock>>24), byte(clock>>48)
	if !dateFits || !clockFits || hour > 23 || minute > 59 || second > 59 {
		return false
	}

	w.second = int64(hour)*3600 + int64(minute)*60 + int64(second)
	return w.setDay(int(byte(date))*100+int(byte(date>>16)), int(byte(date>>40)), twoDigits(s, 8))
}

// digitPairs compares eight bytes with a pattern in which 0 stands for any digit. Each byte of
// pairs has the number of two digits that starts at its place.
func digitPairs(s []byte, pattern string) (pairs uint64, fits bool) {
	expected := binary.LittleEndian.Uint64([]byte(pattern))
	values := binary.LittleEndian.Uint64(s) ^ expected

	// Adding 0x7F-n sets a byte's top bit if it is above n. Of the pattern's bytes, only 0 has an empty low half.
	separators := (expected&(0x0F*eachByte) + 0x7F*eachByte) >> 7 & eachByte
	above := values + (0x7F-9)*eachByte + 9*separators | values
	return values*10 + values>>8, above&(0x80*eachByte) == 0
}

// setDay sets the day, and reports whether the calendar has it.
func (w *wallTime) setDay(year, month, day int) bool {
	if month < 1 || month > 12 || day < 1 || day > 28 && time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC).Day() != day {
		return false
	}

	// Counted from March, a leap day is the last of its year, and five months have
	// 153 days. The 400 years keep the year positive.
	y, m := uint32(year+400), uint32(month-3)
	if month < 3 {
		y, m = y-1, uint32(month+9)
	}
	const until1970 = 719468 + 146097
	w.day = int64(365*y+y/4-y/100+y/400+(153*m+2)/5) + int64(day-1) - until1970
	return true
}

// cutFraction reads the fraction of a second, if s starts with one, and returns the rest.
func (w *wallTime) cutFraction(s []byte) []byte {
	if len(s) < 2 || s[0] != '.' && s[0] != ',' || !isDigit(s[1]) {
		return s
	}

	digits, rest := cutDigits(s[1:])
	digits = digits[:min(len(digits), 9)]
	for _, c := range digits {
		w.nanos = w.nanos*10 + int64(c-'0')
	}
	w.nanos *= Pow10(9 - len(digits))
	return rest
}

// parseZone reads what follows a time: nothing, Z, an offset or an abbreviation.
func (w *wallTime) parseZone(s []byte) bool {
	if len(s) > 1 && s[0] == ' ' {
		s = s[1:]
	}
	switch {
	case len(s) == 0:
		return true
	case s[0]|0x20 == 'z':
		w.hasOffset = true
		return isZoneRemark(s[1:])
	case s[0] == '+' || s[0] == '-':
		return w.parseOffset(s)
	case string(s) == "UTC" || string(s) == "GMT":
		w.hasOffset = true
		return true
	}

	w.zoneName = string(s)
	capitals := strings.Trim(w.zoneName, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
	return len(s) <= 5 && capitals && w.zoneName != "AM" && w.zoneName != "PM"
}

// parseOffset reads ±hh, ±hhmm, ±hh:mm and ±hh:mm:ss.
func (w *wallTime) parseOffset(s []byte) bool {
	negative, s := cutSign(s)
	for i, unit := range [...]int{3600, 60, 1} {
		at := 0
		if i > 0 && len(s) > 0 && s[0] == ':' {
			at = 1
		}
		part := twoDigits(s, at)
		if part < 0 && i > 0 {
			break
		}
		if part < 0 || part > 59 || i == 0 && part > 23 {
			return false
		}
		w.offset += int64(part * unit)
		s = s[at+2:]
	}

	w.hasOffset = true
	if negative {
		w.offset = -w.offset
	}
	return isZoneRemark(s)
}

// isZoneRemark accepts what Java ("[Europe/Paris]") and Go (" CET m=+0.1")
// print behind an offset. The offset has already fixed the instant.
func isZoneRemark(s []byte) bool {
	if len(s) == 0 || s[0] == '[' && s[len(s)-1] == ']' {
		return true
	}
	name, _, _ := bytes.Cut(s, []byte(" m="))
	return len(name) >= 4 && len(name) <= 6 && name[0] == ' '
}

// parseNamed reads the remaining spellings, in which a name marks the month or
// the year comes first. Go's parser allows a fraction after any seconds. It starts
// with layout number *last, and leaves there the one that fitted.
func (w *wallTime) parseNamed(s string, last *int) bool {
	s = strings.TrimSuffix(strings.TrimPrefix(s, "["), "]")
	if at := strings.Index(s, " ("); at > 0 && strings.HasSuffix(s, ")") {
		s = s[:at] // JavaScript and mail add the zone's name
	}

	layouts := [...]string{
		"02/Jan/2006:15:04:05 -0700", "02/Jan/2006:15:04:05", "02/Jan/2006 15:04:05", // web servers
		"Mon, 2 Jan 2006 15:04:05 -0700", "Mon, 2 Jan 2006 15:04:05 MST", // RFC 1123
		"2 Jan 2006 15:04:05 -0700", "2 Jan 2006 15:04:05 MST", "2 Jan 2006 15:04:05",
		"Mon Jan _2 15:04:05 2006", "Mon Jan _2 15:04:05 -0700 2006", "Mon Jan _2 15:04:05 MST 2006", // C, Ruby, Java
		"Mon Jan _2 15:04:05 2006 -0700", "Mon Jan 02 2006 15:04:05 GMT-0700", // git, JavaScript
		"02-Jan-2006 15:04:05", "02-Jan-2006 15:04:05 MST", "Jan 2, 2006 3:04:05 PM", "Jan 2, 2006, 3:04:05 PM", // Tomcat, PHP, Gson
		"20060102T150405Z0700", "20060102T150405", "2006-01-02 3:04:05 PM", "2006-1-2 15:04:05", "2006/1/2 15:04:05",
		"2006-1-2", "2006/1/2", "2 Jan 2006", "02-Jan-2006", "Jan 2, 2006", "January 2, 2006", "2 January 2006",
	}

	// Each miss allocates. No text fits two layouts, so any of them may be tried first.
	for i := range layouts {
		if at := (*last + i) % len(layouts); w.parseLayout(layouts[at], s) {
			*last = at
			return true
		}
	}
	return false
}

// parseLayout reads s in a layout of Go's notation.
func (w *wallTime) parseLayout(layout, s string) bool {
	// Go would allocate a zone for the one name that HTTP dates have.
	gmt := strings.HasSuffix(layout, " MST") && strings.HasSuffix(s, " GMT")
	if gmt {
		layout, s = layout[:len(layout)-4], s[:len(s)-4]
	}
	t, err := time.ParseInLocation(layout, s, time.UTC)
	if err != nil {
		return false
	}

	name, offset := t.Zone()
	local := t.Unix() + int64(offset)
	*w = wallTime{day: floorDiv(local, secondsPerDay), nanos: int64(t.Nanosecond())}
	w.second = local - w.day*secondsPerDay

	switch {
	case gmt || strings.Contains(layout, "-07") || strings.Contains(layout, "Z07"):
		w.hasOffset = true
		w.offset = int64(offset)
	case strings.Contains(layout, "MST"):
		w.zoneName = name                       // Go reads an abbreviation that it does not know as UTC
		return !strings.ContainsAny(name, "+-") // and takes an offset for one too
	}
	return true
}
