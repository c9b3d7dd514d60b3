package testenv

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testserver"
)

// KafkaCluster is a test's handle on three real Kafka brokers. Its methods wait until Kafka can answer.
// The questions may be asked while a broker is down; the changes need all of them.
type KafkaCluster struct {
	Nodes []*testserver.KafkaNode

	server *testserver.KafkaCluster
	t      testing.TB
}

// OwnKafkaCluster starts three brokers that the test may kill and freeze.
func OwnKafkaCluster(t testing.TB, options testserver.KafkaOptions) *KafkaCluster {
	t.Helper()
	SkipIfShort(t)
	server, err := testserver.StartKafkaCluster(t.Context(), t.TempDir(), options)
	Check(t, err)
	t.Cleanup(server.Close)

	c := &KafkaCluster{Nodes: server.Nodes, server: server, t: t}
	c.Coordinator("any") // the first such question creates the offsets topic
	return c
}

// For returns a handle whose failures are a subtest's.
func (c *KafkaCluster) For(t testing.TB) *KafkaCluster {
	return &KafkaCluster{Nodes: c.Nodes, server: c.server, t: t}
}

// Connect is NewBroker for the whole cluster. Its topics have a replica on every broker.
func (c *KafkaCluster) Connect(options ...kgo.Opt) *Broker {
	c.t.Helper()
	var seeds []string
	for _, node := range c.Nodes {
		seeds = append(seeds, node.Address)
	}
	b := NewBroker(c.t, seeds[0], append(options, kgo.SeedBrokers(seeds...))...)
	b.replicas = testserver.KafkaBrokers
	return b
}

// awaitAnswer asks until there is no error.
func awaitAnswer[T any](t testing.TB, what string, ask func() (T, error)) (answer T) {
	t.Helper()
	Await(t, what, func() (bool, string) {
		var err error
		answer, err = ask()
		return err == nil, fmt.Sprint(err)
	})
	return answer
}

// Layout describes the topic's partitions in order, once each has a leader that is up.
func (c *KafkaCluster) Layout(topic string) []testserver.KafkaPartition {
	c.t.Helper()
	return awaitAnswer(c.t, "the leaders of "+topic, func() ([]testserver.KafkaPartition, error) { return c.server.Layout(c.t.Context(), topic) })
}

// Coordinator is the group's coordinator, once that is a broker that is up.
func (c *KafkaCluster) Coordinator(group string) *testserver.KafkaNode {
	c.t.Helper()
	return awaitAnswer(c.t, "a coordinator", func() (*testserver.KafkaNode, error) { return c.server.Coordinator(c.t.Context(), group) })
}

// Committed is the group's offsets on its only topic, by partition.
func (c *KafkaCluster) Committed(group string) map[int32]int64 {
	c.t.Helper()
	return awaitAnswer(c.t, "the offsets of "+group, func() (map[int32]int64, error) { return c.server.Committed(c.t.Context(), group) })
}

// Ends is the end of each partition's log.
func (c *KafkaCluster) Ends(topic string) []int64 {
	c.t.Helper()
	return awaitAnswer(c.t, "the ends of "+topic, func() ([]int64, error) { return c.server.Ends(c.t.Context(), topic) })
}

// AwaitRecovery waits for Kafka's own recovery: every partition has a leader that is up and answers,
// and so has each group a coordinator. It returns the end of each partition's log at that time.
func (c *KafkaCluster) AwaitRecovery(topic string, groups ...string) (ends []int64) {
	c.t.Helper()
	for _, group := range groups {
		c.Committed(group)
	}
	return c.Ends(topic)
}

// AwaitInSync waits until every replica of the topic and of the groups' offsets has caught up,
// so that the cluster can lose a broker again.
func (c *KafkaCluster) AwaitInSync(topic string) {
	c.t.Helper()
	Await(c.t, "all replicas to be in sync", func() (bool, string) {
		partitions := slices.Concat(c.Layout(topic), c.Layout(testserver.KafkaOffsetsTopic))
		lags := func(p testserver.KafkaPartition) bool { return len(p.InSync) < len(p.Replicas) }
		return !slices.ContainsFunc(partitions, lags), fmt.Sprintf("%+v", partitions)
	})
}

// administer gives change a client of its own, as an older one may remember a broker's dead connections.
func (c *KafkaCluster) administer(change func(admin *kadm.Client) error) {
	c.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Nodes[0].Address))
	Check(c.t, err)
	defer client.Close()
	Check(c.t, change(kadm.NewClient(client)))
}

// SpreadLeaders gives each partition of the topic back to its first replica.
func (c *KafkaCluster) SpreadLeaders(topic string) {
	c.t.Helper()
	Await(c.t, "the preferred leaders", func() (bool, string) {
		layout := c.Layout(topic)
		var misplaced kadm.TopicsSet
		for number, p := range layout {
			if p.Leader != p.Replicas[0] {
				misplaced.Add(topic, int32(number))
			}
		}
		if len(misplaced) == 0 {
			return true, ""
		}

		c.administer(func(admin *kadm.Client) error {
			_, err := admin.ElectLeaders(c.t.Context(), kadm.ElectPreferredReplica, misplaced)
			return err
		})
		return false, fmt.Sprintf("%+v", layout)
	})
}

// Reassign moves partitions of the topic to other replicas, and waits until they are there.
func (c *KafkaCluster) Reassign(topic string, replicas map[int32][]int32) {
	c.t.Helper()
	c.administer(func(admin *kadm.Client) error {
		results, err := admin.AlterPartitionAssignments(c.t.Context(), kadm.AlterPartitionAssignmentsReq{topic: replicas})
		if err != nil {
			return err
		}
		return results.Error()
	})

	Await(c.t, "the reassignment", func() (bool, string) {
		layout := c.Layout(topic)
		for number, wanted := range replicas {
			if p := layout[number]; !slices.Equal(p.Replicas, wanted) || len(p.InSync) != len(wanted) {
				return false, fmt.Sprintf("partition %d: %+v", number, p)
			}
		}
		return true, ""
	})
}

// AddPartition adds one to the topic, and waits until every broker knows it.
func (c *KafkaCluster) AddPartition(topic string) {
	c.t.Helper()
	before := len(c.Layout(topic))
	c.administer(func(admin *kadm.Client) error {
		results, err := admin.CreatePartitions(c.t.Context(), 1, topic)
		if err != nil {
			return err
		}
		return results.Error()
	})
	Await(c.t, "the new partition", func() (bool, string) { return len(c.Layout(topic)) > before, "none" })
}
