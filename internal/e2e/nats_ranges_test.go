package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/audit"
	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

func TestNATSBackfillKnowsItsSubjects(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, windowedIDs)
	r.produce(0, 10)
	from := tick().Format(time.RFC3339Nano)
	r.produce(10, 20)
	r.js.Produce(r.subject("unread"), plain(99)) // so no filter has the range's last offset
	to := tick().Format(time.RFC3339Nano)
	r.produce(20, 30)
	backfill := func(wantCode int, subjects string, parts ...string) string {
		t.Helper()
		return r.expectCommand(wantCode, "", backfillArgs(r.configure(r.mapping(exact+subjects)), from, to), parts...)
	}

	if out := backfill(0, r.subjects("a"), "loading 11 offset(s)"); strings.Contains(out, "may have deleted") {
		t.Errorf("nothing has been deleted:\n%s", out)
	}
	r.db.Expect("SELECT arraySort(groupArray(id)) FROM t", "[10,12,14,16,18]")
	backfill(1, r.subjects("*"), "with the filter "+r.subject("a"), "--run")
	backfill(0, r.subjects("a", "b"))
	backfill(0, r.subjects("a", "b"), "nothing to load")
	r.expectIDs("t", 10, 20)
}

// The rows and dead letters from before the change name the partition >.
func TestNATSAuditAndReplayFollowAChangeOfSubjects(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, "(id UInt8, "+auditColumns+") ENGINE = MergeTree ORDER BY _offset"+windowed)
	const keys = exact + auditKeys + "dead_letters: {keep: position}, "
	r.produce(0, 20)
	r.js.Produce(r.subject("b"), plain(300))
	sink := r.start(keys)
	r.expectOnce(20)

	sink.reload(r.mapping(keys + r.subjects("a", "b")))
	r.produce(20, 40)
	sink.awaitPartitions(2)
	r.expectOnce(40)
	r.db.Expect("SELECT _partition, count() FROM t GROUP BY 1 ORDER BY 1", ">\t20\n"+r.subject("a")+"\t10\n"+r.subject("b")+"\t10")
	sink.terminate()

	r.expectTotals(r.audit(0, sink.file, "--repair"), audit.Totals{Rows: 40, DeadLetters: 1}, "All 41 offset(s) were judged")
	r.db.Query("ALTER TABLE t DELETE WHERE id IN (3, 4, 30) SETTINGS mutations_sync = 2")
	r.expectTotals(r.audit(1, sink.file), audit.Totals{Rows: 37, DeadLetters: 1, Missing: 3})
	r.expectTotals(r.audit(0, sink.file, "--repair"), audit.Totals{Rows: 40, DeadLetters: 1, Repaired: 3})
	r.expectIDs("t", 0, 40)
	r.db.Expect("SELECT count() FROM sink_dead_letters", "1")

	r.db.Query("ALTER TABLE t MODIFY COLUMN id UInt16")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", sink.file})
	r.db.Expect("SELECT _offset FROM t WHERE id = 300", "21")
	r.expectTotals(r.audit(0, sink.file, "--repair"), audit.Totals{Rows: 41})
}

// These are the steps of docs/nats.md.
func TestNATSWiderFilterWaitsAndIsCompletedByAnAudit(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, "(id UInt8, "+auditColumns+") ENGINE = MergeTree ORDER BY _offset"+windowed)
	const keys = exact + auditKeys
	r.produce(0, 20)
	sink := r.start(keys + r.subjects("a"))
	r.db.Await("SELECT count() FROM t", "10")

	sink.reload(r.mapping(keys))
	sink.awaitMapping(0, "the wait for a start", func(m status.Mapping) bool { return strings.Contains(m.Reason, "sink seek") })
	r.produce(20, 30)
	sink.control(0, "pause")
	sink.control(0, "seek", "--partition", ">", "--to", "latest")
	sink.control(0, "resume")
	r.produce(30, 40)
	r.js.AwaitNoLag(r.name, r.name)

	r.expectTotals(r.audit(0, sink.file, "--repair"), audit.Totals{Rows: 40, Repaired: 20})
	r.expectIDs("t", 0, 40)
}

func TestNATSDeadLettersGoToASubject(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, auditedIDs)
	dead := r.name + "_dead"
	r.js.CreateStream(jetstream.StreamConfig{Name: dead})
	keys := auditKeys + "dead_letters: {topic: " + dead + ".orders}, "
	r.produce(0, 4)
	r.js.Send(&nats.Msg{Subject: r.subject("b"), Data: []byte("bad"), Header: nats.Header{"Trace-Id": {"abc"}}})

	r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping("dead_letters: {topic: nowhere.orders}"))}, "no stream stores the subject nowhere.orders")
	sink := r.start(keys)
	r.expectOnce(4)
	letter, err := r.js.Stream(dead).GetLastMsgForSubject(t.Context(), dead+".orders")
	testenv.Check(t, err)
	for name, want := range map[string]string{"sink_key": r.subject("b"), "sink_topic": r.name, "sink_offset": "5", "Trace-Id": "abc"} {
		if got := letter.Header.Get(name); got != want || string(letter.Data) != "bad" {
			t.Errorf("the letter %q has %s: %q, want %q", letter.Data, name, got, want)
		}
	}

	sink.reload(r.mapping(keys + r.subjects("a", "b")))
	sink.awaitPartitions(2)
	r.expectTotals(r.audit(0, sink.file, "--repair"), audit.Totals{Rows: 4, DeadLetters: 1}, "All 5 offset(s) were judged")
	if letters := r.js.State(dead).Msgs; letters != 1 {
		t.Errorf("the subject has %d letters", letters)
	}
}
