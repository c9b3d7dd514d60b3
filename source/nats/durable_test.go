package nats

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/source"
)

func onStreamsThatDelete(t *testing.T, config jetstream.StreamConfig, test func(*scene)) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			config := config
			config.Retention = retention
			test(newScene(t, config))
		})
	}
}

func TestAnHeirGetsWhatWasNotConfirmedFirst(t *testing.T) {
	onStreamsThatDelete(t, jetstream.StreamConfig{}, func(s *scene) {
		dead := s.join(shortLived)
		s.awaitConsumer()
		s.produce("a1", "a2", "a3")
		p := dead.awaitValues("a1", "a2", "a3")[0].Partition
		testenv.Check(s.t, dead.Confirm(s.t.Context(), dead.marksAt(2)))
		s.awaitStored(2)
		dead.Close()

		s.produce("a4")
		heir := s.join()
		heir.awaitValues("a2", "a3", "a4")
		heir.expectReread(p, 2, 5, 0, "a2", "a3", "a4")
		heir.awaitLag(3)
		s.awaitStored(3)

		heir.confirm()
		s.awaitStored(0)
		s.produce("a5")
		heir.awaitValues("a2", "a3", "a4", "a5")
		heir.awaitLosses()
	})
}

func TestMessagesThatAnotherHasPulledAreNotSkipped(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	i := s.join(s.reading("a"), withoutRoom)
	shared, err := s.js.API.Consumer(t.Context(), s.name, s.awaitConsumer().Name)
	testenv.Check(t, err)
	s.produce("a1", "b2", "a3")
	_, err = shared.Next()
	testenv.Check(t, err)

	i.makeRoom()
	i.awaitValues("a1", "a3")
}

func TestLimitsOfAStreamThatDeletesAreALoss(t *testing.T) {
	onStreamsThatDelete(t, jetstream.StreamConfig{MaxMsgs: 2}, func(s *scene) {
		i := s.join()
		s.awaitConsumer()
		s.produce("a1")
		p := i.awaitValues("a1")[0].Partition
		i.confirm()
		i.stop()

		s.produce("a2", "a3", "a4")
		i = s.join()
		i.awaitValues("a3", "a4")
		i.awaitLosses("2 to 3")
		s.produce("a5")
		i.expectReread(p, 3, 5, 1, "a4")
	})
}

func TestHolesThatAnEarlierConsumerLeftAreNoLoss(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	s.produce("a1")
	i := s.join()
	i.awaitValues("a1")
	i.confirm()
	i.stop()
	s.produce("a2", "a3")
	s.purgeBefore(3)
	testenv.Check(t, s.js.API.DeleteConsumer(t.Context(), s.name, s.awaitConsumer().Name))

	i = s.join()
	i.awaitValues("a3")
	i.awaitLosses()
}

func TestAWiderFilterGetsAllOfAWorkQueue(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	s.produce("b1", "a2")
	s.load(s.reading("a"), "a2")
	s.awaitStored(1)
	other, err := s.js.API.CreateConsumer(t.Context(), s.name, jetstream.ConsumerConfig{Durable: "other", FilterSubject: s.subject("c")})
	testenv.Check(t, err)

	// The group's own earlier consumer makes way, but not another program's.
	s.produce("a3")
	i := s.join(s.reading("*"))
	i.awaitProblem("nats consumer ls " + s.name)
	testenv.Check(t, s.js.API.DeleteConsumer(t.Context(), s.name, other.CachedInfo().Name))
	i.awaitEnds(4)
	i.awaitValues("b1", "a3")
}

func TestTheServersLimitOnUnacknowledgedMessagesIsKept(t *testing.T) {
	t.Parallel()
	server := testenv.OwnNATS(t, testserver.NATSOptions{Version: *serverVersion, JetStream: "limits { max_ack_pending: 2 }"})
	s := sceneOn(t, testenv.NewJetStream(t, server), "limited", jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	s.produce("a1", "a2")
	i := s.join(func(i *instance) { i.config.SessionTimeout = time.Hour }) // so that nothing is delivered again
	i.awaitValues("a1", "a2")

	// Only heartbeats come now, and the lag must rise all the same.
	s.produce("a3")
	i.awaitLag(3)
	i.confirm()
	i.awaitValues("a1", "a2", "a3")
}

func TestAStreamThatBeginsToDeleteKeepsWhatIsNotConfirmed(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	i := s.join()
	s.awaitConsumer()
	s.config.Retention = jetstream.InterestPolicy
	s.js.CreateStream(s.config)
	testenv.Await(t, "a durable consumer", func() (bool, string) {
		config := s.awaitConsumer().Config
		return config.Durable != "", fmt.Sprintf("%+v", config)
	})

	s.produce("a1", "a2")
	i.awaitValues("a1", "a2")
	testenv.Check(t, i.Confirm(t.Context(), i.marksAt(2)))
	s.awaitStored(1)
}

func TestAWorkQueueRefusesWhatWouldDeleteOrNeedItsMessages(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	s.produce("a1")
	s.join(exactlyOnce).awaitProblem("use at_least_once")
	s.join(func(i *instance) { i.config.Topics[0].Start.Latest = true }).awaitProblem("remove start_from")
	_, err := s.open().Locate(t.Context(), s.name, source.Start{})
	expectError(t, err, "cannot be read again")

	if state := s.js.State(s.name); state.Msgs != 1 || state.Consumers != 0 {
		t.Errorf("the stream has %+v", state)
	}
}

// A power loss can cut a stream and leave its consumer where it was. One that starts too late stands in for that.
func TestAConsumerThatIsAheadOfItsStreamSkipsNothing(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.InterestPolicy})
	for _, config := range []jetstream.ConsumerConfig{
		{Durable: "keeps-the-messages"},
		{Durable: durableName(s.name, ">"), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 4},
	} {
		_, err := s.js.API.CreateConsumer(t.Context(), s.name, config)
		testenv.Check(t, err)
	}

	s.produce("a1")
	i := s.join()
	i.awaitValues("a1")
	i.awaitEnds(2)
	s.produce("a2", "a3", "a4")
	i.awaitValues("a1", "a2", "a3", "a4")
}

func TestSeekingForwardEmptiesAWorkQueue(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	s.produce("a1", "a2", "a3")
	i := s.join(withoutRoom)
	i.awaitLag(3)
	_, err := i.Seek(t.Context(), []*source.Assignment{i.marks()[0].Assignment}, source.Target{Offset: new(int64(3))})
	testenv.Check(t, err)

	i.makeRoom()
	i.awaitValues("a3")
	s.awaitStored(1)
}

func TestLookupsOfInterleavedFiltersShareRoundTrips(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	var messages []*nats.Msg
	for i := range 180 {
		messages = append(messages, &nats.Msg{Subject: s.subject(fmt.Sprint(i % 6))})
	}
	s.js.Send(messages...)
	v, err := s.open().viewOf(t.Context(), s.name)
	testenv.Check(t, err)

	runs, found := 0, 0
	testenv.Check(t, v.lookUp(t.Context(), v.partition(s.subject("5")), 1, 181, leastPullBytes, func(fetched run) error {
		runs++
		found += len(fetched.messages)
		return nil
	}))
	if found != 30 || runs > 8 {
		t.Errorf("found %d messages in %d runs", found, runs)
	}
}
