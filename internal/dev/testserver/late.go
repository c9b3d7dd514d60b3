package testserver

import (
	"io"
	"net"
	"sync"
	"time"
)

// What a late front holds back for one connection: up to latePieces reads of up to latePieceBytes.
const (
	latePieces     = 4096
	latePieceBytes = 256 << 10
)

// StartLateFront stands before target, whatever its protocol, and holds each byte of its replies
// back by delay. It does not limit the bandwidth.
func StartLateFront(target string, delay time.Duration) (*Front, error) {
	buffers := &sync.Pool{}
	return startTCPFront(func(client net.Conn, closed <-chan struct{}) {
		late := &lateConn{Conn: client, delay: delay, buffers: buffers, pieces: make(chan latePiece, latePieces), closed: closed}
		spliced := make(chan struct{})
		go func() {
			defer close(spliced)
			splice(late, target, closed)
		}()
		late.passOn(spliced)
	})
}

// lateConn is a client's connection, to which each write is passed on after a delay.
type lateConn struct {
	net.Conn
	delay   time.Duration
	buffers *sync.Pool
	pieces  chan latePiece
	closed  <-chan struct{}
}

type latePiece struct {
	buffer *[latePieceBytes]byte
	size   int
	due    time.Time
}

// ReadFrom takes in the replies. io.Copy prefers it to Write.
func (c *lateConn) ReadFrom(server io.Reader) (total int64, err error) {
	for {
		buffer, pooled := c.buffers.Get().(*[latePieceBytes]byte)
		if !pooled {
			buffer = new([latePieceBytes]byte)
		}
		size, err := server.Read(buffer[:])
		if err != nil {
			return total, err
		}

		total += int64(size)
		select {
		case c.pieces <- latePiece{buffer, size, time.Now().Add(c.delay)}:
		case <-c.closed:
			return total, io.ErrClosedPipe
		}
	}
}

// passOn writes each piece when it is due, until none is left and no more can come.
func (c *lateConn) passOn(spliced <-chan struct{}) {
	for {
		select {
		case piece := <-c.pieces:
			time.Sleep(time.Until(piece.due))
			_, _ = c.Write(piece.buffer[:piece.size]) // the server of a client that has gone is still read to its end
			c.buffers.Put(piece.buffer)
		case <-spliced:
			if len(c.pieces) == 0 {
				return
			}
		}
	}
}
