package testserver

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"sync"
	"time"
)

// Cutter stands between one client and its brokers, whatever their protocol, and cuts their
// connections. Where one broker names another, the client gets the address of that one's front, and
// so cannot go round it. A Cutter is safe for concurrent use.
type Cutter struct {
	mu      sync.Mutex
	fronts  map[string]*Front // by the broker's address
	clients map[net.Conn]struct{}
	armed   *trap
}

// trap waits for one request.
type trap struct {
	matches func(request []byte) bool
	delay   time.Duration
	sprung  chan struct{}
}

// NewCutter stands before no broker yet.
func NewCutter() *Cutter {
	return &Cutter{fronts: map[string]*Front{}, clients: map[net.Conn]struct{}{}}
}

// Front returns an address that leads to target.
func (c *Cutter) Front(target string) (string, error) {
	front, err := startTCPFront(func(client net.Conn, closed <-chan struct{}) {
		c.track(client)
		defer c.forget(client)
		splice(&cuttableConn{Conn: client, cutter: c, muted: make(chan struct{})}, target, closed)
	})
	if err != nil {
		return "", err
	}
	if len(front.Address()) != len(target) {
		front.Close()
		return "", fmt.Errorf("%s cannot replace %s in an answer, as their lengths differ", front.Address(), target)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.fronts[target] = front
	return front.Address(), nil
}

// LoseAnswer cuts the connection of the next request that matches. The broker gets the
// request, and the client never gets the answer. Without a delay, the client sees the cut once the
// broker has read the request. With one, it sees the cut at once, and the request arrives that much later.
//
// The channel is closed when such a request has come. A second call replaces the first.
func (c *Cutter) LoseAnswer(matches func(request []byte) bool, delay time.Duration) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed = &trap{matches: matches, delay: delay, sprung: make(chan struct{})}
	return c.armed.sprung
}

// Disarm takes LoseAnswer back.
func (c *Cutter) Disarm() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed = nil
}

// CutAll closes every open connection.
func (c *Cutter) CutAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for client := range c.clients {
		client.Close()
	}
}

// Close stops all fronts.
func (c *Cutter) Close() {
	c.mu.Lock()
	fronts := maps.Clone(c.fronts)
	c.mu.Unlock()

	for _, front := range fronts {
		front.Close()
	}
}

func (c *Cutter) track(client net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients[client] = struct{}{}
}

func (c *Cutter) forget(client net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.clients, client)
}

// spring returns the trap that a client's bytes have set off, or nil.
func (c *Cutter) spring(sent []byte) *trap {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.armed
	if t == nil || !t.matches(sent) {
		return nil
	}

	c.armed = nil
	close(t.sprung)
	return t
}

// withFronts replaces the brokers' addresses in an answer.
func (c *Cutter) withFronts(answer []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for target, front := range c.fronts {
		answer = bytes.ReplaceAll(answer, []byte(target), []byte(front.Address()))
	}
	return answer
}

// cuttableConn is a client's connection. It relies on a small request or answer arriving in one read.
type cuttableConn struct {
	net.Conn
	cutter *Cutter
	muted  chan struct{}
}

// Read ends the client's bytes behind a trapped request. The broker then hangs up, which cuts the client off.
func (c *cuttableConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	t := c.cutter.spring(p[:n])
	if t == nil {
		return n, err
	}

	close(c.muted)
	if t.delay > 0 {
		c.Close()
		time.Sleep(t.delay)
	}
	return n, io.EOF
}

func (c *cuttableConn) Write(p []byte) (int, error) {
	select {
	case <-c.muted:
		return len(p), nil
	default:
		return c.Conn.Write(c.cutter.withFronts(p))
	}
}
