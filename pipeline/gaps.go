package pipeline

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/flow"
	"chsink/internal/status"
	"chsink/source"
)

// gapEndsAfter is how many samples in a row must find no gap before the next counts as a new one.
// A source that goes from an error to a rejoin may have neither for a moment.
const gapEndsAfter = 2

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

// gapRecord remembers for how long a mapping has had a gap, of whatever kind.
// It is safe for concurrent use, and no other lock is taken under mu.
type gapRecord struct {
	// Each of these stays true once it is.
	lagWasKnown, topicsWereListed atomic.Bool

	mu sync.Mutex
	// since is zero unless there is a gap, or has just been one.
	since time.Time
	// samplesWithout counts the last samples that have found none.
	samplesWithout int
}

// sample notes whether there is a gap now. The time in which the operator has paused the mapping does not count.
func (r *gapRecord) sample(hasGap, paused bool) {
	if !hasGap {
		r.lagWasKnown.Store(true)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.samplesWithout++
	if hasGap {
		r.samplesWithout = 0
	}

	if paused || r.samplesWithout >= gapEndsAfter {
		r.since = time.Time{}
	} else if hasGap && r.since.IsZero() {
		r.since = time.Now()
	}
}

// length is for how long a gap that is there now has lasted.
func (r *gapRecord) length() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() {
		return 0
	}
	return time.Since(r.since)
}

// inheritFrom lets a gap outlast a reload, and the restart of a source that keeps stopping.
// It must come before anyone else uses r.
func (r *gapRecord) inheritFrom(before *gapRecord) {
	before.mu.Lock()
	defer before.mu.Unlock()
	r.since = before.since
}
