package decode

import (
	"slices"
	"strings"

	"chsink/internal/datum"
)

// exclusion is the paths of exclude, as a tree of names in lower case.
type exclusion struct {
	isEnd  bool
	within map[string]*exclusion
	// longest is the length of the longest of those names.
	longest int
	folded  []byte
}

// newExclusion returns nil without paths. Under unnest a path counts from the element and from each parent, as a column's does.
func newExclusion(unnest Path, paths []Path) *exclusion {
	if len(paths) == 0 {
		return nil
	}
	root := &exclusion{}
	for level := range len(unnest) + 1 {
		for _, path := range paths {
			if path[0] != wholeMessage {
				root.at(unnest[:level]).add(path)
			} else if len(path) > 1 {
				root.add(path[1:])
			}
		}
	}
	return root
}

// add excludes a path, however its steps are spread over nested objects and keys with dots.
func (e *exclusion) add(path Path) {
	e.isEnd = e.isEnd || len(path) == 0
	const mostJoined = 8
	for i := 1; i <= min(len(path), mostJoined) && (i == 1 || len(path) <= mostJoined); i++ {
		e.at(Path{strings.Join(path[:i], ".")}).add(path[i:])
	}
	if len(path) > mostJoined {
		e.at(Path{path.String()}).isEnd = true
	}
}

func (e *exclusion) at(path Path) *exclusion {
	for _, name := range path {
		lower := string(appendFolded(nil, []byte(name)))
		if e.within == nil {
			e.within = map[string]*exclusion{}
		}
		if e.within[lower] == nil {
			e.within[lower] = &exclusion{}
		}
		e.longest = max(e.longest, len(lower))
		e = e.within[lower]
	}
	return e
}

func (e *exclusion) hidesAll() bool { return e != nil && e.isEnd }

// apply hides the excluded fields within a value, through arrays and through text that holds JSON.
// It reports whether there were any.
func (e *exclusion) apply(tree *datum.Tree, o *opener, n datum.Node) (edited bool) {
	kind := tree.Kind(n)
	if kind == datum.Instant || kind == datum.Duration {
		return false
	}
	inner, err := o.open(tree, n)
	if err != nil {
		return false
	}

	for member := inner + 1; member < tree.End(inner); member = tree.End(member) {
		if tree.Kind(inner) == datum.Array {
			edited = e.apply(tree, o, member) || edited
		} else {
			edited = e.applyTo(tree, o, member, tree.Key(inner, member)) || edited
		}
	}

	if edited {
		tree.MarkEdited(inner)
		tree.MarkEdited(n)
	}
	return edited
}

func (e *exclusion) applyTo(tree *datum.Tree, o *opener, member datum.Node, key []byte) (edited bool) {
	e.folded = appendFolded(e.folded[:0], key)
	next := e.within[string(e.folded)]
	for dot := 0; !next.hidesAll() && dot < len(e.folded); dot++ {
		// A key like "user.email" is within the excluded "user".
		if outer := e.folded[:dot]; e.folded[dot] == '.' && dot <= e.longest && e.within[string(outer)].hidesAll() {
			next = e.within[string(outer)]
		}
	}
	if next == nil {
		return false
	}

	if next.isEnd {
		tree.Exclude(member)
	}
	return next.within != nil && next.apply(tree, o, member) || next.isEnd
}

// Excludes reports whether some path may hide the field of that name, or anything within it.
func Excludes(paths []Path, name string) bool {
	return slices.ContainsFunc(paths, func(path Path) bool {
		isStep := func(step string) bool { return strings.EqualFold(step, name) }
		return isStep(path.String()) || slices.ContainsFunc(path, isStep)
	})
}
