package transcode

import (
	"fmt"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
)

// stream is a change stream into a table of these columns, the version and the flag.
func stream(columns string, rules ...decode.Rule) shape {
	options := Options{Debezium: &debezium.Options{VersionColumn: "_version", DeletedColumn: "_deleted"}, Columns: rules}
	options.Growth.MaxColumns = 100
	return shape{Options: options, columns: columns + "; _version UInt64; _deleted UInt8"}
}

// bothWays runs a check with fields that go straight to their columns, and with fields that go through the tree.
func (s shape) bothWays(check func(shape)) {
	check(s)
	s.Exclude = []decode.Path{{"nothing"}}
	check(s)
}

// update is an event. It has a schema if any fields are given.
func update(after string, fields ...string) string {
	payload := `{"op":"u","after":` + after + `}`
	if len(fields) == 0 {
		return payload
	}
	row := `{"type":"struct","field":"after","fields":[` + strings.Join(fields, ",") + `]}`
	return `{"schema":{"type":"struct","fields":[` + row + `]},"payload":` + payload + `}`
}

func decimalField(precision, scale int, more string) string {
	return fmt.Sprintf(`{"field":"v","type":"bytes","name":"org.apache.kafka.connect.data.Decimal",`+
		`"parameters":{"scale":"%d","connect.decimal.precision":"%d"}%s}`, scale, precision, more)
}

func TestAChangeIsRefusedWithTheAlterThatWouldTakeIt(t *testing.T) {
	const micros = `{"field":"v","type":"int64","name":"io.debezium.time.MicroTimestamp"}`
	for _, c := range []struct{ old, value, field, wider string }{
		{"String", "null", "", "Nullable(String)"},
		{"LowCardinality(String)", "null", "", "LowCardinality(Nullable(String))"},
		{"Int64", "null", `{"field":"v","type":"int32","optional":true}`, "Nullable(Int64)"},
		{"Date", "null", `{"field":"v","type":"int64","name":"io.debezium.time.Timestamp","optional":true}`, "Nullable(Date)"},
		{"Array(Int8)", "[300,null,70000]", "", "Array(Nullable(Int32))"},
		{"Map(String, Int8)", `{"a":null}`, "", "Map(String, Nullable(Int8))"},
		{"Tuple(a Int8)", `{"a":null}`, "", "Tuple(`a` Nullable(Int8))"},
		{"Int16", "70000", "", "Int32"},
		{"Nullable(Int16)", "70000", `{"field":"v","type":"int64"}`, "Nullable(Int64)"},
		{"Int32", `"soon"`, `{"field":"v","type":"string"}`, "String"},
		{"Int32", `"MDk="`, decimalField(20, 4, ""), "Decimal(20, 4)"},
		{"Decimal(10, 2)", `"MDk="`, decimalField(14, 4, ""), "Decimal(14, 4)"},
		{"Decimal(10, 2)", `"MDk="`, decimalField(10, 4, ""), "Decimal(12, 4)"},
		{"Decimal(10, 2)", `"1.234"`, `{"field":"v","type":"string"}`, "Decimal(38, 18)"},
		{"Decimal(10, 2)", "1.234", "", "Decimal(38, 18)"},
		{"Float32", "0.123456789012", `{"field":"v","type":"double"}`, "Float64"},
		{"Float32", "16777217", "", "Float64"},
		{"Float32", "1e-60", "", "Float64"},
		{"DateTime", "1700000000123", "", "DateTime64(3)"},
		{"DateTime('Asia/Tokyo')", "1700000000123000", micros, "DateTime64(6, 'Asia/Tokyo')"},
		{"DateTime64(3)", `"2024-01-01T00:00:00.1234Z"`, "", "DateTime64(6)"},
		{"Time64(3)", "1000001", `{"field":"v","type":"int64","name":"io.debezium.time.MicroTime"}`, "Time64(6)"},
		// No wider type holds these, or only text, which would hide what the value is.
		{"DateTime64(6)", `"2024-01-01T00:00:00.123456789Z"`, "", ""},
		{"Float64", "9007199254740993", "", ""},
		{"Decimal(10, 2)", `"MDk="`, "", ""},
		{"DateTime64(3)", `"infinity"`, "", ""},
	} {
		message := update(`{"v":` + c.value + `}`)
		if c.field != "" {
			message = update(`{"v":`+c.value+`}`, c.field)
		}

		stream("v " + c.old).bothWays(func(s shape) {
			got := outcome(s.decoder(t).DecodeAtOnce(s.messages(message)))
			_, alter, _ := strings.Cut(got, "; set schema.on_conflict: widen, or run: ALTER TABLE ")
			_, wider, _ := strings.Cut(strings.TrimSuffix(alter, "]"), " MODIFY COLUMN `v` ")
			if !strings.HasPrefix(got, "[column v: ") || wider != c.wider {
				t.Errorf("%s for %s: got %s, want %q", c.old, c.value, got, c.wider)
			}
			if got := strings.TrimPrefix(s.wideningsFor(t, message), "`v` "); got != c.wider {
				t.Errorf("%s for %s is widened to %q, want %q", c.old, c.value, got, c.wider)
			}
		})
	}
}

func TestAChangeThatLosesNothingIsTaken(t *testing.T) {
	for _, c := range [][3]string{
		{"Float32", "0.1", "0.1"}, {"Float32", "0.10000000149011612", "0.1"}, {"Float32", "1.23456792E8", "123456790"}, {"Float32", "-0.0", "-0"},
		{"Float64", "0.30000000000000004", "0.30000000000000004"}, {"Decimal(9, 2)", "1.2500", "1.25"},
		{"DateTime", "1700000000000", "'2023-11-14 22:13:20'"}, {"Date", `"2024-01-02T03:04:05.678Z"`, "'2024-01-02'"},
		{"Array(Int8)", "null", "[]"}, {"Map(String, Int8)", "null", "{}"}, {"Nullable(Int8)", "null", "NULL"}, {"String", `""`, "''"},
	} {
		stream("v " + c[0]).bothWays(func(s shape) { s.expect(t, update(`{"v":`+c[1]+`}`), c[2]+" 0 0") })
	}
}

func TestOneAlterNamesEveryColumn(t *testing.T) {
	stream("a String; b Int8").expect(t, update(`{"a":null,"b":300}`), "!MODIFY COLUMN `b` Int16, MODIFY COLUMN `a` Nullable(String)]")
}

func TestARefusedNullLeavesNoTrace(t *testing.T) {
	stream("id Int8; v String").bothWays(func(s shape) {
		content := s.decoder(t).DecodeAtOnce(s.messages(update(`{"v":null,"id":300}`), update(`{"id":1}`), update(`{"id":2,"v":null}`), update(`{"id":3}`)))
		if got := outcome(content); !strings.HasPrefix(got, "1 '' 1 0 | 3 '' 3 0[") {
			t.Errorf("got %s", got)
		}
	})
}

func TestColumnsOfTheMessageAreNotTheSources(t *testing.T) {
	s := stream("id Int8; at DateTime; note String", decode.Rule{Name: "at", Meta: decode.MetaTimestamp}, from("note", "$.note"))
	messages := s.messages(`{"op":"u","note":null,"after":{"id":1,"note":null}}`)
	messages[0].Timestamp = 1500
	if got := outcome(s.decoder(t).DecodeAtOnce(messages)); !strings.HasPrefix(got, "1 '1970-01-01 00:00:01' '' 0 0") {
		t.Errorf("got %s", got)
	}
}

func TestAvroChangesAreFollowedToo(t *testing.T) {
	s := stream("n Int16; f Float32; l Array(Int32)")
	s.Format, s.schema = "avro", `{"type":"record","name":"E","fields":[{"name":"op","type":"string"},{"name":"after","type":{"type":"record","name":"R","fields":[
		{"name":"n","type":["null","long"]},{"name":"f","type":"float"},{"name":"l","type":{"type":"array","items":["null","int"]}}]}}]}`
	const tenth = "\xcd\xcc\xcc\x3d"
	s.bothWays(func(s shape) {
		s.expect(t,
			"\x02u\x02\x02"+tenth+"\x00", "1 0.1 [] 0 0",
			"\x02u\x00"+tenth+"\x00", "!MODIFY COLUMN `n` Nullable(Int64)]",
			"\x02u\x02\x02"+tenth+"\x02\x00\x00", "!MODIFY COLUMN `l` Array(Nullable(Int32))]")
	})
}

func TestOtherMappingsStillRound(t *testing.T) {
	shape{columns: "s String; d Decimal(9, 1); f Float32; at DateTime"}.expect(t,
		`{"s":null,"d":1.26,"f":16777217,"at":1.5}`, "'' 1.3 16777216 '1970-01-01 00:00:01'")
}
