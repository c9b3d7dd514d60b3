package transcode

import (
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/source"
)

// router applies a mapping's filter and routes. It belongs to one Decoder.
type router struct {
	transcoder *Transcoder
	// scope has the filter first, and then the condition of each route.
	scope   *filter.Scope
	lookups []decode.Lookup // for each of its fields
	fields  []datum.Node
	takers  []bool

	message *source.Message
}

// newRouter returns nil if every record goes to the mapping's own table.
func newRouter(t *Transcoder, tree *datum.Tree, splitter *decode.Splitter) *router {
	if t.filter == nil && len(t.conditions) == 0 {
		return nil
	}
	expressions := append([]*filter.Expression{t.filter}, t.conditions...)
	r := &router{transcoder: t, scope: filter.NewScope(tree, expressions...), takers: make([]bool, len(t.targets)/t.familySize())}
	for _, name := range r.scope.Fields() {
		r.lookups = append(r.lookups, splitter.NewLookup(filter.PathOf(name)))
	}
	r.fields = make([]datum.Node, len(r.lookups))
	return r
}

// begin starts a message, or with nil lets go of the last.
func (r *router) begin(m *source.Message) {
	r.message = m
	r.scope.Begin(m, r.fields)
}

// needsFields reports whether the expressions name anything but metadata.
func (r *router) needsFields() bool { return len(r.lookups) > 0 }

// passes applies the filter alone, to the values of its fields.
func (r *router) passes(fields []datum.Node) (bool, error) {
	r.scope.Begin(r.message, fields)
	return r.scope.Holds(0)
}

// look finds the fields in the splitter's current scope. It returns how many nested values the conditions may have to read.
func (r *router) look(splitter *decode.Splitter, tree *datum.Tree) (nested int) {
	for i := range r.lookups {
		n := splitter.Find(&r.lookups[i])
		r.fields[i] = n
		if n != datum.None {
			nested += int(tree.End(n) - n - 1)
		}
		if n != datum.None && r.transcoder.signal != nil {
			nested += textSize(tree, n) / bytesForValue
		}
	}
	return nested
}

// bytesForValue is how much text a condition reads in about the time of one value.
const bytesForValue = 8

// textSize sums the texts in a value.
func textSize(tree *datum.Tree, n datum.Node) (size int) {
	for inner := n; inner < tree.End(n); inner++ {
		if tree.Kind(inner) == datum.Text {
			size += len(tree.Bytes(inner))
		}
	}
	return size
}

// route says for each family of tables whether it takes the record. The answer is valid until the next call.
func (r *router) route() ([]bool, error) {
	t := r.transcoder
	clear(r.takers)
	if t.filter != nil {
		if passes, err := r.scope.Holds(0); !passes {
			return r.takers, err
		}
	}

	for i := range t.conditions {
		holds, err := r.scope.Holds(1 + i)
		if err != nil {
			return nil, err
		}
		if !holds {
			continue
		}
		r.takers[t.routeFamilies[i]] = true
		if !t.options.Routes[i].Continue {
			return r.takers, nil
		}
	}
	r.takers[0] = true
	return r.takers, nil
}

// mayRoute is route for a record of which some fields are in doubt. It says which tables may take it.
func (r *router) mayRoute(isInDoubt func(field string) bool) []bool {
	t := r.transcoder
	mayTake := make([]bool, len(r.takers))
	if t.filter != nil && !r.scope.Outcomes(0, isInDoubt).MayHold {
		return mayTake
	}

	for i := range t.conditions {
		outcomes := r.scope.Outcomes(1+i, isInDoubt)
		mayTake[t.routeFamilies[i]] = mayTake[t.routeFamilies[i]] || outcomes.MayHold
		if !outcomes.MayFail && !t.options.Routes[i].Continue {
			return mayTake
		}
	}
	mayTake[0] = true
	return mayTake
}
