package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"chsink/internal/remoting"
	"chsink/source"
)

func (c *consumer) Check(ctx context.Context, topic string) (int, error) {
	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil {
		return 0, err
	}

	var checks errgroup.Group
	for broker, entry := range r {
		if entry.reads > 0 {
			checks.Go(func() error { return c.checkBroker(ctx, topic, broker) })
		}
	}
	if err := checks.Wait(); err != nil {
		return 0, err
	}

	queues := r.queues(topic)
	if len(queues) == 0 {
		return 0, fmt.Errorf("topic %s has no readable queue; check its perm", topic)
	}
	return len(queues), nil
}

func (c *consumer) checkBroker(ctx context.Context, topic, broker string) error {
	// Reading the offset takes the same permissions as pulling.
	if _, err := c.groupOffsets.ask(ctx, queueKey{topic, broker, 0}); err != nil {
		return err
	}
	s := c.topics[topic]
	if s == nil || s.SQL92 == "" {
		return nil
	}

	body, _ := json.Marshal(struct { // plain values cannot fail
		ID           string        `json:"clientId"`
		Group        string        `json:"group"`
		Subscription *subscription `json:"subscriptionData"`
	}{c.id, c.cfg.Group, s})
	if _, err := c.cluster.ask(ctx, broker, remoting.Command{Code: requestCheckFilter, Body: body}); err != nil {
		return fmt.Errorf("sql92, which needs enablePropertyFilter on the broker: %w", err)
	}
	return nil
}

// Reread has the queue revoked if its messages cannot be had for now, so that the batch can go on without them.
func (c *consumer) Reread(ctx context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	key, err := keyOf(p)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	q := c.queues[key]
	c.mu.Unlock()

	if q == nil { // a pull in the group would take the notice of a reset that is meant for its owner
		return c.readAsTool(ctx, key, int64(start), int64(end), each)
	}
	if !q.broker.up.Load() && c.othersAreUp(q.broker) {
		c.setAside(q)
		return 0, fmt.Errorf("%v cannot be read again while its broker is away", key)
	}
	deleted, err := c.readRange(ctx, c.cfg.Group, key, int64(start), int64(end), each)
	if errors.Is(err, errSlaveLacks) {
		c.setAside(q)
	}
	return deleted, err
}

func (c *consumer) setAside(q *queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q.blocksBatch = true
	q.broker.wake.send()
}

// readAsTool reads a range outside the configured group, unless only that group is allowed to.
func (c *consumer) readAsTool(ctx context.Context, key queueKey, start, end int64, each func(*source.Chunk) error) (deleted int64, err error) {
	deleted, err = c.readRange(ctx, toolsGroup, key, start, end, each)
	if remoting.Refused(err, remoting.Denied) {
		return c.readRange(ctx, c.cfg.Group, key, start, end, each)
	}
	return deleted, err
}

func (c *consumer) readRange(ctx context.Context, group string, key queueKey, start, end int64, each func(*source.Chunk) error) (deleted int64, err error) {
	var failure error
	r := &reading{consumer: c, queueKey: key, group: group, topic: c.topics[key.Topic], partition: key.partition(), next: start, stop: end}
	r.emit = func(chunk *source.Chunk) bool {
		failure = each(chunk)
		return failure == nil
	}

	for r.next < end && failure == nil {
		from := r.next
		p, err := r.pull(ctx, 0)
		switch {
		case err != nil:
		case p.reset():
			c.obeyReset(key, p.next)
		case p.slaveLacks(from) || p.fromSlave && p.end == from:
			err = fmt.Errorf("offset %d of %v: %w", from, key, errSlaveLacks)
		case p.deleted(from):
			r.skipTo(min(p.next, end))
			deleted += r.next - from
		case p.Code == remoting.OffsetMoved || p.end <= from: // the log has been cut short
			r.skipTo(end)
			deleted += end - from
		default:
			if _, err = r.take(&p); err == nil && r.next == from {
				err = fmt.Errorf("%v offers nothing at offset %d: %s", key, from, p.Remark)
			}
		}
		if err != nil {
			return 0, err
		}
	}

	if failure == nil {
		r.flush()
	}
	return deleted, failure
}

func (c *consumer) Sample(ctx context.Context, topic string, limit int, each func(*source.Chunk) error) error {
	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil {
		return err
	}

	spans, err := askBrokers(ctx, r.brokers(), func(ctx context.Context, broker string) (map[queueKey]span, error) {
		return askQueues(ctx, r.queuesOn(topic, broker), func(ctx context.Context, key queueKey) (s span, err error) {
			s.first, s.end, err = c.cluster.bounds(ctx, key)
			return s, err
		})
	})
	if err != nil {
		return err
	}

	var filled []queueKey
	for _, key := range r.queues(topic) {
		if s := spans[key.Broker][key]; s.first < s.end && len(filled) < limit {
			filled = append(filled, key)
		}
	}

	for _, key := range filled {
		s := spans[key.Broker][key]
		start, end := max(s.first, s.end-int64(limit/len(filled))), s.end
		if _, err := c.readAsTool(ctx, key, start, end, each); err != nil {
			return err
		}
	}
	return nil
}
