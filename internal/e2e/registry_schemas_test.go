package e2e_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"chsink/internal/datum"
	"chsink/internal/dev/testserver"
	"chsink/internal/format"
	"chsink/internal/format/avro"
	schemaregistry "chsink/internal/registry"
	"chsink/source"
)

// Avro's Java library writes each value, and parses its schema as Confluent's deserializer does.
func TestLenientAvroAgreesWithJava(t *testing.T) {
	r := newRig(t)
	record := func(head, fields string) string { return `{"type":"record",` + head + `,"fields":[` + fields + `]}` }
	field := func(rest string) string { return record(`"name":"M"`, `{"name":"v",`+rest+`}`) }
	enum := func(head, symbol string) string {
		return fmt.Sprintf(`{"type":"enum",%s,"symbols":[%q]}`, head, symbol)
	}
	fields := func(types ...string) string {
		for i, typ := range types {
			types[i] = fmt.Sprintf(`{"name":"%c","type":%s}`, 'a'+i, typ)
		}
		return record(`"name":"M","namespace":"n"`, strings.Join(types, ","))
	}

	cases := [][3]string{ // the schema, the value in Avro's JSON, and the record unless it is the same
		{field(`"type":["string","null"],"default":null`), `{"v":{"string":"a"}}`, `{"v":"a"}`},
		{field(`"type":["null","string"],"default":""`), `{"v":null}`},
		{field(`"type":"string","default":null`), `{"v":"a"}`},
		{field(`"type":"int","default":"none"`), `{"v":1}`},
		{field(`"type":"double","default":"NaN"`), `{"v":1.5}`},
		{field(`"type":"double","default":1e999`), `{"v":1.5}`},
		{field(`"type":{"type":"array","items":"int"},"default":{}`), `{"v":[1]}`},
		{field(`"type":"int","order":"DESCENDING","doc":7,"aliases":["a b"],"Type":"x","Name":"y"`), `{"v":1}`},
		{field(`/* a note */ "type":"int" // another` + "\n"), `{"v":1}`},
		{field(`"type":` + enum(`"name":"1-e"`, "in stock")), `{"v":"in stock"}`},
		{field(`"type":["null",{"type":"enum","name":"E","symbols":[]}]`), `{"v":null}`},
		{field(`"type":{"type":"bytes","logicalType":"decimal","precision":2,"scale":3}`), `{"v":"a"}`},
		{field(`"type":{"type":"bytes","logicalType":"decimal","precision":2}`), `{"v":"a"}`, `{"v":97}`},
		{record(`"name":"Value","namespace":"my-server.db.table"`, `{"name":"größe","type":"int"},{"name":"unit price","type":"int"},{"name":"1.$","type":"int"}`),
			`{"größe":1,"unit price":2,"1.$":3}`},
		{record(`"name":"my-server.2024.Value"`, `{"name":"v","type":["null","Value"]}`), `{"v":{"my-server.2024.Value":{"v":null}}}`, `{"v":{"v":null}}`},
		{fields(enum(`"name":"E","namespace":""`, "bare"), `"E"`), `{"a":"bare","b":"bare"}`},
		{fields(enum(`"name":"E","namespace":""`, "bare"), enum(`"name":"E"`, "own"), `"E"`), `{"a":"bare","b":"own","c":"own"}`},
		{fields(enum(`"name":"A"`, "ofA"), enum(`"name":"B","aliases":["A"]`, "ofB"), `"A"`), `{"a":"ofA","b":"ofB","c":"ofA"}`},
		{fields(`"Later"`, enum(`"name":"Later"`, "x")), `{"a":"x","b":"x"}`},
	}
	var encodings []testserver.Encoding
	for _, c := range cases {
		encodings = append(encodings, testserver.Encoding{Kind: "avro", Schema: c[0], Value: c[1]})
	}

	for i, message := range r.encode(encodings...) {
		text, want := cases[i][0], cmp.Or(cases[i][2], cases[i][1])
		schema, err := avro.Compile(&schemaregistry.Source{Text: text})
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}

		var got []byte
		err = (&avro.Reader{Schema: schema}).Each(&source.Message{Value: []byte(message)}, func(record format.Record) (err error) {
			var tree datum.Tree
			n, err := record.Append(&tree)
			if err == nil {
				got = tree.AppendJSON(nil, n)
			}
			return err
		})
		if err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}
