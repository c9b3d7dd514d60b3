package e2e_test

import (
	"slices"

	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

// nodeFaults need three brokers. After each, rows must flow again within flowBound.
//
// The run's session timeout is 3 seconds, so that its kills and freezes of sink are over soon. A member that sink
// abandons with a hung coordinator therefore expires within the bound, which it does not by default.
// TestDeployedKafkaOfThreeNodes checks the bound with the default.
func (c *chaos) nodeFaults() []namedFault {
	return []namedFault{
		{"freeze of the coordinator", 2, func() { c.strikeCoordinator(brokerFreeze) }},
		{"kill of the coordinator", 1, func() { c.strikeCoordinator(brokerKill) }},
		{"freeze of a leader", 1, func() { c.strikeLeader(brokerFreeze) }},
		{"kill of a leader", 1, func() { c.strikeLeader(brokerKill) }},
		{"reassignment", 1, c.reassign},
		{"added partition", 1, c.addPartition},
	}
}

func (c *chaos) strikeCoordinator(o outage) {
	c.catchUp()
	c.strikeNode(o, "the coordinator", c.nodes.cluster.Coordinator(c.name))
}

func (c *chaos) strikeLeader(o outage) {
	c.catchUp()
	leaders := c.nodes.otherLeaders()
	c.strikeNode(o, "a leader", leaders[c.random.IntN(len(leaders))])
}

func (c *chaos) strikeNode(o outage, role string, node *testserver.KafkaNode) {
	c.during(c.pick(), c.anyStep(), testserver.Pass, func() { o.begin(node) })
	defer c.nodes.restore(o, node)
	c.nodes.expectFlow(o.name + " of " + role)
	c.awaitVeteran()
}

// catchUp waits until the backlog of earlier faults is gone, as it would count against the next.
func (c *chaos) catchUp() {
	c.Helper()
	c.nodes.trickle.Store(true)
	defer c.nodes.trickle.Store(false)
	c.nodes.awaitFlow("the last fault")
}

// awaitVeteran waits until the veteran itself stores rows, as the others would hide that it has dropped out.
func (c *chaos) awaitVeteran() {
	c.Helper()
	for n := range c.nodes.groups {
		before := c.veteran.awaitMapping(n, "the status", func(status.Mapping) bool { return true }).Rows
		c.veteran.awaitMapping(n, "more rows from the first instance", func(m status.Mapping) bool { return m.Rows > before })
	}
}

// reassign takes about half of the partitions off their leaders, which delete their logs. Those brokers then
// copy them anew, and lead them again.
func (c *chaos) reassign() {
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

func (c *chaos) addPartition() {
	c.catchUp()
	c.nodes.cluster.AddPartition(c.name)
	c.nodes.expectFlow("added partition")
}
