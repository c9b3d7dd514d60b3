package decode

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// variantOrder lists a Variant's members in the order in which they are tried: those that
// accept the fewest values first.
func variantOrder(t *column.Type) []int {
	order := make([]int, len(t.Elems))
	for i := range order {
		order[i] = i
	}

	rank := func(i int) int {
		member := t.Elems[i]
		if !member.Scalar() {
			return member.Generality() - math.MaxInt32 // ahead of String, which takes arrays too
		}
		return member.Generality()
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(rank(a), rank(b)) })
	return order
}

// affinity says how close a member of a Variant is to a value.
type affinity int

const (
	sameType affinity = iota // the one that the value's schema gives it
	sameKind
	otherKind
)

// variant appends a value to the first member that takes it. It tries the closest members first,
// so that "42" stays text and a double stays a float if they can.
func (f *filler) variant(t *target, n datum.Node) error {
	for wanted := sameType; wanted <= otherKind; wanted++ {
		for _, i := range t.order {
			member := t.elems[i]
			if f.affinityOf(member, n) != wanted {
				continue
			}

			row, before := member.b.Rows(), f.tally
			if err := f.put(member, n); err == nil && member.b.Rows() > row {
				t.b.Choose(i)
				return nil
			}
			member.b.Truncate(row)
			f.tally = before
		}
	}

	if f.isEmptyText(n) {
		t.b.Null()
		return nil
	}
	return f.mismatch(t, n)
}

func (f *filler) affinityOf(t *target, n datum.Node) affinity {
	tree, typ := f.tree, t.b.Type
	kind := tree.Kind(n)
	switch token := typ.Kind.Token(); {
	case token == column.AnyToken:
		return sameKind
	case kind == datum.Array && token == column.ArrayToken:
		if first := n + 1; first < tree.End(n) && tree.Kind(first) != datum.Null {
			return f.affinityOf(t.elems[0], first)
		}
		return sameKind
	case kind == datum.Array:
		return closeIf(token == column.TupleToken)
	case kind == datum.Object && token == column.TupleToken:
		return closeIf(!tree.IsMap(n) && f.knowsEveryKey(t, n))
	case kind == datum.Object:
		return closeIf(token == column.ObjectToken)
	}

	tree.Read(n, &f.scalar)
	return affinityOfScalar(typ, &f.scalar)
}

func closeIf(isSameKind bool) affinity {
	if isSameKind {
		return sameKind
	}
	return otherKind
}

func affinityOfScalar(t *column.Type, s *datum.Scalar) affinity {
	token := t.Kind.Token()
	switch s.Kind {
	case datum.Bool:
		return closeIf(token == column.BoolToken)
	case datum.Int, datum.Uint:
		if t.Kind.Integer() && t.Width() == int(s.Width) && (t.Kind == column.Uint) == (s.Kind == datum.Uint) {
			return sameType
		}
		return closeIf(token == column.NumberToken)
	case datum.Float32, datum.Float64:
		if t.Kind == column.Float && t.IsFloat64() == (s.Kind == datum.Float64) && t.Width() >= 4 {
			return sameType
		}
		return closeIf(t.Kind == column.Float && t.IsFloat64())
	case datum.Number, datum.Duration, datum.Unnamed:
		return closeIf(token == column.NumberToken)
	case datum.Instant:
		return closeIf(token == column.TimeToken || t.Kind.Textual())
	default:
	}

	if token == column.DateToken || token == column.TimeToken {
		// A Date would drop the time of day, and "12" is no time by its own kind.
		_, isDate, _, ok := column.GuessTime(s.Bytes, t.Zone())
		return closeIf(ok && (isDate || token == column.TimeToken))
	}
	if token == column.ClockToken {
		return closeIf(bytes.IndexByte(s.Bytes, ':') > 0)
	}
	return closeIf(token == column.TextToken)
}

// knowsEveryKey reports whether a Tuple has a member for each key of an object. If not, it would
// skip part of the value.
func (f *filler) knowsEveryKey(t *target, n datum.Node) bool {
	for member := n + 1; t.members != nil && member < f.tree.End(n); member = f.tree.End(member) {
		if !f.tree.IsHidden(member) && t.members.exact[string(f.tree.Key(n, member))] == nil {
			return false
		}
	}
	return t.members != nil
}
