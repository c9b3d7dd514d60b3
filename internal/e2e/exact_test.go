package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/intent"
	"chsink/internal/status"
)

// whole makes the next n messages one batch.
func whole(n int) string { return fmt.Sprintf("%sbatch: {rows: %d, interval: 1h}, ", exact, n) }

// intents counts the partitions whose committed offset carries an intent.
func (r *rig) intents() (n int) {
	for _, o := range r.broker.Committed(r.name, r.name) {
		if intent.Is(o.Metadata) {
			n++
		}
	}
	return n
}

// crash runs an instance until its first insert reaches a step, and kills it there.
func (r *rig) crash(step testserver.Step, mapping string) {
	r.Helper()
	reached, release := r.holdInsert(step)
	sink := r.start(mapping)
	reached()
	sink.Stop(syscall.SIGKILL)
	release(testserver.Cut)
}

// commit sets the offset of partition 0, once the group has no member.
func (r *rig) commit(offset int64, metadata string) {
	r.Helper()
	testenv.Await(r, "the commit", func() (bool, string) {
		err := r.broker.Admin.CommitAllOffsets(r.Context(), r.name, kadm.Offsets{r.name: {0: {Topic: r.name, At: offset, LeaderEpoch: -1, Metadata: metadata}}})
		return err == nil, fmt.Sprint(err)
	})
}

func TestOneInsertSpansUpTo64Partitions(t *testing.T) {
	for partitions, inserts := range map[int]string{64: "3", 150: "9"} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			r := newRig(t)
			r.create(partitions, idTable+windowed)
			r.db.Query("SYSTEM STOP MERGES t")
			r.start(exact + "batch: {interval: 3s}").awaitPartitions(partitions)
			r.loseAcknowledgements(2)
			for round := range 3 {
				r.produce(partitions, 3*partitions*round, 3*partitions*(round+1), plain)
				r.expectOnce(3 * partitions * (round + 1))
			}
			r.db.Expect("SELECT uniqExact(_part) FROM t", inserts)
		})
	}
}

func TestScalingUnderLoadWithSlowInserts(t *testing.T) {
	r := newRig(t)
	r.create(6, idTable+windowed)
	r.onInsert(testserver.BeforeAck, func() testserver.Verdict { time.Sleep(300 * time.Millisecond); return testserver.Pass })
	stop := r.load(6, plain)
	working := func(partitions int, instances ...*instance) {
		for _, i := range instances {
			i.awaitPartitions(partitions)
			i.awaitProgress()
		}
	}
	a := r.start(exact)
	working(6, a)
	b, c := r.start(exact), r.start(exact)
	working(2, a, b, c)
	a.terminate()
	working(3, b, c)
	b.Stop(syscall.SIGKILL)
	working(6, c)
	r.expectOnce(stop())
}

func TestFrozenOwnerWakesAndRejoins(t *testing.T) {
	for name, step := range map[string]testserver.Step{
		"before its intent": testserver.BeforeOpen, "before its data": testserver.BeforeData, "before its confirmation": testserver.BeforeAck,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(2, idTable+windowed)
			r.produce(2, 0, 100, plain)
			reached, release := r.holdInsert(step)
			frozen := r.start(exact)
			reached()
			frozen.Signal(syscall.SIGSTOP)
			other := r.start(exact)
			r.produce(2, 100, 200, plain)
			r.expectOnce(200)

			frozen.Signal(syscall.SIGCONT)
			release(testserver.Pass)
			frozen.awaitPartitions(1)
			other.awaitPartitions(1)
			r.produce(2, 200, 300, plain)
			r.expectOnce(300)
		})
	}
}

func TestKilledBeforeConfirmingAndChangedBeforeTheRestart(t *testing.T) {
	r := newRig(t)
	r.create(3, "(id UInt32, v UInt8, gone UInt8) ENGINE = MergeTree PARTITION BY id % 2 ORDER BY id"+windowed)
	r.produce(3, 0, 300, func(id int) string { return fmt.Sprintf(`{"id":%d,"tier":%s}`, id, []string{"null", `"gold"`}[id%2]) })
	r.broker.Produce(r.name, 0, `{"id":1000,"v":300}`)
	r.crash(testserver.BeforeAck, exact+"batch: {interval: 2s}")
	r.db.Expect("SELECT count() FROM t", "300")
	if r.intents() != 3 || r.broker.CommittedSum(r.name, r.name) != 0 {
		t.Fatalf("offsets: %+v", r.broker.Committed(r.name, r.name))
	}
	r.db.Query("ALTER TABLE t ADD COLUMN tier String DEFAULT 'basic', DROP COLUMN gone, MODIFY COLUMN v UInt16")
	r.produce(3, 300, 400, plain)
	sink := r.start(exact + "batch: {rows: 7, interval: 50ms}")
	r.expectOnce(400)
	// The widened column would take it now, but the replay is deduplicated.
	r.db.Expect("SELECT value FROM sink_dead_letters FINAL", `{"id":1000,"v":300}`)
	sink.await("one replay", func(m status.Mapping) bool { return m.Replays == 1 && m.PossibleDuplicates == 0 })
	if r.intents() != 0 {
		t.Error("an intent is still open")
	}
}

func TestIntentIsReplayedAfterTheModeHasChanged(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable+windowed)
	r.produce(2, 0, 100, plain)
	r.crash(testserver.BeforeAck, whole(100))
	r.start("delivery: at_least_once")
	r.expectOnce(100)
}

func TestCompactionInsideAnOpenIntent(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t " + idTable + windowed)
	r.createCompactedTopic()
	send := func(id, key int) {
		r.broker.Send(&kgo.Record{Topic: r.name, Key: fmt.Append(nil, key), Value: []byte(plain(id))})
	}
	for id := range 10 {
		send(id, id)
	}
	r.crash(testserver.BeforeAck, whole(10))
	for i, key := range []int{0, 4, 9} { // these replace the intent's first, a middle one and its last
		send(10+i, key)
	}
	n := 13
	testenv.Await(t, "compaction", func() (bool, string) {
		send(n, n) // a new segment lets the cleaner have the last one
		n++
		reader := testenv.NewBroker(t, r.broker.Address, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.name: {0: kgo.NewOffset().At(9)}}))
		defer reader.Client.Close()
		first := reader.Client.PollRecords(t.Context(), 1).Records()[0].Offset
		return first > 9, fmt.Sprint("offset ", first)
	})
	r.start(exact)
	r.expectOnce(n)
}

func TestRetentionTakesPartOfAnOpenIntent(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 100, plain)
	r.crash(testserver.BeforeData, whole(100))
	r.deleteBefore(30)
	r.start(exact).await("the gap", func(m status.Mapping) bool { return m.Lost == 30 && m.Rows == 70 && m.LagMessages == 0 })
	r.db.Expect("SELECT count(), min(id) FROM t", "70\t30")
}

func TestIntentThatCannotBeReplayedPauses(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.db.Query("CREATE TABLE other " + idTable + windowed)
	r.produce(1, 0, 10, plain)
	r.crash(testserver.BeforeAck, whole(10))
	expectPause := func(reason string) {
		sink := r.startWith(exact + "table: other, topic: " + r.name)
		if m := sink.awaitTrouble(status.CauseGuarantee, reason); m.State != status.Paused || r.intents() != 1 {
			t.Errorf("status: %+v", m)
		}
		sink.terminate()
		r.db.Expect("SELECT count() FROM other", "0")
	}
	expectPause("meant for another table")
	r.commit(0, "chsink:2:AAAA")
	expectPause(`format version "2"`)

	r.commit(0, "") // what the status advises
	r.startWith(exact + "table: other, topic: " + r.name)
	r.db.Await("SELECT count() FROM other", "10")
}

func TestIntentOlderThanTheWindowIsCounted(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt32) ENGINE = MergeTree PARTITION BY id ORDER BY id SETTINGS non_replicated_deduplication_window = 1000")
	r.produce(1, 0, 10, plain)
	r.crash(testserver.BeforeAck, whole(10))
	in, err := intent.Parse(r.broker.Committed(r.name, r.name)[0].Metadata)
	testenv.Check(t, err)
	in.Time = in.Time.Add(-time.Hour)
	r.commit(0, in.String())
	r.db.Query("INSERT INTO t SETTINGS max_partitions_per_insert_block = 0 FORMAT TSV\n" + r.db.Query("SELECT 1000 + number FROM numbers(1010)"))
	sink := r.start(exact)
	sink.await("the count", func(m status.Mapping) bool { return m.PossibleDuplicates == 10 && m.LagMessages == 0 })
	r.expectText(sink.Log(), "level=ERROR", "older than the table's deduplication window")
}

// The five tests below each catch one shortcut that has been seen to break the guarantee.

func TestShortcutReplayingOnlyOwnPartitions(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable+windowed)
	r.produce(2, 0, 100, plain)
	r.crash(testserver.BeforeData, whole(100))
	r.db.Relay.SetDown(true) // until each has one of the batch's partitions
	a, b := r.start(exact), r.start(exact)
	a.awaitPartitions(1)
	b.awaitPartitions(1)
	r.db.Expect("SELECT count() FROM t", "0")
	r.db.Relay.SetDown(false)
	r.expectOnce(100)
}

// An intent that came first would let a frozen owner open its insert, with a fresh
// deadline, after the table has long forgotten the token.
func TestShortcutCommittingBeforeOpening(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable+windowed)
	r.produce(2, 0, 100, plain)
	for step, want := range []int{testserver.BeforeOpen: 0, testserver.BeforeData: 2} {
		r.crash(testserver.Step(step), whole(100))
		if got := r.intents(); got != want {
			t.Errorf("at step %d, %d partitions have an intent, want %d", step, got, want)
		}
	}
}

// The owner loses its partition, and gets it back under a generation that the broker
// accepts, all while its first insert is still opening.
func TestShortcutTrustingTheCurrentGeneration(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 100, plain)
	reached, release := r.holdInsert(testserver.BeforeOpen)
	frozen := r.start(exact)
	reached()
	frozen.Signal(syscall.SIGSTOP)
	other := r.start(exact)
	r.expectOnce(100)
	other.terminate()
	frozen.Signal(syscall.SIGCONT)
	frozen.await("the partition again", func(m status.Mapping) bool { return len(m.Partitions) == 1 && m.Partitions[0].Confirmed == 100 })
	release(testserver.Pass)
	r.produce(1, 100, 110, plain)
	r.expectOnce(110)
}

func TestShortcutIntentOnSomePartitionsOnly(t *testing.T) {
	t.Parallel()
	cluster := testenv.FakeKafka(t)
	r := newRigOn(t, servers.ClickHouse(t), cluster.ListenAddrs()[0])
	r.create(2, idTable+windowed)
	sink := r.start(whole(100))
	sink.awaitPartitions(2)
	hasIntent := func(req kmsg.Request) bool {
		return intent.Is(*req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata)
	}
	fault := cluster.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.OffsetCommit}, Partitions: []int32{1}, When: hasIntent, Err: kerr.TopicAuthorizationFailed, Count: -1,
	})
	r.produce(2, 0, 100, plain)
	sink.awaitTrouble(status.CauseSource, "TOPIC_AUTHORIZATION_FAILED")
	sink.terminate()
	if rows := r.db.Query("SELECT count() FROM t"); rows != "0" || r.intents() != 0 {
		t.Errorf("%s rows were sent, and %d partitions have an intent", rows, r.intents())
	}
	fault.Remove()
	r.start(exact)
	r.expectOnce(100)
}

func TestShortcutSmallWindow(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+" SETTINGS non_replicated_deduplication_window = 10")
	r.db.Query("CREATE TABLE copy " + idTable)
	r.db.Query("CREATE MATERIALIZED VIEW v TO copy AS SELECT id FROM t")
	r.db.Query("CREATE MATERIALIZED VIEW `second view` ENGINE = MergeTree ORDER BY id AS SELECT id FROM copy")
	args := []string{"check", "--config", r.configure(r.mapping(exact))}
	r.expectCommand(1, "", args, r.name+".t remembers 10 ", r.name+".copy remembers 0 ", ".inner_id.")
	out := r.expectCommand(1, "", []string{"run", args[1], args[2]}, r.name+".t remembers 10 ")
	for _, match := range regexp.MustCompile(`run: (ALTER .*)`).FindAllStringSubmatch(out, -1) {
		r.db.Query(match[1])
	}
	r.expectCommand(0, "", args, "no loss and no repeats")

	sink := r.start(exact)
	r.loseAcknowledgements(2)
	r.produce(1, 0, 100, plain)
	r.expectOnce(100, "copy", "`second view`")

	// Taken away under a running mapping, it stops a batch from being sent again.
	var once atomic.Bool
	r.onInsert(testserver.BeforeAck, func() testserver.Verdict {
		if !once.Swap(true) {
			_, _ = r.db.Try("ALTER TABLE copy MODIFY SETTING non_replicated_deduplication_window = 10")
		}
		return testserver.Cut
	})
	r.produce(1, 100, 101, plain)
	sink.awaitTrouble(status.CauseGuarantee, "copy remembers 10 ")
}

func TestConditionsOfExactlyOnce(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	const daily = "ENGINE = MergeTree PARTITION BY toDate(at) ORDER BY id" + windowed
	for i, c := range []struct {
		columns, want string
		statements    []string
	}{
		{"", "", []string{"TABLE t (id UInt32, at DateTime, seen DateTime DEFAULT now()) " + daily}},
		{"", "MODIFY COLUMN `at` REMOVE DEFAULT", []string{"TABLE t (id UInt32, at DateTime DEFAULT now()) " + daily}},
		{"columns: [{name: at, meta: timestamp}]", "", []string{"TABLE t (id UInt32, at DateTime DEFAULT now()) " + daily}},
		{"", "column n.at of", []string{"TABLE t (id UInt32, `n.at` DateTime DEFAULT now(), at DateTime MATERIALIZED n.at) " + daily}},
		{"", "is MATERIALIZED rand()", []string{"TABLE t (id UInt32, `r 1` UInt32 MATERIALIZED rand(), at DateTime MATERIALIZED toDateTime(`r 1`)) " + daily}},
		{"", "computes at with now()", []string{
			"TABLE t (id UInt32) ENGINE = Null", "TABLE copy (id UInt32, at DateTime) " + daily, "MATERIALIZED VIEW v TO copy AS SELECT id, toStartOfHour(now()) AS at FROM t",
		}},
		{"", "column seen of", []string{
			"TABLE t (id UInt32, seen DateTime DEFAULT now()) ENGINE = Null", "TABLE copy (id UInt32, at DateTime) " + daily, "MATERIALIZED VIEW v TO copy AS SELECT id, seen AS at FROM t",
		}},
		{"", "", []string{
			"TABLE t (id UInt32) ENGINE = Null", "TABLE copy (id UInt32, at DateTime DEFAULT now(), seen DateTime) " + daily,
			"MATERIALIZED VIEW v TO copy AS SELECT now() AS seen, id, toDateTime(id) AS at FROM t",
		}},
		{"", "engine Memory, which cannot deduplicate", []string{"TABLE t (id UInt32) ENGINE = Memory"}},
	} {
		r.db = testenv.NewDatabase(t, r.db.Server, fmt.Sprint(r.name, "_", i))
		for _, statement := range c.statements {
			r.db.Query("CREATE " + statement)
		}
		r.expectCommand(min(len(c.want), 1), "", []string{"check", "--config", r.configure(r.mapping(exact + c.columns))}, c.want)
	}
}

func TestNullTableFeedsItsViewOnce(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt32) ENGINE = Null")
	r.db.Query("CREATE MATERIALIZED VIEW copy ENGINE = MergeTree ORDER BY id" + windowed + " AS SELECT id FROM t")
	r.loseAcknowledgements(2)
	r.produce(1, 0, 100, plain)
	r.start(exact)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count() FROM copy", "100")
}

// The broker stores the commit and then answers that it timed out.
func TestCommitWithAnUnknownOutcome(t *testing.T) {
	for name, ofIntent := range map[string]bool{"of the intent": true, "of the end": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testenv.FakeKafka(t)
			r := newRigOn(t, servers.ClickHouse(t), cluster.ListenAddrs()[0])
			r.create(2, idTable+windowed)
			sink := r.start(exact)
			sink.awaitPartitions(2)
			cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RequestTimedOut, When: func(req kmsg.Request) bool {
				return intent.Is(*req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) == ofIntent
			}})
			r.produce(2, 0, 100, plain)
			r.expectOnce(100)
			r.produce(2, 100, 200, plain)
			r.expectOnce(200)
			if !strings.Contains(sink.Log(), "leaving the group to join it again") {
				t.Error("it kept the member id under which that commit could still arrive")
			}
		})
	}
}
