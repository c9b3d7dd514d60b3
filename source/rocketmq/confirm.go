package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"chsink/source"
)

// A batch has the queues of several brokers, and the next batch waits for its confirmation. So
// while any other broker is up, Confirm does not fail or wait long for one that is not. It leaves
// that broker's offsets owed: the queues are reported and not pulled, and the broker's session
// stores the offsets when it can. An offset that is never stored costs repeats, and loses nothing.

func (c *consumer) Confirm(ctx context.Context, marks []source.Mark) error {
	if err := c.confirmInCheckpoints(ctx, marks); err != nil {
		return err
	}
	byBroker, err := c.noteWritten(marks)
	if err != nil {
		return err
	}

	results := map[*broker]chan error{}
	for b, queues := range byBroker {
		result := make(chan error, 1)
		results[b] = result
		go func() { result <- c.commitUnlessAway(context.WithoutCancel(ctx), b, queues) }()
	}

	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for b, result := range results {
		err = errors.Join(err, c.awaitCommit(ctx, patient.Done(), b, result))
	}
	return err
}

// noteWritten moves the queues' written positions, if all are still held.
func (c *consumer) noteWritten(marks []source.Mark) (map[*broker][]*queue, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, mark := range marks {
		if c.assigned[mark.Assignment] == nil {
			return nil, source.ErrRevoked
		}
	}

	byBroker := map[*broker][]*queue{}
	for _, mark := range marks {
		q := c.assigned[mark.Assignment]
		q.written = int64(mark.Position)
		q.batchOpen = false
		byBroker[q.broker] = append(byBroker[q.broker], q)
	}
	return byBroker, nil
}

// mayOwe reports whether the broker's offsets may be stored later than Confirm returns.
func (c *consumer) mayOwe(b *broker) bool { return !c.broadcasting() && c.othersAreUp(b) }

// awaitCommit returns the error of one broker's commit, unless its offsets may stay owed.
func (c *consumer) awaitCommit(ctx context.Context, overdue <-chan struct{}, b *broker, result <-chan error) error {
	for {
		select {
		case err := <-result:
			if c.mayOwe(b) {
				return nil
			}
			return err
		case <-overdue:
			if c.mayOwe(b) {
				return ctx.Err()
			}
			overdue = nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// commitUnlessAway does not try a broker that is known to be away, unless there is no other.
func (c *consumer) commitUnlessAway(ctx context.Context, b *broker, queues []*queue) error {
	isSkipped := func() bool { return !b.up.Load() && c.mayOwe(b) }
	if !isSkipped() {
		b.committing.Lock()
		defer b.committing.Unlock()
		if !isSkipped() { // the commit before this one may have found out
			return c.commitLocked(ctx, b, queues)
		}
	}
	return fmt.Errorf("broker %s is away", b.name)
}

// commit stores the offsets that are owed on some of a broker's queues.
func (c *consumer) commit(ctx context.Context, b *broker, queues []*queue) error {
	b.committing.Lock()
	defer b.committing.Unlock()
	return c.commitLocked(ctx, b, queues)
}

// dueOffset is a queue's offset to store, and what is needed to check it.
type dueOffset struct {
	offset     int64
	last       landmark
	lastSeenOn connectionID
}

func (c *consumer) commitLocked(ctx context.Context, b *broker, queues []*queue) error {
	due := map[queueKey]dueOffset{}
	c.mu.Lock()
	for _, q := range queues {
		if !q.owesLocked() {
			continue
		}
		if q.storeAgain {
			q.lastSeenOn = connectionID{}
		}
		due[q.queueKey] = dueOffset{q.dueLocked(), q.last, q.lastSeenOn}
		q.storeAgain = false
	}
	c.mu.Unlock()
	if len(due) == 0 {
		return nil
	}

	offsets, err := askQueues(ctx, slices.Collect(maps.Keys(due)), func(ctx context.Context, key queueKey) (int64, error) {
		return c.storable(ctx, key, due[key])
	})
	if err == nil {
		err = c.offsets.store(ctx, offsets)
	}
	if err != nil && !isRefusal(err) && !c.broadcasting() {
		b.up.Store(false)
		b.wake.send()
	}

	for _, q := range queues {
		sent, wasDue := due[q.queueKey]
		if !wasDue {
			continue
		}
		c.board.Set(q.Topic, q.commitSubject(), err)
		c.mu.Lock()
		q.commitFailed = err != nil
		if err == nil {
			q.stored = sent.offset
		}
		c.mu.Unlock()
	}
	return err
}

// storable returns the offset, or the cut if the server that would take it has one before it.
func (c *consumer) storable(ctx context.Context, key queueKey, due dueOffset) (int64, error) {
	if c.broadcasting() || !due.last.exists() {
		return due.offset, nil
	}
	server, err := c.cluster.server(key.Broker)
	if err != nil || server.connection() == due.lastSeenOn {
		return due.offset, err
	}

	offset, err := c.checkedOffset(ctx, key, due.offset, due.last)
	if err != nil {
		return 0, fmt.Errorf("checking the log before a commit: %w", err)
	}
	if offset < due.offset {
		c.cfg.Logger.Warn("the broker lacks the last messages that were read, so the offset that it gets is that of the first it lacks",
			"topic", key.Topic, "partition", key.name(), "offset", offset, "messages", due.offset-offset)
	}
	return offset, nil
}
