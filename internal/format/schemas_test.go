package format_test

import (
	"fmt"
	"strings"
	"testing"

	"chsink/internal/format"
	"chsink/internal/format/avro"
	"chsink/internal/format/protobuf"
	"chsink/internal/registry"
	"chsink/source"
)

// asJSON reads one message, and returns its record or the error.
func asJSON(reader format.Reader, message string) string {
	var out []byte
	err := reader.Each(&source.Message{Value: []byte(message)}, func(record format.Record) (err error) {
		_ = record.Fields() // it must come to an end, too
		out, err = jsonOf(record)
		return err
	})
	if err != nil {
		return err.Error()
	}
	return string(out)
}

func avroRecord(fields string) string {
	return `{"type":"record","name":"M","fields":[` + fields + `]}`
}

// TestLenientAvroAgreesWithJava, in internal/e2e, has the schemas that the Java library can write with.
func TestAvroSchemas(t *testing.T) {
	check := func(schema, message, want string, references ...registry.Reference) {
		t.Helper()
		compiled, err := avro.Compile(&registry.Source{Text: schema, References: references})
		got := fmt.Sprint(err)
		if err == nil {
			got = asJSON(&avro.Reader{Schema: compiled}, message)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", schema, got, want)
		}
	}
	enum := func(name, more, symbol string) string {
		return fmt.Sprintf(`{"type":"enum","name":%q,%s"symbols":[%q]}`, name, more, symbol)
	}

	check(avroRecord(`{"name":"größe","type":["string","null"],"default":null}`), "\x00\x02a", `{"größe":"a"}`)
	check("// a note\n"+avroRecord(`{"name":"a//b", /* "x" */ "type":"int","doc":"\"/*"}`), "\x02", `{"a//b":1}`)
	check(avroRecord(`{"name":"a","type":{"type":["null","int"]}},{"name":"b","type":[null,"int"]}`), "\x02\x02\x00", `{"a":1,"b":null}`)

	// An alias stands in for a name, but never hides one.
	aliased := `{"name":"b","type":` + enum("B", `"aliases":["A","Old"],`, "ofB") + `}`
	check(avroRecord(`{"name":"a","type":`+enum("A", "", "ofA")+`},`+aliased+`,{"name":"c","type":"A"},{"name":"d","type":"Old"}`),
		"\x00\x00\x00\x00", `{"a":"ofA","b":"ofB","c":"ofA","d":"ofB"}`)

	// A reference keeps its own meaning of a name that the schema defines anew.
	inner := registry.Reference{Name: "In", Text: `{"type":"record","name":"In","fields":[{"name":"a","type":` + enum("E", "", "inner") + `},{"name":"b","type":"E"}]}`}
	check(avroRecord(`{"name":"x","type":`+enum("E", "", "outer")+`},{"name":"y","type":"In"},{"name":"z","type":"E"}`),
		"\x00\x00\x00\x00", `{"x":"outer","y":{"a":"inner","b":"inner"},"z":"outer"}`, inner)

	check(`{"type":"record"`, "", "no JSON")
	check(avroRecord("")+"}", "", "no JSON")
	check(`"string"`, "", "must be a record")
	check(`{"type":"record","fields":[]}`, "", "has no name")
	check(`{"type":"record","name":"M"}`, "", "no list of fields")
	check(avroRecord(`{"name":"a"}`), "", "needs a name and a type")
	check(avroRecord(`{"name":"a","type":"Nowhere"}`), "", `field a: there is no type "Nowhere"`)
	check(avroRecord(`{"name":"a","type":"int"},{"name":"a","type":"int"}`), "", "two fields are named a")
	check(avroRecord(`{"name":"a","type":["null",["int"]]}`), "", "a union is a member of a union")
	check(avroRecord(`{"name":"a","type":{"type":"array"}}`), "", "has no items")
	check(avroRecord(`{"name":"a","type":{"type":"fixed","name":"F","size":-1}}`), "", "needs a size")
	check(avroRecord(`{"name":"a","type":{"type":"enum","name":"E","symbols":[1]}}`), "", "list of symbols")
	check(avroRecord(`{"name":"a","type":`+enum("E", "", "x")+`},{"name":"b","type":`+enum("E", "", "y")+`}`), "", "E is defined twice")
}

func FuzzAvroSchema(f *testing.F) {
	f.Add(avroRecord(`{"name":"a","type":["null","M",{"type":"map","values":{"type":"enum","name":"x.E","aliases":["G"],"symbols":["A"]}}]}, // note
		{"name":"b","type":{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":4,"scale":1}},{"name":"c","type":{"type":"array","items":"x.G"}}`),
		"\x00\x01\x02\x02\x00\x00")
	f.Fuzz(func(t *testing.T, schema, message string) {
		compiled, err := avro.Compile(&registry.Source{Text: schema})
		if err == nil && asJSON(&avro.Reader{Schema: compiled}, message) == "" {
			t.Error("a message gives neither a record nor an error")
		}
	})
}

func TestProtobufSchemasThatARegistryTakes(t *testing.T) {
	check := func(schema, message, want string, references ...registry.Reference) {
		t.Helper()
		if !strings.HasPrefix(schema, "syntax") && !strings.HasPrefix(schema, "edition") {
			schema = `syntax = "proto3"; ` + schema
		}
		compiled, err := protobuf.Compile(&registry.Source{Text: schema, References: references})
		got := fmt.Sprint(err)
		if err == nil {
			got = asJSON(must(protobuf.ReadersOf(compiled, "M"))(), message)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", schema, got, want)
		}
	}

	// Kafka Connect's converter writes these without an import.
	check(`import "confluent/type/decimal.proto"; message M { int32 a = 1 [(confluent.field_meta) = {params: [{value: "int16", key: "connect.type"}]}];
		confluent.type.Decimal d = 2 [(confluent.field_meta) = {params: [{value: "2", key: "scale"}]}]; }`, "\x08\x01\x12\x05\x0a\x01\x7b\x18\x02", `{"a":1,"d":1.23}`)
	check(`import "confluent/meta.proto"; option (confluent.file_meta).doc = "d"; message M { option (confluent.message_meta) = {rules: [{name: "r", expr: "true"}], later: 1};
		enum E { option (confluent.enum_meta).doc = "d"; A = 0 [(confluent.enum_value_meta).doc = "d"]; } E e = 1; confluent.Meta m = 2; }`,
		"\x12\x05\x22\x03\x0a\x01r", `"rules":[{"name":"r"`)
	check(`import "validate/validate.proto"; option php_generic_services = true; option (x.y) = 1; extend google.protobuf.FieldOptions { string own = 5000; }
		message M { oneof o { option (validate.required) = true; int32 a = 1 [(validate.rules).int32.gt = 0, deprecated = true]; } }
		service S { rpc Get (M) returns (Elsewhere) { option (google.api.http) = {get: "/"}; } }`, "\x08\x01", `{"a":1}`)

	check(`import "confluent/type/variant.proto"; message M { confluent.type.Variant v = 1; }`, "\x0a\x03\x12\x01a", `{"v":{"metadata":"","value":"a"}}`)
	for file, typ := range map[string]string{
		"calendar_period": "CalendarPeriod", "color": "Color", "date": "Date", "datetime": "DateTime", "dayofweek": "DayOfWeek", "decimal": "Decimal",
		"expr": "Expr", "fraction": "Fraction", "interval": "Interval", "latlng": "LatLng", "localized_text": "LocalizedText", "money": "Money", "month": "Month",
		"phone_number": "PhoneNumber", "postal_address": "PostalAddress", "quaternion": "Quaternion", "timeofday": "TimeOfDay",
	} {
		check(fmt.Sprintf(`import "google/type/%s.proto"; message M { repeated google.type.%s v = 1; }`, file, typ), "", `{"v":[]}`)
	}
	check(`import "google/type/dayofweek.proto"; message M { google.type.DayOfWeek v = 1; }`, "\x08\x02", `{"v":"TUESDAY"}`)

	// A serializer may register Google's files too.
	timestamp := registry.Reference{Name: "google/protobuf/timestamp.proto", Text: `syntax = "proto3"; package google.protobuf; message Timestamp { int64 seconds = 1; int32 nanos = 2; }`}
	check(`import "google/protobuf/timestamp.proto"; import "google/type/interval.proto"; message M { google.type.Interval v = 1; google.protobuf.Timestamp at = 2; }`,
		"\x0a\x04\x0a\x02\x08\x01", `{"v":{"start_time":"1970-01-01T00:00:01Z"}}`, timestamp)

	// protoc refuses these for the sake of generated code.
	check(`message M { enum A { NONE = 0; x = 1; X = 2; } enum B { NONE = 0; } A a = 1; B b = 2; }`, "\x08\x02", `{"a":"X","b":"NONE"}`)
	check(`syntax = "proto2"; enum A { NONE = 0; } enum B { X = 0; NONE = 1; M = 2; }
		message M { message In { optional B b = 1 [default = M]; } optional B b = 1 [default = NONE]; optional In in = 2; }`, "\x12\x00", `{"b":"NONE","in":{"b":"M"}}`)
	check(`edition = "2023"; enum A { NONE = 0; } enum B { X = 0; NONE = 1; } message M { B b = 1 [default = NONE]; A a = 2 [features.field_presence = IMPLICIT]; }`,
		"", `{"b":"NONE","a":"NONE"}`)
	check(`import "a.proto"; import "b.proto"; message M { p.A a = 1; p.B b = 2; }`, "", `{"a":"NONE","b":"NONE"}`,
		registry.Reference{Name: "a.proto", Text: `syntax = "proto3"; package p; enum A { NONE = 0; }`},
		registry.Reference{Name: "b.proto", Text: `syntax = "proto3"; package p; enum B { NONE = 0; }`})
	check(`message M { int32 user_id = 1; int32 userId = 2; map<string, int32> user_Id = 3; int32 c = 4 [json_name = "userId"]; }`, "\x08\x01\x10\x02",
		`{"user_id":1,"userId":2,"user_Id":{},"c":0}`)
	check(`import public "m.proto";`, "\x08\x01", `{"a":1}`, registry.Reference{Name: "m.proto", Text: `syntax = "proto3"; message M { int32 a = 1; }`})

	check(`import "gone.proto"; message M { Gone g = 1; }`, "", "unknown type Gone; the import gone.proto was not found")
	check(`import "m.proto";`, "", "m.proto imports itself", registry.Reference{Name: "m.proto", Text: `syntax = "proto3"; import "m.proto";`})
	check(`message M { int32 a = 1; int32 b = 1; }`, "", "the same tag")
	check(`message M { int32 a = 1; int32 a = 2; }`, "", "already defined")
	check(`syntax = "proto2"; enum A { X = 0; } message M { optional A a = 1 [default = Y]; }`, "", "no value named Y")
	check(`message M { int32 a; }`, "", "missing field tag")
	check(`message M { enum E {} E e = 1; }`, "", "at least one value")
}
