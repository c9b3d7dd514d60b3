//go:build brokers

package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

// apicurioForm is one way to set a producer up, and the keys of schema_registry that go with it.
type apicurioForm struct{ version, settings, api, keys string }

func apicurioForms() []apicurioForm {
	const two, three = testserver.ApicurioSerializers2, testserver.ApicurioSerializers3
	const own, compatible, inBody = "registry/v2", "ccompat/v6", "headers.enabled=false"
	return []apicurioForm{
		{two, "", own, ""},
		{two, "", compatible, ""},
		{two, "use-id=contentId", own, ""},
		{two, inBody, own, ""},
		{two, inBody, compatible, ""},
		{two, inBody + " use-id=contentId", own, "use_id: content_id"},
		{two, inBody + " as-confluent=true", own, ""},
		{two, inBody + " as-confluent=true use-id=contentId", compatible, ""},
		{three, "", own, "use_id: content_id"},
		{three, "", compatible, ""},
		{three, "use-id=globalId", compatible, "use_id: global_id"},
		{three, "headers.enabled=true", own, ""},
		{three, "serde.send-indexes=true", own, "use_id: content_id"},
		{three, "serde.send-indexes=true serde.send-type-ref=false", compatible, ""},
	}
}

// apicurioValues has a row in each format, with schemas that no other id has and that refer to another.
func apicurioValues(id int, topic, settings string) []testserver.Serialization {
	const place = `{"type":"record","name":"Place","namespace":"geo","fields":[{"name":"city","type":"string"}]}`
	avro := testserver.Encoding{
		Kind: "avro", Value: fmt.Sprintf(`{"id":%d,"geo":{"city":"avro"},"f%[1]d":1}`, id),
		Schema: fmt.Sprintf(`{"type":"record","name":"M","fields":[{"name":"id","type":"int"},{"name":"geo","type":%s},{"name":"f%d","type":"int"}]}`, place, id),
	}
	protobuf := testserver.Encoding{
		Kind: "protobuf", Value: fmt.Sprintf(`id: %d geo {city: "protobuf"}`, id),
		Schema:  fmt.Sprintf(`syntax = "proto3"; package shop; import "place.proto"; message A { int32 a = 1; } message M { int32 id = %d; geo.Place geo = 1; }`, id+2),
		Imports: fstest.MapFS{"place.proto": {Data: []byte(`syntax = "proto3"; package geo; message Place { string city = 1; }`)}},
	}

	all := strings.Fields(settings)
	return []testserver.Serialization{{Encoding: avro, Topic: topic + "avro", Settings: all}, {Encoding: protobuf, Topic: topic + "protobuf", Settings: all}}
}

func TestDeployedApicurio(t *testing.T) {
	r := newRig(t)
	server, err := testserver.StartApicurio(t.Context(), t.TempDir())
	testenv.Check(t, err)
	t.Cleanup(func() { server.Stop(syscall.SIGKILL) })

	// One text under several artifacts sets the global ids apart from the content ids.
	values := map[string][]testserver.Serialization{}
	for i := range 3 {
		values[testserver.ApicurioSerializers2] = append(values[testserver.ApicurioSerializers2], apicurioValues(99, fmt.Sprint("unread", i), "")[0])
	}

	var sources, mappings, want []string
	for id, form := range apicurioForms() {
		name := fmt.Sprintf("%s_%d", r.name, id)
		values[form.version] = append(values[form.version], apicurioValues(id, name, form.settings)...)

		sources = append(sources, fmt.Sprintf("%s: {brokers: [%s], group: %[1]s, schema_registry: {url: '%[3]s/apis/%s', %s}}", name, r.brokers, server.URL, form.api, form.keys))
		for _, format := range []string{"avro", "protobuf"} {
			r.broker.CreateTopics(1, nil, name+format)
			mappings = append(mappings, fmt.Sprintf("{source: %s, topic: %[1]s%s, format: %[2]s, table: t, delivery: exactly_once, columns: [{name: city, from: geo.city}]}", name, format))
			want = append(want, fmt.Sprintf("%d\t%s", id, format))
		}
	}

	for _, version := range []string{testserver.ApicurioSerializers2, testserver.ApicurioSerializers3} {
		records, err := server.Serialize(t.Context(), version, values[version]...)
		testenv.Check(t, err)
		r.broker.Send(slices.DeleteFunc(records, func(record *kgo.Record) bool { return strings.HasPrefix(record.Topic, "unread") })...)
	}

	// Ids that the registry lacks, through each of its APIs.
	r.broker.Produce(r.name+"_0avro", 0, "\x00\x00\x00\x00\x00\x00\x00\x10\x00")
	r.broker.Produce(r.name+"_1avro", 0, "\x00\x00\x00\x10\x00", "\x01ABCDEFGHIJKLMNOP")
	r.broker.Produce(r.name+"_5avro", 0, "\x00\x00\x00\x10\x00")

	r.db.Query("CREATE TABLE t (id UInt8, city String) ENGINE = MergeTree ORDER BY id" + windowed)
	file := r.write("apicurio.yaml", fmt.Sprintf("sources: {%s}\nclickhouse: {addresses: [%q], database: %s}\nmappings: [%s]\n",
		strings.Join(sources, ", "), r.db.Relay.Address(), r.db.Name, strings.Join(mappings, ", ")))
	r.expectCommand(0, "", []string{"check", "--config", file}, "schema registry")
	r.startOn(file)
	for id := range apicurioForms() {
		name := fmt.Sprintf("%s_%d", r.name, id)
		r.broker.AwaitNoLag(name, name+"avro", name+"protobuf")
	}

	reasons := strings.Split(r.db.Query("SELECT reason FROM sink_dead_letters FINAL ORDER BY topic, offset FORMAT TSVRaw"), "\n")
	if !slices.EqualFunc(reasons, []string{"not know the global id 4096", "not know the schema id 4096", "by GUID", "not know the content id 4096"}, strings.Contains) {
		t.Errorf("got %q", reasons)
	}
	r.db.Expect("SELECT * FROM t ORDER BY id, city", strings.Join(want, "\n"))
}
