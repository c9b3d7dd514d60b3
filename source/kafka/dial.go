package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/link"
)

func (c *consumer) dial(ctx context.Context, _, address string) (net.Conn, error) {
	conn, err := link.Dial(ctx, address, c.cfg.TLS)
	if err != nil || c.cfg.TLS != nil {
		return conn, err
	}
	return &plainConn{Conn: conn}, nil
}

var errSilent = errors.New("the broker does not answer")

// dialUnlessSilent dials for a client that picks brokers itself. franz-go would wait out its
// timeouts on one that hangs, and keep it as the coordinator. After a failed dial it looks further.
func (c *consumer) dialUnlessSilent(ctx context.Context, network, address string) (net.Conn, error) {
	refusal := &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("%s: %w", address, errSilent)}
	broker := c.brokers.nodeAt(address)
	if broker.silent() {
		return nil, refusal
	}

	dialing, cut := context.WithCancel(ctx)
	defer cut()
	defer broker.whenSilent(cut)()
	conn, err := c.dial(dialing, network, address)
	switch {
	case err == nil:
		return &watchedConn{Conn: conn, brokers: c.brokers, address: address}, nil
	case dialing.Err() != nil && ctx.Err() == nil:
		return nil, refusal
	}
	return nil, err
}

// watchedConn closes itself if its broker falls silent. franz-go reads only while it expects an answer.
type watchedConn struct {
	net.Conn
	brokers *directory
	address string
}

func (w *watchedConn) Read(b []byte) (int, error) {
	stop := w.brokers.nodeAt(w.address).whenSilent(func() { w.Close() })
	defer stop()
	return w.Conn.Read(b)
}

// plainConn notices a TLS alert, which would pass for the length of a huge response.
type plainConn struct {
	net.Conn
	answered bool
}

func (p *plainConn) Read(b []byte) (int, error) {
	n, err := p.Conn.Read(b)
	if !p.answered && bytes.HasPrefix(b[:n], []byte{21, 3}) {
		return 0, errors.New("that port speaks TLS; set the source's tls")
	}
	p.answered = p.answered || n > 0
	return n, err
}

// unreachable names the likely cause of a request that got no answer.
func unreachable(err error) error {
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("Kafka refuses the credentials; check the source's username, password and sasl: %w", err) //nolint:staticcheck // a name
	case hungUp || errors.Is(err, io.EOF):
		return fmt.Errorf("cannot reach Kafka, which hangs up; does that port need tls, a client certificate or sasl? %w", err)
	}
	return fmt.Errorf("cannot reach Kafka: %w", err)
}
