// Package e2e_test runs the real sink binary between real brokers and ClickHouse.
package e2e_test

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

var servers testenv.Servers

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

const windowed = " SETTINGS non_replicated_deduplication_window = 10000"

// unset, as a rig's session timeout, leaves that to sink's default.
const unset = "unset"

// rig is one test's database, topic, group and configuration. All three of the
// former have the same name.
type rig struct {
	*testing.T
	name   string
	db     *testenv.Database
	broker *testenv.Broker // nil unless the source is Kafka
	dir    string
	// sourceType and brokers are those of the source.
	sourceType, brokers string
	// Extra YAML, in flow style, for the source and for ClickHouse; and whole lines.
	source, clickhouse, top string
	sessionTimeout          string
	// destination replaces the address of the relay.
	destination string
	// front replaces the relay as the place where inserts are held or cut.
	front *testserver.EngineFront
	// binary replaces today's build of sink.
	binary        string
	starts, files int
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newRigOn(t, servers.ClickHouse(t), servers.Kafka(t).Address)
}

func newRigOn(t *testing.T, clickhouse *testserver.ClickHouse, broker string) *rig {
	r := newRigFor(t, clickhouse, "kafka", broker)
	r.broker = testenv.NewBroker(t, broker)
	return r
}

func newRigFor(t *testing.T, clickhouse *testserver.ClickHouse, sourceType, brokers string) *rig {
	name := servers.Name()
	return &rig{T: t, name: name, dir: t.TempDir(), db: testenv.NewDatabase(t, clickhouse, name), sourceType: sourceType, brokers: brokers}
}

// create makes the table t and the rig's topic.
func (r *rig) create(partitions int, table string) {
	r.Helper()
	r.db.Query("CREATE TABLE t " + table)
	r.broker.CreateTopics(partitions, nil, r.name)
}

// createCompactedTopic makes the rig's topic with one partition, which the broker compacts as soon as it can.
func (r *rig) createCompactedTopic() {
	r.Helper()
	r.broker.CreateTopics(1, map[string]*string{
		"cleanup.policy": new("compact"), "segment.ms": new("100"), "min.cleanable.dirty.ratio": new("0.001"),
	}, r.name)
}

// configure writes a configuration with the given mappings, in flow style. Each is a new
// file, as a running instance would follow its own.
func (r *rig) configure(mappings ...string) string {
	r.files++
	return r.write(fmt.Sprintf("sink-%d.yaml", r.files), r.configuration(mappings...))
}

func (r *rig) configuration(mappings ...string) string {
	destination := cmp.Or(r.destination, fmt.Sprintf("addresses: [%q]", r.db.Relay.Address()))
	session := "session_timeout: " + cmp.Or(r.sessionTimeout, "3s") + ", "
	if r.sessionTimeout == unset {
		session = ""
	}
	text := fmt.Sprintf("sources: {main: {type: %s, brokers: [%s], group: %s, %s%s}}\n"+
		"clickhouse: {%s, database: %s, %s}\n%s\nmappings:\n",
		r.sourceType, r.brokers, r.name, session, r.source, destination, r.db.Name, r.clickhouse, r.top)
	for _, m := range mappings {
		if !strings.Contains(m, "batch:") {
			m = "batch: {interval: 100ms}, " + m
		}
		if !strings.Contains(m, "retry:") {
			m = "retry: {max_backoff: 300ms}, " + m
		}
		text += "  - {" + m + "}\n"
	}
	return text
}

// mapping sends the rig's topic to the table t.
func (r *rig) mapping(extra string) string { return "topic: " + r.name + ", table: t, " + extra }

// program is the path of the sink that the rig runs.
func (r *rig) program() string {
	if r.binary != "" {
		return r.binary
	}
	return servers.Binary(r)
}

type instance struct {
	*testserver.Sink
	rig  *rig
	file string // of its configuration
}

// start runs sink with the rig's one mapping.
func (r *rig) start(extra string) *instance { return r.startWith(r.mapping(extra)) }

func (r *rig) startWith(mappings ...string) *instance {
	r.Helper()
	return r.startOn(r.configure(mappings...))
}

func (r *rig) startOn(file string) *instance {
	r.Helper()
	r.starts++
	s, err := testserver.StartSink(r.program(), file, filepath.Join(r.dir, fmt.Sprintf("sink-%d.log", r.starts)))
	testenv.Check(r, err)
	r.Cleanup(func() {
		alive := !s.Exited()
		s.Stop(syscall.SIGKILL)
		log := regexp.MustCompile(`.*msg="dead letters".*\n`).ReplaceAllString(s.Log(), "")
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic:") {
			r.Errorf("sink crashed:\n%s", log)
		} else if r.Failed() && (alive || r.starts < 5) {
			r.Logf("the log of sink ends:\n%s", log[max(0, len(log)-6000):])
		}
	})
	i := &instance{s, r, file}
	i.await("the status", func(status.Mapping) bool { return true })
	return i
}

// command runs a subcommand to its end.
func (r *rig) command(stdin string, args ...string) (output string, exitCode int) {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), r.program(), args...)
	cmd.Dir, cmd.Stdin = r.dir, strings.NewReader(stdin)
	cmd.Env = append(os.Environ(), "SINK_HTTP_LISTEN=127.0.0.1:0", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testenv.Check(r, err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (r *rig) expectText(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is missing from:\n%s", part, text[max(0, len(text)-5000):])
		}
	}
}

// await waits for a condition on the first mapping's status.
func (i *instance) await(what string, condition func(status.Mapping) bool) status.Mapping {
	i.rig.Helper()
	return i.awaitMapping(0, what, condition)
}

func (i *instance) awaitMapping(n int, what string, condition func(status.Mapping) bool) (m status.Mapping) {
	i.rig.Helper()
	testenv.Await(i.rig, what, func() (bool, string) {
		if i.Exited() {
			i.rig.Fatalf("sink exited while the test waited for %s", what)
		}
		status, err := i.Status(i.rig.Context())
		if err != nil {
			return false, err.Error()
		}
		if n >= len(status.Mappings) {
			return false, "no such mapping"
		}
		m = status.Mappings[n]
		return condition(m), fmt.Sprintf("%+v", m)
	})
	return m
}

// awaitTrouble waits until the mapping is held up for that cause, and says why.
func (i *instance) awaitTrouble(cause status.Cause, reason string) status.Mapping {
	i.rig.Helper()
	return i.await(fmt.Sprintf("trouble with %s: %s", cause, reason), func(m status.Mapping) bool {
		return m.Cause == cause && strings.Contains(m.Reason, reason)
	})
}

func (i *instance) awaitPartitions(n int) {
	i.rig.Helper()
	i.await(fmt.Sprintf("%d partitions", n), func(m status.Mapping) bool { return len(m.Partitions) == n })
}

// awaitProgress waits until more rows have been confirmed.
func (i *instance) awaitProgress() {
	i.rig.Helper()
	before := i.await("the status", func(status.Mapping) bool { return true }).Rows
	i.await("more rows", func(m status.Mapping) bool { return m.Rows > before })
}

// awaitRetries waits for n more failed attempts.
func (i *instance) awaitRetries(n int64) {
	i.rig.Helper()
	before := i.await("the status", func(status.Mapping) bool { return true }).Retries
	i.await("more retries", func(m status.Mapping) bool { return m.Retries >= before+n })
}

func (i *instance) metrics() string {
	i.rig.Helper()
	_, body, err := i.Get(i.rig.Context(), "/metrics")
	testenv.Check(i.rig, err)
	return string(body)
}

// terminate sends SIGTERM, after which sink must exit 0.
func (i *instance) terminate() {
	i.rig.Helper()
	if state := i.Stop(syscall.SIGTERM); state.ExitCode() != 0 {
		i.rig.Fatalf("after SIGTERM: %v", state)
	}
}

func plain(id int) string { return fmt.Sprintf(`{"id":%d}`, id) }

// produce sends the messages numbered from up to to, round the partitions.
func (r *rig) produce(partitions, from, to int, message func(id int) string) {
	r.Helper()
	var records []*kgo.Record
	for id := from; id < to; id++ {
		records = append(records, &kgo.Record{Topic: r.name, Partition: int32(id % partitions), Value: []byte(message(id))})
	}
	r.broker.Send(records...)
}

// load produces steadily until the returned function is called, which gives the
// number of messages.
func (r *rig) load(partitions int, message func(id int) string) (stop func() int) {
	var stopped atomic.Bool
	var producer sync.WaitGroup
	var count int
	producer.Go(func() {
		for ticker := time.Tick(20 * time.Millisecond); !stopped.Load() && count < 10_000_000; <-ticker {
			for range 20 {
				record := &kgo.Record{Topic: r.name, Partition: int32(count % partitions), Value: []byte(message(count))}
				count++
				r.broker.Client.Produce(r.Context(), record, func(_ *kgo.Record, err error) {
					if err != nil && r.Context().Err() == nil {
						r.Errorf("producing: %v", err)
					}
				})
			}
		}
	})
	halt := func() { stopped.Store(true); producer.Wait() }
	r.Cleanup(halt)
	return func() int {
		halt()
		testenv.Check(r, r.broker.Client.Flush(r.Context()))
		return count
	}
}

// expectOnce waits until all is confirmed, and expects the ids 0 to n-1, once each.
func (r *rig) expectOnce(n int, tables ...string) {
	r.Helper()
	r.broker.AwaitNoLag(r.name, r.name)
	for _, table := range append(tables, "t") {
		r.db.Expect("SELECT count(), uniqExact(id), max(id) FROM "+table, fmt.Sprintf("%d\t%[1]d\t%d", n, n-1))
	}
}

// onInsert lets decide see one step of each insert into the table t.
func (r *rig) onInsert(step testserver.Step, decide func() testserver.Verdict) {
	hook := func(in testserver.Insert) testserver.Verdict {
		if in.Step != step || !strings.Contains(in.Statement, "`.`t`") {
			return testserver.Pass
		}
		return decide()
	}

	if r.front != nil {
		r.front.OnInsert(hook)
	} else {
		r.db.Relay.OnInsert(hook)
	}
}

// holdInsert stops the next insert into t at a step. It returns a function that
// waits for that, and one that lets the insert go on with a verdict.
func (r *rig) holdInsert(step testserver.Step) (reached func(), release func(testserver.Verdict)) {
	var held atomic.Bool
	verdict := make(chan testserver.Verdict, 1)
	r.onInsert(step, func() testserver.Verdict {
		if held.Swap(true) {
			return testserver.Pass
		}
		select {
		case v := <-verdict:
			return v
		case <-r.Context().Done():
			return testserver.Cut
		}
	})
	reached = func() {
		r.Helper()
		testenv.Await(r, "an insert", func() (bool, string) { return held.Load(), "none" })
	}
	return reached, func(v testserver.Verdict) { verdict <- v }
}

// awaitIDs waits for the ids 0 to n-1, however often each.
func (r *rig) awaitIDs(n int) {
	r.Helper()
	r.db.Await("SELECT uniqExact(id), max(id) FROM t", fmt.Sprintf("%d\t%d", n, n-1))
}

// listen serves each connection to a free port, and returns its address.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// lateFront returns an address that leads to another, and holds its replies back.
func (r *rig) lateFront(address string, delay time.Duration) string {
	front, err := testserver.StartLateFront(address, delay)
	testenv.Check(r, err)
	r.Cleanup(front.Close)
	return front.Address()
}

// write makes a file in the rig's folder, in one step.
func (r *rig) write(name, text string) string {
	r.Helper()
	file := filepath.Join(r.dir, name)
	testenv.Check(r, errors.Join(os.WriteFile(file+".new", []byte(text), 0o600), os.Rename(file+".new", file)))
	return file
}

// control runs a command that talks to the instance.
func (i *instance) control(wantCode int, args ...string) string {
	i.rig.Helper()
	return i.rig.expectCommand(wantCode, "", append(args, "--address", i.HTTP))
}
