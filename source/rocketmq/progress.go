package rocketmq

import (
	"fmt"
	"time"

	"chsink/source"
)

// lagTrust is how long a queue's end is believed. A poll of an idle queue takes up to 15 seconds.
const lagTrust = 30 * time.Second

// queueEnd is the offset behind a queue's last message.
type queueEnd struct {
	offset int64
	// seen is when the broker said so. It is zero before that, and after a failure.
	seen time.Time
}

func (q *queue) seeEnd(offset int64) { q.end.Store(&queueEnd{offset, time.Now()}) }

func (q *queue) doubtEnd() { q.end.Store(&queueEnd{offset: q.end.Load().offset}) }

func (c *consumer) Lags() []source.Lag {
	c.mu.Lock()
	defer c.mu.Unlock()
	lags := make([]source.Lag, 0, len(c.assigned))
	for a, q := range c.assigned {
		if a == q.assignment { // else it is still being announced
			lags = append(lags, c.lagLocked(q))
		}
	}
	return lags
}

func (c *consumer) lagLocked(q *queue) source.Lag {
	end := q.end.Load()
	isFresh := q.broker.up.Load() && time.Since(end.seen) < lagTrust
	fromSlave := c.routes[q.Topic][q.Broker].slave // its master may have more
	return source.Lag{Assignment: q.assignment, Confirmed: source.Position(q.stored), Messages: max(end.offset-q.stored, 0), Unknown: !isFresh || fromSlave}
}

// topicOnBroker names the queues that a topic has on one broker.
type topicOnBroker struct{ topic, broker string }

// setAwaited says what keeps this instance from reading its share of those queues, if anything does.
func (c *consumer) setAwaited(part topicOnBroker, what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaited[part] = what
}

func (c *consumer) awaitedPlace(broker string) string {
	return fmt.Sprintf("its place in group %s on broker %s", c.cfg.Group, broker)
}

func (c *consumer) Pending() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending := map[string]string{}
	for _, q := range c.queues {
		if q.moving {
			pending[q.Topic] = "waiting for the new start of queue " + q.name()
		}
	}
	for topic := range c.topics {
		if what := c.awaitedLocked(topic); what != "" {
			pending[topic] = "waiting for " + what
		}
	}
	return pending
}

func (c *consumer) awaitedLocked(topic string) string {
	if c.routes[topic] == nil {
		return "the route of topic " + topic
	}
	for _, broker := range c.routes[topic].brokers() {
		what, looked := c.awaited[topicOnBroker{topic, broker}]
		if !looked {
			return c.awaitedPlace(broker)
		} else if what != "" {
			return what
		}
	}
	return ""
}
