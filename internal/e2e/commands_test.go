package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

func (r *rig) expectCommand(wantCode int, stdin string, args []string, parts ...string) string {
	r.Helper()
	out, code := r.command(stdin, args...)
	if code != wantCode {
		r.Errorf("sink %v exited with %d, want %d:\n%s", args, code, wantCode, out)
	}
	r.expectText(out, parts...)
	return out
}

func TestCheckPrintsColumnsAndWritesNothing(t *testing.T) {
	r := newRig(t)
	r.create(3, "(id UInt32, city String, tier String DEFAULT 'basic', twice UInt64 MATERIALIZED id * 2) ENGINE = MergeTree ORDER BY id")
	file := r.configure(r.mapping("columns: [{name: city, from: geo.city}]"))
	r.expectCommand(0, "", []string{"check", "--config", file},
		"3 partition(s)", "field geo > city", "else DEFAULT 'basic'", "MATERIALIZED id * 2", "at_least_once", "will be created", "No problems found.")
	r.db.Expect("SHOW TABLES", "t")
	if offsets := r.broker.Committed(r.name, r.name); len(offsets) > 0 {
		t.Errorf("check committed %v", offsets)
	}
}

func TestCheckReportsEveryProblem(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	file := r.configure("topic: absent, table: absent", r.mapping("columns: [{name: di, from: x}]"))
	r.expectCommand(1, "", []string{"check", "-c", file},
		"topic absent: it does not exist", r.name+".absent does not exist", `.yaml:6: mappings[1].columns[0]: `+r.name+`.t has no column "di"; did you mean "id"?`, "3 problem(s)")
}

func TestRunRefusesAColumnThatCannotBeFilled(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt32, visitors AggregateFunction(uniq, UInt64)) ENGINE = MergeTree ORDER BY id")
	r.expectCommand(1, "", []string{"run", "--config", r.configure(r.mapping(""))}, `column "visitors"`, "AggregateFunction(uniq, UInt64) cannot be filled")
}

func TestBadConfigurationAndVersion(t *testing.T) {
	r := newRig(t)
	r.expectCommand(1, "", []string{"run", "--config", r.configure(r.mapping("batch: {intervall: 1s}"))}, `.yaml:5: mappings[0].batch.intervall: unknown key; did you mean "interval"?`)
	r.expectCommand(1, "", []string{"run"}, "--config")
	r.expectCommand(0, "", []string{"version"}, "sink ")
}

func TestPreview(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt32, tier String DEFAULT 'basic', twice UInt64 MATERIALIZED id * 2, CONSTRAINT small CHECK id < 100) ENGINE = MergeTree ORDER BY id")
	args := []string{"preview", "--config", r.configure(r.mapping(""))}
	const samples = "\ufeff{\"id\":1}\r\n\r\n{\n  \"id\": 2,\n  \"tier\": \"gold\"\n}\n{\"id\":-1}\n{\"id\":500}\n{\"id\":\n"
	testenv.Check(t, os.WriteFile(filepath.Join(r.dir, "samples.json"), []byte(samples), 0o600))
	want := []string{
		`{"id":1,"tier":"basic","twice":2}` + "\n" + `{"id":2,"tier":"gold","twice":4}`,
		"dead letter (line 7): column id: -1 is out of range", "dead letter (line 8): column id: ClickHouse refuses it: Constraint `small` is violated",
		"dead letter (line 9): invalid JSON", "5 message(s): 2 row(s), 3 dead letter(s)",
	}
	r.expectCommand(0, "", append(args, "samples.json"), want...)
	r.expectCommand(0, samples, args, want...)

	r.produce(1, 0, 50, plain)
	r.expectCommand(0, "", args, `{"id":49,"tier":"basic","twice":98}`)
	r.expectCommand(1, "", append(args, "--mapping", "nope"), `there is no mapping "nope"`)
	r.db.Expect("SELECT count() FROM t", "0")
	r.db.Expect("SHOW TABLES", "t")
}

func TestMetricsStartAtZeroAndLogsAreJSON(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	r.top = "log: {format: json}"
	sink := r.start("name: m")
	series := func(values ...string) (lines []string) {
		for i, name := range []string{
			"messages_total", "rows_total", "dead_letters_total", "insert_duration_seconds_count", "retries_total", "lag_messages", "lag_seconds", "backlog_bytes",
		} {
			lines = append(lines, fmt.Sprintf("sink_%s{mapping=\"m\"} %s\n", name, values[min(i, len(values)-1)]))
		}
		return lines
	}
	counters := series("0")[:5] // the lag has no value while it is unknown
	r.expectText(sink.metrics(), counters...)
	sink.await("the start", func(m status.Mapping) bool { return m.State == status.Running })
	r.expectText(sink.metrics(), series("0")...)
	sink.Signal(syscall.SIGHUP)
	r.broker.Produce(r.name, 0, `[{"id":1},{"id":2},{"id":3}]`, "bad")
	sink.await("two messages", func(m status.Mapping) bool { return m.Messages == 2 && m.BacklogBytes == 0 })
	r.expectText(sink.metrics(), series("2", "3", "1", "1", "0")...)
	sink.terminate()
	for line := range strings.Lines(sink.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
}

func TestNotReadyWithoutKafka(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t " + idTable)
	nobody, err := testserver.FreeAddress()
	testenv.Check(t, err)
	r.brokers = nobody
	sink := r.start("")
	sink.awaitTrouble(status.CauseSource, "cannot reach Kafka")
	for route, want := range map[string]int{"/healthz": 200, "/readyz": 503} {
		if code, _, err := sink.Get(t.Context(), route); code != want {
			t.Errorf("%s: %d, %v; want %d", route, code, err, want)
		}
	}
	sink.terminate()
}

func TestCredentialsGrantsAndSettings(t *testing.T) {
	t.Parallel()
	server := testenv.OwnClickHouse(t)
	r := newRigOn(t, server, servers.Kafka(t).Address)
	r.db = testenv.NewDatabase(t, server, "granted")
	r.create(1, "(id UInt32, tier String DEFAULT 'basic', CONSTRAINT small CHECK id < 100) ENGINE = MergeTree ORDER BY id"+windowed)
	r.broker.Produce(r.name, 0, plain(0), `{"id":1,"tier":"gold"}`, plain(500))

	for login, reason := range map[string]string{
		"username: viewer, password: viewer-secret": "code 497",
		"username: frozen, password: frozen-secret": "code 164",
	} {
		r.clickhouse = login
		sink := r.start("")
		m := sink.await(reason, func(m status.Mapping) bool { return strings.Contains(m.Reason, reason) })
		out := r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping(""))}, reason)
		sink.terminate()
		if m.Cause != status.CauseAccess || m.DeadLetters != 0 || strings.Contains(out+m.Reason+sink.Log(), "-secret") {
			t.Errorf("%s: %+v\n%s", login, m, out)
		}
	}

	r.clickhouse = "username: loader, password: loader-secret"
	r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping("delivery: exactly_once"))})
	sink := r.start("delivery: exactly_once")
	r.expectOnce(2)
	sink.terminate()
	r.db.Expect("SELECT offset FROM sink_dead_letters", "2")

	// This server ignores async_insert, so only its log shows that it is turned off.
	r.db.Query("SYSTEM FLUSH LOGS")
	r.db.Expect(`SELECT DISTINCT Settings['async_insert'], Settings['max_execution_time'], Settings['insert_deduplication_token'] LIKE 'chsink-%'
		FROM system.query_log WHERE user = 'loader' AND type = 'QueryFinish' AND written_rows > 0 AND has(tables, 'granted.t')`, "0\t60\t1")

	// Last, because the embedded server aborts after it has refused a login.
	r.clickhouse = "username: loader, password: wrong-secret"
	if out := r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping(""))}, "code 516"); strings.Contains(out, "-secret") {
		t.Errorf("the password shows in:\n%s", out)
	}
}
