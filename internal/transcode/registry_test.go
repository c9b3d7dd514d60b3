package transcode

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

const (
	idSchema    = `{"type":"record","name":"M","fields":[{"name":"id","type":"int"}]}`
	otherSchema = `{"type":"record","name":"M","fields":[{"name":"other","type":"int"},{"name":"id","type":"int"}]}`
	protoSchema = `syntax = "proto3"; message First { uint32 other = 1; uint32 id = 2; } message Second { uint32 id = 1; }`

	guid, guidPath = "\x01ABCDEFGHIJKLMNOP", "/schemas/guids/41424344-4546-4748-494a-4b4c4d4e4f50"
	shortOne       = "\x00\x00\x00\x00\x01"
	longOne        = "\x00\x00\x00\x00\x00\x00\x00\x01"
	glueFrame      = "\x03\x00ABCDEFGHIJKLMNOP"
)

func confluentAnswer(kind, schema string) string {
	return fmt.Sprintf(`{"schemaType":%q,"schema":%q}`, kind, schema)
}

// answering knows the requests in answers, with their query or else with any.
func answering(answers map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, request := range []string{r.URL.RequestURI(), r.URL.Path} {
			if answer, known := answers[request]; known {
				fmt.Fprint(w, answer)
				return
			}
		}
		http.Error(w, `{"error_code":404,"message":"HTTP 404 Not Found"}`, http.StatusNotFound)
	}
}

// framedMapping reads messages of the topic orders into a column id.
type framedMapping struct {
	testing.TB
	decoder *Decoder
}

// newFramedMapping starts a registry, whose URL ends in path.
func newFramedMapping(t testing.TB, options Options, path string, handler http.HandlerFunc) framedMapping {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}

	if handler != nil {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		options.Registry = registry.New(registry.Options{URLs: []string{server.URL + path}})
	}
	options.MaxMessageBytes, options.Log = 1<<20, slog.New(slog.DiscardHandler)
	transcoder, err := New(options)
	must(err)

	own := &table.Table{Name: tableNamed("own"), Zone: "UTC", Columns: []table.Column{{Name: "id", Type: "UInt8"}}}
	if options.Debezium != nil {
		own.Columns = append(own.Columns, table.Column{Name: "_version", Type: "UInt64"}, table.Column{Name: "_deleted", Type: "UInt8"})
	}
	plans, err := transcoder.Into(own.Name).Compile([]*table.Table{own}, []int{1})
	must(err)
	decoder, err := plans.NewDecoder()
	must(err)
	return framedMapping{t, decoder}
}

// withHeaders makes a message from its value, and pairs of a header's name and value.
func withHeaders(value string, headers ...string) source.Message {
	m := source.Message{Partition: &source.Partition{Topic: "orders", Name: "0"}, Value: []byte(value)}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers = append(m.Headers, source.Header{Name: []byte(pair[0]), Value: []byte(pair[1])})
	}
	return m
}

// expect compares with a text like "id 7;", or a part of the dead letter's reason.
func (f framedMapping) expect(m source.Message, want string) {
	f.Helper()
	content, err := f.decoder.Decode(f.Context(), []source.Message{m}, nil)
	if err != nil {
		f.Errorf("%q: an outage: %v", m.Value, err)
		return
	}

	var got string
	for _, row := range content.Plans.Tables[0].Literals(content.Blocks(0)[0]) {
		got += "id " + row["id"] + ";"
	}
	for _, rejected := range content.Rejected {
		_, got = decode.Explain(rejected.Cause)
	}
	if !strings.Contains(got, want) {
		f.Errorf("%q with %q:\n got %s\nwant %s", m.Value, m.Headers, got, want)
	}
}

func TestEachTopicGetsTheSchemaOfItsSubject(t *testing.T) {
	f := newFramedMapping(t, Options{Format: "avro"}, "", answering(map[string]string{
		"/schemas/ids/1":                      confluentAnswer("AVRO", idSchema),
		"/schemas/ids/1?subject=linked-value": confluentAnswer("AVRO", otherSchema),
	}))
	linked := withHeaders(shortOne + "\x02\x10")
	linked.Partition.Topic = "linked"

	for range 2 {
		f.expect(withHeaders(shortOne+"\x0e"), "id 7;")
		f.expect(linked, "id 8;")
	}
}

func TestAFollowerThatLagsCostsNoMessage(t *testing.T) {
	var requests atomic.Int32
	f := newFramedMapping(t, Options{Format: "avro"}, "", func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) <= 4 {
			http.Error(w, `{"error_code":40403}`, http.StatusNotFound)
			return
		}
		answering(map[string]string{"/schemas/ids/1": confluentAnswer("AVRO", idSchema)})(w, r)
	})
	f.expect(withHeaders(shortOne+"\x0e"), "id 7;")
}

func TestWhatNoRegistryCanHaveIsADeadLetter(t *testing.T) {
	for _, format := range []string{"avro", "protobuf", "json"} {
		f := newFramedMapping(t, Options{Format: format}, "", answering(map[string]string{"/schemas/ids/1": confluentAnswer("AVRO", idSchema)}))
		f.expect(withHeaders("\x00\xff\xff\xff\xff"), "no registry gives out the schema id 4294967295")
		f.expect(withHeaders("\x00\x80\x00\x00\x00{}"), "no registry gives out the schema id 2147483648")
		f.expect(withHeaders(guid+"{}"), "does not look schemas up by GUID")
		f.expect(withHeaders(glueFrame+"{}"), "AWS Glue")
		f.expect(withHeaders("\x03\x05"+glueFrame), "AWS Glue")
	}
}

func TestAGlueFrameIsNamedWithoutARegistry(t *testing.T) {
	file := t.TempDir() + "/schema"
	for format, schema := range map[string]string{"avro": idSchema, "protobuf": `syntax = "proto3"; message M { uint32 id = 1; }`, "json": ""} {
		if err := os.WriteFile(file, []byte(schema), 0o600); err != nil {
			t.Fatal(err)
		}
		newFramedMapping(t, Options{Format: format, SchemaFile: file}, "", nil).expect(withHeaders(glueFrame+"{}"), "AWS Glue")
	}
}

func TestConfluentsFrames(t *testing.T) {
	const header = "__value_schema_id"
	mapping := func(format, schema string) framedMapping {
		answer := confluentAnswer(strings.ToUpper(format), schema)
		return newFramedMapping(t, Options{Format: format}, "", answering(map[string]string{"/schemas/ids/1": answer, guidPath: answer}))
	}

	avro := mapping("avro", idSchema)
	avro.expect(withHeaders(guid+"\x0e"), "id 7;")
	avro.expect(withHeaders("\x0e", header, guid), "id 7;")
	avro.expect(withHeaders("\x00", header, shortOne), "id 0;")
	avro.expect(withHeaders("\x0e", header, "earlier", header, guid, "__key_schema_id", "other"), "id 7;")
	avro.expect(withHeaders(shortOne+"\x0e", header, ""), "id 7;")
	avro.expect(withHeaders("\x0e", header, guid[:9]), "the header __value_schema_id has no schema id")
	avro.expect(withHeaders("\x0e"), "set schema_file")
	avro.expect(withHeaders("\x0e", "apicurio.value.globalId", longOne), "/apis/registry/v2")

	protobuf := mapping("protobuf", protoSchema)
	protobuf.expect(withHeaders(guid+"\x02\x02\x08\x07"), "id 7;")
	protobuf.expect(withHeaders("\x08\x07\x10\x08", header, guid+"\x02\x02"), "id 7;")
	protobuf.expect(withHeaders("\x08\x07\x10\x08", header, guid+"\x00"), "id 8;")
	protobuf.expect(withHeaders("", header, guid+"\x00"), "id 0;")
	protobuf.expect(withHeaders("\x08\x07", header, guid), "name no type")

	json := mapping("json", "{}")
	json.expect(withHeaders(guid+`{"id":7}`), "id 7;")
	json.expect(withHeaders(`{"id":7}`, header, guid), "id 7;")
	json.expect(withHeaders(`{"id":7}`, "apicurio.value.globalId", longOne), "id 7;")
}

// A program that copies headers from its input leaves some that are not about its output.
func TestAForwardedHeaderBesideAPrefix(t *testing.T) {
	mapping := func(format, schema string) framedMapping {
		return newFramedMapping(t, Options{Format: format}, "", answering(map[string]string{"/schemas/ids/1": confluentAnswer(strings.ToUpper(format), schema)}))
	}
	avro, protobuf, json := mapping("avro", idSchema), mapping("protobuf", protoSchema), mapping("json", "{}")

	for _, header := range []string{"globalId", "contentId", "artifactId", "contentHash"} {
		avro.expect(withHeaders(shortOne+"\x0e", "apicurio.value."+header, longOne), "id 7;")
		protobuf.expect(withHeaders(shortOne+"\x00\x10\x07", "apicurio.value."+header, longOne), "id 7;")
	}

	const header = "__value_schema_id"
	protobuf.expect(withHeaders(shortOne+"\x00\x10\x07", header, guid+"\x00"), "id 7;")
	json.expect(withHeaders(shortOne+`{"id":7}`, header, guid), "id 7;")
	avro.expect(withHeaders(shortOne+"\x0e", header, "no id"), "id 7;")

	// Avro itself can start like a prefix, so Confluent's header wins.
	mapping("avro", `{"type":"record","name":"M","fields":[{"name":"f","type":{"type":"fixed","name":"F","size":5}},{"name":"id","type":"int"}]}`).
		expect(withHeaders("\x00\x00\x00\x00\x09\x0e", header, shortOne), "id 7;")
}

func TestTheKeyOfATombstoneHasItsOwnHeaderAndSubject(t *testing.T) {
	changes := &debezium.Options{VersionColumn: "_version", DeletedColumn: "_deleted", Tombstones: "delete"}
	f := newFramedMapping(t, Options{Format: "avro", Debezium: changes}, "", answering(map[string]string{
		"/schemas/ids/1":                    confluentAnswer("AVRO", otherSchema),
		"/schemas/ids/1?subject=orders-key": confluentAnswer("AVRO", idSchema),
	}))

	tombstone := withHeaders("", "__key_schema_id", shortOne, "__value_schema_id", guid)
	tombstone.Key, tombstone.Value = []byte("\x0e"), nil
	f.expect(tombstone, "id 7;")
}

// TestDeployedApicurio, in internal/e2e, has Apicurio's own serializers and registry.
func TestApicuriosFrames(t *testing.T) {
	const globalID, contentID, typeName, second = "apicurio.value.globalId", "apicurio.value.contentId", "apicurio.protobuf.type", "\x08\x0a\x06Second"
	mapping := func(format, path, global, content string) framedMapping {
		answers := map[string]string{"/apis/ccompat/v7/schemas/ids/1": confluentAnswer(strings.ToUpper(format), content)}
		for _, version := range []string{"v2", "v3"} {
			answers["/apis/registry/"+version+"/ids/globalIds/1"] = global
			answers["/apis/registry/"+version+"/ids/contentIds/1"] = content
		}
		return newFramedMapping(t, Options{Format: format}, "/apis/"+path, answering(answers))
	}

	for path, ofShortID := range map[string]string{"registry/v2": "\x0e", "registry/v3": "\x02\x0e", "ccompat/v7": "\x02\x0e"} {
		avro := mapping("avro", path, idSchema, otherSchema)
		avro.expect(withHeaders("\x0e", globalID, longOne, "apicurio.value.encoding", "BINARY"), "id 7;")
		avro.expect(withHeaders("\x02\x0e", contentID, longOne), "id 7;")
		avro.expect(withHeaders("\x00"+longOne+"\x0e"), "id 7;")
		avro.expect(withHeaders(shortOne+ofShortID), "id 7;")

		avro.expect(withHeaders("\x0e", globalID, "1"), "the header apicurio.value.globalId has no schema id")
		avro.expect(withHeaders("\x0e", globalID, "\xff"+longOne[1:]), "no registry gives out")
		avro.expect(withHeaders(`{"id":7}`, globalID, longOne, "apicurio.value.encoding", "JSON"), "Avro's JSON encoding")
		avro.expect(withHeaders(shortOne, "apicurio.value.artifactId", "orders-value"), "by its artifact or hash")

		protobuf := mapping("protobuf", path, protoSchema, protoSchema)
		protobuf.expect(withHeaders("\x08\x07\x10\x08", globalID, longOne, typeName, "Second"), "id 7;")
		protobuf.expect(withHeaders(second+"\x08\x07\x10\x08", contentID, longOne, typeName, "Second"), "id 7;")
		protobuf.expect(withHeaders("\x00"+longOne+second+"\x08\x07\x10\x08"), "id 7;")
		protobuf.expect(withHeaders(shortOne+second+"\x08\x07\x10\x08"), "id 7;")
		protobuf.expect(withHeaders(shortOne+second+"\x02\x02\x08\x07\x10\x08"), "id 7;")
		protobuf.expect(withHeaders(shortOne+"\x02\x02\x08\x07\x10\x08"), "id 7;")
		protobuf.expect(withHeaders("\x00"+longOne+"\x07\x0a\x05Third\x08\x07"), `has no type "Third"`)
		protobuf.expect(withHeaders("\x08\x07", globalID, longOne, typeName, "Third"), `has no type "Third"`)
		protobuf.expect(withHeaders("\x08\x07", globalID, longOne), "does not say which type")

		mapping("json", path, "{}", "{}").expect(withHeaders("\x00"+longOne+`{"id":7}`), "id 7;")
	}
	mapping("protobuf", "registry/v3", "", `syntax = "proto3"; message Only { uint32 id = 1; }`).expect(withHeaders(shortOne+"\x08\x07"), "id 7;")
}

func TestAFrameCostsNoAllocation(t *testing.T) {
	for format, messages := range map[string][]source.Message{
		"avro":     {withHeaders(shortOne + "\x0e"), withHeaders("\x0e", "trace", "x", "__value_schema_id", guid)},
		"protobuf": {withHeaders(shortOne + "\x00\x10\x07"), withHeaders("\x10\x07", "__value_schema_id", guid+"\x00"), withHeaders(shortOne + "\x07\x0a\x05First\x10\x07")},
		"json":     {withHeaders(shortOne + `{"id":7}`), withHeaders(guid + `{"id":7}`)},
	} {
		answer := confluentAnswer(strings.ToUpper(format), map[string]string{"avro": idSchema, "protobuf": protoSchema, "json": "{}"}[format])
		f := newFramedMapping(t, Options{Format: format}, "", answering(map[string]string{"/schemas/ids/1": answer, guidPath: answer}))
		for _, m := range messages {
			f.expect(m, "id 7;")
		}

		many := slices.Repeat(messages, 500)
		if n := testing.AllocsPerRun(3, func() { f.decoder.DecodeAtOnce(many) }); n > 20 {
			t.Errorf("%s allocates %v times for %d messages", format, n, len(many))
		}
	}
}

// FuzzProtobufFrame aims at what stands between the id and the fields: indexes, or a type's name.
func FuzzProtobufFrame(f *testing.F) {
	for _, rest := range []string{"\x00\x10\x07", "\x02\x02\x08\x07", "\x08\x0a\x06Second\x08\x07", "\x08\x0a\x06Second\x02\x02\x08\x07", "\x08\x07"} {
		f.Add(rest, "Second")
	}
	mapping := newFramedMapping(f, Options{Format: "protobuf"}, "/apis/ccompat/v7", answering(map[string]string{
		"/apis/ccompat/v7/schemas/ids/1": confluentAnswer("PROTOBUF", protoSchema), "/apis/registry/v2/ids/globalIds/1": protoSchema,
	}))

	f.Fuzz(func(t *testing.T, rest, name string) {
		messages := []source.Message{
			withHeaders(shortOne + rest), withHeaders("\x00" + longOne + rest), withHeaders(name, "__value_schema_id", shortOne+rest),
			withHeaders(rest, "apicurio.value.globalId", longOne, "apicurio.protobuf.type", name),
		}
		content, err := mapping.decoder.Decode(t.Context(), messages, nil)
		if tally := content.Tally; err != nil || tally.Rows+tally.DeadLetters != len(messages) {
			t.Errorf("got %+v, %v", tally, err)
		}
		for _, rejected := range content.Rejected {
			if strings.Contains(rejected.Cause.Error(), "decoder panicked") {
				t.Error(rejected.Cause)
			}
		}
	})
}

func TestAKeyIsReadByItsOwnSchemaWhateverTheValuesFormat(t *testing.T) {
	options := Options{Format: "json", Columns: []decode.Rule{from("id", "$key.id")}}
	f := newFramedMapping(t, options, "", answering(map[string]string{
		"/schemas/ids/1": confluentAnswer("AVRO", idSchema), "/schemas/ids/2": confluentAnswer("PROTOBUF", protoSchema), "/schemas/ids/3": confluentAnswer("JSON", "{}"),
	}))
	for key, want := range map[string]string{
		shortOne + "\x0e": "id 7;", "\x00\x00\x00\x00\x02\x00\x10\x08": "id 8;", "\x00\x00\x00\x00\x03" + `{"id":9}`: "id 9;", `{"id":6}`: "id 6;", "": "id 0;",
		shortOne: "the message's key: invalid Avro",
	} {
		m := withHeaders(`{"id":1}`)
		m.Key = []byte(key)
		f.expect(m, want)
	}
}
