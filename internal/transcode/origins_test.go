package transcode

import (
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/table"
)

// growthFor returns what a table needs for some messages. Without columns the table is missing.
func growthFor(t *testing.T, s shape, columns []table.Column, messages ...string) (Change, *Plans) {
	t.Helper()
	s.Growth.AddColumns, s.Growth.HasOrder = true, true
	transcoder := s.decoder(t).plans.transcoder

	tables := transcoder.MissingTables()
	if columns != nil {
		own := []table.Column{{Name: "_version", Type: "UInt64"}, {Name: "_deleted", Type: "UInt8"}}
		tables[0] = &table.Table{Name: tables[0].Name, Zone: "UTC", Columns: append(columns, own...)}
	}
	plans, err := transcoder.Compile(tables, []int{1})
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}

	changes := plans.Changes([]Content{decoder.DecodeAtOnce(s.messages(messages...))})
	if len(changes) == 0 {
		return Change{}, plans
	}
	return changes[0], plans
}

const idField = `{"field":"id","type":"int32"}`

func TestAnAddedColumnGetsTheDefaultThatCanBeTrusted(t *testing.T) {
	const zoned = `{"field":"v","type":"string","name":"io.debezium.time.ZonedTimestamp","default":`
	for _, c := range []struct{ field, value, expression, warning string }{
		{`{"field":"v","type":"int32","optional":true,"default":5}`, "null", "5", ""},
		{`{"field":"v","type":"int32","optional":true,"default":0}`, "1", "0", ""},
		{`{"field":"v","type":"int32","optional":true}`, "1", "", ""},
		{`{"field":"v","type":"boolean","default":false}`, "true", "", ""},
		{`{"field":"v","type":"string","default":"it's"}`, `"a"`, `'it\'s'`, ""},
		{decimalField(10, 2, `,"default":"AJY="`), `"AJY="`, "'1.5'", ""},
		{`{"field":"v","type":"int32","name":"io.debezium.time.Date","default":18263}`, "1", "'2020-01-02'", ""},
		{zoned + `"1970-01-01T00:00:00.000000Z"}`, `"2024-01-01T00:00:00Z"`, "", "such as now()"},
		{`{"field":"v","type":"int32","name":"io.debezium.time.Date","default":0}`, "1", "", "such as now()"},
		{`{"field":"v","type":"string","name":"io.debezium.data.Uuid","default":"` + zeroUUID + `"}`, `"` + zeroUUID + `"`, "", "such as now()"},
		{zoned + `"infinity"}`, `"2024-01-01T00:00:00Z"`, "", "does not fit"},
		{`{"field":"v","type":"int32","default":0}`, "1", "", "sequence"},
		{`{"field":"v","type":"int32"}`, "1", "", "has no default"},
		{"", "1", "", "no schema"},
	} {
		message := update(`{"id":1,"v":` + c.value + `}`)
		if c.field != "" {
			message = update(`{"id":1,"v":`+c.value+`}`, idField, c.field)
		}

		stream("id Int32").bothWays(func(s shape) {
			change, _ := growthFor(t, s, []table.Column{{Name: "id", Type: "Int32"}}, message)
			added, warnings := change.Columns[0], strings.Join(change.Warnings, "\n")
			if added.Expression != c.expression || added.SourceDefault != (c.expression != "") {
				t.Errorf("%s: got %s", c.field, added.SQL())
			}
			if !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
				t.Errorf("%s: got the warnings %q, want %q", c.field, warnings, c.warning)
			}
		})
	}
}

func TestACreatedTableHasTheDefaultsForEarlierEvents(t *testing.T) {
	const now = `{"field":"at","type":"int64","name":"io.debezium.time.Timestamp","default":0}`
	later := update(`{"id":2,"v":1,"at":5}`, idField, `{"field":"v","type":"int32","default":5}`, now)

	change, _ := growthFor(t, stream("id Int32"), nil, later)
	if got := change.Columns[1].SQL(); got != "`v` Int32 DEFAULT 5 COMMENT 'chsink:1: default of the source'" || len(change.Warnings) > 0 {
		t.Errorf("got %s and %q", got, change.Warnings)
	}

	change, _ = growthFor(t, stream("id Int32"), nil, update(`{"id":1}`, idField), later)
	if len(change.Warnings) != 1 || !strings.Contains(change.Warnings[0], `"at"`) {
		t.Errorf("got %q", change.Warnings)
	}
}

func TestOnlyAUsersDefaultStandsForNull(t *testing.T) {
	_, plans := growthFor(t, stream("id Int32"), []table.Column{
		{Name: "own", Type: "Int8", Kind: "DEFAULT", Expression: "1"},
		{Name: "n", Type: "Int8", Kind: "DEFAULT", Expression: "1", SourceDefault: true},
		{Name: "l", Type: "Array(Int8)", Kind: "DEFAULT", Expression: "[1]", SourceDefault: true},
	})
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}

	got := outcome(decoder.DecodeAtOnce(shape{}.messages(update(`{"own":null,"l":null}`), update(`{"own":2}`), update(`{"n":null}`))))
	if !strings.HasPrefix(got, "DEFAULT DEFAULT [] 0 0 | 2 DEFAULT DEFAULT 1 0[column n: it is null") {
		t.Errorf("got %s", got)
	}
}

func TestTextThatLooksLikeABinaryDecimalIsPointedOut(t *testing.T) {
	warns := func(s shape, values ...string) bool {
		var messages []string
		for _, value := range values {
			messages = append(messages, update(`{"v":`+value+`}`))
		}
		change, _ := growthFor(t, s, nil, messages...)
		return strings.Contains(strings.Join(change.Warnings, ""), "decimal.handling.mode=string")
	}

	s := stream("id Int32")
	for values, want := range map[string]bool{
		`"AJY="`: true, `null "AYaf" "Bxyz"`: true, `["AA==",null]`: true,
		`"paid" "Open" "2024" "DONE"`: false, `"AJY=" "hello"`: false, `"507f1f77bcf86cd799439011"`: false, `1`: false,
	} {
		if got := warns(s, strings.Fields(values)...); got != want {
			t.Errorf("%s: got %v", values, got)
		}
	}

	if warns(stream("id Int32", decode.Rule{Name: "v", Scale: new(2)}), `"AJY="`) {
		t.Error("a column with a scale is pointed out")
	}
	s.Debezium.Decimals = "text"
	if warns(s, `"AJY="`) {
		t.Error("a column is pointed out though decimals are text")
	}
}

func TestAnInferredNumberBecomesTextUnlessThatHidesADecimal(t *testing.T) {
	_, plans := growthFor(t, stream("id Int32"), []table.Column{{Name: "v", Type: "Nullable(Int64)", Inferred: true}})
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}

	for value, want := range map[string]bool{`"unknown"`: true, `"AJY="`: false} {
		got := outcome(decoder.DecodeAtOnce(shape{}.messages(update(`{"v":` + value + `}`))))
		if strings.HasSuffix(got, "MODIFY COLUMN `v` Nullable(String)]") != want {
			t.Errorf("%s: got %s", value, got)
		}
	}
}
