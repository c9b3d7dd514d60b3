package tubemq

import (
	"fmt"
	"os"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/source"
	"chsink/source/sourcetest"
)

var servers testenv.Servers

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

// TubeMQ's topics are declared before it starts, and the suite needs more than the shared server has.
func TestSuite(t *testing.T) {
	var topics []testserver.TubeTopic
	unused := map[int]chan string{}
	for partitions, count := range map[int]int{1: 24, 2: 12, 3: 2} {
		unused[partitions] = make(chan string, count)
		for n := range count {
			name := fmt.Sprintf("p%dn%d", partitions, n)
			topics = append(topics, testserver.TubeTopic{Name: name, Stores: partitions, Partitions: 1})
			unused[partitions] <- name
		}
	}
	tube := testenv.OwnTube(t, nil, append(topics, testserver.TubeTopic{Name: "last", Stores: 2, Partitions: 2})...)
	testenv.TubeSend(t, tube, "last", 0, "", "the broker is up")

	sourcetest.Run(t, sourcetest.Broker{
		Open: func(t *testing.T, cfg source.Config) source.Source {
			cfg.Brokers = []string{tube.Master()}
			s, err := Driver().Open(cfg)
			testenv.Check(t, err)
			return s
		},
		NewTopic: func(t *testing.T, partitions int) string {
			select {
			case name := <-unused[partitions]:
				return name
			default:
				t.Fatalf("no topic of %d partitions is left; declare more", partitions)
				return ""
			}
		},
		Produce: func(t *testing.T, topic string, partition int, values ...string) {
			testenv.TubeSend(t, tube, topic, partition, "", values...)
		},
		FixedNodes: true,
		Expect:     sourcetest.Capabilities{Publisher: true, Seeker: true, Joiner: true, Holder: true, ChunkSizer: true},
	})
}
