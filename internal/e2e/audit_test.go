package e2e_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/audit"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

const (
	auditColumns = "_topic LowCardinality(String), _partition LowCardinality(String), _offset Int64"
	auditRules   = "{name: _topic, meta: topic}, {name: _partition, meta: partition}, {name: _offset, meta: offset}"
	auditKeys    = "columns: [" + auditRules + "], "
	auditedIDs   = "(id UInt32, " + auditColumns + ") ENGINE = MergeTree ORDER BY id"
)

// auditArguments take in the whole topic, unless further ones say otherwise.
func auditArguments(file string, more ...string) []string {
	return append([]string{"audit", "--config", file, "--from", "earliest", "--to", "latest"}, more...)
}

func (r *rig) audit(wantCode int, file string, more ...string) (report audit.Report) {
	r.Helper()
	out := r.expectCommand(wantCode, "", append(auditArguments(file, more...), "--json"))
	if err := json.Unmarshal([]byte(regexp.MustCompile(`(?m)^\{.*`).FindString(out)), &report); err != nil {
		r.Fatalf("%v:\n%s", err, out)
	}
	return report
}

// expectTotals also wants some texts in the report.
func (r *rig) expectTotals(report audit.Report, want audit.Totals, parts ...string) {
	r.Helper()
	text := report.Text() + report.Summary
	if report.Totals != want {
		r.Errorf("want %+v, got %+v:\n%s", want, report.Totals, text)
	}
	r.expectText(text, parts...)
}

// loadAndStop runs sink until it has confirmed the topics.
func (r *rig) loadAndStop(file string, topics ...string) {
	r.Helper()
	sink := r.startOn(file)
	r.broker.AwaitNoLag(r.name, topics...)
	sink.terminate()
}

func doubling(table, where string) string {
	return fmt.Sprintf("INSERT INTO %s SETTINGS insert_deduplicate = 0 SELECT * FROM %[1]s WHERE %s", table, where)
}

// orderOf has three items, of which the last goes to a route. Their ids are ten times the order's, and then 0, 1 and 2.
func orderOf(id int) string {
	switch id {
	case 1:
		return `{"items":[{"id":"bad"}]}`
	case 2:
		return `{"items":[{"id":20,"qty":200}]}` // only the server refuses it
	case 3:
		return `{"items":[{"id":30,"kind":"test"}]}`
	}
	return fmt.Sprintf(`{"items":[{"id":%d},{"id":%d,"note":"n"},{"id":%d,"kind":"refund"}]}`, 10*id, 10*id+1, 10*id+2)
}

func TestAuditFindsAndRepairsExactlyWhatIsMissing(t *testing.T) {
	r := newRig(t)
	r.create(2, "(id UInt32, qty UInt8, note String DEFAULT 'none', n UInt16, "+auditColumns+", CONSTRAINT small CHECK qty < 100) ENGINE = MergeTree ORDER BY id"+windowed)
	r.db.Query("CREATE TABLE refunds (id UInt32, topic Nullable(String), part UInt8, pos UInt32) ENGINE = MergeTree ORDER BY id")
	mapping := r.mapping("unnest: items, filter: \"kind != 'test'\", columns: [" + auditRules + ", {name: n, meta: index}], routes: [{when: \"kind == 'refund'\", " +
		"table: refunds, columns: [{name: topic, meta: topic}, {name: part, meta: partition}, {name: pos, meta: offset}]}]")
	file := r.configure(mapping)
	r.destination = fmt.Sprintf("addresses: [%q], protocol: http", r.db.Server.HTTP)
	overHTTP := r.configure(mapping)

	// Each partition has two buckets. The first also gets a tombstone, an aborted message and its marker.
	const orders = 9000
	r.produce(2, 0, orders, orderOf)
	r.broker.Send(&kgo.Record{Topic: r.name, Key: []byte("gone")})
	transactional := testenv.NewBroker(t, r.broker.Address, kgo.TransactionalID(r.name))
	testenv.Check(t, transactional.Client.BeginTransaction())
	transactional.Produce(r.name, 0, orderOf(orders))
	testenv.Check(t, transactional.Client.EndTransaction(t.Context(), kgo.TryAbort))
	testenv.Await(t, "the marker", func() (bool, string) {
		ends, err := r.broker.Admin.ListCommittedOffsets(t.Context(), r.name)
		return ends[r.name][0].Offset == orders/2+3, fmt.Sprint(ends, err)
	})
	r.loadAndStop(file, r.name)
	r.produce(2, orders, orders+4, orderOf)

	const contents = "SELECT (SELECT (count(), sum(cityHash64(*))) FROM t), (SELECT (count(), sum(cityHash64(*))) FROM refunds)"
	loaded := r.db.Query(contents)
	whole := audit.Totals{Rows: orders - 3, DeadLetters: 2, Filtered: 1, Tombstones: 1, NoMessage: 2, Unconfirmed: 4}
	for _, file := range []string{file, overHTTP} {
		report := r.audit(0, file)
		r.expectTotals(report, whole, "NOT all were judged: the daemon has yet to confirm 4 of 9007 offset(s)")
		if report.Recounts != 2 {
			t.Errorf("the unconfirmed messages should have each table recounted once, and there were %d recounts", report.Recounts)
		}
	}

	// A run of messages, one of two rows, a route's row, and both kinds of dead letter.
	damage := func() {
		r.db.Query("DELETE FROM t WHERE id BETWEEN 81000 AND 82999 OR id = 101")
		r.db.Query("DELETE FROM refunds WHERE id = 112")
		r.db.Query("DELETE FROM sink_dead_letters WHERE 1")
	}
	damaged, repaired := whole, whole
	damaged.Rows, damaged.DeadLetters, damaged.Missing = whole.Rows-202, 0, 204
	repaired.Repaired = 204

	// The second time, the table knows the tokens of the first.
	for _, file := range []string{file, overHTTP} {
		damage()
		before := r.db.Query(contents)
		r.expectTotals(r.audit(1, file), damaged, "partition 0: 4050 to 4149\n", "partition 1: 4050 to 4149\n", "only some of the rows", "have no dead letter")
		r.db.Expect(contents, before)

		r.expectTotals(r.audit(0, file, "--repair"), repaired, "have become dead letters")
		r.db.Expect(contents, loaded)
		r.db.Expect("SELECT count() FROM sink_dead_letters FINAL", "2")
	}

	// A replayed letter counts by its rows.
	r.db.Query("ALTER TABLE t DROP CONSTRAINT small")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", file}, "1 replayed")
	whole.Rows, whole.DeadLetters = whole.Rows+1, 1
	r.expectTotals(r.audit(0, file), whole)

	// A doubled row does not make up for a missing one of the same message, and a repair leaves it.
	r.db.Query("DELETE FROM t WHERE id IN (500, 20)")
	r.db.Query(doubling("t", "id = 501"))
	r.expectCommand(1, "", auditArguments(file), "partition 0: 25\n", "2 message(s) missing and 1 repeated")
	whole.Rows, whole.Repeated, whole.Repaired = whole.Rows-1, 1, 2
	r.expectTotals(r.audit(1, file, "--repair"), whole)
	r.db.Expect("SELECT arraySort(groupArray(id)) FROM t WHERE id IN (20, 500, 501)", "[20,500,501,501]")
}

func TestAuditRepairThatIsKilledAddsNoRowTwice(t *testing.T) {
	r := newRig(t)
	r.create(1, auditedIDs) // without a window, so no token helps
	file := r.configure(r.mapping(auditKeys))
	r.produce(1, 0, 50, plain)
	r.loadAndStop(file, r.name)
	clean := r.audit(0, file)
	if !clean.JudgedAll || clean.Recounts != 0 {
		t.Errorf("the checksums of a whole table should agree: %+v", clean)
	}
	r.db.Query("DELETE FROM t WHERE id >= 40")

	start := func(name string) *testserver.Process {
		p, err := testserver.StartProcess(exec.Command(r.program(), auditArguments(file, "--repair")...), filepath.Join(r.dir, name))
		testenv.Check(t, err)
		t.Cleanup(func() { p.Stop(syscall.SIGKILL) })
		return p
	}
	reached, release := r.holdInsert(testserver.BeforeData)
	first := start("first.log")
	reached()
	first.Stop(syscall.SIGKILL)

	// The first one's rows arrive when the second has had time for all its work.
	second := start("second.log")
	r.audit(1, file)
	r.audit(1, file)
	release(testserver.Pass)
	if state := second.Wait(); state.ExitCode() != 0 {
		t.Errorf("%v:\n%s", state, second.Log())
	}
	r.expectOnce(50)
}

func TestAuditAdvisesColumnsAndSparesOlderRows(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	plainFile := r.configure(r.mapping(""))
	r.produce(1, 0, 10, plain)
	r.loadAndStop(plainFile, r.name)

	advice := r.expectCommand(1, "", auditArguments(plainFile), "an audit needs columns")
	r.db.Query(regexp.MustCompile(`ALTER TABLE .*`).FindString(advice))
	file := r.configure(r.mapping(regexp.MustCompile(`columns: \[.*`).FindString(advice)))
	r.produce(1, 10, 15, plain)
	since := tick().UTC().Format(time.RFC3339Nano)
	r.produce(1, 15, 20, plain)
	r.loadAndStop(file, r.name)

	r.db.Query("DELETE FROM t WHERE id = 17")
	r.expectTotals(r.audit(1, file, "--repair"), audit.Totals{Rows: 9, Unjudged: 10, Missing: 1}, "older than its position columns", "0 to 9\n", "leaves them alone")
	r.expectTotals(r.audit(0, file, "--repair", "--from", since), audit.Totals{Rows: 5, Repaired: 1})
	r.expectOnce(20)
	r.expectCommand(1, "", auditArguments(file, "--from", "1h", "--to", "2h"), "ends before it begins")

	// Retention takes the start of the range.
	var cut kadm.Offsets
	cut.Add(kadm.Offset{Topic: r.name, At: 16})
	_, err := r.broker.Admin.DeleteRecords(t.Context(), cut)
	testenv.Check(t, err)
	r.expectTotals(r.audit(0, file, "--from", since), audit.Totals{Rows: 4}, "NOT all were judged: the broker may have deleted the beginning")

	// A mapping that only backfills have run has rows, and no positions.
	r.db.Query("DELETE FROM t WHERE id = 19")
	r.expectTotals(r.audit(1, r.configure(r.mapping(auditKeys+"group: unused_"+r.name))), audit.Totals{Rows: 3, Missing: 1}, "as after a backfill")

	// The rows of the topic's predecessor prove nothing.
	_, err = r.broker.Admin.DeleteTopic(t.Context(), r.name)
	testenv.Check(t, err)
	r.broker = testenv.NewBroker(t, r.broker.Address)
	r.broker.CreateTopics(1, nil, r.name)
	r.produce(1, 0, 12, plain)
	r.expectTotals(r.audit(0, file, "--repair"), audit.Totals{Unjudged: 12}, "an earlier topic of that name")

	r.sourceType = "tubemq"
	r.expectCommand(1, "", auditArguments(r.configure(r.mapping(auditKeys))), "tubemq cannot read a range again")
}

func TestAuditKnowsEnginesPatternsAndFamilies(t *testing.T) {
	r := newRig(t)
	const columns = "(id UInt32, at DateTime64(3), " + auditColumns + ") ENGINE = "
	engines := map[string]string{
		"ttl":       "MergeTree ORDER BY id TTL toDateTime(at) + INTERVAL 30 DAY",
		"oddttl":    "MergeTree ORDER BY id TTL toDateTime(at) + toIntervalYear(id + 50)",
		"replacing": "ReplacingMergeTree ORDER BY id",
		"keyed":     "ReplacingMergeTree ORDER BY (_topic, _partition, _offset)",
		"summing":   "SummingMergeTree ORDER BY id",
		"void":      "Null",
	}
	metrics, changes, letters := r.name+"-metrics", r.name+"-changes", r.name+"-letters"
	topics := []string{metrics, changes}
	for name, engine := range engines {
		r.db.Query("CREATE TABLE " + name + " " + columns + engine)
		topics = append(topics, r.name+"_"+name)
	}
	r.broker.CreateTopics(1, nil, append(topics, letters)...)

	now := time.Now().Unix()
	for _, topic := range topics[2:] {
		r.broker.Produce(topic, 0, `{"id":0,"at":"2020-01-01 00:00:00"}`, fmt.Sprintf(`{"id":1,"at":%d}`, now), fmt.Sprintf(`{"id":2,"at":%d}`, now), "{")
	}
	r.broker.Produce(metrics, 0, pointsOf(0), pointsOf(1))
	for id := range 2 {
		r.broker.Send(&kgo.Record{Topic: changes, Key: []byte(plain(id)), Value: fmt.Appendf(nil, `{"op":"c","before":null,"after":%s,"source":{}}`, plain(id))})
	}

	const withPositions = "schema: {create: true, positions: true}, "
	file := r.configure(
		fmt.Sprintf("name: engines, topic_pattern: '%s_(.*)', table_from_topic: $1, %sdead_letters: {topic: %s}", r.name, auditKeys, letters),
		asMetrics+withPositions+"name: metrics, table: m, topic: "+metrics,
		withPositions+"envelope: debezium, name: changes, table: c, topic: "+changes,
	)
	r.expectTotals(r.audit(0, file, "--mapping", "metrics"), audit.Totals{Unconfirmed: 2})
	r.db.Expect("SELECT count() FROM system.tables WHERE database = currentDatabase()", fmt.Sprint(len(engines)))
	r.loadAndStop(file, topics...)

	for _, name := range []string{"ttl", "oddttl", "replacing", "keyed"} {
		r.db.Query("DELETE FROM " + name + " WHERE id < 2")
	}
	report := r.audit(0, file, "--mapping", "engines", "--repair")
	r.expectTotals(report, audit.Totals{Rows: 7, DeadLetters: 6, Unjudged: 11, Repaired: 3},
		".ttl, 1 offset(s): its TTL may", ".oddttl, 2 offset(s): its TTL may", ".replacing, 2 offset(s): its engine", "SummingMergeTree", "is Null")
	r.db.Expect("SELECT _table, arraySort(groupArray(id)) FROM merge('ttl|replacing|keyed') GROUP BY 1 ORDER BY 1", "keyed\t[0,1,2]\noddttl\t[2]\nreplacing\t[2]\nttl\t[1,2]")

	r.db.Query("DELETE FROM m_summary WHERE _offset = 1")
	r.expectTotals(r.audit(0, file, "--mapping", "metrics", "--repair"), audit.Totals{Rows: 2, Repaired: 1})
	r.db.Expect("SELECT count() FROM merge('^m_')", "10")

	r.db.Query("DELETE FROM c WHERE id = 0")
	r.expectTotals(r.audit(0, file, "--mapping", "changes", "--repair"), audit.Totals{Rows: 1, Unjudged: 1})
}

func TestAuditOnShardsAndThroughADistributedTable(t *testing.T) {
	r := newClusterRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.onBoth("CREATE TABLE t " + auditedIDs)
	r.onBoth(fmt.Sprintf("CREATE TABLE spread AS t ENGINE = Distributed(pair, %s, t, id)", r.name))
	r.clickhouse = "cluster: pair"
	file := r.configure(r.mapping(auditKeys + "shard_by: id"))
	distributed := r.configure(auditKeys + "shard_by: id, table: spread, topic: " + r.name)

	// The first row of each message goes to the first shard, and the second to the other.
	r.produce(1, 0, 20, func(id int) string { return "[" + plain(3*id) + "," + plain(3*id+1) + "]" })
	r.loadAndStop(file, r.name)
	for _, file := range []string{file, distributed} {
		report := r.audit(0, file)
		r.expectTotals(report, audit.Totals{Rows: 20})
		if report.Recounts != 0 {
			t.Errorf("the checksums should agree: %+v", report)
		}
	}

	r.nodes[1].Query("DELETE FROM t WHERE _offset < 5")
	r.expectTotals(r.audit(1, distributed, "--repair"), audit.Totals{Rows: 15, Missing: 5}, "tells which rows are absent")
	r.expectTotals(r.audit(0, file, "--repair"), audit.Totals{Rows: 20, Repaired: 5})
	if got := r.onBoth("SELECT count(), uniqExact(id) FROM t"); got != [2]string{"20\t20", "20\t20"} {
		t.Errorf("the shards have %q", got)
	}

	r.nodes[1].Query(fmt.Sprintf("INSERT INTO t VALUES (21, '%s', '0', 7)", r.name))
	for _, file := range []string{file, distributed} {
		r.expectTotals(r.audit(1, file), audit.Totals{Rows: 19, Repeated: 1})
	}
}

func TestAuditTakesNoPartialAnswerForMissingRows(t *testing.T) {
	joinCluster(t)
	r := newAccountRig(t, account{
		grants:  slices.Concat(insertGrants, createGrants, []string{"GRANT SELECT ON {db}.*", "GRANT SELECT ON system.replicas"}),
		profile: "<max_block_size>100</max_block_size><max_rows_to_group_by>200</max_rows_to_group_by><group_by_overflow_mode>any</group_by_overflow_mode>",
	})
	r.db.Query("CREATE TABLE t " + auditedIDs + " SETTINGS index_granularity = 100")
	r.db.Query("CREATE TABLE behind AS t ENGINE = " + replicatedEngine + " ORDER BY id")
	file := r.configure(r.mapping(auditKeys))
	r.produce(1, 0, 1000, plain)
	r.loadAndStop(file, r.name)
	r.expectTotals(r.audit(0, file), audit.Totals{Rows: 1000})

	// The profile would have the server leave most offsets out of a recount.
	r.db.Query("DELETE FROM t WHERE id = 5")
	r.expectCommand(1, "", auditArguments(file, "--repair"), "Limit for rows to GROUP BY exceeded")
	r.db.Expect("SELECT count() FROM t", "999")

	behind := r.configure(auditKeys + "table: behind, topic: " + r.name)
	r.expectTotals(r.audit(0, behind, "--repair"), audit.Totals{Unjudged: 1000}, "a replica is read-only")
}

// testAudit runs each of the audit's queries on another version.
func (v release) testAudit(t *testing.T, engine string) {
	r := v.newRig(t)
	r.create(1, "(id UInt32, at DateTime, n UInt8, "+auditColumns+") ENGINE = "+engine+" ORDER BY id TTL at + INTERVAL 1 DAY")
	file := r.configure(r.mapping("columns: [" + auditRules + ", {name: n, meta: index}, {name: at, meta: timestamp}]"))
	r.produce(1, 0, 10, func(id int) string { return "[" + plain(2*id) + "," + plain(2*id+1) + "]" })
	r.broker.Produce(r.name, 0, "{")
	r.loadAndStop(file, r.name)
	if report := r.audit(0, file); !report.JudgedAll || report.Recounts != 0 {
		t.Errorf("the checksums should agree: %+v", report)
	}

	r.db.Query("ALTER TABLE t DELETE WHERE id = 7 SETTINGS mutations_sync = 1")
	r.expectTotals(r.audit(0, file, "--repair"), audit.Totals{Rows: 10, DeadLetters: 1, Repaired: 1})
	r.expectOnce(20)
}

func TestAuditOnRocketMQ(t *testing.T) {
	r := newRocketRig(t, 2, auditedIDs)
	letters := r.name + "_letters"
	r.rocket.Create(letters, 1)
	for queue := range 2 {
		var messages []*primitive.Message
		for id := queue; id < 100; id += 2 {
			messages = append(messages, primitive.NewMessage(r.name, []byte(plain(id))).WithTag("wanted"))
		}
		messages = slices.Insert(messages, 10, primitive.NewMessage(r.name, []byte("{")).WithTag("wanted"), primitive.NewMessage(r.name, []byte("{}")).WithTag("other"))
		r.rocket.Send(r.name, queue, messages...)
	}

	file := r.configure(r.mapping(auditKeys + "tags: [wanted], dead_letters: {topic: " + letters + "}"))
	sink := r.startOn(file)
	r.rocket.AwaitNoLag(r.name, r.name, 2)
	testenv.Await(t, "the letters", func() (bool, string) { return r.rocket.End(letters, 0) == 2, "too few" })
	sink.terminate()
	r.expectTotals(r.audit(0, file), audit.Totals{Rows: 100, DeadLetters: 2, NoMessage: 2}, "All 104 offset(s) were judged")

	r.db.Query("DELETE FROM t WHERE id = 40")
	r.db.Query(doubling("t", "id = 42"))
	r.expectTotals(r.audit(1, file), audit.Totals{Rows: 98, DeadLetters: 2, NoMessage: 2, Missing: 1, Repeated: 1})
	r.expectTotals(r.audit(1, file, "--repair"), audit.Totals{Rows: 99, DeadLetters: 2, NoMessage: 2, Repeated: 1, Repaired: 1})
	r.db.Expect("SELECT count(), uniqExact(id) FROM t", "101\t100")
}
