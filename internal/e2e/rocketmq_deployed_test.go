//go:build brokers

package e2e_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/rocketclient"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/remoting"
	"chsink/internal/status"
)

// Maven Central has no servers of 4.9.8. Before 4.9.4, routes have bare keys.
const (
	rocket5     = "5.5.0"
	rocket4     = "4.9.7"
	rocket4Bare = "4.9.3"
)

func eachRocketMQ(t *testing.T, test func(t *testing.T, version string), versions ...string) {
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

// join starts another server on the rig's name server.
func (r *rocketRig) join(name string, settings ...string) *testenv.Rocket {
	options := testserver.RocketMQOptions{Name: name, Version: r.rocket.Version, NameServer: r.rocket.NameServer, Settings: settings}
	return testenv.NewRocket(r.T, testenv.OwnRocketMQ(r.T, options))
}

// on is the rig with another broker as the one that it produces to.
func (r *rocketRig) on(broker *testenv.Rocket) *rocketRig { return &rocketRig{r.rig, broker} }

// awaitRows waits for the ids 0 to n-1, each of which must be there once.
func (r *rocketRig) awaitRows(n int) {
	r.Helper()
	r.awaitIDs(n)
	r.db.Expect("SELECT count() FROM t", fmt.Sprint(n))
}

func (i *instance) awaitUntroubled() {
	i.rig.Helper()
	i.await("no trouble", func(m status.Mapping) bool { return m.State == status.Running })
}

func TestDeployedRocketMQ4(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, version string) {
		r := newRocketRigOn(t, testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Version: version}), 3, idTable)
		r.db.Query("CREATE TABLE since AS t")
		r.produce(2, 1000, 1100) // and none on the third queue
		before := tick()
		time.Sleep(100 * time.Millisecond) // so that the nearest message is an earlier one
		r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping(""))}, "3 partition(s)")
		r.expectCommand(0, "", []string{"preview", "--config", r.configure(r.mapping(""))}, `{"id":1099}`)

		// The broker tells this new group 0 for all queues. After the stop, the third has a 0 that is meant.
		const latest = "start_from: latest"
		sink := r.start(latest)
		sink.awaitPartitions(3)
		sink.terminate()
		r.produce(3, 0, 300)
		first := r.start(latest)
		r.awaitRows(300)

		second := r.start(latest)
		first.await("its share", func(m status.Mapping) bool { return len(m.Partitions) < 3 })
		r.produce(3, 300, 600)
		r.awaitRows(600)
		second.terminate()
		first.awaitPartitions(3)
		r.rocket.AwaitNoLag(r.name, r.name, 3)

		since := tick()
		r.produce(3, 600, 603)
		r.awaitRows(603)
		first.control(0, "seek", "--to", since.Format(time.RFC3339Nano))
		r.db.Await("SELECT count(), countIf(id >= 600) FROM t", "606\t6")
		r.rocket.AwaitNoLag(r.name, r.name, 3)
		first.terminate()

		r.startWith(fmt.Sprintf("topic: %s, table: since, group: %[1]s_since, start_from: %s", r.name, before.Format(time.RFC3339Nano)))
		r.rocket.AwaitNoLag(r.name+"_since", r.name, 3)
		r.db.Expect("SELECT count(), max(id) FROM since", "603\t602")

		// 4.9.3 suggests offset 0 here.
		r.rocket.Request(15, r.name, 0, remoting.Fields{"consumerGroup": r.name, "commitOffset": fmt.Sprint(r.rocket.End(r.name, 0) + 3)}, nil)
		sink = r.start("")
		r.rocket.AwaitNoLag(r.name, r.name, 3)
		r.produce(1, 603, 604)
		r.db.Await("SELECT count(), max(id) FROM t", "607\t603")
		r.expectText(sink.Log(), "has been cut short")
	}, rocket4, rocket4Bare)
}

// newTwoMasters returns a rig for each of two brokers with two queues, and has sink reach them directly or through a proxy.
func newTwoMasters(t *testing.T, version string, proxied bool) (a, b *rocketRig) {
	a = newRocketRigOn(t, testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Version: version}), 2, idTable)
	b = a.on(a.join("broker-b"))
	b.rocket.Create(a.name, 2)
	if proxied {
		a.brokers = testenv.RocketProxy(t, a.rocket.NameServer)
	}
	return a, b
}

func TestDeployedRocketMQProxy(t *testing.T) {
	a, b := newTwoMasters(t, rocket5, true)
	letters := a.name + "_letters"
	a.rocket.Create(letters, 1)
	mapping := "dead_letters: {topic: " + letters + "}"
	a.produce(2, 0, 100)
	b.produce(2, 100, 200)
	b.rocket.Produce(a.name, 0, "bad")
	a.expectCommand(0, "", []string{"check", "--config", a.configure(a.mapping(mapping))}, "4 partition(s)")

	first := a.start(mapping)
	a.awaitRows(200)
	first.await("the dead letter", func(m status.Mapping) bool { return m.DeadLetters == 1 })

	second := a.start(mapping)
	second.awaitPartitions(2)
	first.awaitPartitions(2)
	a.produce(2, 200, 300)
	b.produce(2, 300, 400)
	a.awaitRows(400)

	first.terminate()
	a.produce(2, 400, 500)
	b.produce(2, 500, 600)
	a.awaitRows(600)
	a.rocket.AwaitNoLag(a.name, a.name, 2)
	b.rocket.AwaitNoLag(a.name, a.name, 2)
	if n := a.rocket.End(letters, 0); n != 1 {
		t.Errorf("the topic has %d dead letters", n)
	}
}

func TestDeployedRocketMQHungMaster(t *testing.T) {
	for _, c := range []struct {
		version string
		proxied bool
	}{{rocket5, false}, {rocket5, true}, {rocket4, false}} {
		t.Run(fmt.Sprintf("%s proxied=%v", c.version, c.proxied), func(t *testing.T) {
			a, b := newTwoMasters(t, c.version, c.proxied)
			sink := a.start("")
			b.produce(2, 0, 100)
			a.awaitRows(100)

			// The batch that is under way has the hung broker's queues.
			reached, release := a.holdInsert(testserver.BeforeAck)
			a.produce(2, 100, 200)
			reached()
			a.rocket.Signal(syscall.SIGSTOP)
			hungAt := time.Now()
			release(testserver.Pass)

			for from := 200; from < 500; from += 100 {
				b.produce(2, from, from+100)
				b.rocket.AwaitNoLag(a.name, a.name, 2)
				t.Logf("the healthy broker has confirmed up to id %d, %v after the stop", from+100, time.Since(hungAt))
			}
			sink.awaitTrouble(status.CauseSource, "broker-a")
			b.produce(2, 500, 600)
			b.rocket.AwaitNoLag(a.name, a.name, 2)

			a.rocket.Signal(syscall.SIGCONT)
			a.produce(2, 600, 700)
			a.rocket.AwaitNoLag(a.name, a.name, 2)
			a.awaitRows(700)
			sink.awaitUntroubled()

			// An instance can also stop and start meanwhile.
			a.rocket.Signal(syscall.SIGSTOP)
			sink.terminate()
			a.start("")
			b.produce(2, 700, 800)
			a.awaitRows(800)
		})
	}
}

// newMasterAndSlave returns a rig on a master with two queues, and its slave, which has the ids 0 to 999.
func newMasterAndSlave(t *testing.T, version string) (master, slave *rocketRig) {
	master = newRocketRigOn(t, testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Version: version}), 2, idTable)
	master.produce(2, 0, 1000)
	slave = master.on(master.join("broker-a", "brokerId=1", "brokerRole=SLAVE", "slaveReadEnable=true"))
	testenv.Await(t, "the slave to have the topic and its messages", func() (bool, string) {
		const allTopics = 21
		reply, err := slave.rocket.Ask(t.Context(), remoting.Command{Code: allTopics})
		copied := slave.rocket.End(master.name, 0) + slave.rocket.End(master.name, 1)
		return strings.Contains(string(reply.Body), master.name) && copied == 1000, fmt.Sprint(copied, err)
	})
	return master, slave
}

func TestDeployedRocketMQSlaveIsRead(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, version string) {
		master, slave := newMasterAndSlave(t, version)
		master.rocket.Stop(syscall.SIGTERM)
		sink := master.start("")
		master.awaitRows(1000)
		slave.rocket.AwaitNoLag(master.name, master.name, 2)
		sink.awaitTrouble(status.CauseSource, "has no master")

		// The master has never heard of the group.
		testenv.Check(t, master.rocket.Start(t.Context()))
		master.rocket = testenv.NewRocket(t, master.rocket.RocketMQ)
		master.produce(2, 1000, 1100)
		master.rocket.AwaitNoLag(master.name, master.name, 2)
		master.awaitRows(1100)
		sink.awaitUntroubled()
	}, rocket5, rocket4)
}

func TestDeployedRocketMQFailover(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, version string) {
		master, slave := newMasterAndSlave(t, version)
		slave.rocket.Stop(syscall.SIGTERM)
		master.produce(2, 1000, 1020) // which the slave never gets
		sink := master.start("")
		master.rocket.AwaitNoLag(master.name, master.name, 2)

		// By the time sink looks, one queue is still shorter than its offset, and the other longer.
		sink.Signal(syscall.SIGSTOP)
		master.rocket.Stop(syscall.SIGKILL)
		testenv.Check(t, slave.rocket.Promote(t.Context()))
		slave.rocket = testenv.NewRocket(t, slave.rocket.RocketMQ)
		slave.rocket.Create(master.name, 2)
		slave.produce(2, 1020, 1026)
		slave.produce(1, 1026, 1100)
		sink.Signal(syscall.SIGCONT)

		slave.awaitRows(1100)
		slave.rocket.AwaitNoLag(master.name, master.name, 2)
		slave.awaitRows(1100)
		if n := strings.Count(sink.Log(), "no longer leads to offset 510, and can be read from 500"); n != 2 {
			t.Errorf("%d of the two cuts are in the log", n)
		}
		sink.awaitUntroubled()
	}, rocket5, rocket4, rocket4Bare)
}

func TestDeployedRocketMQLoneSyncMaster(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, version string) {
		// In 5.x, a master waits for a slave only if it is told how many copies there must be.
		settings := []string{"brokerRole=SYNC_MASTER", "totalReplicas=2", "inSyncReplicas=2"}
		r := newRocketRigOn(t, testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Version: version}), 1, idTable)
		lone, letters := r.join("broker-b", settings...), r.name+"_letters"
		lone.Create(letters, 1)
		r.rocket.Produce(r.name, 0, plain(0), "bad", "worse", plain(1))

		sink := r.start("dead_letters: {topic: " + letters + "}")
		r.rocket.AwaitNoLag(r.name, r.name, 1)
		r.awaitRows(2)
		r.expectText(sink.Log(), "not on its disk or its slave")
		testenv.Await(t, "two dead letters", func() (bool, string) { return lone.End(letters, 0) == 2, fmt.Sprint(lone.End(letters, 0)) })
	}, rocket4, rocket5)
}

func TestDeployedRocketMQForeignMember(t *testing.T) {
	r := newRocketRigOn(t, servers.RocketMQ(t), 4, idTable)
	stop, err := rocketclient.Join(r.rocket.NameServer, r.name, r.name)
	testenv.Check(t, err)
	defer stop()

	sink := r.start("")
	sink.awaitTrouble(status.CauseSource, "still has members of another program")
	stop()
	sink.awaitPartitions(4)
	r.produce(4, 0, 100)
	r.awaitRows(100)
	sink.awaitUntroubled()
}
