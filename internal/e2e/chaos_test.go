package e2e_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

var (
	chaosFaults = flag.Int("faults", 0, "the number of faults in a chaos run; by default those of the short run")
	chaosSeed   = flag.Uint64("seed", 1, "the seed of a chaos run's schedule")
	chaosShards = flag.Int("shards", 1, "the number of ClickHouse servers in a chaos run, each a shard")
	chaosNodes  = flag.Bool("nodes", false, "make a chaos run the long one, with several brokers and all of their faults")
)

const positionKeys = "columns: [{name: topic, meta: topic}, {name: part, meta: partition}, {name: pos, meta: offset}]"

// chaosFeed is one kind of broker's part of a run. Each has a file of its own, with its test and its faults.
type chaosFeed interface {
	// addresses gives a new instance its list of brokers, which may lead through its cutter.
	addresses(cutter *testserver.Cutter) string
	// startLoad produces the messages from firstID on, until stop gives their number. The broker then has each just once.
	startLoad(firstID int) (stop func() int)
	// awaitNoLag waits until every mapping has confirmed all messages.
	awaitNoLag()
}

// chaosTopic is what the shared part of a run must know about the topic.
type chaosTopic struct {
	// partitionType is that of a column for a partition's name.
	partitionType string
	// keys go into both mappings of the topic, and otherMappings into each instance.
	keys          string
	otherMappings []string
	// hasGaps says that a partition's range also has offsets that are not its own.
	hasGaps bool
	// lightPartitions is the number of partitions under the light load, and 0 under any other.
	lightPartitions int
}

// chaos is several instances under load. Each has a relay of its own, so that a
// fault can hit it at a chosen step of an insert.
//
// One topic feeds a table with position columns, and in another group a table with a view.
type chaos struct {
	*rig
	feed   chaosFeed
	topic  chaosTopic
	random *rand.Rand
	shards []*testenv.Database
	target int // the shard of the current fault
	tables []chaosTable

	instances []*relayed
	// veteran, in a long run, is an instance that is never ended, so that one process lives through all faults of the brokers.
	veteran *relayed

	hasKilledClickHouse bool
	// hits counts the strikes that came at a step of an insert, and misses those that found none.
	hits, misses int
	// longestWaits are those for rows from every partition, by the fault before them.
	longestWaits map[string]time.Duration
	// These are of the instances that have ended. The replays are by mapping.
	counts   status.Counts
	replays  map[string]int64
	overlaps int
}

type relayed struct {
	*instance
	relays []*testserver.Relay // to each shard
	cutter *testserver.Cutter  // to the brokers
}

func newChaos(r *rig) *chaos {
	r.dir = r.ArtifactDir() // go test -artifacts keeps the logs
	c := &chaos{
		rig: r, random: rand.New(rand.NewPCG(*chaosSeed, 0)), shards: []*testenv.Database{r.db},
		longestWaits: map[string]time.Duration{}, replays: map[string]int64{},
	}
	for len(c.shards) < *chaosShards {
		c.shards = append(c.shards, testenv.NewDatabase(r.T, testenv.OwnClickHouse(r.T), c.name))
	}
	return c
}

// groups are those of the two mappings.
func (c *chaos) groups() []string { return []string{c.groupOf("t"), c.groupOf("viewed")} }

func (c *chaos) groupOf(mapping string) string {
	if mapping == "t" {
		return c.name
	}
	return c.name + "_" + mapping
}

// begin makes the tables and starts two instances. The topic exists.
func (c *chaos) begin(feed chaosFeed, topic chaosTopic) {
	c.feed = feed
	c.topic = topic
	c.createTable(chaosTable{"t", "t", alwaysExact}, ", size UInt8"+c.positionColumns())
	c.createTable(chaosTable{"viewed", "viewed", exactUntilClickHouseIsKilled}, "")
	c.createTable(chaosTable{"copy", "viewed", exactUntilClickHouseIsKilled}, "")
	c.onEveryShard("CREATE MATERIALIZED VIEW v TO copy AS SELECT * FROM viewed")

	c.add()
	c.add()
	if *chaosNodes {
		c.veteran = c.instances[0]
	}
}

func (c *chaos) positionColumns() string {
	return ", topic String, part " + c.topic.partitionType + ", pos UInt64"
}

// play strikes n times, or with each kind of fault once if n is 0. The first half of the run spares
// ClickHouse, so that the view's table is reconciled exactly before it may get repeats.
func (c *chaos) play(brokerFaults []namedFault, n int) {
	c.Helper()
	faults := append(c.instanceFaults(), brokerFaults...)
	clickHouseKill := namedFault{"kill -9 of ClickHouse", 6, c.killClickHouse}

	var total int
	if n > 0 {
		total = c.run(0, c.schedule(faults, n/2))
		total = c.run(total, c.schedule(append(faults, clickHouseKill), n-n/2))
	} else {
		n = len(faults) + 1
		total = c.run(0, c.schedule(faults, len(faults)))
		total = c.run(total, []namedFault{clickHouseKill})
	}
	c.expectAudits(total)

	for _, i := range c.instances {
		c.collect(i)
	}
	c.Logf("%d shard(s), seed %d: %d faults, %d messages; at least %d replays, %d retries, %d messages repaired, %d rows sent again as possible duplicates, "+
		"%d inserts beside another",
		len(c.shards), *chaosSeed, n, total, c.counts.Replays, c.counts.Retries, c.counts.Repaired, c.counts.PossibleDuplicates, c.overlaps)
	c.Logf("%d strikes came during an insert and %d found none; replays by mapping: %v", c.hits, c.misses, c.replays)
	if len(c.longestWaits) > 0 {
		c.Logf("the longest waits for rows from every partition: %v", c.longestWaits)
	}
	if *chaosNodes && c.replays["t"]+c.replays["viewed"] == 0 {
		c.Error("no batch was replayed, so no fault has struck while one was open")
	}
}

// schedule draws n faults, with every kind among them if there is room.
func (c *chaos) schedule(faults []namedFault, n int) []namedFault {
	var weighted []namedFault
	for _, f := range faults {
		weighted = append(weighted, slices.Repeat([]namedFault{f}, f.weight)...)
	}

	schedule := slices.Clone(faults)
	for len(schedule) < n {
		schedule = append(schedule, weighted[c.random.IntN(len(weighted))])
	}
	schedule = schedule[:n]
	c.random.Shuffle(n, func(i, j int) { schedule[i], schedule[j] = schedule[j], schedule[i] })
	return schedule
}

// run strikes under load, reconciles the tables, and returns the next id.
func (c *chaos) run(firstID int, schedule []namedFault) int {
	c.Helper()
	stop := c.feed.startLoad(firstID)
	last := "the start"
	if c.topic.lightPartitions > 0 {
		c.awaitEveryPartition(last)
	}

	tally := map[string]int{}
	for _, f := range schedule {
		// One fault in three comes on top of the last one's recovery.
		switch turn := c.random.IntN(3); {
		case turn == 2 && c.topic.lightPartitions > 0:
			c.awaitEveryPartition(last)
		case turn > 0:
			c.awaitProgress()
		}

		c.Logf("%s: %s", time.Now().Format("15:04:05.000"), f.name)
		f.strike()
		tally[f.name]++
		last = f.name
	}
	c.Logf("faults: %v", tally)

	total := firstID + stop()
	c.reconcile(total)
	return total
}

func (c *chaos) awaitProgress() {
	c.Helper()
	query := fmt.Sprintf("SELECT (SELECT count() FROM %s) AS a, (SELECT count() FROM %s) AS b", c.everywhere("t"), c.everywhere("viewed"))
	var plain, viewed int
	_, err := fmt.Sscan(c.db.Query(query), &plain, &viewed)
	testenv.Check(c, err)
	c.db.Await(fmt.Sprintf("SELECT a > %d AND b > %d FROM (%s)", plain, viewed, query), "1")
}

// add starts an instance. Every other one is far from ClickHouse, so that it sends several batches
// side by side while it catches up. Much smaller ones would not let it catch up at all.
func (c *chaos) add() {
	isFar := c.starts%2 == 0
	rows := 100 << c.random.IntN(8)
	if isFar {
		rows = 1000
	}
	if c.topic.lightPartitions > 0 {
		rows /= 5
	}

	keys := fmt.Sprintf("%s%sbatch: {rows: %d, interval: 100ms}, ", exact, c.topic.keys, rows)
	mappings := []string{
		c.mapping(keys + "name: t, shard_by: id, schema: {on_conflict: widen}, " + positionKeys),
		keys + fmt.Sprintf("name: viewed, table: viewed, topic: %s, group: %[1]s_viewed", c.name),
	}
	c.instances = append(c.instances, c.startRelayed(isFar, append(mappings, c.topic.otherMappings...)...))
}

func (c *chaos) startRelayed(isFar bool, mappings ...string) *relayed {
	i := &relayed{cutter: testserver.NewCutter()}
	c.Cleanup(i.cutter.Close)
	c.brokers = c.feed.addresses(i.cutter)

	c.destination = "shards: ["
	for _, db := range c.shards {
		relay, err := testserver.StartRelay(db.Server.Native)
		testenv.Check(c, err)
		c.Cleanup(relay.Close)
		i.relays = append(i.relays, relay)

		address := relay.Address()
		if isFar {
			address = c.lateFront(address, 20*time.Millisecond)
		}
		c.destination += fmt.Sprintf("[%q], ", address)
	}
	c.destination += "]"

	i.instance = c.startWith(mappings...)
	return i
}

func (c *chaos) frontOf(cutter *testserver.Cutter, address string) string {
	c.Helper()
	front, err := cutter.Front(address)
	testenv.Check(c, err)
	return front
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
		c.counts.Add(m.Counts)
		c.replays[m.Name] += m.Replays
	}
	c.overlaps += i.relays[0].Overlaps()
}

func (c *chaos) remove(i *relayed) {
	c.instances = slices.DeleteFunc(c.instances, func(other *relayed) bool { return other == i })
}
