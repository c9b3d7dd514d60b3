package kafka

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// longestLease is how long an oversized response counts against the others. A broker that hangs
	// in the middle of one, or a handler that does not return, keeps them waiting no longer.
	longestLease = 2 * time.Second
	// longestQueueing is how long a response waits for its lease. It is well below fetchTimeout.
	longestQueueing = 10 * time.Second
)

// oversizeMemory bounds the oversized responses that all sources of a driver hold at once. A
// response is oversized if it has more than twice what was asked for, which happens because its
// first batch always comes whole.
//
// Bounding the requests would not do. Nobody knows which long poll is going to bring such a batch,
// and those that bring nothing would keep the others waiting. So a response waits in its socket
// once its length is known; see inlet.
//
// It is safe for concurrent use. No other mutex is taken under its own.
type oversizeMemory struct {
	mu            sync.Mutex
	limit, leased int
	// waiting is served in order. One lease is always granted, whatever its size.
	waiting []*lease
}

// lease is the room for one oversized response. A nil lease stands for any other response.
type lease struct {
	memory *oversizeMemory
	bytes  int
	// granted is closed when the response may be read.
	granted chan struct{}
	// users are the fetcher, and the chunks whose messages lie in the response.
	users atomic.Int32

	// expiry is non-nil while the lease counts. It is guarded by the memory's mutex.
	expiry *time.Timer
}

// resize changes the limit by what a source brings when it starts, or takes away when it stops.
func (m *oversizeMemory) resize(by int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limit += by
	m.grantFittingLocked()
}

// await returns a lease with one user. If ctx ends or the wait gets too long, that exceeds the limit.
func (m *oversizeMemory) await(ctx context.Context, bytes int) *lease {
	l := &lease{memory: m, bytes: bytes, granted: make(chan struct{})}
	l.users.Store(1)
	m.mu.Lock()
	m.waiting = append(m.waiting, l)
	m.grantFittingLocked()
	m.mu.Unlock()

	select {
	case <-l.granted:
		return l
	case <-ctx.Done():
	case <-time.After(longestQueueing):
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if at := slices.Index(m.waiting, l); at >= 0 {
		m.grantLocked(at)
	}
	return l
}

func (m *oversizeMemory) grantFittingLocked() {
	for len(m.waiting) > 0 && (m.leased == 0 || m.leased+m.waiting[0].bytes <= m.limit) {
		m.grantLocked(0)
	}
}

func (m *oversizeMemory) grantLocked(at int) {
	l := m.waiting[at]
	m.waiting = slices.Delete(m.waiting, at, at+1)
	m.leased += l.bytes
	l.expiry = time.AfterFunc(longestLease, l.end)
	close(l.granted)
}

// share adds a user.
func (l *lease) share() *lease {
	if l != nil {
		l.users.Add(1)
	}
	return l
}

// release ends the lease with its last user.
func (l *lease) release() {
	if l != nil && l.users.Add(-1) == 0 {
		l.end()
	}
}

func (l *lease) end() {
	m := l.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.expiry == nil {
		return
	}

	l.expiry.Stop()
	l.expiry = nil
	m.leased -= l.bytes
	m.grantFittingLocked()
}
