package decode

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"chsink/internal/datum"
	"chsink/internal/spelling"
)

// These bound the fields among which an ExcludeWatch looks for a near miss.
const mostWatchedFields, longestWatchedField = 2000, 200

// ExcludeWatch finds the paths of exclude that match nothing in a sample of records. It is too
// slow for a running mapping, and serves one goroutine.
type ExcludeWatch struct {
	unnest    Path
	unmatched []watchedPath
	// fields has the dotted paths of those that were not excluded.
	fields     map[string]bool
	hasRecords bool
}

// watchedPath is one path of exclude, compiled alone.
type watchedPath struct {
	path Path
	own  *exclusion
}

// NewExcludeWatch takes the paths of unnest and exclude, which may be empty.
func NewExcludeWatch(unnest Path, exclude []Path) *ExcludeWatch {
	w := &ExcludeWatch{unnest: unnest, fields: map[string]bool{}}
	for _, path := range exclude {
		w.unmatched = append(w.unmatched, watchedPath{path, newExclusion(unnest, []Path{path})})
	}
	return w
}

// see takes in a value to which all paths have been applied, so applying one again only tells whether it matches.
func (w *ExcludeWatch) see(tree *datum.Tree, o *opener, n datum.Node) {
	w.hasRecords = true
	w.unmatched = slices.DeleteFunc(w.unmatched, func(p watchedPath) bool { return p.own.apply(tree, o, n) })
	if len(w.unmatched) > 0 {
		w.noteFields(tree, n, "")
	}
}

func (w *ExcludeWatch) noteFields(tree *datum.Tree, n datum.Node, prefix string) {
	if opened := tree.Expansion(n); opened != datum.None {
		n = opened
	}

	for member := n + 1; member < tree.End(n) && len(w.fields) < mostWatchedFields; member = tree.End(member) {
		if tree.Kind(n) == datum.Array {
			w.noteFields(tree, member, prefix)
			continue
		}
		name := prefix + string(tree.Key(n, member))
		if len(name) <= longestWatchedField && !tree.IsExcluded(member) {
			w.fields[name] = true
			w.noteFields(tree, member, name+".")
		}
	}
}

// Warnings has a sentence for each path that has matched nothing. It is empty if there was no record.
func (w *ExcludeWatch) Warnings() []string {
	if !w.hasRecords {
		return nil
	}

	var warnings []string
	for _, p := range w.unmatched {
		advice := "check the path, unless the field is rare"
		if meant, found := w.meantBy(p.path); found {
			advice = fmt.Sprintf("did you mean %q?", meant)
		}
		warnings = append(warnings, fmt.Sprintf("exclude: %q matches no field of the sampled messages; %s", p.path.String(), advice))
	}
	return warnings
}

// meantBy finds a field that a path nearly names, or else one whose path ends with it.
func (w *ExcludeWatch) meantBy(path Path) (meant string, found bool) {
	if path.StartsAtMessage() {
		path = path[1:]
	}
	fields := slices.Sorted(maps.Keys(w.fields))

	// Under unnest, a path may also start at an element or at any of its parents.
	for level := range len(w.unnest) + 1 {
		if meant, found := spelling.NearMiss(slices.Concat(w.unnest[:level], path).String(), fields); found {
			return meant, true
		}
	}

	ending := "." + strings.ToLower(path.String())
	for _, field := range fields {
		if strings.HasSuffix(strings.ToLower(field), ending) {
			return field, true
		}
	}
	return "", false
}
