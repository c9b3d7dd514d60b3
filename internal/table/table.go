// Package table describes a ClickHouse table and quotes names for SQL.
package table

import (
	"slices"
	"strings"
)

// Name is a table's name in its database.
type Name struct {
	Database, Table string
}

// String is the name for people.
func (n Name) String() string { return n.Database + "." + n.Table }

// SQL is the name for statements.
func (n Name) SQL() string { return Identifier(n.Database) + "." + Identifier(n.Table) }

// Table is everything about a table that decides how a message becomes a row.
type Table struct {
	Name    Name
	Zone    string // the server's time zone
	Columns []Column
	// Keys are part of the table's version only if it Mirrors a change stream.
	Keys    Keys
	Mirrors bool
	// AllYears is a trait of the server, and no part of the table's version.
	AllYears AllYears
	// Missing marks a stand-in for a table that is yet to be created.
	Missing bool
	// Planned marks a table with columns that a preview has not really added.
	Planned bool
}

// AllYears says which of a server's types hold the years 0 to 9999, and not only 1900 to 2299.
type AllYears struct {
	Date32, DateTime64 bool
}

// Column is a row of system.columns.
type Column struct {
	Name       string
	Type       string
	Kind       string // empty, DEFAULT, EPHEMERAL, MATERIALIZED or ALIAS
	Expression string
	// Inferred says that sink has chosen the type from values, and nobody has changed it or its comment since.
	Inferred bool
	// SourceDefault says that the DEFAULT is that of a change stream's source. It is for rows that lack the field, and never stands for a NULL.
	SourceDefault bool
	// FromSource says that the column has a change stream's versions, and that those are positions in its source's log.
	FromSource bool
}

// SourceDefaultMark is the comment of a column with a SourceDefault. It is a stored format, of version 1.
const SourceDefaultMark = "chsink:1: default of the source"

// InferredMark starts the comment of an Inferred column, and its type follows. It is a stored format, of version 1.
const InferredMark = "chsink:1: inferred as "

// Column finds a column, or returns the zero Column.
func (t *Table) Column(name string) Column {
	for _, c := range t.Columns {
		if c.Name == name {
			return c
		}
	}
	return Column{}
}

// With returns a table in which a column has been replaced by another of its name.
func (t *Table) With(changed Column) *Table {
	other := *t
	other.Columns = slices.Clone(t.Columns)
	for i, c := range t.Columns {
		if c.Name == changed.Name {
			other.Columns[i] = changed
		}
	}
	return &other
}

// Computed reports whether only the server may fill the column.
func (c Column) Computed() bool { return c.Kind == "MATERIALIZED" || c.Kind == "ALIAS" }

// Equal reports whether both tables would make the same rows of a message.
func (t *Table) Equal(other *Table) bool {
	if t == other {
		return true
	}
	if (t.Mirrors || other.Mirrors) && !t.Keys.equal(other.Keys) {
		return false
	}
	return t.Name == other.Name && t.Zone == other.Zone && t.Missing == other.Missing && slices.Equal(t.Columns, other.Columns)
}

// Definition lists the columns for CREATE TABLE.
func (t *Table) Definition() string {
	var columns []string
	for _, c := range t.Columns {
		columns = append(columns, c.SQL())
	}
	return strings.Join(columns, ", ")
}

// SQL defines the column.
func (c Column) SQL() string {
	text := strings.TrimSpace(Identifier(c.Name) + " " + c.Type + " " + c.Kind + " " + c.Expression)
	switch {
	case c.FromSource:
		text += " COMMENT " + Literal(sourceMark)
	case c.Inferred:
		text += " COMMENT " + Literal(InferredMark+c.Type)
	case c.SourceDefault:
		text += " COMMENT " + Literal(SourceDefaultMark)
	}
	return text
}

// Identifier quotes a name.
func Identifier(name string) string { return quote(name, "`") }

// Literal quotes a string.
func Literal(text string) string { return quote(text, "'") }

func quote(text, mark string) string {
	return mark + strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), mark, `\`+mark) + mark
}
