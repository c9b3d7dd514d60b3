package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

// flowBound is how soon after Kafka's own recovery rows must flow again from every partition.
const flowBound = 15 * time.Second

// nodesRig is a rig on three real Kafka brokers. It strikes them, and times how sink recovers.
type nodesRig struct {
	*rig
	cluster *testenv.KafkaCluster
	// groups are those that read the rig's topic.
	groups []string
	// trickle slows the load down, so that the time to recover is not that to work off a backlog.
	trickle atomic.Bool
	// delays are the times from Kafka's recovery to sink's, by the kind of fault.
	delays map[string][]time.Duration
}

func newNodesRig(t *testing.T, clickhouse *testserver.ClickHouse, cluster *testenv.KafkaCluster) *nodesRig {
	var seeds []string
	for _, node := range cluster.Nodes {
		seeds = append(seeds, node.Address)
	}
	r := &nodesRig{rig: newRigFor(t, clickhouse, "kafka", strings.Join(seeds, ", ")), cluster: cluster.For(t), delays: map[string][]time.Duration{}}
	r.broker = r.cluster.Connect()
	r.groups = []string{r.name}
	return r
}

// loadAll produces steadily to all partitions, also to those that are added, until the returned function is
// called, which gives the number of messages. The producer is idempotent and never gives a message up, and
// the logs are checked to have grown by just that number.
func (r *nodesRig) loadAll(message func(id int) string) (stop func() int) {
	// Short deadlines take the producer off a frozen broker about as soon as Kafka has replaced it.
	producer := r.cluster.Connect(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.MetadataMaxAge(500*time.Millisecond),
		kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second), kgo.UnknownTopicRetries(-1),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }), kgo.Dialer(r.dialUnlessFrozen)).Client
	before := r.logged()

	var stopped atomic.Bool
	var producing sync.WaitGroup
	var count int
	producing.Go(func() {
		for ticker := time.Tick(20 * time.Millisecond); !stopped.Load(); <-ticker {
			burst := 20
			if r.trickle.Load() {
				burst = 1
			}
			for range burst {
				producer.Produce(r.Context(), &kgo.Record{Topic: r.name, Value: []byte(message(count))}, func(_ *kgo.Record, err error) {
					if err != nil && r.Context().Err() == nil {
						r.Errorf("producing: %v", err)
					}
				})
				count++
			}
		}
	})
	halt := func() { stopped.Store(true); producing.Wait() }
	r.Cleanup(halt)

	return func() int {
		r.Helper()
		halt()
		testenv.Check(r, producer.Flush(r.Context()))
		if grown := r.logged() - before; grown != int64(count) {
			r.Fatalf("the producer sent %d messages, and Kafka has %d", count, grown)
		}
		return count
	}
}

// dialUnlessFrozen spares the producer a handshake with a frozen broker. It would wait for 10 s, which
// would then count as sink's time to recover.
func (r *nodesRig) dialUnlessFrozen(ctx context.Context, network, address string) (net.Conn, error) {
	for _, node := range r.cluster.Nodes {
		if node.Address == address && node.IsFrozen() {
			return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
		}
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// logged is the number of messages in the topic.
func (r *nodesRig) logged() (sum int64) {
	r.Helper()
	for _, end := range r.cluster.Ends(r.name) {
		sum += end
	}
	return sum
}

// awaitFlow waits for Kafka's own recovery, and then until each group has stored and confirmed, of every
// partition, a message that was produced after that. It returns how long the second wait took.
func (r *nodesRig) awaitFlow(after string) time.Duration {
	r.Helper()
	ends := r.cluster.AwaitRecovery(r.name, r.groups...)
	recovered := time.Now()

	testenv.Await(r, "rows from every partition after "+after, func() (ok bool, saw string) {
		for _, group := range r.groups {
			committed := r.cluster.Committed(group)
			for number, end := range ends {
				if at := committed[int32(number)]; at <= end {
					saw += fmt.Sprintf("group %s has partition %d at %d, not past %d; ", group, number, at, end)
				}
			}
		}
		return saw == "", saw
	})
	return time.Since(recovered)
}

// expectFlow expects rows to flow again soon after a fault, and leaves the brokers as they are.
func (r *nodesRig) expectFlow(fault string) {
	r.Helper()
	r.trickle.Store(true)
	defer r.trickle.Store(false)

	delay := r.awaitFlow(fault).Round(100 * time.Millisecond)
	r.delays[fault] = append(r.delays[fault], delay)
	if delay > flowBound {
		r.Errorf("%s: %s number %d: rows flowed again only %v after Kafka's own recovery", time.Now().Format(time.TimeOnly), fault, len(r.delays[fault]), delay)
	}
}

// outage is a way to take a broker out, and to bring it back.
type outage struct {
	name  string
	begin func(*testserver.KafkaNode)
	end   func(testing.TB, *testserver.KafkaNode)
}

var (
	brokerKill   = outage{"kill", (*testserver.KafkaNode).Kill, func(t testing.TB, n *testserver.KafkaNode) { testenv.Check(t, n.Start(t.Context())) }}
	brokerFreeze = outage{"freeze", (*testserver.KafkaNode).Freeze, func(_ testing.TB, n *testserver.KafkaNode) { n.Thaw() }}
)

// restore brings a broker back, and waits until it has caught up and leads its partitions again.
func (r *nodesRig) restore(o outage, node *testserver.KafkaNode) {
	r.Helper()
	o.end(r, node)
	r.cluster.AwaitInSync(r.name)
	r.cluster.SpreadLeaders(r.name)
}

// otherLeaders are the brokers that lead a partition and are not the coordinator.
func (r *nodesRig) otherLeaders() (leaders []*testserver.KafkaNode) {
	r.Helper()
	coordinator := r.cluster.Coordinator(r.name)
	layout := r.cluster.Layout(r.name)
	for _, node := range r.cluster.Nodes {
		leads := slices.ContainsFunc(layout, func(p testserver.KafkaPartition) bool { return p.Leader == node.ID })
		if leads && node != coordinator {
			leaders = append(leaders, node)
		}
	}
	return leaders
}

func (r *nodesRig) logDelays() {
	r.Helper()
	for _, fault := range slices.Sorted(maps.Keys(r.delays)) {
		delays := slices.Sorted(slices.Values(r.delays[fault]))
		r.Logf("%s, %d times: rows flowed %v after Kafka's own recovery at the median, and %v at most; in order: %v",
			fault, len(delays), delays[len(delays)/2], delays[len(delays)-1], r.delays[fault])
	}
}
