package debezium

import (
	"bytes"
	"regexp"
	"slices"

	"chsink/internal/datum"
	"chsink/internal/format"
)

// zeroText matches the zeros of the types that come as text: a string, JSON, a binary decimal, a number, a UUID, and times.
var zeroText = regexp.MustCompile(`^(|\{\}|AA==|0(\.0*)?|[0.:Z+-]{8,}|1970-01-01(T[0.:]*Z?)?|P0Y0M0DT0H0M0S)$`)

// Fillers lists the fields of the current event's before that may not be the row's own.
//
// Unless a table's replica identity is FULL, PostgreSQL's connector fills all but the key with null,
// the column's default, or its type's zero. Nothing in the event says whether it has done so.
func (r *Reader) Fillers(tree *datum.Tree, old datum.Node) (names []string) {
	if r.message.Value != nil && !r.Source.MayOmitValues() {
		return nil
	}

	declared := r.row.Fields()
	for name, value := range tree.Members(old) {
		isDefault := func(f format.Field) bool {
			// A value with a second reading is spelt otherwise than its default, and so may always be that.
			return f.Default != "" && f.Name == string(name) && (tree.HasAlias(value) || f.Default == string(tree.AppendJSON(nil, value)))
		}
		if isZero(tree, value) || slices.ContainsFunc(declared, isDefault) {
			names = append(names, string(name))
		}
	}
	return names
}

// HidesFillers reports whether any field of a delete's row may be made up, as no schema has the defaults.
func (r *Reader) HidesFillers() bool {
	return r.kind == Delete && r.Source.MayOmitValues() && !r.HasSchema()
}

// isZero is also true of an array or an object that has only zeros.
func isZero(tree *datum.Tree, value datum.Node) bool {
	var scalar datum.Scalar
	for n := value; n < tree.End(value); n++ {
		if tree.Kind(n) >= datum.Array {
			continue
		}
		tree.Read(n, &scalar)
		if !isZeroScalar(&scalar) {
			return false
		}
	}
	return true
}

func isZeroScalar(s *datum.Scalar) bool {
	switch s.Kind {
	case datum.Null:
		return true
	case datum.Float32, datum.Float64:
		return s.Float == 0
	case datum.Text, datum.Number:
		return zeroText.Match(s.Bytes)
	case datum.Binary:
		return len(bytes.Trim(s.Bytes, "\x00")) == 0
	default:
		return s.Int == 0
	}
}
