// Package sourcetest is the one suite of tests that every source must pass.
package sourcetest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"chsink/source"
)

// Broker is how the suite reaches the broker under test.
type Broker struct {
	// Open completes the configuration with the broker's address, and opens a source.
	Open func(t *testing.T, cfg source.Config) source.Source
	// NewTopic creates a topic whose name is also unused as a group's.
	NewTopic func(t *testing.T, partitions int) string
	// Produce appends messages to a partition, counted from 0, and waits for that.
	Produce func(t *testing.T, topic string, partition int, values ...string)
	// FixedNodes says that members are told their places, as in Config.NodeID.
	FixedNodes bool
	// Expect names the optional interfaces that the source must have.
	Expect Capabilities
	// LosePosition, unless nil, leaves the group of the topic's name with a position on partition 0
	// that the broker does not have: it deletes the partition's messages, or stores a position past its end.
	LosePosition func(t *testing.T, topic string)
}

// Capabilities has a field for each optional interface of package source that the suite tests.
type Capabilities struct {
	Rereader, Recorder, Publisher, Sampler, Subscriber, Seeker, Joiner, Roster, Locator bool
}

// scene is one test, with a topic of its own and a group of the same name.
type scene struct {
	t      *testing.T
	broker Broker
	topic  string
}

func (s *scene) produce(partition int, values ...string) {
	s.broker.Produce(s.t, s.topic, partition, values...)
}

// Run runs the suite. For a source without an optional interface, that interface's test fails if
// the broker expects it, and is skipped otherwise.
func Run(t *testing.T, broker Broker) {
	for _, test := range []struct {
		name       string
		partitions int
		run        func(*scene)
	}{
		{"DeliversInOrder", 1, deliversInOrder},
		{"ResumesFromWhatWasConfirmed", 1, resumesFromWhatWasConfirmed},
		{"StartsAtLatestOnlyOnce", 1, startsAtLatestOnlyOnce},
		{"WaitsForRoom", 1, waitsForRoom},
		{"HandsPartitionsOver", 2, handsPartitionsOver},
		{"ChecksTopics", 3, checksTopics},
		{"Rereads", 1, rereads},
		{"Locates", 2, locates},
		{"RecordsIntents", 1, recordsIntents},
		{"Publishes", 1, publishes},
		{"Samples", 1, samples},
		{"ChangesTopics", 1, changesTopics},
		{"Seeks", 1, seeks},
		{"IsPendingUntilItsLagsAreWhole", 2, isPendingUntilItsLagsAreWhole},
		{"TakesItsOwnKindForNoStranger", 1, takesItsOwnKindForNoStranger},
		{"AsksBeforeLeavingALostPosition", 1, asksBeforeLeavingALostPosition},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(&scene{t, broker, broker.NewTopic(t, test.partitions)})
		})
	}
}

func deliversInOrder(s *scene) {
	var values []string
	for i := range 3000 {
		values = append(values, fmt.Sprintf("%d \x00\xff %s", i, strings.Repeat("x", i%700)))
	}
	s.produce(0, values[:2000]...)
	m := s.join(nil)
	m.awaitValues(values[:2000]...)
	s.produce(0, values[2000:]...)
	m.awaitValues(values...)
}

func resumesFromWhatWasConfirmed(s *scene) {
	m := s.join(nil)
	s.produce(0, "a", "b")
	m.awaitValues("a", "b")
	m.awaitLag(2)
	check(s.t, m.source.Confirm(s.t.Context(), m.marks()))
	m.awaitLag(0)
	s.produce(0, "c")
	m.awaitValues("a", "b", "c")
	m.stop() // which must not confirm c

	s.produce(0, "d")
	s.join(nil).awaitValues("c", "d")
}

func startsAtLatestOnlyOnce(s *scene) {
	latest := func(_ *member, topic *source.Topic) { topic.Start.Latest = true }
	s.produce(0, "old")
	m := s.join(latest)
	m.awaitAssignments(1)
	m.stop()
	s.produce(0, "new")
	s.join(latest).awaitValues("new")
}

func waitsForRoom(s *scene) {
	m := s.join(func(m *member, _ *source.Topic) { m.full = true })
	m.await("a refusal", func() bool { return m.refused > 0 })
	s.produce(0, "a", "b", "c")
	m.awaitLag(3) // which must rise without reading
	m.awaitValues()
	m.makeRoom()
	m.awaitValues("a", "b", "c")
	m.await("the same assignment", func() bool { return len(m.revoked) == 0 })
}

// With fixed places, a partition moves when one instance replaces another.
func handsNodesOver(s *scene) {
	node := func(id int) func(*member, *source.Topic) {
		return func(m *member, _ *source.Topic) {
			m.confirmOnFlush = true
			m.nodeCount = 2
			m.nodeID = id
		}
	}
	s.produce(0, "before")
	s.produce(1, "before")
	first, second := s.join(node(0)), s.join(node(1))
	first.awaitValues("before")
	second.awaitValues("before")
	held := first.marks()
	successor := s.join(node(0))
	first.stop()
	if err := first.source.Confirm(s.t.Context(), held); !errors.Is(err, source.ErrRevoked) {
		s.t.Errorf("confirming a revoked assignment gave %v", err)
	}
	s.produce(0, "after")
	s.produce(1, "after")
	successor.awaitValues("after")
	second.awaitValues("before", "after")
}

func handsPartitionsOver(s *scene) {
	if s.broker.FixedNodes {
		handsNodesOver(s)
		return
	}
	s.produce(0, "before")
	s.produce(1, "before")
	first := s.join(confirming)
	first.awaitValues("before", "before")
	held := first.marks()
	second := s.join(nil)
	second.awaitAssignments(1)
	first.awaitAssignments(1)
	if err := first.source.Confirm(s.t.Context(), held); !errors.Is(err, source.ErrRevoked) {
		s.t.Errorf("confirming a revoked assignment gave %v", err)
	}
	s.produce(0, "after")
	s.produce(1, "after")
	first.awaitValues("before", "before", "after")
	second.awaitValues("after")

	first.stop()
	second.awaitAssignments(2)
	s.produce(0, "last")
	s.produce(1, "last")
	second.awaitValues("after", "last", "last")
}

func checksTopics(s *scene) {
	m := s.join(nil)
	if partitions, err := m.source.Check(s.t.Context(), s.topic); partitions != 3 || err != nil {
		s.t.Errorf("got %d partitions, %v", partitions, err)
	}
	if _, err := m.source.Check(s.t.Context(), s.topic+"_absent"); err == nil || !strings.Contains(err.Error(), s.topic+"_absent") {
		s.t.Errorf("a missing topic gave %v", err)
	}
}
