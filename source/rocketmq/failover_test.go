package rocketmq

import (
	"testing"

	"chsink/internal/dev/rocketdouble"
	"chsink/source"
)

func TestOffsetPastTheEndDoesNotReplayTheQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options       rocketdouble.Options
		first, stored int64
		loss          string
	}{
		"5.x":                            {first: 1000, stored: 1007, loss: "1007 to 1004"},
		"4.9.3, which suggests offset 0": {options: rocketdouble.Options{Old: true}, stored: 7, loss: "7 to 4"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, c.options)
			a := cluster.Master("a", 1)
			a.BeginAt(0, c.first)
			a.Produce(0, "a", "b", "c", "d")
			a.SetOffset(0, c.stored)
			i := runOn(t, cluster, source.Start{})
			awaitOffset(t, a, 0, c.first+4)
			a.Produce(0, "new")
			i.awaitValues("new")
			i.expectLosses(c.loss)
		})
	}
}

func TestNewLogIsReadFromItsStart(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	a.Produce(0, "a", "b")
	a.SetOffset(0, 5000)
	i := runOn(t, cluster, source.Start{})
	i.awaitValues("a", "b")
	i.expectLosses("5000 to 0")
}

// withLaggingSlave returns an instance that has read and confirmed a to e, of which the slave has a and b.
func withLaggingSlave(t *testing.T, options rocketdouble.Options) (i *instance, master, slave *rocketdouble.Broker) {
	cluster := newDouble(t, options)
	master = cluster.Master("a", 1)
	master.Produce(0, "a", "b")
	slave = master.Slave()
	master.Produce(0, "c", "d", "e")
	i = runOn(t, cluster, source.Start{})
	i.awaitValues("a", "b", "c", "d", "e")
	i.confirm()
	return i, master, slave
}

func TestPromotedSlaveIsReadFromWhereItsLogDiffers(t *testing.T) {
	t.Parallel()
	for name, fresh := range map[string][]string{
		"shorter": nil, "grown a little": {"x"}, "grown as long": {"x", "y", "z"}, "grown longer": {"w", "x", "y", "z"},
	} {
		for version, options := range map[string]rocketdouble.Options{"5.x": {}, "4.x": {Old: true}} {
			t.Run(version+" "+name, func(t *testing.T) {
				i, master, slave := withLaggingSlave(t, options)
				slave.Produce(0, fresh...)
				slave.Promote(master)
				i.await("the loss", func() bool { return len(i.losses) > 0 })
				slave.Produce(0, "last")
				i.awaitValues(append([]string{"a", "b", "c", "d", "e", "last"}, fresh...)...)
				i.expectLosses("5 to 2")
			})
		}
	}
}

func TestRefusedCutIsNotSkippedAfterARestart(t *testing.T) {
	t.Parallel()
	for name, copied := range map[string]int64{"the slave's offset is at the cut": 2, "it is beyond the cut": 5} {
		t.Run(name, func(t *testing.T) {
			i, master, slave := withLaggingSlave(t, rocketdouble.Options{})
			i.stopOnLoss()
			slave.SetOffset(0, copied)
			slave.Produce(0, "w", "x", "y", "z")
			slave.Promote(master)
			i.awaitLosses("5 to 2")
			i.confirm()
			i.stop()
			i.awaitValues("a", "b", "c", "d", "e")
			awaitOffset(t, slave, 0, 2)
			runOn(t, i.cluster, source.Start{}).awaitValues("w", "x", "y", "z")
		})
	}
}

func TestPausedQueueLeavesNoOffsetBeyondACut(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	master := cluster.Master("a", 1)
	master.Produce(0, "a", "b")
	slave := master.Slave()
	master.Produce(0, "c", "d", "e")
	master.SetOffset(0, 5)
	i := openOn(t, cluster, source.Start{})
	i.full = true
	i.run().awaitLags(map[string]string{"a/0": "0"})

	slave.Produce(0, "w", "x", "y", "z")
	slave.Promote(master)
	awaitOffset(t, slave, 0, 2)
}

func TestRefusedOffsetPastTheEndIsNotOvertakenByTheLog(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 2)
	for queue := range 2 {
		a.Produce(queue, "a", "b", "c")
		a.SetOffset(queue, 4)
	}
	i := openOn(t, cluster, source.Start{}).stopOnLoss()
	i.full = true // as the first refusal leaves it for the other queue
	i.run().awaitLosses("4 to 3", "4 to 3")

	a.Produce(0, "x", "y")
	awaitOffset(t, a, 0, 3)
	i.stop()
	awaitOffset(t, a, 1, 4) // which is asked about again
}

func TestCutIsFoundAfterAHandover(t *testing.T) {
	t.Parallel()
	for name, failsOverFirst := range map[string]bool{"a failover while another member has the queue": true, "one after it has come back": false} {
		t.Run(name, func(t *testing.T) {
			i, master, slave := withLaggingSlave(t, rocketdouble.Options{})
			slave.SetOffset(0, 5)
			slave.Produce(0, "w", "x", "y", "z")
			master.SetGhosts(firstMember)
			i.awaitQueues(0)
			if !failsOverFirst {
				master.SetGhosts()
				i.awaitQueues(1)
			}
			slave.Promote(master)
			i.awaitLosses("5 to 2")
			i.awaitValues("a", "b", "c", "d", "e", "w", "x", "y", "z")
		})
	}
}

func TestCutIsFoundByAnInstanceThatHasReadNothing(t *testing.T) {
	first, master, slave := withLaggingSlave(t, rocketdouble.Options{})
	first.stop()
	i := runOn(t, first.cluster, source.Start{})
	i.awaitLags(map[string]string{"a/0": "0"})
	slave.Produce(0, "w", "x", "y", "z")
	slave.Promote(master)
	i.awaitValues("w", "x", "y", "z")
	i.expectLosses("5 to 2")
}

func TestSlaveIsReadWhileItsMasterIsAway(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	master := cluster.Master("a", 1)
	master.Produce(0, "a", "b")
	master.SetOffset(0, 1)
	slave := master.Slave()
	master.Produce(0, "only on the master")
	master.SetListed(false)

	i := runOn(t, cluster, source.Start{})
	i.awaitValues("b")
	i.confirm()
	awaitOffset(t, slave, 0, 2)
	i.awaitProblem("slave")
	i.awaitLags(map[string]string{"a/0": "0?"})

	master.SetListed(true)
	i.awaitValues("b", "only on the master")
	awaitOffset(t, master, 0, 2)
	i.awaitProblem("")
	i.awaitLags(map[string]string{"a/0": "1"})
	i.expectLosses()
}

func TestSlaveThatIsBehindMovesNoOffset(t *testing.T) {
	i, master, slave := withLaggingSlave(t, rocketdouble.Options{})
	master.SetListed(false)
	awaitOffset(t, slave, 0, 2) // in case it is promoted
	partition := i.marks()[0].Assignment.Partition
	if deleted, err := as[source.Rereader](i).Reread(t.Context(), partition, 3, 5, func(*source.Chunk) error { return nil }); err == nil {
		t.Errorf("what only the master has was read again, with %d messages deleted", deleted)
	}

	master.Produce(0, "f")
	master.SetListed(true)
	i.awaitValues("a", "b", "c", "d", "e", "f")
	i.expectLosses()
}

func TestBrokerThatForgotTheOffsetsCausesNoReplayOrSkip(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]source.Start{"earliest": {}, "latest": {Latest: true}} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, rocketdouble.Options{})
			cluster.Master("a", 1)
			b := cluster.Master("b", 1)
			i := runOn(t, cluster, start)
			i.awaitQueues(2)
			b.Produce(0, "before")
			i.awaitValues("before")
			b.SetListed(false)
			i.awaitQueues(1)
			awaitOffset(t, b, 0, 1)

			b.ForgetOffsets()
			b.Produce(0, "after")
			b.SetListed(true)
			i.awaitValues("before", "after")
			i.expectLosses("-1 to 1")
		})
	}
}
