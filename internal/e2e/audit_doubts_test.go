package e2e_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/audit"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

func TestAuditOfACompactedTopic(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t " + auditedIDs)
	r.createCompactedTopic()
	next := 0
	send := func(key int) {
		r.broker.Send(&kgo.Record{Topic: r.name, Key: fmt.Append(nil, key), Value: []byte(plain(next))})
		next++
	}
	for key := range 10 {
		send(key)
	}
	file := r.configure(r.mapping(auditKeys))
	r.loadAndStop(file, r.name)

	// These replace the first message, a middle one and the last.
	for _, key := range []int{0, 4, 9} {
		send(key)
	}
	testenv.Await(t, "compaction", func() (bool, string) {
		send(next) // a new segment lets the cleaner have the last one
		reader := testenv.NewBroker(t, r.broker.Address, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.name: {0: kgo.NewOffset().At(9)}}))
		defer reader.Client.Close()
		first := reader.Client.PollRecords(t.Context(), 1).Records()[0].Offset
		return first > 9, fmt.Sprint("offset ", first)
	})

	r.db.Query("DELETE FROM t WHERE id IN (4, 5)")
	want := audit.Totals{Rows: 7, NoMessage: 1, Unjudged: 2, Unconfirmed: int64(next - 10), Repaired: 1}
	r.expectTotals(r.audit(0, file, "--repair"), want, "as after compaction")
	r.db.Expect("SELECT arraySort(groupArray(id)) FROM t", "[0,1,2,3,5,6,7,8,9]")
}

func TestAuditRepairOfMessagesThatFail(t *testing.T) {
	r := newRig(t)
	r.create(1, auditedIDs)
	r.db.Query("CREATE TABLE refunds AS t")
	keys := auditKeys + "unnest: items, routes: [{when: \"kind == 'refund'\", table: refunds, columns: [" + auditRules + "]}], "
	file, stopping := r.configure(r.mapping(keys)), r.configure(r.mapping(keys+"dead_letters: {stop: true}"))
	r.broker.Produce(r.name, 0, orderOf(1), orderOf(4), orderOf(5))
	r.loadAndStop(file, r.name)

	// The mapping refuses the first message, and from now on the server refuses the route's row of the second.
	r.db.Query("DELETE FROM sink_dead_letters WHERE 1")
	r.db.Query("DELETE FROM refunds WHERE 1")
	r.db.Query("ALTER TABLE refunds ADD CONSTRAINT other CHECK id != 42")

	r.expectTotals(r.audit(1, stopping, "--repair"), audit.Totals{Rows: 1, Missing: 2, Repaired: 1}, "dead_letters.stop")
	r.db.Expect("SELECT (SELECT groupArray(id) FROM refunds), (SELECT count() FROM sink_dead_letters)", "[52]\t0")

	// The checksum of t agrees, and a replay would repeat its rows of the second message.
	r.expectTotals(r.audit(0, file, "--repair"), audit.Totals{Rows: 1, DeadLetters: 2, Repaired: 2})
	r.db.Query("DELETE FROM sink_dead_letters WHERE offset = 1")
	r.expectTotals(r.audit(0, file, "--repair"), audit.Totals{Rows: 1, DeadLetters: 2, Repaired: 1}, "a replay would repeat those")
}

func TestAuditTakesNoEmptyAnswerForMissingRows(t *testing.T) {
	r := newRig(t)
	r.create(1, auditedIDs)
	r.produce(1, 0, 10, plain)
	r.loadAndStop(r.configure(r.mapping(auditKeys)), r.name)
	r.db.Query("DELETE FROM t WHERE id = 5")

	// A proxy loses the rows of each recount, and ends its answer in good order.
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.db.Server.HTTP})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // the server refuses one that breaks off
		if !bytes.Contains(body, []byte("OVER ()")) || !bytes.Contains(body, []byte("emptyArrayUInt32")) {
			request.Body = io.NopCloser(bytes.NewReader(body))
			server.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(proxy.Close)
	r.destination = fmt.Sprintf("addresses: [%q], protocol: http", proxy.Listener.Addr())

	r.expectCommand(1, "", auditArguments(r.configure(r.mapping(auditKeys)), "--repair"), "broke off")
	r.db.Expect("SELECT count() FROM t", "9")
}

func TestAuditTakesNoHiddenRowsForMissing(t *testing.T) {
	testenv.SkipIfShort(t)
	t.Parallel()

	// The embedded build reads policies only from its configuration.
	const users = `<clickhouse>
		<profiles><basic><additional_table_filters>{'default.filtered': 'id != 5'}</additional_table_filters></basic></profiles>
		<users><basic><databases><default><t><filter>id != 5</filter></t><plain><filter>id != 5</filter></plain></default></databases></basic></users>
	</clickhouse>`
	dir := t.TempDir()
	testenv.Check(t, os.Mkdir(filepath.Join(dir, "users.d"), 0o750))
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "users.d", "policy.xml"), []byte(users), 0o600))
	clickhouse, err := testserver.StartClickHouse(t.Context(), dir)
	testenv.Check(t, err)
	t.Cleanup(clickhouse.Kill)

	r := newRigOn(t, clickhouse, servers.Kafka(t).Address)
	r.broker.CreateTopics(1, nil, r.name)
	r.db.Query("CREATE TABLE default.t " + auditedIDs)
	r.produce(1, 0, 10, plain)
	r.clickhouse = "username: basic"
	into := func(table string) string {
		return r.configure(auditKeys + "database: default, table: " + table + ", topic: " + r.name)
	}
	r.loadAndStop(into("t"), r.name)
	r.db.Query("CREATE TABLE default.plain ENGINE = Log AS SELECT * FROM default.t")
	r.db.Query("CREATE TABLE default.filtered ENGINE = MergeTree ORDER BY id AS SELECT * FROM default.t")

	for _, table := range []string{"t", "plain", "filtered"} {
		r.expectTotals(r.audit(0, into(table), "--repair"), audit.Totals{Rows: 9, Unjudged: 1}, "a row policy")
	}
	r.db.Expect("SELECT count() FROM merge('default', '^(t|plain|filtered)$')", "30")
}
