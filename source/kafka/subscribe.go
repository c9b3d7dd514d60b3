package kafka

import (
	"context"
	"maps"
	"sync/atomic"

	"chsink/source"
)

// topicSet has the topics of the group's subscription. Any goroutine may read it. A change
// replaces the whole map, and changes do not overlap, as a Subscriber's methods do not.
type topicSet struct {
	byName atomic.Pointer[map[string]subscribedTopic]
	// othersMaxBytes is the MaxMessageBytes of the topics that are not in the map.
	othersMaxBytes atomic.Int64
}

type subscribedTopic struct {
	source.Topic
	// released says that the topic is not read, though its partitions stay with this member.
	released bool
}

// all returns a map that must not be changed.
func (s *topicSet) all() map[string]subscribedTopic { return *s.byName.Load() }

func (s *topicSet) settings(name string) source.Topic {
	if topic, subscribed := s.all()[name]; subscribed {
		return topic.Topic
	}
	return source.Topic{Name: name, MaxMessageBytes: int(s.othersMaxBytes.Load())}
}

// reads reports whether a topic is subscribed and not released.
func (s *topicSet) reads(name string) bool {
	topic, subscribed := s.all()[name]
	return subscribed && !topic.released
}

func (s *topicSet) replace(topics []source.Topic) {
	byName := make(map[string]subscribedTopic, len(topics))
	for _, t := range topics {
		byName[t.Name] = subscribedTopic{Topic: t}
	}
	s.byName.Store(&byName)
}

func (s *topicSet) release(names []string) {
	byName := maps.Clone(s.all())
	for _, name := range names {
		byName[name] = subscribedTopic{Topic: byName[name].Topic, released: true}
	}
	s.byName.Store(&byName)
}

func (c *consumer) Topics(ctx context.Context) (names []string, err error) {
	resp, err := c.brokers.metadata(ctx, nil)
	if err != nil {
		return nil, err
	}

	for _, topic := range resp.Topics {
		if topic.Topic != nil && !topic.IsInternal {
			names = append(names, *topic.Topic)
		}
	}
	return names, nil
}

func (c *consumer) Subscribe(topics []source.Topic) {
	c.topics.replace(topics)
	if s := c.session.Load(); s != nil {
		s.managerAlarm.ring()
	}
}

func (c *consumer) AllowMessages(bytes int) {
	for {
		allowed := c.topics.othersMaxBytes.Load()
		if c.topics.othersMaxBytes.CompareAndSwap(allowed, max(allowed, int64(bytes))) {
			return
		}
	}
}

func (c *consumer) Release(ctx context.Context, topics []string) {
	c.topics.release(topics)
	if s := c.session.Load(); s != nil {
		unread := s.table.where(func(p *partition) bool { return !c.topics.reads(p.topic) })
		s.restart(ctx, unread, nil)
	}
}
