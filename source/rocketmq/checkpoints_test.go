package rocketmq

import (
	"errors"
	"testing"

	"chsink/internal/checkpoint"
	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/source"
)

func TestLateCommitDoesNotMoveTheGroup(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{}, "a", "b", "c")
	i.stop()
	a.SetOffset(0, 1)
	a.Produce(0, "d")
	i = runExact(t, i.cluster)
	i.awaitValues("d")
	awaitOffset(t, a, 0, 3)
	i.expectLosses()

	// This one may also be the work of at_least_once, whose messages would then repeat, so it counts.
	testenv.Check(t, i.seek(1))
	i.failFlushes().stop()
	a.SetOffset(0, 3)
	i = runExact(t, i.cluster)
	i.awaitValues("b", "c", "d")
	i.expectLosses("-1 to 1")
	awaitOffset(t, a, 0, 1)
}

func TestGroupGoesOnAfterEachChangeOfDelivery(t *testing.T) {
	t.Parallel()
	for version, options := range map[string]rocketdouble.Options{"5.x": {}, "4.x": {Old: true}} {
		t.Run(version, func(t *testing.T) {
			cluster := newDouble(t, options)
			a := cluster.Master("a", 1)
			a.Produce(0, "read by a release without checkpoints")
			a.SetOffset(0, 1)

			for _, delivery := range []string{"exactly_once", "at_least_once", "exactly_once", "at_least_once"} {
				a.Produce(0, delivery)
				records := len(a.Intents())
				isExact := delivery == "exactly_once"
				i := openOn(t, cluster, source.Start{Latest: true}, func(cfg *source.Config) { cfg.Topics[0].ExactlyOnce = isExact }).run()
				i.awaitValues(delivery)
				i.stop()
				i.expectLosses()
				if hasRecorded := len(a.Intents()) > records; hasRecorded != isExact {
					t.Errorf("%s has written to the log of intents: %v", delivery, hasRecorded)
				}
			}
		})
	}
}

func TestExpiredLogOfIntents(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{}, "a")
	i.confirm()
	a.Expire()
	a.Produce(0, "b")
	i.awaitValues("a", "b")
	testenv.Check(t, i.record("of b", i.at(1)))
	i.stop()

	a.Expire()
	a.Produce(0, "c")
	i = runExact(t, i.cluster)
	i.awaitValues("c")
	i.expectLosses()

	// A batch that was left open is gone with its intent, and counts as lost.
	testenv.Check(t, i.record("of c", i.at(2)))
	i.failFlushes().stop()
	a.Expire()
	a.Produce(0, "d")
	i = runExact(t, i.cluster)
	i.awaitValues("d")
	i.awaitStart(2, "")
	i.expectLosses("2 to 3")
}

func TestTopicThatWasMadeAnewIsNotSkipped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leave func(*instance) error
		loss  string
	}{
		"after a batch": {func(i *instance) error { return i.Confirm(i.t.Context(), i.at(2)) }, "2 to 0"},
		"after a seek":  {func(i *instance) error { return i.seek(2) }, "2 to 0"},
		"without a landmark": {func(i *instance) error {
			return takeOver(openOn(i.t, i.cluster, source.Start{}, exactlyOnce), doubleTopic, "", checkpoint.Mark{Position: 2})
		}, "-1 to 0"},
	} {
		t.Run(name, func(t *testing.T) {
			i, a := exactReader(t, rocketdouble.Options{}, "a", "b")
			testenv.Check(t, c.leave(i))
			i.failFlushes().stop()

			a.RecreateTopic()
			a.Produce(0, "x", "y", "z")
			i = runExact(t, i.cluster)
			i.await("the last message", func() bool { return len(i.values) > 0 && i.values[len(i.values)-1] == "z" })
			i.awaitValues("x", "y", "z")
			i.expectLosses(c.loss)
		})
	}
}

func TestMessagesBeforeACutAreWrittenOrReadAgain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"at_least_once", "exactly_once", "broadcasting at_least_once", "broadcasting exactly_once"} {
		for outcome, cannotWrite := range map[string]bool{"written": false, "read again": true} {
			t.Run(name+" "+outcome, func(t *testing.T) {
				cluster := newDouble(t, rocketdouble.Options{})
				master := cluster.Master("a", 1)
				i := openOn(t, cluster, source.Start{}, inMode(t, name))
				i.cannotWrite = cannotWrite
				i.run().awaitQueues(1)
				master.Produce(0, "a", "b")
				slave := master.Slave()
				master.Produce(0, "c", "d")
				i.awaitValues("a", "b", "c", "d")

				slave.Produce(0, "x", "y", "z")
				slave.Promote(master)
				if cannotWrite {
					i.awaitValues("a", "b", "c", "d", "a", "b", "x", "y", "z")
				} else {
					i.awaitValues("a", "b", "c", "d", "x", "y", "z")
					i.awaitStart(2, "")
				}
				i.expectLosses("4 to 2")
			})
		}
	}
}

func TestCutDuringAStopIsFoundByTheStoredLandmark(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{}, "a", "b", "c")
	i.stop()
	a.CutQueue(0, 1)
	a.Produce(0, "x", "y", "z")
	i = openOn(t, i.cluster, source.Start{}, exactlyOnce).stopOnLoss().run()
	i.awaitLosses("3 to 1")
	i.stop()

	i = runExact(t, i.cluster)
	i.awaitValues("x", "y", "z")
	i.expectLosses("3 to 1")
}

func TestFormerOwnerThatFindsACutUndoesNoLaterWork(t *testing.T) {
	i, master := exactReader(t, rocketdouble.Options{}, "a", "b", "c")
	i.confirm()
	i.failFlushes()
	slave := master.Slave()
	slave.CutQueue(0, 1)
	first := slave.Produce(0, "x", "y", "z")

	// While the instance is frozen, another has gone back to the cut, and written x and y.
	slave.SetCode(requestHeartbeat, 1) // which keeps the instance from reading
	slave.Promote(master)
	written := checkpoint.Mark{Position: 3, Note: landmark{offset: 2, stored: first.UnixMilli() + 1000}.note()}
	testenv.Check(t, takeOver(openOn(t, i.cluster, source.Start{}, exactlyOnce), doubleTopic, "of z", written))
	slave.SetCode(requestHeartbeat, 0)

	i.await("the last message", func() bool { return i.values[len(i.values)-1] == "z" })
	i.awaitValues("a", "b", "c", "z")
	i.awaitStart(3, "of z")
}

func TestCheckpointThatHasLostRecordsCausesNoReplay(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{}, "a", "b")
	i.confirm()
	a.CutIntents(0)
	a.SetOffset(0, 0)
	if err := i.record("refused", i.at(2)); !errors.Is(err, source.ErrRevoked) {
		t.Fatalf("an intent without a claim gave %v", err)
	}

	i.awaitStart(2, "")
	a.Produce(0, "c")
	i.awaitValues("a", "b", "c")
}

func TestLockOfAnOwnerThatDiedUnseenIsFreed(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	dead := openOn(t, cluster, source.Start{}, exactlyOnce)
	testenv.Check(t, takeOver(dead, doubleTopic, "open", checkpoint.Mark{}))
	a.SetLock(0, as[*consumer](dead).id)

	// The only member takes the queue anyway, but the lock would keep out the next.
	i := runExact(t, cluster)
	i.awaitStart(0, "open")
	if holder := a.Holder(0); holder != as[*consumer](i).id {
		t.Errorf("the lock is held by %s", holder)
	}
}

func TestCommitFromBeforeAnExpiryErasesNoIntent(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{}, "a", "b")
	i.stop()
	a.SetOffset(0, 0) // as the commit of 2 is still on its way
	a.Expire()
	a.Produce(0, "c")
	i = runExact(t, i.cluster)
	i.awaitValues("c")
	testenv.Check(t, i.record("open", i.at(0)))
	i.failFlushes().stop()

	a.SetOffset(0, 2)
	i = runExact(t, i.cluster)
	i.awaitQueues(1)
	if a := i.marks()[0].Assignment; a.Start != 0 || a.Intent != "open" {
		t.Errorf("the assignment is %+v", a)
	}
}
