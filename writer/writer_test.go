package writer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/table"
	"chsink/source"
)

var servers testenv.Servers

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

type fixture struct {
	*testing.T
	db     *testenv.Database
	writer *Writer
	shard  *Shard
}

func newFixture(t *testing.T, otherAddresses ...string) *fixture {
	db := testenv.NewDatabase(t, servers.ClickHouse(t), servers.Name())
	return newFixtureOn(t, db, cluster.Options{Shards: [][]string{append(otherAddresses, db.Relay.Address())}, Compression: "auto"})
}

func newFixtureOn(t *testing.T, db *testenv.Database, c cluster.Options) *fixture {
	c.Username = cmp.Or(c.Username, "default")
	w := New(c)
	t.Cleanup(w.Close)
	return &fixture{t, db, w, w.shards[0]}
}

// overBothProtocols compresses over HTTP, which the other tests do over native.
func overBothProtocols(t *testing.T, test func(*fixture)) {
	t.Run("native", func(t *testing.T) { test(newFixture(t)) })
	t.Run("http", func(t *testing.T) {
		db := testenv.NewDatabase(t, servers.ClickHouse(t), servers.Name())
		test(newFixtureOn(t, db, cluster.Options{Shards: [][]string{{db.Server.HTTP}}, Protocol: "http", Compression: "lz4"}))
	})
}

func (f *fixture) plan(name string) *decode.Plan {
	f.Helper()
	t, err := f.writer.Describe(f.Context(), table.Name{Database: f.db.Name, Table: name})
	testenv.Check(f, err)
	plan, err := decode.Compile(t, decode.Options{MaxMessageBytes: 64 << 20})
	testenv.Check(f, err)
	return plan
}

func decodeMessage(rows *decode.Rows, text string) error {
	err := errors.Join(rows.Begin(&source.Message{Value: []byte(text)}), rows.JSON([]byte(text)))
	if err != nil {
		rows.Rollback()
	}
	return err
}

// insertOf is an insert of one message's rows.
func (f *fixture) insertOf(name, message string) Insert {
	f.Helper()
	plan := f.plan(name)
	rows := decode.NewRows(plan)
	testenv.Check(f, decodeMessage(rows, message))
	return Insert{Plan: plan, Blocks: []column.Block{rows.Freeze()}}
}

func (f *fixture) insert(name, token, message string) (duplicate bool, err error) {
	f.Helper()
	in := f.insertOf(name, message)
	in.Token = token
	return f.shard.Insert(f.Context(), in)
}

// A replay after ALTER TABLE may need the other form of statement than the first
// attempt had, so both must deduplicate alike, in views too.
func TestBothFormsOfStatementShareAToken(t *testing.T) { overBothProtocols(t, bothFormsShareAToken) }

func bothFormsShareAToken(f *fixture) {
	const engine = " ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id SETTINGS non_replicated_deduplication_window = 1000"
	f.db.Query("CREATE TABLE t (id UInt32, v String DEFAULT 'x')" + engine)
	f.db.Query("CREATE MATERIALIZED VIEW copy" + engine + " AS SELECT id FROM t")

	// 1,200,000 rows are more than the server's own block size.
	many := slices.Repeat(f.insertOf("t", strings.Repeat(`{"id":1}`, 10_000)).Blocks, 120)
	const plain, overInput = `{"id":2}`, `{"id":2,"v":"y"}`
	for i, step := range []struct{ token, lastRow string }{{"a", plain}, {"a", overInput}, {"b", overInput}, {"b", plain}} {
		in := f.insertOf("t", step.lastRow)
		in.Blocks = slices.Concat(many, in.Blocks)
		in.Token = step.token
		if duplicate, err := f.shard.Insert(f.Context(), in); duplicate != (i%2 == 1 && f.shard.TellsDuplicates()) || err != nil {
			f.Errorf("insert %d: duplicate is %v, %v", i, duplicate, err)
		}
	}
	f.db.Expect("SELECT count(), (SELECT count() FROM copy) FROM t", "2400002\t2400002")
}

func TestServerErrorsFallIntoTheirClasses(t *testing.T) { overBothProtocols(t, errorsFallIntoClasses) }

func errorsFallIntoClasses(f *fixture) {
	t := f.T
	check := func(name, message string, class Class, code int) {
		t.Helper()
		_, err := f.insert(name, "", message)
		if failure, ok := errors.AsType[*Error](err); !ok || failure.Class != class || failure.Code != code {
			t.Errorf("%s: got %#v, want class %d with code %d", name, err, class, code)
		}
	}
	f.db.Query("CREATE TABLE checked (id UInt32, s String, n UInt8 MATERIALIZED toUInt8(s), q UInt8 MATERIALIZED intDiv(1, id), CONSTRAINT c CHECK id < 9) ENGINE = Null")
	check("checked", `{"id":9,"s":"1"}`, Row, 469)
	check("checked", `{"id":0,"s":"1"}`, Row, 153)
	check("checked", `{"id":1,"s":"one"}`, Row, 6)

	f.db.Query("CREATE TABLE viewed (id UInt32) ENGINE = Null")
	f.db.Query("CREATE TABLE target (id UInt32, CONSTRAINT c CHECK id < 9) ENGINE = Null")
	f.db.Query("CREATE MATERIALIZED VIEW v TO target AS SELECT id + throwIf(id = 1) AS id FROM viewed")
	check("viewed", `{"id":1}`, View, 395)
	check("viewed", `{"id":9}`, View, 469)

	f.db.Query("CREATE TABLE parted (id UInt32, day UInt32 DEFAULT rowNumberInBlock()) ENGINE = MergeTree PARTITION BY day ORDER BY id SETTINGS parts_to_throw_insert = 1")
	check("parted", strings.Repeat(`{"id":1}`, 101), Partitions, 252)
	f.db.Query("INSERT INTO parted (id) VALUES (1)")
	check("parted", `{"id":1}`, Transient, 252)
}

func TestReplicasTakeTurnsAndOneThatFailsRests(t *testing.T) {
	db := testenv.NewDatabase(t, servers.ClickHouse(t), servers.Name())
	db.Query("CREATE TABLE t (id UInt32) ENGINE = Null")
	other, err := testserver.StartRelay(db.Server.Native)
	testenv.Check(t, err)
	defer other.Close()
	var opened [2]atomic.Int32
	var failing [2]atomic.Bool
	for i, relay := range []*testserver.Relay{other, db.Relay} {
		relay.OnInsert(func(in testserver.Insert) testserver.Verdict {
			if in.Step == testserver.BeforeOpen {
				opened[i].Add(1)
			}
			return testserver.Verdict(failing[i].Load())
		})
	}
	f := newFixtureOn(t, db, cluster.Options{Shards: [][]string{{other.Address(), db.Relay.Address()}}, Compression: "none"})
	insert := func(n int) (counts [2]int32, err error) {
		for range n {
			_, failure := f.insert("t", "", `{"id":1}`)
			err = errors.Join(err, failure)
		}
		return [2]int32{opened[0].Swap(0), opened[1].Swap(0)}, err
	}
	if counts, err := insert(10); counts != [2]int32{5, 5} || err != nil {
		t.Errorf("healthy replicas got %v inserts, with %v", counts, err)
	}
	failing[0].Store(true)
	if counts, err := insert(30); counts[0] < 4 || counts[0] > 10 || counts[1] != 30 || err != nil {
		t.Errorf("with one failing they got %v, with %v", counts, err)
	}
	failing[1].Store(true)
	_, _ = insert(5)
	failing[0].Store(false)
	testenv.Await(t, "the one that has recovered", func() (bool, string) {
		_, err := insert(1)
		return err == nil, fmt.Sprint(err)
	})
}

func TestHTTPPortIsNamedAsSuch(t *testing.T) {
	if probe := newFixture(t, servers.ClickHouse(t).HTTP).writer.Probe(t.Context())[0]; !strings.Contains(fmt.Sprint(probe.Err), "protocol: http") {
		t.Errorf("got %+v", probe)
	}
}

func TestHTTPInsertObeysItsDeadline(t *testing.T) {
	db := testenv.NewDatabase(t, servers.ClickHouse(t), servers.Name())
	db.Query("CREATE TABLE t (id UInt32) ENGINE = MergeTree ORDER BY id")
	f := newFixtureOn(t, db, cluster.Options{Shards: [][]string{{db.Server.HTTP}}, Protocol: "http", Compression: "none"})
	in := Insert{Plan: f.plan("t"), Exact: true}
	rows := decode.NewRows(in.Plan)
	testenv.Check(t, decodeMessage(rows, `{"id":1}`))
	in.Blocks = []column.Block{rows.Freeze()}
	for _, age := range []time.Duration{2 * cluster.DefaultInsertTimeout, 0} { // as if frozen after the last look
		pending, err := f.shard.servers[0].transport.begin(t.Context(), in, requestSettings{})
		testenv.Check(t, err)
		_, err = pending.send(t.Context(), time.Now().Add(-age))
		if (err != nil) != (age > 0) || ClassOf(err) != Transient {
			t.Errorf("after %v: %v", age, err)
		}
	}
	db.Expect("SELECT count() FROM t", "1")
}

func TestColumnsAreReadOnlyWhenTheirVersionChanges(t *testing.T) {
	f := newFixture(t)
	var names []table.Name
	for i := range 20 {
		names = append(names, table.Name{Database: f.db.Name, Table: fmt.Sprint("t", i)})
		f.db.Query("CREATE TABLE " + names[i].Table + " (id UInt32 DEFAULT 1) ENGINE = Null")
	}
	describeAll := func() []*table.Table {
		tables := make([]*table.Table, len(names))
		var all sync.WaitGroup
		for i, name := range names {
			all.Go(func() { tables[i], _ = f.writer.Describe(t.Context(), name) })
		}
		all.Wait()
		return tables
	}
	before := describeAll()
	f.db.Query("ALTER TABLE t7 MODIFY COLUMN id DEFAULT 2")
	for i, after := range describeAll() {
		if after == nil || (after == before[i]) != (i != 7) {
			t.Errorf("table %d was %v, and is %v", i, before[i], after)
		}
	}
	f.db.Query("SYSTEM FLUSH LOGS")
	f.db.Expect(`SELECT countIf(query LIKE '%groupBitXor%') < 40, countIf(query LIKE '%ORDER BY position%') FROM system.query_log
		WHERE type = 'QueryFinish' AND query LIKE '%FROM system.columns%' || currentDatabase() || '%' AND query NOT LIKE '%query_log%'`, "1\t21")
}

// newReplicatedFixture has a replicated table t. The embedded server has no Keeper, so there
// the table can only be attached, and stays read-only.
func newReplicatedFixture(t *testing.T) (f *fixture, writable bool) {
	f = newFixture(t)
	definition := "(id UInt32) ENGINE = ReplicatedMergeTree('/chsink/" + f.db.Name + "', 'one') ORDER BY id SETTINGS replicated_deduplication_window_seconds = 600"
	if _, err := f.db.Try("CREATE TABLE t " + definition); err == nil {
		return f, true
	}

	f.db.Query("ATTACH TABLE t UUID '" + f.db.Query("SELECT generateUUIDv4()") + "' " + definition)
	return f, false
}

func TestReplicatedTableIsGuarded(t *testing.T) {
	f, _ := newReplicatedFixture(t)

	guard, err := f.shard.Guard(t.Context(), f.plan("t"))
	if err != nil || !guard.Replicated || guard.Window < cluster.LeastWindow || guard.WindowTime != 10*time.Minute || len(guard.Faults) > 0 {
		t.Errorf("got %+v, %v", guard, err)
	}
}

func TestReplicasMustShareADeduplicationLog(t *testing.T) {
	f, _ := newReplicatedFixture(t)
	other := testenv.NewDatabase(t, testenv.OwnClickHouse(t), f.db.Name)
	other.Query("CREATE TABLE t (id UInt32) ENGINE = MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 1000")
	replicated, plain := f.db.Relay.Address(), other.Relay.Address()

	for _, c := range []struct {
		addresses []string
		fault     string
	}{
		{[]string{replicated, replicated}, ""},
		{[]string{replicated, plain}, "share no deduplication log"},
		{[]string{plain, replicated}, "share no deduplication log"},
	} {
		pair := newFixtureOn(t, f.db, cluster.Options{Shards: [][]string{c.addresses}})
		guard, err := pair.shard.Guard(t.Context(), f.plan("t"))
		testenv.Check(t, err)

		if (len(guard.Faults) == 0) != (c.fault == "") || !strings.Contains(fmt.Sprint(guard.Faults), c.fault) {
			t.Errorf("%v: got %v, want %q", c.addresses, guard.Faults, c.fault)
		}
	}
}

func TestReadOnlyReplicaIsATransientFault(t *testing.T) {
	const tableIsReadOnly, notInitialized = 242, 667
	f, writable := newReplicatedFixture(t)
	if writable {
		t.Skip("this server has a Keeper, so its replicas are not read-only")
	}

	_, err := f.insert("t", "a", `{"id":1}`)
	if !slices.Contains([]int{tableIsReadOnly, notInitialized}, codeOf(err)) || ClassOf(err) != Transient {
		t.Errorf("got %v", err)
	}
}

func TestReplicatedTableDeduplicates(t *testing.T) {
	f, writable := newReplicatedFixture(t)
	if !writable {
		t.Skip("this server has no Keeper; name one that has in CHSINK_TEST_CLICKHOUSE")
	}

	for _, repeated := range []bool{false, true} {
		if duplicate, err := f.insert("t", "a", `{"id":1}`); duplicate != repeated || err != nil {
			t.Errorf("duplicate is %v, want %v: %v", duplicate, repeated, err)
		}
	}
	f.db.Expect("SELECT count() FROM t", "1")
}
