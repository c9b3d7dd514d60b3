package link

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// server is the other end of a protocol whose frames are lines like "7 text".
type server struct {
	t        *testing.T
	listener net.Listener
	conn     net.Conn
	in       *bufio.Reader
	broken   chan struct{}
}

func newPair(t *testing.T) (*Peer[string], *server) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })

	s := &server{t: t, listener: listener, broken: make(chan struct{}, 8)}
	p := NewPeer(listener.Addr().String(), Options[string]{
		Read: func(in *bufio.Reader) (id uint32, reply string, err error) {
			_, err = fmt.Fscanln(in, &id, &reply)
			return id, reply, err
		},
		Broken: func() { s.broken <- struct{}{} },
	})
	t.Cleanup(p.Close)
	return p, s
}

func (s *server) accept() {
	s.t.Helper()
	conn, err := s.listener.Accept()
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { conn.Close() })
	s.conn = conn
	s.in = bufio.NewReader(conn)
}

func (s *server) receive() string {
	s.t.Helper()
	request, err := s.in.ReadString('\n')
	if err != nil {
		s.t.Fatal(err)
	}
	return request
}

func (s *server) send(reply string) { fmt.Fprint(s.conn, reply) }

// call starts a request, and returns a channel for its reply or the text of its error.
func call(ctx context.Context, p *Peer[string], timeout time.Duration, text string) <-chan string {
	outcome := make(chan string, 1)
	go func() {
		reply, err := p.Call(ctx, timeout, func(id uint32) []byte { return fmt.Appendln(nil, id, text) })
		if err != nil {
			reply = err.Error()
		}
		outcome <- reply
	}()
	return outcome
}

func expect(t *testing.T, outcome <-chan string, want string) {
	t.Helper()
	if got := <-outcome; !strings.Contains(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRepliesFindTheirRequestsInAnyOrder(t *testing.T) {
	p, s := newPair(t)
	first, second := call(t.Context(), p, time.Minute, "first"), call(t.Context(), p, time.Minute, "second")
	s.accept()
	earlier, later := s.receive(), s.receive()
	s.send("99 stray\n" + later + earlier)

	expect(t, first, "first")
	expect(t, second, "second")
	if p.Connections() != 1 {
		t.Errorf("%d connections were made", p.Connections())
	}
}

func TestBrokenConnectionFailsItsCallsAndIsOpenedAgain(t *testing.T) {
	p, s := newPair(t)
	outcome := call(t.Context(), p, time.Minute, "lost")
	s.accept()
	s.receive()
	s.conn.Close()
	expect(t, outcome, "broke")
	<-s.broken

	outcome = call(t.Context(), p, time.Minute, "again")
	s.accept()
	s.send(s.receive())
	expect(t, outcome, "again")
	if p.Connections() != 2 {
		t.Errorf("%d connections were made", p.Connections())
	}
}

func TestCancelledCallKeepsTheConnectionAndSilenceEndsIt(t *testing.T) {
	p, s := newPair(t)
	ctx, cancel := context.WithCancel(t.Context())
	outcome := call(ctx, p, time.Minute, "cancelled")
	s.accept()
	s.receive()
	cancel()
	expect(t, outcome, "context canceled")

	waiting := call(t.Context(), p, time.Minute, "waiting")
	s.receive() // on the same connection
	<-call(t.Context(), p, time.Millisecond, "unanswered")
	expect(t, waiting, "broke")
}

func TestSilenceEndsAProbedConnectionOnlyIfTheProbeIsUnanswered(t *testing.T) {
	p, s := newPair(t)
	p.options.Probe = func(id uint32) []byte { return fmt.Appendln(nil, id, "probe") }
	waiting := call(t.Context(), p, time.Minute, "waiting")
	s.accept()
	request := s.receive()

	expect(t, call(t.Context(), p, 200*time.Millisecond, "unanswered"), "gave no answer")
	s.receive()
	s.send(s.receive() + request) // the probe's answer comes first
	expect(t, waiting, "waiting")

	waiting = call(t.Context(), p, time.Minute, "waiting")
	s.receive()
	expect(t, call(t.Context(), p, time.Millisecond, "unanswered"), "gave no answer")
	expect(t, waiting, "broke")
}

func TestClosedPeerStaysClosed(t *testing.T) {
	p, _ := newPair(t)
	p.Close()
	expect(t, call(t.Context(), p, time.Minute, "late"), net.ErrClosed.Error())
}

func TestDialAsksForTLSSettingsEachTime(t *testing.T) {
	p, _ := newPair(t)
	asked, unreadable := 0, errors.New("unreadable")
	settings := func() (*tls.Config, error) {
		asked++
		return nil, unreadable
	}
	for want := 1; want <= 2; want++ {
		if _, err := Dial(t.Context(), p.Address, settings); !errors.Is(err, unreadable) || asked != want {
			t.Errorf("got %v after %d questions", err, asked)
		}
	}
}
