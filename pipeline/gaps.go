package pipeline

import (
	"fmt"

	"chsink/internal/flow"
	"chsink/internal/status"
	"chsink/source"
)

// gap is a reason for which a mapping's lag is unknown, and some of its messages may go unread.
type gap struct {
	// state is the mapping's until the gap has lasted.
	state  status.State
	reason string
}

// gapOf returns the most telling of a mapping's gaps, or nil.
func (s survey) gapOf(m *mapping) *gap {
	c := s.conditions[m.group]
	if c.err != nil {
		return &gap{status.Waiting, c.err.Error()}
	}
	all, _ := m.workers.list()
	for _, worker := range all {
		if err := c.byWorker[worker]; err != nil {
			return &gap{status.Waiting, err.Error()}
		}
	}

	if reason := s.awaitedBy(m); reason != "" {
		return &gap{status.Starting, reason}
	}

	reason := s.unknownEnds(all)
	switch {
	case reason == "":
		return nil
	case m.history.gaps.lagWasKnown.Load():
		return &gap{status.Waiting, reason}
	}
	return &gap{status.Starting, reason}
}

// awaitedBy says what must happen before the source's lags cover a mapping. It is empty if they do.
func (s survey) awaitedBy(m *mapping) string {
	c := s.conditions[m.group]
	if reason := s.pending[m]; reason != "" {
		return reason
	}
	if !c.started && !c.hasAssigned {
		return "the source has not reached its brokers yet"
	}
	if m.config.TopicPattern != "" && !patternHasMetAList(m) {
		return "the broker has not listed its topics yet"
	}
	for _, topic := range m.config.Topics {
		if c.readers[topic].mapping != m {
			return "a reload is handing topic " + topic + " over"
		}
	}
	return ""
}

// patternHasMetAList does not wait for the turn of the topics, which can last as long as a drain.
func patternHasMetAList(m *mapping) bool {
	topics, known := m.group.topics, &m.history.gaps.topicsWereListed
	if known.Load() {
		return true
	}

	select {
	case topics.turn <- struct{}{}:
		known.Store(topics.listedFor[m])
		topics.endTurn()
	default:
	}
	return known.Load()
}

// unknownEnds names the workers' partitions whose lag is unknown. It is empty if there is none.
func (s survey) unknownEnds(workers []*flow.Worker) string {
	var first *source.Assignment
	count := 0
	for _, worker := range workers {
		for _, lag := range s.lags[worker] {
			if !lag.Unknown {
				continue
			}
			count++
			if first == nil || flow.ComparePartitions(lag.Assignment, first) < 0 {
				first = lag.Assignment
			}
		}
	}
	if first == nil {
		return ""
	}

	reason := fmt.Sprintf("the broker has not told the end of partition %s of %s", first.Partition.Name, first.Partition.Topic)
	if count > 1 {
		reason += fmt.Sprintf(" and %d more", count-1)
	}
	return reason
}
