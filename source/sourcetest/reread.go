package sourcetest

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"chsink/source"
)

// collect returns a callback for Reread or Sample that appends the messages' values.
func (s *scene) collect(values *[]string) func(*source.Chunk) error {
	return func(c *source.Chunk) error {
		defer c.Release()
		if c.Assignment != nil {
			s.t.Errorf("a chunk that was read again or sampled has the assignment %+v", c.Assignment)
		}
		for _, message := range c.Messages {
			if message.Damage != nil {
				s.t.Errorf("%.20q is damaged: %v", message.Value, message.Damage)
			}
			*values = append(*values, string(message.Value))
		}
		return nil
	}
}

// reread returns the values between two places of a partition, none of which has been deleted.
func (s *scene) reread(rereader source.Rereader, from, to source.Place) (values []string) {
	s.t.Helper()
	deleted, err := rereader.Reread(s.t.Context(), from.Partition, from.Position, to.Position, s.collect(&values))
	if deleted != 0 || err != nil {
		s.t.Fatalf("reading from %d to %d again gave %d deleted, %v", from.Position, to.Position, deleted, err)
	}
	return values
}

func (s *scene) locate(locator source.Locator, at source.Start, partitions int) []source.Place {
	s.t.Helper()
	places, err := locator.Locate(s.t.Context(), s.topic, at)
	if err != nil || len(places) != partitions {
		s.t.Fatalf("got the places %v, %v", places, err)
	}
	return places
}

func positionsOf(places ...source.Place) map[string]source.Position {
	positions := map[string]source.Position{}
	for _, place := range places {
		positions[place.Partition.Name] = place.Position
	}
	return positions
}

// expectConfirmed checks that the group has these positions and no others.
func (s *scene) expectConfirmed(locator source.Locator, places ...source.Place) {
	s.t.Helper()
	got, err := locator.Confirmed(s.t.Context(), s.topic)
	if want := positionsOf(places...); err != nil || !maps.Equal(got, want) {
		s.t.Errorf("the group has the positions %v, %v; want %v", got, err, want)
	}
}

func rereads(s *scene) {
	m := s.open()
	rereader := capability[source.Rereader](s, m, s.broker.Expect.Rereader)
	s.produceInTurn("a", "b", "c", "d", "e")
	m.run()
	m.awaitCount(10)

	// Both ends of a range are exact, and another partition's offsets do not count as deleted.
	if got := s.reread(rereader, m.before("0 b"), m.before("0 e")); !slices.Equal(got, []string{"0 b", "0 c", "0 d"}) {
		s.t.Errorf("from before b to before e, got %q", got)
	}
	if got := s.reread(rereader, m.after("1 b"), m.after("1 d")); !slices.Equal(got, []string{"1 c", "1 d"}) {
		s.t.Errorf("from after b to after d, got %q", got)
	}

	first := m.before("0 a")
	_, err := rereader.Reread(s.t.Context(), first.Partition, first.Position, m.after("0 e").Position, func(c *source.Chunk) error {
		defer c.Release()
		for _, message := range c.Messages {
			if want := m.before(string(message.Value)).Position; source.Position(message.Offset) != want {
				s.t.Errorf("%q has offset %d, and had %d when it was delivered", message.Value, message.Offset, want)
			}
		}
		return nil
	})
	check(s.t, err)
}

func locates(s *scene) {
	locator := capability[source.Locator](s, s.open(), s.broker.Expect.Locator)
	locate := func(at source.Start) []source.Place {
		s.t.Helper()
		return s.locate(locator, at, 2)
	}
	expectBetween := func(from, to []source.Place, want ...string) {
		s.t.Helper()
		got := slices.Concat(s.reread(locator, from[0], to[0]), s.reread(locator, from[1], to[1]))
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
	s.expectConfirmed(locator)

	// A partition's end may lie beyond its last message, and the reading must get there too.
	m := s.join()
	m.awaitValuesInAnyOrder("a", "b", "c", "d")
	m.await(fmt.Sprintf("chunks up to %v", positionsOf(last...)), func() bool {
		reached := map[string]source.Position{}
		for a, end := range m.ends {
			reached[a.Partition.Name] = end
		}
		return maps.Equal(reached, positionsOf(last...))
	})
	check(s.t, m.source.Confirm(s.t.Context(), m.marks()))
	s.expectConfirmed(locator, last...)
}

func filtersOneLog(s *scene) {
	log := capability[source.SubjectLog](s, s.open(), s.broker.Expect.SubjectLog)
	s.produceInTurn("a")
	s.produce(0, "0 b")
	first, last := s.locate(log, source.Start{}, 2), s.locate(log, source.Start{Latest: true}, 2)
	origin := log.Origin()
	if first[0].Position != origin || first[1].Position != origin || last[0].Position != origin+3 || last[1].Position != origin+3 {
		s.t.Errorf("three messages lie from %v to %v, and the origin is %d", positionsOf(first...), positionsOf(last...), origin)
	}

	m := s.join()
	m.awaitValuesInAnyOrder("0 a", "1 a", "0 b")
	for i, value := range []string{"0 a", "1 a", "0 b"} {
		if got, want := m.before(value).Position, origin+source.Position(i); got != want {
			s.t.Errorf("%q has offset %d, want %d", value, got, want)
		}
	}
}

// confirmsWhatWasNeverDelivered moves a group forwards and backwards without reading, as a backfill does.
func confirmsWhatWasNeverDelivered(s *scene) {
	m := s.open(withoutRoom)
	locator := capability[source.Locator](s, m, s.broker.Expect.Locator)
	s.produceInTurn("early")
	middle := s.locate(locator, source.Start{Latest: true}, 2)
	s.produceInTurn("late")
	last := s.locate(locator, source.Start{Latest: true}, 2)
	m.run()
	m.awaitAssignments(2)

	for _, places := range [][]source.Place{last, middle} {
		check(s.t, m.source.Confirm(s.t.Context(), m.marksAt(places...)))
		want := positionsOf(places...)
		poll(s.t, fmt.Sprintf("the positions %v", want), func() (bool, string) {
			got, err := locator.Confirmed(s.t.Context(), s.topic)
			return err == nil && maps.Equal(got, want), fmt.Sprint(got, err)
		})
	}
	m.stop()
	m.awaitValues()

	s.join().awaitValuesInAnyOrder("0 late", "1 late")
}
