package tubemq

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"chsink/internal/rotation"
	"chsink/internal/tubewire"
	"chsink/source"
)

const (
	// defaultMaxBytes holds unless the cluster or the topic says otherwise.
	defaultMaxBytes = 1 << 20
	// publishEvery is how old the master's answer may be when something is sent.
	publishEvery = 10 * time.Second
	// avoidFor is how long a broker that has given no answer is tried only after all others.
	avoidFor = time.Minute
	// mostTries is how many partitions are tried for one message.
	mostTries = 3
)

// producer sends dead letters. Those are rare, so it sends its heartbeats only when it
// has some, and registers again if it has expired meanwhile. Its mutex is held during a
// heartbeat, and so comes before the cluster's.
type producer struct {
	cluster *cluster
	id      string

	mu         sync.Mutex
	registered bool
	asked      time.Time
	topics     map[string]*published // nil for one that takes no messages
	// unanswered has the time at which each broker has last failed to answer.
	unanswered map[int]time.Time
}

// published is a topic that takes messages.
type published struct {
	partitions []placement
	addresses  map[int]string
	maxBytes   int
	rotation   *rotation.Rotation
}

func newProducer(c *cluster, id string) *producer {
	return &producer{cluster: c, id: id, topics: map[string]*published{}, unanswered: map[int]time.Time{}}
}

func (p *producer) publish(ctx context.Context, topic string) (*published, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t, known := p.topics[topic]; !known || t == nil && time.Since(p.asked) > time.Second || time.Since(p.asked) > publishEvery {
		p.topics[topic] = t
		err := p.heartbeat(ctx)
		if refused(err, codeUnregistered) {
			p.registered = false
			err = p.heartbeat(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("publishing topic %s: %w", topic, err)
		}
	}
	if p.topics[topic] == nil {
		return nil, fmt.Errorf("topic %s is not published: no broker takes messages for it; create it, or set its acceptPublish", topic)
	}
	return p.topics[topic], nil
}

func (p *producer) heartbeat(ctx context.Context) error {
	const noVersion = -1 // so that the lists always come whole
	if !p.registered {
		_, err := p.cluster.callMaster(ctx, tubewire.RegisterProducer, func() tubewire.Message {
			return p.cluster.forMaster(tubewire.Message{}.Text(1, p.id).Int(3, noVersion).Text(4, hostName()), 5)
		})
		p.registered = err == nil
		if err != nil {
			return err
		}
	}
	reply, err := p.cluster.callMaster(ctx, tubewire.ProducerHeartbeat, func() tubewire.Message {
		request := tubewire.Message{}.Text(1, p.id).Int(2, noVersion).Text(3, hostName()).Text(4, slices.Collect(maps.Keys(p.topics))...)
		return p.cluster.forMaster(request.Bytes(6, tubewire.Message{}.Int(1, noVersion)), 5)
	})
	if err != nil {
		return err
	}
	p.cluster.keepToken(reply, 8)
	return p.learn(reply)
}

func (p *producer) learn(reply tubewire.Fields) error {
	addresses, err := parseBrokers(reply.Texts(6), p.cluster.cfg.TLS != nil)
	if err != nil {
		return err
	}
	topics := map[string]*published{}
	for topic := range p.topics {
		topics[topic] = nil
	}

	for _, entry := range reply.Texts(5) {
		topic, partitions, maxBytes, err := parseTopic(entry, true)
		if err != nil {
			return err
		}
		for _, fallback := range []int{int(reply.Inner(9).Int(2)), defaultMaxBytes} {
			if maxBytes <= 0 {
				maxBytes = fallback
			}
		}
		t := &published{partitions, addresses, maxBytes, rotation.New(len(partitions), rotation.FirstCooldown)}
		if old := p.topics[topic]; old != nil && slices.Equal(old.partitions, partitions) {
			t.rotation = old.rotation
		}
		if len(partitions) > 0 {
			topics[topic] = t
		}
	}

	p.topics = topics
	p.asked = time.Now()
	return nil
}

func (c *consumer) CheckPublish(ctx context.Context, topic string) error {
	_, err := c.producer.publish(ctx, topic)
	return err
}

func (c *consumer) Publish(ctx context.Context, topic string, m *source.Message) error {
	p := c.producer
	t, err := p.publish(ctx, topic)
	if err != nil {
		return err
	}

	payload, filter := joinPayload(m)
	if len(m.Value) == 0 {
		return fmt.Errorf("%w: TubeMQ takes no empty message", source.ErrUnfit)
	} else if len(payload) > t.maxBytes {
		return fmt.Errorf("%w: with its attributes it has %d bytes, and topic %s takes %d", source.ErrUnfit, len(payload), topic, t.maxBytes)
	}

	var failures []error
	for untried := t.rotation.Order(); len(untried) > 0 && len(failures) < mostTries && ctx.Err() == nil; {
		next := p.firstToTry(t, untried)
		at := untried[next]
		untried = slices.Delete(untried, next, next+1)

		target := t.partitions[at]
		request := tubewire.Message{}.Text(1, p.id).Text(2, topic).Int(3, int64(target.id)).Bytes(4, payload).Int(5, flagAttributes).Int(6, checksum(payload)).Int(7, 0)
		if filter != "" {
			request = request.Text(8, filter)
		}
		reply, err := p.cluster.call(ctx, t.addresses[target.broker], tubewire.Send, p.cluster.forBroker(request, 10))
		t.rotation.Report(at, err == nil)
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("%v: %w", target.partitionKey, err))
		if reply == nil && ctx.Err() == nil {
			p.noteUnanswered(target.broker)
		}
	}
	return cmp.Or(errors.Join(failures...), ctx.Err())
}

// firstToTry picks the first of the topic's partitions whose broker need not be avoided, or else the first of all.
func (p *producer) firstToTry(t *published, order []int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	answers := func(at int) bool { return time.Since(p.unanswered[t.partitions[at].broker]) > avoidFor }
	return max(slices.IndexFunc(order, answers), 0)
}

func (p *producer) noteUnanswered(broker int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unanswered[broker] = time.Now()
}

// joinPayload puts the headers in front of the value. Attributes cannot hold a comma
// or an equals sign, so those and the percent sign are escaped as in a URL.
func joinPayload(m *source.Message) (payload []byte, filter string) {
	escape := strings.NewReplacer("%", url.QueryEscape("%"), ",", url.QueryEscape(","), "=", url.QueryEscape("="))
	var attributes []string
	for _, h := range m.Headers {
		attributes = append(attributes, escape.Replace(string(h.Name))+"="+escape.Replace(string(h.Value)))
		if string(h.Name) == filterAttribute {
			filter = string(h.Value)
		}
	}
	text := strings.Join(attributes, ",")
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(text))), []byte(text), m.Value), filter
}

// close ends the registration. It needs no answer: a registration that stays expires.
func (p *producer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.registered {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = p.cluster.callMaster(ctx, tubewire.CloseProducer, func() tubewire.Message { return p.cluster.forMaster(tubewire.Message{}.Text(1, p.id), 2) })
	}
}
