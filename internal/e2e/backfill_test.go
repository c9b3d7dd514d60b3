package e2e_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

func backfillArgs(file, from, to string, more ...string) []string {
	return append([]string{"backfill", "--config", file, "--from", from, "--to", to}, more...)
}

// startBackfill runs the command in the background.
func (r *rig) startBackfill(args []string) *testserver.Process {
	r.Helper()
	r.starts++
	process, err := testserver.StartProcess(exec.Command(r.program(), args...), filepath.Join(r.dir, fmt.Sprintf("backfill-%d.log", r.starts)))
	testenv.Check(r, err)
	r.Cleanup(func() { process.Stop(syscall.SIGKILL) })
	return process
}

func (r *rig) awaitOutput(process *testserver.Process, part string) {
	r.Helper()
	testenv.Await(r, part, func() (bool, string) { return strings.Contains(process.Log(), part), process.Log() })
}

func (r *rig) expectExit(process *testserver.Process, code int, parts ...string) {
	r.Helper()
	testenv.Await(r, "the command to end", func() (bool, string) { return process.Exited(), process.Log() })
	if got := process.Wait().ExitCode(); got != code {
		r.Errorf("it has exited with %d, want %d:\n%s", got, code, process.Log())
	}
	r.expectText(process.Log(), parts...)
}

// expectIDs expects a table to have the ids from up to to, once each.
func (r *rig) expectIDs(table string, from, to int) {
	r.Helper()
	r.db.Expect("SELECT count(), uniqExact(id), min(id), max(id) FROM "+table, fmt.Sprintf("%d\t%[1]d\t%d\t%d", to-from, from, to-1))
}

// produceAt sends the messages numbered from up to to, round the first two partitions, with one timestamp.
func (r *rig) produceAt(at time.Time, from, to int) {
	r.Helper()
	var records []*kgo.Record
	for id := from; id < to; id++ {
		records = append(records, &kgo.Record{Topic: r.name, Partition: int32(id % 2), Value: []byte(plain(id)), Timestamp: at})
	}
	r.broker.Send(records...)
}

func TestBackfillLoadsItsRangeOnceBesideTheDaemon(t *testing.T) {
	r := newRig(t)
	r.create(3, idTable+windowed)
	r.db.Query("CREATE TABLE routed AS t")
	r.db.Query("CREATE TABLE other AS t")
	from := time.Now().Add(-time.Hour).Truncate(time.Second).UTC()
	to := from.Add(time.Minute)
	r.produceAt(from.Add(-time.Millisecond), 0, 10)
	r.produceAt(from, 10, 20)
	r.broker.Send(&kgo.Record{Topic: r.name, Value: []byte("bad"), Timestamp: from})
	r.produceAt(to.Add(-time.Millisecond), 20, 30)
	r.produceAt(to, 30, 40)

	r.source = "instance_id: one"
	mapping := exact + "name: m, routes: [{when: id == 29, table: routed}], "
	daemon := r.start(mapping + "start_from: latest")
	daemon.awaitPartitions(3)
	r.top = fmt.Sprintf("http: {listen: %q}", daemon.HTTP)
	file := r.configure(r.mapping(mapping+"paused: true, batch: {interval: 1h}"), "name: unused, topic: missing, table: missing")
	args := backfillArgs(file, from.Format(time.RFC3339), to.Format(time.RFC3339), "--mapping", "m")

	r.expectExit(r.startBackfill(args), 0, "group "+r.name+"-backfill-", "has confirmed 21 of these offsets", "21 message(s): 20 row(s), 1 dead letter(s), 0 filtered, 0 lost")
	r.expectCommand(0, "", args, "nothing to load", "--run")
	r.expectIDs("t", 10, 29)
	r.expectIDs("routed", 29, 30)

	r.expectCommand(0, "", append(args, "--table", "other"), "19 row(s), 1 dead letter(s), 1 filtered")
	r.expectIDs("other", 10, 29)
	r.db.Expect("SELECT mapping FROM sink_dead_letters FINAL ORDER BY mapping", "m\nm@"+r.db.Name+".other")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", file}, "1 dead letter(s)")
	r.expectCommand(1, "", append(args, "--table", "mistyped"), "mistyped")
	r.expectCommand(0, "", append(args, "--table", "other", "--run", "again"), "19 row(s)")
	r.db.Expect("SELECT count() FROM other", "38")
	r.expectIDs("routed", 29, 30)
	r.expectCommand(0, "", backfillArgs(file, "3h", "2h", "--mapping", "m"), "the range is empty")

	m := daemon.await("the status", func(status.Mapping) bool { return true })
	if sum := r.broker.CommittedSum(r.name, r.name); sum != 41 || m.Messages != 0 || len(m.Partitions) != 3 {
		t.Errorf("the daemon's offsets add up to %d, and it has %+v", sum, m)
	}
}

func TestBackfillKilledAtEachStepFinishesItsOwnRange(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable+windowed)
	r.produce(2, 0, 300, plain)
	args := backfillArgs(r.configure(r.mapping(exact+"batch: {rows: 50}")), "2h", "latest")

	for _, step := range []testserver.Step{testserver.BeforeOpen, testserver.BeforeData, testserver.BeforeAck} {
		reached, release := r.holdInsert(step)
		killed := r.startBackfill(args)
		reached()
		killed.Stop(syscall.SIGKILL)
		release(testserver.Cut)
		if step == testserver.BeforeOpen {
			r.produce(2, 300, 400, plain)
		}
	}
	r.expectCommand(0, "", args, "finishing the range of an earlier run", "100 later offset(s)", "has yet to read")
	r.expectIDs("t", 0, 300)

	// The next run goes on there, also if it is started twice. Its range ends with an aborted transaction.
	producer := testenv.NewBroker(t, r.broker.Address, kgo.TransactionalID(r.name))
	testenv.Check(t, producer.Client.BeginTransaction())
	producer.Produce(r.name, 0, plain(1000))
	testenv.Check(t, producer.Client.EndTransaction(t.Context(), kgo.TryAbort))
	for _, twin := range []*testserver.Process{r.startBackfill(args), r.startBackfill(args)} {
		r.expectExit(twin, 0)
		r.expectIDs("t", 0, 400)
	}
	if offsets := r.broker.Committed(r.name, r.name); len(offsets) > 0 {
		t.Errorf("the daemon's group has got %v", offsets)
	}
}

func TestBackfillSaysWhyItWaitsOrFails(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 100, plain)
	r.broker.Produce(r.name, 0, "bad")
	args := backfillArgs(r.configure(r.mapping(exact)), "earliest", "latest")

	r.db.Relay.SetDown(true)
	interrupted := r.startBackfill(args)
	r.awaitOutput(interrupted, "waiting: ")
	interrupted.Signal(syscall.SIGINT)
	r.expectExit(interrupted, 1, "interrupted before all of the range was confirmed")
	r.db.Relay.SetDown(false)

	r.deleteBefore(40)
	r.expectCommand(1, "", args, "60 row(s), 1 dead letter(s), 0 filtered, 40 lost", "has deleted 40 offset(s)")
	r.expectIDs("t", 40, 100)

	stopping := r.configure(r.mapping("dead_letters: {stop: true}"))
	r.expectCommand(1, "", backfillArgs(stopping, "1h", "latest"), "has paused", "may have deleted the start of the range")
	r.produce(1, 100, 200, plain)
	r.expectCommand(1, "", backfillArgs(r.configure(r.mapping("")), "1h", "latest"), "1 dead letter(s)", "a later range by now, of which 100 offset(s)")

	r.db.Query("CREATE TABLE unwindowed " + idTable)
	r.expectCommand(1, "", append(args, "--table", "unwindowed"), "non_replicated_deduplication_window")

	r.sourceType = "tubemq"
	r.expectCommand(1, "", backfillArgs(r.configure(r.mapping("")), "earliest", "latest"), "cannot read a range again")
}

func TestBackfillOfAPatternUnderARateLimitSkipsWhatItsWindowHasLeft(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(2, nil, r.name, r.name+"-idle")
	r.db.Query("CREATE TABLE new_" + r.name + " " + idTable)
	file := r.configure("name: m, topic_pattern: '" + r.name + ".*', table_from_topic: $0, rate_limit: {rows: 40}")
	args := backfillArgs(file, "1h", "latest", "--table", "new_$0")

	r.produceAt(time.Now().Add(-2*time.Hour), 1000, 1010)
	r.produceAt(time.Now(), 0, 40)
	r.expectCommand(0, "", args, "loading 40 offset(s)")
	r.expectIDs("new_"+r.name, 0, 40)

	// With the first run's messages gone, these old ones are what a day between two runs leaves.
	r.produceAt(time.Now().Add(-2*time.Hour), 1010, 1020)
	r.produceAt(time.Now(), 40, 60)
	ends, err := r.broker.Admin.ListEndOffsets(t.Context(), r.name)
	testenv.Check(t, err)
	loaded := ends.Offsets()
	for partition, offset := range loaded[r.name] {
		offset.At = 25
		loaded[r.name][partition] = offset
	}
	_, err = r.broker.Admin.DeleteRecords(t.Context(), loaded)
	testenv.Check(t, err)

	r.expectCommand(0, "", args, "10 offset(s) lie between the end of the last run and --from")
	r.expectIDs("new_"+r.name, 0, 60)
}

func TestBackfillOnRocketMQ(t *testing.T) {
	r := newRocketRig(t, 3, idTable)
	r.produce(2, 0, 10)
	from := tick()
	r.produce(2, 10, 70)
	to := tick()
	r.produce(2, 70, 80)
	file := r.configure(r.mapping("rate_limit: {rows: 60}"))
	args := backfillArgs(file, from.Format(time.RFC3339Nano), to.Format(time.RFC3339Nano))

	r.expectCommand(0, "", args, "60 message(s): 60 row(s)")
	r.expectCommand(0, "", args, "nothing to load")
	r.expectIDs("t", 10, 70)
	if offset := r.rocket.Committed(r.name, r.name, 0); offset >= 0 {
		t.Errorf("the daemon's group has got the offset %d", offset)
	}

	// A broadcasting daemon keeps its offset file locked.
	r.db.Query("CREATE TABLE other AS t")
	r.source = "mode: broadcasting, offset_dir: offsets"
	daemon := r.start("start_from: latest")
	daemon.awaitPartitions(3)
	args = backfillArgs(daemon.file, "earliest", "latest", "--table", "other")
	r.expectCommand(0, "", args, "80 row(s)")
	r.produce(2, 80, 90)
	r.expectCommand(0, "", args, "10 row(s)")
	r.expectIDs("other", 0, 90)
}

func TestRateLimitOnTubeMQDelaysNoStop(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	r.produce(1, 0, 100)
	sink := r.start("rate_limit: {rows: 2}")
	sink.await("a few rows", func(m status.Mapping) bool { return m.RateLimited && m.Rows > 1 && m.Rows < 100 })
	r.expectText(sink.metrics(), `sink_rate_limited{mapping="`+r.topic+`"} 1`)
	sink.terminate()

	r.expectOnce(r.start(""), 100)
}
