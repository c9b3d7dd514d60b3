package rocketmq

import (
	"context"
	"time"

	"chsink/source"
	"chsink/source/internal/pace"
	"chsink/source/internal/problems"
)

func (c *consumer) Seek(ctx context.Context, assignments []*source.Assignment, to source.Target) (positions []source.Position, err error) {
	var queues []*queue
	for _, a := range assignments {
		c.mu.Lock()
		q := c.assigned[a]
		batchOpen := q != nil && q.batchOpen
		c.mu.Unlock()
		if q == nil {
			return nil, source.ErrRevoked
		}
		if batchOpen {
			return nil, problems.OpenBatch(q.queueKey.String())
		}

		offset, err := c.locateTarget(ctx, q.queueKey, to)
		if err != nil {
			return nil, err
		}
		queues = append(queues, q)
		positions = append(positions, source.Position(offset))
	}

	for i, q := range queues {
		c.move(q.queueKey, int64(positions[i]))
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

func (c *consumer) locateTarget(ctx context.Context, key queueKey, to source.Target) (int64, error) {
	if to.Offset == nil {
		return c.locate(ctx, key, to.Start)
	}
	first, end, err := c.cluster.bounds(ctx, key)
	return min(max(*to.Offset, first), end), err
}
