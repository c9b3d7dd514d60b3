package simulation

import (
	"context"
	"errors"

	"chsink/internal/fence"
)

// kafkaClient behaves as package kafka does.
type kafkaClient struct{ *member }

func (m kafkaClient) sync() {
	if m.stopping {
		return
	}
	if m.session != nil && !m.broker.has(m.session) {
		m.scheduler.note(m.process.name, "has lost its session")
		m.endSession()
		return
	}
	m.subscribe()

	m.session.generation = m.broker.generation
	if handedOver := m.handOverUnwanted(); handedOver {
		m.syncSoon()
		return
	}
	m.takeNext()
}

// handOverUnwanted flushes and gives back the partitions that the balance wants elsewhere, if there are any.
func (m kafkaClient) handOverUnwanted() bool {
	s := m.session
	var unread []*partition
	var leaving []*holding
	for at, p := range m.broker.partitions {
		if p.owner != s || m.broker.ownerToBe(at) == s {
			continue
		}
		if h := m.holdingOf(p); h == nil {
			unread = append(unread, p)
		} else if !h.ending {
			leaving = append(leaving, h)
		}
	}
	if len(unread) > 0 {
		m.broker.giveBack(s, unread)
	}
	if len(leaving) == 0 {
		return false
	}

	m.handOver(leaving, func() { m.broker.giveBack(s, partitionsOf(leaving)) })
	return true
}

// takeNext starts the assignment of one partition that is the member's, or is free for it.
func (m kafkaClient) takeNext() {
	for at, p := range m.broker.partitions {
		_, isRead := m.topic(p.Topic)
		isOurs := m.broker.ownerToBe(at) == m.session && (p.owner == nil || p.owner == m.session)
		if !isRead || !isOurs || m.holdingOf(p) != nil {
			continue
		}

		p.owner = m.session
		m.assign(&holding{session: m.session, partition: p, assignment: m.broker.fetchOffset(p)})
		return
	}
}

// endSession revokes everything without a flush, and has the member join anew unless it is stopping.
func (m kafkaClient) endSession() {
	m.revokeAll()
	m.broker.dismiss(m.session)
	m.session = nil
	m.syncSoon()
}

func (m kafkaClient) leave(context.Context) { _ = m.locally("leaves", m.endSession) }

// commit goes through the same package fence as a commit to Kafka.
func (m kafkaClient) commit(ctx context.Context, intent string, offsets []offset) error {
	m.commits.Add(1)
	defer m.commits.Add(-1)
	return fence.Commit(ctx, committer{ctx: ctx, session: offsets[0].Partition.session}, intent, offsets)
}

// committer is the fence.Member of one commit.
type committer struct {
	// ctx has the labels that name the caller.
	ctx     context.Context
	session *session
}

// Generation is a request of its own, so that the caller can be held up just before it.
func (c committer) Generation() fence.Generation {
	s := c.session
	generation, _ := ask(c.ctx, s.member.process, call{step: stepGeneration}, func() (fence.Generation, error) {
		// Package kafka's client joins again by itself after it has lost its session.
		if current := s.member.session; current != nil {
			return fence.Generation{Member: current.id, Number: current.generation}, nil
		}
		return fence.Generation{}, nil
	})
	return generation
}

func (committer) Owns(h *holding) bool { return !h.revoked.Load() }

func (c committer) Stragglers() *fence.Stragglers { return &c.session.stragglers }

func (c committer) Send(ctx context.Context, generation fence.Generation, metadata string, offsets []offset) ([]offset, error) {
	request := call{step: stepConfirm, subject: describeOffsets(offsets)}
	if metadata != "" {
		request.step = stepRecord
	}

	m := c.session.member
	var stored []offset
	err := m.process.call(ctx, request, func() (err error) {
		stored, err = m.broker.commit(generation, metadata, offsets)
		return err
	})
	if errors.Is(err, errNoAnswer) || errors.Is(err, errDead) {
		return nil, fence.UnknownOutcome{Err: err}
	}
	return stored, err
}

func (c committer) Leave(error) {
	m := c.session.member
	_ = m.locally("gives up its session", func() {
		if m.session == c.session {
			kafkaClient{m}.endSession()
		}
	})
}
