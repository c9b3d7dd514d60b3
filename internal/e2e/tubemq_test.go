package e2e_test

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/dev/tubedouble"
	"chsink/internal/status"
	"chsink/internal/tubewire"
)

// tubeRig's topic has a name of its own, as topics are made beforehand.
type tubeRig struct {
	*rig
	tube  testenv.Tube
	topic string
}

func newTubeRig(t *testing.T, stores, partitions int) *tubeRig {
	t.Parallel()
	tube, topic := servers.Tube(t, stores, partitions)
	return newTubeRigOn(t, tube, topic)
}

func newTubeRigOn(t *testing.T, tube testenv.Tube, topic string) *tubeRig {
	r := &tubeRig{newRigFor(t, servers.ClickHouse(t), "tubemq", tube.Master()), tube, topic}
	r.db.Query("CREATE TABLE t " + idTable)
	return r
}

func (r *tubeRig) mapping(extra string) string { return "topic: " + r.topic + ", table: t, " + extra }

func (r *tubeRig) start(extra string) *instance { return r.startWith(r.mapping(extra)) }

func (r *tubeRig) produce(partitions, from, to int) {
	for id := from; id < to; id++ {
		testenv.TubeSend(r, r.tube, r.topic, id%partitions, "", plain(id))
	}
}

func (r *tubeRig) expectOnce(sink *instance, n int) {
	r.Helper()
	r.awaitIDs(n)
	sink.await("no lag", func(m status.Mapping) bool { return m.LagMessages == 0 && !m.LagUnknown && len(m.Partitions) > 0 })
	r.db.Expect("SELECT count() FROM t", fmt.Sprint(n))
}

// exchange is a call on its way back to sink.
type exchange struct {
	method  tubewire.Method
	request tubewire.Fields
	reply   tubewire.Fields
}

// relayTube lets change have each exchange with a server. Returning false cuts the connection.
func relayTube(t *testing.T, target string, change func(*exchange) bool) string {
	return listen(t, func(client net.Conn) {
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		requests, replies := bufio.NewReader(client), bufio.NewReader(server)
		for request, err := tubewire.ReadFrame(requests); err == nil; request, err = tubewire.ReadFrame(requests) {
			e := &exchange{method: tubewire.Method(request.Body.Int(1)), request: request.Body.Inner(3)}
			_, _ = server.Write(tubewire.Request(request.Serial, e.method, time.Minute, request.Body.Bytes(3)))
			reply, err := tubewire.ReadFrame(replies)
			if e.reply = reply.Body.Inner(2); err != nil || !change(e) {
				return
			}
			var out tubewire.Message
			for _, f := range e.reply {
				if f.Bytes != nil {
					out = out.Bytes(f.Number, f.Bytes)
				} else {
					out = out.Int(f.Number, f.Int)
				}
			}
			_, _ = client.Write(tubedouble.Reply(request.Serial, e.method, out))
		}
	})
}

// tamper has sink reach the master and the broker through relays.
func (r *tubeRig) tamper(change func(*exchange) bool) {
	var broker string
	var once sync.Once
	r.brokers = relayTube(r.T, r.tube.Master(), func(e *exchange) bool {
		for i, f := range e.reply {
			if address, ok := strings.CutPrefix(string(f.Bytes), "1:"); ok && f.Number == 6 {
				once.Do(func() { broker = relayTube(r.T, address, change) })
				e.reply[i].Bytes = []byte("1:" + broker)
			}
		}
		return change(e)
	})
}

func (e *exchange) hasMessages() bool { return e.method == tubewire.Fetch && e.reply.Bytes(4) != nil }

func (e *exchange) refuse(code int64) {
	e.reply = tubewire.Fields{{Number: 1}, {Number: 2, Int: code}, {Number: 3, Bytes: []byte("injected")}, {Number: 6, Int: 50}}
}

func TestTubeMQNodesSplitATopic(t *testing.T) {
	r := newTubeRig(t, 2, 2)
	node := func(count, id int) *instance {
		r.source = fmt.Sprintf("source_count: %d, node_id: %d", count, id)
		return r.start("")
	}
	r.produce(4, 0, 200)
	first, second := node(2, 0), node(2, 1)
	for _, sink := range []*instance{first, second} {
		sink.await("its half", func(m status.Mapping) bool { return len(m.Partitions) == 2 && m.Rows == 100 && m.LagMessages == 0 })
	}
	other := node(3, 2)
	other.awaitTrouble(status.CauseSource, "need the same source_count")
	other.terminate()
	clash := node(2, 1)
	clash.awaitTrouble(status.CauseSource, "another instance has this node_id")
	r.produce(4, 200, 300)
	second.terminate()
	r.produce(4, 300, 400)
	r.expectOnce(clash, 400)
}

func TestTubeMQLosesNothingOverKillsAndRestarts(t *testing.T) {
	t.Parallel()
	r := newTubeRigOn(t, testenv.OwnTube(t, nil, testserver.TubeTopic{Name: "events", Stores: 1, Partitions: 2}), "events")
	r.produce(2, 0, 100)
	reached, release := r.holdInsert(testserver.BeforeData)
	sink := r.start("")
	reached()
	sink.Stop(syscall.SIGKILL)
	release(testserver.Cut)
	const waiting = "batch: {interval: 1h}"
	awaitRead := func() {
		sink.await("messages in a batch", func(m status.Mapping) bool {
			return len(m.Partitions) == 2 && !slices.ContainsFunc(m.Partitions, func(p status.Partition) bool { return p.LagMessages == 0 }) && m.State != status.Waiting
		})
	}
	var fetched atomic.Int32
	r.tamper(func(e *exchange) bool {
		if e.hasMessages() {
			fetched.Add(int32(len(e.reply.Texts(4))))
		}
		return true
	})
	awaitFetched := func(n int32) {
		testenv.Await(t, "fetches", func() (bool, string) { return fetched.Load() >= n, fmt.Sprint(fetched.Load()) })
	}
	sink = r.start(waiting)
	awaitRead()
	awaitFetched(100)

	// A clean stop confirms what is pending. Only sink knows that it is not written, and
	// must tell the broker before it dies too.
	r.tube.StopBroker(syscall.SIGTERM)
	testenv.Check(t, r.tube.StartBroker(t.Context()))
	awaitFetched(200)
	sink.Stop(syscall.SIGKILL)
	sink = r.start("")
	r.expectOnce(sink, 100)

	reached, release = r.holdInsert(testserver.BeforeAck)
	r.produce(2, 100, 200)
	reached()
	r.tube.StopBroker(syscall.SIGTERM)
	release(testserver.Pass)
	testenv.Check(t, r.tube.StartBroker(t.Context()))
	r.produce(2, 200, 300)
	r.expectOnce(sink, 300)
}

func TestTubeMQBrokerThatIsAwayStallsAnIdleMapping(t *testing.T) {
	t.Parallel()
	r := newTubeRigOn(t, testenv.OwnTube(t, nil, testserver.TubeTopic{Name: "events", Stores: 1, Partitions: 1}), "events")
	r.produce(1, 0, 5)
	sink := r.start("name: events, batch: {interval: 50ms}")
	r.expectOnce(sink, 5)

	r.tube.StopBroker(syscall.SIGTERM)
	sink.await("a stall", func(m status.Mapping) bool {
		return m.State == status.Stalled && m.LagUnknown && m.Partitions[0].LagUnknown
	})
	r.expectText(sink.metrics(), `sink_stalled{cause="source",mapping="events"} 1`, `sink_lag_unknown{mapping="events"} 1`)
	r.expectText(strings.Join(strings.Fields(sink.control(0, "status")), " "), "events stalled source 0 unknown unknown")

	testenv.Check(t, r.tube.StartBroker(t.Context()))
	r.produce(1, 5, 10)
	r.expectOnce(sink, 10)
	sink.awaitRunning()
}

func TestTubeMQKeepsLeasesAndLeavesNothingPendingDuringASlowInsert(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	var pending atomic.Bool
	var heartbeats, lost atomic.Int32
	r.tamper(func(e *exchange) bool {
		switch {
		case e.hasMessages():
			pending.Store(true)
		case e.method == tubewire.RegisterPartition:
			pending.Store(false)
		case e.method == tubewire.BrokerHeartbeat:
			heartbeats.Add(1)
			lost.Add(int32(len(e.reply.Texts(5))))
		}
		return true
	})
	r.produce(1, 0, 10)
	reached, release := r.holdInsert(testserver.BeforeData)
	sink := r.start("")
	reached()
	r.produce(1, 10, 25)
	sink.await("the lag to rise", func(m status.Mapping) bool { return m.LagMessages == 25 })
	testenv.Await(t, "heartbeats", func() (bool, string) { return heartbeats.Load() >= 5, "too few" })
	if pending.Load() || lost.Load() > 0 {
		t.Errorf("a fetch is pending: %v; leases lost: %d", pending.Load(), lost.Load())
	}
	release(testserver.Pass)
	r.expectOnce(sink, 25)
}

func TestTubeMQSurvivesLostAndRefusedReplies(t *testing.T) {
	r := newTubeRig(t, 2, 2)
	var fetches, commits, idle, escapes atomic.Int32
	r.tamper(func(e *exchange) bool {
		switch {
		case e.hasMessages():
			if n := fetches.Add(1); n%5 == 3 && n < 20 {
				e.refuse(500)
			} else {
				return n%5 != 1 || n > 20
			}
		case e.method == tubewire.Fetch && e.reply.Int(2) == 404 && idle.Add(1)%2 == 0:
			escapes.Add(int32(e.request.Int(7)))
			e.refuse(452)
		case e.method == tubewire.Commit:
			return commits.Add(1) != 2
		}
		return true
	})
	r.produce(4, 0, 100)
	sink := r.start("batch: {rows: 7, interval: 50ms}")
	r.produce(4, 100, 300)
	r.expectOnce(sink, 300)
	if sink.terminate(); escapes.Load() > 0 || strings.Contains(sink.Log(), "code 452") {
		t.Error("the rate limit was escaped, or taken for an error")
	}
	sink = r.start("")
	r.produce(4, 300, 304)
	r.expectOnce(sink, 304)
}

func TestTubeMQFillsBatchesFromManyFetches(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	r.db.Query("SYSTEM STOP MERGES t")
	for id := range 40 { // about five in a fetch
		testenv.TubeSend(t, r.tube, r.topic, 0, "", fmt.Sprintf(`{"id":%d,"padding":"%s"}`, id, strings.Repeat("x", 100_000)))
	}
	r.expectOnce(r.start("batch: {rows: 40, interval: 1h}"), 40)
	r.db.Expect("SELECT uniqExact(_part) FROM t", "1")
}

func TestTubeMQStopWithoutClickHouseConfirmsNothing(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	sink := r.start("")
	sink.awaitPartitions(1)
	r.db.Relay.SetDown(true)
	r.produce(1, 0, 10)
	sink.awaitTrouble(status.CauseClickHouse, "")
	sink.terminate()
	r.db.Relay.SetDown(false)
	r.expectOnce(r.start(""), 10)
}

func TestTubeMQDamageAndChangedData(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	var damaged atomic.Int32
	r.tamper(func(e *exchange) bool {
		if e.hasMessages() && damaged.Load() < 2 { // one on disk and one in memory take two fetches
			// As if the broker then lost these two, and stored others in their place.
			for i, f := range e.reply {
				if m, _ := tubewire.Parse(nil, f.Bytes); f.Number == 4 {
					e.reply[i].Bytes = tubewire.Message{}.Int(1, -m.Int(1)).Int(2, m.Int(2)).Bytes(3, bytes.ToUpper(m.Bytes(3))).Int(4, 0)
					damaged.Add(1)
				}
			}
		} else if e.method == tubewire.Fetch && damaged.CompareAndSwap(2, 3) {
			return false
		}
		return true
	})
	r.produce(1, 0, 2)
	sink := r.start("batch: {rows: 2, interval: 1h}")
	r.expectOnce(sink, 2)
	r.db.Expect("SELECT partition, offset / 28 + ordinal AS place, value, reason FROM sink_dead_letters ORDER BY place",
		"1/0\t0\t{\"ID\":0}\tdamaged: the payload does not match its checksum\n1/0\t1\t{\"ID\":1}\tdamaged: the payload does not match its checksum")
}

func TestTubeMQPassesOverStandbyMastersAndPollsByVersion(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	var forgotten atomic.Bool
	var polls, lists, registrations atomic.Int32
	r.tamper(func(e *exchange) bool {
		switch {
		case e.method == tubewire.PartitionMeta:
			polls.Add(1)
			lists.Add(int32(len(e.reply.Texts(5))))
		case e.method == tubewire.RegisterConsumer:
			registrations.Add(1)
		case e.method == tubewire.MasterHeartbeat && forgotten.Swap(false):
			e.reply = tubewire.Fields{{Number: 1, Int: 411}}
		}
		return true
	})
	standby := listen(t, func(conn net.Conn) {
		for f, err := tubewire.ReadFrame(conn); err == nil; f, err = tubewire.ReadFrame(conn) {
			exception := tubewire.Message{}.Text(1, "org.apache.inlong.tubemq.corerpc.exception.StandbyException")
			_, _ = conn.Write(tubewire.Encode(f.Serial, tubewire.Message{}.Int(1, 1), tubewire.Message{}.Int(1, 1), exception))
		}
	})
	dead, err := testserver.FreeAddress()
	testenv.Check(t, err)
	r.brokers = dead + "," + standby + "," + r.brokers
	r.produce(1, 0, 5)
	sink := r.start("")
	r.expectOnce(sink, 5)
	testenv.Await(t, "a second poll", func() (bool, string) { return polls.Load() >= 2, "none" })
	if lists.Load() != 1 {
		t.Errorf("the unchanged list came %d times", lists.Load())
	}
	forgotten.Store(true)
	testenv.Await(t, "a new registration", func() (bool, string) { return registrations.Load() == 2, "none" })
	r.produce(1, 5, 10)
	r.expectOnce(sink, 10)
}

func TestTubeMQExample(t *testing.T) {
	t.Parallel()
	tube := testenv.OwnTube(t, nil, testserver.TubeTopic{Name: "clicks", Stores: 1, Partitions: 1}, testserver.TubeTopic{Name: "dead_clicks", Stores: 1, Partitions: 1})
	r := newTubeRigOn(t, tube, "clicks")
	r.createFromComment("../../configs/tubemq.yaml")
	testenv.TubeSend(t, tube, "clicks", 0, "bot", plain(1))
	testenv.TubeSend(t, tube, "clicks", 0, "xFb", plain(2)) // it has the hash of web
	testenv.TubeSend(t, tube, "clicks", 0, "web", `{"id":3,"page":"/"}`, `{"id":"a,b=c"}`)
	r.runExample(servers.Binary(t), "run", "--config", "../../configs/tubemq.yaml")
	r.db.Await("SELECT * FROM clicks", "3\t/\tweb\tnorth")
	letters, err := tube.Read("dead_clicks", 1)
	testenv.Check(t, err)
	r.expectText(strings.Join(letters, ""), "$msgType$=web,", "region=north,sink_mapping=clicks,", "sink_column=id,sink_reason=", "a%2Cb%3Dc", "\n"+`{"id":"a,b=c"}`)
}

func TestTubeMQDeadLettersGoRoundAndFallBackToTheTable(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	_, dead := servers.Tube(t, 3, 1)
	var sends [3]atomic.Int32
	r.tamper(func(e *exchange) bool {
		if e.method == tubewire.Send && sends[e.request.Int(3)/10000].Add(1) > 0 && e.request.Int(3) == 0 {
			e.refuse(419)
		}
		return true
	})
	r.produce(1, 0, 1)
	r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping("dead_letters: {topic: absent}"))}, "topic absent is not published", "1 partition(s)")
	sink := r.start("max_message_bytes: 1000, batch: {rows: 1}, dead_letters: {topic: " + dead + "}")
	testenv.TubeSend(t, r.tube, r.topic, 0, "", slices.Repeat([]string{"bad"}, 18)...)
	testenv.TubeSend(t, r.tube, r.topic, 0, "", strings.Repeat("x", 1<<20-50))
	sink.await("the dead letters", func(m status.Mapping) bool { return m.DeadLetters == 19 })
	r.db.Expect("SELECT count(), countIf(reason LIKE '%max_message_bytes%kept here%takes%') FROM sink_dead_letters", "1\t1")
	if a, b := sends[1].Load(), sends[2].Load(); a+b != 18 || min(a, b) < 6 || sends[0].Load() < 4 {
		t.Errorf("the partitions got %d, %d and %d", sends[0].Load(), a, b)
	}
}

func TestTubeMQWithTLSTokensAndCredentials(t *testing.T) {
	t.Parallel()
	identity := testenv.NewIdentity(t)
	topic := func(name string) testserver.TubeTopic {
		return testserver.TubeTopic{Name: name, Stores: 1, Partitions: 1}
	}
	r := newTubeRigOn(t, testenv.OwnTube(t, identity, topic("events"), topic("dead")), "events")
	r.produce(1, 0, 5)
	testenv.TubeSend(t, r.tube, r.topic, 0, "", "bad")
	for keys, want := range map[string]string{"tls: {enabled: true}": "unknown authority", "tls: " + identity.YAML(): "check the source's username and password"} {
		r.source = keys
		r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping(""))}, want)
	}
	r.source = "username: reader, password: hunter22, tls: " + identity.YAML()
	r.expectOnce(r.start("dead_letters: {topic: dead}"), 5)
}
