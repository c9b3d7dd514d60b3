package simulation

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/checkpoint"
	"chsink/internal/fence"
	"chsink/source"
)

// flushLimit bounds the wait for a flush, as the rebalance's time-out does.
const flushLimit = 45 * time.Second

// brokerClient is the part of a member that depends on the kind of broker: how it comes by partitions,
// and how it stores their positions. sync runs on the scheduler's goroutine, and the others on the pipeline's.
type brokerClient interface {
	// sync takes one step towards what the group wants of the member.
	sync()
	// commit stores the positions with an intent, which may be empty.
	commit(ctx context.Context, intent string, offsets []offset) error
	// leave follows the last assignment.
	leave(ctx context.Context)
}

// member is a source in one process. This file has what it does by itself, and memberapi.go what the pipeline asks of it.
//
// The scheduler's goroutine owns it. Each event makes at most one call to the receiver, except for
// the end of a session. Other goroutines read holdings, under mu, and the atomic fields.
type member struct {
	scheduler *scheduler
	broker    *broker
	process   *process
	client    brokerClient
	// name tells it from the other sources that its process has at the same time.
	name string
	// chunks counts those that the pipeline has not released.
	chunks *atomic.Int64

	// receiver is nil before Run, and session also between two sessions.
	receiver source.Receiver
	session  *session
	// topics are those to read. released are those that are not read until the next Subscribe.
	topics   []source.Topic
	released []string
	stopping bool

	syncDue, fetchDue bool
	// noRoom has the channel of each topic that has been refused room.
	noRoom map[string]<-chan struct{}
	// commits counts those to Kafka that are under way.
	commits atomic.Int32

	mu       sync.Mutex
	holdings []*holding
}

// session is one membership of the group, under one member id.
type session struct {
	member     *member
	id         string
	generation int32
	subscribed []string
	stragglers fence.Stragglers
}

// holding is an assignment as its source sees it.
type holding struct {
	session    *session
	partition  *partition
	assignment *source.Assignment
	next       int64
	// store and claim are nil on Kafka.
	store *keeperStore
	claim *checkpoint.Claim
	// ending says that it is being flushed, and so is read no further. onlyReplays says that it is not read at all.
	ending, onlyReplays bool
	revoked             atomic.Bool

	// These are guarded by the member's mu.
	intent         string
	confirmed, end int64
}

func (m *member) holdingOf(p *partition) *holding {
	if at := slices.IndexFunc(m.holdings, func(h *holding) bool { return h.partition == p }); at >= 0 {
		return m.holdings[at]
	}
	return nil
}

// topic returns how a topic is read, or false if it is not.
func (m *member) topic(name string) (source.Topic, bool) {
	at := slices.IndexFunc(m.topics, func(t source.Topic) bool { return t.Name == name })
	if at < 0 || slices.Contains(m.released, name) {
		return source.Topic{}, false
	}
	return m.topics[at], true
}

// syncSoon has the member look at the group, as a heartbeat would.
func (m *member) syncSoon() {
	if m.syncDue {
		return
	}
	m.syncDue = true
	m.process.after(m.scheduler.between(time.Millisecond, 150*time.Millisecond), func() {
		m.syncDue = false
		m.client.sync()
	})
}

// subscribe joins the group if the member has no session, and tells the group of its topics.
func (m *member) subscribe() {
	if m.session == nil {
		m.session = &session{member: m}
		m.broker.join(m.session)
	}

	if names := m.topicNames(); !slices.Equal(names, m.session.subscribed) {
		m.session.subscribed = names
		m.broker.rebalance()
	}
}

func (m *member) topicNames() (names []string) {
	for _, t := range m.topics {
		names = append(names, t.Name)
	}
	return names
}

// assign starts a holding.
func (m *member) assign(h *holding) {
	p := h.partition
	h.intent = h.assignment.Intent
	h.confirmed = int64(h.assignment.Start)
	h.end = p.end()
	m.mu.Lock()
	m.holdings = append(m.holdings, h)
	m.mu.Unlock()

	h.next = int64(m.receiver.Assigned(h.assignment))
	m.scheduler.note(m.process.name, "is assigned", p.String(), "at", itoa(int64(h.assignment.Start)), "and reads from", itoa(h.next))
	delete(m.noRoom, p.Topic)
	m.syncSoon()
	m.fetchSoon()
}

// handOver flushes and revokes the holdings, and then calls giveBack.
func (m *member) handOver(leaving []*holding, giveBack func()) {
	for _, h := range leaving {
		h.ending = true
	}

	m.scheduler.note(m.process.name, "hands over", describeHoldings(leaving))
	go func() {
		m.flush(context.Background(), leaving)
		_ = m.locally("handed over "+describeHoldings(leaving), func() {
			m.revoke(leaving)
			giveBack()
		})
	}()
}

// flush runs outside the scheduler's goroutine.
func (m *member) flush(ctx context.Context, holdings []*holding) {
	ctx, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	m.receiver.Flush(ctx, assignmentsOf(holdings))
}

// revoke ends those of the holdings that have not ended yet.
func (m *member) revoke(holdings []*holding) {
	live := slices.DeleteFunc(slices.Clone(holdings), func(h *holding) bool { return h.revoked.Load() })
	for _, h := range live {
		h.revoked.Store(true)
		if h.claim != nil {
			h.claim.End()
		}
	}
	m.mu.Lock()
	m.holdings = slices.DeleteFunc(m.holdings, func(h *holding) bool { return h.revoked.Load() })
	m.mu.Unlock()

	if len(live) > 0 {
		m.receiver.Revoked(assignmentsOf(live))
	}
}

func (m *member) revokeAll() { m.revoke(m.holdings) }

// fallSilent has the group dismiss the member, unless its process is running by then.
func (m *member) fallSilent() {
	s := m.session
	m.scheduler.after(sessionTimeout, func() {
		if m.process.frozen || m.process.isDead() {
			m.broker.dismiss(s)
		}
	})
}

// noticeRoom fetches again for each topic whose channel has been closed.
func (m *member) noticeRoom() {
	for topic, changed := range m.noRoom {
		if isClosed(changed) {
			delete(m.noRoom, topic)
			m.fetchSoon()
		}
	}
}

func (m *member) fetchSoon() {
	if m.fetchDue {
		return
	}
	m.fetchDue = true
	m.process.after(m.scheduler.latency(), func() {
		m.fetchDue = false
		m.fetch()
	})
}

// fetch delivers one chunk of one partition.
func (m *member) fetch() {
	var behind []*holding
	m.mu.Lock()
	for _, h := range m.holdings {
		h.end = h.partition.end()
		if _, waits := m.noRoom[h.partition.Topic]; !waits && !h.ending && !h.onlyReplays && h.next < h.end {
			behind = append(behind, h)
		}
	}
	m.mu.Unlock()
	if len(behind) == 0 {
		return
	}
	m.fetchSoon()

	h := pick(m.scheduler, behind...)
	p := h.partition
	if hasRoom, changed := m.receiver.Room(p.Topic); !hasRoom {
		m.noRoom[p.Topic] = changed
		return
	}

	topic, _ := m.topic(p.Topic)
	end := min(h.next+1+m.scheduler.random.Int64N(int64(topic.ChunkMessages)), p.end())
	if h.next < p.first {
		m.receiver.Lost(h.assignment, source.Position(h.next), source.Position(p.first))
		end = p.first
	}
	chunk := m.chunkOf(p, h.next, end)
	chunk.Assignment = h.assignment
	m.chunks.Add(1)
	h.next = end
	m.receiver.Deliver(chunk)
}

// chunkOf has the messages of a range that the broker still has.
func (m *member) chunkOf(p *partition, start, end int64) *source.Chunk {
	chunk := &source.Chunk{Start: source.Position(start), End: source.Position(end), Release: func() { m.chunks.Add(-1) }}
	for offset := max(start, p.first); offset < end; offset++ {
		chunk.Messages = append(chunk.Messages, source.Message{Partition: &p.Partition, Offset: offset, Timestamp: -1, Value: p.values[offset]})
		chunk.Size += len(p.values[offset])
	}
	return chunk
}

func assignmentsOf(holdings []*holding) (assignments []*source.Assignment) {
	for _, h := range holdings {
		assignments = append(assignments, h.assignment)
	}
	return assignments
}

func partitionsOf(holdings []*holding) (partitions []*partition) {
	for _, h := range holdings {
		partitions = append(partitions, h.partition)
	}
	return partitions
}

func describeHoldings(holdings []*holding) (text string) {
	for _, h := range holdings {
		text += h.partition.String() + ","
	}
	return text
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }
