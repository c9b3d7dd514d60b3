package pipeline

import (
	"sync"

	"chsink/internal/flow"
	"chsink/internal/status"
)

// refusingAfter is how many dead letters in a row make a worker count as refusing, once it has written a row.
const refusingAfter = 10

// refusalRecord tells which of a mapping's workers turn every message into a dead letter. It counts
// messages and not time, so that a quiet topic neither hides that nor is blamed for one bad message.
//
// The monitor writes it, and any goroutine may read it. No other lock is taken under mu.
type refusalRecord struct {
	mu sync.Mutex
	// streaks has the workers that have written a row or a dead letter.
	streaks map[*flow.Worker]refusalStreak
}

// refusalStreak follows one worker's counts.
type refusalStreak struct {
	// rows and deadLetters are the totals at the last sample.
	rows, deadLetters int64
	// length counts the dead letters since the last sample in which rows were written.
	length int64
}

func (s refusalStreak) after(counts status.Counts) refusalStreak {
	next := refusalStreak{rows: counts.Rows, deadLetters: counts.DeadLetters}
	if counts.Rows == s.rows {
		next.length = s.length + counts.DeadLetters - s.deadLetters
	}
	return next
}

// sample takes all the mapping's workers, and forgets any others.
func (r *refusalRecord) sample(workers []*flow.Worker) {
	counts := make([]status.Counts, len(workers))
	for i, worker := range workers {
		counts[i] = worker.Counts()
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	streaks := make(map[*flow.Worker]refusalStreak, len(r.streaks))
	for i, worker := range workers {
		if counts[i].Rows > 0 || counts[i].DeadLetters > 0 {
			streaks[worker] = r.streaks[worker].after(counts[i])
		}
	}
	r.streaks = streaks
}

func (r *refusalRecord) isRefusing(worker *flow.Worker) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	streak := r.streaks[worker]
	return streak.length >= refusingAfter || streak.length > 0 && streak.rows == 0
}

// clear starts all streaks anew, when a replay has shown that the fault is mended.
func (r *refusalRecord) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for worker, streak := range r.streaks {
		streak.length = 0
		r.streaks[worker] = streak
	}
}
