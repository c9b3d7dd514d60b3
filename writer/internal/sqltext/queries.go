package sqltext

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/table"
)

// This file writes the parts of queries that compute what a table or a view would make of rows.

// UnusedPrefix is a start for names, which no column of the table has.
func UnusedPrefix(t *table.Table) string {
	prefix := "_in"
	for slices.ContainsFunc(t.Columns, func(c table.Column) bool { return strings.HasPrefix(c.Name, prefix) }) {
		prefix += "_"
	}
	return prefix
}

// DefaultOf is what the server would compute for a column that is not given, spelled for a query
// that has t's columns as aliases.
func DefaultOf(t *table.Table, c table.Column) string {
	if c.Expression == "" {
		return fmt.Sprintf("defaultValueOfTypeName(%s)", table.Literal(c.Type))
	}
	return fmt.Sprintf("CAST(%s, %s)", OverAliases(c.Expression, t), table.Literal(c.Type))
}

// ColumnsIn lists the columns of t that an expression names, each once.
func ColumnsIn(expression string, t *table.Table) (names []string) {
	tokens := tokenize(expression)
	for i, token := range tokens {
		name := strings.Join(nameParts(token), ".")
		_, isColumn := columnOf(t, name)
		isCall := i+1 < len(tokens) && tokens[i+1] == "("
		if isColumn && !isCall && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// InsertedBehind lists the columns that an insert fills and that may decide the values of the named ones.
func InsertedBehind(names []string, t *table.Table) (inserted []string) {
	reached := slices.Clone(names)
	for i := 0; i < len(reached); i++ {
		c := t.Column(reached[i])
		if !c.Computed() {
			inserted = append(inserted, c.Name)
		}
		for _, input := range ColumnsIn(c.Expression, t) {
			if !slices.Contains(reached, input) {
				reached = append(reached, input)
			}
		}
	}
	return inserted
}

// QueryOver is a view's query, with a subquery in the place of the table that feeds the view.
func (d *Definition) QueryOver(source table.Name, subquery string) string {
	query := pieceOf(d.Query)
	alias := table.Identifier(source.Table)

	var rewritten strings.Builder
	copied := 0
	for i, span := range query.tokens {
		parts := nameParts(query.token(i))
		if len(parts) < 2 || parts[0] != source.Database || parts[1] != source.Table {
			continue
		}

		// The name is that of a column if it has more parts, or stands where no table can.
		var replacement string
		switch hasAlias := i+1 < len(query.tokens) && query.token(i+1) == "AS"; {
		case len(parts) > 2:
			replacement = alias + "." + quoteParts(parts[2:])
		case i == 0 || !slices.Contains([]string{"FROM", "JOIN"}, query.token(i-1)):
			continue
		case hasAlias:
			replacement = "(" + subquery + ")"
		default:
			replacement = "(" + subquery + ") AS " + alias
		}
		rewritten.WriteString(d.Query[copied:span[0]] + replacement)
		copied = span[1]
	}
	return rewritten.String() + d.Query[copied:]
}

// Reads reports whether a view's query names a table.
func (d *Definition) Reads(name table.Name) bool {
	return slices.ContainsFunc(tokenize(d.Query), func(token string) bool { return TableName(token) == name })
}

// NestedConstraints has the given columns of each Nested structure be equally long.
func NestedConstraints(t *table.Table, given []string) (constraints []Constraint) {
	firstOf := map[string]string{}
	for _, c := range t.Columns {
		structure, _, isNested := strings.Cut(c.Name, ".")
		if !isNested || !strings.HasPrefix(c.Type, "Array(") || !slices.Contains(given, c.Name) {
			continue
		}

		if first, found := firstOf[structure]; found {
			equal := fmt.Sprintf("length(%s) = length(%s)", table.Identifier(first), table.Identifier(c.Name))
			constraints = append(constraints, Constraint{Subject: "The rule for Nested columns", Expression: equal})
		} else {
			firstOf[structure] = c.Name
		}
	}
	return constraints
}

func quoteParts(parts []string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = table.Identifier(part)
	}
	return strings.Join(quoted, ".")
}

// Outputs lists the columns of a view that its query gives. A view that was created with a list
// of columns can have others, which get their defaults.
func (d *Definition) Outputs(view, source *table.Table) (names []string) {
	tokens := tokenize(d.Query)
	named := map[string]bool{}
	selectsAll := false
	for i, token := range tokens {
		parts := nameParts(token)
		for from := range parts {
			named[strings.Join(parts[from:], ".")] = true
		}
		isAsterisk := token == "*" && i > 0 && slices.Contains([]string{"SELECT", "DISTINCT", ",", "."}, tokens[i-1])
		selectsAll = selectsAll || isAsterisk || token == "COLUMNS"
	}

	for _, c := range view.Columns {
		_, inSource := columnOf(source, c.Name)
		if named[c.Name] || selectsAll && (inSource || c.Kind == "") {
			names = append(names, c.Name)
		}
	}
	return names
}
