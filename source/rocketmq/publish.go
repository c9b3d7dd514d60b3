package rocketmq

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/remoting"
	"chsink/internal/rotation"
	"chsink/source"
)

const (
	// sendTimeout is above the five seconds for which a master waits for its disk or its slave.
	sendTimeout = 8 * time.Second
	// longestRest bounds the time for which a broker that does not take messages is left out.
	longestRest = time.Minute
)

// producer goes round the brokers and queues of each topic that it sends to. Its mutex is held
// while a route is asked for, and so comes before the cluster's.
type producer struct {
	mu     sync.Mutex
	topics map[string]*outlet
	sent   atomic.Int64
	// warned has it say only once that a broker stores messages less safely than it is set to.
	warned sync.Once
}

// outlet has the masters that take a topic's messages. Only its rotation changes.
type outlet struct {
	route    route
	brokers  []string
	rotation *rotation.Rotation
	asked    time.Time
}

func (c *consumer) outlet(ctx context.Context, topic string) (*outlet, error) {
	p := &c.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.topics[topic]
	if old != nil && time.Since(old.asked) < longestRound {
		return old, nil
	}

	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil && old == nil {
		return nil, err
	} else if err != nil {
		r = old.route // the brokers may well outlive their name servers
	}
	o := &outlet{route: r, asked: time.Now()}
	o.brokers = slices.DeleteFunc(r.brokers(), func(broker string) bool { return r[broker].appends == 0 || !r[broker].hasMaster() })
	if len(o.brokers) == 0 {
		return nil, fmt.Errorf("topic %s has no queue that can be written; check its perm, and that its broker has a master", topic)
	}

	o.rotation = rotation.New(len(o.brokers), longestRest)
	if old != nil && slices.Equal(old.brokers, o.brokers) {
		o.rotation = old.rotation
	}
	if p.topics == nil {
		p.topics = map[string]*outlet{}
	}
	p.topics[topic] = o
	return o, nil
}

func (c *consumer) CheckPublish(ctx context.Context, topic string) error {
	_, err := c.outlet(ctx, topic)
	return err
}

// properties encodes a message's headers. It leaves out those that would have the broker delay the message, route it, or hold it for a transaction.
func properties(m *source.Message) (out []byte) {
	clean := strings.NewReplacer("\x01", " ", "\x02", " ")
	for _, h := range m.Headers {
		name := string(h.Name)
		own := slices.ContainsFunc([]string{"UNIQ_KEY", "WAIT", "DELAY", "TIMER_", "__", "TRAN", "PGROUP", "REAL_", "RETRY_", "ORIGIN_", "INNER_", "POP_", "CLUSTER"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if !own && len(bytes.TrimSpace(h.Value)) > 0 {
			out = fmt.Appendf(out, "%s\x01%s\x02", clean.Replace(name), clean.Replace(string(h.Value)))
		}
	}
	id := make([]byte, 16)
	_, _ = rand.Read(id) // it never fails
	return fmt.Appendf(out, "UNIQ_KEY\x01%X\x02WAIT\x01true\x02", id)
}

func (c *consumer) Publish(ctx context.Context, topic string, m *source.Message) error {
	const (
		illegalMessage = 13
		// A broker drops the connection over a frame of 16 MiB, and takes 4 MiB by default.
		mostBytes = 15 << 20
	)
	text := properties(m)
	if len(m.Value) == 0 || len(m.Value) > mostBytes || len(text) > math.MaxInt16-1024 {
		return fmt.Errorf("%w: RocketMQ takes no empty message, none past 15 MiB, and at most 31 KiB of properties", source.ErrUnfit)
	}

	o, err := c.outlet(ctx, topic)
	if err != nil {
		return err
	}

	for _, at := range c.turns(o) {
		broker := o.brokers[at]
		turn := c.producer.sent.Add(1) / int64(len(o.brokers))
		err = c.sendLetter(ctx, queueKey{topic, broker, int(turn % int64(o.route[broker].appends))}, m.Value, text)
		switch {
		case err == nil:
			o.rotation.Report(at, true)
			return nil
		case remoting.Refused(err, illegalMessage):
			return fmt.Errorf("%w: %w", source.ErrUnfit, err)
		case ctx.Err() != nil:
			return err
		}
		o.rotation.Rest(at)
	}
	return err
}

// turns orders an outlet's brokers for one message. Those that the sessions know to be away come last.
func (c *consumer) turns(o *outlet) []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	var up, away []int
	for _, at := range o.rotation.Order() {
		if b := c.brokers[o.brokers[at]]; b != nil && !b.up.Load() {
			away = append(away, at)
		} else {
			up = append(up, at)
		}
	}
	return append(up, away...)
}

// sendLetter stores a dead letter on a queue. A master that has it, but not yet on its disk or its
// slave, has stored it too: sending it again would only add a copy.
func (c *consumer) sendLetter(ctx context.Context, key queueKey, body, properties []byte) error {
	reply, err := c.send(ctx, key, body, properties)
	if !isStoredUnsafely(reply) {
		return err
	}
	c.producer.warned.Do(func() {
		c.cfg.Logger.Warn("a master has stored a dead letter, but not on its disk or its slave in time", "topic", key.Topic, "broker", key.Broker, "code", reply.Code)
	})
	return nil
}

func (c *consumer) send(ctx context.Context, key queueKey, body, properties []byte) (remoting.Command, error) {
	server, err := c.cluster.server(key.Broker)
	if err != nil {
		return remoting.Command{}, err
	}
	return server.Do(ctx, sendTimeout, remoting.Command{Code: requestSend, Body: body, Fields: key.fields(remoting.Fields{
		"producerGroup": c.cfg.Group, "defaultTopic": "TBW102", "defaultTopicQueueNums": "4", "sysFlag": "0", "flag": "0",
		"bornTimestamp": strconv.FormatInt(time.Now().UnixMilli(), 10), "properties": string(properties),
	})})
}

// isStoredUnsafely reports whether the master has a message, but not yet on its disk or its slave as it is set to.
func isStoredUnsafely(reply remoting.Command) bool {
	const flushDiskTimeout, slaveNotAvailable, flushSlaveTimeout = 10, 11, 12
	return reply.Code == flushDiskTimeout || reply.Code == slaveNotAvailable || reply.Code == flushSlaveTimeout
}
