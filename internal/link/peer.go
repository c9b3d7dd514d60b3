// Package link carries numbered requests and their replies over one connection,
// which it opens again when it breaks.
package link

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Options describe a protocol whose replies are of type T.
type Options[T any] struct {
	TLS func() (*tls.Config, error)
	// Read returns the next reply with its request's number. An error ends the connection.
	Read func(*bufio.Reader) (id uint32, reply T, err error)
	// Broken, unless nil, is called when a connection has ended.
	Broken func()
	// Probe, unless nil, encodes a request that the server answers without the help of any other. A
	// connection that has been silent for a whole call then ends only if that gets no answer either.
	// If Probe is nil or returns nil, the connection ends at once.
	Probe func(id uint32) []byte
}

// longestProbe bounds the wait for the answer to a probe.
const longestProbe = 5 * time.Second

// Peer is one server. It is safe for concurrent use, and has one goroutine for each connection,
// which reads the replies. Locks are taken in the order dialing or connection.writing, then connection.mu.
type Peer[T any] struct {
	Address string

	options Options[T]
	dialing chan struct{} // a lock that a context can give up on
	current atomic.Pointer[connection[T]]
	closed  atomic.Bool
	dials   atomic.Int64
}

type connection[T any] struct {
	net.Conn
	replies atomic.Int64
	ended   chan struct{}
	writing sync.Mutex

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]chan T
	err     error
}

// NewPeer connects to nothing yet.
func NewPeer[T any](address string, options Options[T]) *Peer[T] {
	return &Peer[T]{Address: address, options: options, dialing: make(chan struct{}, 1)}
}

// Connections counts those made so far. What a server ties to a connection is gone
// when this has changed.
func (p *Peer[T]) Connections() int64 { return p.dials.Load() }

// Call sends the frame that encode makes for a request number, and waits for its reply.
func (p *Peer[T]) Call(ctx context.Context, timeout time.Duration, encode func(id uint32) []byte) (reply T, err error) {
	deadline := time.Now().Add(timeout)
	c, err := p.connect(ctx, deadline)
	if err != nil {
		return reply, err
	}

	id, answer := c.expect()
	defer c.forget(id)
	before := c.replies.Load()
	c.write(encode(id), deadline)

	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case reply = <-answer:
		return reply, nil
	case <-c.ended:
		return reply, fmt.Errorf("the connection to %s broke: %w", p.Address, c.err)
	case <-ctx.Done():
		return reply, ctx.Err()
	case <-timer.C:
		err = fmt.Errorf("%s gave no answer in %v", p.Address, timeout)
		if c.replies.Load() == before { // nor to anyone else, so the path may be dead
			p.endIfDead(c, min(timeout, longestProbe), err)
		}
		return reply, err
	}
}

// endIfDead ends a silent connection, unless something arrives in time after a probe. It does not wait for that.
func (p *Peer[T]) endIfDead(c *connection[T], timeout time.Duration, cause error) {
	if p.options.Probe == nil {
		c.end(cause)
		return
	}
	id, _ := c.expect()
	c.forget(id) // any reply will do
	frame := p.options.Probe(id)
	if frame == nil {
		c.end(cause)
		return
	}

	before := c.replies.Load()
	go c.write(frame, time.Now().Add(timeout))
	time.AfterFunc(timeout, func() {
		if c.replies.Load() == before {
			c.end(cause)
		}
	})
}

func (p *Peer[T]) connect(ctx context.Context, deadline time.Time) (*connection[T], error) {
	if c := p.current.Load(); c.alive() {
		return c, nil
	}

	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case p.dialing <- struct{}{}:
		defer func() { <-p.dialing }()
	case <-ctx.Done():
		return nil, fmt.Errorf("cannot reach %s: %w", p.Address, ctx.Err())
	}
	if c := p.current.Load(); c.alive() {
		return c, nil
	}

	conn, err := Dial(ctx, p.Address, p.options.TLS)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", p.Address, err)
	}

	c := &connection[T]{Conn: conn, ended: make(chan struct{}), waiting: map[uint32]chan T{}}
	p.dials.Add(1)
	p.current.Store(c)
	if p.closed.Load() {
		c.end(net.ErrClosed)
	}
	go p.receive(c)
	return c, nil
}

func (p *Peer[T]) receive(c *connection[T]) {
	for in := bufio.NewReaderSize(c, 32<<10); ; {
		id, reply, err := p.options.Read(in)
		if err != nil {
			c.end(err)
			if p.options.Broken != nil && !p.closed.Load() {
				p.options.Broken()
			}
			return
		}
		c.replies.Add(1)
		if answer := c.forget(id); answer != nil {
			answer <- reply
		}
	}
}

// Break ends the connection over a reply that makes no sense.
func (p *Peer[T]) Break(cause error) {
	if c := p.current.Load(); c != nil {
		c.end(cause)
	}
}

// Close ends the connection for good.
func (p *Peer[T]) Close() {
	p.closed.Store(true)
	p.Break(errors.New("it was closed"))
}

func (c *connection[T]) alive() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.ended:
		return false
	default:
		return true
	}
}

func (c *connection[T]) expect() (uint32, chan T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID = c.lastID%(1<<31-1) + 1 // the servers take it for a signed number
	c.waiting[c.lastID] = make(chan T, 1)
	return c.lastID, c.waiting[c.lastID]
}

func (c *connection[T]) forget(id uint32) chan T {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := c.waiting[id]
	delete(c.waiting, id)
	return answer
}

func (c *connection[T]) write(frame []byte, deadline time.Time) {
	c.writing.Lock()
	defer c.writing.Unlock()
	err := c.SetWriteDeadline(deadline)
	if err == nil {
		_, err = c.Write(frame)
	}
	if err != nil {
		c.end(err)
	}
}

func (c *connection[T]) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = cause
		close(c.ended)
		reset(c.Conn)
	}
}
