package rocketmq

import (
	"fmt"
	"slices"
	"testing"

	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/internal/remoting"
	"chsink/source"
)

func TestLatestDoesNotSkipANewBrokerWhileTheOldOneIsAway(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	a.SetOffset(0, 0)
	a.SetCode(requestReadOffset, remoting.SystemError)
	cluster.Master("b", 1).Produce(0, "b1", "b2")
	i := runOn(t, cluster, source.Start{Latest: true})
	i.awaitProblem("as the test wants")
	a.SetCode(requestReadOffset, remoting.OK)
	i.awaitValues("b1", "b2")
	i.awaitProblem("")
	i.expectLosses()
}

func TestLatestLosesNothingWhileItWaitsForABroker(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 1), cluster.Master("b", 1)
	a.Produce(0, "old")
	b.Produce(0, "old")
	a.HangAt(requestReadOffset)
	i := runOn(t, cluster, source.Start{Latest: true})
	i.awaitProblem("gave no answer")
	if at := b.Offset(0); at != -1 {
		t.Errorf("offset %d was stored before all brokers had answered", at)
	}

	b.Produce(0, "meanwhile")
	a.Thaw()
	i.awaitLags(map[string]string{"a/0": "0", "b/0": "1"})
	i.awaitValues("meanwhile")
	i.awaitProblem("")
}

func TestQueueThatWaitsForItsStartIsReported(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	cluster.Master("b", 1)
	a.SetCode(requestMaxOffset, remoting.SystemError)
	i := runOn(t, cluster, source.Start{Latest: true})
	i.awaitProblem("start_from: latest waits for broker a")
	i.awaitPending("the start of queue")
}

func TestHungBrokerHoldsUpNoQueueWhoseStartIsKnown(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]source.Start{"earliest": {}, "latest, with an offset": {Latest: true}} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, rocketdouble.Options{})
			a, b := cluster.Master("a", 1), cluster.Master("b", 1)
			a.Hang()
			b.Produce(0, "healthy")
			if start.Latest {
				b.SetOffset(0, 0)
			}
			runOn(t, cluster, start).awaitValues("healthy")
			expectStillAwaited(t, a)
		})
	}
}

func TestMappingThatInstancesGetOneAfterAnotherStartsOnce(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]source.Start{"earliest": {}, "latest": {Latest: true}} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, rocketdouble.Options{})
			a, b := cluster.Master("a", 2), cluster.Master("b", 2)
			a.Produce(0, "old")
			a.SetGhosts(firstMember) // which does not have the mapping yet
			b.SetGhosts(firstMember)
			first := runOn(t, cluster, start)
			first.awaitQueues(2)
			b.Produce(0, "new")
			first.awaitValues("new")
			first.confirm()

			second := openOn(t, cluster, start)
			second.Source.(*consumer).id = firstMember
			second.run().awaitQueues(2)
			a.Produce(0, "new")
			if start.Latest {
				second.awaitValues("new")
			} else {
				second.awaitValues("old", "new")
			}
			second.expectLosses()
		})
	}
}

func TestInstancesThatStartTogetherAgreeOnTheStarts(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]source.Start{"earliest": {}, "latest": {Latest: true}} {
		t.Run(name, func(t *testing.T) {
			const queues = 6
			cluster := newDouble(t, rocketdouble.Options{})
			for _, b := range []*rocketdouble.Broker{cluster.Master("a", queues), cluster.Master("b", queues)} {
				for queue := range queues {
					b.Produce(queue, "old")
				}
			}

			all := []*instance{runOn(t, cluster, start), runOn(t, cluster, start), runOn(t, cluster, start)}
			for _, i := range all {
				i.awaitQueues(2 * queues / len(all))
			}
			for _, i := range all {
				testenv.Await(t, "the ends of the queues", func() (bool, string) {
					marks := i.marks()
					return !slices.ContainsFunc(marks, func(m source.Mark) bool { return m.Position != 1 }), fmt.Sprint(marks)
				})
				i.expectLosses()
				if start.Latest {
					i.awaitValues()
				}
			}
		})
	}
}

func TestMissingOffsetBelowAnotherIsAReset(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options rocketdouble.Options
		start   source.Start
	}{"earliest": {}, "latest": {start: source.Start{Latest: true}}, "4.x": {options: rocketdouble.Options{Old: true}}} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, c.options)
			a := cluster.Master("a", 2)
			a.Produce(0, "x", "y")
			a.Produce(1, "read")
			a.SetOffset(1, 1)

			refusing := openOn(t, cluster, c.start).stopOnLoss().run()
			refusing.awaitLosses("-1 to 0")
			refusing.stop()
			refusing.awaitValues()

			i := runOn(t, cluster, c.start)
			i.awaitValues("x", "y")
			i.expectLosses("-1 to 0")
			awaitOffset(t, a, 0, 0)
		})
	}
}

func TestTakeoverOfQueuesThatHadNoMessagesIsNoReset(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 3)
	a.Produce(2, "read by the other consumer")
	a.SetOffset(2, 1)
	a.Produce(1, "since it stopped")
	i := runOn(t, cluster, source.Start{})
	i.awaitLags(map[string]string{"a/0": "0", "a/1": "1", "a/2": "0"})
	i.awaitValues("since it stopped")
	i.expectLosses()
}

// withOtherMembersOffset returns an instance that has seen another member stand at offset 3 of the only queue.
func withOtherMembersOffset(t *testing.T, pullCode int) (*instance, *rocketdouble.Broker) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	a.Produce(0, "o1", "o2", "o3", "o4")
	a.SetOffset(0, 3)
	a.SetGhosts(firstMember)
	a.SetCode(requestPull, pullCode)
	i := runOn(t, cluster, source.Start{Latest: true})
	i.awaitProblem("no member reads")
	a.SetCode(requestPull, remoting.OK)
	return i, a
}

func TestRememberedOffsetIsNotAppliedToAnotherLog(t *testing.T) {
	t.Parallel()
	for name, pullCode := range map[string]int{"with a landmark": remoting.OK, "without one": remoting.Denied} {
		t.Run(name, func(t *testing.T) {
			i, old := withOtherMembersOffset(t, pullCode)
			old.SetListed(false)
			i.cluster.Master("a", 1).Produce(0, "n1", "n2", "n3", "n4")
			i.awaitValues("n1", "n2", "n3", "n4")
			i.expectLosses("-1 to 0")
		})
	}
}

func TestRememberedOffsetIsOfferedOnTheSameLog(t *testing.T) {
	i, a := withOtherMembersOffset(t, remoting.OK)
	i.stopOnLoss()
	a.ForgetOffsets()
	a.SetGhosts()
	i.awaitLosses("-1 to 3")
	i.stop()
	i.awaitValues()
	runOn(t, i.cluster, source.Start{Latest: true}).awaitValues("o4")
}
