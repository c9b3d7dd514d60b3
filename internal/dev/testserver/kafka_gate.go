package testserver

import (
	"io"
	"net"
	"sync"
)

// Gate stands before a server and can go silent, like a firewall that drops packets. It then
// accepts connections and keeps those that it has, but holds all their bytes back.
type Gate struct {
	*Front

	mu     sync.Mutex
	opened chan struct{} // closed while bytes pass
}

// StartGate starts an open gate before target, whatever its protocol.
func StartGate(target string) (*Gate, error) {
	g := &Gate{opened: make(chan struct{})}
	close(g.opened)

	var err error
	g.Front, err = startTCPFront(func(client net.Conn, closed <-chan struct{}) {
		splice(gatedConn{Conn: client, gate: g, closed: closed}, target, closed)
	})
	return g, err
}

// Silence holds all bytes back until resume is called, which may be done more than once.
func (g *Gate) Silence() (resume func()) {
	opened := make(chan struct{})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = opened
	return sync.OnceFunc(func() { close(opened) })
}

// gatedConn is a client's connection, on which bytes pass only while the gate is open.
type gatedConn struct {
	net.Conn
	gate   *Gate
	closed <-chan struct{}
}

func (c gatedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.awaitOpen() {
		return 0, io.ErrClosedPipe
	}
	return n, err
}

func (c gatedConn) Write(p []byte) (int, error) {
	if !c.awaitOpen() {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(p)
}

// awaitOpen reports false if the gate is shut down first.
func (c gatedConn) awaitOpen() bool {
	c.gate.mu.Lock()
	opened := c.gate.opened
	c.gate.mu.Unlock()

	select {
	case <-opened:
		return true
	case <-c.closed:
		return false
	}
}
