package e2e_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

const (
	natsChaosFilters = 6
	// natsChaosAttempt is how long the run waits for an answer before it asks again.
	natsChaosAttempt = time.Second
)

// natsChaos is the run on three nodes. A long run also has a work-queue stream, which is read at least once.
type natsChaos struct {
	*chaos
	js *testenv.JetStream
	// streams get every message of the load. bucket is the stream behind the checkpoints.
	streams []string
	bucket  string
}

func TestChaosOnNATS(t *testing.T) {
	t.Parallel()
	js := testenv.NewClusterJetStream(t, testenv.OwnNATSCluster(t, testserver.NATSOptions{}), nats.PingInterval(natsChaosAttempt))
	c := &natsChaos{chaos: newChaos(newRigFor(t, testenv.OwnClickHouse(t), "nats", "")), js: js, bucket: "KV_" + js.Bucket}

	topic := chaosTopic{partitionType: "String", keys: c.createStream(c.name, jetstream.LimitsPolicy), hasGaps: true, lightPartitions: natsChaosFilters}
	if *chaosNodes {
		keys := c.createStream(c.workQueue(), jetstream.WorkQueuePolicy)
		topic.otherMappings = []string{keys + fmt.Sprintf("name: queued, table: queued, delivery: at_least_once, topic: %s, group: %s_queued", c.workQueue(), c.name)}
		c.createTable(chaosTable{"queued", "queued", atLeastOnce}, "")
	}
	c.begin(c, topic)
	c.play(append(c.checkpointFaults(), c.nodeFaults()...), *chaosFaults)
}

func (c *natsChaos) workQueue() string { return c.name + "_queue" }

// createStream returns the key with which a mapping shares the stream out.
func (c *natsChaos) createStream(name string, retention jetstream.RetentionPolicy) string {
	c.js.CreateStream(jetstream.StreamConfig{Name: name, Retention: retention, Duplicates: time.Hour})
	c.streams = append(c.streams, name)

	var filters []string
	for partition := range natsChaosFilters {
		filters = append(filters, fmt.Sprintf("'%s.%d.*'", name, partition))
	}
	return "subjects: [" + strings.Join(filters, ", ") + "], "
}

func (c *natsChaos) addresses(cutter *testserver.Cutter) string {
	var fronts []string
	for _, node := range c.js.Nodes {
		fronts = append(fronts, c.frontOf(cutter, node.Address))
	}
	return strings.Join(fronts, ", ")
}

// startLoad repeats each message under its Nats-Msg-Id until it is acknowledged. The stream is checked to have just that many.
func (c *natsChaos) startLoad(firstID int) (stop func() int) {
	stopSending := c.lightLoad(firstID, func(partition, id int) {
		for _, stream := range c.streams {
			c.insist(func() error { return c.publish(fmt.Sprintf("%s.%d.%d", stream, partition, id%5), id) })
		}
	})

	return func() int {
		c.Helper()
		count := stopSending()
		c.js.AwaitInSync(c.name)
		if held := c.js.State(c.name).Msgs; held != uint64(firstID+count) {
			c.Fatalf("NATS has acknowledged %d messages, and has %d", firstID+count, held)
		}
		return count
	}
}

func (c *natsChaos) publish(subject string, id int) error {
	ctx, cancel := context.WithTimeout(c.Context(), natsChaosAttempt)
	defer cancel()
	_, err := c.js.API.Publish(ctx, subject, []byte(chaosMessage(id)), jetstream.WithMsgID(strconv.Itoa(id)), jetstream.WithRetryAttempts(0))
	return err
}

func (c *natsChaos) awaitNoLag() {
	c.Helper()
	for _, group := range c.groups() {
		c.js.AwaitNoLag(group, c.name)
	}
	if *chaosNodes {
		testenv.Await(c, "the work queue to be empty", func() (bool, string) {
			state := c.js.State(c.workQueue())
			return state.Msgs == 0, fmt.Sprintf("%+v", state)
		})
	}
}

// nodeFaults has, in a long run, each signal for each role. A short one has each signal and each role once.
func (c *natsChaos) nodeFaults() []namedFault {
	roles := []struct {
		name string
		find func() *testserver.NATS
	}{
		{"the stream's leader", func() *testserver.NATS { return c.js.Leader(c.name) }},
		{"the bucket's leader", func() *testserver.NATS { return c.js.Leader(c.bucket) }},
		{"any node", func() *testserver.NATS { return c.js.Nodes[c.random.IntN(len(c.js.Nodes))] }},
	}
	signals := []struct {
		name   string
		strike func(*testserver.NATS)
	}{
		{"SIGTERM", func(node *testserver.NATS) { c.restartNode(node, syscall.SIGTERM) }},
		{"kill -9", func(node *testserver.NATS) { c.restartNode(node, syscall.SIGKILL) }},
		{"SIGSTOP", c.freezeNode},
	}

	faults := []namedFault{
		{"step-down of the stream's leader", 2, func() { c.stepDown(c.name) }},
		{"step-down of the bucket's leader", 2, func() { c.stepDown(c.bucket) }},
	}
	for r, role := range roles {
		for s, signal := range signals {
			if *chaosNodes || r == s {
				faults = append(faults, namedFault{signal.name + " of " + role.name, 1, func() { c.awaitInSync(); signal.strike(role.find()) }})
			}
		}
	}
	return faults
}

// awaitInSync lets the node of the last fault catch up, so that the next fault leaves a majority.
func (c *natsChaos) awaitInSync() {
	c.Helper()
	c.js.AwaitInSync(c.bucket)
	c.js.AwaitInSync(c.streams...)
}

// restartNode starts the node again at once, and does not wait for it.
func (c *natsChaos) restartNode(node *testserver.NATS, signal syscall.Signal) {
	c.duringAny(func() { node.Signal(signal) })
	node.Process.Wait()
	testenv.Check(c, node.Launch())
}

// freezeNode is brief, except that every second one of a long run lasts until the other nodes lead. The node then wakes as a former leader.
func (c *natsChaos) freezeNode(node *testserver.NATS) {
	c.duringAny(node.Freeze)
	defer node.Thaw()

	time.Sleep(c.between(500*time.Millisecond, 2*time.Second))
	if *chaosNodes && c.random.IntN(2) == 0 {
		c.js.Leader(c.name)
		c.js.Leader(c.bucket)
	}
}

func (c *natsChaos) stepDown(stream string) {
	c.Helper()
	c.awaitInSync()
	testenv.Await(c, "the leader of "+stream+" to step down", func() (bool, string) {
		var answer *nats.Msg
		var err error
		c.duringAny(func() {
			answer, err = c.js.Conn.Request("$JS.API.STREAM.LEADER.STEPDOWN."+stream, nil, natsChaosAttempt)
		})
		if err != nil {
			return false, err.Error()
		}
		return bytes.Contains(answer.Data, []byte(`"success":true`)), string(answer.Data)
	})
}
