package nats

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	// allSubjects is the filter of a mapping that has none.
	allSubjects = ">"
	// mostFilters and longestFilter keep a checkpoint far below the size of the largest message.
	mostFilters, longestFilter = 64, 255
)

// checkFilters tells of each filter that cannot be a partition, with its place in the list.
func checkFilters(filters []string, refuse func(at int, why string)) {
	for at, filter := range filters {
		earlier := slices.IndexFunc(filters[:at], func(other string) bool { return overlap(filter, other) })
		switch {
		case at == mostFilters:
			refuse(at, fmt.Sprintf("a mapping takes at most %d filters; join some with * or >", mostFilters))
			return
		case filter == "":
			refuse(at, "is empty; in YAML, quote a filter that begins with > or *")
		case !isFilter(filter):
			refuse(at, fmt.Sprintf("%q is no filter of subjects; write one like orders.eu, orders.* or orders.>, with * and > as whole parts, > last, and at most %d bytes", filter, longestFilter))
		case earlier >= 0:
			refuse(at, fmt.Sprintf("%q overlaps %q, so some messages would be loaded twice; narrow one of them", filter, filters[earlier]))
		}
	}
}

// isFilter also refuses a wildcard within a part. NATS would take that as a plain character, which nobody means.
func isFilter(text string) bool {
	isBlank := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	if len(text) > longestFilter || strings.ContainsFunc(text, isBlank) {
		return false
	}
	tokens := strings.Split(text, ".")
	for at, token := range tokens {
		isWildcard := token == "*" || token == ">" && at == len(tokens)-1
		if token == "" || !isWildcard && strings.ContainsAny(token, "*>") {
			return false
		}
	}
	return true
}

// isSubject reports whether a message can be sent there.
func isSubject(text string) bool { return isFilter(text) && !strings.ContainsAny(text, "*>") }

// isStreamName reports whether a stream can have the name.
func isStreamName(text string) bool { return isSubject(text) && !strings.ContainsAny(text, `./\`) }

// overlap reports whether some subject matches both filters.
func overlap(first, second string) bool {
	a, b := strings.Split(first, "."), strings.Split(second, ".")
	for i := range min(len(a), len(b)) {
		if a[i] == ">" || b[i] == ">" {
			return true
		}
		if a[i] != b[i] && a[i] != "*" && b[i] != "*" {
			return false
		}
	}
	return len(a) == len(b)
}

// covers reports whether every subject that matches the inner filter matches the outer one.
func covers(outer, inner string) bool {
	wide, narrow := strings.Split(outer, "."), strings.Split(inner, ".")
	for i := range min(len(wide), len(narrow)) {
		if wide[i] == ">" {
			return true
		}
		if narrow[i] == ">" || wide[i] != "*" && wide[i] != narrow[i] {
			return false
		}
	}
	return len(wide) == len(narrow)
}

// escape makes any name one part of a key, and no two names the same.
func escape(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '-' || b == '_' {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "=%02X", b)
		}
	}
	return escaped.String()
}
