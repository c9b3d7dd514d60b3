package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// watch looks for queues that fall to another instance and are not read, as when the broker
// still lists one that is gone. No lag would show them. Such a queue has messages, an offset that
// stands still, and no lock; an instance that is merely paused or slow keeps its locks.
type watch struct {
	lookedAt time.Time
	offsets  map[queueKey]toldOffset
	// unlocked has the queues that seemed unread at the last look. It takes two looks in a row, as a
	// queue has no lock for a moment when it changes hands.
	unlocked map[queueKey]bool
}

// watchOthers takes a look, if that is due, and reports the outcome.
func (s *session) watchOthers(ctx context.Context, l *listing, owners map[queueKey]string) {
	var theirs []queueKey
	for key, id := range owners {
		if id != s.consumer.id && isOwnKind(id) {
			theirs = append(theirs, key)
		}
	}
	if len(theirs) > 0 && time.Since(l.others.lookedAt) < s.member.every {
		return
	}

	before := l.others
	now, err := s.look(ctx, s.unheld(theirs), before)
	l.others = now
	if err != nil {
		s.report(l.topic, aboutOthers, fmt.Errorf("cannot tell whether the other members' queues are read: %w", err))
		return
	}

	var problem error
	for _, key := range slices.SortedFunc(maps.Keys(now.unlocked), compareKeys) {
		if before.unlocked[key] {
			problem = fmt.Errorf("no member reads %v, which falls to %s; stop that instance if it hangs, and give it a group of its own if it has other mappings", key, owners[key])
			break
		}
	}
	s.report(l.topic, aboutOthers, problem)
}

func (s *session) look(ctx context.Context, keys []queueKey, before watch) (now watch, err error) {
	c := s.consumer
	now.lookedAt = time.Now()
	if now.offsets, err = askQueues(ctx, keys, c.groupOffsets.ask); err != nil {
		return now, err
	}
	c.rememberOthers(ctx, now.offsets)

	still := slices.DeleteFunc(keys, func(key queueKey) bool {
		earlier, seen := before.offsets[key]
		return !seen || earlier != now.offsets[key]
	})
	ends, err := c.cluster.ends(ctx, still)
	if err != nil {
		return now, err
	}

	// The only way to see a lock is to try for it.
	behind := slices.DeleteFunc(still, func(key queueKey) bool { return now.offsets[key].offset >= ends[key] })
	now.unlocked, err = s.lock(ctx, behind)
	s.unlock(context.WithoutCancel(ctx), c.id, slices.Collect(maps.Keys(now.unlocked)))
	return now, err
}

// rememberOthers notes where other members stand, in case their queues come to this one without an offset or on another log.
func (c *consumer) rememberOthers(ctx context.Context, offsets map[queueKey]toldOffset) {
	var moved []queueKey
	for key, told := range offsets {
		remembered, isRemembered := c.recall(key)
		if told.found && !told.maybeUnset && (!isRemembered || remembered.offset != told.offset) {
			moved = append(moved, key)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	landmarks, _ := askQueues(ctx, moved, func(ctx context.Context, key queueKey) (landmark, error) { // an offset may stay without one
		return c.landmarkBefore(ctx, key, offsets[key].offset), nil
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range moved {
		c.remembered[key] = position{offset: offsets[key].offset, last: landmarks[key]}
	}
}
