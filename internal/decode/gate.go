package decode

import "chsink/internal/datum"

// gate is a condition on some fields at the top of a record, which is asked while the record is read.
type gate struct {
	fields []*field
	values []datum.Node
	passes func(values []datum.Node) (bool, error)
}

// SetGate has JSON ask a condition about each record. It gets the value of each name, or None. That costs
// far less than a pass of its own, but is not possible for every name. SetGate reports whether it is.
func (r *Rows) SetGate(names []string, passes func(values []datum.Node) (bool, error)) bool {
	root := r.levels.root()
	taken := map[string]bool{}
	for _, name := range names {
		// Another spelling of the name would compete with it for the keys.
		lower := string(appendFolded(nil, []byte(name)))
		other, isKnown := root.folded[lower]
		if taken[lower] || isKnown && (other == nil || other.name != name) {
			return false
		}
		taken[lower] = true
	}

	r.gate = &gate{values: make([]datum.Node, len(names)), passes: passes}
	for _, name := range names {
		isNew := root.exact[name] == nil
		f := root.field(name)
		f.doubtful = f.doubtful || isNew
		r.gate.fields = append(r.gate.fields, f)
	}
	return true
}

// passesGate asks the gate about the object at pos, which has just been matched.
func (r *Rows) passesGate(pos, depth int) (passes bool, err error) {
	s, g, root := &r.json, r.gate, r.levels.root()
	for i := 0; i < len(g.fields) && err == nil; i++ {
		f := g.fields[i]
		g.values[i] = datum.None
		if root.has(f) {
			g.values[i], _, err = s.parse(r.fill.tree, f.pos, depth+1)
		}
	}

	if err == nil {
		passes, err = g.passes(g.values)
	}
	if err != nil || !passes && len(root.located) > 0 {
		return false, s.preferSyntax(pos, depth, err) // a located value is checked only when it is read
	}
	return passes, nil
}

// dropRow takes back the values that matching has read, and all that it has counted.
func (r *Rows) dropRow(before tally) {
	root := r.levels.root()
	for _, f := range root.fields {
		if root.has(f) && f.read {
			f.target.b.Truncate(r.count)
		}
	}
	r.changes.nested = r.changes.nested[:0]
	r.ledger.tally = before
}
