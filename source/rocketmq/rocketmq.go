// Package rocketmq reads Apache RocketMQ over its remoting protocol.
//
// The official Go client is not used, because it cannot say whether a commit
// arrived, skips every message under an SQL92 filter, and does not verify TLS.
package rocketmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/checkpoint"
	"chsink/internal/remoting"
	"chsink/source"
	"chsink/source/internal/problems"
)

const (
	requestTimeout = 5 * time.Second
	// leastFrameLimit is far above a broker's default limit of 4 MiB for a message.
	leastFrameLimit = 64 << 20
)

// consumer is the source. Run starts its member, which has a session for each broker, and a session
// starts a goroutine for each queue. A queue's goroutine makes the receiver's calls for its
// assignment, and has returned before anyone else ends that. Locks are taken in the order
// revoking, broker.committing, mu; mu is not held during a call of the receiver.
type consumer struct {
	cfg     source.Config
	id      string
	topics  map[string]*subscription
	cluster *cluster
	// offsets are the group's, except while a broadcasting source runs. They are then those of file, which is otherwise nil.
	offsets      offsetStore
	groupOffsets *brokerOffsets
	file         *offsetFile
	intentTopic  string
	// slots bounds, with each broker's own slot, the pulls whose messages are in memory and not yet delivered.
	slots    chan struct{}
	bodies   bodies
	producer producer

	// These are set by Run.
	isMember atomic.Bool
	receiver source.Receiver
	board    *problems.Board

	// revoking is shared while assignments are revoked. A seek holds it alone, so that its flush names none of those.
	revoking sync.RWMutex

	// mu guards these, and the fields of the queues that say so.
	mu      sync.Mutex
	brokers map[string]*broker
	// routes has each topic's latest.
	routes map[string]route
	// surveys has one for each topic with start_from: latest that existed at the start.
	surveys  map[string]*survey
	queues   map[queueKey]*queue
	assigned map[*source.Assignment]*queue
	// remembered has the last known position of each queue that is no longer or not yet ours.
	remembered map[queueKey]position
	awaited    map[topicOnBroker]string
	keepers    map[topicOnBroker]*checkpoint.Keeper
}

var (
	_ source.Recorder  = (*consumer)(nil)
	_ source.Advisor   = (*consumer)(nil)
	_ source.Locator   = (*consumer)(nil)
	_ source.Publisher = (*consumer)(nil)
	_ source.Sampler   = (*consumer)(nil)
	_ source.Seeker    = (*consumer)(nil)
	_ source.Joiner    = (*consumer)(nil)
	_ source.Roster    = (*consumer)(nil)
)

func open(cfg source.Config) (source.Source, error) {
	if !isName(cfg.Group) {
		return nil, fmt.Errorf("RocketMQ does not allow the group name %q; use up to 120 letters, digits, _ and -", cfg.Group)
	}

	host, _ := os.Hostname() // only for people who list the members
	c := &consumer{
		cfg: cfg, id: fmt.Sprintf("%s%s%d-%s", host, idMark, os.Getpid(), rand.Text()[:8]), topics: map[string]*subscription{},
		slots:   make(chan struct{}, min(max(cfg.BufferBytes/(2*chunkBytes), 2), 32)),
		brokers: map[string]*broker{}, routes: map[string]route{}, surveys: map[string]*survey{},
		queues: map[queueKey]*queue{}, assigned: map[*source.Assignment]*queue{},
		remembered: map[queueKey]position{}, awaited: map[topicOnBroker]string{},
		keepers: map[topicOnBroker]*checkpoint.Keeper{}, intentTopic: defaultIntentTopic,
	}
	if own, isGiven := cfg.Options.(*options); isGiven {
		c.intentTopic = cmp.Or(own.IntentTopic, c.intentTopic)
	}

	options := remoting.Options{TLS: cfg.TLS, AccessKey: cfg.Username, SecretKey: cfg.Password, MaxFrame: leastFrameLimit, Notice: c.notice, Broken: c.wakeSessions, Probe: c.probe}
	for _, t := range cfg.Topics {
		if t.ExactlyOnce && t.Name == c.intentTopic && !c.broadcasting() {
			return nil, fmt.Errorf("topic %s cannot hold its own intents; give intent_topic another name", t.Name)
		}
		c.topics[t.Name] = newSubscription(t)
		options.MaxFrame = max(options.MaxFrame, 2*t.MaxMessageBytes)
	}
	c.cluster = newCluster(cfg.Brokers, options)
	c.groupOffsets = &brokerOffsets{c.cluster, cfg.Group, cfg.Logger}
	c.offsets = groupPositions{c.groupOffsets, c}
	return c, nil
}

// isName reports whether RocketMQ allows a name for a group or a topic.
func isName(name string) bool { return regexp.MustCompile(`^[\w%|-]{1,120}$`).MatchString(name) }

// probe keeps a hung broker from ending the connection that it shares with others. A proxy lists the members itself.
func (c *consumer) probe(address string) (remoting.Command, bool) {
	return c.membersRequest(), c.cluster.isShared(address)
}

func (c *consumer) broadcasting() bool { return c.cfg.OffsetDir != "" }

func (c *consumer) Run(ctx context.Context, r source.Receiver) error {
	if c.broadcasting() {
		file, err := openOffsetFile(c.cfg.OffsetDir, c.cfg.Group)
		if err != nil {
			return err
		}
		defer file.close()
		c.file = file
		c.offsets = file
	}
	c.isMember.Store(true)
	c.receiver = r
	c.board = problems.New(r)
	newMember(c).run(ctx)
	return nil
}

func (c *consumer) Close() { c.cluster.close() }
