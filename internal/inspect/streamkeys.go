package inspect

import (
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/table"
)

// streamKeys compares the columns of one table with the key of its change events.
type streamKeys struct {
	plan    *decode.Plan
	options *debezium.Options
	// fields are those of the events' key.
	fields []string
}

// steadiness says how a column's value can differ between the events of one key.
type steadiness int

const (
	// steady is the same in all of them.
	steady steadiness = iota
	// ofRow is a field of the row outside the key, which an update can change.
	ofRow
	// ofEvent describes the event and not its row.
	ofEvent
)

func (k streamKeys) hasField(name string) bool {
	return slices.ContainsFunc(k.fields, func(field string) bool { return strings.EqualFold(field, name) })
}

func (k streamKeys) steadinessOf(c decode.Column) steadiness {
	switch {
	case c.Meta == decode.MetaOffset || c.Meta == decode.MetaTimestamp || c.Meta == decode.MetaValue:
		return ofEvent
	case c.Meta != "" || c.Constant != nil:
		return steady
	case len(c.Paths) == 0:
		return ofRow // the unknown fields
	}

	path := decode.Path(c.Paths[0])
	if path.StartsAtKey() {
		return steady
	}
	if path.StartsAtMessage() {
		return k.steadinessInEnvelope(path[1:])
	}
	return k.steadinessOfField(c.Field())
}

func (k streamKeys) steadinessOfField(name string) steadiness {
	switch {
	case name == k.options.VersionColumn || name == k.options.DeletedColumn:
		return ofEvent
	case k.hasField(name):
		return steady
	}
	return ofRow
}

func (k streamKeys) steadinessInEnvelope(path []string) steadiness {
	namesOfOrigin := []string{"connector", "name", "db", "schema", "table", "collection", "keyspace"}
	if len(path) == 2 && path[0] == "source" && slices.Contains(namesOfOrigin, path[1]) {
		return steady
	}
	return ofEvent
}

// among returns those of the named columns that have a steadiness.
func (k streamKeys) among(names []string, wanted steadiness) (found []string) {
	for _, c := range k.plan.Columns {
		if slices.Contains(names, c.Name) && k.steadinessOf(c) == wanted {
			found = append(found, c.Name)
		}
	}
	return found
}

// takes reports whether a column has all of one field of the key.
func (k streamKeys) takes(c decode.Column, field string) bool {
	if len(c.Paths) == 0 {
		return c.Meta == decode.MetaKey
	}
	path := decode.Path(c.Paths[0])
	if path.StartsAtKey() {
		path = path[1:]
	}
	return len(path) == 0 || len(path) == 1 && strings.EqualFold(path[0], field)
}

// unsorted lists the fields of the key that no column of the sorting key takes.
func (k streamKeys) unsorted() []string {
	return slices.DeleteFunc(slices.Clone(k.fields), func(field string) bool {
		return slices.ContainsFunc(k.plan.Columns, func(c decode.Column) bool {
			return slices.Contains(k.plan.Table.Keys.Sorting, c.Name) && k.takes(c, field)
		})
	})
}

// orderBy is the clause that orders the table by the key alone. A field without a column stands under its own name.
func (k streamKeys) orderBy() string {
	var columns []string
	for _, field := range k.fields {
		name := field
		if at := slices.IndexFunc(k.plan.Columns, func(c decode.Column) bool { return k.takes(c, field) }); at >= 0 {
			name = k.plan.Columns[at].Name
		}
		if quoted := table.Identifier(name); !slices.Contains(columns, quoted) {
			columns = append(columns, quoted)
		}
	}

	if len(columns) == 1 {
		return "ORDER BY " + columns[0]
	}
	return "ORDER BY (" + strings.Join(columns, ", ") + ")"
}
