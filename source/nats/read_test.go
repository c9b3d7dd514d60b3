package nats

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

func TestMessagesOfAnyShapeArriveWhole(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	values := []string{"", strings.Repeat("a", 1<<20), strings.Repeat("b", leastPullBytes), "with headers", strings.Repeat("c", leastPullBytes-100), ""}
	s.js.Produce(s.subject("a"), values[:3]...)
	s.js.Send(&nats.Msg{Subject: s.subject("b"), Data: []byte(values[3]), Header: nats.Header{"z": {"2", "1"}, "Status": {"100"}, "a": {"x"}}})
	s.js.Produce(s.subject("a"), values[4:]...)

	i := s.join()
	delivered := i.awaitValues(values...)
	i.expectReread(delivered[0].Partition, 1, 7, 0, values...)
	var sampled []source.Message
	testenv.Check(t, i.Sample(t.Context(), s.name, len(values), func(c *source.Chunk) error {
		sampled = append(sampled, c.Messages...)
		return nil
	}))

	for _, messages := range [][]source.Message{delivered, sampled} {
		if len(messages) != len(values) || messages[0].Value == nil || string(messages[1].Value) != values[1] {
			t.Fatalf("got %.20q; the first must not be a tombstone", valuesOf(messages))
		}
		m := messages[3]
		got := fmt.Sprintf("%d %s %s", m.Offset, m.Key, m.Headers)
		if got != "4 "+s.subject("b")+" [{Status 100} {a x} {z 2} {z 1}]" || time.Since(time.UnixMilli(m.Timestamp)).Abs() > time.Hour {
			t.Errorf("got %s at %d", got, m.Timestamp)
		}
	}

	i.stop()
	testenv.Await(t, "the consumers to go", func() (bool, string) { return s.js.State(s.name).Consumers == 0, "" })
}

func TestRetentionThatPassesTheReaderIsALoss(t *testing.T) {
	for name, filters := range map[string][]string{"all subjects": nil, "a filter": {"a"}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, jetstream.StreamConfig{MaxMsgs: 3})
			i := s.join(s.reading(filters...), withoutRoom)
			s.awaitConsumer()
			s.produce("a1", "a2", "a3", "a4", "a5")
			i.makeRoom()

			p := i.awaitValues("a3", "a4", "a5")[0].Partition
			i.awaitLosses("1 to 3")
			i.expectReread(p, 2, 5, 1, "a3", "a4")
		})
	}
}

func TestAnIdleFilterLosesNothing(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	i := s.join(s.reading("a"))
	s.produce("a1", "b2", "b3")
	i.awaitEnds(4)
	i.confirm()
	s.purgeBefore(4)
	i.stop()
	i.awaitLosses()

	s.produce("b4", "a5")
	i = s.join(s.reading("a"))
	i.awaitValues("a5")
	i.awaitLosses()
}

// A full stream deletes its oldest message all the time, and so also while a new group begins there.
func TestANewGroupStartsAtWhatIsLeft(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{MaxMsgs: 2})
	s.produce("a1", "a2")
	i := s.join(func(i *instance) { i.onAssigned = func() { s.produce("a3") } })
	i.awaitValues("a2", "a3")
	i.awaitLosses()
}

func TestMessagesDeletedFromTheMiddleArePassedOver(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{MaxAge: time.Hour})
	s.produce("a1", "a2", "a3", "a4")
	for _, sequence := range []uint64{2, 4} {
		testenv.Check(t, s.js.Stream(s.name).DeleteMsg(t.Context(), sequence))
	}

	i := s.join()
	i.expectReread(i.awaitValues("a1", "a3")[0].Partition, 1, 5, 0, "a1", "a3")
	i.awaitEnds(5)
	i.awaitLosses()
}

// A consumer with a narrower filter stands in for one whose replica has let a message expire before the leader.
func TestAGapThatTheLeaderDoesNotHaveIsReadAgain(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{MaxAge: time.Hour})
	i := s.join(withoutRoom)
	config := s.awaitConsumer().Config
	config.FilterSubject = s.subject("a")
	_, err := s.js.API.UpdateConsumer(t.Context(), s.name, config)
	testenv.Check(t, err)

	s.produce("a1", "b2", "a3")
	i.makeRoom()
	i.awaitValues("a1", "b2", "a3")
}

// A paused consumer stands in for one whose replica gets nothing from the leader: it has only heartbeats.
func TestAConsumerThatFallsBehindIsReplaced(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	if strings.HasPrefix(*serverVersion, "v2.10.") {
		t.Skip("this server cannot pause a consumer")
	}
	i := s.join()
	_, err := s.js.API.PauseConsumer(t.Context(), s.name, s.awaitConsumer().Name, time.Now().Add(time.Hour))
	testenv.Check(t, err)

	s.produce("a1")
	i.awaitValues("a1")
}

func TestARereadOutlivesItsConsumer(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	large := strings.Repeat("a", leastPullBytes)
	s.produce(large, large, large)

	read := 0
	_, err := s.open().Reread(t.Context(), &source.Partition{Topic: s.name, Name: ">"}, 1, 4, func(c *source.Chunk) error {
		read += len(c.Messages)
		if c.Start == 1 {
			return s.js.API.DeleteConsumer(t.Context(), s.name, s.awaitConsumer().Name)
		}
		return nil
	})
	if read != 3 || err != nil {
		t.Errorf("got %d messages and %v", read, err)
	}
}

func TestAFeedIsReplacedInTheMiddleOfARun(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			s := newScene(t, jetstream.StreamConfig{Retention: retention})
			s.produce("a1", "a2", "a3")
			i := s.join(func(i *instance) { i.fillsUp, i.config.Topics[0].ChunkMessages = true, 1 })
			i.awaitValues("a1")
			testenv.Check(t, s.js.API.DeleteConsumer(t.Context(), s.name, s.awaitConsumer().Name))
			s.awaitConsumer()

			s.produce("a4")
			i.makeRoom()
			i.awaitValues("a1", "a2", "a3", "a4")
			i.awaitLag(4)
			i.awaitLosses()
		})
	}
}
