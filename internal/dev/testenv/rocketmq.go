package testenv

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"chsink/internal/dev/rocketclient"
	"chsink/internal/dev/testserver"
	"chsink/internal/remoting"
)

// Rocket is a test's handle on a RocketMQ broker.
type Rocket struct {
	*testserver.RocketMQ
	producer *rocketclient.Producer

	t testing.TB
}

// NewRocket connects the official Go producer.
func NewRocket(t testing.TB, server *testserver.RocketMQ, options ...producer.Option) *Rocket {
	t.Helper()
	p, err := rocketclient.NewProducer(server.NameServer, options...)
	Check(t, err)
	t.Cleanup(p.Close)
	return &Rocket{server, p, t}
}

// RocketProxy starts a proxy in front of a name server's brokers, and returns its address.
func RocketProxy(t testing.TB, nameServer string) string {
	t.Helper()
	proxy, err := testserver.StartRocketMQProxy(t.Context(), t.TempDir(), nameServer)
	Check(t, err)
	t.Cleanup(proxy.Close)
	return proxy.Address
}

// Create creates a topic, or changes its number of queues.
func (r *Rocket) Create(topic string, queues int) {
	r.t.Helper()
	Check(r.t, r.CreateTopic(r.t.Context(), topic, queues))
}

// Send sends messages to a queue, and waits until they can be pulled.
func (r *Rocket) Send(topic string, queue int, messages ...*primitive.Message) {
	r.t.Helper()
	want := r.End(topic, queue) + int64(len(messages))
	Check(r.t, r.producer.Send(r.t.Context(), primitive.MessageQueue{Topic: topic, BrokerName: r.Name, QueueId: queue}, messages...))
	Await(r.t, "the broker to index the messages", func() (bool, string) { return r.End(topic, queue) >= want, "too few" })
}

// Produce sends values to a queue.
func (r *Rocket) Produce(topic string, queue int, values ...string) {
	r.t.Helper()
	var messages []*primitive.Message
	for _, value := range values {
		messages = append(messages, primitive.NewMessage(topic, []byte(value)))
	}
	r.Send(topic, queue, messages...)
}

// Request sends a request about a queue. It must succeed.
func (r *Rocket) Request(code int, topic string, queue int, fields remoting.Fields, body []byte) remoting.Command {
	r.t.Helper()
	fields["topic"], fields["queueId"] = topic, strconv.Itoa(queue)
	reply, err := r.Ask(r.t.Context(), remoting.Command{Code: code, Fields: fields, Body: body})
	if !remoting.Refused(err, remoting.NoOffset) {
		Check(r.t, err)
	}
	return reply
}

// End is the offset behind a queue's last message.
func (r *Rocket) End(topic string, queue int) int64 {
	r.t.Helper()
	offset, err := r.Request(30, topic, queue, remoting.Fields{}, nil).Int("offset")
	Check(r.t, err)
	return offset
}

// Committed is the group's offset on a queue, or -1.
func (r *Rocket) Committed(group, topic string, queue int) int64 {
	r.t.Helper()
	offset, err := r.Request(14, topic, queue, remoting.Fields{"consumerGroup": group, "setZeroIfNotFound": "false"}, nil).Int("offset")
	if err != nil {
		return -1
	}
	return offset
}

// AwaitNoLag waits until the group has confirmed all of a topic's first queues.
func (r *Rocket) AwaitNoLag(group, topic string, queues int) {
	r.t.Helper()
	for queue := range queues {
		Await(r.t, "group "+group+" to have no lag", func() (bool, string) {
			at, end := r.Committed(group, topic, queue), r.End(topic, queue)
			return at == end, fmt.Sprintf("queue %d at %d of %d", queue, at, end)
		})
	}
}
