package rocketmq

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/remoting"
	"chsink/source"
	"chsink/source/sourcetest"
)

var servers testenv.Servers

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

func TestSuiteOnRocketMQ(t *testing.T) {
	t.Run("at_least_once", func(t *testing.T) { sourcetest.Run(t, suiteBroker(t)) })
	t.Run("exactly_once", func(t *testing.T) {
		broker := suiteBroker(t)
		broker.ExactlyOnce = true
		sourcetest.Run(t, broker)
	})
	t.Run("broadcasting", func(t *testing.T) { sourcetest.Run(t, broadcastingBroker(t)) })
}

// broadcastingBroker has all members of a group use one offset file, in turn.
func broadcastingBroker(t *testing.T) sourcetest.Broker {
	clustering, dir := suiteBroker(t), t.TempDir()
	broker := clustering
	broker.Open = func(t *testing.T, cfg source.Config) source.Source {
		cfg.OffsetDir = dir
		return clustering.Open(t, cfg)
	}
	broker.NewTopic = func(t *testing.T, partitions int) string {
		if slices.Contains([]string{"HandsPartitionsOver", "RecordsAnIntentOnAllItsPartitions", "StoresNothingOnceRevoked"}, path.Base(t.Name())) {
			t.Skip("broadcasting members share no queues")
		}
		return clustering.NewTopic(t, partitions)
	}
	broker.LosePosition = func(t *testing.T, topic string) {
		testenv.Check(t, offsetFileOf(dir, topic).store(t.Context(), map[queueKey]int64{{topic, "broker-a", 0}: 1000}))
	}
	return broker
}

func suiteBroker(t *testing.T) sourcetest.Broker {
	broker := servers.RocketMQ(t)
	return sourcetest.Broker{
		Open: func(t *testing.T, cfg source.Config) source.Source {
			cfg.Brokers = []string{broker.NameServer}
			s, err := Driver().Open(cfg)
			testenv.Check(t, err)
			return s
		},
		NewTopic: func(t *testing.T, partitions int) string {
			name := servers.Name()
			testenv.Check(t, broker.CreateTopic(t.Context(), name, partitions))
			return name
		},
		Produce: func(t *testing.T, topic string, partition int, values ...string) {
			testenv.NewRocket(t, broker).Produce(topic, partition, values...)
		},
		// A broker deletes only whole files of its log, so the position goes past the end instead.
		LosePosition: func(t *testing.T, topic string) {
			c := newCluster([]string{broker.NameServer}, remoting.Options{MaxFrame: 1 << 20})
			defer c.close()
			r, err := c.route(t.Context(), topic, nil)
			testenv.Check(t, err)
			offsets := &brokerOffsets{cluster: c, group: topic}
			testenv.Check(t, offsets.store(t.Context(), map[queueKey]int64{r.queues(topic)[0]: 1000}))
		},
		Expect: sourcetest.Capabilities{
			Rereader: true, Recorder: true, Publisher: true, Sampler: true, Seeker: true, Joiner: true, Roster: true, Locator: true, Advisor: true, ChunkSizer: true,
		},
	}
}

func TestSharesAreThoseOfTheJavaClient(t *testing.T) {
	const most = 12
	java, err := servers.RocketMQ(t).JavaClient("allocate", fmt.Sprint(most)).Output()
	testenv.Check(t, err)
	var own strings.Builder
	for queues := 1; queues <= most; queues++ {
		for members := 1; members <= most; members++ {
			for index := range members {
				var ids []string
				for _, key := range share(route{"b": {reads: queues}}.queues("t"), members, index) {
					ids = append(ids, fmt.Sprint(key.ID))
				}
				fmt.Fprintf(&own, "%d %d %d: [%s]\n", queues, members, index, strings.Join(ids, ", "))
			}
		}
	}
	if !strings.HasSuffix(string(java), own.String()) { // its logger prints first
		t.Errorf("ours:\n%.300s\nJava's:\n%.300s", &own, java)
	}
}

func TestRouteDoesNotWaitForADeadNameServer(t *testing.T) {
	broker, topic := servers.RocketMQ(t), servers.Name()
	testenv.Check(t, broker.CreateTopic(t.Context(), topic, 2))
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer silent.Close()
	c := newCluster([]string{silent.Addr().String(), broker.NameServer}, remoting.Options{MaxFrame: 1 << 20})
	defer c.close()
	r, err := c.route(t.Context(), topic, nil)
	if err != nil || len(r.queues(topic)) != 2 {
		t.Fatalf("got %v, %v", r, err)
	}
	// A request that times out closes its connection, so the silent one's is still pending.
	conn, err := silent.Accept()
	testenv.Check(t, err)
	defer conn.Close()
	_, err = remoting.ReadFrame(conn, 1<<20)
	testenv.Check(t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond))))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the route came only after the silent server was given up: %v", err)
	}
}
