package decode

import (
	"errors"
	"fmt"
	"slices"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// WatchesUnknown reports whether fields that no column takes are more than counted.
func (p *Plan) WatchesUnknown() bool { return p.options.Unknown != "" || p.options.Growing }

// findCollector finds and checks the column that takes the unknown fields, if there is one.
func (p *Plan) findCollector() error {
	name := p.options.Unknown.Column()
	p.collector = p.columnIndex(name)
	if p.collector < 0 {
		if name != "" && !p.options.Growing {
			return fmt.Errorf("unknown_fields: %s has no column %q; add it as Map(String, String) or JSON", p.Table.Name, name)
		}
		return nil
	}

	p.Columns[p.collector].Paths = nil
	p.Columns[p.collector].accesses = nil

	t := p.Schema.Types[p.collector]
	textKeys := t.Kind == column.Map && t.Elems[0].Kind == column.String
	if t.Kind != column.JSON && t.Kind != column.String && !textKeys {
		return fmt.Errorf("unknown_fields: column %q is %s; make it Map(String, String), JSON or String", name, t)
	}
	return nil
}

// mayHaveLeftovers reports whether the unknown fields of the current row need a look. before is the tally at its start.
func (r *Rows) mayHaveLeftovers(before tally) bool {
	mayHaveAny := r.ledger.unknown > before.unknown || len(r.plan.Pending) > 0 || len(r.levels.all) > 1
	return mayHaveAny && r.plan.WatchesUnknown()
}

// Leftover is a field that no column takes.
type Leftover struct {
	Path []byte
	// Value is JSON.
	Value []byte
	// Outspelt says that it has lost its column to another spelling of its name.
	Outspelt bool
}

// leftovers deals with the unknown fields of the levels, and counts only those that have found no
// use. It reports whether any has found one.
func (r *Rows) leftovers(before tally) (used bool, err error) {
	skipped := 0
	r.collected = append(r.collected[:0], '{')
	visit := func(path []byte, n datum.Node, outspelt bool) error {
		r.leftover = r.fill.tree.AppendJSON(r.leftover[:0], n)
		if err := r.ledger.spend(len(path) + len(r.leftover)); err != nil {
			return err
		}
		isUsed, err := r.useLeftover(Leftover{Path: path, Value: r.leftover, Outspelt: outspelt})
		used = used || isUsed
		if !isUsed {
			skipped++
		}
		return err
	}

	for i := 0; i < len(r.levels.all) && err == nil; i++ {
		err = r.leftoversAt(i, visit)
	}
	for i := 0; i < len(r.levels.pending) && err == nil; i++ {
		if n := r.follower.find(&r.levels.pending[i]); n != datum.None {
			err = visit([]byte(r.levels.pending[i].name), n, false)
		}
	}
	if err != nil {
		return false, err
	}

	// What is unknown in the elements of an array has no path of its own.
	if r.plan.RefusesUnknown() && r.ledger.unknownElements > before.unknownElements {
		return false, errors.New("a nested object has a field that its column does not take, and unknown_fields is dead_letter")
	}
	r.ledger.unknown = before.unknown + skipped + r.ledger.unknownElements - before.unknownElements

	if n := len(r.collected); n > 1 {
		r.collected[n-1] = '}'
		if err := r.ValueJSON(r.plan.collector, r.collected); err != nil {
			return false, &Error{r.plan.Columns[r.plan.collector].Name, err}
		}
	}
	return used, nil
}

// useLeftover offers a field a new column, or collects it, and reports whether either has taken it.
func (r *Rows) useLeftover(l Leftover) (used bool, err error) {
	if r.Discover != nil {
		if taken, err := r.Discover(l); taken || err != nil {
			return taken, err
		}
	}

	switch {
	case r.plan.RefusesUnknown():
		return false, fmt.Errorf("no column takes the field %s, and unknown_fields is dead_letter", column.Excerpt(l.Path))
	case r.plan.collector < 0:
		return false, nil
	case l.Value[0] != 'n':
		r.collected = append(append(append(datum.AppendQuoted(r.collected, l.Path), ':'), l.Value...), ',')
	}
	return true, nil
}

type leftoverVisitor func(path []byte, value datum.Node, outspelt bool) error

// leftoversAt visits the unknown fields of one level, but for those that an inner level has too.
func (r *Rows) leftoversAt(at int, each leftoverVisitor) error {
	top := &r.levels.all[at].top
	if top.node == datum.None || len(top.ending) > 0 {
		return nil
	}
	object := r.follower.objectIn(top.node)
	if object == datum.None {
		return each([]byte(r.plan.options.Unnest[at-1]), top.node, false)
	}

	return r.follower.eachLeftover(top.child, nil, object, func(path []byte, n datum.Node, outspelt bool) error {
		for _, inner := range r.levels.all[at+1:] {
			if object := r.follower.objectIn(inner.top.node); object != datum.None && datum.Member(r.fill.tree, object, path) != datum.None {
				return nil
			}
		}
		return each(path, n, outspelt)
	})
}

// eachLeftover visits the members of an object that no column takes. It also looks into
// objects that only paths lead through, and joins the names there with dots.
func (f *follower) eachLeftover(o *object, prefix []byte, n datum.Node, each leftoverVisitor) error {
	f.match(o, n, false)
	o.visit = visit{f.epoch, n}
	return f.eachMember(n, false, func(m member) error {
		value, path := datum.Node(m.pos), m.name
		if len(prefix) > 0 {
			path = append(slices.Clip(prefix), m.name...)
		}

		known := o.choose(m.name, &f.folded).field
		switch {
		case known == nil || !o.has(known):
			return each(path, value, false)
		case known.node != value:
			return each(path, value, true)
		case len(known.ending) > 0 || known.unnested || known.child == nil:
			return nil
		}

		inner := f.objectIn(value)
		if inner == datum.None || f.isEntries(known, inner) {
			return nil
		}
		return f.eachLeftover(known.child, append(slices.Clip(path), '.'), inner, each)
	})
}

// RefusesUnknown reports whether a field that no column takes makes a dead letter.
func (p *Plan) RefusesUnknown() bool { return p.options.Unknown == RefuseUnknown }

// Growing reports whether a column can be added for a field that none takes.
func (p *Plan) Growing() bool { return p.options.Growing }
