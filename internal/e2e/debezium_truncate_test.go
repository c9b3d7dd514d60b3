package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
	"chsink/pipeline"
	"chsink/source"
	"chsink/source/kafka"
)

const (
	copyOfIDs = "(id Int32, n Int8, _version UInt64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY id" + windowed

	byOffsets        = "envelope: debezium, "
	bySource         = "envelope: debezium, debezium: {version: source}, "
	applying         = "envelope: debezium, debezium: {truncate: apply}, "
	applyingBySource = "envelope: debezium, debezium: {truncate: apply, version: source}, "

	unreplayedOffsets = "SELECT arraySort(groupArray(offset)) FROM sink_dead_letters FINAL WHERE state = 'dead'"
)

// loggedAt is an event from that place in PostgreSQL's log.
func loggedAt(lsn int, members string) string {
	return fmt.Sprintf(`{%s,"source":{"connector":"postgresql","lsn":%d}}`, members, lsn)
}

func insertedAt(lsn, id, n int) string {
	return loggedAt(lsn, fmt.Sprintf(`"op":"c","after":{"id":%d,"n":%d}`, id, n))
}

func truncatedAt(lsn int) string { return loggedAt(lsn, `"op":"t","before":null,"after":null`) }

func idsIn(table string) string { return "SELECT arraySort(groupUniqArray(id)) FROM " + table }

// change produces events to the first partition, and waits until they are confirmed.
func (r *rig) change(events ...string) {
	r.Helper()
	r.broker.Produce(r.name, 0, events...)
	r.broker.AwaitNoLag(r.name, r.name)
}

func (r *rig) replayWith(wantCode int, keys string, parts ...string) {
	r.Helper()
	r.expectCommand(wantCode, "", []string{"dead-letters", "replay", "--config", r.configure(r.mapping(keys))}, parts...)
}

// advisedStatement returns the end of the reason of the one truncation that is a dead letter.
func (r *rig) advisedStatement(partsOfReason ...string) string {
	r.Helper()
	reason := r.db.Query("SELECT reason FROM sink_dead_letters FINAL WHERE reason LIKE '%truncated%' FORMAT TSVRaw")
	r.expectText(reason, partsOfReason...)
	return reason[strings.LastIndex(reason, ": ")+2:]
}

func TestTruncationRemovesTheOlderRowsOfEveryTableAndShard(t *testing.T) {
	r := newClusterRig(t)
	r.destination = fmt.Sprintf("shards: [[%q], [%q]]", r.nodes[0].Relay.Address(), r.nodes[1].Relay.Address())
	r.onBoth("CREATE TABLE t " + copyOfIDs)
	r.onBoth("CREATE TABLE routed " + copyOfIDs)
	r.broker.CreateTopics(1, nil, r.name)
	r.start(exact + applying + "shard_by: id, schema: {create: true}, routes: [{when: 'n == 1', table: routed}, {when: 'n == 2', table: absent}]")

	r.change(insertedAt(1, 1, 0), insertedAt(2, 2, 0), insertedAt(3, 3, 1), insertedAt(4, 4, 1))
	r.change(
		loggedAt(5, `"op":"d","before":{"id":1,"n":0}`), truncatedAt(6), insertedAt(7, 5, 0), truncatedAt(8),
		insertedAt(9, 2, 0), insertedAt(10, 7, 0), insertedAt(11, 8, 1),
	)
	r.expectAll("t", "arraySort(groupArray(id))", "[2,7]")
	r.expectAll("routed", "groupArray(id)", "[8]")
	r.db.Expect("SELECT count() FROM sink_dead_letters", "0")
}

func TestTruncationReachesAddressesThatDoNotReplicate(t *testing.T) {
	r := newClusterRig(t)
	r.destination = fmt.Sprintf("addresses: [%q, %q]", r.nodes[0].Relay.Address(), r.nodes[1].Relay.Address())
	r.onBoth("CREATE TABLE t " + copyOfIDs)
	r.onBoth("INSERT INTO t VALUES (9, 0, 0, 0)")
	r.broker.CreateTopics(1, nil, r.name)
	r.start(applying)

	r.change(insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))
	r.expectAll("t", "groupArray(id)", "[2]")
}

func TestTruncationOutlastsAKill(t *testing.T) {
	for name, keys := range map[string]string{"exactly once": exact + applying, "at least once": applyingBySource} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(1, copyOfIDs)
			r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))

			// Under version: source, the batch ends with its truncation.
			before, after := "[1,2]", "[2]"
			if keys == applyingBySource {
				before, after = "[1]", "[]"
			}

			// The first kill comes between the rows and the DELETE.
			reached, release := r.holdInsert(testserver.BeforeAck)
			sink := r.start(keys)
			reached()
			r.db.Await(idsIn("t"), before)
			sink.Stop(syscall.SIGKILL)
			release(testserver.Cut)

			// The second comes after the DELETE has been sent, and it ends without sink.
			r.db.Query("SYSTEM STOP MERGES t")
			sink = r.start(keys)
			r.db.Await("SELECT count() FROM system.mutations WHERE database = currentDatabase()", "1")
			sink.Stop(syscall.SIGKILL)
			r.db.Query("SYSTEM START MERGES t")
			r.db.Await(idsIn("t"), after)
			if confirmed := r.broker.CommittedSum(r.name, r.name); confirmed > 0 {
				t.Fatalf("%d offsets were confirmed before the rows were gone", confirmed)
			}

			r.start(keys)
			r.change(insertedAt(4, 3, 0))
			r.db.Expect(idsIn("t"), "[2,3]")
		})
	}
}

func TestSlowTruncationIsSentOnce(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.db.Query("SYSTEM STOP MERGES t")
	sink := r.start(applying)
	r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))

	sink.awaitTrouble(status.CauseClickHouse, "is still running")
	sink.awaitRetries(3)
	r.db.Query("SYSTEM START MERGES t")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(idsIn("t"), "[2]")
	r.db.Expect("SELECT count() FROM system.mutations WHERE database = currentDatabase()", "1")
}

func TestTruncationOfSeveralPartitionsPrintsItsStatement(t *testing.T) {
	check := func(name, keys, wantStatement, wantIDs string) {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(2, copyOfIDs)
			r.start(keys)
			r.broker.Produce(r.name, 1, insertedAt(1, 1, 0), insertedAt(3, 2, 0))
			r.change(truncatedAt(2))
			r.db.Expect(idsIn("t"), "[1,2]")
			r.replayWith(0, keys, "0 replayed, 1 still fail")

			statement := r.advisedStatement("has 2 partitions")
			if want := fmt.Sprintf(wantStatement, "`"+r.name+"`.`t`"); statement != want {
				t.Fatalf("the reason ends with %q, want %q", statement, want)
			}
			r.db.Query(statement)
			r.db.Await(idsIn("t"), wantIDs)
		})
	}
	check("source", applyingBySource, "ALTER TABLE %s DELETE WHERE `_version` < 9223372036854775810", "[2]")
	check("offsets", applying, "TRUNCATE TABLE %s", "[]")
}

func TestTruncationIsRefusedForADistributedOrSharedTable(t *testing.T) {
	r := newClusterRig(t)
	r.onBoth("CREATE TABLE t " + copyOfIDs)
	r.db.Query("CREATE TABLE spread AS t ENGINE = Distributed(pair, currentDatabase(), t, id)")
	topics := []string{r.name, r.name + "_t_a", r.name + "_t_b"}
	r.broker.CreateTopics(1, nil, topics...)
	r.broker.Produce(topics[0], 0, insertedAt(1, 1, 0), truncatedAt(2))
	r.broker.Produce(topics[1], 0, insertedAt(1, 2, 0), truncatedAt(2))
	r.broker.Produce(topics[2], 0, insertedAt(1, 3, 0))

	r.startWith(applying+"table: spread, topic: "+r.name, applying+"name: many, table_from_topic: $1, topic_pattern: '"+r.name+"_(t)_.'")
	r.broker.AwaitNoLag(r.name, topics...)
	r.expectAll("t", "arraySort(groupArray(id))", "[1,2,3]")
	r.expectText(r.db.Query("SELECT reason FROM sink_dead_letters FINAL"), "is Distributed", "topic "+topics[2]+" fills")
}

func TestReplayBringsNoTruncatedRowBack(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.start(applying)
	r.change(insertedAt(1, 1, 1000))
	r.change(insertedAt(2, 2, 1000), truncatedAt(3), insertedAt(4, 3, 1000))
	r.db.Expect(unreplayedOffsets, "[3]")

	r.db.Query("ALTER TABLE t MODIFY COLUMN n Int32")
	r.replayWith(0, applying, "1 replayed, 0 still fail")
	r.db.Expect(idsIn("t"), "[3]")
}

func TestTruncationIsAppliedByAReplay(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.start(byOffsets)
	r.change(insertedAt(1, 1, 0), insertedAt(2, 2, 1000), truncatedAt(3), insertedAt(4, 3, 0))
	r.expectText(r.advisedStatement("debezium.truncate: apply"), "DELETE WHERE `_version` < 2")

	file := r.configure(r.mapping(applying))
	r.expectCommand(0, "", []string{"preview", "--config", file}, "would run: ALTER TABLE")
	r.expectCommand(0, "", []string{"check", "--config", file}, "truncations")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--dry-run", "--config", file})
	r.db.Expect(idsIn("t"), "[1,3]")

	r.replayWith(0, applying)
	r.db.Expect(idsIn("t"), "[3]")
	r.db.Expect(unreplayedOffsets, "[]")
}

func TestTruncationOfAnEarlierTopicIsNotReplayed(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.start(byOffsets)
	r.change(insertedAt(1, 1, 0), truncatedAt(2))
	r.db.Query("CREATE TABLE moved ENGINE = Memory AS SELECT * REPLACE ('earlier' AS topic_id) FROM sink_dead_letters")
	r.db.Query("TRUNCATE TABLE sink_dead_letters")
	r.db.Query("INSERT INTO sink_dead_letters SELECT * FROM moved")

	r.replayWith(0, applying, "0 replayed, 1 still fail", "created again")
	r.db.Expect(idsIn("t"), "[1]")
}

func TestTruncationThatOvertakesAReplayIsRepeated(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.start(applying)
	r.change(insertedAt(1, 1, 1000))
	r.db.Query("ALTER TABLE t MODIFY COLUMN n Int32")

	reached, release := r.holdInsert(testserver.BeforeOpen)
	p, err := pipeline.New(r.configure(r.mapping(applying)), pipeline.Options{Drivers: []source.Driver{kafka.Driver()}})
	testenv.Check(t, err)
	defer p.Close()

	// The replay is stopped after its batch, which must not spare it the truncation.
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var replay sync.WaitGroup
	replay.Go(func() {
		result, err := p.ReplayDeadLetters(ctx, pipeline.Selection{}, false, func(soFar pipeline.Replay) {
			if soFar.Replayed > 0 {
				stop()
			}
		})
		if result.Replayed != 1 || err != nil {
			t.Errorf("the replay gave %+v and %v", result, err)
		}
	})
	reached()
	r.change(truncatedAt(2), insertedAt(3, 2, 0))
	release(testserver.Pass)
	replay.Wait()

	r.db.Expect(idsIn("t"), "[2]")
}

func TestRefusedTruncationHoldsAMappingThatStops(t *testing.T) {
	r := newRig(t)
	r.create(2, copyOfIDs)
	sink := r.start(applying + "dead_letters: {stop: true}")
	r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))

	sink.awaitTrouble(status.CauseDeadLetters, "has 2 partitions")
	r.db.Await(idsIn("t"), "[1]")
}

func TestTruncationWaitsForItsGrant(t *testing.T) {
	joinCluster(t)
	r := newAccountRig(t, account{grants: slices.Concat(insertGrants, createGrants, systemGrants, []string{
		"GRANT SELECT ON {db}.sink_dead_letters", "GRANT SELECT ON system.mutations", "GRANT ALTER DELETE ON {db}.granted",
	})})
	r.connect("http", r.addresses("http")...)
	r.db.Query("CREATE TABLE t " + copyOfIDs)
	r.db.Query("CREATE TABLE granted " + copyOfIDs)
	r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))

	r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping(applying))}, "GRANT ALTER DELETE")
	sink := r.start(applying)
	sink.awaitTrouble(status.CauseAccess, "ALTER DELETE")
	sink.Stop(syscall.SIGKILL)

	r.startWith(applying + "table: granted, topic: " + r.name)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(idsIn("granted"), "[2]")
}

// testTruncation also reads the command by which a running mutation is found. An engine runs one
// statement at a time, so no test can hold a mutation here.
func (v release) testTruncation(t *testing.T) {
	r := v.newRig(t)
	r.create(1, copyOfIDs)
	r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))

	r.start(applyingBySource).awaitConfirmed(3)
	r.db.Expect(idsIn("t"), "[2]")
	r.db.Expect("SELECT replaceRegexpAll(command, '[()`]', '') FROM system.mutations WHERE database = currentDatabase()",
		"DELETE WHERE _version < 9223372036854775810")
}

func (v release) testReplicatedTruncation(t *testing.T) {
	r := v.newReplicatedDatabaseRig(t)
	r.db.Query("CREATE TABLE t (id Int32, n Int8, _version UInt64, _deleted UInt8) ENGINE = ReplicatedReplacingMergeTree(_version, _deleted) ORDER BY id")
	r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))

	r.start(exact + applyingBySource).awaitConfirmed(3)
	r.db.Expect(idsIn("t"), "[2]")
	r.db.Expect(versionComment, sourceMark)
}
