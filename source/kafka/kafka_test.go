package kafka

import (
	"errors"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kversion"

	"chsink/internal/dev/testenv"
	"chsink/source"
	"chsink/source/sourcetest"
)

var servers testenv.Servers

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

func suiteBroker(address string) sourcetest.Broker {
	return sourcetest.Broker{
		Open: func(t *testing.T, cfg source.Config) source.Source {
			cfg.Brokers = []string{address}
			s, err := Driver().Open(cfg)
			testenv.Check(t, err)
			return s
		},
		NewTopic: func(t *testing.T, partitions int) string {
			name := servers.Name()
			testenv.NewBroker(t, address).CreateTopics(partitions, nil, name)
			return name
		},
		Produce: func(t *testing.T, topic string, partition int, values ...string) {
			testenv.NewBroker(t, address).Produce(topic, partition, values...)
		},
		LosePosition: func(t *testing.T, topic string) {
			admin := testenv.NewBroker(t, address).Admin
			ends, err := admin.ListEndOffsets(t.Context(), topic)
			testenv.Check(t, err)
			deleted, err := admin.DeleteRecords(t.Context(), ends.Offsets())
			testenv.Check(t, errors.Join(err, deleted.Error()))
		},
		Expect: sourcetest.Capabilities{
			Rereader: true, Recorder: true, Publisher: true, Sampler: true, Subscriber: true, Seeker: true, Locator: true,
			Joiner: true, Roster: true, MessageLimiter: true, ChunkSizer: true,
		},
	}
}

func TestSuiteOnApacheKafka(t *testing.T) {
	sourcetest.Run(t, suiteBroker(servers.Kafka(t).Address))
}

// One real node cannot show partitions with different leaders.
func TestSuiteOnSeveralBrokers(t *testing.T) {
	broker := suiteBroker(testenv.FakeKafka(t, kfake.NumBrokers(3)).ListenAddrs()[0])
	broker.ExactlyOnce = true
	sourcetest.Run(t, broker)
}

// Before Kafka 2.8, topics had no ids.
func TestSuiteOnAnOldProtocol(t *testing.T) {
	sourcetest.Run(t, suiteBroker(testenv.FakeKafka(t, kfake.MaxVersions(kversion.V2_5_0())).ListenAddrs()[0]))
}
