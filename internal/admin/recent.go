package admin

import (
	"maps"
	"sync"
	"time"
)

// recentFor is how long an answer that other instances have had a part in is given again.
const recentFor = time.Second

// recent remembers answers for a moment, and works out one at a time. So however many requests
// come, the other instances get one at a time, and one a second for the same thing.
//
// Its zero value is ready, and it is safe for concurrent use. Callers share an answer, and must not change it.
type recent[T any] struct {
	mu      sync.Mutex
	answers map[string]recentAnswer[T]
}

type recentAnswer[T any] struct {
	value T
	at    time.Time
}

func (r *recent[T]) get(key string, workOut func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.answers, func(_ string, a recentAnswer[T]) bool { return time.Since(a.at) >= recentFor })
	if known, ok := r.answers[key]; ok {
		return known.value
	}

	value := workOut()
	if r.answers == nil {
		r.answers = map[string]recentAnswer[T]{}
	}
	r.answers[key] = recentAnswer[T]{value: value, at: time.Now()}
	return value
}

func (r *recent[T]) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.answers)
}
