package rocketmq

import (
	"context"
	"fmt"

	"chsink/source"
)

// toolsGroup exists on every broker. A pull in it cannot take the one notice of an
// offset reset that is meant for the real group.
const toolsGroup = "TOOLS_CONSUMER"

// landmark tells a message from any other that may come to have its offset. The zero landmark is none.
type landmark struct {
	offset int64
	// stored is when the broker stored the message, in milliseconds. Its slaves have the same time.
	stored int64
}

func (l landmark) exists() bool { return l != landmark{} }

// note is the landmark as a checkpoint stores it.
func (l landmark) note() string {
	if !l.exists() {
		return ""
	}
	return fmt.Sprintf("%d@%d", l.offset, l.stored)
}

func landmarkOf(note string) (l landmark) {
	if _, err := fmt.Sscanf(note, "%d@%d", &l.offset, &l.stored); err != nil {
		return landmark{}
	}
	return l
}

// peek looks at the message at an offset, whatever the topic's filter. It finds none if that is deleted or yet to come.
func (c *consumer) peek(ctx context.Context, key queueKey, offset int64) (landmark, error) {
	found, err := c.peekAs(ctx, toolsGroup, key, offset)
	if isRefusal(err) {
		return c.peekAs(ctx, c.cfg.Group, key, offset)
	}
	return found, err
}

// landmarkBefore returns the message before an offset, if that can be had.
func (c *consumer) landmarkBefore(ctx context.Context, key queueKey, offset int64) landmark {
	if offset == 0 {
		return landmark{}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := c.peekAs(ctx, toolsGroup, key, offset-1) // the queue may be another member's
	if err != nil || found.offset != offset-1 {
		return landmark{}
	}
	return found
}

func (c *consumer) peekAs(ctx context.Context, group string, key queueKey, offset int64) (landmark, error) {
	r := &reading{consumer: c, queueKey: key, group: group, topic: newSubscription(source.Topic{Name: key.Topic}), next: offset, stop: offset + 1}
	p, err := r.pull(ctx, 0)
	switch {
	case err != nil:
		return landmark{}, err
	case p.reset():
		c.obeyReset(key, p.next)
		return landmark{}, fmt.Errorf("an operator has just reset the offset of %v", key)
	case len(p.Body) == 0:
		return landmark{}, nil
	}
	rec, _, err := parseRecord(p.Body)
	return landmark{rec.offset, rec.stored}, r.malformed(err)
}

// firstStoredFrom finds the first message that was stored at a time or later, or else the queue's
// end. The broker's own search will not do: in 4.x it finds the nearest message, which may be an
// earlier one, or any of those that share a millisecond.
func (c *consumer) firstStoredFrom(ctx context.Context, key queueKey, millis int64) (int64, error) {
	low, high, err := c.cluster.bounds(ctx, key)
	if err != nil {
		return 0, err
	}
	for low < high {
		middle := low + (high-low)/2
		found, err := c.peek(ctx, key, middle)
		if err != nil {
			return 0, err
		}
		if found.exists() && found.stored >= millis {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}
