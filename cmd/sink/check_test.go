package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"chsink/internal/dev/testenv"
)

// everyKindOfServer has each at ADDRESS, and again under a name that would have to be looked up.
const everyKindOfServer = `
sources:
  kafka:
    brokers: [ADDRESS, kafka.invalid:9092]
    schema_registry: {url: ["http://ADDRESS", "http://registry.invalid"], token_url: "http://ADDRESS", username: u, password: p}
    username: u
    password: p
    sasl: {mechanism: oauthbearer, token_url: "http://ADDRESS"}
  msk: {brokers: [ADDRESS], sasl: {mechanism: aws_msk_iam}}
  rocket: {type: rocketmq, brokers: [ADDRESS, rocket.invalid:9876], mode: broadcasting, offset_dir: offsets}
  tube: {type: tubemq, brokers: [ADDRESS, tube.invalid:8715]}
clickhouse: {addresses: [ADDRESS, clickhouse.invalid:9000], cluster: main}
http: {listen: ADDRESS, peers: [ADDRESS, peers.invalid:9108]}
mappings:
  - {source: kafka, topic_pattern: 'logs\.(.*)', table_from_topic: logs_$1, format: avro, delivery: exactly_once}
  - {source: msk, topic: a, table: a, filter: id > 1, routes: [{when: id > 9, table: large}], schema: {create: true}}
  - {source: rocket, topic: b, table: b, dead_letters: {topic: dead}}
  - {source: tube, topic: c, table: c}
`

// countLookups replaces the resolver with one that counts its questions, and sends none.
func countLookups(t *testing.T) *atomic.Int32 {
	var lookups atomic.Int32
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		lookups.Add(1)
		return nil, errors.New("this test has no name server")
	}}
	return &lookups
}

// countConnections makes a connection of its own, and counts those that wait before it.
func countConnections(t *testing.T, listener net.Listener) int {
	last, err := net.Dial("tcp", listener.Addr().String())
	testenv.Check(t, err)
	defer last.Close()

	for count := 0; ; count++ {
		conn, err := listener.Accept()
		testenv.Check(t, err)
		conn.Close()
		if conn.RemoteAddr().String() == last.LocalAddr().String() {
			return count
		}
	}
}

func TestOfflineCheckTouchesNothing(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer listener.Close()
	lookups := countLookups(t)
	file := writeFile(t, "sink.yaml", strings.ReplaceAll(everyKindOfServer, "ADDRESS", listener.Addr().String()))
	folder := filepath.Dir(file)
	t.Chdir(folder)
	t.Setenv("TMPDIR", folder)
	t.Setenv("HOME", folder)
	// AWS's library looks this name up as soon as it reads its settings.
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://credentials.invalid/")

	out, err := sink(t, "check", "--offline", "--config", file)
	testenv.Check(t, err)
	expectText(t, out, `reads the topics that match logs\.(.*) as avro`, "writes to default.logs_$1, with delivery exactly_once",
		"routes to default.large where id > 9", "No problems found.\nNot checked, as no server was asked:")

	files, err := os.ReadDir(folder)
	testenv.Check(t, err)
	if connections := countConnections(t, listener); connections > 0 || lookups.Load() > 0 || len(files) > 1 {
		t.Errorf("the check made %d connection(s) and %d lookup(s), and left %v", connections, lookups.Load(), files)
	}
	if _, err := net.LookupHost("kafka.invalid"); err == nil || lookups.Load() == 0 {
		t.Error("lookups are not counted")
	}
}

func TestOfflineCheckFindsWhatNeedsNoServer(t *testing.T) {
	check := func(source, rest string) string {
		file := writeFile(t, "sink.yaml", "sources: {main: {brokers: [127.0.0.1:1], "+source+"}}\nclickhouse: {addresses: [127.0.0.1:1]}\n"+rest)
		out, err := sink(t, "check", "--offline", "--config", file)
		return fmt.Sprintf("%sfailed: %t, %v", out, err != nil, err)
	}
	mapping := func(keys string) string { return "mappings: [{topic: t, table: t, " + keys + "}]" }

	expectText(t, check("", mapping("filter: 'id >'")), "failed: true", "sink.yaml:3: mappings[0].filter: unexpected token")
	expectText(t, check("", mapping("format: avro, schema_file: absent.avsc")), "failed: true", "absent.avsc")
	expectText(t, check("", mapping("format: protobuf, schema_file: sink.yaml")), "failed: true", "mapping t:")
	expectText(t, check("type: tubemq", mapping("delivery: exactly_once")), "failed: true", "exactly_once needs a source of type kafka")
	expectText(t, check("type: tubemq, group: 1st", mapping("")), "failed: true", "does not allow the group name")
	if got := check("tls: {ca_file: sink.yaml}", mapping("")); !strings.Contains(got, "no certificate") || strings.Contains(got, "export") {
		t.Errorf("a file with the wrong content gave:\n%s", got)
	}

	expectText(t, check("", mapping("group: g\u00a0")), "failed: false", "WARNING", "sink.yaml:3: a no-break space")

	const exposed = "\nhttp: {pprof: true, peers: ['127.0.0.1:1'], "
	expectText(t, check("", mapping("")+exposed+"listen: ':9108'}"), "note     http.pprof is set", "note     http.peers is set", "No problems found.")
	for _, rest := range []string{"listen: ':9108', token: t}", "listen: 'localhost:9108'}", "listen: '[::1]:9108'}"} {
		if got := check("", mapping("")+exposed+rest); strings.Contains(got, "note") || !strings.Contains(got, "failed: false") {
			t.Errorf("%s gave:\n%s", rest, got)
		}
	}
	expectText(t, check("", "mappings: [{topic: t, table: shop.parcels, routes: [{when: id > 1, table: old.parcels}]}]"),
		`note     "shop.parcels" is the whole name of a table in the database default`, "set database: shop,", "set database: old,")

	manyGroups := "memory_limit: 64MiB\nmappings:\n"
	for i := range 9 {
		manyGroups += fmt.Sprintf("  - {name: m%d, group: g%[1]d, topic: t, table: t}\n", i)
	}
	expectText(t, check("", manyGroups), "failed: false", "WARNING  9 consumer groups need a memory_limit", "1 warning(s)")
}

func TestOfflineCheckPassesWithTheStandInsThatItPrints(t *testing.T) {
	file := writeFile(t, "sink.yaml", `
sources:
  east-1:
    brokers: [127.0.0.1:1]
    username: ${CHSINK_ABSENT_USER}
    sasl: {mechanism: gssapi, keytab_file: absent.keytab, krb5_file: absent.conf}
    tls: {cert_file: absent.pem, key_file: absent.key}
clickhouse: {addresses: [127.0.0.1:1], password_file: absent}
http: {token: "${CHSINK_ABSENT_TOKEN}"}
mappings: [{topic: t, table: t}]
`)
	if _, err := sink(t, "check", "--config", file); err == nil || strings.Contains(err.Error(), "stand-in") {
		t.Errorf("a check with servers gave %v", err)
	}

	// The files of sasl are read only once the configuration has loaded.
	for _, wanted := range [][]string{
		{"CHSINK_ABSENT_TOKEN=", "CHSINK_ABSENT_USER=", "SINK_CLICKHOUSE_PASSWORD_FILE=/dev/null", "SINK_SOURCES_EAST_1_TLS_ENABLED=false"},
		{"SINK_SOURCES_EAST_1_SASL_KEYTAB_FILE=/dev/null", "SINK_SOURCES_EAST_1_SASL_KRB5_FILE=/dev/null"},
	} {
		_, err := sink(t, "check", "--offline", "--config", file)
		expectText(t, fmt.Sprint(err), wanted...)
		for _, match := range regexp.MustCompile(`(?m)^  export (\w+)=(.*)$`).FindAllStringSubmatch(fmt.Sprint(err), -1) {
			t.Setenv(match[1], match[2])
		}
	}

	_, err := sink(t, "check", "--offline", "--config", file)
	testenv.Check(t, err)
}
