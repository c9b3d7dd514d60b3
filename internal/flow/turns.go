package flow

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"chsink/source"
)

// turns tells a partition that is left out from one that waits for its turn.
//
// A fixed limit on the wait cannot: in a catch-up, one round over thousands of partitions takes
// minutes. But in a round, partitions that have waited about as long keep being served. So a
// partition's wait is excused whenever one is served that has waited at least half as long.
//
// It holds one entry for each partition that has lag. It is safe for concurrent use, and no other
// lock is taken under mu.
type turns struct {
	mu      sync.Mutex
	waits   map[*source.Assignment]*wait
	samples int
}

// wait is the time that a partition with lag has spent at one confirmed position.
type wait struct {
	confirmed source.Position
	began     time.Time
	// length counts only the time in which the source could have delivered, and unexcused
	// the part of that since the last excuse.
	length, unexcused time.Duration
	// lastSample finds the partitions that are gone.
	lastSample int
}

// sample adds step to the wait of each partition that has lag and has not moved. It returns the
// longest wait that has ended.
func (t *turns) sample(lags []source.Lag, step time.Duration) (longestServed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples++

	for _, lag := range lags {
		w := t.waits[lag.Assignment]
		isServed := w != nil && w.confirmed != lag.Confirmed
		if isServed {
			longestServed = max(longestServed, w.length)
		}

		switch {
		case lag.Messages == 0:
		case w == nil || isServed:
			t.beginLocked(lag)
		default:
			w.length += step
			w.unexcused += step
			w.lastSample = t.samples
		}
	}

	maps.DeleteFunc(t.waits, func(_ *source.Assignment, w *wait) bool { return w.lastSample != t.samples })
	return longestServed
}

func (t *turns) beginLocked(lag source.Lag) {
	if t.waits == nil {
		t.waits = map[*source.Assignment]*wait{}
	}
	t.waits[lag.Assignment] = &wait{confirmed: lag.Confirmed, began: time.Now(), lastSample: t.samples}
}

// excuse takes the longest wait that has just ended among all partitions of the source.
func (t *turns) excuse(longestServed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.waits {
		if w.length <= 2*longestServed {
			w.unexcused = 0
		}
	}
}

// forget drops all waits.
func (t *turns) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waits = nil
}

// leftOut is the partitions that have waited too long.
type leftOut struct {
	count int
	// first has waited longest, from since.
	first *source.Assignment
	since time.Time
}

// overdue finds those of the partitions that still stand where they have waited for longer than patience.
func (t *turns) overdue(lags []source.Lag, patience time.Duration) leftOut {
	t.mu.Lock()
	defer t.mu.Unlock()

	var found leftOut
	for _, lag := range lags {
		w := t.waits[lag.Assignment]
		if w == nil || w.unexcused <= patience || w.confirmed != lag.Confirmed || lag.Messages == 0 {
			continue
		}
		found.count++
		if found.first == nil || cmp.Or(w.began.Compare(found.since), ComparePartitions(lag.Assignment, found.first)) < 0 {
			found.first, found.since = lag.Assignment, w.began
		}
	}
	return found
}
