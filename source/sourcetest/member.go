package sourcetest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chsink/source"
)

// lossAnswer is what a member does when Lost is called.
type lossAnswer int

const (
	failOnLoss lossAnswer = iota
	refuseLoss
	acceptLoss
)

// member runs a source as its Receiver, and checks the order of the calls.
type member struct {
	t      *testing.T
	source source.Source
	// stop ends Run, if that was started, and closes the source.
	stop    func()
	ctx     context.Context
	running sync.WaitGroup
	// started says that the source has reported that nothing keeps it from reading.
	started atomic.Bool

	// These are set before the source is opened. confirmOnFlush makes it behave as the pipeline does.
	confirmOnFlush    bool
	onLost            lossAnswer
	nodeCount, nodeID int
	// batchEnds has, by the partitions' names, where the member reads on if it finds an intent.
	batchEnds map[string]source.Position

	// mu guards the rest, and is never held during a call of the source.
	mu      sync.Mutex
	ends    map[*source.Assignment]source.Position // of the live assignments
	values  []string
	headers map[string]string       // the last value under each name
	places  map[string]source.Place // before each value, if the source is a Rereader
	lengths []int                   // of the chunks that had messages
	revoked []*source.Assignment
	losses  int
	refused int
	full    bool
	changed chan struct{}
}

func confirming(m *member, _ *source.Topic) { m.confirmOnFlush = true }

func withoutRoom(m *member, _ *source.Topic) { m.full = true }

func (s *scene) topicNamed(name string) source.Topic {
	return source.Topic{Name: name, MaxMessageBytes: 1 << 20, ExactlyOnce: s.exactlyOnce}
}

// open opens a source on the scene's topic, after the changes have adjusted the member and the topic.
func (s *scene) open(changes ...func(*member, *source.Topic)) *member {
	m := &member{
		t: s.t, changed: make(chan struct{}),
		ends: map[*source.Assignment]source.Position{}, headers: map[string]string{}, places: map[string]source.Place{},
	}
	topic := s.topicNamed(s.topic)
	for _, change := range changes {
		change(m, &topic)
	}
	m.source = s.broker.Open(s.t, source.Config{
		Group: s.topic, Topics: []source.Topic{topic}, SessionTimeout: 3 * time.Second, BufferBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler),
		NodeCount: m.nodeCount, NodeID: m.nodeID,
	})

	ctx, cancel := context.WithCancel(context.Background())
	m.ctx = ctx
	m.stop = sync.OnceFunc(func() {
		cancel()
		m.running.Wait()
		m.source.Close()
	})
	s.t.Cleanup(m.stop)
	return m
}

// join opens a source and runs it.
func (s *scene) join(changes ...func(*member, *source.Topic)) *member {
	m := s.open(changes...)
	m.run()
	return m
}

func (m *member) run() { m.runAs(m) }

// runAs runs the source with a receiver that wraps the member.
func (m *member) runAs(r source.Receiver) {
	m.running.Go(func() {
		err := m.source.Run(m.ctx, r)
		if left := m.assignments(); err != nil || len(left) > 0 {
			m.t.Errorf("Run returned %v with %d assignments not revoked", err, len(left))
		}
	})
}

func (m *member) Assigned(a *source.Assignment) source.Position {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ends[a] = a.Start
	if end, replays := m.batchEnds[a.Partition.Name]; replays && a.Intent != "" {
		m.ends[a] = end
	}
	return m.ends[a]
}

func (m *member) Room(string) (bool, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.full {
		m.refused++
	}
	return !m.full, m.changed
}

// refuseRoom returns once the source has been refused.
func (m *member) refuseRoom() {
	m.t.Helper()
	m.mu.Lock()
	m.full = true
	m.refused = 0
	m.mu.Unlock()
	m.await("a refusal", func() bool { return m.refused > 0 })
}

func (m *member) makeRoom() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.full = false
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *member) Deliver(c *source.Chunk) {
	defer c.Release()
	m.mu.Lock()
	defer m.mu.Unlock()
	if end, live := m.ends[c.Assignment]; !live || c.Start != end || c.End <= c.Start {
		m.t.Errorf("chunk from %d to %d after %d; its assignment is live: %v", c.Start, c.End, end, live)
	}
	m.ends[c.Assignment] = c.End

	for _, message := range c.Messages {
		if *message.Partition != *c.Assignment.Partition || c.Size < len(message.Value) || message.Damage != nil {
			m.t.Errorf("message %+v in a chunk of %d bytes from %+v", message, c.Size, c.Assignment.Partition)
		}
		for _, header := range message.Headers {
			m.headers[string(header.Name)] = string(header.Value)
		}
		m.values = append(m.values, string(message.Value))
	}
	if len(c.Messages) > 0 {
		m.lengths = append(m.lengths, len(c.Messages))
	}
	if _, hasOffsets := m.source.(source.Rereader); hasOffsets {
		m.noteOffsetsLocked(c)
	}
}

// noteOffsetsLocked checks that a chunk's offsets rise, and lie between its positions.
func (m *member) noteOffsetsLocked(c *source.Chunk) {
	least := c.Start
	for _, message := range c.Messages {
		offset := source.Position(message.Offset)
		if offset < least || offset >= c.End {
			m.t.Errorf("%.50q has offset %d, where one from %d and before %d is due", message.Value, offset, least, c.End)
		}
		least = offset + 1
		m.places[string(message.Value)] = source.Place{Partition: c.Assignment.Partition, Position: offset}
	}
}

// before is the place just before a message that has been delivered.
func (m *member) before(value string) source.Place {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.places[value]
}

// after is the place just after that message. The partition's next one may be further on.
func (m *member) after(value string) source.Place {
	place := m.before(value)
	place.Position++
	return place
}

func (m *member) Flush(ctx context.Context, assignments []*source.Assignment) {
	m.mu.Lock()
	m.expectLiveLocked("Flush", assignments...)
	m.mu.Unlock()
	if !m.confirmOnFlush {
		return
	}
	marks := slices.DeleteFunc(m.marks(), func(mark source.Mark) bool { return !slices.Contains(assignments, mark.Assignment) })
	if err := m.source.Confirm(ctx, marks); err != nil {
		m.t.Errorf("confirming during Flush: %v", err)
	}
}

func (m *member) Revoked(assignments []*source.Assignment) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expectLiveLocked("Revoked", assignments...)
	for _, a := range assignments {
		delete(m.ends, a)
		m.revoked = append(m.revoked, a)
	}
}

func (m *member) Lost(a *source.Assignment, from, to source.Position) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expectLiveLocked("Lost", a)
	if m.onLost == failOnLoss || from == to {
		m.t.Errorf("%+v lost %d to %d", a.Partition, from, to)
	}

	m.losses++
	if m.onLost == refuseLoss {
		m.full = true // as the pipeline pauses
		return false
	}
	return true
}

func (m *member) Report(topic string, err error) {
	if topic == "" && err == nil {
		m.started.Store(true)
	}
}

// expectLiveLocked checks that a call names only assignments between their Assigned and their Revoked.
func (m *member) expectLiveLocked(call string, assignments ...*source.Assignment) {
	for _, a := range assignments {
		if _, live := m.ends[a]; !live {
			m.t.Errorf("%s names an assignment that has not begun or was revoked: %+v", call, a)
		}
	}
}

func (m *member) assignments() []*source.Assignment {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.ends))
}

// marks are the ends of all that has been delivered.
func (m *member) marks() (marks []source.Mark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for a, end := range m.ends {
		marks = append(marks, source.Mark{Assignment: a, Position: end})
	}
	return marks
}

// marksAt puts places under the member's assignments of their partitions.
func (m *member) marksAt(places ...source.Place) (marks []source.Mark) {
	m.t.Helper()
	assignments := m.assignments()
	for _, place := range places {
		at := slices.IndexFunc(assignments, func(a *source.Assignment) bool { return a.Partition.Name == place.Partition.Name })
		if at < 0 {
			m.t.Fatalf("partition %s is not assigned", place.Partition.Name)
		}
		marks = append(marks, source.Mark{Assignment: assignments[at], Position: place.Position})
	}
	return marks
}

// expectStart checks what the member's assignment of a partition has begun with.
func (m *member) expectStart(at source.Place, intent string) {
	m.t.Helper()
	a := m.marksAt(at)[0].Assignment
	if a.Start != at.Position || a.Intent != intent {
		m.t.Errorf("partition %s starts at %d with the intent %.50q, want %d and %.50q", a.Partition.Name, a.Start, a.Intent, at.Position, intent)
	}
}

// await calls condition with the mutex held.
func (m *member) await(what string, condition func() bool) {
	m.t.Helper()
	poll(m.t, what, func() (bool, string) {
		m.mu.Lock()
		defer m.mu.Unlock()
		return condition(), fmt.Sprintf("%d assignments, values %q", len(m.ends), m.values)
	})
}

func (m *member) awaitAssignments(n int) {
	m.t.Helper()
	m.await(fmt.Sprintf("%d assignments", n), func() bool { return len(m.ends) == n })
}

// awaitValues waits for as many values as are wanted, which must then be those.
func (m *member) awaitValues(want ...string) {
	m.t.Helper()
	if got := m.awaitCount(len(want)); !slices.Equal(got, want) {
		m.t.Fatalf("got %.100q, want %.100q", got, want)
	}
}

// awaitValuesInAnyOrder is awaitValues for the messages of several partitions.
func (m *member) awaitValuesInAnyOrder(want ...string) {
	m.t.Helper()
	got := m.awaitCount(len(want))
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		m.t.Fatalf("got %.100q, want %.100q in any order", got, want)
	}
}

// awaitCount returns all values, once there are at least n.
func (m *member) awaitCount(n int) (values []string) {
	m.t.Helper()
	m.await(fmt.Sprintf("%d values", n), func() bool {
		values = slices.Clone(m.values)
		return len(values) >= n
	})
	return values
}

func (m *member) awaitLag(want int64) {
	m.t.Helper()
	poll(m.t, fmt.Sprintf("a lag of %d", want), func() (bool, string) {
		lags := m.source.Lags()
		return len(lags) == 1 && lags[0].Messages == want && !lags[0].Unknown, fmt.Sprintf("%+v", lags)
	})
}
