//go:build upgrade

package e2e_test

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

var releasedBinary = flag.String("released", "", "the last release's sink, which make upgrade builds")

// asRelease has the rig run the release during some steps, and today's build after them.
func (r *rig) asRelease(steps func()) {
	r.Helper()
	if *releasedBinary == "" {
		r.Fatal("-released is not set; run make upgrade")
	}
	r.binary = *releasedBinary
	steps()
	r.binary = ""
}

// upgradeRig has one server or two shards. Its faults strike the last of them.
type upgradeRig struct {
	*rig
	nodes []*testenv.Database
}

func newUpgradeRig(t *testing.T, shards int, table string) *upgradeRig {
	r := &upgradeRig{rig: newRig(t)}
	r.nodes = []*testenv.Database{r.db}
	if shards == 2 {
		first := testenv.NewDatabase(t, testenv.OwnClickHouse(t), r.name)
		r.nodes = []*testenv.Database{first, r.db}
		r.destination = fmt.Sprintf("shards: [[%q], [%q]], weights: [1, 2]", first.Relay.Address(), r.db.Relay.Address())
	}
	r.onAll("CREATE TABLE t " + table)
	r.onAll("CREATE TABLE odd " + table)
	r.broker.CreateTopics(upgradePartitions, nil, r.name)
	return r
}

// upgradePartitions is enough for both shards to get rows when there is no shard_by.
const upgradePartitions = 32

// onAll runs a statement on every server, and returns the words of all their answers.
func (r *upgradeRig) onAll(sql string) (words []string) {
	r.Helper()
	for _, node := range r.nodes {
		words = append(words, strings.Fields(node.Query(sql))...)
	}
	return words
}

// ids lists those in both tables on all servers.
func (r *upgradeRig) ids() []string { return r.onAll("SELECT id FROM merge('^(t|odd)$')") }

// expectIDs expects the ids 0 to n-1, once each.
func (r *upgradeRig) expectIDs(n int) {
	r.Helper()
	r.db.Expect(fmt.Sprintf("SELECT count(), uniqExact(id), max(id) FROM (SELECT arrayJoin([%s]) AS id)", strings.Join(r.ids(), ", ")),
		fmt.Sprintf("%d\t%[1]d\t%d", n, n-1))
}

// awaitOthers waits until the table odd, or the shard that no fault strikes, has its rows.
func (r *upgradeRig) awaitOthers(mapping string) {
	r.Helper()
	if strings.Contains(mapping, "routes:") {
		r.db.Await("SELECT count() > 0 FROM odd", "1")
	}
	if len(r.nodes) > 1 {
		r.nodes[0].Await("SELECT count() > 0 FROM t", "1")
	}
}

// atBothSteps runs a test with a fault before ClickHouse has the rows, and with one after.
func atBothSteps(t *testing.T, test func(t *testing.T, step testserver.Step)) {
	t.Parallel()
	t.Run("before the rows", func(t *testing.T) { test(t, testserver.BeforeData) })
	t.Run("after the rows", func(t *testing.T) { test(t, testserver.BeforeAck) })
}

// expectTaken checks that the fault struck where it was meant to.
func (r *upgradeRig) expectTaken(step testserver.Step) {
	r.Helper()
	r.db.Expect("SELECT toBool(count()) FROM t", fmt.Sprint(step == testserver.BeforeAck))
}

func TestUpgradeFinishesOpenBatches(t *testing.T) {
	const routed = "filter: 'id < 1000', routes: [{when: 'id % 2 == 1', table: odd}], "
	for name, c := range map[string]struct {
		shards int
		keys   string
	}{
		"plain":             {1, ""},
		"routed":            {1, routed},
		"sharded":           {2, ""},
		"sharded by a key":  {2, "shard_by: id"},
		"sharded by a hash": {2, routed + "shard_by: cityHash64(id)"},
	} {
		t.Run(name, func(t *testing.T) {
			atBothSteps(t, func(t *testing.T, step testserver.Step) {
				r := newUpgradeRig(t, c.shards, windowedIDs)
				r.broker.Produce(r.name, 0, "bad")
				r.produce(upgradePartitions, 0, 120, plain)

				r.asRelease(func() {
					reached, release := r.holdInsert(step)
					sink := r.start(whole(120) + c.keys)
					reached()
					r.awaitOthers(c.keys)
					sink.Stop(syscall.SIGKILL)
					release(testserver.Cut)
				})
				r.expectTaken(step)
				if r.intents() == 0 {
					t.Fatal("the release left no intent")
				}

				r.produce(upgradePartitions, 120, 240, plain)
				sink := r.start(exact + c.keys)
				r.broker.AwaitNoLag(r.name, r.name)
				m := sink.await("every message", func(m status.Mapping) bool { return m.Messages == 241 })
				r.expectIDs(240)
				if m.Replays != 1 || m.PossibleDuplicates != 0 || r.intents() != 0 {
					t.Errorf("%d intents are left, and the counts are %+v", r.intents(), m.Counts)
				}
				r.expectCommand(0, "", []string{"dead-letters", "list", "--config", sink.file}, "\n1 dead letter(s)")
			})
		})
	}
}

// leaveDeadLetters has the release store the ids 0 to 59 as dead letters, and then widens
// the column that refused them. It returns the arguments of a dead-letters command.
func (r *upgradeRig) leaveDeadLetters(keys string) (command func(args string) []string) {
	r.Helper()
	r.produce(upgradePartitions, 0, 60, func(id int) string { return fmt.Sprintf(`{"id":%d,"v":300}`, id) })
	r.broker.Produce(r.name, 0, "never a row")
	r.asRelease(func() {
		sink := r.start(exact + keys)
		r.broker.AwaitNoLag(r.name, r.name)
		sink.Stop(syscall.SIGKILL)
	})
	r.onAll("ALTER TABLE t MODIFY COLUMN v UInt16")

	file := r.configure(r.mapping(exact + keys))
	return func(args string) []string { return append(strings.Fields("dead-letters "+args), "--config", file) }
}

func (r *upgradeRig) expectReplayedOnce(command func(args string) []string) {
	r.Helper()
	r.expectCommand(0, "", command("list"), "\n61 dead letter(s)", "300 is out of range")
	r.expectCommand(0, "", command("replay"), ": 60 replayed, ")
	r.expectCommand(0, "", command("replay"), ": 0 replayed, 1 still fail")

	r.expectIDs(60)
	r.expectCommand(0, "", command("list --replayed"), "\n60 dead letter(s)")
	r.expectCommand(0, "", command("list"), "\n1 dead letter(s)", "never a row")
	r.expectCommand(0, "", command("list --reason [replay"), "0 dead letter(s)")
}

const narrowTable = "(id UInt32, v UInt8) ENGINE = MergeTree ORDER BY id" + windowed

func TestUpgradeReplaysDeadLetters(t *testing.T) {
	r := newUpgradeRig(t, 1, narrowTable)
	r.expectReplayedOnce(r.leaveDeadLetters(""))
}

func TestUpgradeFinishesAnInterruptedReplay(t *testing.T) {
	for name, c := range map[string]struct {
		shards int
		keys   string
	}{
		"one server": {1, ""}, "two shards": {2, ""}, "two shards with a key": {2, "shard_by: id"},
	} {
		t.Run(name, func(t *testing.T) {
			atBothSteps(t, func(t *testing.T, step testserver.Step) {
				r := newUpgradeRig(t, c.shards, narrowTable)
				command := r.leaveDeadLetters(c.keys)

				reached, release := r.holdInsert(step)
				replay, err := testserver.StartProcess(exec.Command(*releasedBinary, command("replay")...), filepath.Join(r.dir, "replay.log"))
				testenv.Check(t, err)
				defer replay.Stop(syscall.SIGKILL)
				reached()
				r.awaitOthers(c.keys)
				replay.Stop(syscall.SIGKILL)
				release(testserver.Cut)
				r.expectTaken(step)

				// The letter that failed again has lost its mark already.
				r.expectCommand(0, "", command("list --reason [replay"), "\n60 dead letter(s)")
				r.expectReplayedOnce(command)
			})
		})
	}
}

// The table has no deduplication window, so only the file keeps the first rows from repeating.
func TestUpgradeReadsOnFromAnOffsetFile(t *testing.T) {
	r := newRocketRig(t, 2, idTable)
	r.source = "mode: broadcasting, offset_dir: offsets"
	r.produce(2, 0, 100)

	r.asRelease(func() {
		sink := r.start("")
		sink.await("the first rows", func(m status.Mapping) bool { return m.Rows == 100 && m.LagMessages == 0 })
		reached, release := r.holdInsert(testserver.BeforeData)
		r.produce(2, 100, 150)
		reached()
		sink.Stop(syscall.SIGKILL)
		release(testserver.Cut)
	})
	r.expectText(r.read(filepath.Join(r.dir, "offsets", r.name+".json")), `"version": 1`, `"offset": 50`)

	r.produce(2, 150, 200)
	sink := r.start("")
	r.awaitIDs(200)
	sink.terminate()
	r.db.Expect("SELECT count() FROM t", "200")
}

func TestUpgradeToExactlyOnceOnRocketMQAndBack(t *testing.T) {
	for mode, keys := range rocketModes() {
		t.Run(mode, func(t *testing.T) {
			r := newRocketRig(t, 2, windowedIDs)
			r.source = keys
			load := func(mapping string, from, to int) {
				r.produce(2, from, to)
				sink := r.start(mapping)
				r.awaitIDs(to)
				sink.terminate()
				r.expectIDs("t", 0, to)
			}

			r.asRelease(func() { load("", 0, 100) })
			load(exact, 100, 200)
			r.asRelease(func() { load("", 200, 300) })
			load(exact, 300, 400)

			if mode == "broadcasting" {
				r.produce(2, 400, 500)
				r.crash(testserver.BeforeAck, exact)
				r.asRelease(func() {
					r.expectCommand(1, "", []string{"run", "--config", r.configure(r.mapping(""))}, "format version 2")
				})
			}
		})
	}
}
