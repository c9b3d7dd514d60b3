package e2e_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// dialect is the kind of database that TestMirror copies.
type dialect string

const (
	postgres dialect = "postgres"
	mariaDB  dialect = "mariadb"
)

// choose returns the dialect's own of two spellings.
func (d dialect) choose(forPostgres, forMariaDB string) string {
	if d == postgres {
		return forPostgres
	}
	return forMariaDB
}

func (d dialect) quote(text string) string {
	if d == mariaDB {
		text = strings.ReplaceAll(text, `\`, `\\`)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// columnType is a type of the source database: how to make a value, and how to compare one.
type columnType struct {
	sql string
	// large says that values are often too long for PostgreSQL to keep in their row.
	large bool
	// random returns a value as SQL.
	random func(*rand.Rand) string
	// inSource and inCopy are expressions around a column's name that give the same text, after
	// normalize if there is one. Without an expression, the column's own text is taken.
	inSource, inCopy string
	normalize        func(string) string
}

// integerType has values over its whole range, so that no narrower type holds them.
func integerType(sql string, bits int) columnType {
	return columnType{sql: sql, random: func(r *rand.Rand) string {
		return fmt.Sprint(int64(r.Uint64()) >> (64 - bits))
	}}
}

// decimalType has values that use all its digits.
func decimalType(precision, scale int) columnType {
	digits := func(r *rand.Rand, count int) string {
		return fmt.Sprintf("%018d", r.Int64N(1e18))[:count]
	}

	return columnType{
		sql: fmt.Sprintf("decimal(%d, %d)", precision, scale),
		random: func(r *rand.Rand) string {
			return oneOf(r, "", "-") + digits(r, precision-scale) + "." + digits(r, scale)
		},
		normalize: withoutTrailingZeros,
	}
}

func withoutTrailingZeros(number string) string {
	if !strings.Contains(number, ".") {
		return number
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
}

func (d dialect) wordType(words ...string) columnType {
	return columnType{sql: "varchar(40)", random: func(r *rand.Rand) string {
		return d.quote(oneOf(r, words...))
	}}
}

func (d dialect) textType() columnType {
	return d.wordType("", "plain", "NULL", "12", "it's", `say "hi"`, `back\slash`, "two\nlines", "größe 寸法 🙂")
}

func (d dialect) booleanType() columnType {
	return columnType{
		sql:      "boolean",
		random:   func(r *rand.Rand) string { return oneOf(r, "true", "false") },
		inSource: d.choose("%s::int", "%s"),
		inCopy:   "toUInt8(%s)",
	}
}

func dateType() columnType {
	return columnType{sql: "date", random: func(r *rand.Rand) string {
		return randomTime(r).Format("'2006-01-02'")
	}}
}

func (d dialect) timestampType() columnType {
	return columnType{
		sql:      d.choose("timestamp(6)", "datetime(6)"),
		random:   func(r *rand.Rand) string { return randomTime(r).Format("'2006-01-02 15:04:05.000000'") },
		inSource: d.choose("to_char(%s, 'YYYY-MM-DD HH24:MI:SS.US')", "%s"),
	}
}

// randomTime lies between 1940 and 2100.
func randomTime(r *rand.Rand) time.Time {
	const year = 365 * 24 * time.Hour
	return time.Date(1940, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(r.Int64N(int64(160 * year))))
}

// largeType makes values from a format that takes a number of seven digits and a count of repeats.
// Three values in four are long, with the given count, and the others have one repeat.
func largeType(sql, format string, repeats int) columnType {
	return columnType{sql: sql, large: true, random: func(r *rand.Rand) string {
		return fmt.Sprintf(format, 1_000_000+r.IntN(9_000_000), oneOf(r, 1, repeats, repeats, repeats))
	}}
}

func largeTextType() columnType { return largeType("text", "repeat('%d ', %d)", 300) }

func (d dialect) largeBytesType() columnType {
	t := largeType(d.choose("bytea", "blob"), d.choose("decode(repeat('ff000%d', %d), 'hex')", "unhex(repeat('ff000%d', %d))"), 400)
	t.inSource = d.choose("upper(encode(%s, 'hex'))", "hex(%s)")
	t.inCopy = "hex(%s)"
	return t
}

func largeJSONType() columnType {
	t := largeType("jsonb", "jsonb_build_object('text', repeat('%d ', %d))", 300)
	t.normalize = compactJSON
	return t
}

func largeHstoreType() columnType {
	t := largeType("hstore", "hstore('text', repeat('%d ', %d))", 300)
	t.inSource = "hstore_to_json(%s)"
	t.normalize = compactJSON
	return t
}

// compactJSON leaves text that is no JSON as it is, for the comparison to show.
func compactJSON(text string) string {
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return text
	}

	compact, err := json.Marshal(value)
	if err != nil {
		return text
	}
	return string(compact)
}

// largeArrayType takes the format of an element, which has a place for seven digits.
func largeArrayType(element, format string, length int) columnType {
	t := largeType(element+"[]", "array_fill("+format+"::"+element+", ARRAY[%d])", length)
	t.inSource = "array_to_string(%s, ',')"
	t.inCopy = "arrayStringConcat(%s, ',')"
	return t
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// sourceColumn is a column of the source database, as it is declared now.
type sourceColumn struct {
	name string
	columnType
	inKey, nullable bool
	// byDefault is a constant, or empty.
	byDefault string
}

func (c sourceColumn) declaration() string {
	text := c.name + " " + c.sql
	if !c.nullable {
		text += " NOT NULL"
	}
	if c.byDefault != "" {
		text += " DEFAULT " + c.byDefault
	}
	return text
}

// value returns SQL for a value to store.
func (c sourceColumn) value(r *rand.Rand) string {
	switch {
	case c.nullable && r.IntN(5) == 0:
		return "NULL"
	case c.byDefault != "" && r.IntN(5) == 0:
		return "DEFAULT"
	}
	return c.random(r)
}

// ordinaryColumns are those that every table begins with. The first is the id.
func (d dialect) ordinaryColumns() []sourceColumn {
	return []sourceColumn{
		{name: "id", columnType: integerType("integer", 32), inKey: true},
		{name: "state", columnType: d.wordType("open", "paid", "closed")},
		{name: "qty", columnType: integerType("smallint", 16)},
		{name: "price", columnType: decimalType(8, 2)},
		{name: "label", columnType: d.textType()},
		{name: "note", columnType: d.textType(), nullable: true, byDefault: "'none'"},
		{name: "urgent", columnType: d.booleanType(), nullable: true},
		{name: "due", columnType: dateType()},
		{name: "seen", columnType: d.timestampType(), nullable: true},
	}
}

// furtherKeyColumns have values that Debezium spells differently in a key and in a header.
func (d dialect) furtherKeyColumns() []sourceColumn {
	return []sourceColumn{
		{name: "region", columnType: d.textType(), inKey: true},
		{name: "lot", columnType: decimalType(6, 2), inKey: true},
	}
}

// largeColumns have a type for each form of Debezium's placeholder. The arrays are
// never null, as an Array of ClickHouse cannot be.
func (d dialect) largeColumns() []sourceColumn {
	columns := []sourceColumn{
		{name: "body", columnType: largeTextType(), nullable: true},
		{name: "image", columnType: d.largeBytesType()},
	}
	if d != postgres {
		return columns
	}

	return append(columns,
		sourceColumn{name: "doc", columnType: largeJSONType(), nullable: true},
		sourceColumn{name: "attributes", columnType: largeHstoreType(), nullable: true},
		sourceColumn{name: "tags", columnType: largeArrayType("text", "'tag %d'", 150)},
		sourceColumn{name: "counts", columnType: largeArrayType("integer", "%d", 550)},
		sourceColumn{name: "owners", columnType: largeArrayType("uuid", "'a%d-0000-4000-8000-000000000000'", 140)},
	)
}
