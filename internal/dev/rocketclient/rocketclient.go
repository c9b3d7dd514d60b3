// Package rocketclient sets up RocketMQ's official Go client, which produces for the
// tests and is the benchmark's yardstick. Nothing here is linked into sink.
package rocketclient

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Producer sends to the queues that it is told.
type Producer struct{ client rocketmq.Producer }

// NewProducer always names a name server: without one the library asks a public host.
func NewProducer(nameServer string, options ...producer.Option) (*Producer, error) {
	rlog.SetLogLevel("fatal")
	client, err := rocketmq.NewProducer(append([]producer.Option{
		producer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServer})), producer.WithInstanceName(rand.Text()),
		producer.WithQueueSelector(producer.NewManualQueueSelector()), producer.WithRetry(0),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	return &Producer{client}, client.Start()
}

// Send sends messages to one queue, in batches, and waits for the broker to have them.
func (p *Producer) Send(ctx context.Context, queue primitive.MessageQueue, messages ...*primitive.Message) error {
	for batch := range slices.Chunk(messages, 500) {
		for _, m := range batch {
			m.Topic, m.Queue = queue.Topic, &queue
		}
		result, err := p.client.SendSync(ctx, batch...)
		if err != nil {
			return err
		}
		if result.Status != primitive.SendOK {
			return fmt.Errorf("sending gave %v", result)
		}
	}
	return nil
}

// Close stops the producer.
func (p *Producer) Close() { _ = p.client.Shutdown() }

// Consume reads a topic from its start with the push consumer, tuned for speed, and
// calls each with the number of messages that it has discarded.
func Consume(nameServer, group, topic string, each func(messages int)) error {
	_, err := consume(nameServer, group, topic, each)
	return err
}

// Join is a member of the group, and discards its share of the topic, until stop.
func Join(nameServer, group, topic string) (stop func(), err error) {
	client, err := consume(nameServer, group, topic, func(int) {})
	return sync.OnceFunc(func() { _ = client.Shutdown() }), err
}

func consume(nameServer, group, topic string, each func(messages int)) (rocketmq.PushConsumer, error) {
	rlog.SetLogLevel("fatal")
	client, err := rocketmq.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServer})), consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithPullBatchSize(1024), consumer.WithConsumeMessageBatchMaxSize(1024))
	if err != nil {
		return nil, err
	}
	err = client.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		each(len(messages))
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return nil, err
	}
	return client, client.Start()
}
