package decode

import (
	"slices"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// elementWays is the quick way for the elements of an Outline, whose fields are declared. Most fields
// go to one column as they are, and need no search along its routes.
type elementWays struct {
	names *datum.Names
	// ways has an entry for each of the names.
	ways []fieldWay
	// direct has the columns that those fill.
	direct columnSet
}

// fieldWay is how one field reaches the table. The zero fieldWay is that of a field which no column takes.
type fieldWay struct {
	// column is set if the field goes to that one as it is, and to no other.
	column *fieldColumn
	// isFollowed says that the columns have to follow their routes into the field.
	isFollowed bool
	// emptyIsMissing says that those get the same from an empty array as from no value, which costs them nothing.
	emptyIsMissing bool
}

// learn finds the way of each name among the fields of a level.
func (e *elementWays) learn(r *Rows, own *level, names *datum.Names) {
	l := r.levels
	*e = elementWays{names: names, ways: make([]fieldWay, len(names.List)), direct: make(columnSet, len(l.wanted))}

	padsToEmpty := func(i int) bool {
		c := &l.columns[i]
		return c.b.Type.Kind == column.Array && c.b.Type.Length == 0 && r.plan.Columns[c.column.index].Flag < 0 && !c.named && !r.ledger.strict
	}
	for i, chosen := range own.top.child.choicesFor(names, &r.fill.folded) {
		f := chosen.field
		if f == nil {
			continue
		}

		if len(f.ending) == 1 && len(f.passing) == 0 && !l.columns[f.ending[0]].listsKeys {
			e.ways[i].column = &l.columns[f.ending[0]]
			e.direct.add(f.ending)
			continue
		}
		e.ways[i].isFollowed = true
		e.ways[i].emptyIsMissing = !slices.ContainsFunc(slices.Concat(f.ending, f.passing), func(i int) bool { return !padsToEmpty(i) })
	}
}

// enterElement fills the columns that take a field as it is, and leaves the others wanted.
func (r *Rows) enterElement(own *level, element datum.Node) error {
	tree, e := r.fill.tree, &r.levels.element
	if names := tree.Names(element); names != e.names {
		e.learn(r, own, names)
	}

	anyFollowed := false
	for n, end := element+1, tree.End(element); n < end; n = tree.End(n) {
		way := &e.ways[tree.Field(n)]
		c := way.column
		if c == nil {
			isEmpty := tree.Kind(n) == datum.Array && tree.End(n) == n+1
			anyFollowed = anyFollowed || way.isFollowed && (!isEmpty || !way.emptyIsMissing)
			continue
		}
		if tree.IsExcluded(n) && !c.named {
			continue
		}

		c.open(r.count)
		if err := r.fill.put(c.target, n); err != nil {
			return &Error{c.name, err}
		}
	}

	clear(own.wanted)
	if anyFollowed {
		r.follower.enter(own, element)
		own.wanted.remove(e.direct)
	}
	return nil
}
