package rocketmq

import (
	"context"
	"fmt"
	"math"
	"time"

	"chsink/internal/remoting"
	"chsink/source"
	"chsink/source/internal/pace"
)

// lagEvery is how often a queue that may not be read looks at its end.
const lagEvery = time.Second

// read delivers one assignment's messages until ctx ends.
func (c *consumer) read(ctx context.Context, q *queue, a *source.Assignment) {
	c.mu.Lock()
	last, from := q.last, q.readFrom
	c.mu.Unlock()
	r := &reading{
		consumer: c, queueKey: q.queueKey, group: c.cfg.Group, topic: c.topics[q.Topic], partition: a.Partition, assignment: a,
		receiver: c.receiver, next: from, stop: math.MaxInt64, last: last,
	}
	r.emit = func(chunk *source.Chunk) bool {
		r.noteLast(q)
		c.receiver.Deliver(chunk)
		room, _ := c.receiver.Room(q.Topic)
		return room && ctx.Err() == nil
	}

	if a.Reset != "" {
		r.awaitReset(ctx, q)
	}
	for ctx.Err() == nil {
		if !q.broker.up.Load() { // which its session reports
			r.distrust(q)
			pace.Wait(ctx, retryPause/5)
			continue
		}

		err := r.step(ctx, q)
		c.board.Set(q.Topic, q.name(), err)
		if err != nil && ctx.Err() == nil {
			r.distrust(q)
			pace.Wait(ctx, retryPause)
		}
	}
}

// awaitReset returns when the receiver has agreed to the start that stands in for a lost offset, or ctx has ended.
func (r *reading) awaitReset(ctx context.Context, q *queue) {
	c := r.consumer
	for !c.receiver.Lost(r.assignment, source.Gone, r.assignment.Start) {
		for room := false; !room; room, _ = c.receiver.Room(q.Topic) {
			if err := r.watchEnd(ctx, q); err != nil {
				q.doubtEnd()
			}
			if !pace.Wait(ctx, retryPause) {
				return
			}
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	q.superseded = q.moveTo != nil
	q.broker.wake.send()
}

// noteLast passes the landmark on to those who store the queue's offset.
func (r *reading) noteLast(q *queue) {
	r.consumer.mu.Lock()
	defer r.consumer.mu.Unlock()
	q.last = r.last
	q.lastSeenOn = r.trusted
}

// distrust notes that the next answer may come from another log.
func (r *reading) distrust(q *queue) {
	r.trusted = connectionID{}
	q.doubtEnd()
}

// step makes the pull that suits the queue, or none if it may not be read.
func (r *reading) step(ctx context.Context, q *queue) error {
	r.consumer.mu.Lock()
	commitFailed := q.commitFailed
	r.consumer.mu.Unlock()
	room, changed := r.consumer.receiver.Room(q.Topic)
	end := q.end.Load()

	switch {
	case !room || commitFailed:
		if err := r.watchEnd(ctx, q); err != nil {
			return err
		}
		if err := r.watchCut(ctx, q); err != nil {
			return err
		}
		pace.WaitFor(ctx, changed, lagEvery)
		return nil
	case r.next < end.offset || end.seen.IsZero():
		return r.catchUp(ctx, q)
	}
	return r.poll(ctx, q)
}

// watchEnd keeps the lag rising while nothing is pulled.
func (r *reading) watchEnd(ctx context.Context, q *queue) error {
	if time.Since(q.end.Load().seen) < lagEvery {
		return nil
	}
	end, err := r.consumer.cluster.offset(ctx, requestMaxOffset, q.queueKey)
	if err == nil {
		q.seeEnd(end)
	}
	return err
}

// watchCut deals with an offset past the end while nothing is pulled, before the log grows over it.
func (r *reading) watchCut(ctx context.Context, q *queue) error {
	if r.refused != nil || q.end.Load().offset >= r.next {
		r.holdAtCut(q)
		return nil
	}
	p, err := r.pull(ctx, 0)
	if err == nil {
		_, err = r.follow(ctx, q, &p)
	}
	return err
}

// poll waits at the end of the queue. It holds no slot meanwhile, or idle queues
// would take them all; a reply for which there is then no memory is pulled again.
func (r *reading) poll(ctx context.Context, q *queue) error {
	p, err := r.pull(ctx, longPoll)
	if err != nil {
		return err
	}
	if len(p.Body) > 0 {
		q.seeEnd(max(p.end, p.next))
		if room, _ := r.consumer.receiver.Room(q.Topic); !room {
			return nil
		}
		select {
		case r.consumer.slots <- struct{}{}:
			defer func() { <-r.consumer.slots }()
		default:
			return nil
		}
	}
	defer r.flush()
	_, err = r.accept(ctx, q, &p)
	return err
}

// catchUp pulls until a chunk is full or the end is reached.
func (r *reading) catchUp(ctx context.Context, q *queue) error {
	select {
	case r.consumer.slots <- struct{}{}:
		defer func() { <-r.consumer.slots }()
	case q.broker.slot <- struct{}{}:
		defer func() { <-q.broker.slot }()
	case <-ctx.Done():
		return nil
	}
	if room, _ := r.consumer.receiver.Room(q.Topic); !room || !q.broker.up.Load() {
		return nil
	}
	defer r.flush()
	// Replies without messages fill no chunk, so their number is bounded too.
	for range 64 {
		p, err := r.pull(ctx, 0)
		if err != nil {
			return err
		}
		if more, err := r.accept(ctx, q, &p); !more || r.next >= p.end {
			return err
		}
	}
	return nil
}

// accept acts on a reply, and says whether to pull again at once.
func (r *reading) accept(ctx context.Context, q *queue, p *pulled) (more bool, err error) {
	from := r.next
	if continues, err := r.follow(ctx, q, p); !continues {
		return false, err
	}

	if more, err = r.take(p); more && r.next == from {
		if p.end > from && p.Code != remoting.NoMessage {
			return false, fmt.Errorf("%v offers nothing at offset %d: %s", q.queueKey, from, p.Remark)
		}
		pace.Wait(ctx, 20*time.Millisecond) // a broker may be set not to hold polls
		return false, nil
	}
	return more, err
}

// follow reports whether a reply continues what has been read. If it does not, follow obeys the
// operator who has moved the offset, or asks the receiver whether to go where the log leads.
func (r *reading) follow(ctx context.Context, q *queue, p *pulled) (continues bool, err error) {
	from := r.next
	switch {
	case p.reset():
		if p.next != from || from != int64(r.assignment.Start) { // else it was reset before the start
			r.consumer.obeyReset(q.queueKey, p.next)
		}
		return false, nil
	case p.slaveLacks(from):
		return false, fmt.Errorf("offset %d of %v: %w", from, q.queueKey, errSlaveLacks)
	}
	q.seeEnd(p.end)

	to, err := r.findCut(ctx, p)
	if err != nil {
		return false, err
	}
	if to == from {
		r.trusted = p.connection
		r.noteLast(q)
		if !p.deleted(from) {
			return true, nil
		}
		to = p.next
	}

	if !r.consumer.receiver.Lost(r.assignment, source.Position(from), source.Position(to)) {
		if to < from {
			r.refused = &refusedCut{to}
			r.holdAtCut(q)
		}
		return false, nil // the receiver gives no more room
	}
	r.skipTo(to)
	if to < from {
		r.consumer.moveToCut(q, to)
	}
	return false, nil
}
