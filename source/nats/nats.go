// Package nats reads the streams of NATS JetStream.
//
// A topic is a stream, a partition is one filter of its subjects, and a position is a stream sequence.
// JetStream has no consumer that is both ordered and fenced. So a group's positions, intents and members
// are in a checkpoint in a key-value bucket, and the consumers only carry the messages.
package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"chsink/internal/checkpoint"
	"chsink/source"
	"chsink/source/internal/problems"
)

// The bytes that a share's pulls may ask for at a time.
const leastPullBytes, mostPullBytes = 64 << 10, 4 << 20

// consumer is the source. Run starts a group for each stream, and a group starts a goroutine for each
// share that it is given. mu comes before a share's mutex, and neither is held during a call of the receiver.
type consumer struct {
	cfg    source.Config
	id     string
	bucket string
	// server carries the messages. The checkpoints have a connection of their own, so that no write waits behind those.
	server, forCheckpoints *server
	topics                 map[string]*topic
	pullBytes              int
	captors                captors

	// These are set by Run.
	receiver source.Receiver
	board    *problems.Board

	mu     sync.Mutex
	shares map[*source.Assignment]*share
	// awaited says, by topic, what keeps this instance from having all of its shares.
	awaited map[string]string
}

// topic is a stream as this source is configured to read it.
type topic struct {
	source.Topic
	// filters are in order, and name the partitions.
	filters []string
	// turn is the number of partitions in the source's earlier topics, so that not all begin at the same member.
	turn     int
	register *register
	keeper   *checkpoint.Keeper
	// storing is held from a write of the checkpoint until its shares know of it. It comes before their mutexes.
	storing sync.Mutex
	// latest is what the stream's leader has said last. It is set before any share is read.
	latest atomic.Pointer[streamInfo]
}

var (
	_ source.Recorder   = (*consumer)(nil)
	_ source.Locator    = (*consumer)(nil)
	_ source.Publisher  = (*consumer)(nil)
	_ source.Sampler    = (*consumer)(nil)
	_ source.Seeker     = (*consumer)(nil)
	_ source.Joiner     = (*consumer)(nil)
	_ source.Advisor    = (*consumer)(nil)
	_ source.SubjectLog = (*consumer)(nil)
)

func open(cfg source.Config) (source.Source, error) {
	own, isGiven := cfg.Options.(*options)
	if !isGiven {
		own = &options{Bucket: defaultBucket}
	}

	if len(cfg.Brokers) == 0 {
		return nil, errors.New("a source of type nats needs brokers")
	}

	host, _ := os.Hostname() // only for people who list the members
	c := &consumer{
		cfg: cfg, id: fmt.Sprintf("%s-%d-%s", host, os.Getpid(), rand.Text()[:8]), bucket: own.Bucket,
		server: newServer(cfg, own), forCheckpoints: newServer(cfg, own),
		topics: map[string]*topic{}, shares: map[*source.Assignment]*share{}, awaited: map[string]string{},
		captors: captors{streams: map[string]string{}},
	}

	partitions := 0
	for _, t := range cfg.Topics {
		var mistake error
		checkFilters(t.Tags, func(_ int, why string) { mistake = errors.New(why) })
		if mistake != nil {
			return nil, fmt.Errorf("the subjects of %s: %w", t.Name, mistake)
		}
		c.topics[t.Name] = c.newTopic(t, partitions)
		c.awaited[t.Name] = "its place in group " + cfg.Group
		partitions += len(c.topics[t.Name].filters)
	}
	// A share also holds the run that it is delivering, and messages take more room than on the wire.
	c.pullBytes = min(max(cfg.BufferBytes/3/max(partitions, 1), leastPullBytes), mostPullBytes)
	return c, nil
}

func (c *consumer) newTopic(t source.Topic, turn int) *topic {
	filters := slices.Sorted(slices.Values(t.Tags))
	if len(filters) == 0 {
		filters = []string{allSubjects}
	}
	r := &register{server: c.forCheckpoints, bucket: c.bucket, key: escape(c.cfg.Group) + "." + escape(t.Name)}
	return &topic{Topic: t, filters: filters, turn: turn, register: r, keeper: checkpoint.NewKeeper(r, c.id)}
}

// topicNamed also describes a topic that the source is not configured for.
func (c *consumer) topicNamed(name string) *topic {
	if t := c.topics[name]; t != nil {
		return t
	}
	return c.newTopic(source.Topic{Name: name}, 0)
}

func (c *consumer) Run(ctx context.Context, r source.Receiver) error {
	c.receiver = r
	c.board = problems.New(r)
	started := sync.OnceFunc(func() { r.Report("", nil) })

	var groups sync.WaitGroup
	for _, t := range c.topics {
		groups.Go(func() { newGroup(c, t, started).run(ctx) })
	}
	<-ctx.Done()
	groups.Wait()
	return nil
}

func (c *consumer) Pending() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending := map[string]string{}
	for topic, what := range c.awaited {
		if what != "" {
			pending[topic] = "waiting for " + what
		}
	}
	return pending
}

// setAwaited takes the outcome of a round, unless a share has ended since that began.
func (c *consumer) setAwaited(topic, what string, held map[string]*share) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range held {
		if c.shares[s.assignment] == nil {
			return
		}
	}
	c.awaited[topic] = what
}

func (c *consumer) Lags() []source.Lag {
	c.mu.Lock()
	defer c.mu.Unlock()
	lags := make([]source.Lag, 0, len(c.shares))
	for a, s := range c.shares {
		lags = append(lags, s.progress.lag(a))
	}
	return lags
}

func (c *consumer) Close() {
	c.server.close()
	c.forCheckpoints.close()
}
