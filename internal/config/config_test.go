package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"chsink/source"
	"chsink/source/kafka"
	"chsink/source/nats"
	"chsink/source/rocketmq"
	"chsink/source/tubemq"
)

const (
	servers = "sources:\n  main: {type: kafka, brokers: [localhost:9092]}\nclickhouse:\n  addresses: [localhost:9000]\n"
	// minimal has seven lines, and can go on inside its mapping.
	minimal = servers + "mappings:\n  - topic: orders\n    table: orders\n"
)

func load(t testing.TB, text string) (*Config, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "sink.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(file, builtIn())
}

func mustLoad(t *testing.T, text string) *Config {
	t.Helper()
	c, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryExampleLoads(t *testing.T) {
	files, _ := filepath.Glob("../../configs/*.yaml")
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range files {
		if _, err := Load(file, builtIn()); err != nil {
			t.Error(err)
		}
	}
}

func TestDefaults(t *testing.T) {
	c := mustLoad(t, minimal)
	want := Mapping{
		Name: "orders", Topic: "orders", Topics: []string{"orders"}, Database: "default", Table: "orders", Source: "main", Group: "chsink",
		Format: "json", Delivery: AtLeastOnce, OnViewError: WaitForView, MaxMessageBytes: 16 * MiB, DeadLetters: DeadLetters{Table: "sink_dead_letters", Keep: KeepMessage},
		Batch: Batch{200_000, 32 * MiB, time.Second}, Retry: Retry{100 * time.Millisecond, 10 * time.Second, 3}, InsertTimeout: time.Minute,
	}
	if !reflect.DeepEqual(*c.Mappings[0], want) {
		t.Errorf("got %+v", *c.Mappings[0])
	}
	s := c.Sources["main"]
	if got := fmt.Sprintln(c.MemoryLimit, c.ShutdownTimeout, c.HTTP.Listen, c.Log, s.SessionTimeout, s.OnOffsetLost, c.ClickHouse.Compression, c.ClickHouse.Username); got !=
		"256MiB 25s 127.0.0.1:9108 {info text} 30s earliest auto default\n" {
		t.Errorf("got %s", got)
	}
}

func TestKeysMustSuitTheSource(t *testing.T) {
	for _, c := range []struct{ source, mapping, want string }{
		{"type: kafka", "tags: [a]", "tags: applies only to a source of type rocketmq or tubemq"},
		{"type: tubemq", "sql92: a > 1", "sql92: applies only to a source of type rocketmq"},
		{"type: rocketmq", "tags: ['a || b']", `tags[0]: "a || b" is not a tag`},
		{"type: rocketmq", "tags: [a], sql92: a > 1", "keep one of them"},
		{"type: tubemq", "delivery: exactly_once", "exactly_once needs a source of type kafka"},
		{"type: rocketmq, mode: broadcasting", "", "offset_dir: is required for broadcasting"},
		{"type: rocketmq, offset_dir: d", "", "offset_dir: applies only"},
		{"type: rocketmq, password: p", "", "username: is required"},
		{"type: rocketmq, tls: {ca_file: absent.pem}", "", "tls: ca_file: open"},
		{"type: rocketmq, tls: {ca_file: sink.yaml}", "", "has no certificate in PEM form"},
		{"type: rocketmq, tls: {cert_file: c.pem}", "", "needs both cert_file and key_file"},
		{"type: tubemq, source_count: 2", "", "node_id: is required with source_count"},
		{"type: tubemq, source_count: 2, node_id: 2", "", "node_id: must be below source_count"},
		{"type: tubemq, node_id: 1", "", "node_id: must be below source_count"},
		{"type: tubemq", "dead_letters: {topic: t}", "would go round for ever"},
		{"type: tubemq", "dead_letters: {topic: d, stop: true}", "stop is set too"},
		{"type: tubemq", "start_from: 2025-01-01T00:00:00Z", "TubeMQ cannot find a time"},
	} {
		_, err := load(t, fmt.Sprintf("sources: {main: {brokers: [h:1], %s}}\nclickhouse: {addresses: [h:1]}\nmappings: [{topic: t, table: t, %s}]", c.source, c.mapping))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s; %s: got %v", c.source, c.mapping, err)
		}
	}
}

func TestMistakesNameLineAndRemedy(t *testing.T) {
	for text, want := range map[string]string{
		minimal + "    tabel: x\n":                                `:8: mappings[0].tabel: unknown key; did you mean "table"?`,
		minimal + "Handlers: 2\n":                                 `:8: Handlers: unknown key; did you mean "handlers"?`,
		minimal + "shutdown_timeout: 5\n":                         ":8: shutdown_timeout: 5 has no unit; write 5s or 5ms",
		minimal + "handlers: 1.9\n":                               `:8: handlers: "1.9" is not a whole number`,
		minimal + "memory_limit: lots\n":                          `:8: memory_limit: "lots" is not a size`,
		minimal + "log:\n":                                        ":8: log: has no value",
		minimal + "log: debug\n":                                  ":8: log: must hold keys and values; valid here: level, format",
		minimal + "    table: again\n":                            ":8: mappings[0].table: is already set on line 7",
		minimal + "    group: ${CHSINK_UNSET}\n":                  ":8: mappings[0].group: the variable CHSINK_UNSET is not set",
		minimal + "    delivery: once\n":                          `:8: mappings[0].delivery: "once" is not supported; use at_least_once or exactly_once or best_effort`,
		minimal + "    batch: {rows: 0}\n":                        ":8: mappings[0].batch.rows: must be from 1 to 1000000",
		minimal + "    insert_timeout: 2h\n":                      ":8: mappings[0].insert_timeout: must be from 1s to 1h",
		minimal + "    unnest: 'batch[]'\n":                       ":8: mappings[0].unnest: must be the names that lead to an array",
		minimal + "    exclude: ['*.token']\n":                    ":8: mappings[0].exclude[0]: must be the names that lead to a field",
		minimal + "    batch: {bytes: 1GiB}\n":                    ":8: mappings[0].batch.bytes: 1024MiB needs a memory_limit of at least 4096MiB",
		minimal + "    start_from: yesterday\n":                   `:8: mappings[0].start_from: "yesterday" is not earliest, latest or a time`,
		minimal + "    source: mian\n":                            `:8: mappings[0].source: there is no source "mian"; did you mean "main"?`,
		minimal + "    columns: {a: b}\n":                         ":8: mappings[0].columns: must be a list",
		minimal + "    columns: [{name: a, unit: min}]\n":         `:8: mappings[0].columns[0].unit: "min" is not a unit`,
		minimal + "    columns: [{name: a, layout: DD/MM}]\n":     `:8: mappings[0].columns[0].layout: "DD/MM" is not a layout`,
		minimal + "    columns: [{name: a, meta: header.}]\n":     `:8: mappings[0].columns[0].meta: "header." is not topic`,
		minimal + "    columns: [{name: a}, {name: a}]\n":         `:8: mappings[0].columns[1].name: column "a" has two entries`,
		minimal + "  - {topic: orders, table: other}\n":           `:8: mappings[1]: topic "orders" is already read by mappings[0]`,
		minimal + "  - {topic: other}\n":                          ":8: mappings[1].table: is required",
		minimal + "---\nhandlers: 1\n":                            ":8: a second YAML document",
		minimal + "log:\n\tlevel: info\n":                         ":9: invalid YAML",
		strings.Replace(minimal, ":9092]", "]", 1):                ":2: sources.main.brokers[0]: must be a host and a port",
		strings.Replace(minimal, "}", ", session_timeout: 3}", 1): ":2: sources.main.session_timeout: 3 has no unit",
		"# nothing\n": ":1: the file is empty",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), "sink.yaml"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got %v\nwant only %s", text, err, want)
		}
	}
}

func TestAllMistakesComeAtOnceInOrder(t *testing.T) {
	_, err := load(t, minimal+"    batch: {interval: 1}\n    formt: json\n  - {table: t}\nlog: {level: loud}\n")
	var lines []string
	for line := range strings.Lines(fmt.Sprint(err)) {
		lines = append(lines, strings.Split(line, ":")[1])
	}
	if !slices.Equal(lines, []string{"8", "9", "10", "11"}) {
		t.Errorf("got:\n%v", err)
	}
}

func TestVariablesAndOverrides(t *testing.T) {
	t.Setenv("PASSWORD", "a: {b} #c")
	t.Setenv("SINK_HTTP_LISTEN", ":1234")
	t.Setenv("SINK_SOURCES_MAIN_BROKERS", "a:1, b:2")
	c := mustLoad(t, servers+"  password: ${PASSWORD}\nmappings: [{topic: '${CHSINK_UNSET:-fallback}', table: '$${literal}'}]\n")
	if m := c.Mappings[0]; c.ClickHouse.Password != "a: {b} #c" || c.HTTP.Listen != ":1234" || m.Topic != "fallback" || m.Table != "${literal}" ||
		!slices.Equal(c.Sources["main"].Brokers, []string{"a:1", "b:2"}) || c.Sources["main"].Type != "kafka" {
		t.Errorf("got %+v, %+v, %+v", c, m, c.Sources["main"])
	}
	t.Setenv("SINK_SHUTDOWN_TIMEOUT", "5")
	if _, err := load(t, minimal); err == nil || !strings.HasPrefix(err.Error(), "SINK_SHUTDOWN_TIMEOUT") {
		t.Errorf("got %v", err)
	}
}

func TestValuesKeepTheirCaseAndSpelling(t *testing.T) {
	m := mustLoad(t, "\ufeff"+strings.ReplaceAll(servers+`mappings:
  - &first
    topic: 007
    table: No
    dead_letters: {stop: true}
    start_from: 2025-03-04T05:06:07Z
    columns: [{name: City, from: Geo.City}, {name: b, from: [geo.city]}, {name: c, meta: header.Trace.ID, layout: "%d/%m/%Y"}]
  - {<<: *first, topic: second}
`, "\n", "\r\n")).Mappings
	got := fmt.Sprintf("%s %s %s %s %v %d %q %q %s %s", m[0].Topic, m[1].Topic, m[1].Table, m[1].Columns[0].Name, m[1].DeadLetters.Stop,
		m[1].StartFrom.Time.Unix(), []string(m[1].Columns[0].From), []string(m[1].Columns[1].From), m[1].Columns[2].Meta.Header(), m[1].Columns[2].Layout)
	if want := `007 second No City true 1741064767 ["Geo" "City"] ["geo.city"] Trace.ID 02/01/2006`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestSecretsNeverShow(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("hunter2\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := mustLoad(t, servers+"  password_file: "+file+"\nmappings: [{topic: a, table: a}]\n").ClickHouse
	encoded, _ := json.Marshal(c)
	if shown := fmt.Sprintf("%v %+v %#v %s", c, c, c, encoded); c.Password != "hunter2" || strings.Contains(shown, "hunter2") {
		t.Errorf("got %s", shown)
	}
	for _, clickhouse := range []string{"{password: [hunter2]}", "{password:hunter2}", "{password: *hunter2}", "{addresses: ['tcp://me:hunter2@host:9000']}"} {
		if _, err := load(t, "clickhouse: "+clickhouse); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", clickhouse, err)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(minimal + "    columns: [{name: a, from: [b], unit: ms}]\n    batch: {bytes: 1.5MB}\n")
	f.Add("a: &a {<<: *a}\nmappings: &m [*m, *a, null]\nsources: {a: , b: {}}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "password_file") {
			return // it would read whatever path the fuzzer makes up
		}
		if c, err := load(t, text); err == nil && (len(c.Mappings) == 0 || c.Sources[c.Mappings[0].Source] == nil) {
			t.Fatalf("%q loaded as %+v", text, c)
		} else if err != nil && !strings.Contains(err.Error(), "sink.yaml:") {
			t.Fatalf("%q: the error names no line: %v", text, err)
		}
	})
}

func builtIn() []source.Driver {
	return []source.Driver{kafka.Driver(), rocketmq.Driver(), tubemq.Driver(), nats.Driver()}
}
