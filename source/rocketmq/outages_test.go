package rocketmq

import (
	"errors"
	"slices"
	"testing"
	"time"

	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/internal/remoting"
	"chsink/source"
)

func TestHungBrokerHoldsUpNoConfirmation(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]rocketdouble.Options{"direct": {}, "proxy": {Proxy: true}} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, options)
			a, b := cluster.Master("a", 1), cluster.Master("b", 1)
			a.Produce(0, "a1")
			b.Produce(0, "b1")
			i := runOn(t, cluster, source.Start{})
			i.awaitValues("a1", "b1")

			a.Hang()
			i.confirm()
			awaitOffset(t, b, 0, 1)
			i.awaitProblem("gave no answer")
			b.Produce(0, "b2")
			i.awaitValues("a1", "b1", "b2")
			i.confirm()
			i.awaitLags(map[string]string{"a/0": "1?", "b/0": "0"})

			a.Produce(0, "a2")
			a.Thaw()
			awaitOffset(t, a, 0, 1) // without another call of Confirm
			i.awaitValues("a1", "b1", "b2", "a2")
			i.awaitProblem("")
		})
	}
}

func TestConfirmationFailsWhereNoBrokerCouldGoOn(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	a.Produce(0, "m")
	i := runOn(t, cluster, source.Start{})
	i.awaitValues("m")
	a.SetCode(requestStoreOffset, remoting.Denied)
	if err := i.Confirm(t.Context(), i.marks()); !remoting.Refused(err, remoting.Denied) {
		t.Errorf("got %v", err)
	}
}

func TestQueueWhoseOffsetIsRefusedIsReported(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	cluster.Master("b", 1)
	a.Produce(0, "m")
	i := runOn(t, cluster, source.Start{})
	i.awaitValues("m")
	i.awaitQueues(2)

	a.SetCode(requestStoreOffset, remoting.Denied)
	i.confirm()
	i.awaitProblem("committing queue a/0")
	a.SetCode(requestStoreOffset, remoting.OK)
	awaitOffset(t, a, 0, 1)
	i.awaitProblem("")
}

// expectStillAwaited checks that the source has not yet run into its deadline on a hung broker, and ends the hang.
func expectStillAwaited(t *testing.T, hung *rocketdouble.Broker) {
	t.Helper()
	if _, givenUp := hung.Hangs(); givenUp {
		t.Error("the healthy broker was served only after the hung one had been given up")
	}
	hung.Thaw()
}

func awaitHang(t *testing.T, b *rocketdouble.Broker) {
	t.Helper()
	testenv.Await(t, "the broker to hang", func() (bool, string) {
		hangs, _ := b.Hangs()
		return hangs, "no such request"
	})
}

func TestHealthyBrokerIsReadBeforeAHungOneIsGivenUp(t *testing.T) {
	t.Parallel()
	for name, request := range map[string]int{
		"heartbeat": requestHeartbeat, "members": requestMembers, "lock": requestLock, "offset": requestReadOffset, "commit": requestStoreOffset, "pull": requestPull,
	} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, rocketdouble.Options{})
			a := cluster.Master("a", 2*mostRequests)
			a.HangAt(request)
			i := runOn(t, cluster, source.Start{})
			awaitHang(t, a)

			cluster.Master("b", 1).Produce(0, "healthy")
			i.awaitValues("healthy")
			expectStillAwaited(t, a)
		})
	}
}

func TestHungPullsLeaveOtherBrokersASlot(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 4), cluster.Master("b", 1)
	i := openOn(t, cluster, source.Start{})
	i.full = true
	for queue := range 4 {
		a.Produce(queue, "stuck")
	}
	i.run().awaitLags(map[string]string{"a/0": "1", "a/1": "1", "a/2": "1", "a/3": "1", "b/0": "0"})

	a.HangAt(requestPull)
	i.await("room", func() bool {
		i.full = false
		return true
	})
	slots := i.Source.(*consumer).slots
	testenv.Await(t, "the pulls", func() (bool, string) { return len(slots) == cap(slots), "a free slot" })
	b.Produce(0, "healthy")
	i.awaitValues("healthy")
	expectStillAwaited(t, a)
}

func TestQueuesOfAHungBrokerAreRevokedWhenABatchNeedsThem(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	cluster.Master("b", 1)
	a.Produce(0, "written")
	i := runOn(t, cluster, source.Start{})
	i.awaitValues("written")
	i.awaitQueues(2)
	marks := i.marks()
	a.Produce(0, "unwritten")
	i.awaitValues("written", "unwritten")

	a.Hang()
	testenv.Check(t, i.Confirm(t.Context(), marks))
	i.awaitProblem("gave no answer")
	if _, err := as[source.Rereader](i).Reread(t.Context(), &source.Partition{Topic: doubleTopic, Name: "a/0"}, 1, 2, nil); err == nil {
		t.Fatal("a hung broker was read")
	}
	i.awaitQueues(1)
	a.Thaw()
	i.awaitValues("written", "unwritten", "unwritten")
}

func TestLeavingDoesNotWaitForAHungBroker(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 1), cluster.Master("b", 1)
	a.Produce(0, "a")
	b.Produce(0, "b")
	i := runOn(t, cluster, source.Start{})
	i.awaitValues("a", "b")

	a.Hang()
	go i.stop()
	testenv.Await(t, "it to leave the healthy broker", func() (bool, string) { return len(b.Members()) == 0, "a member" })
	expectStillAwaited(t, a)
	awaitOffset(t, b, 0, 1)
}

func TestLagIsUnknownUntilTheEndIsLearnt(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	a.Produce(0, "m")
	a.SetCode(requestPull, remoting.SystemError)
	i := runOn(t, cluster, source.Start{})
	i.awaitLags(map[string]string{"a/0": "0?"})
	a.SetCode(requestPull, remoting.OK)
	i.awaitLags(map[string]string{"a/0": "1"})
}

func TestPendingSaysWhatIsAwaited(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	i := openOn(t, cluster, source.Start{})
	i.awaitPending("route")

	a := cluster.Master("a", 2)
	a.SetGhosts("~@chsink-1-other")
	a.SetLock(0, "~@chsink-1-other")
	a.Hang()
	i.run().awaitPending("group g on broker a")
	a.Thaw()
	i.awaitPending("queue a/0")
	a.SetLock(0, "")
	i.awaitPending("")
	if lags := i.Lags(); len(lags) != 1 {
		t.Errorf("nothing is pending, and the lags are %v", lags)
	}
}

func TestLostGroupIsReported(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	i := runOn(t, cluster, source.Start{})
	i.awaitQueues(1)
	a.SetCode(requestMembers, remoting.SystemError)
	i.awaitProblem("does not list this instance")
	a.SetCode(requestMembers, remoting.OK)
	i.awaitProblem("")
}

func TestShareOfAGhostIsReported(t *testing.T) {
	const ghost = "~@chsink-1-ghost"
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 2)
	a.Produce(1, "m")
	a.SetOffset(1, 0)
	a.SetGhosts(ghost)
	i := runOn(t, cluster, source.Start{})
	i.awaitProblem("no member reads queue a/1 of t, which falls to " + ghost)

	a.SetLock(1, ghost) // as a member does that is paused
	i.awaitProblem("")
	a.SetGhosts()
	i.awaitValues("m")
}

func TestBrokerThatLeavesTheRouteIsReported(t *testing.T) {
	const readOnly, writeOnly = 4, 2
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 1), cluster.Master("b", 1)
	i := runOn(t, cluster, source.Start{})
	i.awaitQueues(2)

	b.SetListed(false)
	i.awaitProblem("broker b has dropped out of the route")
	b.SetListed(true)
	i.awaitProblem("")

	b.SetPerm(writeOnly)
	i.awaitProblem("lets only 0 be read")
	i.awaitQueues(1)

	// One that has been closed to producers and drained is not missed.
	b.SetPerm(readOnly)
	i.awaitLags(map[string]string{"a/0": "0", "b/0": "0"})
	b.SetListed(false)
	i.awaitQueues(1)
	i.awaitProblem("")

	// Nor is one from which the topic has been deleted.
	cluster.Master("c", 1)
	i.awaitQueues(2)
	a.SetListed(false)
	i.awaitProblem("broker a has dropped out of the route")
	a.SetCode(requestPull, remoting.NoTopic)
	i.awaitProblem("")
}

func TestQueueThatLeavesTheRouteUnreadIsReported(t *testing.T) {
	const readWrite = 6
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 3)
	a.Produce(1, "x", "y")
	i := openOn(t, cluster, source.Start{})
	i.full = true
	i.run().awaitQueues(3)

	a.HideQueues(2)
	i.awaitProblem("queue a/1 of t has left the route with 2 unread")
	a.HideQueues(1) // the third has no messages
	i.awaitQueues(2)
	i.awaitProblem("")

	a.SetPerm(0)
	i.awaitProblem("queue a/1 of t has left the route with 2 unread")
	a.SetOffset(1, 2)
	i.awaitProblem("")
	a.Produce(2, "from a producer with the old route")
	i.awaitProblem("queue a/2 of t has left the route with 1 unread")
	a.HideQueues(0)
	a.SetPerm(readWrite)
	i.awaitProblem("")
}

func TestHungBrokerDoesNotEndTheConnectionToItsProxy(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{Proxy: true})
	cluster.Master("a", 1)
	cluster.Master("b", 1).Hang()
	c := openOn(t, cluster, source.Start{}).Source.(*consumer).cluster
	_, err := c.route(t.Context(), doubleTopic, nil)
	testenv.Check(t, err)
	proxy, err := c.server("b")
	testenv.Check(t, err)

	request := remoting.Command{Code: requestMaxOffset, Fields: queueKey{doubleTopic, "b", 0}.fields(remoting.Fields{})}
	for range 2 { // the second outlasts the probe that follows the first
		if _, err := proxy.Do(t.Context(), time.Second, request); err == nil {
			t.Fatal("a hung broker has answered")
		}
	}
	_, err = c.offset(t.Context(), requestMaxOffset, queueKey{doubleTopic, "a", 0})
	if err != nil || proxy.Connections() != 1 {
		t.Errorf("got %v on connection %d", err, proxy.Connections())
	}
}

func TestForeignMembersAreNamed(t *testing.T) {
	const foreign = "10.0.0.7@4242"
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 2), cluster.Master("b", 2)
	roster := as[source.Roster](openOn(t, cluster, source.Start{}))
	expect := func(want ...string) {
		t.Helper()
		if got, err := roster.ForeignMembers(t.Context()); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	}
	expect()

	a.SetGhosts(foreign)
	b.SetGhosts(foreign)
	expect(foreign)
	if members := a.Members(); len(members) > 0 {
		t.Errorf("asking has joined the group as %q", members)
	}

	i := runOn(t, cluster, source.Start{})
	var named *source.ForeignMembersError
	i.await("the foreign members to be reported", func() bool { return errors.As(i.problem, &named) })
	if named.Group != "g" || !slices.Equal(named.Members, []string{foreign}) {
		t.Errorf("got %+v", named)
	}
	expect(foreign)

	a.SetGhosts()
	b.SetGhosts()
	i.awaitQueues(4)
	i.awaitProblem("")
}
