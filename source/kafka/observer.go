package kafka

import (
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// clientAccess calls use with a client that can ask the group's coordinator.
type clientAccess func(use func(*kadm.Client) error) error

// accessTo is for the client of a member, which finds a new coordinator through its heartbeats and joins.
func accessTo(member *kgo.Client) clientAccess {
	return func(use func(*kadm.Client) error) error { return use(kadm.NewClient(member)) }
}

// observer asks about the group without being a member. For offsets and descriptions, a franz-go
// client keeps a coordinator that it cannot dial for ever, so the observer replaces a client that
// has got no answer. It is safe for concurrent use.
type observer struct {
	newClient func() (*kgo.Client, error)

	mu     sync.Mutex
	client *kgo.Client // nil until the next question
	closed bool
}

// access is a clientAccess.
func (o *observer) access(use func(*kadm.Client) error) error {
	client, err := o.current()
	if err != nil {
		return err
	}

	err = use(kadm.NewClient(client))
	if _, isAnswer := errors.AsType[*kerr.Error](err); err != nil && !isAnswer {
		o.discard(client)
	}
	return err
}

func (o *observer) current() (_ *kgo.Client, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil, kgo.ErrClientClosed
	}
	if o.client == nil {
		o.client, err = o.newClient()
	}
	return o.client, err
}

// discard closes a client, unless that has been done. Questions that are under way on it fail, and are asked again.
func (o *observer) discard(client *kgo.Client) {
	o.mu.Lock()
	isCurrent := o.client == client
	if isCurrent {
		o.client = nil
	}
	o.mu.Unlock()

	if isCurrent && client != nil {
		client.Close()
	}
}

func (o *observer) close() {
	o.mu.Lock()
	o.closed = true
	client := o.client
	o.mu.Unlock()
	o.discard(client)
}
