package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"time"

	"chsink/internal/remoting"
)

// listing is what a session knows of a topic whose route names its broker.
type listing struct {
	topic string
	route route
	// members are those of the group at the last look.
	members []string
	// lockedOutSince is when the wait for another holder's locks began, or zero.
	lockedOutSince time.Time
	others         watch
	first          firstOffsets
}

// followRoutes takes over the topics' present routes.
func (s *session) followRoutes(ctx context.Context) {
	s.consumer.mu.Lock()
	routes := maps.Clone(s.consumer.routes)
	s.consumer.mu.Unlock()

	for topic, r := range routes {
		entry, isListed := r[s.broker.name]
		if !isListed {
			if l := s.listed[topic]; l != nil {
				s.drop(ctx, l)
			}
			continue
		}

		if s.listed[topic] == nil {
			s.listed[topic] = &listing{topic: topic}
		}
		l := s.listed[topic]
		if l.route[s.broker.name] != entry {
			l.first = firstOffsets{}
		}
		l.route = r
		s.noteClosed(topic, entry.reads)
		delete(s.dropped, topic)
		s.report(topic, aboutListing, shortfall(topic, s.broker.name, entry))
	}
}

// shortfall says which of a broker's messages cannot be read, going by its entry in a route.
func shortfall(topic, broker string, entry routeEntry) error {
	switch {
	case entry.slave:
		return fmt.Errorf("broker %s has no master; %s is read from its slave %s, and what only the master has must wait for it", broker, topic, entry.address)
	case entry.appends > entry.reads:
		return fmt.Errorf("broker %s takes messages for %s on %d queues, and lets only %d be read; check the topic's perm and readQueueNums",
			broker, topic, entry.appends, entry.reads)
	}
	return nil
}

// drop gives up a topic whose route no longer names the broker. That is a problem, unless
// the broker had been retired.
func (s *session) drop(ctx context.Context, l *listing) {
	c, name := s.consumer, s.broker.name
	var problem error
	if !s.isRetired(l) {
		s.dropped[l.topic] = true
		problem = fmt.Errorf("broker %s has dropped out of the route of %s, so no member reads its queues; start it, or if it is gone for good, restart sink", name, l.topic)
	}
	s.report(l.topic, aboutListing, problem)
	for _, subject := range []string{aboutHealth, aboutShare, aboutOthers, aboutClosed} {
		s.report(l.topic, subject, nil)
	}

	s.release(ctx, s.held(func(q *queue) bool { return q.Topic == l.topic }), awaitReturn)
	delete(s.listed, l.topic)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.awaited, topicOnBroker{l.topic, name})
}

// isRetired reports whether the broker took no more messages, and all that this instance had to read there is written.
func (s *session) isRetired(l *listing) bool {
	entry := l.route[s.broker.name]
	unfinished := s.held(func(q *queue) bool {
		end := q.end.Load().offset
		return q.Topic == l.topic && (end < 0 || q.written < end)
	})
	return entry.appends == 0 && entry.hasMaster() && len(unfinished) == 0 && s.closedBacklog(l.topic) == nil
}

// forgetDeletedTopics ends the reports about topics that the broker itself says it does not have.
func (s *session) forgetDeletedTopics(ctx context.Context) {
	for topic := range s.dropped {
		quick, cancel := context.WithTimeout(ctx, patience)
		_, err := s.consumer.peekAs(quick, toolsGroup, queueKey{topic, s.broker.name, 0}, 0)
		cancel()
		if remoting.Refused(err, remoting.NoTopic) {
			delete(s.dropped, topic)
			delete(s.closed, topic)
			s.report(topic, aboutListing, nil)
		} else if err != nil && !isRefusal(err) {
			return
		}
	}
}
