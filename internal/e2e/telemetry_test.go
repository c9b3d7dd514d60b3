package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

const (
	asTraces  = "format: otlp_json, signal: traces, "
	asMetrics = "format: otlp_json, signal: metrics, "
	created   = "schema: {create: true}, "

	shopResource = `"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"shop"}}]}`
)

// spansOf is a message of two spans. It shares its trace with nine other messages.
func spansOf(id int) string {
	span := func(n int) string {
		return fmt.Sprintf(`{"traceId":"%032x","spanId":"%016x","name":"buy","startTimeUnixNano":"%d000000000","status":{"code":%d},`+
			`"attributes":[{"key":"http.route","value":{"stringValue":"/%[1]d"}},{"key":"user.email","value":{"stringValue":"a@b"}}]}`,
			id/10+1, n+1, 1741064760+n, 2*(n%2))
	}
	return fmt.Sprintf(`{"resourceSpans":[{%s,"scopeSpans":[{"spans":[%s,%s]}]}]}`, shopResource, span(2*id), span(2*id+1))
}

// pointsOf is a message with a point for each of the five tables. Its time tells its id.
func pointsOf(id int) string {
	var metrics []string
	for _, kind := range []string{"gauge", "sum", "histogram", "exponentialHistogram", "summary"} {
		metrics = append(metrics, fmt.Sprintf(`{"name":"m",%q:{"dataPoints":[{"timeUnixNano":"%d000000000"}]}}`, kind, 1741064760+id))
	}
	return fmt.Sprintf(`{"resourceMetrics":[{%s,"scopeMetrics":[{"metrics":[%s]}]}]}`, shopResource, strings.Join(metrics, ","))
}

// lengthField is a Protobuf field that has a length.
func lengthField(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func fixedField(number protowire.Number, bits uint64) string {
	return string(protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), bits))
}

// otlpProto is a message whose resource has one attribute, and one scope with those encoded records.
func otlpProto(key, value, records string) string {
	return lengthField(1, lengthField(1, lengthField(1, lengthField(1, key), lengthField(2, lengthField(1, value)))), lengthField(2, records))
}

// codeBlocks lists those of one language in a page of the manual.
func (r *rig) codeBlocks(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(r.read("../../docs/"+page), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestOpenTelemetryExampleAnswersTheManualsQueries(t *testing.T) {
	r := newRig(t)
	now := uint64(time.Now().UnixNano())
	const errorSeverity, half = "\x10\x11", 0x3FE0000000000000
	for topic, record := range map[string]string{
		"otlp_spans":   lengthField(1, "0123456789abcdef") + lengthField(5, "buy") + fixedField(7, now) + fixedField(8, now+2e6),
		"otlp_logs":    fixedField(1, now) + errorSeverity + lengthField(5, lengthField(1, "no stock")),
		"otlp_metrics": lengthField(1, "load") + lengthField(5, lengthField(1, fixedField(3, now), fixedField(4, half))),
	} {
		r.broker.CreateTopics(1, nil, topic)
		r.broker.Produce(topic, 0, otlpProto("service.name", "shop", lengthField(2, record)))
	}
	r.expectCommand(0, "", []string{"init", "--topic", "otlp_metrics", "--brokers", r.brokers},
		"format: otlp_proto", "signal: metrics", `table: "otel_metrics"`, "`otel_metrics_exponential_histogram`")

	r.runExample(servers.Binary(t), "run", "--config", "../../configs/opentelemetry.yaml")
	queries := strings.Split(r.codeBlocks("opentelemetry.md", "sql")[0], ";")
	for i, want := range []string{"shop\tbuy\t2", "shop\tno stock", "load\t0.5"} {
		r.db.Await(queries[i], want)
	}
	r.db.Expect("SELECT TraceId, Start = End FROM otel_traces_trace_id_ts", "30313233343536373839616263646566\t1")
	r.db.Expect("SELECT count(), countIf(engine_full LIKE '%TTL%window%') FROM system.tables WHERE database = currentDatabase() AND name LIKE 'otel%'", "9\t8")
}

func TestSpansAreFilteredRoutedAndLiftedAsTheManualShows(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.broker.Produce(r.name, 0, spansOf(0), strings.ReplaceAll(spansOf(1), "buy", "GET /healthz"))

	keys := strings.ReplaceAll("\n"+r.codeBlocks("opentelemetry.md", "yaml")[2], "\n", "\n    ")
	file := r.write("sink.yaml", r.configuration()+"  - topic: "+r.name+
		"\n    table: t\n    format: otlp_json\n    signal: traces\n    batch: {interval: 100ms}"+keys)
	r.expectCommand(0, "", []string{"check", "--config", file}, "will be created", "filled by the view t_trace_id_ts_mv", "give 3 row(s)")
	r.expectCommand(0, "", []string{"preview", "--config", file}, "CREATE MATERIALIZED VIEW", `"route":"/1"`, `"StatusCode":"Error"`)

	r.startOn(file)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT route, pod, SpanAttributes FROM t ORDER BY SpanId", "/1\t\\N\t{'http.route':'/1'}\n/1\t\\N\t{'http.route':'/1'}")
	r.db.Expect("SELECT SpanId, (SELECT count() FROM failed_spans_trace_id_ts) FROM failed_spans", "0000000000000002\t1")
}

func TestTelemetryIsStoredOnceOnShardsThroughCrashes(t *testing.T) {
	r := newClusterRig(t)
	r.clickhouse = "cluster: pair"
	points := r.name + "_points"
	r.broker.CreateTopics(2, nil, r.name, points)

	const messages = 100
	r.produce(2, 0, messages, spansOf)
	spans := asTraces + created + exact + "shard_by: TraceId, batch: {rows: 60, interval: 100ms}"
	r.crash(testserver.BeforeAck, spans)
	r.crash(testserver.BeforeData, spans)
	sink := r.start(spans)
	r.broker.AwaitNoLag(r.name, r.name)
	sink.terminate()

	r.expectAll("t", "count(), uniqExact(SpanId), uniqExact(TraceId, _shard_num), uniqExact(_shard_num)", "200\t200\t10\t2")
	for _, db := range r.nodes {
		db.Expect("SELECT TraceId, min(Start), max(End) FROM t_trace_id_ts GROUP BY ALL ORDER BY ALL",
			db.Query("SELECT TraceId, toDateTime(min(Timestamp)), toDateTime(max(Timestamp)) FROM t GROUP BY ALL ORDER BY ALL"))
	}

	// One of the five tables has its rows when the instance is killed, whatever the others have.
	for id := range messages {
		r.broker.Produce(points, id%2, pointsOf(id))
	}
	metrics := asMetrics + created + exact + "shard_by: TimeUnix, table: m, topic: " + points
	reached := make(chan struct{}, 100)
	r.db.Relay.OnInsert(func(in testserver.Insert) testserver.Verdict {
		if in.Step != testserver.BeforeAck || !strings.Contains(in.Statement, "`m_histogram`") {
			return testserver.Pass
		}
		reached <- struct{}{}
		return testserver.Cut
	})
	sink = r.startWith(metrics)
	sink.await("a lost acknowledgement", func(status.Mapping) bool { return len(reached) > 0 })
	sink.Stop(syscall.SIGKILL)
	r.db.Relay.OnInsert(nil)

	sink = r.startWith(metrics)
	r.broker.AwaitNoLag(r.name, points)
	sink.await("the replay", func(m status.Mapping) bool { return m.Replays > 0 })
	for _, suffix := range []string{"gauge", "sum", "histogram", "exponential_histogram", "summary"} {
		r.expectAll("m_"+suffix, "count(), uniqExact(TimeUnix), uniqExact(_shard_num)", "100\t100\t2")
	}
}

func TestHalfOfALookupIsCompleted(t *testing.T) {
	r := newRig(t)
	const spans = "(Timestamp DateTime64(9), TraceId String) ENGINE = MergeTree ORDER BY TraceId" + windowed
	r.create(1, spans)
	r.db.Query("CREATE TABLE t_trace_id_ts (TraceId String, Start DateTime, End DateTime) ENGINE = MergeTree ORDER BY TraceId" + windowed)
	r.db.Query("CREATE TABLE plain " + spans)
	r.broker.Produce(r.name, 0, spansOf(0))

	sink := r.start(asTraces + created + exact + "routes: [{when: 'true', table: plain, continue: true}]")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT End - Start, (SELECT count() FROM plain) FROM t_trace_id_ts", "1\t2")
	r.db.Expect("SHOW TABLES LIKE 'plain%'", "plain")

	sink.terminate()
	r.db.Query("DROP TABLE t_trace_id_ts")
	r.broker.Produce(r.name, 0, strings.ReplaceAll(spansOf(1), "1741064762000000000", "11651379494838206464"))
	r.start(asTraces + created + exact)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), (SELECT count() FROM t) FROM t_trace_id_ts", "1\t4")
}

func TestDeadLettersOfMetricsAreReplayed(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.broker.Produce(r.name, 0, pointsOf(0))
	sink := r.start(asMetrics + exact + "schema: {create: true, add_columns: true}, columns: [{name: size, from: Attributes.size}]")
	r.broker.AwaitNoLag(r.name, r.name)

	r.db.Query("ALTER TABLE t_sum MODIFY COLUMN size Nullable(UInt8)")
	r.db.Query("ALTER TABLE t_gauge DROP COLUMN size")
	sized := strings.ReplaceAll(pointsOf(1), `{"time`, `{"attributes":[{"key":"size","value":{"intValue":300}}],"time`)
	r.broker.Produce(r.name, 0, sized, spansOf(0), pointsOf(2))
	r.broker.AwaitNoLag(r.name, r.name)
	r.expectText(r.db.Query("SELECT column, reason FROM sink_dead_letters FINAL ORDER BY offset"),
		"size\tresourceMetrics[0]: scopeMetrics[0]: metrics[1]: sum: dataPoints[0]: for "+r.name+".t_sum: 300 is out of range",
		"the message has traces, and the mapping has signal: metrics")

	r.db.Query("ALTER TABLE t_sum MODIFY COLUMN size Nullable(UInt16)")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", sink.file}, "1 replayed, 1 still fail")
	for _, name := range []string{"t_gauge", "t_sum", "t_summary"} {
		r.db.Expect("SELECT count(), max(size) FROM "+name, "3\t300")
	}
}

func TestSmallMessagesWithLargeRowsStayInsideTheMemoryLimit(t *testing.T) {
	r := newRig(t)
	r.create(2, "(Timestamp DateTime64(9), ResourceAttributes Map(String, String)) ENGINE = Null")
	expanding := func(mebibytes int) string {
		return otlpProto("large", strings.Repeat("x", 8<<10), strings.Repeat(lengthField(2), 128*mebibytes))
	}

	// Ordinary messages come first, so that the others arrive in chunks that are charged for such.
	r.top = "handlers: 8"
	sink := r.start("format: otlp_proto, signal: logs")
	r.produce(2, 0, 1000, func(int) string { return otlpProto("small", "x", lengthField(2)) })
	r.broker.AwaitNoLag(r.name, r.name)
	r.produce(2, 0, 16, func(id int) string { return expanding([]int{31, 31, 31, 1000}[id%4]) })

	m := sink.await("all messages", func(m status.Mapping) bool { return m.Messages == 1016 })
	if m.Rows != 1000+12*31*128 || m.DeadLetters != 4 {
		t.Errorf("there are %d rows and %d dead letters", m.Rows, m.DeadLetters)
	}
	sink.expectHeapWithin(256 << 20)
}
