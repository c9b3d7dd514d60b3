package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

// testReplicated runs sink on replicated tables that take inserts, with a real ZooKeeper. They are
// all in one engine, so no part ever moves between replicas.
func testReplicated(t *testing.T) {
	t.Parallel()
	options := testserver.EngineOptions{Version: testserver.ReplicatingEngineVersion, ZooKeeper: testenv.OwnZooKeeper(t)}
	v := release{version: options.Version, engine: testenv.OwnEngine(t, options)}

	t.Run("lost acknowledgements", v.testReplicatedLostAcknowledgements)
	t.Run("killed", v.testReplicatedKill)
	t.Run("refused row", v.testReplicatedRefusedRow)
	t.Run("view error", v.testReplicatedViewError)
	t.Run("window time", v.testReplicatedWindowTime)
	t.Run("old batch", v.testReplicatedOldBatch)
	t.Run("quorum", v.testUnreachableQuorum)
	t.Run("truncation", v.testReplicatedTruncation)
	t.Run("audit", func(t *testing.T) { v.testAudit(t, replicatedEngine) })

	t.Run("database creates tables", v.testReplicatedDatabaseCreatesTables)
	t.Run("database replays dead letters", v.testReplicatedDatabaseReplaysDeadLetters)
	t.Run("database refuses a path", v.testReplicatedDatabaseRefusesAPath)
}

// createReplicatedWithView leads t through a view into copy, both replicated. The view computes its
// id with the expression.
func (r *rig) createReplicatedWithView(columns, expression string) {
	r.Helper()
	r.create(1, columns+" ENGINE = "+replicatedEngine+" PARTITION BY id % 3 ORDER BY id")
	r.db.Query("CREATE TABLE copy " + replicatedIDs)
	r.db.Query("CREATE MATERIALIZED VIEW to_copy TO copy AS SELECT " + expression + " AS id FROM t")
}

func (v release) testReplicatedLostAcknowledgements(t *testing.T) {
	r := v.newRig(t)
	r.createReplicatedWithView("(id UInt32)", "id")
	r.produce(1, 0, 100, plain)

	r.loseAcknowledgements(2)
	sink := r.start(exact)
	r.expectOnce(100, "copy")
	sink.await("two retries", func(m status.Mapping) bool { return m.Retries >= 2 })
}

func (v release) testReplicatedKill(t *testing.T) {
	t.Parallel()

	for name, c := range map[string]struct {
		step       testserver.Step
		wantStored string
	}{
		"before the insert": {testserver.BeforeData, "0\t0"},
		"after the insert":  {testserver.BeforeAck, "100\t100"},
	} {
		t.Run(name, func(t *testing.T) {
			r := v.newRig(t)
			r.createReplicatedWithView("(id UInt32)", "id")
			r.produce(1, 0, 100, plain)

			r.crash(c.step, whole(100))
			r.db.Expect("SELECT count(), (SELECT count() FROM copy) FROM t", c.wantStored)

			// Smaller batches would make other blocks, if the open one were not replayed as it was.
			sink := r.start(exact + "batch: {rows: 7, interval: 50ms}")
			r.expectOnce(100, "copy")
			sink.await("one replay", func(m status.Mapping) bool { return m.Replays == 1 && m.PossibleDuplicates == 0 })
		})
	}
}

func (v release) testReplicatedRefusedRow(t *testing.T) {
	r := v.newRig(t)
	r.createReplicatedWithView("(id UInt32, CONSTRAINT small CHECK id < 5000)", "id")
	r.produceAround(plain(5000), plain)

	r.loseAcknowledgements(2)
	r.start(exact)
	r.expectOnce(100, "copy")
	r.expectDeadLetter(plain(5000), "small")
}

func (v release) testReplicatedViewError(t *testing.T) {
	r := v.newRig(t)
	r.createReplicatedWithView("(id UInt32)", "id + throwIf(id = 5000, 'unlucky')")
	r.produceAround(plain(5000), plain)

	r.loseAcknowledgements(2)
	r.start(exact + "on_view_error: dead_letter")
	r.expectOnce(100, "copy")
	r.expectDeadLetter(plain(5000), "unlucky")
}

func (v release) testReplicatedWindowTime(t *testing.T) {
	const setting = "replicated_deduplication_window_seconds"
	r := v.newRig(t)
	r.createReplicatedWithView("(id UInt32)", "id")
	expectPromise := func(window string) {
		t.Helper()
		report := r.check(exact)
		report.expectSound()
		r.expectText(report.output, "with a deduplication window of "+window)
	}

	// The least number and the shortest time count, whichever table has them.
	r.db.Query("ALTER TABLE t MODIFY SETTING replicated_deduplication_window = 3000, " + setting + " = 7200")
	r.db.Query("ALTER TABLE copy MODIFY SETTING replicated_deduplication_window = 2000, " + setting + " = 10800")
	expectPromise("2000 for 2h0m0s")

	for _, c := range []struct{ table, wantWindow string }{
		{"t", "2000 for 3h0m0s"},
		{"copy", "2000 for 168h0m0s"},
	} {
		r.db.Query("ALTER TABLE " + c.table + " MODIFY SETTING " + setting + " = 1")
		report := r.check(exact)
		r.expectNoText(report.output, "no loss and no repeats")

		remedy := regexp.MustCompile(`ALTER TABLE .*`).FindString(report.marked("PROBLEM"))
		if remedy == "" {
			t.Fatalf("one second on %s is no PROBLEM with an ALTER:\n%s", c.table, report.output)
		}
		r.db.Query(remedy)
		expectPromise(c.wantWindow)
	}

	r.produce(1, 0, 100, plain)
	r.loseAcknowledgements(1)
	r.start(exact)
	r.expectOnce(100, "copy")
}

func (v release) testReplicatedOldBatch(t *testing.T) {
	t.Parallel()
	setUp := func(t *testing.T, otherParts int) *rig {
		r := v.newRig(t)
		r.create(1, partitionForEachID)
		r.leaveOldBatch(otherParts)
		return r
	}

	t.Run("window used up", func(t *testing.T) {
		r := setUp(t, 1010)
		r.expectOldBatchRepeated()
	})

	t.Run("window not used up", func(t *testing.T) {
		r := setUp(t, 100)
		sink := r.start(exact)
		r.broker.AwaitNoLag(r.name, r.name)

		m := sink.await("the replay", func(m status.Mapping) bool { return m.Replays == 1 && m.Messages == 10 })
		if m.PossibleDuplicates != 0 {
			t.Errorf("%d possible duplicates, want none", m.PossibleDuplicates)
		}
		r.expectNoText(sink.Log(), outlivedWindow)
		r.db.Expect("SELECT count(), uniqExact(id) FROM t WHERE id < 10", "10\t10")
	})
}

func (v release) testUnreachableQuorum(t *testing.T) {
	r := v.newRig(t)
	const replica = "(id UInt32) ENGINE = ReplicatedMergeTree('/tables/{database}/t', '%s') ORDER BY id"
	r.create(1, fmt.Sprintf(replica, "a"))
	r.db.Query("CREATE TABLE second " + fmt.Sprintf(replica, "b"))
	r.db.Await("SELECT active_replicas FROM system.replicas WHERE database = currentDatabase() AND table = 't'", "2")
	r.produce(1, 0, 10, plain)

	sink := r.start(whole(10) + "settings: [{name: insert_quorum, value: 2}, {name: insert_quorum_timeout, value: 200}]")
	sink.awaitTrouble(status.CauseClickHouse, "code 319")

	// The first replica has the block now, and a retry must not take that for success.
	sink.awaitRetries(3)
	m := sink.awaitTrouble(status.CauseClickHouse, "quorum")
	if m.Messages != 0 || m.DeadLetters != 0 || r.broker.CommittedSum(r.name, r.name) != 0 {
		t.Errorf("messages were confirmed: %+v", m)
	}
	r.expectNoDeadLetters()
	r.db.Expect("SELECT count(), (SELECT count() FROM second) FROM t", "10\t0")
}

// newReplicatedDatabaseRig makes a rig whose database is Replicated, and its topic.
func (v release) newReplicatedDatabaseRig(t *testing.T) *rig {
	r := v.newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	makeReplicated(t, r.db)
	return r
}

func (v release) testReplicatedDatabaseCreatesTables(t *testing.T) {
	r := v.newReplicatedDatabaseRig(t)
	const keys = exact + "schema: {create: true, add_columns: true}"

	r.produce(1, 0, 10, plain)
	r.loseAcknowledgements(1)
	sink := r.start(keys)
	r.expectOnce(10)

	r.broker.Produce(r.name, 0, `{"id":10,"late":7}`, "not JSON")
	sink.awaitConfirmed(12)
	r.expectOnce(11)
	r.db.Expect("SELECT sum(late) FROM t", "7")
	r.db.Expect("SELECT offset FROM sink_dead_letters FINAL", "11")

	r.db.Expect("SELECT name, engine FROM system.tables WHERE database = currentDatabase() ORDER BY name",
		"sink_dead_letters\tReplicatedReplacingMergeTree\nt\tReplicatedMergeTree")
	r.check(keys).expectSound()
}

func (v release) testReplicatedDatabaseReplaysDeadLetters(t *testing.T) {
	r := v.newReplicatedDatabaseRig(t)
	r.db.Query("CREATE TABLE t (id UInt32, CONSTRAINT allowed CHECK id != 42) ENGINE = ReplicatedMergeTree ORDER BY id")
	r.produce(1, 0, 100, plain)
	r.broker.Produce(r.name, 0, "not JSON")

	sink := r.start(exact)
	sink.awaitConfirmed(101)
	deadLetters := func(args string, parts ...string) {
		t.Helper()
		r.expectCommand(0, "", append(strings.Fields("dead-letters "+args), "--config", sink.file), parts...)
	}
	deadLetters("list", "allowed", "not JSON", "\n2 dead letter(s)")
	r.db.Expect("SELECT engine FROM system.tables WHERE database = currentDatabase() AND name = 'sink_dead_letters'", "ReplicatedReplacingMergeTree")

	r.db.Query("ALTER TABLE t DROP CONSTRAINT allowed")
	deadLetters("replay", ": 1 replayed, 1 still fail")
	deadLetters("replay", ": 0 replayed, 1 still fail")
	r.expectOnce(100)
	deadLetters("list", "not JSON", "\n1 dead letter(s)")
	deadLetters("list --replayed", "\n1 dead letter(s)")
}

// A Replicated database chooses the path in Keeper itself, and refuses an engine that names one.
func (v release) testReplicatedDatabaseRefusesAPath(t *testing.T) {
	r := v.newReplicatedDatabaseRig(t)
	r.produce(1, 0, 10, plain)

	sink := r.start(exact + fmt.Sprintf("schema: {create: true, order_by: [id], engine: %q}", replicatedEngine))
	m := sink.await("a second attempt, or the end of the batch", func(m status.Mapping) bool {
		return m.Retries >= 2 && m.Cause != "" || m.Messages > 0
	})

	if m.Cause != status.CauseSchema || m.DeadLetters != 0 || r.broker.CommittedSum(r.name, r.name) != 0 {
		t.Errorf("the mapping should wait over its schema: %+v", m)
	}
	r.expectText(m.Reason, "zookeeper_path")
	r.expectNoDeadLetters()
	r.db.Expect("EXISTS t", "0")
}
