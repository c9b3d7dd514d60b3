package kafka

import (
	"context"
	"sync/atomic"
)

// alarm wakes one goroutine. A ring while that is awake is kept for its next wait.
type alarm chan struct{}

func newAlarm() alarm { return make(alarm, 1) }

func (a alarm) ring() {
	select {
	case a <- struct{}{}:
	default:
	}
}

// clear takes back a ring that has not been waited for.
func (a alarm) clear() {
	select {
	case <-a:
	default:
	}
}

// wait waits for a ring, and reports whether ctx is still alive.
func (a alarm) wait(ctx context.Context) bool {
	select {
	case <-a:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// latestError passes an error, or nil, from one goroutine to others.
type latestError struct{ stored atomic.Pointer[error] }

func (l *latestError) set(err error) { l.stored.Store(&err) }

func (l *latestError) get() error {
	if err := l.stored.Load(); err != nil {
		return *err
	}
	return nil
}
