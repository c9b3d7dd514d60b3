package rocketmq

import (
	"context"
	"fmt"
)

// take locks queues and begins to read them. It returns those whose locks someone else holds.
func (s *session) take(ctx context.Context, l *listing, keys []queueKey) (lockedOut []queueKey, err error) {
	granted, err := s.lockToTake(ctx, keys, l.members)
	if err != nil {
		return nil, err
	}

	var free []queueKey
	for _, key := range keys {
		if granted[key] || len(l.members) == 1 { // whoever holds the lock of a group's only member is dead
			free = append(free, key)
		} else {
			lockedOut = append(lockedOut, key)
		}
	}

	starts, err := s.consumer.findStarts(ctx, free, l.first.lost)
	if claimErr := s.consumer.addIntents(ctx, starts); claimErr != nil {
		starts, err = nil, claimErr
	}
	for key, start := range starts {
		s.acquire(ctx, key, start, granted[key])
	}
	if len(starts) < len(free) {
		l.first.done = false
		s.unlock(context.WithoutCancel(ctx), s.consumer.id, s.unheld(free))
	}
	if err != nil {
		return lockedOut, fmt.Errorf("finding where to start: %w", err)
	}
	return lockedOut, nil
}

// acquire begins to read a queue.
func (s *session) acquire(ctx context.Context, key queueKey, start beginning, locked bool) {
	c := s.consumer
	reading, stop := context.WithCancel(ctx)
	q := &queue{queueKey: key, broker: s.broker, stop: stop, done: make(chan struct{}), locked: locked, interrupt: func() {}}
	q.end.Store(&queueEnd{offset: -1})
	c.begin(q, start)

	c.mu.Lock()
	c.queues[key] = q
	c.mu.Unlock()
	go c.serve(reading, q)
	if start.unstored {
		s.broker.wake.send()
	}
}

// parting is the reason for giving a queue up.
type parting int

const (
	// handOver leaves a queue to its next owner.
	handOver parting = iota
	// awaitReturn gives up the queue of a broker that has left the route.
	awaitReturn
	// setAside gives up a queue for which a batch would have to wait.
	setAside
	// yield gives up a queue that someone else has already locked, or whose checkpoint takes nothing more from us.
	yield
)

// flushes reports whether all that was delivered is written first.
func (p parting) flushes() bool { return p == handOver || p == awaitReturn }

// stores reports whether the written position is still ours to store.
func (p parting) stores() bool { return p != yield }

// resumes reports whether this instance expects to read on, from a broker that may have forgotten the position.
func (p parting) resumes() bool { return p == awaitReturn || p == setAside }

// release gives queues up in the background, so that the other locks stay renewed.
func (s *session) release(ctx context.Context, queues []*queue, how parting) {
	if len(queues) == 0 {
		return
	}
	c := s.consumer
	for _, q := range queues {
		q.leaving = true
		q.stop()
		if how == setAside {
			c.setAwaited(topicOnBroker{q.Topic, q.Broker}, "the start of queue "+q.name())
		}
	}

	s.releases.Go(func() {
		for _, q := range queues {
			<-q.done
		}
		ctx := context.WithoutCancel(ctx)
		c.finish(ctx, queues, how.flushes())
		c.settle(ctx, s.broker, queues, how)

		keys := keysOf(queues)
		if s.broker.up.Load() {
			s.unlock(ctx, c.id, keys)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, key := range keys {
			delete(c.queues, key)
		}
	})
}

// settle is the last commit of queues whose assignments have ended. It remembers where they stood.
func (c *consumer) settle(ctx context.Context, b *broker, queues []*queue, how parting) {
	b.committing.Lock()
	defer b.committing.Unlock()
	if how.stores() && b.up.Load() {
		_ = c.commitLocked(ctx, b, queues) // what stays owed is logged below
	}

	for _, q := range queues {
		c.mu.Lock()
		unstored := q.dueLocked() - q.stored
		if q.claim != nil {
			unstored = 0 // the checkpoint has it
		}
		if q.superseded {
			unstored = 0
			delete(c.remembered, q.queueKey)
		} else {
			// A checkpoint has taken all that is written, so it is earlier only after a move, which it shows, or a loss.
			overridesEarlier := q.claim != nil || how.resumes() || how.stores() && q.written > q.stored
			c.remembered[q.queueKey] = position{offset: q.written, overridesEarlier: overridesEarlier, last: q.last}
		}
		q.superseded = true
		c.mu.Unlock()

		c.board.Set(q.Topic, q.commitSubject(), nil)
		if unstored > 0 {
			c.cfg.Logger.Warn("the broker has not stored an offset, so the queue's next owner may repeat messages", "topic", q.Topic, "partition", q.name(), "messages", unstored)
		}
	}
}

func keysOf(queues []*queue) []queueKey {
	keys := make([]queueKey, len(queues))
	for i, q := range queues {
		keys[i] = q.queueKey
	}
	return keys
}
