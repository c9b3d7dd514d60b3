package e2e_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

const (
	sourceMark     = "chsink:1: position in the source's log"
	versionComment = "SELECT comment FROM system.columns WHERE database = currentDatabase() AND table = 't' AND name = '_version' FORMAT TSVRaw"
	currentRows    = "SELECT arraySort(groupArray((id, n))) FROM t FINAL"
)

func TestCreatedTableSaysThatItHasSourceVersions(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(2, nil, r.name)
	const keys = bySource + "schema: {create: true, order_by: [id]}"
	r.expectCommand(0, insertedAt(1, 1, 0), []string{"preview", "--config", r.configure(r.mapping(keys))}, "position in the source")

	r.start(keys)
	r.change(insertedAt(20, 1, 2))
	r.broker.Produce(r.name, 1, insertedAt(5, 2, 0), insertedAt(10, 1, 1))
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(currentRows, "[(1,2),(2,0)]")
	r.db.Expect(versionComment, sourceMark)
}

func TestVersionsGoToTheSourceAndBackOnlyWhenThatIsSafe(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.db.Query("ALTER TABLE t COMMENT COLUMN _version 'ours'")
	check := func(wantCode int, keys string, parts ...string) {
		r.expectCommand(wantCode, "", []string{"check", "--config", r.configure(r.mapping(keys))}, parts...)
	}

	sink := r.start(byOffsets)
	r.change(insertedAt(1, 1, 1000), insertedAt(2, 1, 2))
	sink.terminate()

	// Under a source version, the dead letter would replace the newer row.
	r.db.Query("ALTER TABLE t MODIFY COLUMN n Int32")
	check(1, bySource, "not been replayed")
	r.replayWith(1, bySource, "not been replayed")
	sink = r.start(bySource)
	sink.awaitTrouble(status.CauseSchema, "not been replayed")
	r.db.Expect(versionComment, "ours")
	r.replayWith(0, byOffsets, "1 replayed")
	check(0, bySource)
	r.db.Expect(versionComment, "ours")

	r.change(insertedAt(3, 2, 3))
	r.db.Expect(currentRows, "[(1,2),(2,3)]")
	r.db.Expect(versionComment, "ours; "+sourceMark)
	sink.terminate()

	// Under an offset, the change would lose to the row that is there.
	r.broker.Produce(r.name, 0, insertedAt(4, 2, 4))
	check(1, byOffsets, "no offset could replace")
	sink = r.start(byOffsets)
	sink.awaitTrouble(status.CauseSchema, "no offset could replace")
	r.db.Expect("SELECT countIf(n = 4) FROM t", "0")

	r.db.Query("TRUNCATE TABLE t")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(currentRows, "[(2,4)]")
	r.db.Expect(versionComment, "ours")
}

func TestInstanceOnOffsetsStopsWhenItsTableIsMarked(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	sink := r.start(byOffsets)
	r.change(insertedAt(1, 1, 1))

	r.db.Query(`ALTER TABLE t COMMENT COLUMN _version 'chsink:1: position in the source\'s log'`)
	r.broker.Produce(r.name, 0, insertedAt(2, 1, 2))
	sink.awaitTrouble(status.CauseSchema, "no offset could replace")
	r.db.Expect(currentRows, "[(1,1)]")
}

func TestVersionsAreMarkedOnEveryShard(t *testing.T) {
	r := newClusterRig(t)
	r.destination = fmt.Sprintf("shards: [[%q], [%q]]", r.nodes[0].Relay.Address(), r.nodes[1].Relay.Address())
	r.onBoth("CREATE TABLE t " + copyOfIDs)
	r.broker.CreateTopics(1, nil, r.name)
	sink := r.start(bySource + "shard_by: id")
	r.change(insertedAt(1, 1, 0))

	// A shard's table that someone has made anew gets the mark too.
	r.nodes[1].Expect(versionComment, sourceMark)
	r.nodes[1].Query("DROP TABLE t")
	r.nodes[1].Query("CREATE TABLE t " + copyOfIDs)
	r.change(insertedAt(2, 3, 0))
	r.nodes[1].Expect(versionComment, sourceMark)
	sink.terminate()

	r.nodes[0].Expect("SELECT count() FROM t", "0")
	r.start(byOffsets+"shard_by: id").awaitTrouble(status.CauseSchema, "no offset could replace")
}

// Under the old tokens the server would ignore the rows, and the truncation would remove all that have offsets.
func TestOpenBatchIsHeldWhenVersionsChange(t *testing.T) {
	r := newRig(t)
	r.create(1, copyOfIDs)
	r.broker.Produce(r.name, 0, insertedAt(1, 1, 0), truncatedAt(2), insertedAt(3, 2, 0))
	reached, release := r.holdInsert(testserver.BeforeAck)
	sink := r.start(exact + applying)
	reached()
	r.db.Await(idsIn("t"), "[1,2]")
	sink.Stop(syscall.SIGKILL)
	release(testserver.Cut)

	sink = r.start(exact + applyingBySource)
	sink.awaitTrouble(status.CauseGuarantee, "an open batch")
	sink.control(0, "resume")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(idsIn("t"), "[2]")
}

func TestChangeStreamOnOffsetsNeedsOnlyTheDocumentedGrants(t *testing.T) {
	joinCluster(t)
	r := newAccountRig(t, account{grants: slices.Concat(insertGrants, createGrants, systemGrants)})
	r.db.Query("CREATE TABLE t " + copyOfIDs)
	sink := r.start(byOffsets)
	r.change(insertedAt(1, 1, 0), truncatedAt(2))
	r.db.Expect(unreplayedOffsets, "[1]")
	sink.terminate()

	r.start(bySource).awaitTrouble(status.CauseAccess, "sink_dead_letters")
}

func TestSourceVersionsNeedAColumnThatHoldsThem(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id Int32, _version Int64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY id")
	file := r.configure(r.mapping(bySource))
	r.expectCommand(1, "", []string{"check", "--config", file}, "needs UInt64")
	r.expectCommand(1, "", []string{"run", "--config", file}, "needs UInt64")
}
