package infer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"chsink/internal/cluster"
	"chsink/internal/table"
)

// Storage is what a mapping says about a table that it creates.
type Storage struct {
	// Engine is MergeTree if it is empty.
	Engine string
	// OrderBy, if set, replaces the key that the messages suggest.
	OrderBy []string
	// PartitionBy and TTL are SQL, or empty.
	PartitionBy, TTL string
	// InCloud says that the server makes every engine a shared one.
	InCloud bool
}

// windowSettings give a table the deduplication window that suits its engine.
func (s Storage) windowSettings() string {
	replicated := s.InCloud || strings.HasPrefix(s.Engine, "Replicated") || strings.HasPrefix(s.Engine, "Shared")
	settings := fmt.Sprintf("%s = %d", cluster.WindowSetting(replicated), cluster.AdvisedWindow)
	if replicated {
		settings += fmt.Sprintf(", %s = %d", cluster.WindowTimeSetting, int(cluster.AdvisedWindowTime.Seconds()))
	}
	return settings
}

// Create writes the statement for a mapping's new table. Without a key it is ordered by
// its first time, if it has one.
func Create(name table.Name, columns []table.Column, key []string, storage Storage) (string, error) {
	if len(storage.OrderBy) > 0 {
		key = storage.OrderBy
	}
	if len(key) == 0 {
		if at := slices.IndexFunc(columns, holdsTime); at >= 0 {
			key = []string{columns[at].Name}
		}
	}

	sorting, err := keyOf(name, columns, key)
	if err != nil {
		return "", err
	}
	return storage.statement(name, definitionsOf(columns), columns, sorting), nil
}

// CreateUnordered writes a statement that no server takes until a person has named its sorting key.
func CreateUnordered(name table.Name, columns []table.Column, storage Storage) string {
	return storage.statement(name, definitionsOf(columns), columns, sortingKey{sql: "<the columns of the source's primary key>", isNullable: true})
}

func definitionsOf(columns []table.Column) (lines []string) {
	for _, c := range columns {
		lines = append(lines, c.SQL())
	}
	return lines
}

// sortingKey is what follows ORDER BY.
type sortingKey struct {
	sql        string
	isNullable bool
}

// keyOf orders a table by the columns of those names.
func keyOf(name table.Name, columns []table.Column, names []string) (key sortingKey, err error) {
	var order []string
	for _, wanted := range names {
		at := slices.IndexFunc(columns, func(c table.Column) bool { return c.Name == wanted })
		if at < 0 {
			return key, fmt.Errorf("%s is to be ordered by %q, but the messages have no value for that", name, wanted)
		}
		order = append(order, table.Identifier(wanted))
		key.isNullable = key.isNullable || strings.Contains(columns[at].Type, "Nullable")
	}

	key.sql = strings.Join(order, ", ")
	if len(order) != 1 {
		key.sql = "tuple(" + key.sql + ")"
	}
	return key, nil
}

// statement writes a CREATE TABLE that ends in its settings. The lines define the columns, and any indexes.
func (s Storage) statement(name table.Name, lines []string, columns []table.Column, key sortingKey) string {
	settings := s.windowSettings()
	if key.isNullable || usesColumn(s.PartitionBy, columns, "Nullable") {
		settings += ", allow_nullable_key = 1"
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (\n  %s\n) ENGINE = %s\nORDER BY %s%s\nSETTINGS %s",
		name.SQL(), strings.Join(lines, ",\n  "), cmp.Or(s.Engine, "MergeTree"), key.sql, s.clauses(columns), settings)
}

// hasAction matches a TTL that says more than when a row expires.
var hasAction = regexp.MustCompile(`(?i)\s(DELETE|RECOMPRESS|TO\s+(DISK|VOLUME)|GROUP\s+BY|WHERE)\b`)

// clauses writes those for the partitions and the TTL.
func (s Storage) clauses(columns []table.Column) (text string) {
	if s.PartitionBy != "" {
		text += "\nPARTITION BY " + s.PartitionBy
	}

	// A TTL cannot be NULL, nor on most servers a DateTime64. A row with no time, or one outside DateTime's range, is kept.
	needsCast := usesColumn(s.TTL, columns, "Nullable") || usesColumn(s.TTL, columns, "DateTime64") || usesColumn(s.TTL, columns, "Date32")
	switch {
	case needsCast && !hasAction.MatchString(s.TTL):
		text += "\nTTL accurateCastOrDefault(" + s.TTL + ", 'DateTime', toDateTime(4294967295))"
	case s.TTL != "":
		text += "\nTTL " + s.TTL
	}
	return text
}

// usesColumn reports whether an expression may name a column whose type has that word in it.
func usesColumn(expression string, columns []table.Column, word string) bool {
	return slices.ContainsFunc(columns, func(c table.Column) bool {
		return strings.Contains(c.Type, word) && strings.Contains(expression, c.Name)
	})
}

func holdsTime(c table.Column) bool {
	return strings.HasPrefix(strings.TrimPrefix(c.Type, "Nullable("), "DateTime")
}
