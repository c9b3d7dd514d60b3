package rocketmq

import (
	"context"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// offsetGone is the reason for a reset.
const offsetGone = "the broker no longer has the group's offset"

// position is where the group stood on a queue when this instance last knew.
type position struct {
	offset int64
	// overridesEarlier says that the offset holds against an earlier one that the broker has.
	overridesEarlier bool
	last             landmark
}

// beginning is how an assignment starts.
type beginning struct {
	offset int64
	last   landmark
	// reset, unless empty, says why the group's offset is gone.
	reset string
	// unstored says that the broker does not have this offset.
	unstored bool
	// intent is that of a batch which is open at the offset, and claim is nil unless the queue has a checkpoint.
	intent string
	claim  *checkpoint.Claim
}

func (c *consumer) recall(key queueKey) (position, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	remembered, isRemembered := c.remembered[key]
	return remembered, isRemembered
}

// findStarts says where to read some of one broker's queues from. It leaves out those that have no
// offset and are not known to have lost one.
func (c *consumer) findStarts(ctx context.Context, keys []queueKey, lost map[queueKey]int64) (map[queueKey]beginning, error) {
	stored, err := c.offsets.load(ctx, keys)
	if err != nil {
		return nil, err
	}

	var known []queueKey
	for _, key := range keys {
		_, found := stored[key]
		_, isRemembered := c.recall(key)
		_, isLost := lost[key]
		if found || isRemembered || isLost {
			known = append(known, key)
		}
	}
	return askQueues(ctx, known, func(ctx context.Context, key queueKey) (beginning, error) {
		remembered, isRemembered := c.recall(key)
		if offset, found := stored[key]; found {
			return c.resume(ctx, key, offset, remembered)
		}
		if isRemembered {
			return c.replaceOffset(ctx, key, remembered)
		}
		// It stays unstored until the receiver agrees, so that the next owner asks again.
		return beginning{offset: lost[key], reset: "the group has offsets on the broker's other queues and has lost this one", unstored: true}, nil
	})
}

// resume begins at the stored offset. A remembered landmark that the log lacks is kept, so that reading finds the cut.
func (c *consumer) resume(ctx context.Context, key queueKey, stored int64, remembered position) (beginning, error) {
	if !remembered.last.exists() {
		return beginning{offset: stored, last: c.landmarkBefore(ctx, key, stored)}, nil
	}
	if remembered.offset == stored || remembered.overridesEarlier && remembered.offset > stored {
		return beginning{offset: remembered.offset, last: remembered.last, unstored: remembered.offset != stored}, nil
	}

	to, err := c.checkedOffset(ctx, key, stored, remembered.last)
	if err != nil || to < stored {
		return beginning{offset: stored, last: remembered.last}, err
	}
	return beginning{offset: stored, last: c.landmarkBefore(ctx, key, stored)}, nil
}

// replaceOffset begins where the broker has lost an offset that this instance has seen. The log may be
// another, so that offset counts only as far as a landmark bears it out. The result is stored before the
// receiver is asked: the next process would take the queue for a new one, and might skip to its end.
func (c *consumer) replaceOffset(ctx context.Context, key queueKey, remembered position) (beginning, error) {
	var offset int64
	var err error
	if remembered.last.exists() {
		offset, err = c.checkedOffset(ctx, key, remembered.offset, remembered.last)
	} else {
		offset, err = c.locate(ctx, key, source.Start{})
	}
	if err != nil {
		return beginning{}, err
	}

	start := beginning{offset: offset, last: c.landmarkBefore(ctx, key, offset), reset: offsetGone}
	return start, c.offsets.store(context.WithoutCancel(ctx), map[queueKey]int64{key: offset})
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
