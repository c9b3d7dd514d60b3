package tubemq

import (
	"os"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/source"
	"chsink/source/sourcetest"
)

var servers testenv.Servers

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

func TestSuite(t *testing.T) {
	tube, last := servers.Tube(t, 2, 2)
	testenv.TubeSend(t, tube, last, 0, "", "the broker is up")
	sourcetest.Run(t, sourcetest.Broker{
		Open: func(t *testing.T, cfg source.Config) source.Source {
			cfg.Brokers = []string{tube.Master()}
			s, err := Driver().Open(cfg)
			testenv.Check(t, err)
			return s
		},
		NewTopic: func(t *testing.T, partitions int) string {
			_, topic := servers.Tube(t, partitions, 1)
			return topic
		},
		Produce: func(t *testing.T, topic string, partition int, values ...string) {
			testenv.TubeSend(t, tube, topic, partition, "", values...)
		},
		FixedNodes: true,
		Expect:     sourcetest.Capabilities{Publisher: true, Seeker: true, Joiner: true},
	})
}
