package rocketmq

import (
	"context"
	"time"

	"chsink/source"
	"chsink/source/internal/pace"
	"chsink/source/internal/problems"
)

func (c *consumer) Seek(ctx context.Context, assignments []*source.Assignment, to source.Target) (positions []source.Position, err error) {
	queues, err := c.closeBatches(ctx, assignments)
	if err != nil {
		return nil, err
	}
	for _, q := range queues {
		offset, err := c.locateTarget(ctx, q.queueKey, to)
		if err != nil {
			return nil, err
		}
		positions = append(positions, source.Position(offset))
	}
	if err := c.moveAll(assignments, positions); err != nil {
		return nil, err
	}

	for i := 0; i < len(queues); {
		c.mu.Lock()
		now, held := queues[i].assignment, c.queues[queues[i].queueKey] == queues[i]
		c.mu.Unlock()
		switch {
		case now != assignments[i]:
			i++
		case !held:
			return nil, source.ErrRevoked
		case !pace.Wait(ctx, 20*time.Millisecond):
			return nil, ctx.Err()
		}
	}
	return positions, nil
}

// closeBatches returns the assignments' queues. It first flushes those that need intents, which cannot be stored after a move.
func (c *consumer) closeBatches(ctx context.Context, assignments []*source.Assignment) ([]*queue, error) {
	c.revoking.Lock()
	defer c.revoking.Unlock()

	var queues []*queue
	var exact []*source.Assignment
	c.mu.Lock()
	for _, a := range assignments {
		q := c.assigned[a]
		if q == nil {
			break
		}
		queues = append(queues, q)
		if c.needsIntentsLocked(q) {
			exact = append(exact, a)
		}
	}
	c.mu.Unlock()
	if len(queues) < len(assignments) {
		return nil, source.ErrRevoked
	}

	c.flush(ctx, exact)
	return queues, nil
}

// moveAll moves all of the assignments' queues, or none.
func (c *consumer) moveAll(assignments []*source.Assignment, positions []source.Position) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range assignments {
		switch q := c.assigned[a]; {
		case q == nil || c.queues[q.queueKey] != q:
			return source.ErrRevoked
		case q.batchOpen:
			return problems.OpenBatch(q.String())
		}
	}

	for i, a := range assignments {
		c.assigned[a].moveLocked(int64(positions[i]))
	}
	return nil
}

func (c *consumer) locateTarget(ctx context.Context, key queueKey, to source.Target) (int64, error) {
	if to.Offset == nil {
		return c.locate(ctx, key, to.Start)
	}
	first, end, err := c.cluster.bounds(ctx, key)
	return min(max(*to.Offset, first), end), err
}
