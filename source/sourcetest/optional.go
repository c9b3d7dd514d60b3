package sourcetest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"chsink/source"
)

func optionalTests() []test {
	return []test{
		{"Rereads", 2, rereads},
		{"Locates", 2, locates},
		{"FiltersOneLog", 2, filtersOneLog},
		{"ConfirmsWhatWasNeverDelivered", 2, confirmsWhatWasNeverDelivered},
		{"RecordsIntents", 1, recordsIntents},
		{"RecordsAnIntentOnAllItsPartitions", 2, recordsAnIntentOnAllItsPartitions},
		{"StoresNothingOnceRevoked", 2, storesNothingOnceRevoked},
		{"SeeksOnlyOutsideAReplay", 1, seeksOnlyOutsideAReplay},
		{"ConfirmsWhatWasNeverDeliveredUnderExactlyOnce", 2, confirmsWhatWasNeverDeliveredUnderExactlyOnce},
		{"Publishes", 1, publishes},
		{"Samples", 1, samples},
		{"ChangesTopics", 1, changesTopics},
		{"AllowsLargeMessagesOfOtherTopics", 1, allowsLargeMessagesOfOtherTopics},
		{"Seeks", 1, seeks},
		{"IsPendingUntilItsLagsAreWhole", 2, isPendingUntilItsLagsAreWhole},
		{"TakesItsOwnKindForNoStranger", 1, takesItsOwnKindForNoStranger},
		{"Advises", 1, advises},
		{"ConfirmsWhileItIsHeldBack", 1, confirmsWhileItIsHeldBack},
		{"SizesChunksAsAsked", 1, sizesChunksAsAsked},
	}
}

// capability returns the source as an optional interface. Without that it ends the test: as a
// failure if the broker expects the interface, and otherwise as a skip.
func capability[Interface any](s *scene, m *member, expected bool) Interface {
	s.t.Helper()
	able, ok := m.source.(Interface)
	if !ok {
		s.lacks(expected, fmt.Sprintf("%T is not a %v", m.source, reflect.TypeFor[Interface]()))
	}
	return able
}

// lacks ends the test of something that the source does not do.
func (s *scene) lacks(expected bool, finding string) {
	s.t.Helper()
	if expected {
		s.t.Fatalf("%s, against what the broker expects", finding)
	}
	s.t.Skip(finding)
}

// publishes sends to another topic than its own, as a source may refuse to feed itself.
func publishes(s *scene) {
	publisher := capability[source.Publisher](s, s.open(), s.broker.Expect.Publisher)
	letters := *s
	letters.topic = s.broker.NewTopic(s.t, 1)
	name, absent := letters.topic, letters.topic+"_absent"
	if s.broker.PublishName != nil {
		name, absent = s.broker.PublishName(name), s.broker.PublishName(absent)
	}

	check(s.t, publisher.CheckPublish(s.t.Context(), name))
	if err := publisher.CheckPublish(s.t.Context(), absent); err == nil {
		s.t.Error("a missing topic is said to take messages")
	}

	letter := &source.Message{Value: []byte("letter"), Headers: []source.Header{{Name: []byte("reason"), Value: []byte("bad")}}}
	check(s.t, publisher.Publish(s.t.Context(), name, letter))
	m := letters.join()
	m.awaitValues("letter") // and nothing from CheckPublish
	m.await("the letter's header", func() bool { return m.headers["reason"] == "bad" })
}

func samples(s *scene) {
	const limit = 10
	m := s.open()
	sampler := capability[source.Sampler](s, m, s.broker.Expect.Sampler)
	var values []string
	for i := range 10 * limit {
		values = append(values, fmt.Sprint(i))
	}
	s.produce(0, values...)

	var got []string
	check(s.t, sampler.Sample(s.t.Context(), s.topic, limit, s.collect(&got)))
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
	subscriber.Subscribe([]source.Topic{s.topicNamed(other)})
	m.awaitValues("a", "other")

	subscriber.Subscribe([]source.Topic{s.topicNamed(other), s.topicNamed(s.topic)})
	m.awaitValues("a", "other", "b") // without a again, which Release has flushed
}

// allowsLargeMessagesOfOtherTopics has a message beyond the 8 MiB that Kafka's source takes unasked.
func allowsLargeMessagesOfOtherTopics(s *scene) {
	m := s.open()
	limiter := capability[source.MessageLimiter](s, m, s.broker.Expect.MessageLimiter)
	capability[source.Subscriber](s, m, true)
	sampler, isSampler := m.source.(source.Sampler)
	locator, isLocator := m.source.(source.Locator)
	if !isSampler && !isLocator {
		s.t.Skipf("%T can neither sample nor locate another topic", m.source)
	}

	other := *s
	other.topic = s.broker.NewTopic(s.t, 1)
	large := strings.Repeat("x", 9<<20)
	other.produce(0, large)
	limiter.AllowMessages(len(large))
	limiter.AllowMessages(1) // which must not lower the limit

	expectWhole := func(how string, got []string) {
		if len(got) != 1 || got[0] != large {
			s.t.Errorf("%s gave %.20q, and not the whole message", how, got)
		}
	}
	if isSampler {
		var got []string
		check(s.t, sampler.Sample(s.t.Context(), other.topic, 1, s.collect(&got)))
		expectWhole("Sample", got)
	}
	if isLocator {
		first, last := other.locate(locator, source.Start{}, 1), other.locate(locator, source.Start{Latest: true}, 1)
		expectWhole("Reread", s.reread(locator, first[0], last[0]))
	}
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
	s.join().awaitValues("c")
}

func isPendingUntilItsLagsAreWhole(s *scene) {
	m := s.open()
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
	roster := capability[source.Roster](s, s.open(), s.broker.Expect.Roster)
	expectNone := func(when string) {
		s.t.Helper()
		if members, err := roster.ForeignMembers(s.t.Context()); len(members) > 0 || err != nil {
			s.t.Errorf("%s, got the foreign members %q and %v", when, members, err)
		}
	}

	expectNone("before the group exists")
	s.join().awaitAssignments(1)
	expectNone("beside a member of its own kind")
}

func advises(s *scene) {
	m := s.open()
	capability[source.Advisor](s, m, s.broker.Expect.Advisor)
	if _, isRecorder := m.source.(source.Recorder); isRecorder {
		s.exactlyOnce = true // which has the most conditions
		m = s.open()
	}
	s.produce(0, "a")

	findings := capability[source.Advisor](s, m, true).Advise(s.t.Context(), s.topic)
	if len(findings) == 0 {
		s.lacks(s.broker.Expect.Advisor, fmt.Sprintf("%T has no advice", m.source))
	}
	readable := []source.Verdict{source.Met, source.Unreadable, source.Risky}
	for _, advice := range findings {
		if advice.Text == "" || !slices.Contains(readable, advice.Verdict) {
			s.t.Errorf("a topic that can be read has the advice %+v", advice)
		}
	}

	if locator, isLocator := m.source.(source.Locator); isLocator {
		s.expectConfirmed(locator) // as Advise changes nothing
	}
	m.run()
	m.awaitValues("a")
}

// confirmsWhileItIsHeldBack treats a Holder as the pipeline does: it has no room until each batch is confirmed.
func confirmsWhileItIsHeldBack(s *scene) {
	m := s.open()
	if holder := capability[source.Holder](s, m, s.broker.Expect.Holder); !holder.HoldsBack() {
		s.lacks(s.broker.Expect.Holder, fmt.Sprintf("%T does not hold back", m.source))
	}
	s.produce(0, "a")
	m.run()

	values := []string{"a"}
	for _, next := range []string{"b", "c"} {
		m.awaitValues(values...)
		m.refuseRoom()
		s.produce(0, next)
		check(s.t, m.source.Confirm(s.t.Context(), m.marks()))
		m.awaitLag(1)
		m.awaitValues(values...)

		m.makeRoom()
		values = append(values, next)
	}

	m.awaitValues(values...)
	m.stop()
	s.join().awaitValues("c")
}
