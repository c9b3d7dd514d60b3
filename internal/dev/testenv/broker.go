package testenv

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Broker is a test's handle on a Kafka cluster.
type Broker struct {
	Address string
	Client  *kgo.Client
	Admin   *kadm.Client

	t        testing.TB
	replicas int16 // of a new topic
}

// NewBroker connects. Records go to the partition that they name.
func NewBroker(t testing.TB, address string, options ...kgo.Opt) *Broker {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(address), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.ProducerBatchMaxBytes(60 << 20), kgo.UnknownTopicRetries(100), kgo.AlwaysRetryEOF(),
	}, options...)...)
	Check(t, err)
	t.Cleanup(client.Close)
	return &Broker{Address: address, Client: client, Admin: kadm.NewClient(client), t: t, replicas: 1}
}

// FakeKafka starts kfake, for faults that a real broker cannot be made to show.
func FakeKafka(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	SkipIfShort(t)
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Second)}, options...)...)
	Check(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// CreateTopics creates topics and waits until they can be used.
func (b *Broker) CreateTopics(partitions int, settings map[string]*string, names ...string) {
	b.t.Helper()
	Await(b.t, "the topics to be created", func() (bool, string) {
		created, err := b.Admin.CreateTopics(b.t.Context(), int32(partitions), b.replicas, settings, names...)
		Check(b.t, err)
		// A topic that was just deleted lingers for a moment.
		if err = created.Error(); err != nil && len(names) > 1 {
			b.t.Fatal(err)
		}
		return err == nil, fmt.Sprint(err)
	})
	Await(b.t, "the topics' leaders", func() (bool, string) {
		ends, err := b.Admin.ListEndOffsets(b.t.Context(), names...)
		count := 0
		ends.Each(func(o kadm.ListedOffset) {
			if o.Err == nil {
				count++
			}
		})
		return err == nil && count == partitions*len(names), fmt.Sprint(err, ends.Error())
	})
}

// Send produces records and waits for the broker to have them.
func (b *Broker) Send(records ...*kgo.Record) {
	b.t.Helper()
	Check(b.t, b.Client.ProduceSync(b.t.Context(), records...).FirstErr())
}

// Produce sends values to one partition.
func (b *Broker) Produce(topic string, partition int, values ...string) {
	b.t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(value)}
	}
	b.Send(records...)
}

// Committed is the group's offsets on a topic, by partition.
func (b *Broker) Committed(group, topic string) map[int32]kadm.OffsetResponse {
	b.t.Helper()
	offsets, err := b.Admin.FetchOffsets(b.t.Context(), group)
	if !errors.Is(err, kerr.GroupIDNotFound) {
		Check(b.t, err)
	}
	return offsets[topic]
}

// CommittedSum adds up the group's offsets on a topic.
func (b *Broker) CommittedSum(group, topic string) (sum int64) {
	b.t.Helper()
	for _, o := range b.Committed(group, topic) {
		sum += max(o.At, 0)
	}
	return sum
}

// AwaitNoLag waits until the group has confirmed all of the topics.
func (b *Broker) AwaitNoLag(group string, topics ...string) {
	b.t.Helper()
	Await(b.t, "group "+group+" to have no lag", func() (ok bool, saw string) {
		ends, err := b.Admin.ListEndOffsets(b.t.Context(), topics...)
		offsets, fetchErr := b.Admin.FetchOffsets(b.t.Context(), group)
		if err = errors.Join(err, fetchErr, ends.Error()); err != nil {
			return false, err.Error()
		}
		ends.Each(func(end kadm.ListedOffset) {
			if o, _ := offsets.Lookup(end.Topic, end.Partition); max(o.At, 0) != end.Offset {
				saw += fmt.Sprintf("%s/%d at %d of %d; ", end.Topic, end.Partition, o.At, end.Offset)
			}
		})
		return saw == "", saw
	})
}
