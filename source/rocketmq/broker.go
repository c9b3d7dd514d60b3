package rocketmq

import (
	"errors"
	"sync"
	"sync/atomic"

	"chsink/internal/remoting"
)

// broker is what the goroutines that deal with one broker name share.
type broker struct {
	name string
	// up says that the broker has taken the last heartbeat, and left no request unanswered since.
	// While it is not, its queues are not pulled.
	up atomic.Bool
	// slot is a pull slot of its own, which a broker that hangs cannot take from it.
	slot chan struct{}
	// wake asks its session for a round.
	wake signal
	// committing is held while offsets are stored, so that they arrive in order.
	committing sync.Mutex
}

func newBroker(name string) *broker {
	return &broker{name: name, slot: make(chan struct{}, 1), wake: newSignal()}
}

// signal wakes one goroutine. Those that are sent while it is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// isRefusal reports whether the error is a server's answer, and not the lack of one.
func isRefusal(err error) bool {
	_, refused := errors.AsType[*remoting.Refusal](err)
	return refused
}

// othersAreUp reports whether waiting for the broker would hold up another.
func (c *consumer) othersAreUp(b *broker) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.brokers {
		if other != b && other.up.Load() {
			return true
		}
	}
	return false
}

// wakeSessions has every broker's session make a round.
func (c *consumer) wakeSessions() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range c.brokers {
		b.wake.send()
	}
}
