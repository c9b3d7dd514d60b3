package flow

import (
	"log/slog"
	"sync"
	"time"

	"chsink/internal/batch"
	"chsink/internal/decode"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/transcode"
)

// A failure that repeats the last is logged again only after repeatWarning, or after
// similarWarning if its text differs. Two texts of one error can differ, in a port for instance.
const similarWarning, repeatWarning = 5 * time.Second, time.Minute

// Observer is told what a worker does, for the metrics and the status page. It must be safe
// for concurrent use.
type Observer interface {
	Inserted(rows int, took time.Duration)
	// Rejected has the last few dead letters of each partition of a confirmed batch.
	Rejected(letters []status.DeadLetter)
}

// meter keeps a worker's counts, and writes the log lines that go with them.
//
// It is safe for concurrent use. No other lock of this module is taken under mu.
type meter struct {
	observer Observer
	log      *slog.Logger
	// deadLetterPlace names where dead letters go.
	deadLetterPlace string

	// turns has a lock of its own.
	turns turns

	mu          sync.Mutex
	counts      status.Counts
	lastConfirm time.Time
	// behindSince is zero while there is no lag, and occupiedSince also while the worker waits for its source.
	behindSince, occupiedSince time.Time
	// wasStopped is from the last sample's activity.
	wasStopped  bool
	lastWarning time.Time
	warnedOf    string
}

func (m *meter) Count(counts status.Counts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Add(counts)
}

func (m *meter) Inserted(rows int, took time.Duration) { m.observer.Inserted(rows, took) }

// Confirmed counts the batch's spans that this instance has held. The others are their own owners' to count.
func (m *meter) Confirmed(b *batch.Batch, dropped bool) {
	var held []*batch.Span
	var tally transcode.Tally
	for _, span := range b.Spans {
		if span.Track != nil {
			held = append(held, span)
			tally.Add(span.Tally)
		}
	}

	counts := status.Counts{
		Messages: int64(tally.Messages), Tombstones: int64(tally.Tombstones), Filtered: int64(tally.Filtered), UnknownFields: int64(tally.UnknownFields),
	}
	if dropped {
		counts.Dropped = counts.Messages - counts.Tombstones - counts.Filtered
	} else {
		counts.Rows = int64(tally.Rows)
		counts.DeadLetters = int64(tally.DeadLetters)
	}
	if counts.DeadLetters > 0 {
		m.reportDeadLetters(held, tally.DeadLetters)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Add(counts)
	m.lastConfirm = time.Now()
}

// reportDeadLetters logs a batch's dead letters in one line, and passes the latest on.
func (m *meter) reportDeadLetters(spans []*batch.Span, count int) {
	var letters []status.DeadLetter
	for _, span := range spans {
		topic, partition := span.Partition.Topic, span.Partition.Name
		if first := span.Tally.First; first != nil && letters == nil {
			column, reason := decode.Explain(first.Cause)
			m.log.Warn("dead letters", "count", count, "to", m.deadLetterPlace, "topic", topic, "partition", partition,
				"offset", first.Offset, "column", column, "reason", reason)
		}
		for _, failure := range span.Tally.Recent {
			letter := status.DeadLetter{Time: time.Now().UTC(), Topic: topic, Partition: partition, Offset: failure.Offset, Value: failure.Excerpt}
			letter.Column, letter.Reason = decode.Explain(failure.Cause)
			letters = append(letters, letter)
		}
	}
	m.observer.Rejected(letters)
}

// countFailure counts a failed try, and logs it unless it only repeats the one before, which may be nil.
func (m *meter) countFailure(failure, before *problem.Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !failure.Paused {
		m.counts.Retries++
	}

	sameKind := before != nil && before.Cause == failure.Cause && before.Paused == failure.Paused
	quietFor := similarWarning
	if m.warnedOf == failure.Error() {
		quietFor = repeatWarning
	}
	if sameKind && time.Since(m.lastWarning) < quietFor {
		m.log.Debug("still waiting", "cause", failure.Cause, "error", failure.Err)
		return
	}

	m.lastWarning = time.Now()
	m.warnedOf = failure.Error()
	if failure.Paused {
		m.log.Error("paused", "cause", failure.Cause, "error", failure.Err)
	} else {
		m.log.Warn("waiting to try again", "cause", failure.Cause, "error", failure.Err)
	}
}

// sample notes whether there is lag, and what the worker is doing.
func (m *meter) sample(isBehind bool, now activity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hasResumedLocked(now) {
		m.occupiedSince = time.Time{}
	}
	m.wasStopped = now.stopped
	m.behindSince = since(m.behindSince, isBehind)
	m.occupiedSince = since(m.occupiedSince, isBehind && now.occupied)
}

func (m *meter) hasResumedLocked(now activity) bool { return m.wasStopped && !now.stopped }

// since returns the time from which a condition has held, or zero. It takes its own last result.
func since(before time.Time, holds bool) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case before.IsZero():
		return time.Now()
	}
	return before
}

// waited says for how long the worker has been behind without confirming anything, and for how
// much of that it has been stuck: occupied without a break, and without going on after a stop.
func (m *meter) waited(now activity) (behind, stuck time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.behindSince.IsZero() {
		behind = min(time.Since(m.behindSince), time.Since(m.lastConfirm))
	}
	if !m.occupiedSince.IsZero() && now.occupied && !m.hasResumedLocked(now) {
		stuck = min(time.Since(m.occupiedSince), behind)
	}
	return behind, stuck
}

func (m *meter) read() status.Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}
