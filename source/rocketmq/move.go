package rocketmq

import (
	"context"

	"chsink/internal/checkpoint"
	"chsink/source"
	"chsink/source/internal/pace"
)

// move is another offset to read on from. It ends a queue's assignment, and begins another.
type move struct {
	offset int64
	// isCut says that the log ends there. Nobody has asked to pass over the messages before it.
	isCut bool
}

// move has a queue read on from an offset that someone has chosen, if it is ours.
func (c *consumer) move(key queueKey, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q := c.queues[key]; q != nil {
		q.moveTo = &move{offset: offset}
		q.superseded = true
		q.interrupt()
	}
}

// moveToCut has a queue go back to where its log was cut. No later offset is stored from now on.
func (c *consumer) moveToCut(q *queue, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q.moveTo == nil {
		q.moveTo = &move{offset: offset, isCut: true}
		q.limit = offset
		q.interrupt()
		q.broker.wake.send()
	}
}

// restart stores a moved offset, and begins again there. It returns with the old assignment only when ctx has ended.
func (c *consumer) restart(ctx context.Context, q *queue, to *move) {
	if to.isCut && !c.writeUpToCut(ctx, q, to.offset) {
		<-ctx.Done()
		return
	}

	start := beginning{offset: to.offset}
	for {
		var err error
		start.claim, err = c.storeMove(context.WithoutCancel(ctx), q, to.offset)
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
	start.last = c.landmarkBefore(ctx, q.queueKey, to.offset)
	c.mu.Lock()
	q.moving = true
	needsIntents := q.batchOpen || c.topics[q.Topic].ExactlyOnce // which would undo the move
	c.mu.Unlock()
	c.finish(ctx, []*queue{q}, !needsIntents && !to.isCut)
	c.begin(q, start)
}

// writeUpToCut flushes a queue, and reports whether all before the cut is written. If it is not, the
// queue is given up, so that its next owner reads those messages again.
func (c *consumer) writeUpToCut(ctx context.Context, q *queue, cut int64) bool {
	c.flush(ctx, c.assignmentsOf([]*queue{q}))

	c.mu.Lock()
	defer c.mu.Unlock()
	if q.written < cut {
		q.mustYield = true
		q.broker.wake.send()
		return false
	}
	q.superseded = true
	return true
}

// storeMove stores an offset, and erases the queue's intent. It returns the new claim of a queue that has a checkpoint.
func (c *consumer) storeMove(ctx context.Context, q *queue, offset int64) (*checkpoint.Claim, error) {
	q.broker.committing.Lock() // behind any commit that set out before the move
	defer q.broker.committing.Unlock()

	offsets := map[queueKey]int64{q.queueKey: offset}
	if c.broadcasting() {
		return nil, c.file.record("", offsets)
	}
	if c.keeperOf(q.queueKey) == nil {
		return nil, c.offsets.store(ctx, offsets)
	}

	claims, err := c.claim(ctx, []queueKey{q.queueKey}, func(_ queueKey, entry *checkpoint.Entry) { entry.MoveTo(source.Position(offset)) })
	if err != nil {
		return nil, err
	}
	return claims[0], c.offsets.store(ctx, offsets)
}
