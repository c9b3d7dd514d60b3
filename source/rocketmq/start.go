package rocketmq

import (
	"context"
	"fmt"
	"maps"

	"chsink/source"
)

// position is where the group stands on a queue.
type position struct {
	offset int64
	// binding says that the offset holds against an earlier one that the broker has.
	binding bool
	last    landmark
}

// noteOriginals notes the queues to which start_from: latest applies: those of the first route, if the
// group is new to the topic. Any other queue without an offset has been added since, and none of it may be skipped.
func (c *consumer) noteOriginals(ctx context.Context, topic string, r route) error {
	if !c.topics[topic].Start.Latest {
		return nil
	}
	stored, err := askBrokers(ctx, r.brokers(), func(ctx context.Context, broker string) (map[queueKey]int64, error) {
		return c.offsets.load(ctx, r.queuesOn(topic, broker))
	})
	if err != nil {
		return fmt.Errorf("finding where to start: %w", err)
	}
	for _, offsets := range stored {
		if len(offsets) > 0 {
			return nil
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.originals[topic] = r
	return nil
}

// findStarts says where to read some of one broker's queues from, and stores what the broker does not have.
func (c *consumer) findStarts(ctx context.Context, keys []queueKey) (map[queueKey]position, error) {
	stored, err := c.offsets.load(ctx, keys)
	if err != nil {
		return nil, err
	}
	starts, err := askQueues(ctx, keys, func(ctx context.Context, key queueKey) (position, error) {
		offset, found := stored[key]
		return c.findStart(ctx, key, offset, found)
	})
	if err != nil {
		return nil, err
	}

	unstored := map[queueKey]int64{}
	for key, start := range starts {
		if offset, found := stored[key]; !found || offset != start.offset {
			unstored[key] = start.offset
		}
	}
	if len(unstored) > 0 {
		err = c.offsets.store(ctx, unstored)
	}
	if err != nil {
		maps.DeleteFunc(starts, func(key queueKey, _ position) bool {
			_, failed := unstored[key]
			return failed
		})
	}
	return starts, err
}

// findStart prefers what this instance remembers to start_from, so that a broker which has lost
// the group's offset causes neither a replay nor a gap.
func (c *consumer) findStart(ctx context.Context, key queueKey, stored int64, found bool) (position, error) {
	c.mu.Lock()
	remembered, isRemembered := c.remembered[key]
	isOriginal := key.ID < c.originals[key.Topic][key.Broker].reads
	c.mu.Unlock()

	switch {
	case found && remembered.binding && remembered.offset >= stored:
		return remembered, nil
	case found:
		return position{offset: stored}, nil
	case isRemembered:
		c.cfg.Logger.Warn("the broker has lost the group's offset; reading on from the last that is known", "topic", key.Topic, "partition", key.name(), "offset", remembered.offset)
		return remembered, nil
	}

	start := c.topics[key.Topic].Start
	start.Latest = start.Latest && isOriginal
	offset, err := c.locate(ctx, key, start)
	return position{offset: offset}, err
}

// locate finds the offset that a start stands for.
func (c *consumer) locate(ctx context.Context, key queueKey, start source.Start) (int64, error) {
	switch {
	case start.Latest:
		return c.cluster.offset(ctx, requestMaxOffset, key)
	case start.Time.IsZero():
		return c.cluster.offset(ctx, requestMinOffset, key)
	}
	return c.firstStoredFrom(ctx, key, start.Time.UnixMilli())
}
