package rocketmq

import (
	"context"
	"maps"
	"slices"
	"time"
)

// A queue without an offset is new to the group, or has lost its offset, and the broker does not say
// which. So whoever first sees new queues stores the starts of all of them, also of those that fall to
// other members: under their locks, and from the lowest id up. As queues are only added at the top,
// one without an offset below one that has an offset is then suspect.

// othersTurn is how long another instance gets to store the starts that it may be busy with.
const othersTurn = 2 * time.Second

// firstOffsets is how far a session has got with the starts of a topic's queues.
type firstOffsets struct {
	// done says that each queue has had an offset, or is lost, or is another member's to deal with.
	done bool
	// waitingSince is when the turn of other instances began, or zero.
	waitingSince time.Time
	// lost has the queues whose offsets were found to be gone, with the places to offer instead.
	lost map[queueKey]int64
}

func (f *firstOffsets) isOthersTurn() bool {
	if f.waitingSince.IsZero() {
		f.waitingSince = time.Now()
	}
	return time.Since(f.waitingSince) < othersTurn
}

// storeFirstOffsets stores the starts of the queues that are new to the group, and returns those that must wait.
func (s *session) storeFirstOffsets(ctx context.Context, l *listing) (waiting []queueKey, err error) {
	if l.first.done {
		return nil, nil
	}
	_, missing, err := s.withoutOffsets(ctx, l)
	if err != nil {
		return nil, err
	}

	if len(missing) > 0 {
		done, err := s.startMissing(ctx, l, missing)
		if !done {
			return missing, err
		}
	}
	l.first.done = true
	l.first.waitingSince = time.Time{}
	return nil, nil
}

// withoutOffsets returns the broker's offsets, and in order the queues of which neither it nor this instance knows one.
func (s *session) withoutOffsets(ctx context.Context, l *listing) (stored map[queueKey]int64, missing []queueKey, err error) {
	c := s.consumer
	all := l.route.queuesOn(l.topic, s.broker.name)
	if stored, err = c.offsets.load(ctx, all); err != nil {
		return nil, nil, err
	}
	c.surveyOf(l.topic).forget(stored)

	return stored, slices.DeleteFunc(s.unheld(all), func(key queueKey) bool {
		_, found := stored[key]
		_, isRemembered := c.recall(key)
		return found || isRemembered
	}), nil
}

func (s *session) startMissing(ctx context.Context, l *listing, missing []queueKey) (done bool, err error) {
	c := s.consumer
	var latest map[queueKey]int64
	if survey := c.surveyOf(l.topic); survey != nil {
		var isOpen bool
		if latest, isOpen, err = survey.result(missing); isOpen {
			return false, err
		}
		// The offsets that make the group look old may be those of an instance that has just found it new.
		if len(latest) == 0 && !c.broadcasting() && l.first.isOthersTurn() {
			return false, nil
		}
	}

	granted, err := s.lock(ctx, missing)
	if err != nil {
		return false, err
	}
	defer s.unlock(context.WithoutCancel(ctx), c.id, slices.Collect(maps.Keys(granted)))
	alone := len(l.members) == 1
	if len(granted) < len(missing) && !alone && l.first.isOthersTurn() {
		return false, nil
	}

	stored, stillMissing, err := s.withoutOffsets(ctx, l)
	if err != nil {
		return false, err
	}
	stillMissing = slices.DeleteFunc(stillMissing, func(key queueKey) bool { return !granted[key] && !alone })
	starts, err := askQueues(ctx, stillMissing, func(ctx context.Context, key queueKey) (int64, error) {
		if end, applies := latest[key]; applies {
			return end, nil
		}
		start := c.topics[key.Topic].Start
		start.Latest = false
		return c.locate(ctx, key, start)
	})
	if err != nil {
		return false, err
	}

	if len(latest) == 0 {
		if l.first.lost, err = c.lostAmong(ctx, starts, stored); err != nil {
			return false, err
		}
		maps.DeleteFunc(starts, func(key queueKey, _ int64) bool {
			_, isLost := l.first.lost[key]
			return isLost
		})
	}
	if err := c.storeInOrder(ctx, starts); err != nil {
		return false, err
	}
	c.surveyOf(l.topic).forget(starts)
	s.logFirstOffsets(l.topic, starts, len(latest) > 0, len(stored) > 0)
	return true, nil
}

func (s *session) logFirstOffsets(topic string, starts map[queueKey]int64, atEnds, hasOthers bool) {
	log := s.consumer.cfg.Logger.With("topic", topic, "broker", s.broker.name, "queues", len(starts))
	switch {
	case len(starts) == 0:
	case atEnds:
		log.Info("the group is new, so it starts at the ends of the queues")
	case hasOthers || s.consumer.topics[topic].Start.Latest:
		log.Warn("queues without an offset are taken for added ones; if they have lost their offsets instead, messages are repeated")
	default:
		log.Info("the group has no offset on this broker, so start_from applies")
	}
}

// lostAmong picks the starts of queues that must have had an offset. Some consumers store none on a queue
// until it has messages, so such a queue has a message that is older than one that the group has read.
func (c *consumer) lostAmong(ctx context.Context, starts, stored map[queueKey]int64) (map[queueKey]int64, error) {
	highest := -1
	for key := range stored {
		highest = max(highest, key.ID)
	}
	below := slices.DeleteFunc(slices.Collect(maps.Keys(starts)), func(key queueKey) bool { return key.ID > highest })
	if len(below) == 0 {
		return nil, nil
	}

	lastRead, err := askQueues(ctx, slices.Collect(maps.Keys(stored)), func(ctx context.Context, key queueKey) (landmark, error) {
		if stored[key] == 0 {
			return landmark{}, nil
		}
		return c.peek(ctx, key, stored[key]-1)
	})
	if err != nil {
		return nil, err
	}
	var readUntil int64
	for _, message := range lastRead {
		readUntil = max(readUntil, message.stored)
	}

	oldest, err := askQueues(ctx, below, func(ctx context.Context, key queueKey) (landmark, error) { return c.peek(ctx, key, starts[key]) })
	lost := map[queueKey]int64{}
	for key, message := range oldest {
		if message.exists() && message.stored <= readUntil {
			lost[key] = starts[key]
		}
	}
	return lost, err
}

// storeInOrder leaves no queue without an offset below one that has an offset, wherever it fails.
func (c *consumer) storeInOrder(ctx context.Context, offsets map[queueKey]int64) error {
	if c.broadcasting() && len(offsets) > 0 {
		return c.offsets.store(ctx, offsets) // the file takes all or none
	}
	for _, key := range slices.SortedFunc(maps.Keys(offsets), compareKeys) {
		if err := c.offsets.store(ctx, map[queueKey]int64{key: offsets[key]}); err != nil {
			return err
		}
	}
	return nil
}
