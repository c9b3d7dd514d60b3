package sourcetest

import (
	"errors"
	"slices"
	"strings"

	"chsink/source"
)

// openRecorder has the scene's topics read exactly once from here on, and opens a source that is a Recorder.
func (s *scene) openRecorder() *member {
	s.t.Helper()
	capability[source.Recorder](s, s.open(), s.broker.Expect.Recorder)
	s.exactlyOnce = true
	return s.open()
}

// record stores an intent at the places. Confirmed must give those at once, if the source has that.
func (s *scene) record(m *member, intent string, places ...source.Place) {
	s.t.Helper()
	marks := m.marksAt(places...)
	for _, mark := range marks {
		if mark.Assignment.IntentStore != marks[0].Assignment.IntentStore {
			s.t.Fatal("the partitions have different IntentStores; have NewTopic put a topic's partitions in one")
		}
	}
	check(s.t, capability[source.Recorder](s, m, true).Record(s.t.Context(), intent, marks))

	locator, isLocator := m.source.(source.Locator)
	if !isLocator {
		return
	}
	positions, err := locator.Confirmed(s.t.Context(), s.topic)
	check(s.t, err)
	for name, want := range positionsOf(places...) {
		if got, found := positions[name]; !found || got != want {
			s.t.Errorf("partition %s was recorded at %d, but the group has the positions %v", name, want, positions)
		}
	}
}

// replayingUpTo has a member take an intent up as the pipeline does: it reads on behind the batch.
func replayingUpTo(ends ...source.Place) func(*member, *source.Topic) {
	return func(m *member, _ *source.Topic) { m.batchEnds = positionsOf(ends...) }
}

// share has a second member take one of the two partitions that the first has. It returns that
// member, and the index of its partition among the places.
func (s *scene) share(first *member, places []source.Place, changes ...func(*member, *source.Topic)) (second *member, moved int) {
	s.t.Helper()
	if s.broker.FixedNodes {
		s.t.Skip("members with fixed places take no partitions from each other")
	}
	second = s.join(changes...)
	second.awaitAssignments(1)
	first.awaitAssignments(1)

	name := second.assignments()[0].Partition.Name
	return second, slices.IndexFunc(places, func(place source.Place) bool { return place.Partition.Name == name })
}

func recordsIntents(s *scene) {
	m := s.openRecorder()
	s.produce(0, "before", "a")
	m.run()
	m.awaitValues("before", "a")

	// The second intent replaces the first, and confirms the message before it.
	start, end, intent := m.before("a"), m.after("a"), strings.Repeat("i", 4000)
	s.record(m, "earlier", m.before("before"))
	s.record(m, intent, start)
	m.stop()

	m = s.join(confirming)
	m.awaitValues("a")
	m.expectStart(start, intent)
	m.stop()

	m = s.join()
	m.awaitAssignments(1)
	m.expectStart(end, "")
}

func recordsAnIntentOnAllItsPartitions(s *scene) {
	const intent = "of both"
	m := s.openRecorder()
	s.produceInTurn("before", "batch", "after")
	m.run()
	m.awaitCount(6)
	starts := []source.Place{m.before("0 batch"), m.before("1 batch")}
	ends := []source.Place{m.after("0 batch"), m.after("1 batch")}
	s.record(m, intent, starts...)
	m.stop()

	// The reading starts where Assigned says, which is behind the batch.
	afters := []string{"0 after", "1 after"}
	first := s.join(replayingUpTo(ends...))
	first.awaitValuesInAnyOrder(afters...)
	first.expectStart(starts[0], intent)
	first.expectStart(starts[1], intent)

	second, moved := s.share(first, starts, replayingUpTo(ends...))
	kept := 1 - moved
	second.awaitValues(afters[moved])
	second.expectStart(starts[moved], intent)
	first.expectStart(starts[kept], intent)

	// A member that closes the batch erases the intent only on its own partition.
	check(s.t, second.source.Confirm(s.t.Context(), second.marksAt(ends[moved])))
	second.stop()
	first.stop()
	m = s.join()
	m.awaitAssignments(2)
	m.expectStart(ends[moved], "")
	m.expectStart(starts[kept], intent)
}

func storesNothingOnceRevoked(s *scene) {
	const intent = "of the next owner"
	first := s.openRecorder()
	recorder := capability[source.Recorder](s, first, true)
	s.produceInTurn("a", "b")
	first.run()
	first.awaitCount(4)
	starts := []source.Place{first.before("0 b"), first.before("1 b")}
	check(s.t, first.source.Confirm(s.t.Context(), first.marksAt(starts...)))
	held := first.marksAt(first.after("0 b"), first.after("1 b"))

	second, moved := s.share(first, starts)
	kept := 1 - moved
	s.record(second, intent, starts[moved])

	expectRefusals := func(when string) {
		s.t.Helper()
		revoked := []source.Mark{held[moved]}
		for call, err := range map[string]error{
			"Record":                          recorder.Record(s.t.Context(), "late", revoked),
			"Record beside a held assignment": recorder.Record(s.t.Context(), "late", []source.Mark{held[kept], held[moved]}),
			"Confirm":                         first.source.Confirm(s.t.Context(), revoked),
		} {
			if !errors.Is(err, source.ErrRevoked) {
				s.t.Errorf("%s, %s under a revoked assignment gave %v", when, call, err)
			}
		}
	}
	expectRefusals("while another member has the partition")
	second.stop()
	first.awaitAssignments(2)
	expectRefusals("when the partition has come back")
	first.stop()

	m := s.join()
	m.awaitAssignments(2)
	m.expectStart(starts[moved], intent)
	m.expectStart(starts[kept], "")
}

func seeksOnlyOutsideAReplay(s *scene) {
	const intent = "of the batch"
	m := s.openRecorder()
	seekEarliest := func(m *member) error {
		_, err := capability[source.Seeker](s, m, true).Seek(s.t.Context(), m.assignments(), source.Target{})
		return err
	}
	capability[source.Seeker](s, m, s.broker.Expect.Seeker)
	s.produce(0, "before", "batch", "after")
	m.run()
	m.awaitValues("before", "batch", "after")
	earliest, start, end := m.before("before"), m.before("batch"), m.after("batch")
	s.record(m, intent, start)
	m.stop()

	// Seek refuses during the replay, and the reading goes on.
	m = s.join(replayingUpTo(end))
	m.awaitValues("after")
	if err := seekEarliest(m); err == nil || errors.Is(err, source.ErrRevoked) {
		s.t.Fatalf("seeking during a replay gave %v", err)
	}
	s.produce(0, "last")
	m.await("the last message", func() bool { return slices.Contains(m.values, "last") })
	m.stop()

	// It erases an intent that the receiver has not taken up, as when that cannot read it.
	m = s.join()
	m.awaitValues("batch", "after", "last")
	m.expectStart(start, intent)
	check(s.t, seekEarliest(m))
	m.awaitValues("batch", "after", "last", "before", "batch", "after", "last")
	m.expectStart(earliest, "")
	s.record(m, intent, start)
	m.stop()

	// It works again once the replay is confirmed.
	m = s.join(replayingUpTo(end))
	m.awaitValues("after", "last")
	check(s.t, m.source.Confirm(s.t.Context(), m.marksAt(end)))
	check(s.t, seekEarliest(m))
	m.awaitValues("after", "last", "before", "batch", "after", "last")
}

func confirmsWhatWasNeverDeliveredUnderExactlyOnce(s *scene) {
	s.openRecorder()
	confirmsWhatWasNeverDelivered(s)
}
