package kafka

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// lengthBytes is the size of the length with which each response starts.
const lengthBytes = 4

// inlet is where a fetcher meets the connection on which its response arrives. franz-go makes
// room for a whole response as soon as it has read the length, so the connection keeps the length
// of an oversized one back until that has a lease.
//
// It is safe for concurrent use. Should two fetchers share an address, a lease may go to the wrong
// one or to none, and then ends when it expires.
type inlet struct {
	awaited atomic.Pointer[awaitedResponse]
}

type awaitedResponse struct {
	// request ends the wait for a lease.
	request context.Context
	// oversizedFrom is the least length that needs a lease.
	oversizedFrom int
	lease         atomic.Pointer[lease]
}

// expect comes before a request for so many bytes.
func (in *inlet) expect(request context.Context, askedBytes int) *awaitedResponse {
	awaited := &awaitedResponse{request: request, oversizedFrom: 2*askedBytes + 1}
	in.awaited.Store(awaited)
	return awaited
}

// inletConn follows the responses on a connection for fetches. One goroutine reads at a time.
type inletConn struct {
	net.Conn
	inlet  *inlet
	memory *oversizeMemory

	// closed ends with the connection.
	closed     context.Context
	markClosed context.CancelFunc

	// unreadLength is what is left to hand on of the current response's length, and unreadBody of the rest.
	length       [lengthBytes]byte
	unreadLength []byte
	unreadBody   int

	mu       sync.Mutex
	deadline time.Time // for reading
}

func newInletConn(conn net.Conn, in *inlet, memory *oversizeMemory) *inletConn {
	closed, markClosed := context.WithCancel(context.Background())
	return &inletConn{Conn: conn, inlet: in, memory: memory, closed: closed, markClosed: markClosed}
}

func (c *inletConn) Read(b []byte) (int, error) {
	if len(c.unreadLength) == 0 && c.unreadBody == 0 {
		if _, err := io.ReadFull(c.Conn, c.length[:]); err != nil {
			return 0, err
		}
		c.unreadLength = c.length[:]
		c.unreadBody = max(int(int32(binary.BigEndian.Uint32(c.length[:]))), 0)
		c.awaitRoom(c.unreadBody)
	}

	if len(c.unreadLength) > 0 {
		n := copy(b, c.unreadLength)
		c.unreadLength = c.unreadLength[n:]
		return n, nil
	}
	n, err := c.Conn.Read(b[:min(len(b), c.unreadBody)])
	c.unreadBody -= n
	return n, err
}

// awaitRoom gets a lease for a response that needs one. The wait does not count against the deadline.
func (c *inletConn) awaitRoom(bytes int) {
	awaited := c.inlet.awaited.Load()
	if awaited == nil || bytes < awaited.oversizedFrom {
		return
	}

	ctx, cancel := context.WithCancel(awaited.request)
	defer cancel()
	defer context.AfterFunc(c.closed, cancel)()
	began := time.Now()
	awaited.lease.Swap(c.memory.await(ctx, bytes)).release()

	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil && !c.deadline.IsZero() {
		_ = c.Conn.SetReadDeadline(c.deadline.Add(time.Since(began))) // the next Read meets any error
	}
}

func (c *inletConn) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = deadline
	return c.Conn.SetReadDeadline(deadline)
}

func (c *inletConn) Close() error {
	c.markClosed()
	return c.Conn.Close()
}
