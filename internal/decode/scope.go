package decode

import (
	"errors"
	"fmt"

	"chsink/internal/datum"
)

// Scope is the values that make one row: a record and, under unnest, one element with its parents.
type Scope struct {
	Tree *datum.Tree
	// Levels has the record first, and then the value at each step of unnest.
	Levels []datum.Node
	// Index is the element's place in its array, or without unnest the record's in its message.
	Index int
	// record counts the records, whose nodes may have the same numbers.
	record uint64
	// entries identifies the value of each level under an Outline, and is nil otherwise.
	entries []uint64
}

// Splitter makes the scopes of records. It serves one goroutine.
type Splitter struct {
	unnest  Path
	finders []datum.Finder // for each step of that
	exclude *exclusion
	opener  opener
	scope   Scope
	// Reach is how far the records have followed unnest.
	Reach Reach
	// Watch is nil in a running mapping.
	Watch *ExcludeWatch
}

// Reach says how many steps of unnest any record has had, and what stood in place of the next.
type Reach struct {
	// Steps counts those that were present, if only as null or an empty array.
	Steps int
	// Instead has the first arrays and objects of a value that lacked the next step.
	// It is nil if no value did.
	Instead []string
}

// noteMissing takes in a parent that lacks the step of that level.
func (r *Reach) noteMissing(level int, tree *datum.Tree, parent datum.Node) {
	const mostNames, longestName = 8, 100
	if level < r.Steps || r.Instead != nil {
		return
	}
	r.Instead = []string{}
	for member := parent + 1; member < tree.End(parent) && len(r.Instead) < mostNames; member = tree.End(member) {
		if name := tree.Key(parent, member); tree.Kind(member) >= datum.Array && len(name) <= longestName {
			r.Instead = append(r.Instead, string(name))
		}
	}
}

// NewSplitter takes the paths of unnest and exclude, which may be empty.
func NewSplitter(tree *datum.Tree, unnest Path, exclude []Path) *Splitter {
	s := &Splitter{unnest: unnest, exclude: newExclusion(unnest, exclude), scope: Scope{Tree: tree, Levels: make([]datum.Node, len(unnest)+1)}}
	for _, name := range unnest {
		s.finders = append(s.finders, datum.NewFinder(name))
	}
	return s
}

// Each visits the scopes of the record that has that place in its message. A scope is valid during its visit.
func (s *Splitter) Each(record datum.Node, place int, visit func(*Scope) error) error {
	if s.exclude != nil {
		s.hideExcluded(record)
	}

	s.scope.record++
	s.scope.Index = place
	return s.enter(0, record, visit)
}

func (s *Splitter) hideExcluded(n datum.Node) {
	s.exclude.apply(s.scope.Tree, &s.opener, n)
	if s.Watch != nil {
		s.Watch.see(s.scope.Tree, &s.opener, n)
	}
}

// enter makes a value that of a level, and goes on to the next.
func (s *Splitter) enter(level int, n datum.Node, visit func(*Scope) error) error {
	tree := s.scope.Tree
	s.scope.Levels[level] = n
	if level == len(s.unnest) {
		return visit(&s.scope)
	}

	parent, err := s.opener.open(tree, n)
	if err != nil || tree.Kind(parent) != datum.Object {
		return fmt.Errorf("it is %s, not an object that has %q", describeKind(tree.Kind(n)), s.unnest[level])
	}
	value := s.finders[level].In(tree, parent)
	if value == datum.None {
		s.Reach.noteMissing(level, tree, parent)
		return nil
	}
	if level == s.Reach.Steps {
		s.Reach = Reach{Steps: level + 1}
	}
	if isNothing(tree, value) {
		return nil
	}

	inner, err := s.opener.open(tree, value)
	switch {
	case errors.Is(err, errNoContainer):
		return fmt.Errorf("unnest: field %q is %s, not an array", s.unnest[level], describeKind(tree.Kind(value)))
	case err != nil:
		return fmt.Errorf("unnest: in the text of field %q: %w", s.unnest[level], err)
	case tree.Kind(inner) == datum.Array:
		return s.eachElement(level+1, inner, visit)
	}
	s.scope.Index = 0
	return s.enter(level+1, inner, visit)
}

// eachElement enters the elements of an array, and those of the arrays in it.
func (s *Splitter) eachElement(level int, array datum.Node, visit func(*Scope) error) error {
	tree, index := s.scope.Tree, 0
	for n, end := array+1, tree.End(array); n < end; n = tree.End(n) {
		var err error
		switch kind := tree.Kind(n); {
		case kind == datum.Array:
			err = s.eachElement(level, n, visit)
		case kind != datum.Null || level == len(s.unnest):
			s.scope.Index = index
			err = s.enter(level, n, visit)
		}
		if err != nil {
			return Within(fmt.Sprintf("%s[%d]", s.unnest[level-1], index), err)
		}
		index++
	}
	return nil
}

// isNothing reports whether a value is null or empty text.
func isNothing(tree *datum.Tree, n datum.Node) bool {
	return tree.Kind(n) == datum.Null || tree.Kind(n) == datum.Text && len(tree.Bytes(n)) == 0
}
