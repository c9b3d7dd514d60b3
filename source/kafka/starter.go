package kafka

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"chsink/source/internal/pace"
)

// starter subscribes to topics, and starts the partitions that the group gives this member at
// their stored offsets. It waits only for the coordinator. A partition without an offset is left
// to the locator of its leader.
//
// Its fields belong to its own goroutine, but for the alarm and the problem.
type starter struct {
	session *session
	table   *partitionTable
	history *history
	alarm   alarm
	problem latestError

	subscribed map[string]bool // the topics that the group's client has been told of
}

func newStarter(s *session) *starter {
	return &starter{session: s, table: s.table, history: s.consumer.history, alarm: newAlarm(), subscribed: map[string]bool{}}
}

func (s *starter) run() {
	working := s.session.working
	for s.alarm.wait(working) {
		err := s.round(working)
		s.problem.set(err)
		if err != nil {
			s.session.managerAlarm.ring()
			pace.Wait(working, problemRefresh)
		}
	}
}

// round reads the group's offsets if there is a topic or a partition to start. For a partition it asks
// over the group's own client, whose coordinator has just granted it and so is no deposed one.
func (s *starter) round(ctx context.Context) error {
	topics := s.session.consumer.topics.all()
	added := s.unsubscribeAllBut(topics)
	waiting := s.table.where(func(p *partition) bool {
		return p.phase == unannounced && p.described && !p.stopped.Load() && s.session.consumer.topics.reads(p.topic)
	})
	if len(added) == 0 && len(waiting) == 0 {
		return nil
	}

	via := s.session.consumer.observer.access
	if len(waiting) > 0 {
		via = accessTo(s.session.client)
	}
	asked := time.Now()
	stored, err := fetchOffsets(ctx, via, s.session.consumer.cfg.Group)
	if err != nil {
		return err
	}
	defer s.session.managerAlarm.ring()
	s.history.noteStored(topics, stored, asked)
	s.subscribe(added)

	var failure error
	for _, p := range waiting {
		failure = cmp.Or(failure, s.start(ctx, p, stored))
	}
	return failure
}

// unsubscribeAllBut tells the client which topics have gone, and returns those that it does not know yet.
func (s *starter) unsubscribeAllBut(topics map[string]subscribedTopic) (added []string) {
	var removed []string
	for name := range s.subscribed {
		if _, kept := topics[name]; !kept {
			removed = append(removed, name)
			delete(s.subscribed, name)
		}
	}
	s.session.client.PurgeTopicsFromConsuming(removed...)
	s.session.standing.unsubscribed(removed)

	for name := range topics {
		if !s.subscribed[name] {
			added = append(added, name)
		}
	}
	return added
}

func (s *starter) subscribe(topics []string) {
	for _, name := range topics {
		s.subscribed[name] = true
	}
	s.session.standing.subscribed(topics)
	s.session.client.AddConsumeTopics(topics...)
}

func (s *starter) start(ctx context.Context, p *partition, stored kadm.OffsetResponses) error {
	o, found := stored.Lookup(p.topic, p.number)
	if o.Err != nil {
		return fmt.Errorf("reading the offset of %s: %w", p.partitionKey, o.Err)
	}
	if !found {
		o.At = -1
	}

	beginning, needed := s.history.beginningOf(p.partitionKey, o.At, s.session.consumer.topics.settings(p.topic).Start)
	if !needed {
		s.session.begin(ctx, p, storedOffset{offset: o.At, epoch: o.LeaderEpoch, metadata: o.Metadata})
		return nil
	}

	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	p.phase = unlocated
	p.beginning = beginning
	return nil
}
