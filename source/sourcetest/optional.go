package sourcetest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"chsink/source"
)

// capability returns the source as an optional interface. Without that it ends the test: as a
// failure if the broker expects the interface, and otherwise as a skip.
func capability[Interface any](s *scene, m *member, expected bool) Interface {
	s.t.Helper()
	able, ok := m.source.(Interface)
	switch name := reflect.TypeFor[Interface](); {
	case !ok && expected:
		s.t.Fatalf("%T is expected to be a %v, and is not", m.source, name)
	case !ok:
		s.t.Skipf("%T is not a %v", m.source, name)
	}
	return able
}

func rereads(s *scene) {
	m := s.open(func(_ *member, topic *source.Topic) { topic.ChunkMessages = 1 })
	rereader := capability[source.Rereader](s, m, s.broker.Expect.Rereader)
	s.produce(0, "a", "b", "c", "d", "e")
	m.run()
	m.awaitValues("a", "b", "c", "d", "e")

	var got []string
	deleted, err := rereader.Reread(s.t.Context(), m.assignments()[0].Partition, m.starts["b"], m.starts["e"], func(c *source.Chunk) error {
		defer c.Release()
		for _, message := range c.Messages {
			got = append(got, string(message.Value))
			if source.Position(message.Offset) != m.starts[string(message.Value)] {
				s.t.Errorf("%q has offset %d, which is not the position before it", message.Value, message.Offset)
			}
		}
		return nil
	})
	if !slices.Equal(got, []string{"b", "c", "d"}) || deleted != 0 || err != nil {
		s.t.Errorf("got %q, %d deleted, %v", got, deleted, err)
	}
}

func locates(s *scene) {
	outsider := s.open(nil)
	locator := capability[source.Locator](s, outsider, s.broker.Expect.Locator)
	locate := func(at source.Start) []source.Place {
		s.t.Helper()
		places, err := locator.Locate(s.t.Context(), s.topic, at)
		if err != nil || len(places) != 2 {
			s.t.Fatalf("got the places %v, %v", places, err)
		}
		return places
	}
	expectBetween := func(from, to []source.Place, want ...string) {
		s.t.Helper()
		var got []string
		for i := range from {
			_, err := locator.Reread(s.t.Context(), from[i].Partition, from[i].Position, to[i].Position, func(c *source.Chunk) error {
				defer c.Release()
				for _, message := range c.Messages {
					got = append(got, string(message.Value))
				}
				return nil
			})
			check(s.t, err)
		}
		if !slices.Equal(got, want) {
			s.t.Errorf("got %q, want %q", got, want)
		}
	}

	s.produce(0, "a", "b")
	s.produce(1, "c")
	early := locate(source.Start{Latest: true})
	s.produce(1, "d")
	first, last := locate(source.Start{}), locate(source.Start{Latest: true})
	expectBetween(first, early, "a", "b", "c")
	expectBetween(early, last, "d")
	expectBetween(locate(source.Start{Time: time.Now().Add(-time.Hour)}), locate(source.Start{Time: time.Now().Add(time.Hour)}), "a", "b", "c", "d")

	if positions, err := locator.Confirmed(s.t.Context(), s.topic); len(positions) > 0 || err != nil {
		s.t.Errorf("a new group has the positions %v, %v", positions, err)
	}
	m := s.join(nil)
	m.await("all four messages", func() bool { return len(m.values) == 4 })
	check(s.t, m.source.Confirm(s.t.Context(), m.marks()))
	positions, err := locator.Confirmed(s.t.Context(), s.topic)
	check(s.t, err)
	for _, end := range last {
		if got := positions[end.Partition.Name]; got != end.Position {
			s.t.Errorf("partition %s is confirmed up to %d, want %d", end.Partition.Name, got, end.Position)
		}
	}
}

func recordsIntents(s *scene) {
	m := s.open(nil)
	recorder := capability[source.Recorder](s, m, s.broker.Expect.Recorder)
	s.produce(0, "before", "a")
	m.run()
	m.awaitValues("before", "a")

	// The second intent replaces the first, and confirms the message before it.
	a, intent := m.assignments()[0], strings.Repeat("i", 4000)
	check(s.t, recorder.Record(s.t.Context(), "earlier", []source.Mark{{Assignment: a, Position: a.Start}}))
	check(s.t, recorder.Record(s.t.Context(), intent, []source.Mark{{Assignment: a, Position: a.Start + 1}}))
	m.stop()

	m = s.join(confirming)
	m.awaitValues("a")
	if got := m.assignments()[0].Intent; got != intent {
		s.t.Errorf("the intent came back as %.50q", got)
	}
	m.stop()

	m = s.join(nil)
	m.awaitAssignments(1)
	if got := m.assignments()[0].Intent; got != "" {
		s.t.Errorf("Confirm left the intent %.50q", got)
	}
}

func publishes(s *scene) {
	m := s.open(nil)
	publisher := capability[source.Publisher](s, m, s.broker.Expect.Publisher)
	check(s.t, publisher.CheckPublish(s.t.Context(), s.topic))
	if err := publisher.CheckPublish(s.t.Context(), s.topic+"_absent"); err == nil {
		s.t.Error("a missing topic is said to take messages")
	}

	letter := &source.Message{Value: []byte("letter"), Headers: []source.Header{{Name: []byte("reason"), Value: []byte("bad")}}}
	check(s.t, publisher.Publish(s.t.Context(), s.topic, letter))
	m.run()
	m.awaitValues("letter") // and nothing from CheckPublish
	m.await("the letter's header", func() bool { return m.headers["reason"] == "bad" })
}

func samples(s *scene) {
	const limit = 10
	m := s.open(nil)
	sampler := capability[source.Sampler](s, m, s.broker.Expect.Sampler)
	var values []string
	for i := range 10 * limit {
		values = append(values, fmt.Sprint(i))
	}
	s.produce(0, values...)

	var got []string
	check(s.t, sampler.Sample(s.t.Context(), s.topic, limit, func(c *source.Chunk) error {
		defer c.Release()
		if c.Assignment != nil {
			s.t.Errorf("a sampled chunk has the assignment %+v", c.Assignment)
		}
		for _, message := range c.Messages {
			got = append(got, string(message.Value))
		}
		return nil
	}))
	if len(got) < limit/2 || len(got) > 2*limit || !slices.Equal(got, values[len(values)-len(got):]) {
		s.t.Errorf("got %q, want about the last %d", got, limit)
	}

	m.run()
	m.awaitValues(values...) // as the group has not moved
}

func changesTopics(s *scene) {
	m := s.open(confirming)
	subscriber := capability[source.Subscriber](s, m, s.broker.Expect.Subscriber)
	other := s.broker.NewTopic(s.t, 1)
	s.produce(0, "a")
	s.broker.Produce(s.t, other, 0, "other")
	m.run()
	m.awaitValues("a")

	names, err := subscriber.Topics(s.t.Context())
	if err != nil || !slices.Contains(names, s.topic) || !slices.Contains(names, other) {
		s.t.Errorf("got the topics %q, %v", names, err)
	}

	subscriber.Release(s.t.Context(), []string{s.topic})
	if left := m.assignments(); len(left) > 0 {
		s.t.Errorf("Release left %d assignments", len(left))
	}
	s.produce(0, "b")
	subscriber.Subscribe([]source.Topic{topicNamed(other)})
	m.awaitValues("a", "other")

	subscriber.Subscribe([]source.Topic{topicNamed(other), topicNamed(s.topic)})
	m.awaitValues("a", "other", "b") // without a again, which Release has flushed
}

func seeks(s *scene) {
	m := s.open(confirming)
	seeker := capability[source.Seeker](s, m, s.broker.Expect.Seeker)
	seek := func(assignments []*source.Assignment, to source.Start) {
		s.t.Helper()
		positions, err := seeker.Seek(s.t.Context(), assignments, source.Target{Start: to})
		if err != nil || len(positions) != 1 {
			s.t.Fatalf("got the positions %v, %v", positions, err)
		}
	}
	s.produce(0, "a", "b")
	m.run()
	m.awaitValues("a", "b")

	if self, all, err := seeker.Members(s.t.Context()); err != nil || !slices.Equal(all, []string{self}) {
		s.t.Errorf("got the member %q of %q, %v", self, all, err)
	}

	first := m.assignments()
	seek(first, source.Start{})
	m.awaitValues("a", "b", "a", "b")
	if _, err := seeker.Seek(s.t.Context(), first, source.Target{}); !errors.Is(err, source.ErrRevoked) {
		s.t.Errorf("seeking a revoked assignment gave %v", err)
	}

	m.refuseRoom()
	s.produce(0, "passed over")
	seek(m.assignments(), source.Start{Latest: true})
	m.stop()
	s.produce(0, "c")
	s.join(nil).awaitValues("c")
}

func isPendingUntilItsLagsAreWhole(s *scene) {
	m := s.open(nil)
	joiner := capability[source.Joiner](s, m, s.broker.Expect.Joiner)
	s.produce(0, "a")
	m.run()

	poll(s.t, "the source to start and wait for nothing", func() (bool, string) {
		started, pending := m.started.Load(), joiner.Pending()
		return started && len(pending) == 0, fmt.Sprintf("started: %v, pending: %q", started, pending)
	})
	lags := m.source.Lags()
	if len(lags) != 2 {
		s.t.Fatalf("nothing is pending, but the lags cover %d of 2 partitions", len(lags))
	}
	if !lags[0].Unknown && !lags[1].Unknown && lags[0].Messages+lags[1].Messages == 0 {
		s.t.Errorf("one message is not confirmed, but the lags are known to be 0: %+v", lags)
	}
}

func takesItsOwnKindForNoStranger(s *scene) {
	roster := capability[source.Roster](s, s.open(nil), s.broker.Expect.Roster)
	expectNone := func(when string) {
		s.t.Helper()
		if members, err := roster.ForeignMembers(s.t.Context()); len(members) > 0 || err != nil {
			s.t.Errorf("%s, got the foreign members %q and %v", when, members, err)
		}
	}

	expectNone("before the group exists")
	s.join(nil).awaitAssignments(1)
	expectNone("beside a member of its own kind")
}

func asksBeforeLeavingALostPosition(s *scene) {
	if s.broker.LosePosition == nil {
		s.t.Skip("the broker has no LosePosition")
	}
	s.produce(0, "a")
	m := s.join(confirming)
	m.awaitValues("a")
	m.stop()
	s.produce(0, "b")
	s.broker.LosePosition(s.t, s.topic)
	s.produce(0, "c")

	m = s.join(func(m *member, _ *source.Topic) { m.onLost = refuseLoss })
	m.await("a call of Lost", func() bool { return m.losses > 0 })
	m.stop()
	m.awaitValues()

	m = s.join(func(m *member, _ *source.Topic) { m.onLost = acceptLoss })
	m.await("a call of Lost, and then c", func() bool { return m.losses > 0 && slices.Contains(m.values, "c") })
}
