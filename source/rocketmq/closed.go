package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// closedQueue is one that this instance was reading when the route stopped offering it, while its broker
// stayed. No member reads it, and no lag would show that.
type closedQueue struct {
	// offset is the group's. end is -1 until the broker has told it.
	offset, end int64
}

// noteClosed takes the number of a topic's queues that can be read now.
func (s *session) noteClosed(topic string, reads int) {
	if s.closed[topic] == nil {
		s.closed[topic] = map[queueKey]closedQueue{}
	}
	closed := s.closed[topic]
	maps.DeleteFunc(closed, func(key queueKey, _ closedQueue) bool { return key.ID < reads })

	queues := s.held(func(q *queue) bool { return q.Topic == topic && q.ID >= reads })
	s.consumer.mu.Lock()
	defer s.consumer.mu.Unlock()
	for _, q := range queues {
		closed[q.queueKey] = closedQueue{offset: q.written, end: q.end.Load().offset}
	}
}

// watchClosed reports a topic's closed queues that have unread messages. Where the broker
// does not answer for them, the last figures stand.
func (s *session) watchClosed(ctx context.Context, topic string) {
	c, closed := s.consumer, s.closed[topic]
	keys := s.unheld(slices.Collect(maps.Keys(closed))) // the others' last rows are still being written
	offsets, _ := c.offsets.load(ctx, keys)
	ends, _ := c.cluster.ends(ctx, keys)
	for _, key := range keys {
		q := closed[key]
		remembered, _ := c.recall(key)
		q.offset = max(q.offset, remembered.offset, offsets[key])
		if end, told := ends[key]; told {
			q.end = end
		}
		closed[key] = q
	}

	if len(keys) == len(closed) {
		s.report(topic, aboutClosed, s.closedBacklog(topic))
	}
}

// closedBacklog names the first of a topic's closed queues that is not known to have been read to its end.
func (s *session) closedBacklog(topic string) error {
	const remedy = "restore the topic's perm and readQueueNums, or to give the messages up, restart sink"
	for _, key := range slices.SortedFunc(maps.Keys(s.closed[topic]), compareKeys) {
		switch q := s.closed[topic][key]; {
		case q.end < 0:
			return fmt.Errorf("%v has left the route, and may have unread messages; %s", key, remedy)
		case q.offset < q.end:
			return fmt.Errorf("%v has left the route with %d unread message(s); %s", key, q.end-q.offset, remedy)
		}
	}
	return nil
}
