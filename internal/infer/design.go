package infer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"chsink/internal/table"
)

// Design is a table whose columns a format knows before it has seen a message.
type Design struct {
	Columns []table.Column
	// Indexes each have what follows the word INDEX.
	Indexes []string
	// OrderBy and PartitionBy are SQL. A mapping's own choices replace them.
	OrderBy, PartitionBy string
	// Lookup is nil unless the table has one.
	Lookup *Lookup
}

// Statements make a table. The first and the last are empty unless it has a lookup.
type Statements struct{ Lookup, Table, View string }

// InOrder lists those that are not empty.
func (s Statements) InOrder() []string {
	return slices.DeleteFunc([]string{s.Lookup, s.Table, s.View}, func(statement string) bool { return statement == "" })
}

// Statements writes all that makes the table.
func (d Design) Statements(name table.Name, storage Storage) (s Statements, err error) {
	s.Table, err = d.create(name, storage)
	if d.Lookup == nil || err != nil {
		return s, err
	}
	s.Lookup, err = d.Lookup.createTable(name, d.Columns, storage)
	s.View = d.Lookup.createView(name)
	return s, err
}

func (d Design) create(name table.Name, storage Storage) (string, error) {
	var lines []string
	for _, c := range d.Columns {
		lines = append(lines, c.SQL()+codecOf(c))
	}
	for _, index := range d.Indexes {
		lines = append(lines, "INDEX "+index)
	}

	key := sortingKey{sql: "(" + d.OrderBy + ")"}
	if len(storage.OrderBy) > 0 {
		var err error
		key, err = keyOf(name, d.Columns, storage.OrderBy)
		if err != nil {
			return "", err
		}
	}

	// With a day in each partition, dropping whole parts spares the rewriting of them.
	var settings string
	if storage.PartitionBy == "" {
		storage.PartitionBy = d.PartitionBy
		if storage.TTL != "" && !hasAction.MatchString(storage.TTL) {
			settings = ", ttl_only_drop_parts = 1"
		}
	}
	return storage.statement(name, lines, d.Columns, key) + settings, nil
}

func codecOf(c table.Column) string {
	if strings.HasPrefix(c.Type, "DateTime") {
		return " CODEC(Delta, ZSTD(1))"
	}
	return " CODEC(ZSTD(1))"
}

// Lookup is a small table that a materialized view fills from another.
type Lookup struct {
	// Suffix follows the other table's name.
	Suffix string
	Design
	// Query is that of the view, with %s for the other table.
	Query string
	// Time is the column that stands for the other table's SourceTime in a TTL.
	SourceTime, Time string
}

// Names are those of the lookup of a table, and of its view.
func (l *Lookup) Names(source table.Name) (lookup, view table.Name) {
	lookup = table.Name{Database: source.Database, Table: source.Table + l.Suffix}
	return lookup, table.Name{Database: lookup.Database, Table: lookup.Table + "_mv"}
}

// createTable writes the statement for the lookup of a table that has those columns and that storage.
func (l *Lookup) createTable(source table.Name, columns []table.Column, storage Storage) (string, error) {
	lookup, _ := l.Names(source)
	own := Storage{Engine: plainEngine(storage.Engine), InCloud: storage.InCloud}

	// A TTL that needs more than the time cannot be followed, and the lookup then keeps its rows.
	needsOther := func(c table.Column) bool {
		return c.Name != l.SourceTime && wordPattern(c.Name).MatchString(storage.TTL)
	}
	if !slices.ContainsFunc(columns, needsOther) {
		own.TTL = wordPattern(l.SourceTime).ReplaceAllLiteralString(storage.TTL, l.Time)
	}
	return l.create(lookup, own)
}

// createView writes the statement for the view.
func (l *Lookup) createView(source table.Name) string {
	lookup, view := l.Names(source)
	return fmt.Sprintf("CREATE MATERIALIZED VIEW IF NOT EXISTS %s TO %s AS\n%s", view.SQL(), lookup.SQL(), fmt.Sprintf(l.Query, source.SQL()))
}

func wordPattern(word string) *regexp.Regexp {
	return regexp.MustCompile(`\b` + regexp.QuoteMeta(word) + `\b`)
}

// replicatedEngine matches an engine with replicas, and the path and replica name that it may have.
var replicatedEngine = regexp.MustCompile(`^(Replicated|Shared)\w*(?:\s*\(\s*('[^']*'\s*,\s*'[^']*'))?`)

// HasFixedPath reports whether an engine names a path in Keeper that would be the same for two tables.
func HasFixedPath(engine string) bool {
	parts := replicatedEngine.FindStringSubmatch(engine)
	return parts != nil && parts[2] != "" && !strings.Contains(parts[2], "{table}") && !strings.Contains(parts[2], "{uuid}")
}

// plainEngine is a MergeTree that is replicated as another engine is, and that merges no rows.
func plainEngine(engine string) string {
	parts := replicatedEngine.FindStringSubmatch(engine)
	switch {
	case parts == nil:
		return ""
	case parts[2] == "":
		return parts[1] + "MergeTree"
	}
	return parts[1] + "MergeTree(" + parts[2] + ")"
}
