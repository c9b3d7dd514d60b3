package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/remoting"
)

// rocketChaosQueues is the number on each broker.
const rocketChaosQueues = 4

// rocketChaos is the run on one broker, or on two with one name server. Beside the instances that
// share the queues, one in broadcasting mode fills a table of its own.
type rocketChaos struct {
	*chaos
	rockets     []*testenv.Rocket
	producers   []*remoting.Client // one for each broker
	broadcaster *relayed
}

func TestChaosOnRocketMQ(t *testing.T) {
	t.Parallel()
	c := newRocketChaos(t)
	c.begin(c, chaosTopic{partitionType: "String", lightPartitions: len(c.rockets) * rocketChaosQueues})
	c.createTable(chaosTable{"broadcast", "broadcast", alwaysExact}, c.positionColumns())
	c.startBroadcaster()

	faults := append(c.checkpointFaults(),
		namedFault{"SIGSTOP until replaced", 3, c.freezeUntilReplaced},
		namedFault{"kill -9 of the broadcasting instance", 3, c.killBroadcaster},
		namedFault{"SIGSTOP of a broker", 2, c.freezeBroker},
		namedFault{"kill -9 of a broker", 2, func() { c.restartBroker(syscall.SIGKILL) }},
	)
	if *chaosNodes {
		faults = append(faults, namedFault{"SIGTERM of a broker", 1, func() { c.restartBroker(syscall.SIGTERM) }})
	}
	c.play(faults, *chaosFaults)

	c.collect(c.broadcaster)
	t.Logf("the broadcasting instance had %d replays in all", c.replays["broadcast"])
	if *chaosNodes && c.replays["broadcast"] == 0 {
		t.Error("the broadcasting instance has replayed no batch")
	}
}

func newRocketChaos(t *testing.T) *rocketChaos {
	options := testserver.RocketMQOptions{
		// A broker can take a heartbeat after its connection has closed, and would then list a dead member for two minutes.
		Settings: []string{"flushDiskType=SYNC_FLUSH", "channelExpiredTimeout=5000"},
		// Locks expire as they do by default, as an instance can die between its lock and its claim.
		Flags: []string{"-Drocketmq.broker.rebalance.lockMaxLiveTime=60000"},
	}
	brokers := []*testserver.RocketMQ{testenv.OwnRocketMQ(t, options)}
	if *chaosNodes {
		options.Name = "broker-b"
		options.NameServer = brokers[0].NameServer
		brokers = append(brokers, testenv.OwnRocketMQ(t, options))
	}

	c := &rocketChaos{chaos: newChaos(newRigFor(t, testenv.OwnClickHouse(t), "rocketmq", brokers[0].NameServer))}
	for _, broker := range brokers {
		rocket := testenv.NewRocket(t, broker)
		rocket.Create(c.name, rocketChaosQueues)
		c.rockets = append(c.rockets, rocket)

		producer := remoting.NewClient(broker.Address, broker.Admin)
		t.Cleanup(producer.Close)
		c.producers = append(c.producers, producer)
	}
	return c
}

func (c *rocketChaos) addresses(cutter *testserver.Cutter) string {
	for _, rocket := range c.rockets {
		c.frontOf(cutter, rocket.Address)
	}
	return c.frontOf(cutter, c.rockets[0].NameServer)
}

// startLoad does not repeat a send whose outcome is unknown. At the end it reads what the brokers hold, and sends the rest.
func (c *rocketChaos) startLoad(firstID int) (stop func() int) {
	stopSending := c.lightLoad(firstID, func(partition, id int) {
		c.insist(func() error {
			if err := c.send(partition, id); errors.Is(err, syscall.ECONNREFUSED) {
				return err
			}
			return nil
		})
	})

	return func() int {
		c.Helper()
		count := stopSending()
		testenv.Await(c, "the brokers to show all that they have taken", c.isIndexed)
		for id, copies := range c.held(firstID + count) {
			if copies > 1 || copies == 0 && id < firstID {
				c.Fatalf("the brokers have message %d %d times", id, copies)
			}
			if copies == 0 {
				testenv.Check(c, c.send(id%c.topic.lightPartitions, id))
			}
		}
		testenv.Await(c, "the brokers to show all that they have taken", c.isIndexed)
		return count
	}
}

// send outwaits any freeze. So a send without an answer has met a broker's end, and cannot be stored later.
func (c *rocketChaos) send(partition, id int) error {
	const sendMessage = 10
	_, err := c.producers[partition/rocketChaosQueues].Do(c.Context(), time.Minute, remoting.Command{
		Code: sendMessage, Body: []byte(chaosMessage(id)), Fields: remoting.Fields{
			"topic": c.name, "queueId": strconv.Itoa(partition % rocketChaosQueues), "producerGroup": "test",
			"defaultTopic": "TBW102", "defaultTopicQueueNums": "1", "sysFlag": "0", "bornTimestamp": fmt.Sprint(time.Now().UnixMilli()), "flag": "0",
		},
	})
	return err
}

// isIndexed reports whether each broker's queues have all that is in its commit log.
func (c *rocketChaos) isIndexed() (ok bool, saw string) {
	const runtimeInfo = 28
	for _, rocket := range c.rockets {
		var info struct{ Table map[string]string }
		testenv.Check(c, remoting.Unmarshal(rocket.Request(runtimeInfo, c.name, 0, remoting.Fields{}, nil).Body, &info))
		if behind := info.Table["dispatchBehindBytes"]; behind != "0" {
			return false, fmt.Sprintf("%s is %q bytes behind", rocket.Name, behind)
		}
	}
	return true, ""
}

// held counts how often the brokers have each id below total. It looks for the ids in the bytes that
// they send, and so does not rely on sink's reading of them.
func (c *rocketChaos) held(total int) []int {
	c.Helper()
	const pull, hasFilter = 11, "4"
	idPattern := regexp.MustCompile(`\{"id":(\d+),"`)
	copies := make([]int, total)

	for _, rocket := range c.rockets {
		for queue := range rocketChaosQueues {
			for next, end := int64(0), rocket.End(c.name, queue); next < end; {
				reply := rocket.Request(pull, c.name, queue, remoting.Fields{
					"consumerGroup": c.name + "_held", "queueOffset": fmt.Sprint(next), "maxMsgNums": "32", "sysFlag": hasFilter,
					"commitOffset": "0", "suspendTimeoutMillis": "0", "subscription": "*", "expressionType": "TAG", "subVersion": "0",
				}, nil)
				for _, match := range idPattern.FindAllSubmatch(reply.Body, -1) {
					id, err := strconv.Atoi(string(match[1]))
					testenv.Check(c, err)
					copies[id]++
				}

				var err error
				next, err = reply.Int("nextBeginOffset")
				testenv.Check(c, err)
			}
		}
	}
	return copies
}

func (c *rocketChaos) awaitNoLag() {
	c.Helper()
	var messages int64
	for _, rocket := range c.rockets {
		for _, group := range c.groups() {
			rocket.AwaitNoLag(group, c.name, rocketChaosQueues)
		}
		for queue := range rocketChaosQueues {
			messages += rocket.End(c.name, queue)
		}
	}

	testenv.Await(c, fmt.Sprintf("the offset file to cover %d messages", messages), func() (bool, string) {
		var file struct{ Offsets []struct{ Offset int64 } }
		text, err := os.ReadFile(filepath.Join(c.dir, "offsets", c.name+"_broadcast.json"))
		if err := errors.Join(err, json.Unmarshal(text, &file)); err != nil {
			return false, err.Error()
		}

		var covered int64
		for _, queue := range file.Offsets {
			covered += queue.Offset
		}
		return covered == messages, string(text)
	})
}

func (c *rocketChaos) startBroadcaster() {
	c.source = "mode: broadcasting, offset_dir: offsets"
	defer func() { c.source = "" }()
	c.broadcaster = c.startRelayed(false, fmt.Sprintf("%sname: broadcast, table: broadcast, topic: %s, group: %[2]s_broadcast, %s", exact, c.name, positionKeys))
}

// killBroadcaster aims at the steps at which the offset file has an intent.
func (c *rocketChaos) killBroadcaster() {
	i := c.broadcaster
	step := []testserver.Step{testserver.BeforeData, testserver.BeforeAck}[c.random.IntN(2)]
	c.collect(i)
	c.during(i, step, c.random.IntN(2) == 0, func() { i.Stop(syscall.SIGKILL) })
	c.startBroadcaster()
}

// freezeUntilReplaced also closes the frozen instance's connections, as a broker does only much
// later. The instance wakes once the others have taken its queues, in the middle of its batch.
func (c *rocketChaos) freezeUntilReplaced() {
	c.Helper()
	if len(c.instances) == 1 {
		c.add()
	}
	i := c.pick()
	c.during(i, c.anyStep(), testserver.Pass, func() { i.Signal(syscall.SIGSTOP) })
	defer i.Signal(syscall.SIGCONT)

	others := slices.DeleteFunc(slices.Clone(c.instances), func(other *relayed) bool { return other == i })
	testenv.Await(c, "the other instances to take all queues", func() (bool, string) {
		i.cutter.CutAll() // again each time, as the process may connect once more before it stops

		var taken int
		for _, other := range others {
			status, err := other.Status(c.Context())
			testenv.Check(c, err)
			taken += status.Mappings[0].PartitionCount
		}
		return taken == c.topic.lightPartitions, fmt.Sprint(taken, " queues")
	})
	time.Sleep(c.between(0, 500*time.Millisecond))
}

func (c *rocketChaos) pickBroker() *testenv.Rocket { return c.rockets[c.random.IntN(len(c.rockets))] }

// freezeBroker may, in a long run, outlast the five seconds for which sink waits for an answer.
func (c *rocketChaos) freezeBroker() {
	longest := 2 * time.Second
	if *chaosNodes {
		longest = 8 * time.Second
	}

	broker := c.pickBroker()
	c.duringAny(func() { broker.Signal(syscall.SIGSTOP) })
	time.Sleep(c.between(500*time.Millisecond, longest))
	broker.Signal(syscall.SIGCONT)
}

func (c *rocketChaos) restartBroker(signal syscall.Signal) {
	broker := c.pickBroker()
	c.duringAny(func() { broker.Signal(signal) })
	broker.Stop(signal)
	testenv.Check(c, broker.Start(c.Context()))
}
