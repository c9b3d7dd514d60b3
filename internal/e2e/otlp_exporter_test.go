package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
	"chsink/internal/table"
)

const (
	// olderExporter has TimestampTime in its logs, and nanoseconds in its metrics.
	olderExporter = "v0.150.0"
	nastyMessages = 150
	traceLookup   = "otel_traces_trace_id_ts"
)

// TestOTLPMatchesTheExporter gives the same messages to sink and to the OpenTelemetry Collector's
// ClickHouse exporter, and compares what they store.
func TestOTLPMatchesTheExporter(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()

	newer, err := testserver.BuildOracle(t.Context(), t.TempDir())
	testenv.Check(t, err)
	older, err := testserver.BuildOlderOracle(t.Context(), t.TempDir(), olderExporter)
	testenv.Check(t, err)
	withJSON := newer
	withJSON.JSONColumns = true

	for _, format := range []string{"otlp_proto", "otlp_json"} {
		run := func(name string, oracle testserver.Oracle, test func(*exporterRig)) {
			t.Run(name+"/"+format, func(t *testing.T) { test(newExporterRig(t, oracle, format)) })
		}

		run("newer layout", newer, func(r *exporterRig) {
			r.compareInExportersTables("logs", "traces", "metrics")
			r.expectColumnType("otel_metrics_sum", "TimeUnix", "DateTime")
		})
		run("older layout", older, func(r *exporterRig) {
			r.compareInExportersTables("logs", "traces", "metrics")
			r.expectColumnType("otel_metrics_sum", "TimeUnix", "DateTime64(9)")
			r.expectColumnType("otel_logs", "TimestampTime", "DateTime")
		})
		run("JSON columns", withJSON, func(r *exporterRig) {
			r.inOneInsert = true
			r.compareInExportersTables("logs", "traces")
			r.expectColumnType("otel_logs", "LogAttributes", "JSON")
			r.expectColumnType("otel_traces", "Events.Attributes", "Array(JSON)")
		})
		run("created tables", newer, (*exporterRig).compareInCreatedTables)
		run("exceptions", newer, (*exporterRig).showExceptions)
		run("refused batches", withJSON, (*exporterRig).showRefusedBatches)
	}
}

// exporterRig is a rig with a second database, for the exporter's rows. It has a topic for each signal.
type exporterRig struct {
	*rig
	reference *testenv.Database
	oracle    testserver.Oracle
	format    string
	// inOneInsert has sink send a signal's rows together, as the exporter does. The type that the
	// server gives a path of a JSON column depends on the earlier rows of the same insert.
	inOneInsert bool
}

func newExporterRig(t *testing.T, oracle testserver.Oracle, format string) *exporterRig {
	r := newRig(t)
	return &exporterRig{rig: r, reference: testenv.NewDatabase(t, r.db.Server, servers.Name()), oracle: oracle, format: format}
}

// exportersTables lists the tables that take a signal's rows.
func exportersTables(signal string) []string {
	if signal != "metrics" {
		return []string{"otel_" + signal}
	}
	return []string{"otel_metrics_gauge", "otel_metrics_sum", "otel_metrics_histogram", "otel_metrics_exponential_histogram", "otel_metrics_summary"}
}

func (r *exporterRig) compareInExportersTables(signals ...string) {
	r.createTables(signals...)
	r.sendNasty(signals...)
	r.runSink("", signals...)
	r.expectSameRows(signals...)
}

func (r *exporterRig) compareInCreatedTables() {
	signals := []string{"logs", "traces", "metrics"}
	r.sendNasty(signals...)
	r.runSink("schema: {create: true}", signals...)

	const columns = `SELECT table, position, name, type, default_kind, default_expression FROM system.columns
		WHERE database = currentDatabase() AND startsWith(table, 'otel_')`
	r.expectSame("the columns", columns)
	r.expectSame("the tables", "SELECT name, engine FROM system.tables WHERE database = currentDatabase() AND startsWith(name, 'otel_')")
	r.expectSameRows(signals...)
}

// showExceptions pins both sides of each documented difference, beside a value on which they agree.
func (r *exporterRig) showExceptions() {
	signals := []string{"logs", "traces", "metrics"}
	r.createTables(signals...)
	r.export(r.reference, "metrics")
	for _, db := range []*testenv.Database{r.db, r.reference} {
		db.Query("ALTER TABLE otel_metrics_gauge MODIFY COLUMN Value Nullable(Float64)")
		db.Query("ALTER TABLE otel_metrics_histogram MODIFY COLUMN Sum Nullable(Float64), MODIFY COLUMN Min Nullable(Float64), MODIFY COLUMN Max Nullable(Float64)")
	}

	r.sendText("traces", `{"resourceSpans": [{"scopeSpans": [{"spans": [
		{"name": "a forwards", "startTimeUnixNano": "1000", "endTimeUnixNano": "1007"},
		{"name": "b backwards", "startTimeUnixNano": "1000", "endTimeUnixNano": "999"},
		{"name": "c endless", "startTimeUnixNano": "1000"}]}]}]}`)
	r.sendText("metrics", `{"resourceMetrics": [{"scopeMetrics": [{"metrics": [
		{"name": "a zero", "gauge": {"dataPoints": [{"asInt": "0"}]}},
		{"name": "b absent", "gauge": {"dataPoints": [{}]}},
		{"name": "a zero", "histogram": {"dataPoints": [{"sum": 0, "min": 0, "max": 0}]}},
		{"name": "b absent", "histogram": {"dataPoints": [{}]}}]}]}]}`)
	r.sendText("logs", `{"resourceLogs": [{"scopeLogs": [{"logRecords": [{
		"body": {"arrayValue": {"values": [{"intValue": "1"}, {"doubleValue": "NaN"}, {"doubleValue": "-Infinity"}]}},
		"attributes": [
			{"key": "alone", "value": {"doubleValue": "NaN"}},
			{"key": "within", "value": {"kvlistValue": {"values": [
				{"key": "limit", "value": {"doubleValue": "Infinity"}}, {"key": "unit", "value": {"stringValue": "ms"}}]}}}]}]}]}]}`)
	r.runSink("", signals...)

	for _, c := range []struct{ query, exporter, sink string }{
		{"SELECT Duration FROM otel_traces ORDER BY SpanName", "7\n18446744073709551615\n18446744073709550616", "7\n0\n0"},
		{"SELECT Value FROM otel_metrics_gauge ORDER BY MetricName", "0\n0", "0\n\\N"},
		{"SELECT (Sum, Min, Max) FROM otel_metrics_histogram ORDER BY MetricName", "(0,0,0)\n(0,0,0)", "(0,0,0)\n(NULL,NULL,NULL)"},
		{"SELECT Body FROM otel_logs", "", `[1,"NaN","-Infinity"]`},
		{"SELECT LogAttributes FROM otel_logs", "{'alone':'NaN','within':''}", `{'alone':'NaN','within':'{"limit":"Infinity","unit":"ms"}'}`},
	} {
		r.reference.Expect(c.query, c.exporter)
		r.db.Expect(c.query, c.sink)
	}
}

// showRefusedBatches sends the valid messages for which the exporter stores nothing, so that there
// are no rows to compare with. sink must store them.
func (r *exporterRig) showRefusedBatches() {
	logOf := func(double string) string {
		return `{"resourceLogs": [{"scopeLogs": [{"logRecords": [{"attributes": [{"key": "n", "value": {"doubleValue": ` + double + `}}]}]}]}]}`
	}
	r.createTables("logs", "metrics")
	r.broker.CreateTopics(1, nil, r.topic("logs"), r.topic("metrics"))

	for _, c := range []struct{ signal, text, refusal string }{
		{"logs", logOf(`"NaN"`), "unsupported value: NaN"},
		{"logs", logOf("1e20"), "Cannot parse JSON object"},
		{"metrics", `{"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "no type"}, {"gauge": {"dataPoints": [{"asInt": 7}]}}]}]}]}`, "type is unset"},
	} {
		oracle := r.oracle.For(c.signal, r.format)
		messages, err := oracle.Encode(r.Context(), c.text)
		testenv.Check(r, err)

		err = oracle.Export(r.Context(), r.reference.Relay.Address(), r.reference.Name, messages...)
		r.expectText(fmt.Sprint(err), c.refusal)
		r.broker.Produce(r.topic(c.signal), 0, string(messages[0]))
	}
	r.runSink("", "logs", "metrics")

	r.db.Expect("SELECT dynamicType(LogAttributes.n) AS type, LogAttributes.n FROM otel_logs ORDER BY type", "Float64\t100000000000000000000\nString\tNaN")
	r.db.Expect("SELECT Value FROM otel_metrics_gauge", "7")
}

func (r *exporterRig) export(db *testenv.Database, signal string, messages ...[]byte) {
	r.Helper()
	testenv.Check(r, r.oracle.For(signal, r.format).Export(r.Context(), db.Relay.Address(), db.Name, messages...))
}

// createTables has the exporter make the tables in sink's database, and adds what exactly_once needs.
func (r *exporterRig) createTables(signals ...string) {
	r.Helper()
	for _, signal := range signals {
		r.export(r.db, signal)
	}

	names := r.db.Query("SELECT name FROM system.tables WHERE database = currentDatabase() AND engine = 'MergeTree'")
	for name := range strings.FieldsSeq(names) {
		r.db.Query("ALTER TABLE " + name + " MODIFY SETTING non_replicated_deduplication_window = 10000")
	}
}

func (r *exporterRig) topic(signal string) string { return r.name + "_" + signal }

// send gives messages to the exporter, and puts them on the signal's topic.
func (r *exporterRig) send(signal string, messages [][]byte) {
	r.Helper()
	r.export(r.reference, signal, messages...)

	var records []*kgo.Record
	for _, message := range messages {
		records = append(records, &kgo.Record{Topic: r.topic(signal), Value: message})
	}
	r.broker.CreateTopics(1, nil, r.topic(signal))
	r.broker.Send(records...)
}

func (r *exporterRig) sendNasty(signals ...string) {
	r.Helper()
	for _, signal := range signals {
		messages, err := r.oracle.For(signal, r.format).Nasty(r.Context(), nastyMessages)
		testenv.Check(r, err)
		r.send(signal, messages)
	}
}

// sendText sends a message that is written in JSON, in the rig's format.
func (r *exporterRig) sendText(signal, text string) {
	r.Helper()
	messages, err := r.oracle.For(signal, r.format).Encode(r.Context(), text)
	testenv.Check(r, err)
	r.send(signal, messages)
}

// runSink loads the signals' topics to their ends, and expects no dead letter.
func (r *exporterRig) runSink(keys string, signals ...string) {
	r.Helper()
	var mappings, topics []string
	for _, signal := range signals {
		topics = append(topics, r.topic(signal))
		mapping := fmt.Sprintf("topic: %s, format: %s, signal: %s, table: otel_%[3]s, delivery: exactly_once, %s", r.topic(signal), r.format, signal, keys)
		if r.inOneInsert {
			mapping = fmt.Sprintf("batch: {rows: %s, interval: 1h}, %s", r.reference.Query("SELECT count() FROM otel_"+signal), mapping)
		}
		mappings = append(mappings, mapping)
	}

	sink := r.startWith(mappings...)
	r.broker.AwaitNoLag(r.name, topics...)

	for i, signal := range signals {
		m := sink.awaitMapping(i, "rows of "+signal, func(m status.Mapping) bool { return m.Rows+m.DeadLetters > 0 })
		if m.DeadLetters > 0 {
			r.Errorf("%d messages of %s are dead letters:\n%.3000s", m.DeadLetters, signal, sink.Log())
		}
	}
	sink.terminate()
}

func (r *exporterRig) expectColumnType(tableName, column, want string) {
	r.Helper()
	r.db.Expect(fmt.Sprintf("SELECT type FROM system.columns WHERE database = currentDatabase() AND table = '%s' AND name = '%s'", tableName, column), want)
}

func (r *exporterRig) expectSameRows(signals ...string) {
	r.Helper()
	for _, signal := range signals {
		for _, name := range exportersTables(signal) {
			r.expectSame(name, "SELECT "+r.everyColumn(name)+" FROM "+name)
		}
	}

	// The lookup has a row for each trace in each insert, and the two sides cut their inserts differently.
	r.expectSame(traceLookup, "SELECT TraceId, min(Start), max(End) FROM "+traceLookup+" GROUP BY TraceId")
}

// everyColumn lists a table's columns, also the computed ones that * leaves out. The text of a
// JSON hides the types of its paths, so those are listed too.
func (r *exporterRig) everyColumn(tableName string) string {
	r.Helper()
	columns := r.reference.Query("SELECT name, type FROM system.columns WHERE database = currentDatabase() AND table = '" + tableName + "' ORDER BY position")

	var expressions []string
	for line := range strings.SplitSeq(columns, "\n") {
		name, columnType, _ := strings.Cut(line, "\t")
		name = table.Identifier(name)
		expressions = append(expressions, name)

		switch columnType {
		case "JSON":
			expressions = append(expressions, "JSONAllPathsWithTypes("+name+")")
		case "Array(JSON)":
			expressions = append(expressions, "arrayMap(x -> JSONAllPathsWithTypes(x), "+name+")")
		}
	}
	return strings.Join(expressions, ", ")
}

// expectSame wants the same rows from a query in both databases, in any order.
func (r *exporterRig) expectSame(what, query string) {
	r.Helper()
	query += " FORMAT TSVWithNames"
	want := strings.Split(r.reference.Query(query), "\n")
	got := strings.Split(r.db.Query(query), "\n")
	if len(want) == 1 {
		r.Fatalf("%s: the exporter has no rows to compare with", what)
	}

	missing := withoutLines(want, got)
	extra := withoutLines(got, want)
	if len(missing) == 0 && len(extra) == 0 {
		return
	}
	r.Errorf("%s: sink lacks %d of the exporter's %d rows, and has %d others", what, len(missing), len(want)-1, len(extra))

	for i, name := range strings.Split(want[0], "\t") {
		exporters, sinks := fieldOfLines(missing, i), fieldOfLines(extra, i)
		onlyExporters, onlySinks := withoutLines(exporters, sinks), withoutLines(sinks, exporters)
		if len(onlyExporters) > 0 || len(onlySinks) > 0 {
			r.Logf("%s, the shortest values that differ:\nexporter: %s\n    sink: %s", name, shortestLines(onlyExporters), shortestLines(onlySinks))
		}
	}
}

// withoutLines takes one line away from lines for each equal one in others.
func withoutLines(lines, others []string) []string {
	counts := map[string]int{}
	for _, line := range others {
		counts[line]++
	}

	var left []string
	for _, line := range lines {
		counts[line]--
		if counts[line] < 0 {
			left = append(left, line)
		}
	}
	return left
}

func fieldOfLines(lines []string, index int) []string {
	var fields []string
	for _, line := range lines {
		fields = append(fields, strings.Split(line, "\t")[index])
	}
	return fields
}

func shortestLines(lines []string) string {
	slices.SortFunc(lines, func(a, b string) int { return len(a) - len(b) })
	return fmt.Sprintf("%.400q", lines[:min(len(lines), 3)])
}
