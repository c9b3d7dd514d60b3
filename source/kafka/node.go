package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source/internal/pace"
)

const (
	requestTimeout = 10 * time.Second
	// fetchTimeout leaves time for the wait that a quota imposes before a fetch is sent.
	fetchTimeout = 30 * time.Second
	// suspectAfter is how long an answer is awaited before its broker is pinged, and silentAfter
	// how long the ping is awaited before the broker counts as silent.
	suspectAfter = time.Second
	silentAfter  = 2 * time.Second
)

// purpose is what a connection to a broker is used for. A broker answers a connection's requests
// in order, and franz-go waits out a quota's throttle in front of all that a client has for that
// broker. So each purpose has a client of its own.
type purpose int

const (
	pinging purpose = iota
	describing
	locating
	committing
	fetching
	rereading
	purposes
)

// connector makes a client for one address. The inlet is nil unless the client is for fetching.
type connector func(address string, in *inlet) (*kgo.Client, error)

// node is the broker at one address. It is safe for concurrent use, and no other mutex is taken under its own.
type node struct {
	address string
	connect connector
	// inlet is that of the connection for fetching.
	inlet inlet

	mu      sync.Mutex
	clients [purposes]*kgo.Client // each is made for its first request
	closed  bool
	// pingSent is zero unless a ping is under way.
	pingSent time.Time
	// ignoredPing says that the last ping to have ended got no answer.
	ignoredPing bool
}

// line is a node's connection for one purpose. It sends each request once, with a deadline of its own.
type line struct {
	node    *node
	purpose purpose
}

// Request makes a line a kmsg.Requestor.
func (l line) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	client, err := l.node.client(l.purpose)
	if err != nil {
		return nil, err
	}
	timeout := requestTimeout
	if req.Key() == kmsg.Fetch.Int16() {
		timeout = fetchTimeout
	}
	deadline := time.Now().Add(timeout)
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	resp, err := client.SeedBrokers()[0].Request(limited, req)
	switch {
	case err == nil || ctx.Err() != nil:
		return resp, err
	case time.Now().After(deadline):
		l.node.hangUp(l.purpose) // or the next request would wait behind this one
		return nil, fmt.Errorf("the broker at %s has not answered in %v", l.node.address, timeout)
	case errors.Is(err, kgo.ErrClientClosed):
		return nil, fmt.Errorf("the broker at %s has stopped answering, or has left the cluster", l.node.address)
	}
	return nil, err
}

func (n *node) client(use purpose) (_ *kgo.Client, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, kgo.ErrClientClosed
	}
	if n.clients[use] == nil {
		var in *inlet
		if use == fetching {
			in = &n.inlet
		}
		n.clients[use], err = n.connect(n.address, in)
	}
	return n.clients[use], err
}

// hangUp fails the requests that are under way for the purposes. The next ones connect anew.
func (n *node) hangUp(uses ...purpose) {
	for _, use := range uses {
		n.mu.Lock()
		client := n.clients[use]
		n.clients[use] = nil
		n.mu.Unlock()
		if client != nil {
			client.Close()
		}
	}
}

// abandon ends the wait for a broker that the cluster no longer lists.
func (n *node) abandon() {
	n.suspect()
	n.hangUp(describing, locating, committing, fetching, rereading)
}

func (n *node) close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	for use := range purposes {
		n.hangUp(use)
	}
}

// suspect pings the broker, unless a ping is under way.
func (n *node) suspect() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pingLocked()
}

func (n *node) pingLocked() {
	if n.closed || !n.pingSent.IsZero() {
		return
	}
	n.pingSent = time.Now()

	go func() {
		_, err := versionsOf(context.Background(), line{n, pinging})

		// A quick error is an answer too, and whoever asks next will report it.
		n.mu.Lock()
		defer n.mu.Unlock()
		n.ignoredPing = err != nil && time.Since(n.pingSent) > silentAfter
		n.pingSent = time.Time{}
	}()
}

// silent reports whether the broker is known to leave pings unanswered. Such a broker is pinged again.
func (n *node) silent() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ignoredPing {
		n.pingLocked()
		return true
	}
	return !n.pingSent.IsZero() && time.Since(n.pingSent) > silentAfter
}

// whenSilent watches a wait for the broker, and calls cut if the broker falls silent before stop.
func (n *node) whenSilent(cut func()) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for pace.Wait(ctx, suspectAfter) {
			if n.silent() {
				cut()
				return
			}
			n.suspect()
		}
	}()
	return stop
}

// versionsOf returns the highest version of each request that a broker takes.
func versionsOf(ctx context.Context, broker kmsg.Requestor) (map[kmsg.Key]int16, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName = clientID
	req.ClientSoftwareVersion = "1"
	resp, err := req.RequestWith(ctx, broker)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, err
	}

	versions := make(map[kmsg.Key]int16, len(resp.ApiKeys))
	for _, request := range resp.ApiKeys {
		versions[kmsg.Key(request.ApiKey)] = request.MaxVersion
	}
	return versions, nil
}
