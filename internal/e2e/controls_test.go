package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

func TestPauseResumeAndSeekOverTwoInstances(t *testing.T) {
	r := newRig(t)
	r.create(2, windowedIDs)
	a, b := r.start(exact), r.start(exact)
	a.awaitPartitions(1)
	b.awaitPartitions(1)
	both := func(code int, args ...string) string { return a.control(code, append(args, "--address", b.HTTP)...) }
	r.produce(2, 0, 10, plain)
	middle := tick()
	r.produce(2, 10, 20, plain)
	r.expectOnce(20)

	r.expectText(both(0, "pause"), "paused on 2 instance(s)")
	r.produce(2, 20, 30, plain)
	testenv.Await(t, "the lag", func() (bool, string) {
		out := both(0, "status")
		return regexp.MustCompile(r.name + ` +paused +operator +\d+ +10 +\S+ +2 +20 +0\n`).MatchString(out), out
	})
	var statuses map[string]status.Status
	if err := json.Unmarshal([]byte(both(0, "status", "--json")), &statuses); err != nil || len(statuses) != 2 {
		t.Errorf("got %v, %v", statuses, err)
	}
	r.expectText(a.control(1, "seek", "--to", "earliest"), "members that were not reached")
	r.expectText(both(1, "seek", "--to", "3"), "an offset belongs to one partition")
	r.expectText(both(1, "seek", "other", "--to", "latest"), `no mapping "other"`)
	r.expectText(both(0, "seek", "--to", "latest"), "partition 0, is at offset 15", "partition 1, is at offset 15")
	r.expectText(both(0, "status"), "paused") // as it was
	both(0, "resume")
	r.produce(2, 30, 32, plain)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), countIf(id BETWEEN 20 AND 29) FROM t", "22\t0")

	r.db.Query("TRUNCATE TABLE t")
	both(0, "seek", "--to", middle.Format(time.RFC3339Nano))
	r.db.Await("SELECT count(), min(id) FROM t", "22\t10")
	r.broker.AwaitNoLag(r.name, r.name)
	both(0, "seek", r.name, "--to", "15", "--partition", "1")
	r.db.Await("SELECT count(), countIf(id = 31) FROM t", "23\t2")
}

func TestSeekClosesOpenIntentsFirst(t *testing.T) {
	r := newRig(t)
	r.create(1, windowedIDs)
	r.produce(1, 0, 10, plain)
	r.onInsert(testserver.BeforeData, func() testserver.Verdict { return testserver.Cut })
	sink := r.start(whole(10))
	sink.awaitTrouble(status.CauseClickHouse, "")
	r.expectText(sink.control(1, "seek", "--to", "latest"), "may be half written")
	reached, release := r.holdInsert(testserver.BeforeData)
	reached()
	go func() {
		sink.await("the pause", func(m status.Mapping) bool { return m.PausedByCommand })
		release(testserver.Pass)
	}()
	r.produce(1, 10, 15, plain)
	sink.control(0, "seek", "--to", "latest")
	r.db.Expect("SELECT countIf(id < 10), count() = uniqExact(id) FROM t", "10\t1")
	if r.intents() != 0 || r.broker.CommittedSum(r.name, r.name) != 15 {
		t.Errorf("the group is at %+v", r.broker.Committed(r.name, r.name))
	}
}

func TestSeekPastAMessageThatStopsTheMapping(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	r.broker.Produce(r.name, 0, plain(0), "bad", plain(1))
	sink := r.start("dead_letters: {stop: true}")
	sink.awaitTrouble(status.CauseDeadLetters, "offset 1 of")
	sink.control(0, "seek", "--to", "2")
	r.expectOnce(2)
}

func TestRocketMQSeeks(t *testing.T) {
	r := newRocketRig(t, 2, idTable)
	r.produce(2, 0, 10)
	middle := tick()
	r.produce(2, 10, 20)
	sink := r.start("")
	r.rocket.AwaitNoLag(r.name, r.name, 2)
	sink.control(0, "seek", "--to", middle.Format(time.RFC3339Nano))
	r.db.Await("SELECT count(), countIf(id < 10) FROM t", "30\t10")
	sink.control(0, "seek", "--to", "9", "--partition", "broker-a/1")
	r.db.Await("SELECT count() FROM t", "31")
}

func TestTubeMQSeeksAndReloads(t *testing.T) {
	r := newTubeRig(t, 1, 1)
	r.produce(1, 0, 5)
	sink := r.start("")
	r.expectOnce(sink, 5)
	r.expectText(sink.control(1, "seek", "--to", "2025-01-01T00:00:00Z"), "cannot find a time")
	r.expectText(sink.control(0, "seek", "--to", "84"), "is at offset 84")
	r.db.Await("SELECT count(), countIf(id >= 3) FROM t", "7\t4")
	sink.control(0, "pause")
	r.produce(1, 5, 7)
	sink.control(0, "seek", "--to", "latest")
	sink.reload(r.mapping("filter: id != 7"))
	sink.await("the pause to last", func(m status.Mapping) bool { return m.PausedByCommand && m.Rows == 7 && len(m.Partitions) == 1 })
	sink.control(0, "resume")
	r.produce(1, 7, 9)
	r.db.Await("SELECT groupArray(id) FROM t WHERE id > 4", "[8]")
}

func (i *instance) reloads() status.Reloads {
	i.rig.Helper()
	status, err := i.Status(i.rig.Context())
	testenv.Check(i.rig, err)
	return status.Reloads
}

// awaitReload makes a change, and returns the error of the reload that follows.
func (i *instance) awaitReload(change func()) string {
	i.rig.Helper()
	before := i.reloads().Count
	change()
	testenv.Await(i.rig, "a reload", func() (bool, string) { return i.reloads().Count > before, "none" })
	return i.reloads().Error
}

func (i *instance) reload(mappings ...string) {
	i.rig.Helper()
	if refusal := i.awaitReload(func() {
		i.rig.write(filepath.Base(i.file), i.rig.configuration(mappings...))
		i.Signal(syscall.SIGHUP)
	}); refusal != "" {
		i.rig.Fatal(refusal)
	}
}

func TestReloadFollowsKubernetesAndRefusesABadFile(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	swap := func(text string) { // as the kubelet updates a volume
		dir, err := os.MkdirTemp(r.dir, "..20")
		testenv.Check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "sink.yaml"), []byte(text), 0o600),
			os.Symlink(dir, filepath.Join(r.dir, "..new")), os.Rename(filepath.Join(r.dir, "..new"), filepath.Join(r.dir, "..data"))))
	}
	swap(r.configuration(r.mapping("paused: true")))
	testenv.Check(t, os.Symlink("..data/sink.yaml", filepath.Join(r.dir, "sink.yaml")))
	r.produce(1, 0, 5, plain)
	sink := r.startOn(filepath.Join(r.dir, "sink.yaml"))
	sink.await("the pause", func(m status.Mapping) bool { return m.State == status.Paused && m.LagMessages == 5 })
	r.expectText(sink.control(1, "resume"), "paused: true")
	sink.awaitReload(func() { swap(r.configuration(r.mapping(""))) })
	r.expectOnce(5)

	r.expectText(sink.awaitReload(func() { swap(r.configuration(r.mapping("batch: {intervall: 1s}"))) }), "unknown key")
	r.expectText(sink.awaitReload(func() { swap(r.configuration(r.mapping(exact))) }), "MODIFY SETTING")
	r.expectText(sink.metrics(), "sink_config_refused 1")
	r.expectText(sink.control(0, "status"), "refuses its configuration file")
	r.produce(1, 5, 10, plain)
	r.expectOnce(10)

	r.clickhouse, r.sessionTimeout = "compression: lz4", "4s" // a new writer, and a new source
	if refusal := sink.awaitReload(func() { swap(r.configuration(r.mapping(""))) }); refusal != "" {
		t.Error(refusal)
	}
	r.produce(1, 10, 15, plain)
	r.expectOnce(15)
	sink.await("the counts to go on", func(m status.Mapping) bool { return m.Rows == 15 })
}

func (i *instance) goroutines() int {
	n, _ := strconv.Atoi(regexp.MustCompile(`\ngo_goroutines (\d+)`).FindStringSubmatch(i.metrics())[1])
	return n
}

// The mapping has no deduplication window, so only a clean drain keeps it from repeating.
func TestMappingIsRemovedAndAddedUnderLoad(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable)
	r.top = "log: {level: debug}"
	r.db.Query("CREATE TABLE steady " + idTable)
	r.db.Query("CREATE TABLE apart " + idTable)
	r.broker.CreateTopics(1, nil, r.name+"s")
	steady, apart := "name: steady, table: steady, topic: "+r.name+"s", fmt.Sprintf("name: apart, table: apart, topic: %s, group: %[1]s_apart", r.name)
	stop := r.load(2, plain)
	sink := r.startWith(r.mapping(""), steady, apart)
	sink.awaitProgress()
	sink.awaitMapping(2, "rows", func(m status.Mapping) bool { return m.Rows > 0 })
	before := sink.goroutines()
	for round := range 20 {
		sink.reload(steady)
		r.broker.Produce(r.name+"s", 0, plain(round))
		if strings.Contains(sink.metrics(), `mapping="apart"`) {
			t.Error("a removed mapping has metrics")
		}
		sink.reload(r.mapping(fmt.Sprintf("batch: {interval: %dms}", 50+round)), steady, apart)
		if round%4 != 3 { // else it is removed while it is still joining
			sink.awaitProgress()
		}
	}
	total := stop()
	r.broker.AwaitNoLag(r.name+"_apart", r.name)
	r.expectOnce(total, "apart")
	r.db.Await("SELECT count(), uniqExact(id) FROM steady", "20\t20")
	if n := strings.Count(sink.Log(), "msg=assigned mapping=steady"); n != 1 {
		t.Errorf("the unchanged mapping was assigned its partition %d times", n)
	}
	testenv.Await(t, "the goroutines to end", func() (bool, string) {
		return sink.goroutines() <= before+5, fmt.Sprintf("%d after %d", sink.goroutines(), before)
	})
}

func TestDeadLettersAreListedAndReplayedOnce(t *testing.T) {
	r := newRig(t)
	r.create(2, "(id UInt32, v UInt8, pos UInt64, CONSTRAINT c CHECK id != 7) ENGINE = MergeTree ORDER BY id"+windowed)
	r.produce(2, 0, 20, func(id int) string { return fmt.Sprintf(`{"id":%d,"v":%d}`, id, 250+id) })
	r.broker.Produce(r.name, 0, "\xff\x1b[2J")
	sink := r.start("columns: [{name: pos, meta: offset}]")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Query("INSERT INTO sink_dead_letters (time, mapping, topic, partition, offset, value, reason) VALUES (now() + 3600, '" + r.name + "', 'old', '0', 0, '{\"id\":99}', 'damaged: cut')")
	run := func(args string, want ...string) string {
		t.Helper()
		return r.expectCommand(0, "", append(strings.Fields("dead-letters "+args), "--config", sink.file), want...)
	}
	if out := run("list", "256 is out of range", "\n16 dead letter(s)"); strings.Contains(out, "\x1b") {
		t.Errorf("a message reaches the terminal: %q", out)
	}
	run("list --column v --partition 1 --reason range --since 1h", "\n7 dead letter(s)")
	run("list --until 1h", "0 dead letter(s)")
	run("list --limit 2", "there may be more")
	run("list --json --reason JSON", `"value_base64":"/xtbMko="`)

	r.db.Query("ALTER TABLE t MODIFY COLUMN v UInt16")
	run("replay --dry-run", "13 would be replayed, 3 would still fail", "ClickHouse refuses it")
	r.db.Expect("SELECT count(), (SELECT count() FROM sink_dead_letters) FROM t", "6\t16")
	// Its rows land, and it never hears of that.
	r.onInsert(testserver.BeforeAck, func() testserver.Verdict { return testserver.Cut })
	r.expectCommand(1, "", []string{"dead-letters", "replay", "--partition", "0", "--config", sink.file}, "run the replay again")
	r.db.Expect("SELECT count() FROM t", "13")
	r.db.Relay.OnInsert(nil)
	r.expectNoText(run("replay", "13 replayed, 3 still fail", "ClickHouse refuses it"), "##]") // a bar is for a terminal
	run("replay", "0 replayed, 3 still fail")
	r.db.Expect("SELECT count(), uniqExact(id), countIf(v = 250 + id AND pos = intDiv(id, 2)) FROM t", "19\t19\t19")
	r.db.Expect("SELECT extract(reason, '^\\\\S+') FROM sink_dead_letters FINAL WHERE state = 'dead' ORDER BY 1", "ClickHouse\ndamaged:\ninvalid")
	run("list --replayed", "\n13 dead letter(s)")
}
