package rocketmq

import (
	"context"
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"chsink/internal/checkpoint"
	"chsink/internal/remoting"
	"chsink/source"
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
	// readFrom is the assignment's start, or the end of the batch that the receiver replays.
	readFrom int64
	// claim is nil unless the queue has a checkpoint.
	claim *checkpoint.Claim
	// batchOpen says that the receiver is at work on an intent.
	batchOpen bool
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
	// mustYield says that nothing more can be stored under the assignment, so the queue must be taken anew.
	mustYield bool
	// moving is set between the two assignments of a move.
	moving    bool
	moveTo    *move // nil if none is due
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
	a := &source.Assignment{Partition: q.partition(), Start: source.Position(start.offset), Intent: start.intent, IntentStore: q.Broker, Reset: start.reset}
	c.prepare(q, a, start) // first, as a replay may record its intent before Assigned returns
	readFrom := c.receiver.Assigned(a)

	c.mu.Lock()
	defer c.mu.Unlock()
	q.readFrom = int64(readFrom)
	q.batchOpen = q.batchOpen && readFrom > a.Start
	q.moving = false
	q.assignment = a
}

// prepare has the queue take what is stored under a new assignment.
func (c *consumer) prepare(q *queue, a *source.Assignment, start beginning) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.assigned[a] = q
	q.claim = start.claim
	q.batchOpen = start.intent != ""
	q.last = start.last
	q.lastSeenOn = connectionID{}
	q.written = start.offset
	q.stored = start.offset
	q.limit = math.MaxInt64
	q.storeAgain = start.unstored
	q.commitFailed = false
	q.superseded = q.moveTo != nil || start.unstored && start.reset != ""
}

// finish ends the queues' assignments. Nothing reads them any more.
func (c *consumer) finish(ctx context.Context, queues []*queue, flush bool) {
	assignments := c.assignmentsOf(queues)
	if flush {
		c.flush(ctx, assignments)
	}

	c.revoking.RLock()
	defer c.revoking.RUnlock()
	c.mu.Lock()
	for _, a := range assignments {
		delete(c.assigned, a)
	}
	c.mu.Unlock()
	c.receiver.Revoked(assignments)
}

func (c *consumer) assignmentsOf(queues []*queue) (assignments []*source.Assignment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range queues {
		assignments = append(assignments, q.assignment)
	}
	return assignments
}

// flush stops waiting for the queues with claims once one of those has ended. Their next owner replays what is left.
func (c *consumer) flush(ctx context.Context, assignments []*source.Assignment) {
	var plain, claimed []*source.Assignment
	var claims []*checkpoint.Claim
	c.mu.Lock()
	for _, a := range assignments {
		switch q := c.assigned[a]; {
		case q.superseded && c.needsIntentsLocked(q): // which would undo the move
		case q.claim == nil:
			plain = append(plain, a)
		default:
			claimed = append(claimed, a)
			claims = append(claims, q.claim)
		}
	}
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	if len(plain) > 0 {
		c.receiver.Flush(ctx, plain)
	}
	if len(claimed) > 0 {
		held, cancel := checkpoint.WhileHeld(ctx, claims...)
		defer cancel()
		c.receiver.Flush(held, claimed)
	}
}

// needsIntentsLocked reports whether the queue's rows can be written only under an intent.
func (c *consumer) needsIntentsLocked(q *queue) bool {
	return q.batchOpen || c.topics[q.Topic].ExactlyOnce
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
		q.moveTo = nil
		c.mu.Unlock()
		switch {
		case target != nil:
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
