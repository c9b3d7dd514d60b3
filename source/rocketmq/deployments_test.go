package rocketmq

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/internal/remoting"
	"chsink/source"
)

func TestAllQueuesBehindAProxyAreRead(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{Proxy: true})
	a, b := cluster.Master("a", 2), cluster.Master("b", 2)
	a.Produce(0, "a0")
	a.Produce(1, "a1")
	b.Produce(0, "b0")
	b.Produce(1, "b1")
	first := runOn(t, cluster, source.Start{})
	first.awaitValues("a0", "a1", "b0", "b1")
	if n := cluster.Connections(); n != 1 {
		t.Errorf("the instance is a member on %d connections", n)
	}

	second := runOn(t, cluster, source.Start{})
	second.awaitQueues(2)
	first.awaitQueues(2)
	first.stop()
	a.Produce(0, "a")
	b.Produce(0, "b")
	second.awaitValues("a", "b")
}

func TestMemberThatIsListedTwiceCountsOnce(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 2)
	i := runOn(t, cluster, source.Start{})
	i.awaitQueues(2)
	a.SetGhosts(a.Members()...) // as over a half-open connection
	a.AddQueue()
	a.AddQueue()
	i.awaitQueues(4)
}

func TestRoutesWithBareKeysAreRead(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{Old: true})
	cluster.Master("a", 1).Produce(0, "m")
	runOn(t, cluster, source.Start{}).awaitValues("m")
}

func TestStartAppliesWhereTheBrokerTellsANewGroupZero(t *testing.T) {
	t.Parallel()
	t.Run("latest", func(t *testing.T) {
		cluster := newDouble(t, rocketdouble.Options{Old: true})
		a := cluster.Master("a", 2)
		a.Produce(0, "old")
		i := runOn(t, cluster, source.Start{Latest: true})
		i.awaitQueues(2)
		i.stop()

		a.Produce(0, "new")
		a.Produce(1, "behind a stored 0")
		runOn(t, cluster, source.Start{Latest: true}).awaitValues("new", "behind a stored 0")
	})
	t.Run("a time", func(t *testing.T) {
		cluster := newDouble(t, rocketdouble.Options{Old: true})
		a := cluster.Master("a", 2)
		a.Produce(1, "last of its queue")
		start := a.Produce(0, "nearest", "wanted").Add(time.Millisecond)
		i := runOn(t, cluster, source.Start{Time: start})
		i.awaitLags(map[string]string{"a/0": "1", "a/1": "0"})
		i.awaitValues("wanted")
	})
	t.Run("without the table of offsets", func(t *testing.T) {
		const allOffsets = 43
		cluster := newDouble(t, rocketdouble.Options{Old: true})
		a := cluster.Master("a", 1)
		a.SetCode(allOffsets, remoting.Denied)
		a.Produce(0, "perhaps unread")
		runOn(t, cluster, source.Start{Latest: true}).awaitValues("perhaps unread")
	})
}

func TestQueuesAddedDuringAStopAreNotSkipped(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	a.Produce(0, "old")
	i := runOn(t, cluster, source.Start{Latest: true})
	i.awaitQueues(1)
	i.stop()

	a.AddQueue()
	a.Produce(1, "new queue")
	cluster.Master("b", 1).Produce(0, "new broker")
	runOn(t, cluster, source.Start{Latest: true}).awaitValues("new queue", "new broker")
}

func TestResultsThatMeanStoredAreNoFailures(t *testing.T) {
	t.Parallel()
	for code, stored := range map[int]bool{10: true, 11: true, 12: true, 14: false} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			cluster := newDouble(t, rocketdouble.Options{})
			cluster.Master("a", 1).SetCode(requestSend, code)
			err := as[source.Publisher](openOn(t, cluster, source.Start{})).Publish(t.Context(), doubleTopic, &source.Message{Value: []byte("m")})
			if (err == nil) != stored {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestPublishingGoesRoundAHungBroker(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 4), cluster.Master("b", 4)
	a.Hang()
	publisher := as[source.Publisher](openOn(t, cluster, source.Start{}))
	want := []string{"0", "1", "2", "3", "4", "5", "6", "7"}
	for _, value := range want {
		testenv.Check(t, publisher.Publish(t.Context(), doubleTopic, &source.Message{Value: []byte(value)}))
	}
	if got := slices.Sorted(slices.Values(b.Bodies())); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
