package rocketmq

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"chsink/internal/remoting"
)

// Members share queues out without telling each other, so a new owner would read
// what the old one has written and not yet confirmed. The brokers' queue locks,
// which pulls and commits ignore, make it wait.

func (s *session) askAboutLocks(ctx context.Context, code int, holder string, keys []queueKey) (remoting.Command, error) {
	body, _ := json.Marshal(struct { // plain values cannot fail
		Group  string     `json:"consumerGroup"`
		Holder string     `json:"clientId"`
		Queues []queueKey `json:"mqSet"`
	}{s.consumer.cfg.Group, holder, keys})
	return s.consumer.cluster.ask(ctx, s.broker.name, remoting.Command{Code: code, Body: body})
}

// lock takes or renews locks, and says which it now holds.
func (s *session) lock(ctx context.Context, keys []queueKey) (map[queueKey]bool, error) {
	if len(keys) > 0 && !s.consumer.broadcasting() {
		var answer struct{ LockOKMQSet []queueKey }
		reply, err := s.askAboutLocks(ctx, requestLock, s.consumer.id, keys)
		if err == nil {
			err = remoting.Unmarshal(reply.Body, &answer)
		}
		if err != nil {
			return nil, fmt.Errorf("locking queues: %w", err)
		}
		keys = answer.LockOKMQSet
	}

	granted := map[queueKey]bool{}
	for _, key := range keys {
		granted[key] = true
	}
	return granted, nil
}

// lockToTake is lock, but first frees any that is held by a dead member whom this instance has never seen. Only
// a checkpoint names such a holder, and only until the queue is claimed. Without one, the lock expires in a minute.
func (s *session) lockToTake(ctx context.Context, keys []queueKey, members []string) (map[queueKey]bool, error) {
	granted, err := s.lock(ctx, keys)
	if err != nil || len(granted) >= len(keys) || s.consumer.keeperOf(keys[0]) == nil {
		return granted, err
	}
	state, err := s.consumer.keeperOf(keys[0]).Read(ctx)
	if remoting.Refused(err, remoting.NoTopic) {
		return granted, nil
	} else if err != nil {
		return nil, s.consumer.explainLog(s.broker.name, err)
	}

	ofDead := map[string][]queueKey{}
	for _, key := range keys {
		if entry := state.Find(key.name()); !granted[key] && entry != nil && !slices.Contains(members, entry.Owner) {
			ofDead[entry.Owner] = append(ofDead[entry.Owner], key)
		}
	}
	if len(ofDead) == 0 {
		return granted, nil
	}
	for owner, held := range ofDead {
		s.unlock(ctx, owner, held)
	}
	return s.lock(ctx, keys)
}

// unlock gives up a holder's locks. It needs no answer: a lock that stays expires.
func (s *session) unlock(ctx context.Context, holder string, keys []queueKey) {
	if len(keys) > 0 && !s.consumer.broadcasting() {
		_, _ = s.askAboutLocks(ctx, requestUnlock, holder, keys)
	}
}

// renew keeps the locks, and drops the queues that someone else has taken.
func (s *session) renew(ctx context.Context) error {
	queues := s.held(func(*queue) bool { return true })
	granted, err := s.lock(ctx, keysOf(queues))
	if remoting.Refused(err, remoting.Denied) {
		return nil // that may be for one topic, whose pulls then say so
	} else if err != nil {
		return err
	}

	var taken []*queue
	for _, q := range queues {
		if granted[q.queueKey] {
			q.locked = true
		} else if q.locked {
			taken = append(taken, q)
		}
	}
	s.release(ctx, taken, yield)
	return nil
}
