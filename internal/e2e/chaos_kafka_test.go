package e2e_test

import (
	"cmp"
	"slices"
	"syscall"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

const (
	kafkaChaosPartitions = 8
	kafkaShortRunFaults  = 16
)

// kafkaChaos is the run on one broker, or on three.
type kafkaChaos struct {
	*chaos
	kafkas []*testserver.Kafka
	nodes  *nodesRig // nil on a single broker
}

func TestChaos(t *testing.T) {
	t.Parallel()
	c := newKafkaChaos(t)
	c.broker.CreateTopics(kafkaChaosPartitions, nil, c.name)
	c.begin(c, chaosTopic{partitionType: "UInt32"})

	faults := []namedFault{{"broker restart", 1, c.restartBroker}}
	if c.nodes != nil {
		faults = append(faults, c.nodeFaults()...)
		defer c.nodes.logDelays()
	}
	c.play(faults, cmp.Or(*chaosFaults, kafkaShortRunFaults))

	if c.nodes != nil && c.overlaps == 0 {
		t.Error("no instance has had several inserts under way")
	}
}

func newKafkaChaos(t *testing.T) *kafkaChaos {
	if !*chaosNodes {
		kafka := testenv.OwnKafka(t, testserver.KafkaOptions{})
		return &kafkaChaos{chaos: newChaos(newRigOn(t, testenv.OwnClickHouse(t), kafka.Address)), kafkas: []*testserver.Kafka{kafka}}
	}

	cluster := testenv.OwnKafkaCluster(t, testserver.KafkaOptions{})
	nodes := newNodesRig(t, testenv.OwnClickHouse(t), cluster)
	c := &kafkaChaos{chaos: newChaos(nodes.rig), nodes: nodes}
	nodes.groups = c.groups()
	for _, node := range cluster.Nodes {
		c.kafkas = append(c.kafkas, node.Kafka)
	}
	return c
}

// addresses leaves the cutter out, as the brokers tell their own addresses.
func (c *kafkaChaos) addresses(*testserver.Cutter) string { return c.brokers }

func (c *kafkaChaos) startLoad(firstID int) (stop func() int) {
	message := func(id int) string { return chaosMessage(firstID + id) }
	if c.nodes != nil {
		return c.nodes.loadAll(message)
	}
	return c.load(kafkaChaosPartitions, message)
}

func (c *kafkaChaos) awaitNoLag() {
	c.Helper()
	for _, group := range c.groups() {
		c.broker.AwaitNoLag(group, c.name)
	}
}

// restartBroker starts the broker again at once, whether or not the others have missed it.
func (c *kafkaChaos) restartBroker() {
	kafka := c.kafkas[0]
	if c.nodes != nil {
		kafka = c.kafkas[c.random.IntN(len(c.kafkas))]
	}
	signal := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[c.random.IntN(2)]
	c.duringAny(func() { kafka.Process.Signal(signal) })
	kafka.Process.Wait()
	testenv.Check(c, kafka.Start(c.Context()))

	if c.nodes != nil {
		c.nodes.cluster.AwaitInSync(c.name)
		c.nodes.cluster.SpreadLeaders(c.name)
	}
}

// nodeFaults need three brokers. After each, rows must flow again within flowBound.
//
// The run's session timeout is 3 seconds, so that its kills and freezes of sink are over soon. A member that sink
// abandons with a hung coordinator therefore expires within the bound, which it does not by default.
// TestDeployedKafkaOfThreeNodes checks the bound with the default.
func (c *kafkaChaos) nodeFaults() []namedFault {
	return []namedFault{
		{"freeze of the coordinator", 2, func() { c.strikeCoordinator(brokerFreeze) }},
		{"kill of the coordinator", 1, func() { c.strikeCoordinator(brokerKill) }},
		{"freeze of a leader", 1, func() { c.strikeLeader(brokerFreeze) }},
		{"kill of a leader", 1, func() { c.strikeLeader(brokerKill) }},
		{"reassignment", 1, c.reassign},
		{"added partition", 1, c.addPartition},
	}
}

func (c *kafkaChaos) strikeCoordinator(o outage) {
	c.catchUp()
	c.strikeNode(o, "the coordinator", c.nodes.cluster.Coordinator(c.name))
}

func (c *kafkaChaos) strikeLeader(o outage) {
	c.catchUp()
	leaders := c.nodes.otherLeaders()
	c.strikeNode(o, "a leader", leaders[c.random.IntN(len(leaders))])
}

func (c *kafkaChaos) strikeNode(o outage, role string, node *testserver.KafkaNode) {
	c.duringAny(func() { o.begin(node) })
	defer c.nodes.restore(o, node)
	c.nodes.expectFlow(o.name + " of " + role)
	c.awaitVeteran()
}

// catchUp waits until the backlog of earlier faults is gone, as it would count against the next.
func (c *kafkaChaos) catchUp() {
	c.Helper()
	c.nodes.trickle.Store(true)
	defer c.nodes.trickle.Store(false)
	c.nodes.awaitFlow("the last fault")
}

// awaitVeteran waits until the veteran itself stores rows, as the others would hide that it has dropped out.
func (c *kafkaChaos) awaitVeteran() {
	c.Helper()
	for n := range c.nodes.groups {
		before := c.veteran.awaitMapping(n, "the status", func(status.Mapping) bool { return true }).Rows
		c.veteran.awaitMapping(n, "more rows from the first instance", func(m status.Mapping) bool { return m.Rows > before })
	}
}

// reassign takes about half of the partitions off their leaders, which delete their logs. Those brokers then
// copy them anew, and lead them again.
func (c *kafkaChaos) reassign() {
	c.catchUp()
	layout := c.nodes.cluster.Layout(c.name)
	away, back := map[int32][]int32{}, map[int32][]int32{}
	for _, number := range c.random.Perm(len(layout))[:len(layout)/2] {
		p := layout[number]
		away[int32(number)] = slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return id == p.Leader })
		back[int32(number)] = p.Replicas
	}

	c.nodes.cluster.Reassign(c.name, away)
	c.nodes.expectFlow("reassignment")
	c.nodes.cluster.Reassign(c.name, back)
	c.nodes.cluster.SpreadLeaders(c.name)
}

func (c *kafkaChaos) addPartition() {
	c.catchUp()
	c.nodes.cluster.AddPartition(c.name)
	c.nodes.expectFlow("added partition")
}
