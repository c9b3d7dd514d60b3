package e2e_test

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"chsink/internal/dev/testenv"
)

// shownDifferences limits the rows that a failure prints for each table.
const shownDifferences = 8

// rowsByKey has each row's values as quoted text, or NULL. A key that is there twice has two rows.
type rowsByKey map[string][][]string

// expectEqual compares a table with its source, value by value, and returns the number of rows.
func (m *mirror) expectEqual(table *sourceTable) int {
	m.Helper()
	want := m.parseRows(table, m.sql(table.selectFromSource()))
	if len(want) == 0 {
		m.Errorf("%s: the source has no rows to compare", table.name)
	}

	out, err := m.db.Try(table.selectFromCopy())
	if err != nil {
		m.Errorf("%s cannot be read: %.500v", table.name, err)
		return len(want)
	}

	differences := table.differences(want, m.parseRows(table, out))
	if len(differences) > 0 {
		shown := differences[:min(len(differences), shownDifferences)]
		m.Errorf("%s: %d row(s) differ; the source has %d:\n%s\n%s",
			table.name, len(differences), len(want), strings.Join(shown, "\n"), m.db.Query("SHOW CREATE TABLE "+table.name+" FORMAT TSVRaw"))
	}
	return len(want)
}

// selectFromSource gives each value's text in hex, which no client escapes.
func (t *sourceTable) selectFromSource() string {
	inHex := t.dialect.choose("encode(convert_to((%s)::text, 'UTF8'), 'hex')", "hex(CAST(%s AS char))")

	var values []string
	for _, c := range t.columns {
		values = append(values, fmt.Sprintf(inHex, fmt.Sprintf(cmp.Or(c.inSource, "%s"), c.name)))
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(values, ", "), t.name, cmp.Or(t.copied, "true"))
}

func (t *sourceTable) selectFromCopy() string {
	var values []string
	for _, c := range t.columns {
		values = append(values, fmt.Sprintf("ifNull(hex(toString(%s)), 'NULL')", fmt.Sprintf(cmp.Or(c.inCopy, "%s"), c.name)))
	}
	return fmt.Sprintf("SELECT %s FROM %s FINAL", strings.Join(values, ", "), t.name)
}

func (m *mirror) parseRows(table *sourceTable, out string) rowsByKey {
	rows := rowsByKey{}
	for line := range strings.Lines(out) {
		var row, key []string
		for i, field := range strings.Split(strings.TrimSuffix(line, "\n"), "\t") {
			column := table.columns[i]
			value := m.parseValue(column, field)

			row = append(row, value)
			if column.inKey {
				key = append(key, column.name+"="+value)
			}
		}

		name := strings.Join(key, " ")
		rows[name] = append(rows[name], row)
	}
	return rows
}

func (m *mirror) parseValue(column sourceColumn, field string) string {
	if field == "NULL" {
		return field
	}
	decoded, err := hex.DecodeString(field)
	testenv.Check(m, err)

	text := string(decoded)
	if column.normalize != nil {
		text = column.normalize(text)
	}
	return fmt.Sprintf("%q", text)
}

// differences has an entry for each key whose rows are not the same.
func (t *sourceTable) differences(source, copied rowsByKey) []string {
	all := maps.Clone(source)
	maps.Copy(all, copied)

	var found []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		want, got := source[key], copied[key]

		switch {
		case len(got) == 0:
			found = append(found, fmt.Sprintf("  %s is missing: %.40s", key, want))
		case len(want) == 0:
			found = append(found, fmt.Sprintf("  %s is not in the source: %.40s", key, got))
		case len(got) > 1:
			found = append(found, fmt.Sprintf("  %s is there %d times: %.40s", key, len(got), got))
		case !slices.Equal(want[0], got[0]):
			found = append(found, "  "+key+" differs:"+t.differingValues(want[0], got[0]))
		}
	}
	return found
}

func (t *sourceTable) differingValues(want, got []string) string {
	var text strings.Builder
	for i, c := range t.columns {
		if want[i] != got[i] {
			fmt.Fprintf(&text, "\n    %s is %s, and in the source %s", c.name, abbreviate(got[i]), abbreviate(want[i]))
		}
	}
	return text.String()
}

func abbreviate(value string) string {
	if len(value) <= 50 {
		return value
	}
	return fmt.Sprintf("%.40s… (%d bytes)", value, len(value))
}
