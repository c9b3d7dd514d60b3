package nats

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"chsink/internal/credential"
	"chsink/source"
)

const (
	// requestTimeout is short, as a request to a leader that has just died gets no answer.
	requestTimeout = 3 * time.Second
	// A server that leaves two pings unanswered is given up for another.
	pingEvery, mostPingsOut = 2 * time.Second, 2
	// So is one that answers pings, and for this long no request. It may be cut off from its cluster.
	longestFailure = 8 * time.Second
	retryPause     = 500 * time.Millisecond
)

var errClosed = errors.New("the source is closed")

// server is the source's one connection to a cluster. It is safe for concurrent use.
//
// The library's own reconnection is off. It would keep the first TLS settings for good, send
// requests long after their callers have given up, and hide why a login fails.
type server struct {
	cfg     source.Config
	options *options
	dials   singleflight.Group

	mu      sync.Mutex
	current *connection
	closed  bool
}

// connection is one that was open when it was handed out.
type connection struct {
	core    *nats.Conn
	js      jetstream.JetStream
	address string
	// discovered has the other nodes that the server named at the start. The library forgets them when it closes.
	discovered []string
	// closed is closed with the connection. The channels of its subscriptions are not.
	closed <-chan struct{}
	// failingSince is nil if the last request was answered.
	failingSince atomic.Pointer[time.Time]
}

func newServer(cfg source.Config, own *options) *server { return &server{cfg: cfg, options: own} }

// connect dials if need be.
func (s *server) connect(ctx context.Context) (*connection, error) {
	if conn := s.latest(); conn != nil && conn.core.IsConnected() {
		return conn, nil
	}
	select {
	case dialed := <-s.dials.DoChan("", func() (_ any, err error) { return nil, s.redial() }):
		return s.latest(), dialed.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *server) latest() *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// redial tries the configured servers in any order, then those that the last one has told of, and that one last.
func (s *server) redial() error {
	last := s.latest()
	if last != nil && last.core.IsConnected() {
		return nil
	}
	addresses := slices.Clone(s.cfg.Brokers)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	if last != nil {
		addresses = slices.DeleteFunc(append(addresses, last.discovered...), func(address string) bool { return address == last.address })
		addresses = append(addresses, last.address)
	}

	settings, err := s.settings()
	if err != nil {
		return err
	}
	var failures []error
	for _, address := range addresses {
		closed := make(chan struct{})
		onClose := sync.OnceFunc(func() { close(closed) })
		core, err := nats.Connect(address, append(settings, nats.ClosedHandler(func(*nats.Conn) { onClose() }))...)
		if err == nil {
			return s.adopt(&connection{core: core, address: address, discovered: core.DiscoveredServers(), closed: closed})
		}
		if slices.Contains(s.cfg.Brokers, address) {
			failures = append(failures, fmt.Errorf("connecting to %s: %w", address, explainRefusal(err)))
		}
	}
	return errors.Join(failures...)
}

// explainRefusal adds the remedy to the error of a login.
func explainRefusal(err error) error {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUntrusted:
		return fmt.Errorf("%w; check the source's tls.ca_file and tls.server_name", err)
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("%w; check the source's username and password, token, nkey_file or credentials_file", err)
	case errors.Is(err, nats.ErrTLS) || strings.Contains(err.Error(), "remote error: tls:"):
		return fmt.Errorf("%w; if the server wants a client certificate, set the source's tls.cert_file and tls.key_file", err)
	}
	return err
}

func (s *server) adopt(conn *connection) (err error) {
	conn.js, err = jetstream.New(conn.core)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && s.closed {
		err = errClosed
	}
	if err != nil {
		conn.core.Close()
		return err
	}
	s.current = conn
	return nil
}

// settings reads the files of certificates and logins anew, as they may have been replaced.
func (s *server) settings() ([]nats.Option, error) {
	settings := []nats.Option{
		nats.Name("chsink " + s.cfg.Group), nats.NoReconnect(), nats.Timeout(requestTimeout), nats.FlusherTimeout(mostPingsOut * pingEvery),
		nats.PingInterval(pingEvery), nats.MaxPingsOutstanding(mostPingsOut),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			s.cfg.Logger.Debug("NATS has reported an error", "error", err)
		}),
	}
	if s.cfg.TLS != nil {
		config, err := s.cfg.TLS()
		if err != nil {
			return nil, err
		}
		settings = append(settings, nats.Secure(config))
	}

	login, err := s.login()
	return append(settings, login), err
}

// login returns nil, which the library passes over, if there are no credentials.
func (s *server) login() (login nats.Option, err error) {
	switch o := s.options; {
	case s.cfg.Username != "" && s.cfg.Password != nil:
		login = nats.UserInfo(s.cfg.Username, s.cfg.Password())
	case o.Token != "":
		login = nats.Token(string(o.Token))
	case o.TokenFile != "":
		token, err := credential.ReadSecret(o.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("token_file: %w", err)
		}
		login = nats.Token(string(token))
	case o.CredentialsFile != "":
		login = nats.UserCredentials(o.CredentialsFile)
	case o.NKeyFile != "":
		if login, err = nats.NkeyOptionFromSeed(o.NKeyFile); err != nil {
			return nil, fmt.Errorf("nkey_file %s must hold a user's seed, which begins with SU: %w", o.NKeyFile, err)
		}
	}
	return login, nil
}

func (s *server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.current != nil {
		s.current.core.Close()
	}
}

// ask makes a request with a time limit, and says what its lack of an answer may mean.
func ask[Answer any](ctx context.Context, s *server, request func(context.Context, *connection) (Answer, error)) (answer Answer, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return answer, err
	}
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()

	answer, err = request(limited, conn)
	if ctx.Err() != nil {
		return answer, err
	}

	const clusterUnavailable = 10008
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		err = fmt.Errorf("%w; see that the server and the user's account have JetStream", err)
	case errors.Is(err, context.DeadlineExceeded):
		err = conn.silence(requestTimeout)
	case !isRefusedWith(err, clusterUnavailable):
		conn.failingSince.Store(nil)
		return answer, err
	}
	conn.noteFailure()
	return answer, err
}

// noteFailure closes a connection on which all requests have failed for too long.
func (c *connection) noteFailure() {
	since := c.failingSince.Load()
	if since == nil {
		c.failingSince.Store(new(time.Now()))
	} else if time.Since(*since) > longestFailure {
		c.core.Close()
	}
}

// silence is the error of a wait in vain. A server drops a request that the user may not make, and says so only in passing.
func (c *connection) silence(waited time.Duration) error {
	if refusal := c.core.LastError(); errors.Is(refusal, nats.ErrPermissionViolation) {
		return fmt.Errorf("no answer in %v, after %w; give the user that permission", waited, refusal)
	}
	return fmt.Errorf("no answer in %v", waited)
}
