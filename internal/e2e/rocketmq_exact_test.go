package e2e_test

import (
	"sync/atomic"
	"testing"

	"chsink/internal/audit"
	"chsink/internal/dev/testserver"
	"chsink/internal/remoting"
	"chsink/internal/status"
)

// rocketModes has each mode's keys of a source.
func rocketModes() map[string]string {
	return map[string]string{"clustering": "", "broadcasting": "mode: broadcasting, offset_dir: offsets"}
}

// awaitConfirmed waits until an instance has confirmed all that its queues have, which are the ids 0 to n-1.
func (r *rocketRig) awaitConfirmed(sink *instance, n int) status.Mapping {
	r.Helper()
	r.awaitIDs(n)
	return sink.await("no lag", func(m status.Mapping) bool { return m.LagMessages == 0 })
}

// killAtEachStep loads the ids 0 to 599 into two queues. More messages come after each kill, so
// that only a replay gives the next instance the same batch.
func (r *rocketRig) killAtEachStep() {
	r.Helper()
	for round, step := range []testserver.Step{testserver.BeforeOpen, testserver.BeforeData, testserver.BeforeAck} {
		from := 200 * round
		r.produce(2, from, from+100)
		r.crash(step, exact)
		r.produce(2, from+100, from+200)

		sink := r.start(exact)
		m := r.awaitConfirmed(sink, from+200)
		if wasOpen := step != testserver.BeforeOpen; (m.Replays > 0) != wasOpen || m.Resets+m.Lost+m.PossibleDuplicates > 0 {
			r.Errorf("after the kill at step %d: %+v", step, m)
		}
		sink.terminate()
		r.expectIDs("t", 0, from+200)
	}
}

func TestRocketMQExactlyOnceOverKills(t *testing.T) {
	for mode, keys := range rocketModes() {
		t.Run(mode, func(t *testing.T) {
			r := newRocketRig(t, 2, windowedIDs)
			r.source = keys
			r.killAtEachStep()
		})
	}
}

func TestRocketMQSendsNoRowsUnderAnUnsafeIntent(t *testing.T) {
	const flushDiskTimeout = 10
	r := newRocketRig(t, 2, windowedIDs)
	var diskHangs atomic.Bool
	r.tamperWithBroker(func(f remoting.Frame) []byte {
		if isOfSend := f.Fields["msgId"] != ""; isOfSend && diskHangs.Load() {
			f.Code = flushDiskTimeout
		}
		return f.Encode()
	})
	sink := r.start(exact)
	sink.awaitPartitions(2)

	diskHangs.Store(true)
	r.produce(2, 0, 100)
	sink.awaitPartitions(0)
	sink.awaitTrouble(status.CauseSource, "could not store a record on its disk or its slave")
	r.db.Expect("SELECT count() FROM t", "0")

	diskHangs.Store(false)
	if m := r.awaitConfirmed(sink, 100); m.Replays == 0 {
		t.Error("the intent that the broker had taken was not replayed")
	}
	r.expectIDs("t", 0, 100)
}

func TestRocketMQCommandsUnderExactlyOnce(t *testing.T) {
	r := newRocketRig(t, 2, auditedIDs+windowed)
	intents := r.name + "_intents"
	r.source = "intent_topic: " + intents
	file := r.configure(r.mapping(exact + auditKeys))
	check := []string{"check", "--config", file}
	r.expectCommand(0, "", check, "topic "+intents+" will be created at start", "add flushDiskType=SYNC_FLUSH")

	r.produce(2, 0, 100)
	sink := r.startOn(file)
	r.rocket.AwaitNoLag(r.name, r.name, 2)
	r.expectCommand(0, "", check, "topic "+intents+" can be read")

	// The audit goes by the checkpoint, and not by a late commit.
	r.rocket.Request(15, r.name, 0, remoting.Fields{"consumerGroup": r.name, "commitOffset": "3"}, nil)
	r.expectTotals(r.audit(0, file), audit.Totals{Rows: 100})
	r.db.Query("DELETE FROM t WHERE id = 40")
	r.expectTotals(r.audit(0, file, "--repair"), audit.Totals{Rows: 100, Repaired: 1})

	sink.control(0, "seek", "--topic", r.name, "--partition", "broker-a/0", "--to", "40")
	r.db.Await("SELECT count(), countIf(id >= 80) FROM t", "110\t30")
	r.rocket.AwaitNoLag(r.name, r.name, 2)
	sink.terminate()

	r.db.Query("CREATE TABLE other AS t")
	backfill := backfillArgs(file, "earliest", "latest", "--table", "other")
	r.expectCommand(0, "", backfill, "100 row(s)")
	r.produce(2, 100, 110)
	r.expectCommand(0, "", backfill, "10 row(s)")
	r.expectIDs("other", 0, 110)

	for keys, want := range map[string]string{
		"intent_topic: 'a b'":                               "RocketMQ does not allow that name",
		"intent_topic: x, " + rocketModes()["broadcasting"]: "applies only to mode: clustering",
	} {
		r.source = keys
		if out, code := r.command("", "check", "--offline", "--config", r.configure(r.mapping(exact))); code == 0 {
			t.Errorf("%s is accepted", keys)
		} else {
			r.expectText(out, want)
		}
	}
}
