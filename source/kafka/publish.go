package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/source"
)

// publisher sends dead letters. It compresses them, so that a message which its own topic took
// compressed fits again, unless the service has refused that. It is safe for concurrent use.
type publisher struct {
	newClient    func(...kgo.Opt) (*kgo.Client, error)
	uncompressed atomic.Bool

	// alone is held by a dead letter that must be sent without others.
	alone sync.RWMutex

	mu sync.Mutex
	// clients are made on first use.
	clients map[kgo.CompressionCodec]*kgo.Client
}

func (c *consumer) Publish(ctx context.Context, topic string, m *source.Message) error {
	return c.publisher.publish(ctx, topic, m)
}

func (c *consumer) CheckPublish(ctx context.Context, topic string) error {
	_, err := c.brokers.describeTopic(ctx, topic)
	return err
}

func (p *publisher) publish(ctx context.Context, topic string, m *source.Message) error {
	p.alone.RLock()
	err := p.send(ctx, topic, m)
	if errors.Is(err, kerr.UnsupportedForMessageFormat) || errors.Is(err, kerr.UnsupportedCompressionType) {
		p.uncompressed.Store(true)
		err = p.send(ctx, topic, m)
	}
	p.alone.RUnlock()

	// The broker refuses a whole batch, and the client then all that wait behind it. Only a
	// message that is refused alone is at fault.
	if unfit(err) {
		p.alone.Lock()
		err = p.send(ctx, topic, m)
		p.alone.Unlock()
	}

	if unfit(err) {
		return fmt.Errorf("%w: %w", source.ErrUnfit, err)
	}
	return err
}

func unfit(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord)
}

func (p *publisher) send(ctx context.Context, topic string, m *source.Message) error {
	client, err := p.client()
	if err != nil {
		return err
	}

	record := &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value, Timestamp: time.Now()}
	for _, h := range m.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(h.Name), Value: h.Value})
	}
	return client.ProduceSync(ctx, record).FirstErr()
}

func (p *publisher) client() (*kgo.Client, error) {
	codec := kgo.SnappyCompression()
	if p.uncompressed.Load() {
		codec = kgo.NoCompression()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if client := p.clients[codec]; client != nil {
		return client, nil
	}

	// Without idempotence a send can be given up. A dead letter may repeat in any case.
	client, err := p.newClient(kgo.DisableIdempotentWrite(), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(64<<20),
		kgo.ProducerBatchCompression(codec), kgo.RecordDeliveryTimeout(2*requestTimeout))
	if err == nil {
		p.clients[codec] = client
	}
	return client, err
}

func (p *publisher) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		client.Close()
	}
}
