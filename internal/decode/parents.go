package decode

import "chsink/internal/datum"

// This file has the scopes of a format with an Outline. Its reader keeps only one value of each level
// in the tree. A parent's values are encoded for its first row, and are then copied from the row before.

// NewOutlineSplitter makes a splitter whose scopes are put together with Enter, and not by Each.
func NewOutlineSplitter(tree *datum.Tree, outline *Outline, exclude []Path) *Splitter {
	depth := len(outline.Levels)
	return &Splitter{
		exclude: newExclusion(nil, exclude),
		scope:   Scope{Tree: tree, Levels: make([]datum.Node, depth), entries: make([]uint64, depth)},
	}
}

// Enter makes an object the value of a level. It may add to the tree what must stay as long as that value.
func (s *Splitter) Enter(level int, n datum.Node) {
	if s.exclude != nil {
		s.hideExcluded(n)
	}

	s.scope.record++
	s.scope.Levels[level] = n
	s.scope.entries[level] = s.scope.record
}

// Scope has what has been entered last at each level, for the element of that index.
func (s *Splitter) Scope(index int) *Scope {
	s.scope.Index = index
	return &s.scope
}

// fromOutline is FromScope for a scope that has been put together with Enter.
func (r *Rows) fromOutline(scope *Scope) error {
	last := len(r.levels.all) - 1
	if err := r.enterParents(scope); err != nil {
		return err
	}
	if err := r.enterElement(r.levels.all[last], scope.Levels[last]); err != nil {
		return err
	}
	if _, err := r.fillColumns(); err != nil {
		return err
	}
	r.noteParents(scope)
	return r.EndRow()
}

// enterParents enters those that are new since the last row, and repeats the values of the others.
func (r *Rows) enterParents(scope *Scope) error {
	size := 0
	for i, own := range r.levels.parents() {
		if own.entry == scope.entries[i] {
			size += own.repeat(r.count)
		} else {
			r.follower.enter(own, scope.Levels[i])
		}
	}

	// The key is the same for as long as the outermost parent.
	if key := r.levels.key; key != nil && key.entry == scope.entries[0] {
		key.visit.epoch = r.follower.epoch
		size += key.repeat(r.count)
	}
	return r.ledger.spend(size)
}

func (l *levels) parents() []*level { return l.all[:len(l.all)-1] }

// repeat gives a row the values that the level has given the row before, and returns their size.
func (l *level) repeat(row int) (size int) {
	clear(l.wanted)
	for _, c := range l.filled {
		c.open(row)
		size += c.b.RepeatLast()
	}
	return size
}

// noteParents remembers which columns each new parent has filled in the current row.
func (r *Rows) noteParents(scope *Scope) {
	for i, own := range r.levels.parents() {
		own.noteFilled(scope.entries[i], r.count)
	}
	if key := r.levels.key; key != nil {
		key.noteFilled(scope.entries[0], r.count)
	}
}

func (l *level) noteFilled(entry uint64, row int) {
	if l.entry == entry {
		return
	}

	l.entry, l.filled = entry, l.filled[:0]
	for _, c := range l.columns {
		if c.column.has(row) {
			l.filled = append(l.filled, c)
		}
	}
}
