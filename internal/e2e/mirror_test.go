package e2e_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

var (
	mirrorUpstreams = flag.String("upstreams", "postgres", "the databases that TestMirror copies: postgres, mariadb or both, with a comma")
	mirrorRuns      = flag.Uint64("runs", 1, "the number of runs of TestMirror on each database, with the seeds from -seed on")
	mirrorRounds    = flag.Int("rounds", 3, "the number of rounds in a run of TestMirror; each changes every table and kills a sink")
	mirrorSinks     = flag.Int("sinks", 1, "the number of sinks that share TestMirror's topics")
)

// mirrorTables plans the tables. The names that begin with logged_ have versions from the source's log.
func mirrorTables() []tablePlan {
	return []tablePlan{
		{name: "orders", partitions: 3, altered: true},
		{name: "documents", partitions: 3, large: true},
		{name: "parcels", partitions: 2, large: true, compositeKey: true},
		{name: "drafts", partitions: 1, large: true, altered: true, truncation: truncatedOften},
		{name: "by_state", partitions: 3, altered: true, wholeBefore: true},
		{name: "unclosed", partitions: 3, wholeBefore: true, copied: "state <> 'closed'"},
		{name: "unkeyed", partitions: 1, keyless: true, wholeBefore: true},
		{name: "logged_orders", partitions: 2, altered: true, repartitioned: true},
		{name: "logged_documents", partitions: 3, large: true},
		{name: "logged_drafts", partitions: 1, large: true, truncation: truncatedOften},
		{name: "logged_spread", partitions: 3, truncation: truncatedOnce},
	}
}

// byStateTable is the one table that sink does not create. Updates change its sorting key.
const byStateTable = `CREATE TABLE by_state (
	id Int32, state String, qty Int16, price Decimal(8, 2), label String, note Nullable(String), urgent Nullable(Bool),
	due Date32, seen Nullable(DateTime64(6, 'UTC')), _version UInt64, _deleted UInt8
) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY (state, id)` + windowed

// mirror is a database under a random workload, Debezium, and the sinks that copy its tables.
type mirror struct {
	*rig
	dialect  dialect
	upstream *testserver.Upstream
	debezium *testserver.Debezium
	tables   []*sourceTable
	random   *rand.Rand // for the kills
	config   string
	sinks    []*instance
}

// After any changes, and however often sink is killed, each table equals its source.
// Later changes soon overwrite a wrong value, so several short runs find more than a long one.
func TestMirror(t *testing.T) {
	t.Parallel()
	for name := range strings.SplitSeq(*mirrorUpstreams, ",") {
		for run := range *mirrorRuns {
			seed := *chaosSeed + run
			t.Run(fmt.Sprintf("%s, seed %d", name, seed), func(t *testing.T) { newMirror(t, dialect(name), seed).run() })
		}
	}
}

func (m *mirror) run() {
	m.createTables()
	m.startCopying()

	for round := range *mirrorRounds {
		m.playRound(round)
	}
	m.finishWorkload()
	m.broker.AwaitNoLag(m.name, m.flowingTopics()...)

	m.expectEveryKindOfEvent()
	m.expectKeylessTableToWait()
	m.replayDeadLetters()
	m.applyRefusedTruncation()
	m.expectEqualTables()
}

func newMirror(t *testing.T, d dialect, seed uint64) *mirror {
	m := &mirror{dialect: d, random: rand.New(rand.NewPCG(seed, 0))}
	m.rig = newRigOn(t, servers.ClickHouse(t), servers.Kafka(t).Address)

	switch d {
	case postgres:
		m.upstream = testenv.OwnPostgres(t)
		m.sql("CREATE EXTENSION hstore")
	case mariaDB:
		m.upstream = testenv.OwnMariaDB(t)
	default:
		t.Fatalf("-upstreams has %q, which is neither %s nor %s", d, postgres, mariaDB)
	}

	for i, plan := range mirrorTables() {
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		m.tables = append(m.tables, newSourceTable(plan, d, random))
	}
	return m
}

func asScript(statements []string) string { return strings.Join(statements, ";\n") + ";\n" }

// sql runs statements in the source database.
func (m *mirror) sql(statements ...string) string {
	m.Helper()
	out, err := m.upstream.Run(m.Context(), asScript(statements))
	testenv.Check(m, err)
	return out
}

func (m *mirror) topic(table string) string { return m.name + "." + m.upstream.Schema + "." + table }

// controlTopics hold no rows. Sink reads them all the same.
// The topic that is named by the prefix alone has MariaDB's schema changes.
func (m *mirror) controlTopics() []string {
	return []string{m.name + ".transaction", m.name + ".heartbeat." + m.name, m.name}
}

// flowingTopics are those that sink must read to their ends.
func (m *mirror) flowingTopics() []string {
	topics := append(m.controlTopics(), m.topic("finished"))
	for _, table := range m.tables {
		if !table.keyless {
			topics = append(topics, m.topic(table.name))
		}
	}
	return topics
}

func (m *mirror) createTables() {
	statements := []string{"CREATE TABLE finished (id integer PRIMARY KEY)"}
	for _, table := range m.tables {
		statements = append(statements, table.create()...)
		m.broker.CreateTopics(table.partitions, nil, m.topic(table.name))
	}
	m.sql(statements...)

	m.broker.CreateTopics(1, nil, append(m.controlTopics(), m.topic("finished"))...)
	m.db.Query(byStateTable)
}

// startCopying starts Debezium and the sinks. Batches are small, so that the earlier version of a
// row is sometimes in the same batch and sometimes in the table.
func (m *mirror) startCopying() {
	m.debezium = testenv.OwnDebezium(m, m.upstream, m.brokers, m.name)

	const common = exact + "envelope: debezium, schema: {create: true, add_columns: true, on_conflict: widen}, batch: {rows: 40, interval: 100ms}, "
	m.config = m.configure(
		common+"name: filtered, debezium: {truncate: apply}, filter: 'state != \"closed\"', table: unclosed, topic: "+m.topic("unclosed"),
		common+"name: ddl, table: ddl, topic: "+m.name,
		common+"name: logged, debezium: {truncate: apply, version: source}, table_from_topic: $1, topic_pattern: '"+m.name+`\.\w+\.(logged_\w+)'`,
		common+"name: others, debezium: {truncate: apply}, table_from_topic: $1, topic_pattern: '"+m.name+`\.(?:\w+\.)?(\w+)'`,
	)

	for range *mirrorSinks {
		m.sinks = append(m.sinks, m.startOn(m.config))
	}
}

// playRound changes every table, each in a session of its own, and kills a sink while it copies the
// changes. Some rounds begin with sinks that have caught up, and the others with a backlog.
func (m *mirror) playRound(round int) {
	if round == *mirrorRounds/2 {
		m.addPartitions()
	}
	if m.random.IntN(3) == 0 {
		m.broker.AwaitNoLag(m.name, m.topic("orders"), m.topic("documents"))
	}

	victim := m.random.IntN(len(m.sinks))
	m.arrangeKill(m.sinks[victim])

	var sessions sync.WaitGroup
	failures := make([]error, len(m.tables))
	for i, table := range m.tables {
		script := asScript(table.round(round, *mirrorRounds))
		sessions.Go(func() { _, failures[i] = m.upstream.Run(m.Context(), script) })
	}
	sessions.Wait()
	testenv.Check(m, errors.Join(failures...))

	m.awaitKill(m.sinks[victim])
	m.sinks[victim] = m.startOn(m.config)
}

func (m *mirror) addPartitions() {
	for _, table := range m.tables {
		if !table.repartitioned {
			continue
		}
		responses, err := m.broker.Admin.CreatePartitions(m.Context(), 3, m.topic(table.name))
		testenv.Check(m, err)
		testenv.Check(m, responses.Error())
	}
}

// arrangeKill has a sink killed at a step of one of the next inserts. Half of the kills come a
// little later, to meet what lies between inserts: commits, ALTERs and truncations.
func (m *mirror) arrangeKill(victim *instance) {
	step := testserver.Step(m.random.IntN(3))
	verdict := oneOf(m.random, testserver.Pass, testserver.Cut)
	delay := oneOf(m.random, 0, time.Duration(m.random.IntN(300))*time.Millisecond)

	// A round causes an insert into every table but the keyless one, so this count is reached.
	var remaining atomic.Int64
	remaining.Store(int64(1 + m.random.IntN(len(m.tables)-1)))

	m.db.Relay.OnInsert(func(in testserver.Insert) testserver.Verdict {
		if in.Step != step {
			return testserver.Pass
		}
		left := remaining.Add(-1)
		if left != 0 {
			return testserver.Pass
		}

		if delay > 0 {
			time.AfterFunc(delay, func() { victim.Signal(syscall.SIGKILL) })
			return testserver.Pass
		}
		victim.Stop(syscall.SIGKILL)
		return verdict
	})
}

func (m *mirror) awaitKill(victim *instance) {
	testenv.Await(m, "the insert at which sink is killed", func() (bool, string) {
		testenv.Check(m, m.debezium.Failure())
		return victim.Exited(), "too few inserts"
	})
	m.db.Relay.OnInsert(nil)

	state := victim.Wait()
	if state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		m.Fatalf("sink ended by itself, with %v:\n%s", state, victim.Log())
	}
}

// finishWorkload returns when Kafka has every change. Debezium sends them in order, so when
// the row of the table finished has arrived, it has at least begun to send all others.
func (m *mirror) finishWorkload() {
	var statements []string
	for _, table := range m.tables {
		statements = append(statements, table.finish()...)
	}
	m.sql(append(statements, "INSERT INTO finished VALUES (1)")...)

	testenv.Await(m, "Debezium to send the last change", func() (bool, string) {
		testenv.Check(m, m.debezium.Failure())
		return m.countMessages(m.topic("finished")) > 0, "no message"
	})
	m.debezium.Stop()
}

func (m *mirror) expectEqualTables() {
	rows := 0
	names := []string{"finished"}
	for _, table := range m.tables {
		if !table.keyless {
			names = append(names, table.name)
			rows += m.expectEqual(table)
		}
	}

	// There is no table for the keyless one, nor for a control topic.
	slices.Sort(names)
	m.db.Expect("SHOW TABLES NOT LIKE 'sink_dead_letters%'", strings.Join(names, "\n"))

	m.Logf("%d kills among %d sink(s); %d rows compared", *mirrorRounds, *mirrorSinks, rows)
}
