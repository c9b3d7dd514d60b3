package rocketmq

import (
	"context"
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"chsink/internal/remoting"
	"chsink/source"
	"chsink/source/internal/pace"
)

const (
	// flushLimit bounds the wait for a queue's rows. It is below the minute for which
	// a broker keeps a lock.
	flushLimit = 45 * time.Second
	retryPause = 500 * time.Millisecond
)

// queue is one that this instance reads. A move of its offset ends its assignment
// and begins another.
type queue struct {
	queueKey
	broker *broker
	stop   context.CancelFunc
	done   chan struct{}
	// end has the offset -1 until the broker has told it.
	end atomic.Pointer[queueEnd]

	// These belong to the goroutine of the broker's session.
	locked, leaving bool

	// These are guarded by the consumer's mutex.
	assignment *source.Assignment
	// last is the last message that was read, and lastSeenOn the connection on which the log is known to have it.
	last       landmark
	lastSeenOn connectionID
	// written is the position that has been confirmed to us, and stored the one that the broker has taken,
	// as far as its log leads there.
	written, stored int64
	// limit is the most that may be stored. It is that of a cut which the receiver has refused.
	limit int64
	// storeAgain says that the broker may not have the stored position.
	storeAgain bool
	// commitFailed stops the pulls, so that what a crash would repeat does not grow.
	commitFailed bool
	// superseded says that the group has been moved, or the queue released, which no commit may undo.
	// It is also set while an unstored start waits for the receiver to agree to it.
	superseded bool
	// blocksBatch says that a batch needs messages of the queue which cannot be had now.
	blocksBatch bool
	// moving is set between the two assignments of a move.
	moving    bool
	moveTo    int64 // negative if no move is due
	interrupt context.CancelFunc
}

// owesLocked reports whether the queue has an offset to store.
func (q *queue) owesLocked() bool {
	return !q.superseded && (q.dueLocked() != q.stored || q.storeAgain || q.commitFailed)
}

// dueLocked is the offset to store.
func (q *queue) dueLocked() int64 { return min(q.written, q.limit) }

// commitSubject is what a failed commit is reported under.
func (q *queue) commitSubject() string { return "offset of " + q.name() }

// begin starts an assignment.
func (c *consumer) begin(q *queue, start beginning) {
	a := &source.Assignment{Partition: q.partition(), Start: source.Position(start.offset), Reset: start.reset}
	c.receiver.Assigned(a)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.assigned[a] = q
	q.assignment = a
	q.last = start.last
	q.lastSeenOn = connectionID{}
	q.written = start.offset
	q.stored = start.offset
	q.limit = math.MaxInt64
	q.storeAgain = start.unstored
	q.commitFailed = false
	q.moving = false
	q.superseded = q.moveTo >= 0 || start.unstored && start.reset != ""
}

// finish ends the queues' assignments. Nothing reads them any more.
func (c *consumer) finish(ctx context.Context, queues []*queue, flush bool) {
	var assignments []*source.Assignment
	c.mu.Lock()
	for _, q := range queues {
		assignments = append(assignments, q.assignment)
	}
	c.mu.Unlock()

	if flush {
		flushing, cancel := context.WithTimeout(ctx, flushLimit)
		defer cancel()
		c.receiver.Flush(flushing, assignments)
	}

	c.mu.Lock()
	for _, a := range assignments {
		delete(c.assigned, a)
	}
	c.mu.Unlock()
	c.receiver.Revoked(assignments)
}

// move has a queue read on from another offset, if it is ours.
func (c *consumer) move(key queueKey, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q := c.queues[key]; q != nil {
		q.moveTo = offset
		q.superseded = true
		q.interrupt()
	}
}

// notice handles a broker's own request.
func (c *consumer) notice(request remoting.Command) {
	switch request.Code {
	case noticeMembers:
		c.wakeSessions()
	case noticeReset:
		// The body is a map whose keys are objects, which is not JSON.
		for _, match := range regexp.MustCompile(`(\{[^{}]*\}):(\d{1,18})`).FindAllSubmatch(request.Body, -1) {
			var key queueKey
			if offset, _ := strconv.ParseInt(string(match[2]), 10, 64); json.Unmarshal(match[1], &key) == nil {
				c.obeyReset(key, offset)
			}
		}
	}
}

func (c *consumer) obeyReset(key queueKey, offset int64) {
	c.cfg.Logger.Info("an operator has reset the offset", "topic", key.Topic, "partition", key.name(), "offset", offset)
	c.move(key, offset)
}

// serve reads a queue until ctx ends.
func (c *consumer) serve(ctx context.Context, q *queue) {
	defer close(q.done)
	defer c.board.Set(q.Topic, q.name(), nil)
	for {
		reading, interrupt := context.WithCancel(ctx)
		c.mu.Lock()
		a, target := q.assignment, q.moveTo
		q.interrupt = interrupt
		q.moveTo = -1
		c.mu.Unlock()
		switch {
		case target >= 0:
			c.restart(ctx, q, target)
		case ctx.Err() == nil:
			c.read(reading, q, a)
		default:
			interrupt()
			return
		}
		interrupt()
	}
}

// restart stores a moved offset, writes what was read before, and begins again there.
func (c *consumer) restart(ctx context.Context, q *queue, offset int64) {
	for {
		q.broker.committing.Lock() // behind any commit that set out before the move
		err := c.offsets.store(context.WithoutCancel(ctx), map[queueKey]int64{q.queueKey: offset})
		q.broker.committing.Unlock()
		c.board.Set(q.Topic, q.name(), err)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			break
		}
		pace.Wait(ctx, retryPause)
	}

	c.board.Set(q.Topic, q.commitSubject(), nil)
	start := beginning{offset: offset, last: c.landmarkBefore(ctx, q.queueKey, offset)}
	c.mu.Lock()
	q.moving = true
	c.mu.Unlock()
	c.finish(ctx, []*queue{q}, true)
	c.begin(q, start)
}
