package pipeline

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"chsink/internal/column"
	"chsink/internal/dev/testenv"
	"chsink/source"
)

// setsOneColumn reads messages like `name JSON`, and numbers its rows in the column id.
func setsOneColumn(table *Table) (HandleFunc, error) {
	id, err := table.Column("id")
	return func(m *source.Message, row *Row) error {
		name, values, _ := strings.Cut(string(m.Value), " ")
		c, err := table.Column(name)
		if err != nil {
			return err
		}
		for i, value := range strings.Split(values, " | ") {
			row.SetInt(id, 100*m.Offset+int64(i))
			row.SetJSON(c, []byte(value))
			row.Append()
		}
		return nil
	}, err
}

func numbered(values ...string) (messages []source.Message) {
	for i, value := range values {
		messages = append(messages, source.Message{Offset: int64(i), Value: []byte(value)})
	}
	return messages
}

func TestTryHandlerGivesRowsOrTheDeadLetter(t *testing.T) {
	messages := numbered(`n 1 | null`, `n 1 | 256`, `s "DEFAULT"`, `sum 1`, "a tombstone", "a damaged one")
	messages[4].Value = nil
	messages[5].Damage = errors.New("cut short")

	got, err := TryHandler(setsOneColumn, "id UInt16, n Nullable(UInt8) DEFAULT 7, s String DEFAULT 'none', sum UInt16 MATERIALIZED id + 1", messages...)
	testenv.Check(t, err)

	want := []Outcome{
		{Rows: []map[string]string{{"id": "0", "n": "1", "s": "DEFAULT"}, {"id": "1", "n": "NULL", "s": "DEFAULT"}}},
		{Column: "n", Reason: "256 is out of range for UInt8 (0 to 255)"},
		{Rows: []map[string]string{{"id": "200", "n": "DEFAULT", "s": "'DEFAULT'"}}},
		{Reason: `default.test has no column "sum" that can be inserted; valid here: id, n, s`},
		{},
		{Reason: "damaged: cut short"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got: %+v\nwant: %+v", got, want)
	}
}

func TestTryHandlerFailsBeforeTheFirstMessage(t *testing.T) {
	check := func(handler Handler, columns, want string) {
		t.Helper()
		if _, err := TryHandler(handler, columns); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", columns, err, want)
		}
	}
	check(nil, "id UInt8", "the handler is nil")
	check(setsOneColumn, "", "has no column that can be inserted")
	check(setsOneColumn, "id", "it needs a type")
	check(setsOneColumn, "ids UInt8", `handler: default.test has no column "id"`)
}

// storedSamples has types, and values for each in JSON, which become the rows of one message.
func storedSamples() [][2]string {
	var manyLabels []string
	for i := range 90 {
		manyLabels = append(manyLabels, fmt.Sprintf(`["a%d", "b%[1]d", "c%[1]d"]`, i))
	}
	return [][2]string{
		{"Int8", `-128 | "7" | true`},
		{"Int256", `-170141183460469231731687303715884105729`},
		{"UInt64", `18446744073709551615`},
		{"BFloat16", `1.5 | 3.14159`},
		{"Float32", `0.1 | 16777217 | 1e30`},
		{"Float64", `0.1 | -0.0 | 1e20 | 1e21 | 0.000001 | 1.5e-7 | "inf" | "-inf" | "nan"`},
		{"Decimal(9, 2)", `1.5 | -0.01 | 100`},
		{"Decimal(40, 0)", `1000`},
		{"Bool", `true | 0`},
		{"String", `"it's \\ \"é\"\n\t\r\b\f\u0000\u0001" | ""`},
		{"FixedString(3)", `"ab"`},
		{"Enum8('it\\'s' = -1, 'b' = 2)", `"b" | -1`},
		{"UUID", `"01234567-89AB-cdef-0011-223344556677"`},
		{"IPv4", `"200.0.0.1"`},
		{"IPv6", `"2001:db8:0::1" | "1.2.3.4"`},
		{"Date", `"2100-03-04"`},
		{"Date32", `"1960-03-04"`},
		{"DateTime", `"2025-03-04T05:06:07.9+02:00"`},
		{"DateTime('Asia/Kolkata')", `"2025-03-04T05:06:07Z" | "2025-03-04 05:06:07"`},
		{"DateTime64(3, 'America/New_York')", `"1960-07-04T05:06:07.0899Z" | 1741064767000`},
		{"DateTime64(0)", `1741064767`},
		{"Time", `"05:06:07" | "-100:00:01"`},
		{"Time64(3)", `"05:06:07.5"`},
		{"Nullable(String)", `"NULL" | null`},
		{"LowCardinality(Nullable(String))", `"a" | null | "" | "a"`},
		{"Array(LowCardinality(String))", strings.Join(manyLabels, " | ")},
		{"Array(Array(Nullable(UInt8)))", `[[1, null], []] | [] | [[3]]`},
		{"Map(LowCardinality(String), Array(Date))", `{"b": ["2025-03-04"], "a": []} | {}`},
		{"Tuple(a UInt8, b Tuple(String, Bool))", `{"b": ["x", true]} | {"a": 1}`},
		{"Ring", `[[1, 2.5], [3, 4]]`},
		{"SimpleAggregateFunction(sum, UInt64)", `3`},
		{"Variant(UInt8, String, Array(UInt8))", `7 | "x" | null | [1] | 8`},
		{"Dynamic", `-7 | null | 18446744073709551615 | 1.5 | true | "x" | "2025-03-04" | "2025-03-04 05:06:07" | "2025-03-04 05:06:07.5"`},
		{"Array(Dynamic)", `[[1, null], [1, "x", null, [2]], {"b": null, "a": [{"c": 1}]}, []]`},
		{"JSON", `{"a": {"b": "it's"}, "c": 1}`},
	}
}

func TestTryHandlerShowsWhatClickHouseStores(t *testing.T) {
	f := newFixture(t, "t")
	definitions := []string{"id UInt32"}
	var values []string
	kinds := map[column.Kind]bool{}
	for i, sample := range storedSamples() {
		typ, err := column.Parse(sample[0], column.TimeOptions{})
		testenv.Check(t, err)
		kinds[typ.Kind] = true
		definitions = append(definitions, fmt.Sprintf("c%d %s", i, sample[0]))
		values = append(values, fmt.Sprintf("c%d %s", i, sample[1]))
	}
	if len(kinds) != int(column.KindCount) {
		t.Errorf("the samples have only %d of %d kinds", len(kinds), column.KindCount)
	}
	columns := strings.Join(append(definitions, "n Nested(a UInt8, b String)"), ", ")
	values = append(values, "n.a [1, 2]")

	outcomes, err := TryHandler(setsOneColumn, columns, numbered(values...)...)
	testenv.Check(t, err)
	shown := map[string][]string{}
	for i, outcome := range outcomes {
		if outcome.Reason != "" {
			t.Fatalf("%s: %s", values[i], outcome.Reason)
		}
		for _, row := range outcome.Rows {
			for name, value := range row {
				shown[name] = append(shown[name], "("+value+")")
			}
		}
	}

	f.db.Query("CREATE TABLE t (" + columns + ") ENGINE = MergeTree ORDER BY id")
	f.options.Handlers = map[string]Handler{"t": setsOneColumn}
	f.broker.Produce("t", 0, values...)
	f.run("mappings: [{topic: t, table: t, batch: {interval: 50ms}}]")
	f.broker.AwaitNoLag("chsink", "t")

	f.db.Expect("SELECT count() FROM system.columns WHERE database = currentDatabase() AND table = 't'", strconv.Itoa(len(shown)))
	for name, rows := range shown {
		f.db.Expect("SELECT `"+name+"` FROM t ORDER BY id FORMAT Values", strings.Join(rows, ","))
	}
}

func TestFaultyHandlersAreErrors(t *testing.T) {
	for want, handler := range map[string]Handler{
		"panicked over the table: no such column": func(*Table) (HandleFunc, error) { panic("no such column") },
		"neither a HandleFunc nor an error":       func(*Table) (HandleFunc, error) { return nil, nil },
	} {
		if _, err := TryHandler(handler, "id UInt8"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}

	silent := func(*Table) (HandleFunc, error) {
		return func(*source.Message, *Row) error { return errors.New("") }, nil
	}
	got, err := TryHandler(silent, "id UInt8", numbered("1")...)
	if err != nil || got[0].Reason == "" {
		t.Errorf("an error without text gave %+v, %v", got, err)
	}
}
