package format

import (
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/table"
)

// Nullable lets a type show that its value is null, as far as ClickHouse allows that. A Tuple
// does so by having NULL in all its members.
func Nullable(typ string) string {
	t, err := column.Parse(typ, column.TimeOptions{})
	switch {
	case err != nil || t.Nullable:
		return typ
	case len(t.Names) > 0 && t.Kind == column.Tuple:
		var members []string
		for i, name := range t.Names {
			members = append(members, table.Identifier(name)+" "+Nullable(t.Elems[i].Name))
		}
		return "Tuple(" + strings.Join(members, ", ") + ")"
	case !t.Scalar():
		return typ
	case t.LowCardinality:
		return "LowCardinality(Nullable(" + t.String() + "))"
	}
	return "Nullable(" + typ + ")"
}

// Unnested lists the fields that rows have under unnest: those of each parent, and those of the element in place of its array.
func Unnested(fields []Field, path []string) []Field {
	if len(path) == 0 {
		return fields
	}

	var own, inner []Field
	for _, f := range fields {
		if strings.EqualFold(f.Name, path[0]) {
			inner = Unnested(elementFields(f), path[1:])
		} else {
			own = append(own, f)
		}
	}

	var all []Field
	for _, f := range own {
		if !slices.ContainsFunc(inner, func(other Field) bool { return strings.EqualFold(other.Name, f.Name) }) {
			all = append(all, f)
		}
	}
	return append(all, inner...)
}

// elementFields has nothing for elements whose fields are not declared.
func elementFields(array Field) (fields []Field) {
	t, err := column.Parse(array.Type, column.TimeOptions{})
	if err != nil {
		return nil
	}
	for t.Kind == column.Array {
		t = t.Elems[0]
	}

	if t.Scalar() {
		return []Field{{Name: array.Name, Type: t.Name}}
	}
	for i, name := range t.Names {
		fields = append(fields, Field{Name: name, Type: t.Elems[i].Name})
	}
	return fields
}
