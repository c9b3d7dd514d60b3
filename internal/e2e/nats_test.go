package e2e_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

// natsRig has a stream of its name, with the subjects below that name.
type natsRig struct {
	*rig
	js *testenv.JetStream
}

func newNATSRig(t *testing.T, retention jetstream.RetentionPolicy, table string) *natsRig {
	t.Parallel()
	return newNATSRigOn(t, testenv.NewJetStream(t, servers.NATS(t)), retention, table)
}

func newNATSRigOn(t *testing.T, js *testenv.JetStream, retention jetstream.RetentionPolicy, table string) *natsRig {
	r := &natsRig{newRigFor(t, servers.ClickHouse(t), "nats", js.Nodes[0].Address), js}
	r.db.Query("CREATE TABLE t " + table)
	js.CreateStream(jetstream.StreamConfig{Name: r.name, Retention: retention})
	return r
}

func (r *natsRig) subject(last string) string { return r.name + "." + last }

// subjects is that key of a mapping.
func (r *natsRig) subjects(lasts ...string) string {
	var filters []string
	for _, last := range lasts {
		filters = append(filters, fmt.Sprintf("%q", r.subject(last)))
	}
	return "subjects: [" + strings.Join(filters, ", ") + "], "
}

// produce sends the messages numbered from up to to. The even ones have the subject a, and the odd ones b.
func (r *natsRig) produce(from, to int) {
	r.Helper()
	var messages []*nats.Msg
	for id := from; id < to; id++ {
		messages = append(messages, &nats.Msg{Subject: r.subject([]string{"a", "b"}[id%2]), Data: []byte(plain(id))})
	}
	r.js.Send(messages...)
}

// expectOnce waits until all is confirmed, and expects the ids 0 to n-1, once each.
func (r *natsRig) expectOnce(n int) {
	r.Helper()
	r.js.AwaitNoLag(r.name, r.name)
	r.expectIDs("t", 0, n)
}

func TestNATSFromInitToRows(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, "(id UInt32, subject String, sequence UInt64, at DateTime64(3), trace String) ENGINE = MergeTree ORDER BY id"+windowed)
	before := tick()
	r.js.Send(&nats.Msg{Subject: r.subject("a"), Data: []byte(plain(0)), Header: nats.Header{"Trace-Id": {"abc"}}})
	r.js.Produce(r.subject("unread"), plain(99))
	r.produce(1, 2)
	after := tick()

	r.expectCommand(0, "", []string{"init", "--type", "nats", "--topic", r.name, "--brokers", r.brokers}, "`id` Int64", "type: nats", "\n    delivery: exactly_once\n")
	file := r.configure(r.mapping(exact + r.subjects("a", "b") +
		"columns: [{name: subject, meta: key}, {name: sequence, meta: offset}, {name: at, meta: timestamp}, {name: trace, meta: header.Trace-Id}]"))
	r.expectCommand(0, "", []string{"check", "--config", file}, "2 partition(s)", "no loss and no repeats", "sync_interval")
	r.expectCommand(0, "", []string{"preview", "--config", file}, `"trace":"abc"`, "2 message(s): 2 row(s)")
	if positions := r.js.Positions(r.name, r.name); len(positions) > 0 {
		t.Errorf("the commands have stored %v", positions)
	}

	r.startOn(file)
	r.expectOnce(2)
	isInTime := fmt.Sprintf("toUnixTimestamp64Milli(at) BETWEEN %d AND %d", before.UnixMilli(), after.UnixMilli())
	r.db.Expect("SELECT subject, sequence, trace, "+isInTime+" FROM t ORDER BY id", r.subject("a")+"\t1\tabc\t1\n"+r.subject("b")+"\t3\t\t1")
}

func TestNATSCheckAndInitNameWhatDoesNotFit(t *testing.T) {
	r := newNATSRig(t, jetstream.WorkQueuePolicy, windowedIDs)
	r.produce(0, 2)
	check := func(wantCode int, mapping string, parts ...string) {
		t.Helper()
		r.expectCommand(wantCode, "", []string{"check", "--config", r.configure(mapping)}, parts...)
	}

	check(1, "topic: absent, table: t", "there is no stream absent")
	check(1, r.mapping(r.subjects("a", "*")), "subjects[1]", "overlap")
	check(0, r.mapping("subjects: [elsewhere.a]"), "WARNING", "elsewhere.a matches none of the subjects")
	check(1, r.mapping(exact), "exactly_once needs a stream with limits retention", "use at_least_once")

	draft := r.expectCommand(0, "", []string{"init", "--type", "nats", "--topic", r.name, "--brokers", r.brokers,
		"--clickhouse", r.db.Relay.Address(), "--database", r.name, "--table", "t"}, "work-queue retention")
	r.expectCommand(0, "", []string{"check", "--config", r.write("draft.yaml", draft)}, "delivery at_least_once")
	if left := r.js.State(r.name).Msgs; left != 2 {
		t.Errorf("the commands have left %d of the 2 messages", left)
	}
}

func TestNATSInstancesShareSubjectsAndTakeThemOver(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, idTable)
	mapping := r.subjects("a", "b")
	r.produce(0, 100)

	// With this interval, only a handover or a stop writes anything.
	first := r.start(mapping + "batch: {interval: 1h}")
	first.await("unwritten messages", func(m status.Mapping) bool { return m.LagMessages == 100 && m.LagSeconds > 0 })
	second := r.start(mapping)
	first.awaitPartitions(1)
	second.awaitPartitions(1)
	r.produce(100, 200)
	first.terminate()
	r.expectOnce(200)

	third := r.start(mapping)
	second.awaitPartitions(1)
	third.awaitPartitions(1)
	second.Stop(syscall.SIGKILL)
	r.produce(200, 300)
	third.awaitPartitions(2)
	r.expectOnce(300)
}

func TestNATSExactlyOnceAcrossAKillAtEachStep(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, windowedIDs)
	r.sessionTimeout = "2s"
	mapping := r.subjects("a", "b")

	// The batch that follows each kill is larger than the one that was cut, so only the intent can deduplicate it.
	for round, step := range []testserver.Step{testserver.BeforeOpen, testserver.BeforeData, testserver.BeforeAck} {
		r.produce(30*round, 30*round+20)
		r.crash(step, mapping+whole(20))
		r.produce(30*round+20, 30*round+30)

		sink := r.start(mapping + exact)
		r.expectOnce(30*round + 30)
		if step != testserver.BeforeOpen {
			sink.await("the recovery", func(m status.Mapping) bool { return m.Replays == 1 })
		}
		sink.terminate()
	}
}

func TestNATSStartFromLagAndSeek(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, idTable)
	r.db.Query("CREATE TABLE latest AS t")
	r.produce(0, 10)
	middle := tick().Format(time.RFC3339Nano)
	r.produce(10, 20)

	sink := r.startWith(r.mapping(r.subjects("a", "b")+"name: timed, start_from: "+middle),
		fmt.Sprintf("name: latest, topic: %s, table: latest, group: %[1]s_latest, start_from: latest", r.name))
	sink.awaitMapping(1, "its partition", func(m status.Mapping) bool { return len(m.Partitions) == 1 })
	r.js.AwaitNoLag(r.name, r.name)
	r.expectIDs("t", 10, 20)

	// A filter's lag counts its own messages, and not the stream's.
	sink.control(0, "pause", "timed")
	r.produce(20, 30)
	r.js.Produce(r.subject("unread"), plain(30), plain(31))
	testenv.Await(t, "the lag", func() (bool, string) {
		out := sink.control(0, "status")
		return regexp.MustCompile(`timed +paused +operator +\S+ +10 `).MatchString(out), out
	})
	r.js.AwaitNoLag(r.name+"_latest", r.name)
	r.expectIDs("latest", 20, 32)

	r.expectText(sink.control(0, "seek", "timed", "--to", "latest"), "partition "+r.subject("a")+", is at offset 33")
	sink.control(0, "resume", "timed")
	sink.control(0, "seek", "timed", "--to", "27", "--partition", r.subject("b"))
	r.js.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT arraySort(groupArray(id)) FROM t WHERE id >= 20", "[27,29]")

	r.db.Query("TRUNCATE TABLE t")
	sink.control(0, "seek", "timed", "--to", middle)
	r.js.AwaitNoLag(r.name, r.name)
	r.expectIDs("t", 10, 30)
}

func TestNATSStreamsThatDeleteLoseNothingAcrossAKill(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			r := newNATSRig(t, retention, idTable)
			mapping := r.subjects("a", "b")
			first := r.start(mapping)
			testenv.Await(t, "the consumers", func() (bool, string) { return r.js.State(r.name).Consumers == 2, "too few" })

			reached, release := r.holdInsert(testserver.BeforeData)
			r.produce(0, 100)
			reached()
			first.Stop(syscall.SIGKILL)
			release(testserver.Cut)
			r.produce(100, 200)

			r.start(mapping)
			r.awaitIDs(200)
			testenv.Await(t, "an empty stream", func() (bool, string) {
				left := r.js.State(r.name).Msgs
				return left == 0, fmt.Sprint(left, " messages")
			})
		})
	}
}

func TestNATSChangeEventsWithoutAKey(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, "(id UInt32, state String, subject String, _version UInt64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY id")
	event := func(op, before, after string) string {
		return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"mysql"},"op":%q}`, before, after, op)
	}
	const one, two, paid = `{"id":1,"state":"new"}`, `{"id":2,"state":"new"}`, `{"id":3,"state":"paid"}`
	r.js.Produce(r.subject("orders"), event("c", "null", one), event("c", "null", two), event("u", one, paid), event("d", two, "null"), event("c", "null", `{"id":"bad"}`))

	const keys = "envelope: debezium, debezium: {truncate: apply}, columns: [{name: subject, meta: key}], "
	sink := r.start(keys)
	r.js.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT id, state, subject FROM t FINAL", "3\tpaid\t"+r.subject("orders"))
	r.db.Expect("SELECT offset, state = 'replayed' FROM sink_dead_letters FINAL", "5\t0")

	// A replay must not bring back a row from before a truncation, whichever filter has read it.
	sink.reload(r.mapping(keys + r.subjects("orders")))
	r.js.Produce(r.subject("orders"), event("t", "null", "null"))
	r.js.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count() FROM t FINAL", "0")
	r.db.Expect("SELECT offset, state = 'replayed' FROM sink_dead_letters FINAL", "5\t1")
}

func TestNATSExample(t *testing.T) {
	r := newNATSRig(t, jetstream.LimitsPolicy, idTable)
	r.createFromComment("../../configs/nats.yaml")
	r.js.CreateStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	r.js.Produce("orders.asia.paid", plain(1))
	sequence := r.js.Send(&nats.Msg{Subject: "orders.eu.paid", Data: []byte(`{"id":2,"total":9.5}`), Header: nats.Header{"Trace-Id": {"abc"}}})
	t.Cleanup(func() { _ = r.js.API.DeleteStream(context.Background(), "ORDERS") }) // for a run with -count

	r.runExample(servers.Binary(t), "run", "--config", "../../configs/nats.yaml")
	r.db.Await("SELECT * FROM region_orders", fmt.Sprintf("2\t9.5\torders.eu.paid\t%d\tabc", sequence))
}
