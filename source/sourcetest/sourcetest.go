// Package sourcetest is the one suite of tests that every source must pass.
//
// It assumes neither where positions begin nor that a partition's offsets are consecutive. The
// partitions of a topic may share one sequence, and then move on in chunks without messages.
package sourcetest

import (
	"errors"
	"fmt"
	"slices"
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
	// Produce appends messages to a partition, counted from 0, and waits for that. For a
	// MessageLimiter it must take a value of 9 MiB, which compresses well.
	Produce func(t *testing.T, topic string, partition int, values ...string)
	// FixedNodes says that members are told their places, as in Config.NodeID.
	FixedNodes bool
	// Expect names the optional interfaces that the source must have.
	Expect Capabilities
	// LosePosition, unless nil, leaves the group of the topic's name with a position on partition 0
	// that the broker does not have: it deletes the partition's messages, or stores a position past its end.
	LosePosition func(t *testing.T, topic string)
	// PublishName, unless nil, returns the name under which a Publisher reaches partition 0 of a
	// topic, such as a subject of a stream. It is also asked about a topic that does not exist.
	PublishName func(topic string) string
	// ExactlyOnce sets Topic.ExactlyOnce in every test, and so expects a Recorder. The tests of a
	// Recorder set it anyway.
	ExactlyOnce bool
}

// Capabilities has a field for each optional interface of package source.
type Capabilities struct {
	Rereader, Recorder, Publisher, Sampler, Subscriber, Seeker, Joiner, Roster, Locator bool
	Holder, MessageLimiter, Advisor, SubjectLog                                         bool
	// ChunkSizer says that the source honours a receiver that is one.
	ChunkSizer bool
}

// scene is one test, with a topic of its own and a group of the same name.
type scene struct {
	t      *testing.T
	broker Broker
	topic  string
	// exactlyOnce is set in the topics of the sources that are opened from now on.
	exactlyOnce bool
}

func (s *scene) produce(partition int, values ...string) {
	s.broker.Produce(s.t, s.topic, partition, values...)
}

// produceInTurn gives each of two partitions a message for each word, like "0 word" and "1 word".
// If the partitions share one sequence, that leaves a gap between any two of their offsets.
func (s *scene) produceInTurn(words ...string) {
	for _, word := range words {
		s.produce(0, "0 "+word)
		s.produce(1, "1 "+word)
	}
}

// test is one of the suite's tests, with the number of partitions in its topic.
type test struct {
	name       string
	partitions int
	run        func(*scene)
}

// Run runs the suite. For a source without an optional interface, that interface's test fails if
// the broker expects it, and is skipped otherwise.
func Run(t *testing.T, broker Broker) {
	broker.Expect.Recorder = broker.Expect.Recorder || broker.ExactlyOnce

	for _, test := range slices.Concat(requiredTests(), optionalTests()) {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(&scene{t: t, broker: broker, topic: broker.NewTopic(t, test.partitions), exactlyOnce: broker.ExactlyOnce})
		})
	}
}

func requiredTests() []test {
	return []test{
		{"DeliversInOrder", 1, deliversInOrder},
		{"ResumesFromWhatWasConfirmed", 1, resumesFromWhatWasConfirmed},
		{"StartsAtLatestOnlyOnce", 1, startsAtLatestOnlyOnce},
		{"WaitsForRoom", 1, waitsForRoom},
		{"HandsPartitionsOver", 2, handsPartitionsOver},
		{"ChecksTopics", 3, checksTopics},
		{"AsksBeforeLeavingALostPosition", 1, asksBeforeLeavingALostPosition},
	}
}

func deliversInOrder(s *scene) {
	var values []string
	for i := range 3000 {
		values = append(values, fmt.Sprintf("%d \x00\xff %s", i, strings.Repeat("x", i%700)))
	}
	s.produce(0, values[:2000]...)
	m := s.join()
	m.awaitValues(values[:2000]...)
	s.produce(0, values[2000:]...)
	m.awaitValues(values...)
}

func resumesFromWhatWasConfirmed(s *scene) {
	m := s.join()
	s.produce(0, "a", "b")
	m.awaitValues("a", "b")
	m.awaitLag(2)
	check(s.t, m.source.Confirm(s.t.Context(), m.marks()))
	m.awaitLag(0)
	s.produce(0, "c")
	m.awaitValues("a", "b", "c")
	m.stop() // which must not confirm c

	s.produce(0, "d")
	s.join().awaitValues("c", "d")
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
	m := s.join(withoutRoom)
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
	second := s.join()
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
	m := s.join()
	if partitions, err := m.source.Check(s.t.Context(), s.topic); partitions != 3 || err != nil {
		s.t.Errorf("got %d partitions, %v", partitions, err)
	}
	if _, err := m.source.Check(s.t.Context(), s.topic+"_absent"); err == nil || !strings.Contains(err.Error(), s.topic+"_absent") {
		s.t.Errorf("a missing topic gave %v", err)
	}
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
