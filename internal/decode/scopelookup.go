package decode

import (
	"strings"

	"chsink/internal/datum"
)

// Lookup finds the start of one path in scopes. It remembers what each parent has, as those stay the same for many elements.
type Lookup struct {
	steps  []datum.Finder
	levels []lookedAt
}

// lookedAt is what one value has of the path.
type lookedAt struct {
	value visit
	start datum.Node
	// isWhole says that the rest of the path is not missing there.
	isWhole bool
}

// NewLookup makes a lookup for the splitter's scopes.
func (s *Splitter) NewLookup(path Path) Lookup {
	l := Lookup{levels: make([]lookedAt, len(s.scope.Levels))}
	for _, name := range path {
		l.steps = append(l.steps, datum.NewFinder(name))
	}
	return l
}

// Find looks a path up on the element and then on each parent, as a column does, and returns the value of
// its first step. If none has the whole path, that is the nearest value of that name, or None.
// The name of a step of unnest stands for the current element there.
func (s *Splitter) Find(l *Lookup) datum.Node {
	scope, nearest := &s.scope, datum.None
	for level := len(scope.Levels) - 1; level >= 0; level-- {
		n, last := scope.Levels[level], &l.levels[level]
		if last.value != (visit{scope.record, n}) {
			*last = lookedAt{value: visit{scope.record, n}, start: datum.None}
			if inner, err := s.opener.open(scope.Tree, n); err == nil {
				last.start = l.steps[0].In(scope.Tree, inner)
				last.isWhole = last.start != datum.None && l.continuesIn(scope.Tree, last.start)
			}
		}

		switch {
		case last.start == datum.None:
		case level < len(s.unnest) && strings.EqualFold(l.steps[0].Name(), s.unnest[level]):
			return scope.Levels[level+1]
		case last.isWhole:
			return last.start
		case nearest == datum.None:
			nearest = last.start
		}
	}
	return nearest
}

// continuesIn reports whether the steps after the first meet no null and no missing member.
// A value that has no members counts as found, so that the condition fails on it.
func (l *Lookup) continuesIn(tree *datum.Tree, n datum.Node) bool {
	for i := 1; i < len(l.steps); i++ {
		if tree.Kind(n) != datum.Object {
			return tree.Kind(n) != datum.Null
		}
		n = l.steps[i].In(tree, n)
		if n == datum.None {
			return false
		}
	}
	return true
}
