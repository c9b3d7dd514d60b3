package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/dev/testenv"
)

const askedBytes = 100

// incoming is one response on a connection of its own.
type incoming struct {
	conn    *inletConn
	awaited *awaitedResponse
	cancel  context.CancelFunc
	// begun says that the reader has learnt the length, and so would have made room for it.
	begun atomic.Bool
	// read brings the error of reading it all.
	read chan error
}

// receive has a broker send so many bytes of a response with a length.
func receive(t *testing.T, memory *oversizeMemory, length, sentBytes int) *incoming {
	client, broker := net.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	in := &inlet{}
	r := &incoming{conn: newInletConn(client, in, memory), awaited: in.expect(ctx, askedBytes), cancel: cancel, read: make(chan error, 1)}
	t.Cleanup(func() { r.conn.Close() })
	testenv.Check(t, r.conn.SetReadDeadline(time.Now().Add(longestLease/2)))

	response := append(binary.BigEndian.AppendUint32(nil, uint32(length)), bytes.Repeat([]byte{7}, length)...)
	go func() { _, _ = broker.Write(response[:sentBytes]) }()
	go func() {
		got := make([]byte, len(response))
		_, err := io.ReadFull(r.conn, got[:lengthBytes])
		r.begun.Store(err == nil)
		if err == nil {
			_, err = io.ReadFull(r.conn, got[lengthBytes:])
		}
		if err == nil && !bytes.Equal(got, response) {
			err = errCorrupt
		}
		r.read <- err
	}()
	synctest.Wait()
	return r
}

func receiveWhole(t *testing.T, memory *oversizeMemory, length int) *incoming {
	return receive(t, memory, length, lengthBytes+length)
}

func expectBegun(t *testing.T, when string, want int, all ...*incoming) {
	t.Helper()
	synctest.Wait()
	for i, r := range all {
		if r.begun.Load() != (i < want) {
			t.Errorf("%s: response %d has begun: %t", when, i, r.begun.Load())
		}
	}
}

func TestOversizedResponsesAreReadInTurnAsFarAsTheyFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := &oversizeMemory{limit: 1000}
		idle := receive(t, memory, 400, 0)
		all := []*incoming{receiveWhole(t, memory, 400), receiveWhole(t, memory, 400), receiveWhole(t, memory, 5000), receiveWhole(t, memory, 201)}
		expectBegun(t, "at first", 2, all...)
		expectBegun(t, "beside them", 1, receiveWhole(t, memory, 2*askedBytes), idle)

		chunk := all[0].awaited.lease.Load().share()
		all[0].awaited.lease.Load().release()
		all[1].awaited.lease.Load().release()
		expectBegun(t, "while a chunk lies in one", 2, all...)
		chunk.release()
		expectBegun(t, "when nothing is held", 3, all...)
		all[2].awaited.lease.Load().release()
		expectBegun(t, "in the end", 4, all...)

		for _, r := range all {
			testenv.Check(t, <-r.read)
		}
	})
}

func TestBrokerThatHangsInAResponseHoldsTheOthersUpOnlyForItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := &oversizeMemory{limit: 1000}
		hung, next := receive(t, memory, 1000, 10), receiveWhole(t, memory, 1000)
		expectBegun(t, "at first", 1, hung, next)

		time.Sleep(longestLease)
		expectBegun(t, "after the lease", 2, hung, next)
		testenv.Check(t, <-next.read) // although its deadline has passed in the wait
	})
}

func TestWaitForALeaseEndsWithTheRequestOrTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := &oversizeMemory{limit: 1000}
		all := []*incoming{receiveWhole(t, memory, 1000), receiveWhole(t, memory, 1000), receiveWhole(t, memory, 1000)}
		all[1].cancel()
		expectBegun(t, "after a cancellation", 2, all...)
		all[2].conn.Close()
		expectBegun(t, "after a close", 3, all...)

		time.Sleep(2 * longestLease)
		memory.mu.Lock()
		defer memory.mu.Unlock()
		if memory.leased != 0 || len(memory.waiting) != 0 {
			t.Errorf("%d bytes are leased, and %d responses wait", memory.leased, len(memory.waiting))
		}
	})
}
