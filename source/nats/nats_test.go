package nats

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/source"
	"chsink/source/sourcetest"
)

var servers testenv.Servers

var serverVersion = flag.String("nats", "", "the version of nats-server to test, such as v2.10.29")

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

// serverFor returns the shared server, unless another version is asked for.
func serverFor(t *testing.T) *testserver.NATS {
	if *serverVersion == "" {
		return servers.NATS(t)
	}
	return testenv.OwnNATS(t, testserver.NATSOptions{Version: *serverVersion})
}

func TestSuiteOnNATS(t *testing.T) {
	t.Parallel()
	server := serverFor(t)
	js := testenv.NewJetStream(t, server)
	subjectOf := func(topic string, partition int) string { return fmt.Sprintf("%s.%d", topic, partition) }

	var mu sync.Mutex
	filters := map[string][]string{}
	sourcetest.Run(t, sourcetest.Broker{
		Open: func(t *testing.T, cfg source.Config) source.Source {
			mu.Lock()
			defer mu.Unlock()
			cfg.Brokers = []string{server.Address}
			for i, topic := range cfg.Topics {
				cfg.Topics[i].Tags = filters[topic.Name]
			}
			s, err := Driver().Open(cfg)
			testenv.Check(t, err)
			return s
		},
		NewTopic: func(t *testing.T, partitions int) string {
			name := servers.Name()
			js.For(t).CreateStream(jetstream.StreamConfig{Name: name})

			mu.Lock()
			defer mu.Unlock()
			for partition := range partitions {
				if partitions > 1 {
					filters[name] = append(filters[name], subjectOf(name, partition))
				}
			}
			return name
		},
		Produce: func(t *testing.T, topic string, partition int, values ...string) {
			js.For(t).Produce(subjectOf(topic, partition), values...)
		},
		LosePosition: func(t *testing.T, topic string) { testenv.Check(t, js.For(t).Stream(topic).Purge(t.Context())) },
		PublishName:  func(topic string) string { return subjectOf(topic, 0) },
		ExactlyOnce:  true,
		Expect: sourcetest.Capabilities{
			Rereader: true, Recorder: true, Locator: true, Publisher: true, Sampler: true, Seeker: true, Joiner: true, Advisor: true, ChunkSizer: true,
			SubjectLog: true,
		},
	})
}
