package transcode

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
)

func signal(name, columns string, options Options) shape {
	options.Format, options.Signal = "otlp_json", name
	return shape{Options: options, columns: columns}
}

// attributes takes pairs of a key and the inside of its AnyValue.
func attributes(pairs ...string) string {
	var entries []string
	for i := 0; i < len(pairs); i += 2 {
		entries = append(entries, fmt.Sprintf(`{"key":%q,"value":{%s}}`, pairs[i], pairs[i+1]))
	}
	return "[" + strings.Join(entries, ",") + "]"
}

func text(s string) string { return fmt.Sprintf(`"stringValue":%q`, s) }

func resourceOf(service string, more ...string) string {
	return `"resource":{"attributes":` + attributes(append([]string{"service.name", text(service)}, more...)...) + "}"
}

// logs, spans and metrics make a message of one scope, from the service shop.
func logs(records ...string) string    { return oneScope("Logs", "logRecords", records) }
func spans(records ...string) string   { return oneScope("Spans", "spans", records) }
func metrics(records ...string) string { return oneScope("Metrics", "metrics", records) }

func oneScope(word, name string, records []string) string {
	return fmt.Sprintf(`{"resource%s":[{"scope%[1]s":[{%q:[%s]}],%s}]}`, word, name, strings.Join(records, ","), resourceOf("shop"))
}

func logWith(pairs ...string) string { return `{"attributes":` + attributes(pairs...) + "}" }

// within is a Protobuf field that has a length.
func within(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func varint(number protowire.Number, n uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), n))
}

func fixed64(number protowire.Number, n uint64) string {
	return string(protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), n))
}

func keyValue(number protowire.Number, key, value string) string {
	return within(number, within(1, key), within(2, value))
}

func TestAttributesAreSortedAndSpeltAsTheExporterDoes(t *testing.T) {
	list := `"arrayValue":{"values":[{"doubleValue":"NaN"},{"intValue":"1"},{},{"stringValue":"<\n"},{"bytesValue":""}]}`
	object := `"kvlistValue":{"values":` + attributes("z", `"boolValue":true`, "a", `"doubleValue":1.0`, "z", `"bytesValue":"AQ=="`) + "}"
	signal("logs", "LogAttributes Map(LowCardinality(String), String)", Options{}).expect(t,
		logs(logWith("b", text("1"), "a", `"intValue":-7`, "b", text("2"), "", "")), `{'':'','a':'-7','b':'1','b':'2'}`,
		logs(logWith("a", `"doubleValue":1e-7`, "b", `"doubleValue":1e21`, "c", `"doubleValue":"-Infinity"`)), `{'a':'1e-7','b':'1e+21','c':'-Infinity'}`,
		logs(logWith("a", list, "b", object)), `{'a':'["NaN",1,null,"<\\n",null]','b':'{"a":1,"z":"AQ=="}'}`,
	)
	signal("logs", "LogAttributes JSON; LogAttributesKeys Array(String)", Options{}).expect(t,
		logs(logWith("b", text("1"), "b", `"intValue":2`, "a", object)), `'{"a":{"a":1,"z":"AQ=="},"b":2}' ['a.a','a.z','b']`,
		logs(logWith("a", `"doubleValue":1e20`, "b", `"doubleValue":0.12345678901234566`)), `'{"a":100000000000000000000.0,"b":0.12345678901234566}' ['a','b']`,
		strings.Replace(logs(logWith("a", text("?"))), "?", "\xff\xfe", 1), "'{\"a\":\"\uFFFD\uFFFD\"}' ['a']",
	)
}

func TestTheThreeDeparturesFromTheExporter(t *testing.T) {
	signal("traces", "Duration UInt64", Options{}).expect(t,
		spans(`{"startTimeUnixNano":"5","endTimeUnixNano":"8"}`, `{"startTimeUnixNano":"5","endTimeUnixNano":"4"}`, `{"startTimeUnixNano":"5"}`), "3 | 0 | 0")

	points := metrics(`{"gauge":{"dataPoints":[{},{"asInt":"0"}]}}`, `{"histogram":{"dataPoints":[{"min":0}]}}`)
	signal("metrics", "Value Nullable(Float64); Min Nullable(Float64); Max Float64", Options{}).expect(t,
		points, "NULL NULL 0 | 0 NULL 0 //  // NULL 0 0 //  // ")
	signal("logs", "Body Nullable(String)", Options{}).expect(t,
		logs(`{}`, `{"body":{"stringValue":""}}`, `{"body":{"arrayValue":{"values":[{"doubleValue":"NaN"},{"intValue":2}]}}}`), `NULL | '' | '["NaN",2]'`)
}

func TestColumnsLiftAttributes(t *testing.T) {
	rules := []decode.Rule{
		from("status", "LogAttributes.http.status_code"), from("user", "LogAttributes.app.json.user"), from("level", "Body.level"),
		from("pod", "ResourceAttributes.k8s.pod"), from("tenant", "$key.tenant"), {Name: "place", Meta: decode.MetaIndex},
	}
	s := signal("logs", "status Nullable(UInt16); user String; level String; pod String; tenant String; place UInt8", Options{Columns: rules})
	s.key = `{"tenant":"t"}`

	first := `{"body":{"stringValue":"{\"level\":\"warn\"}"},"attributes":` + attributes("http.status_code", `"intValue":404`, "app.json", text(`{"user":"u"}`)) + "}"
	second := `{"body":{"stringValue":"{plain"},"attributes":` + attributes("http", text("2"), "app.json", text("{")) + "}"
	message := `{"resourceLogs":[{` + resourceOf("a", "k8s", text(`{"pod":"p"}`)) + `,"scopeLogs":[{"logRecords":[` + first + "," + second + `]},{"logRecords":[{}]}]},
		{"scopeLogs":[{"logRecords":[` + logWith("http.status_code", text("200")) + `]}]}]}`

	content := s.decoder(t).DecodeAtOnce(s.messages(message))
	if got, want := outcome(content), "404 'u' 'warn' 'p' 't' 0 | NULL '' '' 'p' 't' 1 | NULL '' '' 'p' 't' 2 | 200 '' '' '' 't' 3"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	s.expect(t, logs("{}", logWith("http.status_code", text("teapot"))), `!column status: resourceLogs[0]: scopeLogs[0]: logRecords[1]: "teapot"`)
}

func TestExcludedAttributesReachNoColumn(t *testing.T) {
	options := Options{
		Exclude: []decode.Path{path("SpanAttributes.user"), path("Events.Attributes.exception.stacktrace"), path("ResourceAttributes.token")},
		Filter:  `SpanAttributes["user.email"] != "robot"`,
	}
	span := func(email string) string {
		return `{"attributes":` + attributes("user.email", text(email), "users", text("2")) +
			`,"events":[{"attributes":` + attributes("exception.stacktrace", text("x"), "exception.type", text("y")) + "}]}"
	}
	message := `{"resourceSpans":[{` + resourceOf("a", "token", text("secret")) + `,"scopeSpans":[{"spans":[` + span("a") + "," + span("robot") + "," + span("b") + "]}]}]}"

	const row = `'{"users":"2"}' ['users'] [{'exception.type':'y'}] {'service.name':'a'}`
	signal("traces", "SpanAttributes JSON; SpanAttributesKeys Array(String); Events.Attributes Array(Map(String, String)); ResourceAttributes Map(String, String)", options).
		expect(t, message, row+" | "+row)
}

func TestNoPathOfExcludeUndoesAnother(t *testing.T) {
	const long = "a.b.c.d.e.f.g.h.i.j"
	options := Options{Exclude: []decode.Path{path("LogAttributes.user"), path("LogAttributes.user.address.street"), path("LogAttributes." + long)}}
	signal("logs", "LogAttributes Map(String, String)", options).expect(t, logs(logWith("user.address", text("x"), long, text("y"), "a", text("z"))), "{'a':'z'}")
}

func TestColumnsThatCannotTakeTheirFieldAreRefused(t *testing.T) {
	transcoder, err := New(Options{Format: "otlp_proto", Signal: "traces"})
	if err != nil {
		t.Fatal(err)
	}
	for column, want := range map[table.Column]string{
		{Name: "SpanId", Type: "UInt64"}:              "SpanId is hexadecimal text",
		{Name: "Links.SpanId", Type: "Array(UInt64)"}: "Links.SpanId is hexadecimal text",
		{Name: "Events.Name", Type: "String"}:         "for the first alone, write Events[0].Name",
		{Name: "Body", Type: "String"}:                "no column of shop.own is named like a field",
	} {
		own := &table.Table{Name: tableNamed("own"), Zone: "UTC", Columns: []table.Column{column}}
		if _, err := transcoder.Into(own.Name).Compile([]*table.Table{own}, []int{1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", column.SQL(), err, want)
		}
	}
}

func TestRoutesOfMetricsLeadToFamiliesOfTables(t *testing.T) {
	options := Options{
		Filter: `MetricName != "noise"`,
		Routes: []Route{{When: `ServiceName == "shop" && Attributes.env == "test" && MetricType != "Summary"`, Table: tableNamed("other")}},
	}
	points := `{"dataPoints":[{},{"attributes":` + attributes("env", text("test")) + "}]}"
	message := metrics(`{"name":"a","sum":`+points+"}", `{"name":"noise","sum":`+points+"}", `{"name":"b","summary":`+points+"}", `{"name":"empty"}`)
	signal("metrics", "MetricName String", options).expect(t, message, " // 'a' //  //  // 'b' | 'b' //  // 'a' //  //  // ")
}

// Rows that follow a rollback, a gap or a row of another table must get their own parent's values.
func TestEachRowHasItsOwnParents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	options := Options{
		Columns: []decode.Rule{from("zone", "ResourceAttributes.cloud.zone")}, Filter: "SeverityNumber != 0",
		Routes: []Route{{When: "SeverityNumber == 1", Table: tableNamed("other"), Columns: []decode.Rule{from("zone", "ResourceAttributes.cloud.zone")}}},
	}
	s := signal("logs", "ServiceName LowCardinality(String); ScopeName String; zone Nullable(String); SeverityNumber Enum8('1' = 1, '2' = 2)", options)

	var messages []string
	var want [2][]string
	for range 200 {
		var resources []string
		rows, isRefused := want, false
		for range random.IntN(4) {
			service, zone, cloud := fmt.Sprint("s", random.IntN(100)), "NULL", []string(nil)
			if random.IntN(2) == 0 {
				zone, cloud = "'"+service+"'", []string{"cloud", text(`{"zone":"` + service + `"}`)}
			}

			var scopes []string
			for range random.IntN(3) {
				scope := strings.Repeat("x", random.IntN(200))
				var records []string
				for range random.IntN(4) {
					severity := []int{0, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 3}[random.IntN(12)]
					records = append(records, fmt.Sprintf(`{"severityNumber":%d}`, severity))
					isRefused = isRefused || severity == 3
					if severity == 1 || severity == 2 {
						rows[2-severity] = append(rows[2-severity], fmt.Sprintf("'%s' '%s' %s '%d'", service, scope, zone, severity))
					}
				}
				scopes = append(scopes, fmt.Sprintf(`{"scope":{"name":%q},"logRecords":[%s]}`, scope, strings.Join(records, ",")))
			}
			resources = append(resources, fmt.Sprintf(`{%s,"scopeLogs":[%s]}`, resourceOf(service, cloud...), strings.Join(scopes, ",")))
		}

		messages = append(messages, `{"resourceLogs":[`+strings.Join(resources, ",")+"]}")
		if !isRefused {
			want = rows
		}
	}

	content := s.decoder(t).DecodeAtOnce(s.messages(messages...))
	if content.Tally.DeadLetters == 0 {
		t.Error("no message was rolled back")
	}
	content.Rejected, content.Tally = nil, Tally{}
	if got, want := outcome(content), strings.Join(want[0], " | ")+" // "+strings.Join(want[1], " | "); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestMalformedSignalsSayWhere(t *testing.T) {
	s := signal("traces", "SpanName String", Options{})
	s.expect(t,
		spans("{}", `{"traceId":"q83vEjRWeJCrze8SNFZ4kA=="}`), `!resourceSpans[0]: scopeSpans[0]: spans[1]: traceId: "q83vEjRWeJCrze8SNFZ4kA==" is not 32 hexadecimal digits`,
		spans(`{"kind":"SERVER"}`), `!spans[0]: kind: "SERVER" is not a number or a name like SPAN_KIND_INTERNAL`,
		spans(`{"events":[{"timeUnixNano":1.5}]}`), "!events[0]: timeUnixNano: 1.5 is not an unsigned 64-bit integer",
		spans(`{"attributes":{"a":1}}`), `!attributes: {"a":1} is not an array`,
		logs("{}"), "!the message has logs, and the mapping has signal: traces",
		`{"id":1}`, `!the message has no resourceSpans, but "id"`,
		`{"resourceSpans":[{"scopeSpans":[{"Spans":[{}]}]}]}`, `!the message has no OTLP traces, but the unknown field "Spans"`,
		spans("{}")[:40], "!was it cut off?",
		within(1, within(2, within(2, fixed64(7, 1)))), "!the message is Protobuf; set format: otlp_proto",
		`{"resourceSpans":[{}],"resourceLogs":[{}]}`, `!the message has "resourceLogs" beside resourceSpans`,
		"{}", "[1 filtered]",
		"\ufeff"+spans(`{"name":"a"}`)+"\r\n"+spans(`{"name":"b","future":{}}`), "'a' | 'b'",
		`{"resource_spans":[{"instrumentation_library_spans":[{"spans":[{"name":"old"}]}]}]}`, "'old'",
	)

	s.Format = "otlp_proto"
	ofSpans := func(records ...string) string { return within(1, within(2, records...)) }
	s.expect(t,
		ofSpans(within(2, within(5, "a")), within(2, within(1, "short"))), "!scopeSpans[0]: spans[1]: traceId has 5 bytes, and must have 16 or none",
		ofSpans(within(2, keyValue(9, "k", "\x0a\x05ab"))), `!spans[0]: attributes["k"]: invalid Protobuf: a field is malformed or cut off`,
		ofSpans(within(2, varint(5, 1), within(6, "x"))), "!field 5, name, has the wrong wire type",
		ofSpans(within(2, fixed64(1, 1))), "!the message has logs, and the mapping has signal: traces",
		spans("{}"), "!the message is JSON; set format: otlp_json",
		varint(7, 1), "!the message has no OTLP traces, but the unknown field 7",
		"", "[1 filtered]",
		within(1, within(1000, within(2, within(5, "old"), varint(99, 1)))), "'old'",
	)
}

func TestASingleMessageThatOccursTwiceIsMerged(t *testing.T) {
	s := signal("logs", "ResourceAttributes Map(String, String); ScopeName String; ScopeVersion String", Options{})
	s.Format = "otlp_proto"
	scope := within(2, within(2), within(1, within(1, "name")), within(1, within(2, "version")))
	s.expect(t, within(1, within(1, keyValue(1, "b", varint(3, 1))), scope, within(1, keyValue(1, "a", varint(2, 1)))), "{'a':'true','b':'1'} 'name' 'version'")
}

// expanding is a message of few bytes whose rows take so many MiB.
func expanding(mebibytes int) string {
	return within(1, within(1, keyValue(1, "a", within(1, strings.Repeat("x", 16<<10)))), within(2, strings.Repeat(within(2), 64*mebibytes)))
}

func TestRowsThatRepeatALargeResourceAreBounded(t *testing.T) {
	s := signal("logs", "ResourceAttributes Map(String, String)", Options{MaxRowBytes: 16 << 20})
	s.Format = "otlp_proto"
	decoder := s.decoder(t)

	s.expect(t, expanding(17), "!the message's rows would take more than the limit of 16777216 bytes")
	s.expect(t, within(1, within(2, within(2, strings.Repeat(within(6), 300_000)))), "!more than the limit of 250000 values")

	nested := within(1, strings.Repeat("x", 10_000))
	for range 20 {
		nested = within(6, within(1, within(2), within(2, nested)))
	}
	s.expect(t, within(1, within(2, within(2, within(5, nested)))), "!past the limit of four times the message's size")

	keys := signal("logs", "LogAttributesKeys Array(String)", Options{Filter: `ServiceName matches "y$" || true`})
	inner := `"kvlistValue":{"values":[` + strings.Repeat("{},", 3000) + "{}]}"
	keys.expect(t, logs(logWith(strings.Repeat("k", 30_000), inner)), "!the keys take more than the limit")
	keys.Filter = `ServiceName == ""`
	keys.expect(t, strings.Replace(logs(strings.Repeat("{},", 9000)+"{}"), "shop", strings.Repeat("x", 100_000), 1), "!more than the limit")

	messages := s.messages(expanding(1), expanding(2), expanding(2), expanding(1))
	if content := decoder.DecodeWithin(LeastRoom, messages); !content.HasOutgrown() || content.Plans != nil || content.Tally.DeadLetters > 0 {
		t.Errorf("in too little room it gave %+v", content.Tally)
	}
	if content := decoder.DecodeWithin(2*LeastRoom, messages); content.Tally.Rows != 6*64 {
		t.Errorf("in enough room it gave %+v", content.Tally)
	}

	content, err := decoder.DecodeSome(t.Context(), messages, nil)
	if err != nil || content.Tally.Messages != 3 || content.Tally.Rows != 5*64 {
		t.Errorf("some of the messages gave %+v and %v", content.Tally, err)
	}
}

// usualSpans is a batch of 500 spans from ten resources.
func usualSpans() string {
	random := rand.New(rand.NewPCG(1, 2))
	id := func(words int) (id string) {
		for range words {
			id += string(binary.LittleEndian.AppendUint64(nil, random.Uint64()))
		}
		return id
	}
	textual := func(number protowire.Number, keys ...string) (all string) {
		for _, key := range keys {
			all += keyValue(number, key, within(1, fmt.Sprint(key[:3], "-value-", random.IntN(1000))))
		}
		return all
	}

	var message string
	for range 10 {
		var records string
		for range 50 {
			start := 1_700_000_000e9 + random.Uint64N(1e12)
			records += within(2, within(1, id(2)), within(2, id(1)), within(4, id(1)), within(5, fmt.Sprint("GET /", random.IntN(20))), varint(6, 2),
				fixed64(7, start), fixed64(8, start+random.Uint64N(1e9)), keyValue(9, "http.response.status_code", varint(3, 200)),
				textual(9, "http.request.method", "url.path", "http.route", "server.address", "client.address", "user_agent.original", "url.scheme"), within(15))
		}
		resource := textual(1, "service.name", "service.version", "host.name", "os.type", "k8s.pod.name", "k8s.namespace.name", "k8s.node.name",
			"telemetry.sdk.name", "telemetry.sdk.language", "telemetry.sdk.version", "cloud.region", "deployment.environment.name")
		message += within(1, within(1, resource), within(2, within(1, within(1, "net/http"), within(2, "1.2.3")), records))
	}
	return message
}

func BenchmarkSpans(b *testing.B) {
	transcoder, err := New(Options{Format: "otlp_proto", Signal: "traces", MaxMessageBytes: 1 << 20, Log: slog.Default()})
	if err != nil {
		b.Fatal(err)
	}
	transcoder = transcoder.Into(tableNamed("own"))
	plans, err := transcoder.Compile(transcoder.MissingTables(), []int{1})
	if err != nil {
		b.Fatal(err)
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		b.Fatal(err)
	}

	messages := []source.Message{{Partition: &source.Partition{}, Value: []byte(usualSpans())}}
	rows := 0
	b.ReportAllocs()
	for b.Loop() {
		rows += decoder.DecodeAtOnce(messages).Tally.Rows
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(rows), "ns/span")
}
