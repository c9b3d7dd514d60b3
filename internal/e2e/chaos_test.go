package e2e_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"chsink/internal/audit"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

var (
	chaosFaults = flag.Int("faults", 16, "the number of faults in TestChaos")
	chaosSeed   = flag.Uint64("seed", 1, "the seed of TestChaos's schedule")
	chaosShards = flag.Int("shards", 1, "the number of ClickHouse servers in TestChaos, each a shard")
	chaosNodes  = flag.Bool("nodes", false, "run TestChaos on three Kafka brokers, with their faults")
)

const chaosPartitions = 8

// chaos is several instances under load. Each has a relay of its own, so that a
// fault can hit it at a chosen step of an insert.
type chaos struct {
	*rig
	random    *rand.Rand
	kafkas    []*testserver.Kafka
	shards    []*testenv.Database
	target    int // the shard of the current fault
	instances []*relayed
	// These are of the instances that have ended.
	counts   status.Counts
	overlaps int

	// These are nil on a single broker. The veteran is an instance that is never ended,
	// so that one process lives through all faults of the brokers.
	nodes   *nodesRig
	veteran *relayed
}

func newChaos(t *testing.T) *chaos {
	c := &chaos{random: rand.New(rand.NewPCG(*chaosSeed, 0))}
	if !*chaosNodes {
		c.kafkas = append(c.kafkas, testenv.OwnKafka(t, testserver.KafkaOptions{}))
		c.rig = newRigOn(t, testenv.OwnClickHouse(t), c.kafkas[0].Address)
		return c
	}

	cluster := testenv.OwnKafkaCluster(t, testserver.KafkaOptions{})
	for _, node := range cluster.Nodes {
		c.kafkas = append(c.kafkas, node.Kafka)
	}
	c.nodes = newNodesRig(t, testenv.OwnClickHouse(t), cluster)
	c.rig = c.nodes.rig
	c.nodes.groups = append(c.nodes.groups, c.name+"_viewed")
	return c
}

type relayed struct {
	*instance
	relays []*testserver.Relay // to each shard
}

// In every 1,000 messages, one is refused by the decoder and one by the server. The size soon needs a wider column.
func chaosMessage(id int) string {
	switch id % 1000 {
	case 333:
		return fmt.Sprintf(`{"id":%d,"qty":"many"}`, id)
	case 777:
		return fmt.Sprintf(`{"id":%d,"qty":150}`, id)
	}
	return fmt.Sprintf(`{"id":%d,"size":%[1]d,"qty":%d%s}`, id, id%100, []string{"", `,"tier":"gold"`}[id%2])
}

// One topic feeds a table with position columns, and in another group a table with
// a view. The first half of the run spares ClickHouse, so that the view's table is
// reconciled exactly before it may get repeats.
func TestChaos(t *testing.T) {
	t.Parallel()
	c := newChaos(t)
	const columns, engine = "(id UInt32, qty UInt8, tier String DEFAULT 'basic', CONSTRAINT small CHECK qty < 100", ") ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id" + windowed
	c.broker.CreateTopics(chaosPartitions, nil, c.name)
	for c.shards = []*testenv.Database{c.db}; len(c.shards) < *chaosShards; {
		c.shards = append(c.shards, testenv.NewDatabase(t, testenv.OwnClickHouse(t), c.name))
	}
	for _, db := range c.shards {
		db.Query("CREATE TABLE t " + columns + ", size UInt8, topic String, part UInt32, pos UInt64" + engine)
		db.Query("CREATE TABLE viewed " + columns + engine)
		db.Query("CREATE TABLE copy " + columns + engine)
		db.Query("CREATE MATERIALIZED VIEW v TO copy AS SELECT * FROM viewed")
	}
	c.add()
	c.add()

	faults := []namedFault{
		{"kill -9", 4, c.kill}, {"SIGSTOP", 3, c.freeze}, {"scaling", 3, c.scale}, {"lost acknowledgement", 3, c.loseAcknowledgement},
		{"cut connections", 2, c.cut}, {"broker restart", 1, c.restartBroker},
	}
	if c.nodes != nil {
		c.veteran = c.instances[0]
		faults = append(faults, c.nodeFaults()...)
		defer c.nodes.logDelays()
	}

	total := c.run(0, faults, *chaosFaults/2)
	c.reconcile(total, "t", "viewed", "copy")
	total = c.run(total, append(faults, namedFault{"kill -9 of ClickHouse", 6, c.killClickHouse}), *chaosFaults-*chaosFaults/2)
	c.reconcile(total, "t")
	c.expectAudits(total)
	for _, i := range c.instances {
		c.collect(i)
	}
	t.Logf("%d shard(s), seed %d: %d faults, %d messages; at least %d replays, %d retries, %d messages repaired, %d rows sent again as possible duplicates, "+
		"%d inserts beside another",
		len(c.shards), *chaosSeed, *chaosFaults, total, c.counts.Replays, c.counts.Retries, c.counts.Repaired, c.counts.PossibleDuplicates, c.overlaps)
	if c.nodes != nil && c.overlaps == 0 {
		t.Error("no instance has had several inserts under way")
	}
}

type namedFault struct {
	name   string
	weight int
	strike func()
}

// run strikes n times, with every kind among the first, and returns the next id.
func (c *chaos) run(firstID int, faults []namedFault, n int) int {
	stop := c.startLoad(func(id int) string { return chaosMessage(firstID + id) })
	schedule := slices.Clone(faults)
	var weighted []namedFault
	for _, f := range faults {
		weighted = append(weighted, slices.Repeat([]namedFault{f}, f.weight)...)
	}
	for len(schedule) < n {
		schedule = append(schedule, weighted[c.random.IntN(len(weighted))])
	}
	schedule = schedule[:n]
	c.random.Shuffle(n, func(i, j int) { schedule[i], schedule[j] = schedule[j], schedule[i] })
	tally := map[string]int{}
	for _, f := range schedule {
		// One fault in three comes on top of the last one's recovery.
		if c.random.IntN(3) > 0 {
			c.awaitProgress()
		}
		f.strike()
		tally[f.name]++
	}
	c.Logf("faults: %v", tally)
	return firstID + stop()
}

func (c *chaos) startLoad(message func(id int) string) (stop func() int) {
	if c.nodes != nil {
		return c.nodes.loadAll(message)
	}
	return c.load(chaosPartitions, message)
}

func (c *chaos) awaitProgress() {
	c.Helper()
	query := fmt.Sprintf("SELECT (SELECT count() FROM %s) AS a, (SELECT count() FROM %s) AS b", c.everywhere("t"), c.everywhere("viewed"))
	var plain, viewed int
	_, err := fmt.Sscan(c.db.Query(query), &plain, &viewed)
	testenv.Check(c, err)
	c.db.Await(fmt.Sprintf("SELECT a > %d AND b > %d FROM (%s)", plain, viewed, query), "1")
}

// everywhere is a table on all shards.
func (c *chaos) everywhere(table string) string {
	parts := []string{"SELECT * FROM " + table}
	for _, db := range c.shards[1:] {
		parts = append(parts, fmt.Sprintf("SELECT * FROM remote('%s', %s.%s)", db.Relay.Address(), c.name, table))
	}
	return "(" + strings.Join(parts, " UNION ALL ") + ")"
}

// add starts an instance. Every other one is far from ClickHouse, so that it sends several batches
// side by side while it catches up. Much smaller ones would not let it catch up at all.
func (c *chaos) add() {
	isFar := c.starts%2 == 0
	rows := 100 << c.random.IntN(8)
	if isFar {
		rows = 1000
	}

	var relays []*testserver.Relay
	c.destination = "shards: ["
	for _, db := range c.shards {
		relay, err := testserver.StartRelay(db.Server.Native)
		testenv.Check(c, err)
		c.Cleanup(relay.Close)
		relays = append(relays, relay)

		address := relay.Address()
		if isFar {
			address = c.lateFront(address, 20*time.Millisecond)
		}
		c.destination += fmt.Sprintf("[%q], ", address)
	}
	c.destination += "]"
	batch := fmt.Sprintf("%sbatch: {rows: %d, interval: 100ms}, ", exact, rows)
	c.instances = append(c.instances, &relayed{c.startWith(
		c.mapping(batch+"name: t, shard_by: id, schema: {on_conflict: widen}, columns: [{name: topic, meta: topic}, {name: part, meta: partition}, {name: pos, meta: offset}]"),
		batch+fmt.Sprintf("name: viewed, table: viewed, topic: %s, group: %[1]s_viewed", c.name),
	), relays})
}

func (c *chaos) pick() *relayed { return c.instances[c.random.IntN(len(c.instances))] }

// mortals are the instances that may be ended.
func (c *chaos) mortals() []*relayed {
	return slices.DeleteFunc(slices.Clone(c.instances), func(i *relayed) bool { return i == c.veteran })
}

func (c *chaos) pickMortal() *relayed {
	mortals := c.mortals()
	return mortals[c.random.IntN(len(mortals))]
}

func (c *chaos) collect(i *relayed) {
	status, err := i.Status(c.Context())
	testenv.Check(c, err)
	for _, m := range status.Mappings {
		c.counts.Replays += m.Replays
		c.counts.Retries += m.Retries
		c.counts.Repaired += m.Repaired
		c.counts.PossibleDuplicates += m.PossibleDuplicates
	}
	c.overlaps += i.relays[0].Overlaps()
}

func (c *chaos) remove(i *relayed) {
	c.instances = slices.DeleteFunc(c.instances, func(other *relayed) bool { return other == i })
}

// during strikes when the instance's next insert on a random shard reaches a step, or, if it has
// none within two seconds, wherever it is then.
func (c *chaos) during(i *relayed, step testserver.Step, verdict testserver.Verdict, strike func()) {
	var once sync.Once
	struck := make(chan struct{})
	c.target = c.random.IntN(len(c.shards))
	i.relays[c.target].OnInsert(func(in testserver.Insert) (v testserver.Verdict) {
		if in.Step == step {
			once.Do(func() { strike(); v = verdict; close(struck) })
		}
		return v
	})
	select {
	case <-struck:
	case <-time.After(2 * time.Second):
		once.Do(strike)
	}
	i.relays[c.target].OnInsert(nil)
}

func (c *chaos) anyStep() testserver.Step { return testserver.Step(c.random.IntN(3)) }

func (c *chaos) kill() {
	i := c.pickMortal()
	c.collect(i)
	c.during(i, c.anyStep(), c.random.IntN(2) == 0, func() { i.Stop(syscall.SIGKILL) })
	c.remove(i)
	c.add()
}

// freeze lasts up to twice the session timeout, so some owners are replaced and some not.
func (c *chaos) freeze() {
	i := c.pick()
	c.during(i, c.anyStep(), testserver.Pass, func() { i.Signal(syscall.SIGSTOP) })
	time.Sleep(time.Duration(500+c.random.IntN(5500)) * time.Millisecond)
	i.Signal(syscall.SIGCONT)
}

func (c *chaos) scale() {
	if grow := c.random.IntN(2) == 0; len(c.mortals()) == 1 || grow && len(c.instances) < 4 {
		c.add()
		return
	}
	i := c.pickMortal()
	c.collect(i)
	i.terminate()
	c.remove(i)
}

func (c *chaos) loseAcknowledgement() {
	for _, i := range c.instances {
		c.during(i, testserver.BeforeAck, testserver.Cut, func() {})
	}
}

func (c *chaos) cut() {
	i := c.pick()
	c.during(i, c.anyStep(), testserver.Pass, func() { i.relays[c.target].CutAll() })
}

// restartBroker starts the broker again at once, whether or not the others have missed it.
func (c *chaos) restartBroker() {
	kafka := c.kafkas[0]
	if c.nodes != nil {
		kafka = c.kafkas[c.random.IntN(len(c.kafkas))]
	}
	signal := []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}[c.random.IntN(2)]
	c.during(c.pick(), c.anyStep(), testserver.Pass, func() { kafka.Process.Signal(signal) })
	kafka.Process.Wait()
	testenv.Check(c, kafka.Start(c.Context()))

	if c.nodes != nil {
		c.nodes.cluster.AwaitInSync(c.name)
		c.nodes.cluster.SpreadLeaders(c.name)
	}
}

// killClickHouse aims at the few milliseconds in which the server writes a block.
func (c *chaos) killClickHouse() {
	delay := time.Duration(c.random.IntN(8000)) * time.Microsecond
	c.during(c.pick(), testserver.BeforeData, testserver.Pass, func() {
		process := c.shards[c.target].Server.Process
		time.AfterFunc(delay, func() { process.Signal(syscall.SIGKILL) })
	})
	server := c.shards[c.target].Server
	server.Process.Wait()
	testenv.Check(c, server.Start(c.Context()))
}

// reconcile expects every message as a right row or a dead letter, and in the exact
// tables only once.
func (c *chaos) reconcile(total int, exactTables ...string) {
	c.Helper()
	c.broker.AwaitNoLag(c.name, c.name)
	c.broker.AwaitNoLag(c.name+"_viewed", c.name)
	for table, mapping := range map[string]string{"t": "t", "viewed": "viewed", "copy": "viewed"} {
		var missing, twice, wrong int
		_, err := fmt.Sscan(c.db.Query(fmt.Sprintf(`SELECT %d - uniqExact(id), count() - uniqExact(id), countIf(NOT right OR id >= %[1]d) FROM (
			SELECT id, id %% 1000 NOT IN (333, 777) AND qty = id %% 100 AND tier = ['basic', 'gold'][id %% 2 + 1] AS right FROM %s
			UNION ALL SELECT toUInt32(JSONExtractUInt(value, 'id')) AS id, id %% 1000 IN (333, 777) FROM sink_dead_letters FINAL WHERE mapping = '%s')`,
			total, c.everywhere(table), mapping)), &missing, &twice, &wrong)
		testenv.Check(c, err)
		c.Logf("table %s after %d messages: %d missing, %d twice, %d wrong", table, total, missing, twice, wrong)
		if missing != 0 || wrong != 0 || twice != 0 && slices.Contains(exactTables, table) {
			c.Fail()
		}
	}
}

// expectAudits wants a clean audit of the table with position columns, and one that fails for each row that is then removed or doubled.
func (c *chaos) expectAudits(total int) {
	c.Helper()
	file := c.instances[0].file
	clean := c.audit(0, file, "--mapping", "t")
	c.Logf("sink audit: %s", clean.Summary)
	if !clean.JudgedAll || clean.Rows+clean.DeadLetters != int64(total) || clean.Offsets != int64(total) {
		c.Errorf("the audit of %d messages gives %+v", total, clean)
	}

	onEveryShard := func(sql string) {
		for _, db := range c.shards {
			db.Query(sql)
		}
	}
	onEveryShard("DELETE FROM t WHERE id = 20")
	c.expectTotals(c.audit(1, file, "--mapping", "t"), audit.Totals{Rows: clean.Rows - 1, DeadLetters: clean.DeadLetters, Missing: 1})
	c.expectTotals(c.audit(0, file, "--mapping", "t", "--repair"), audit.Totals{Rows: clean.Rows, DeadLetters: clean.DeadLetters, Repaired: 1})
	onEveryShard(doubling("t", "id = 21"))
	c.expectTotals(c.audit(1, file, "--mapping", "t"), audit.Totals{Rows: clean.Rows - 1, DeadLetters: clean.DeadLetters, Repeated: 1})
}
