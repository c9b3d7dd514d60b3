package rocketmq

import (
	"context"
	"fmt"
	"slices"
	"time"

	"chsink/internal/remoting"
	"chsink/source"
)

// lockWait is how long a queue's lock may be waited for without a report. It is longer than
// a handover may take, and than the minute for which a broker keeps a dead holder's lock.
const lockWait = 75 * time.Second

// share is one member's run of the queues, as the Java client's default strategy
// (AllocateMessageQueueAveragely) cuts them: the first members get one more.
func share(queues []queueKey, members, index int) []queueKey {
	size, extra := len(queues)/members, len(queues)%members
	start := func(i int) int { return i*size + min(i, extra) }
	return queues[start(index):start(index+1)]
}

// allot says to which member each of a topic's queues on one broker falls.
func allot(r route, topic, broker string, members []string) map[queueKey]string {
	all, owners := r.queues(topic), map[queueKey]string{}
	for i, id := range members {
		for _, key := range share(all, len(members), i) {
			if key.Broker == broker {
				owners[key] = id
			}
		}
	}
	return owners
}

// balance reports whether this instance now reads all of its share of the broker's queues.
func (s *session) balance(ctx context.Context) (done bool) {
	if !s.consumer.broadcasting() && time.Now().Before(s.settledAt) {
		return false
	}
	members, failure := s.members(ctx)

	done = true
	for topic, l := range s.listed {
		awaited, err := s.consumer.awaitedPlace(s.broker.name), failure
		if failure == nil {
			awaited, err = s.balanceTopic(ctx, l, members)
		}
		s.report(topic, aboutShare, err)
		s.consumer.setAwaited(topicOnBroker{topic, s.broker.name}, awaited)
		done = done && awaited == "" && l.first.done
	}
	return done
}

// members lists the group's members on the broker, in order. In broadcasting mode nothing is shared with them.
func (s *session) members(ctx context.Context) ([]string, error) {
	c := s.consumer
	if c.broadcasting() {
		return []string{c.id}, nil
	}

	members, err := c.membersAt(ctx, s.broker.name)
	if slices.Contains(members, c.id) {
		return members, nil
	}
	if err == nil || isRefusal(err) && !remoting.Refused(err, remoting.Denied) {
		err = fmt.Errorf("broker %s does not list this instance; if it does not create groups by itself, create the group", s.broker.name)
	}
	return nil, fmt.Errorf("the members of group %s: %w", c.cfg.Group, err)
}

// balanceTopic gives up the queues that fall to others, and takes those that fall to this
// instance. It returns what it is still waiting for, if anything.
func (s *session) balanceTopic(ctx context.Context, l *listing, members []string) (awaited string, err error) {
	c := s.consumer
	all := l.route.queuesOn(l.topic, s.broker.name)
	for _, id := range l.members {
		if !slices.Contains(members, id) {
			s.unlock(ctx, id, all) // it has died, and its locks would last for a minute
		}
	}
	l.members = members

	owners := allot(l.route, l.topic, s.broker.name, members)
	s.release(ctx, s.held(func(q *queue) bool { return q.Topic == l.topic && owners[q.queueKey] != c.id }), handOver)

	waiting, startErr := s.storeFirstOffsets(ctx, l)
	mine := slices.DeleteFunc(all, func(key queueKey) bool { return owners[key] != c.id })
	lockedOut, err := s.take(ctx, l, without(s.unheld(mine), waiting))
	if missing := slices.Concat(s.unread(mine), waiting); len(missing) > 0 {
		awaited = "the start of queue " + missing[0].name()
	}
	if startErr != nil && err == nil {
		err = fmt.Errorf("finding where to start: %w", startErr)
	}
	if err != nil {
		return awaited, err
	}

	if len(lockedOut) == 0 {
		l.lockedOutSince = time.Time{}
	} else {
		awaited = "the last owner of queue " + lockedOut[0].name() + " to release it"
	}
	s.watchOthers(ctx, l, owners)
	return awaited, s.obstacle(l, owners, lockedOut)
}

// obstacle says who keeps queues from sink: another program, or a holder that does not let go.
func (s *session) obstacle(l *listing, owners map[queueKey]string, lockedOut []queueKey) error {
	foreign := foreignAmong(l.members)
	keepsQueues := len(foreign) > 0 && len(lockedOut) > 0
	for _, id := range owners {
		keepsQueues = keepsQueues || !isOwnKind(id)
	}

	switch {
	case keepsQueues:
		return &source.ForeignMembersError{Group: s.consumer.cfg.Group, Members: foreign}
	case len(lockedOut) == 0:
	case l.lockedOutSince.IsZero():
		l.lockedOutSince = time.Now()
	case time.Since(l.lockedOutSince) > lockWait:
		return fmt.Errorf("%v falls to this instance, and another member does not release its lock; see that all instances have the same name servers", lockedOut[0])
	}
	return nil
}

// without drops the queues that are in a list, which is in order.
func without(keys, sorted []queueKey) []queueKey {
	return slices.DeleteFunc(keys, func(key queueKey) bool {
		_, isListed := slices.BinarySearchFunc(sorted, key, compareKeys)
		return isListed
	})
}

// unheld picks the queues that this instance neither reads nor is still releasing.
func (s *session) unheld(keys []queueKey) []queueKey {
	s.consumer.mu.Lock()
	defer s.consumer.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(keys), func(key queueKey) bool { return s.consumer.queues[key] != nil })
}

// unread picks the queues that this instance does not read.
func (s *session) unread(keys []queueKey) []queueKey {
	s.consumer.mu.Lock()
	defer s.consumer.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(keys), func(key queueKey) bool {
		q := s.consumer.queues[key]
		return q != nil && !q.leaving
	})
}
