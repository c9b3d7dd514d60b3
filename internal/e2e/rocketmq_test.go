package e2e_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/remoting"
	"chsink/internal/status"
)

const windowedIDs = idTable + windowed

type rocketRig struct {
	*rig
	rocket *testenv.Rocket
}

func newRocketRig(t *testing.T, queues int, table string) *rocketRig {
	t.Parallel()
	return newRocketRigOn(t, servers.RocketMQ(t), queues, table)
}

func newRocketRigOn(t *testing.T, server *testserver.RocketMQ, queues int, table string) *rocketRig {
	r := &rocketRig{newRigFor(t, servers.ClickHouse(t), "rocketmq", server.NameServer), testenv.NewRocket(t, server)}
	r.db.Query("CREATE TABLE t " + table)
	r.rocket.Create(r.name, queues)
	return r
}

// produce sends the messages numbered from up to to, round the queues.
func (r *rocketRig) produce(queues, from, to int) {
	r.Helper()
	for queue := range queues {
		var values []string
		for id := from + queue; id < to; id += queues {
			values = append(values, plain(id))
		}
		r.rocket.Produce(r.name, queue, values...)
	}
}

// store sends a body as it is, which a client would not do.
func (r *rocketRig) store(flags int, body string) {
	r.rocket.Request(10, r.name, 0, remoting.Fields{
		"producerGroup": "test", "defaultTopic": "TBW102", "defaultTopicQueueNums": "1", "sysFlag": fmt.Sprint(flags), "bornTimestamp": "1", "flag": "0",
	}, []byte(body))
}

// resetOffset is what mqadmin resetOffsetByTime sends.
func (r *rocketRig) resetOffset(to time.Time) {
	r.rocket.Request(222, r.name, -1, remoting.Fields{"group": r.name, "timestamp": fmt.Sprint(to.UnixMilli()), "isForce": "true", "offset": "-1"}, nil)
}

// tick returns a time that lies between all that was stored before and after.
func tick() time.Time {
	time.Sleep(3 * time.Millisecond)
	defer time.Sleep(3 * time.Millisecond)
	return time.Now()
}

func TestRocketMQInstancesHandQueuesOverWithoutDuplicates(t *testing.T) {
	r := newRocketRig(t, 5, idTable)
	// With this interval, only a handover or a stop writes anything.
	const mapping = "batch: {interval: 1h}"
	awaitRead := func(i *instance) {
		i.await("unwritten messages", func(m status.Mapping) bool { return m.LagMessages > 0 && m.LagSeconds > 0 })
	}
	r.produce(5, 0, 1000)
	first := r.start(mapping)
	first.awaitPartitions(5)
	awaitRead(first)

	// The second must wait for the rows that the first is still writing.
	reached, release := r.holdInsert(testserver.BeforeAck)
	second := r.start(mapping)
	reached()
	r.produce(5, 1000, 2000)
	if m := second.await("the status", func(status.Mapping) bool { return true }); len(m.Partitions) > 0 {
		t.Errorf("it took %v before they were released", m.Partitions)
	}
	release(testserver.Pass)
	first.await("its share", func(own status.Mapping) bool {
		other := second.await("the status", func(status.Mapping) bool { return true })
		return len(own.Partitions)*len(other.Partitions) == 2*3
	})
	r.produce(5, 2000, 3000)
	awaitRead(second)
	first.terminate()
	second.awaitPartitions(5)
	second.terminate()
	r.start("")
	r.rocket.AwaitNoLag(r.name, r.name, 5)
	r.db.Expect("SELECT count(), uniqExact(id) FROM t", "3000\t3000")
}

func TestRocketMQSurvivorsTakeOverAKilledInstancesQueues(t *testing.T) {
	r := newRocketRig(t, 6, windowedIDs)
	sinks := []*instance{r.start(""), r.start(""), r.start("")}
	for _, sink := range slices.Backward(sinks) {
		sink.awaitPartitions(2)
	}
	sinks[0].Stop(syscall.SIGKILL)
	r.produce(6, 0, 600)
	r.awaitIDs(600)
}

func TestRocketMQLosesNothingOverKillsAndRestarts(t *testing.T) {
	t.Parallel()
	// This broker also resets offsets the old way, by telling the clients.
	server := testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Settings: []string{"useServerSideResetOffset=false"}})
	r := newRocketRigOn(t, server, 4, windowedIDs)
	sink := r.start("")
	for round, step := range []testserver.Step{testserver.BeforeData, testserver.BeforeAck} {
		reached, release := r.holdInsert(step)
		r.produce(4, round*1000, round*1000+1000)
		reached()
		sink.Stop(syscall.SIGKILL)
		release(testserver.Cut)
		sink = r.start("")
		r.awaitIDs(round*1000 + 1000)
	}
	r.rocket.AwaitNoLag(r.name, r.name, 4)

	reached, release := r.holdInsert(testserver.BeforeAck)
	r.produce(4, 2000, 3000)
	reached()
	server.Stop(syscall.SIGKILL)
	release(testserver.Pass)
	sink.awaitTrouble(status.CauseSource, "broker-a")
	testenv.Check(t, server.Start(t.Context()))
	r.rocket = testenv.NewRocket(t, server)
	r.rocket.Create(r.name, 4)
	since := tick()
	r.produce(4, 3000, 4000)
	r.awaitIDs(4000)
	r.rocket.AwaitNoLag(r.name, r.name, 4)
	r.db.Expect("SELECT count() FROM t WHERE id >= 2000", "2000")

	r.resetOffset(since)
	r.db.Await("SELECT count() FROM t WHERE id >= 2000", "3000")
}

func TestRocketMQBodiesFromTheJavaClientArriveIntact(t *testing.T) {
	r := newRocketRig(t, 1, "(text String, codec String, keys String, region String, queue String, at DateTime) ENGINE = MergeTree ORDER BY codec")
	var text strings.Builder
	for i := 0; text.Len() < 6<<20; i++ {
		fmt.Fprintf(&text, "line %d ü ", i%5000)
	}
	producer := r.rocket.JavaClient("produce", r.rocket.NameServer, r.name)
	producer.Stdin = strings.NewReader(`{"text":"` + text.String() + `"}`)
	if out, err := producer.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r.start("columns: [{name: codec, meta: header.TAGS}, {name: keys, meta: key}, {name: region, meta: header.region}, " +
		"{name: queue, meta: partition}, {name: at, meta: timestamp}]")
	r.db.Await("SELECT arraySort(groupArray(codec)), hex(SHA256(text)), keys, region, queue, min(at) > now() - 600 FROM t GROUP BY 2, 3, 4, 5",
		fmt.Sprintf("['LZ4','ZLIB','ZSTD']\t%X\tk1 k2\tnorth\tbroker-a/0\t1", sha256.Sum256([]byte(text.String()))))

	// Past the limit they are dead letters, which shows that they were compressed.
	r.start("group: " + r.name + "_small, max_message_bytes: 5MiB")
	r.db.Await("SELECT count() FROM sink_dead_letters WHERE reason LIKE '%kept compressed%max_message_bytes%' AND length(value) < 3000000", "3")
}

func TestRocketMQDamagedBodiesAreDeadLetters(t *testing.T) {
	r := newRocketRig(t, 1, windowedIDs)
	marked := fmt.Sprintf(`{"id":1,"mark":%q}`, r.name)
	r.rocket.Produce(r.name, 0, plain(0), marked)
	r.store(1, "not zlib")
	r.rocket.Produce(r.name, 0, plain(3))
	log, err := os.OpenFile(r.rocket.CommitLog, os.O_RDWR, 0)
	testenv.Check(t, err)
	defer log.Close()
	stored, err := io.ReadAll(io.LimitReader(log, 32<<20))
	testenv.Check(t, err)
	_, err = log.WriteAt([]byte(`{"id":7`), int64(bytes.Index(stored, []byte(marked))))
	testenv.Check(t, err)

	r.start("")
	r.db.Await("SELECT groupArray(id) FROM t", "[0,3]")
	r.db.Expect("SELECT partition, offset, left(value, 8), left(reason, 45) FROM sink_dead_letters ORDER BY offset",
		"broker-a/0\t1\t{\"id\":7,\tdamaged: the body does not match its checksum\nbroker-a/0\t2\tnot zlib\tdamaged: the body cannot be expanded, and is ")
}

func TestRocketMQFilters(t *testing.T) {
	r := newRocketRig(t, 1, windowedIDs)
	r.db.Query("CREATE TABLE u AS t")
	var messages []*primitive.Message
	for id := range 5000 {
		// Aa and BB have the same hash.
		m := primitive.NewMessage(r.name, []byte(plain(id))).WithTag([]string{"Aa", "BB", "c", "d"}[min(id, 3)])
		m.WithProperty("n", fmt.Sprint(id))
		messages = append(messages, m)
	}
	r.rocket.Send(r.name, 0, messages...)
	mappings := []string{r.mapping("tags: [Aa, c]"), fmt.Sprintf("topic: %s, table: u, name: u, group: %[1]s_sql, sql92: \"n BETWEEN 3000 AND 3001 OR TAGS = 'BB'\"", r.name)}
	reached, release := r.holdInsert(testserver.BeforeData)
	r.startWith(mappings...)
	reached()
	r.db.Await("SELECT arraySort(groupArray(id)) FROM u", "[1,3000,3001]")
	r.rocket.AwaitNoLag(r.name+"_sql", r.name, 1)
	if at := r.rocket.Committed(r.name, r.name, 0); at != 0 {
		t.Errorf("what was filtered out moved the offset to %d, past rows that are not written", at)
	}
	release(testserver.Pass)
	r.rocket.AwaitNoLag(r.name, r.name, 1)
	r.db.Expect("SELECT arraySort(groupArray(id)) FROM t", "[0,2]")

	r.expectCommand(0, "", []string{"check", "--config", r.configure(mappings...)}, "1 partition(s)")
	r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping("sql92: 'n >'"))}, "sql92")
	r.expectCommand(0, "", []string{"preview", "--config", r.configure(r.mapping(""))}, `{"id":4999}`, "10 message(s)")
}

func TestRocketMQStartsAndResets(t *testing.T) {
	r := newRocketRig(t, 2, idTable)
	r.produce(2, 0, 10)
	middle := tick()
	r.produce(1, 10, 20)
	sink := r.start("start_from: " + middle.Format(time.RFC3339Nano))
	r.db.Await("SELECT count(), min(id) FROM t", "10\t10")
	r.rocket.AwaitNoLag(r.name, r.name, 2)

	r.resetOffset(time.Unix(1, 0))
	r.produce(2, 20, 22) // which ends the polls that wait at the broker
	r.db.Await("SELECT count(), uniqExact(id) FROM t", "32\t22")
	r.rocket.AwaitNoLag(r.name, r.name, 2)
	sink.terminate()

	// An offset that is far past the end is reported, and the queue taken for a new one.
	r.rocket.Request(15, r.name, 1, remoting.Fields{"consumerGroup": r.name, "commitOffset": "500"}, nil)
	r.source = "on_offset_lost: stop"
	sink = r.start("")
	sink.awaitTrouble(status.CauseSource, "no longer leads to offset 500")
	sink.terminate()
	r.source = ""
	sink = r.start("")
	r.db.Await("SELECT count() FROM t", "38")
	r.expectText(sink.Log(), "no longer leads to offset 500")
}

func TestRocketMQPicksUpNewQueuesAndBrokers(t *testing.T) {
	r := newRocketRig(t, 1, windowedIDs)
	r.rocket.Produce(r.name, 0, plain(100))
	sink := r.start("start_from: latest")
	sink.awaitPartitions(1)
	sink.Signal(syscall.SIGSTOP) // so that the messages are there before the queues are seen
	r.rocket.Create(r.name, 2)
	r.rocket.Produce(r.name, 1, plain(0))
	other := testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Name: "broker-b", NameServer: r.rocket.NameServer})
	second := testenv.NewRocket(t, other)
	second.Create(r.name, 1)
	second.Produce(r.name, 0, plain(1))
	sink.Signal(syscall.SIGCONT)
	r.awaitIDs(2)

	// A broker that is gone holds up no other.
	reached, release := r.holdInsert(testserver.BeforeAck)
	second.Produce(r.name, 0, plain(2))
	reached()
	other.Stop(syscall.SIGKILL)
	release(testserver.Pass)
	sink.awaitPartitions(2)
	r.rocket.Produce(r.name, 0, plain(3))
	r.awaitIDs(4)
	sink.awaitTrouble(status.CauseSource, "broker broker-b has dropped out of the route")
}

func TestRocketMQBroadcasting(t *testing.T) {
	r := newRocketRig(t, 2, idTable)
	start := func(dir string) *instance {
		r.source = "mode: broadcasting, offset_dir: " + dir
		return r.start("")
	}
	r.produce(2, 0, 100)
	first := start("one")
	start("two")
	r.db.Await("SELECT count(), uniqExact(id) FROM t", "200\t100")
	first.terminate()
	r.produce(2, 100, 150)
	start("one").await("the rest", func(m status.Mapping) bool { return m.Rows == 50 })
	r.db.Await("SELECT count(), uniqExact(id) FROM t", "300\t150")
	if at := r.rocket.Committed(r.name, r.name, 0); at != -1 {
		t.Errorf("the broker has offset %d", at)
	}
	r.expectCommand(1, "", []string{"run", "--config", r.configure(r.mapping(""))}, filepath.Join("one", r.name+".json")+" is in use")
}

func TestRocketMQWithACLAndTLS(t *testing.T) {
	t.Parallel()
	identity := testenv.NewIdentity(t)
	const auth = "org.apache.rocketmq.auth.authentication.provider."
	server := testenv.OwnRocketMQ(t, testserver.RocketMQOptions{
		Settings: []string{
			"authenticationEnabled=true", "authenticationProvider=" + auth + "DefaultAuthenticationProvider",
			"authenticationMetadataProvider=" + auth + "LocalAuthenticationMetadataProvider", `initAuthenticationUser={"username":"reader","password":"hunter22"}`,
		},
		Flags: []string{
			"-Dtls.test.mode.enable=false", "-Dtls.server.certPath=" + identity.CertFile, "-Dtls.server.keyPath=" + identity.KeyFile,
			"-Dtls.server.authClient=true", "-Dtls.server.need.client.auth=require", "-Dtls.server.trustCertPath=" + identity.CertFile,
		},
		Admin: remoting.Options{AccessKey: "reader", SecretKey: func() string { return "hunter22" }},
	})
	r := newRocketRigOn(t, server, 1, windowedIDs)
	r.store(0, plain(0))
	for keys, want := range map[string]string{
		"username: reader, password: wrong": "check the source's username and password",
		"":                                  "check the source's username and password",
		"username: reader, password: hunter22, tls: {enabled: true}":                      "certificate signed by unknown authority",
		"username: reader, password: hunter22, tls: {ca_file: " + identity.CertFile + "}": "PROBLEM",
	} {
		r.source = keys
		r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping(""))}, want)
	}
	file := filepath.Join(r.dir, "secret")
	testenv.Check(t, os.WriteFile(file, []byte("outdated\n"), 0o600))
	r.source = "username: reader, password_file: secret, tls: " + identity.YAML()
	sink := r.start("")
	sink.awaitTrouble(status.CauseSource, "username and password")
	testenv.Check(t, os.WriteFile(file, []byte("hunter22\n"), 0o600))
	r.awaitIDs(1)
	if strings.Contains(sink.Log(), "hunter22") {
		t.Error("the log has the password")
	}
}

// tamper relays to a RocketMQ server, and lets change have each frame from it.
func tamper(t *testing.T, target string, change func(remoting.Frame) []byte) string {
	return listen(t, func(client net.Conn) {
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(server, client); server.Close() }()
		for f, err := remoting.ReadFrame(server, 1<<24); err == nil; f, err = remoting.ReadFrame(server, 1<<24) {
			_, _ = client.Write(change(f))
		}
	})
}

// tamperWithBroker has sink reach the broker through a relay.
func (r *rocketRig) tamperWithBroker(change func(remoting.Frame) []byte) {
	broker := tamper(r.T, r.rocket.Address, change)
	r.brokers = tamper(r.T, r.rocket.NameServer, func(f remoting.Frame) []byte {
		f.Body = bytes.ReplaceAll(f.Body, []byte(r.rocket.Address), []byte(broker))
		return f.Encode()
	})
}

// A real broker deletes only whole files of its log, so its answers are changed.
func TestRocketMQReportsWhatRetentionHasTaken(t *testing.T) {
	r := newRocketRig(t, 1, windowedIDs)
	var pulls atomic.Int32
	r.tamperWithBroker(func(f remoting.Frame) []byte {
		if f.Remark == "FOUND" {
			switch pulls.Add(1) {
			case 1:
				f.Code, f.Remark, f.Body, f.Fields["nextBeginOffset"] = remoting.OffsetMoved, "OFFSET_TOO_SMALL", nil, "3"
			case 2:
				f.Code, f.Remark, f.Body, f.Fields["nextBeginOffset"] = remoting.FilteredOut, "MESSAGE_WAS_REMOVING", nil, "5"
			}
		}
		return f.Encode()
	})
	r.produce(1, 0, 10)
	r.start("").await("the loss", func(m status.Mapping) bool { return m.Lost == 5 && m.Rows == 5 })
	r.db.Expect("SELECT min(id) FROM t", "5")
}

func TestRocketMQReconnectsAfterMalformedFrames(t *testing.T) {
	r := newRocketRig(t, 1, windowedIDs)
	var pulls atomic.Int32
	r.tamperWithBroker(func(f remoting.Frame) []byte {
		frame := f.Encode()
		if at := bytes.Index(frame, []byte{0xDA, 0xA3, 0x20, 0xA7}); at >= 0 {
			switch pulls.Add(1) {
			case 1:
				frame[at]++
			case 2:
				frame[4] = 'x'
			}
		}
		return frame
	})
	r.produce(1, 0, 10)
	sink := r.start("")
	r.rocket.AwaitNoLag(r.name, r.name, 1)
	r.db.Expect("SELECT count(), uniqExact(id) FROM t", "10\t10")
	r.expectText(sink.Log(), "malformed RocketMQ frame")
}

func TestRocketMQExample(t *testing.T) {
	r := newRocketRig(t, 1, windowedIDs)
	r.createFromComment("../../configs/rocketmq.yaml")
	r.rocket.Create("order_events", 1)
	paid := primitive.NewMessage("", []byte(`{"id":2,"total":9.5}`)).WithTag("paid").WithKeys([]string{"o2"})
	paid.WithProperty("region", "north")
	r.rocket.Send("order_events", 0, primitive.NewMessage("", []byte(plain(1))).WithTag("opened"), paid)
	r.runExample(servers.Binary(t), "run", "--config", "../../configs/rocketmq.yaml")
	r.db.Await("SELECT id, total, event, trim(keys), region FROM order_events", "2\t9.5\tpaid\to2\tnorth")
}
