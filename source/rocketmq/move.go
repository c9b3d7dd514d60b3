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
		q.moveLocked(offset)
	}
}

func (q *queue) moveLocked(offset int64) {
	q.moveTo = &move{offset: offset}
	q.superseded = true
	q.interrupt()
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

	var start beginning
	for {
		var err error
		start = beginning{offset: to.offset, last: c.landmarkBefore(ctx, q.queueKey, to.offset)}
		start, err = c.storeMove(context.WithoutCancel(ctx), q, start, to.isCut)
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
	c.mu.Lock()
	q.moving = true
	c.mu.Unlock()
	c.finish(ctx, []*queue{q}, !to.isCut)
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

// storeMove stores a start, which erases the queue's intent. It returns the start that holds.
func (c *consumer) storeMove(ctx context.Context, q *queue, start beginning, isCut bool) (beginning, error) {
	q.broker.committing.Lock() // behind any commit that set out before the move
	defer q.broker.committing.Unlock()
	if c.broadcasting() {
		return start, c.file.record("", map[queueKey]int64{q.queueKey: start.offset})
	}

	if c.keeperOf(q.queueKey) != nil {
		claim, err := c.claimMoved(ctx, q, start, isCut)
		if err != nil {
			return start, err
		}
		start = c.beginningOf(ctx, q.queueKey, claim, start)
	}
	return start, c.offsets.store(ctx, map[queueKey]int64{q.queueKey: start.offset})
}

// claimMoved claims a queue anew, at a start. A cut moves no entry that has a later landmark than
// the last message that was read here: another member has then had the queue, and knows better.
func (c *consumer) claimMoved(ctx context.Context, q *queue, start beginning, isCut bool) (*checkpoint.Claim, error) {
	c.mu.Lock()
	last := q.last
	c.mu.Unlock()

	claims, err := c.claim(ctx, []queueKey{q.queueKey}, func(_ queueKey, entry *checkpoint.Entry) {
		if !isCut || landmarkOf(entry.Note).stored <= last.stored {
			entry.MoveTo(source.Position(start.offset))
			entry.Note = start.last.note()
		}
	})
	if err != nil {
		return nil, err
	}
	return claims[0], nil
}
