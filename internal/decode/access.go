package decode

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The first steps of a path that name no field.
const (
	wholeMessage = "$"
	messageKey   = "$key"
)

// keyLevel is the level of an access that starts at the message's key.
const keyLevel = -1

// access is one place where a column's value may be.
type access struct {
	// level is 0 for the record. Each step of unnest adds one, so the last is the element.
	level int
	// steps lead on from there. Without any, the value is that of the level itself.
	steps []step
	// guessed says that the configuration has not asked for this path, so a value of another shape is no error.
	guessed bool
	// lenient says that such a value is no error, though the path has been asked for.
	lenient bool
}

// step is a member's name or an element's index.
type step struct {
	name  string
	index int // -1 for a name
}

func stepsOf(names []string) (steps []step) {
	for _, name := range names {
		steps = append(steps, step{name: name, index: -1})
	}
	return steps
}

var indexed = regexp.MustCompile(`^(.*)\[(\d{1,9})\]$`)

// withIndexes reads names like tags[0] as a name and an index.
func withIndexes(names []string) (steps []step) {
	for _, name := range names {
		at := len(steps)
		for parts := indexed.FindStringSubmatch(name); parts != nil; parts = indexed.FindStringSubmatch(name) {
			index, _ := strconv.Atoi(parts[2]) // those are nine digits at most
			steps = slices.Insert(steps, at, step{name: "[" + parts[2] + "]", index: index})
			name = parts[1]
		}
		if name != "" {
			steps = slices.Insert(steps, at, step{name: name, index: -1})
		}
	}
	return steps
}

// IsSpecial reports whether the path starts at $ or $key, or has an index.
func (p Path) IsSpecial() bool {
	return len(p) > 0 && (p[0] == wholeMessage || p[0] == messageKey || slices.ContainsFunc(p, indexed.MatchString))
}

// StartsAtMessage reports whether the path starts at $.
func (p Path) StartsAtMessage() bool { return p.firstName() == wholeMessage }

// StartsAtKey reports whether the path starts at $key.
func (p Path) StartsAtKey() bool { return p.firstName() == messageKey }

func (p Path) firstName() string {
	if len(p) == 0 {
		return ""
	}
	name, _, _ := strings.Cut(p[0], "[")
	return name
}

// accessesOf lists the places for some paths, the best first: those of the element, and then of each
// parent. A key that is spelt like a special path, such as "tags[0]", comes before what that means.
func (p *Plan) accessesOf(paths [][]string, guessed bool) (accesses []access) {
	if outline := p.options.Outline; outline != nil {
		return outline.accessesOf(paths)
	}

	add := func(level int, steps []step) {
		a := p.intoElement(access{level: level, steps: steps, guessed: guessed})
		if !slices.ContainsFunc(accesses, func(b access) bool { return b.level == a.level && slices.Equal(b.steps, a.steps) }) {
			accesses = append(accesses, a)
		}
	}

	for level := len(p.options.Unnest); level >= 0; level-- {
		for _, path := range paths {
			add(level, stepsOf(path))

			switch steps := withIndexes(path); {
			case !Path(path).IsSpecial():
			case steps[0].name == messageKey && level == 0:
				add(keyLevel, steps[1:])
			case steps[0].name == wholeMessage && p.options.Changes:
				add(level, steps)
			case steps[0].name == wholeMessage && level == 0:
				add(0, steps[1:])
			case steps[0].name != messageKey && steps[0].name != wholeMessage:
				add(level, steps)
			}
		}
	}
	return accesses
}

// intoElement has a path that follows unnest's own go into the current element, and not into all.
func (p *Plan) intoElement(a access) access {
	for a.level >= 0 && a.level < len(p.options.Unnest) && len(a.steps) > 0 {
		picksOne := len(a.steps) > 1 && a.steps[1].index >= 0
		if picksOne || !strings.EqualFold(a.steps[0].name, p.options.Unnest[a.level]) {
			break
		}
		a.level++
		a.steps = a.steps[1:]
	}
	return a
}

// underscorePaths reads a name like geo_city as the paths that it may stand for, of up to four steps.
func underscorePaths(name string) (paths [][]string) {
	const mostSteps, mostPaths = 4, 64
	for pending := [][]string{{name}}; len(pending) > 0 && len(paths) < mostPaths; pending = pending[1:] {
		head, last := pending[0][:len(pending[0])-1], pending[0][len(pending[0])-1]
		for i := 1; i < len(last)-1 && len(head)+2 <= mostSteps; i++ {
			if last[i] == '_' {
				path := slices.Concat(head, []string{last[:i], last[i+1:]})
				paths = append(paths, path)
				pending = append(pending, path)
			}
		}
	}
	return paths
}
