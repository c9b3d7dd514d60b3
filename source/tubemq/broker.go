package tubemq

import (
	"context"
	"sync/atomic"
	"time"
)

// silentAfter is how long a broker may leave requests unanswered before nothing waits for it
// but its own partitions, and their lag counts as unknown.
const silentAfter = 2 * time.Second

// broker is what the partitions on one broker share. It is safe for concurrent use.
type broker struct {
	// slots bounds the fetches under way. Each broker has its own, so that one that hangs holds no other's.
	slots chan struct{}
	// askedAt is when the first request since its last reply was sent. It is nil if none has been.
	askedAt atomic.Pointer[time.Time]
}

// newBroker gives a broker its part of the memory that so many share, and at least one fetch.
func newBroker(bufferBytes, brokers int) *broker {
	const mostFetches = 16
	fetches := min(bufferBytes/(2*fetchBytes), mostFetches) / brokers
	return &broker{slots: make(chan struct{}, max(fetches, 1))}
}

// takeSlot reports false if ctx ends first.
func (b *broker) takeSlot(ctx context.Context) bool {
	select {
	case b.slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (b *broker) freeSlot() { <-b.slots }

func (b *broker) noteRequest() {
	now := time.Now()
	b.askedAt.CompareAndSwap(nil, &now)
}

func (b *broker) noteReply() { b.askedAt.Store(nil) }

func (b *broker) isSilent() bool {
	asked := b.askedAt.Load()
	return asked != nil && time.Since(*asked) > silentAfter
}
