// Package kafka reads Apache Kafka.
//
// franz-go keeps the group membership and carries every request, but fetches are
// scheduled and unpacked here. Its own consumer expands a whole response before
// anyone can object, so its memory follows the data's compression ratio.
package kafka

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"chsink/source"
)

// clientID is how brokers know this program, and how it knows its own kind in a group.
const clientID = "chsink"

// consumer is the source. It outlives its sessions, of which Run has one at a time. Its methods
// may be called from any goroutine.
type consumer struct {
	cfg    source.Config
	memory *memory
	sasl   sasl.Mechanism // nil without credentials
	topics topicSet

	brokers   *directory
	observer  *observer
	publisher *publisher

	history *history
	session atomic.Pointer[session] // nil between sessions
	former  formerMembers           // used by Run, or by the goroutine that a session has for it
	// closings are the requests that close fetch sessions. Run waits for them before it returns.
	closings sync.WaitGroup
}

var (
	_ source.Recorder   = (*consumer)(nil)
	_ source.Locator    = (*consumer)(nil)
	_ source.Publisher  = (*consumer)(nil)
	_ source.Sampler    = (*consumer)(nil)
	_ source.Subscriber = (*consumer)(nil)
	_ source.Seeker     = (*consumer)(nil)
	_ source.Joiner     = (*consumer)(nil)
	_ source.Roster     = (*consumer)(nil)

	_ source.MessageLimiter = (*consumer)(nil)
)

func open(cfg source.Config, shared *memory) (source.Source, error) {
	c := &consumer{cfg: cfg, history: newHistory(), memory: shared}
	c.topics.replace(cfg.Topics)
	c.brokers = newDirectory(cfg.Brokers, cfg.Group, c.newBrokerClient)
	c.former = formerMembers{brokers: c.brokers, group: cfg.Group}
	c.observer = &observer{newClient: c.newObserverClient}
	c.publisher = &publisher{newClient: c.newClusterClient, clients: map[kgo.CompressionCodec]*kgo.Client{}}

	var err error
	if c.sasl, err = newMechanism(cfg); err != nil {
		return nil, err
	}
	if _, err = c.observer.current(); err != nil { // which shows a mistake in the client's settings at once
		return nil, err
	}
	return c, nil
}

// newBrokerClient makes a client that only carries requests to one address.
func (c *consumer) newBrokerClient(address string, in *inlet) (*kgo.Client, error) {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := c.dial(ctx, network, address)
		if err != nil || in == nil {
			return conn, err
		}
		return newInletConn(conn, in, &c.memory.oversize), nil
	}
	return c.newClient(kgo.SeedBrokers(address), kgo.Dialer(dial), kgo.MetadataMaxAge(time.Hour))
}

// newClusterClient makes a client that finds its own way to the brokers, and is kept from silent ones.
func (c *consumer) newClusterClient(options ...kgo.Opt) (*kgo.Client, error) {
	return c.newClient(append(options, kgo.SeedBrokers(c.cfg.Brokers...), kgo.Dialer(c.dialUnlessSilent))...)
}

// newObserverClient leaves out the seeds that are silent, unless all are. A new client picks its
// seed by chance, and the observer makes one after each failure.
func (c *consumer) newObserverClient() (*kgo.Client, error) {
	seeds := slices.DeleteFunc(slices.Clone(c.cfg.Brokers), func(seed string) bool { return c.brokers.nodeAt(seed).silent() })
	if len(seeds) == 0 {
		seeds = c.cfg.Brokers
	}
	return c.newClient(kgo.SeedBrokers(seeds...), kgo.Dialer(c.dialUnlessSilent))
}

func (c *consumer) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	if c.sasl != nil {
		options = append(options, kgo.SASL(c.sasl))
	}
	client, err := kgo.NewClient(append(options,
		kgo.ClientID(clientID),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*100*time.Millisecond, time.Second) }),
		// A broker sends a batch whole, whatever size was asked for.
		kgo.BrokerMaxReadBytes(1<<30),
	)...)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return client, nil
}

func (c *consumer) Run(ctx context.Context, r source.Receiver) error {
	defer c.closings.Wait()
	c.memory.oversize.resize(c.cfg.BufferBytes)
	defer c.memory.oversize.resize(-c.cfg.BufferBytes)

	for ctx.Err() == nil {
		s, err := newSession(ctx, c, r)
		if err != nil {
			return err
		}
		c.session.Store(s)
		s.run()
		c.session.Store(nil)
	}

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	c.former.dismissAll(leaving)
	return nil
}

func (c *consumer) Confirm(ctx context.Context, marks []source.Mark) error {
	return c.Record(ctx, "", marks)
}

func (c *consumer) Record(ctx context.Context, intent string, marks []source.Mark) error {
	s := c.session.Load()
	if s == nil {
		return source.ErrRevoked
	}
	return s.committer.commitMarks(ctx, intent, marks)
}

func (c *consumer) Lags() []source.Lag {
	s := c.session.Load()
	if s == nil {
		return nil
	}
	return s.table.lags()
}

func (c *consumer) Pending() map[string]string {
	topics := c.topics.all()
	if len(topics) == 0 {
		return nil // the client joins with its first topic
	}

	joining := map[string]string{"": "joining group " + c.cfg.Group}
	s := c.session.Load()
	if s == nil || s.working.Err() != nil {
		return joining
	}
	unshared, joined := s.standing.unshared(topics)
	if !joined {
		return joining
	}

	pending := map[string]string{}
	for _, topic := range unshared {
		pending[topic] = fmt.Sprintf("waiting for group %s to share out %s", c.cfg.Group, topic)
	}
	for topic, first := range s.table.firstUnannounced() {
		if c.topics.reads(topic) {
			pending[topic] = fmt.Sprintf("finding where %s starts", first)
		}
	}
	return pending
}

func (c *consumer) Close() {
	c.observer.close()
	c.publisher.close()
	c.brokers.close()
}
