package main

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

func TestInitFindsRelativePathsInTheWorkingFolder(t *testing.T) {
	t.Chdir(filepath.Dir(writeFile(t, "password.txt", "s3cret")))
	out, err := sink(t, "init", "--topic", "orders", writeFile(t, "samples", `{"id": 1}`),
		"--source", "username: reader", "--source", "password_file: password.txt", "--source", "sasl: {mechanism: plain}")
	testenv.Check(t, err)
	expectText(t, out, "password_file: password.txt\n", "format: json\n")
}

func TestInitTriesTheMostDemandingFormatFirst(t *testing.T) {
	check := func(d draft, want string) {
		t.Helper()
		var got []string
		for _, c := range d.candidates() {
			got = append(got, strings.Join(append([]string{c.format.Name}, c.keys...), " "))
		}
		if strings.Join(got, " | ") != want {
			t.Errorf("%+v\n got: %s\nwant: %s", d, strings.Join(got, " | "), want)
		}
	}
	const avro = "avro envelope: debezium | avro"
	const texts = `json envelope: debezium | json | csv csv: {header: true} | csv csv: {header: true, delimiter: ";"} | tsv csv: {header: true} | raw`

	check(draft{}, texts)
	check(draft{registry: "http://localhost"}, avro+" | protobuf | "+texts)
	check(draft{sourceKeys: []string{"schema_registry: {}"}}, avro+" | protobuf | "+texts)
	check(draft{schemaFile: "order.avsc"}, avro+" | protobuf")
	check(draft{schemaFile: "order.proto"}, "protobuf")
	check(draft{schemaFile: "order.json"}, avro+" | protobuf")
	check(draft{format: "avro"}, avro)
	check(draft{format: "tsv", fields: []string{"a", "b"}}, `tsv csv: {fields: ["a", "b"]}`)
}

func TestInitFindsTheFormat(t *testing.T) {
	check := func(samples string, wanted ...string) {
		t.Helper()
		out, err := sink(t, "init", "--topic", "shop.orders", writeFile(t, "samples", samples))
		testenv.Check(t, err)
		expectText(t, out, wanted...)
	}
	check(`{"id": 1}`, "#   CREATE TABLE", `table: "shop_orders"`, "format: json\n    delivery: exactly_once\n")
	check("id,name\n1,tea\n", "format: csv\n    csv: {header: true}\n")
	check("id;name\n1;tea\n", `csv: {header: true, delimiter: ";"}`)
	check("id\tname\n1\ttea\n", "format: tsv\n")
	check("one line\nand another\n", "format: raw\n")
}

func TestInitFollowsTheDrivers(t *testing.T) {
	help, err := sink(t, "init", "--help")
	testenv.Check(t, err)

	for _, driver := range options().Drivers {
		out, err := sink(t, "init", "--topic", "orders", "--type", driver.Type, writeFile(t, "samples", `{"id": 1}`))
		testenv.Check(t, err)
		expectText(t, help, driver.Type)
		expectText(t, out, "type: "+driver.Type, driver.ExampleAddress)

		if _, isRecorder := driver.Prototype.(source.Recorder); isRecorder != strings.Contains(out, "exactly_once") {
			t.Errorf("%s is a Recorder: %v; got\n%s", driver.Type, isRecorder, out)
		}
	}
}

func TestInitPrintsOnlySQL(t *testing.T) {
	out, err := sink(t, "init", "--topic", "orders", "--sql", writeFile(t, "samples", `{"id": 1}`))
	if err != nil || !strings.HasPrefix(out, "CREATE TABLE") || strings.Contains(out, "mappings:") {
		t.Errorf("got %s, %v", out, err)
	}
}

func TestInitNamesTheFormats(t *testing.T) {
	const formats = "json, csv, tsv, avro, protobuf, otlp_proto, otlp_json or raw"
	_, err := sink(t, "init", "--topic", "orders", "--format", "xml", writeFile(t, "samples", "<a/>"))
	expectText(t, fmt.Sprint(err), `"xml" is not `+formats)

	help, err := sink(t, "init", "--help")
	testenv.Check(t, err)
	expectText(t, help, formats+", if it is not", "an .avsc or .proto file", "the fields of csv or tsv messages")
}

func TestInitFindsConnectsEnvelopeAmongPlainMessages(t *testing.T) {
	const wrapped = `{"schema":{"type":"struct","fields":[{"type":"int32","field":"id"},{"type":"string","field":"name"}]},"payload":{"id":1}}` + "\n"
	const plain = `{"id":4}` + "\n"
	check := func(samples string, wantsEnvelope bool) {
		t.Helper()
		out, err := sink(t, "init", "--topic", "orders", writeFile(t, "samples", samples))
		testenv.Check(t, err)
		if strings.Contains(out, "unnest") || strings.Contains(out, "envelope: connect") != wantsEnvelope {
			t.Errorf("want no unnest, and an envelope: %v; got\n%s", wantsEnvelope, out)
		}
	}
	check(strings.Repeat(wrapped, 20)+plain, true)
	check(strings.Repeat(wrapped, 3)+strings.Repeat(plain, 2), true)
	check(wrapped+strings.Repeat(plain, 2), false)
	check(`{"third":1,`+wrapped[1:], false)
}

func TestInitFindsAvroContainerFiles(t *testing.T) {
	const schema, sync = `{"type":"record","name":"r","fields":[{"name":"id","type":"int"}]}`, "0123456789abcdef"
	header := "Obj\x01\x02\x16avro.schema" + string(binary.AppendVarint(nil, int64(len(schema)))) + schema + "\x00" + sync
	samples := writeFile(t, "samples", header+"\x04\x04\x02\x04"+sync)

	check := func(flags []string, wanted ...string) {
		t.Helper()
		out, err := sink(t, append([]string{"init", "--topic", "orders", samples}, flags...)...)
		testenv.Check(t, err)
		expectText(t, out, wanted...)
	}
	check(nil, "Avro container files", "format: avro\n", `schema_file: "empty.avsc"`, "> empty.avsc\n", "`id` Int32")
	check([]string{"--format", "avro"}, "Avro container files", "`id` Int32")
	check([]string{"--format", "raw"}, "format: raw\n")
}
