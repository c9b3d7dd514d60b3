package decode

import "chsink/internal/datum"

// levels has, for one Rows, the fields that columns look for in each of the values that make a row.
type levels struct {
	// all has the record first and the element last. Without unnest those are one.
	all []*level
	key *level // nil unless a column takes something of the message's key

	columns []fieldColumn
	// pending has the rules without a column whose values no search for unknown fields would find.
	pending []fieldColumn
	wanted  columnSet // the columns that fillColumns visits
	// takesFields says that some column or rule takes a field of the record.
	takesFields bool
	// element serves a plan with an Outline.
	element elementWays
}

// level is one of those values.
type level struct {
	// top stands for the value itself, and its child has the value's fields.
	top field
	// wanted has the columns for which the value may have something.
	wanted columnSet
	// visit is the value that was last looked into.
	visit visit
	// unknown is the number of its own members that are unknown.
	unknown int

	// Under an Outline, columns has those that take something of this level. entry identifies the
	// parent that the last row had here, and filled has the columns to which that gave a value.
	columns, filled []*target
	entry           uint64
}

// visit identifies a value. Nodes are used again for each record, so epoch tells those apart.
type visit struct {
	epoch uint64
	node  datum.Node
}

// fieldColumn is a column that takes a field.
type fieldColumn struct {
	*target
	name string
	// direct is set if the column's field lies at the top of the record, and nothing else needs it.
	direct *field
	routes []route
	// named says that the configuration has an entry for the column, which so gets excluded fields too.
	named bool
	// takesKey says that its value comes from the message's key, and so does not show that a record is meant for the table.
	takesKey bool
	// listsKeys says that it takes the keys of its field.
	listsKeys bool
}

// route is an access, with the field of each step.
type route struct {
	level   *level
	path    []*field
	guessed bool
	lenient bool
}

func newLevel(path string) *level {
	return &level{top: field{finding: finding{node: datum.None}, uses: uses{child: newObject(path), index: -1}}}
}

func newLevels(p *Plan, columns []rowColumn) *levels {
	l := &levels{}
	for range p.depth() {
		own := newLevel("")
		own.top.silent = p.options.Outline != nil // none of its fields is unknown
		l.all = append(l.all, own)
	}
	for i, name := range p.options.Unnest {
		l.all[i].top.child.field(name).unnested = true
	}

	if p.options.Changes {
		l.root().field(Envelope).silent = true
	}

	for i, c := range p.Columns {
		if len(c.accesses) == 0 {
			continue
		}
		routes := l.addRoutes(c.accesses, len(l.columns))
		takesKey := c.accesses[len(c.accesses)-1].level == keyLevel
		l.columns = append(l.columns, fieldColumn{
			name: c.Name, target: columns[i].target, named: c.named, takesKey: takesKey, listsKeys: c.listsKeys, routes: routes,
		})
		l.takesFields = l.takesFields || !takesKey
		routes[0].level.columns = append(routes[0].level.columns, columns[i].target)
	}
	l.addPending(p)

	words := (len(l.columns) + 63) / 64
	l.wanted = make(columnSet, words)
	for _, own := range l.all {
		own.wanted = make(columnSet, words)
	}
	if l.key != nil {
		l.key.wanted = make(columnSet, words)
	}

	if !p.NeedsWholeRecord() {
		l.markDirect()
	}
	return l
}

// root has the fields of the record.
func (l *levels) root() *object { return l.all[0].top.child }

// addRoutes takes a negative column for a rule that has none yet.
func (l *levels) addRoutes(accesses []access, column int) (routes []route) {
	for _, a := range accesses {
		r := route{level: l.levelOf(a), guessed: a.guessed, lenient: a.lenient}
		at := &r.level.top
		for _, s := range a.steps {
			if column >= 0 {
				at.passing = append(at.passing, column)
			}
			at = at.within(s, a.guessed)
			r.path = append(r.path, at)
		}
		if column >= 0 {
			at.ending = append(at.ending, column)
		}
		at.doubtful = false
		routes = append(routes, r)
	}
	return routes
}

func (l *levels) levelOf(a access) *level {
	if a.level != keyLevel {
		return l.all[a.level]
	}
	if l.key == nil {
		l.key = newLevel(messageKey + ".")
		l.key.top.silent = true
	}
	return l.key
}

// addPending leads the way to the field of each pending rule, so that it is found among the leftovers.
func (l *levels) addPending(p *Plan) {
	for _, rule := range p.Pending {
		if rule.From.IsSpecial() {
			accesses := p.accessesOf([][]string{rule.From}, false)
			l.pending = append(l.pending, fieldColumn{name: rule.From.String(), named: true, routes: l.addRoutes(accesses, -1)})
			continue
		}
		for _, own := range l.all {
			for at, i := &own.top, 0; i < len(rule.From)-1; i++ {
				at = at.within(step{name: rule.From[i], index: -1}, false)
				at.inside()
			}
		}
	}
}

// markDirect lets a field that nothing else needs be read where it stands.
func (l *levels) markDirect() {
	for i := range l.columns {
		c := &l.columns[i]
		first := c.routes[0]
		isOnly := len(c.routes) == 1 || c.routes[1].guessed
		if !isOnly || len(first.path) != 1 {
			continue
		}

		// No guessed path leads through a field that a scalar column takes.
		f := first.path[0]
		isLeaf := f.child == nil && f.items == nil || !f.asked && c.b.Type.Scalar()
		if isLeaf && len(f.ending) == 1 {
			f.target = c.target
			c.direct = f
		}
	}
}

// within returns the field of the next step, adding it if need be.
func (f *field) within(s step, guessed bool) *field {
	f.asked = f.asked || !guessed
	if s.index >= 0 {
		for _, item := range f.items {
			if item.index == s.index {
				return item
			}
		}
		f.items = append(f.items, &field{name: f.name + s.name, uses: uses{index: s.index, silent: true}})
		return f.items[len(f.items)-1]
	}

	o := f.inside()
	isNew := o.exact[s.name] == nil
	next := o.field(s.name)
	next.silent = next.silent || f.silent
	next.doubtful = guessed && (isNew || next.doubtful)
	return next
}

func (f *field) inside() *object {
	if f.child == nil {
		f.child = newObject(f.prefix + f.name + ".")
	}
	return f.child
}

// columnSet has one bit for each of the columns of some levels.
type columnSet []uint64

func (s columnSet) add(columns []int) {
	for _, i := range columns {
		s[i>>6] |= 1 << (i & 63)
	}
}

func (s columnSet) remove(other columnSet) {
	for i, word := range other {
		s[i] &^= word
	}
}

func (s columnSet) join(other columnSet) {
	for i, word := range other {
		s[i] |= word
	}
}
