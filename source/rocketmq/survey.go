package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"chsink/source/internal/pace"
)

// survey finds out whether the group is new to a topic, as start_from: latest applies only then. If it is
// not, a queue without an offset has been added since, and none of it may be skipped. One offset on any
// broker shows that, but the group is new only when all have answered. The queues' ends are noted first,
// so that waiting for a broker skips nothing. Its mutex is taken under no other.
type survey struct {
	consumer *consumer
	topic    string
	// route is the first that this instance has seen.
	route route

	mu sync.Mutex
	// awaited has the brokers that are yet to answer, each with its last failure, if any.
	awaited map[string]error
	// hasOffsets says that the group is not new.
	hasOffsets bool
	// ends has those of the queues that have not been seen with an offset since.
	ends map[queueKey]int64
}

func (c *consumer) newSurvey(topic string, r route) *survey {
	s := &survey{consumer: c, topic: topic, route: r, awaited: map[string]error{}, ends: map[queueKey]int64{}}
	for broker := range r {
		s.awaited[broker] = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.surveys[topic] = s
	return s
}

// surveyOf returns nil for a topic that has none.
func (c *consumer) surveyOf(topic string) *survey {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.surveys[topic]
}

// ask tries a broker until it has answered, or its answer no longer matters.
func (s *survey) ask(ctx context.Context, broker string) {
	defer s.consumer.wakeSessions()
	hasEnds := false
	for {
		var endsErr error
		if !hasEnds {
			endsErr = s.noteEnds(ctx, broker)
			hasEnds = endsErr == nil
		}
		found, err := s.findsOffsets(ctx, broker)
		if isOver := s.noteAnswer(broker, found, errors.Join(endsErr, err)); isOver || !pace.Wait(ctx, retryPause) {
			return
		}
	}
}

func (s *survey) noteEnds(ctx context.Context, broker string) error {
	ends, err := s.consumer.cluster.ends(ctx, s.route.queuesOn(s.topic, broker))
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.ends, ends)
	return err
}

func (s *survey) findsOffsets(ctx context.Context, broker string) (bool, error) {
	keys := s.route.queuesOn(s.topic, broker)
	isClosed := len(keys) == 0 // it may still have the group's offsets
	if isClosed {
		keys = []queueKey{{s.topic, broker, 0}}
	}
	offsets, err := s.consumer.offsets.load(ctx, keys)
	if isClosed && isRefusal(err) {
		return false, nil
	}
	return len(offsets) > 0 && err == nil, err
}

func (s *survey) noteAnswer(broker string, found bool, err error) (isOver bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasOffsets = s.hasOffsets || found
	if err == nil {
		delete(s.awaited, broker)
	} else {
		s.awaited[broker] = err
	}
	return s.hasOffsets || err == nil
}

// result returns the starts of those queues to which latest applies. While that is open, err names a broker that has failed, if one has.
func (s *survey) result(keys []queueKey) (starts map[queueKey]int64, isOpen bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasOffsets {
		return nil, false, nil
	}
	for _, broker := range slices.Sorted(maps.Keys(s.awaited)) {
		if failure := s.awaited[broker]; failure != nil {
			return nil, true, fmt.Errorf("start_from: latest waits for broker %s to tell whether the group is new; start it, or if it is gone for good, restart sink: %w", broker, failure)
		}
	}
	if len(s.awaited) > 0 {
		return nil, true, nil
	}

	starts = map[queueKey]int64{}
	for _, key := range keys {
		if end, noted := s.ends[key]; noted {
			starts[key] = end
		}
	}
	return starts, false, nil
}

// forget drops the ends of queues that have offsets, so that none is ever applied to another log.
func (s *survey) forget(offsets map[queueKey]int64) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range offsets {
		delete(s.ends, key)
	}
}
