package e2e_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

const longSleeps = "settings: [{name: function_sleep_max_microseconds_per_block, value: 0}], "

// createSlowView has each row of t take so long on its way to the table slow.
func (r *rig) createSlowView(perRow time.Duration) {
	r.Helper()
	r.db.Query("CREATE TABLE slow " + idTable + windowed)
	r.db.Query(fmt.Sprintf("CREATE MATERIALIZED VIEW v TO slow AS SELECT id FROM t WHERE sleepEachRow(%v) = 0", perRow.Seconds()))
}

func TestBacklogBehindASlowViewDrainsUnaided(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable+windowed)
	r.createSlowView(700 * time.Microsecond)
	r.produce(2, 0, 16_000, plain) // which would take 11 s in one batch

	sink := r.start(exact + longSleeps + "insert_timeout: 10s, batch: {interval: 1s}")
	r.expectOnce(16_000, "slow")
	if log := sink.Log(); strings.Contains(log, "insert_timeout") {
		t.Errorf("an insert has run out of time:\n%s", log)
	}
}

func TestLongerInsertTimeoutClosesABatchThatItsIntentHasPinned(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.createSlowView(1500 * time.Millisecond)
	r.produce(1, 0, 2, plain)

	sink := r.start(exact + longSleeps + "insert_timeout: 2s")
	sink.await("the remedy", func(m status.Mapping) bool { return strings.Contains(m.Reason, "raise the mapping's insert_timeout") })
	sink.reload(r.mapping(exact + longSleeps + "insert_timeout: 30s"))
	r.expectOnce(2, "slow")
}

func TestEachRowThatACheckRefusesGetsItsOwnReason(t *testing.T) {
	const messages = 20_000
	r := newRig(t)
	r.create(4, "(id UInt32, CONSTRAINT c CHECK id % 10 != 7) ENGINE = MergeTree ORDER BY id"+windowed)
	r.produce(4, 0, messages, plain)

	sink := r.start(exact + "batch: {interval: 1s}")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), uniqExact(id) FROM t", "18000\t18000")
	r.db.Expect("SELECT count(), countIf(reason LIKE concat('%id = ', toString(JSONExtractInt(value, 'id')), ' %') AND value LIKE '%7}') FROM sink_dead_letters FINAL",
		"2000\t2000")
	r.expectText(sink.Log(), "looking for them")
}

func TestRowsOnWhichAnExpressionThrowsAreFoundByTheirValue(t *testing.T) {
	const messages = 20_000
	r := newRig(t)
	r.create(4, "(id UInt32, s String, n UInt32 MATERIALIZED toUInt32(s)) ENGINE = MergeTree ORDER BY id"+windowed)
	r.produce(4, 0, messages, func(id int) string {
		if id%10 == 7 {
			return fmt.Sprintf(`{"id":%d,"s":"none%d"}`, id, id%3)
		}
		return fmt.Sprintf(`{"id":%d,"s":"%[1]d"}`, id)
	})

	r.start(exact + "batch: {interval: 1s}")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), uniqExact(n) FROM t", "18000\t18000")
	r.db.Expect("SELECT count(), countIf(position(reason, JSONExtractString(value, 's')) > 0) FROM sink_dead_letters FINAL", "2000\t2000")
}

// newFarRig has ClickHouse's replies come late, and a backlog of many small batches.
func newFarRig(t *testing.T, settings string) (r *rig, messages int) {
	const partitions = 8
	r = newRig(t)
	r.create(partitions, idTable+windowed+settings)
	r.destination = fmt.Sprintf("addresses: [%q]", r.lateFront(r.db.Relay.Address(), 50*time.Millisecond))
	r.produce(partitions, 0, 4800, plain)
	return r, 4800
}

func TestFarServerGetsSeveralInsertsAtOnceAndEachPartitionInOrder(t *testing.T) {
	r, messages := newFarRig(t, "")
	r.db.Query("SYSTEM STOP MERGES t")
	r.start(exact + "batch: {rows: 100}")
	r.expectOnce(messages)

	if r.db.Relay.Overlaps() == 0 {
		t.Error("the inserts went one at a time")
	}
	r.db.Expect("SELECT min(ids = arraySort(ids)) FROM (SELECT arrayMap(pair -> pair.2, arraySort(groupArray((toUInt32(splitByChar('_', _part)[2]), id)))) AS ids "+
		"FROM t GROUP BY id % 8)", "1")
}

func TestFarServerThatDelaysInsertsGetsOneAtATime(t *testing.T) {
	r, messages := newFarRig(t, ", parts_to_delay_insert = 1, min_delay_to_insert_ms = 1")
	r.db.Query("SYSTEM STOP MERGES t")
	r.db.Query(fmt.Sprintf("INSERT INTO t VALUES (%d)", messages)) // so that the first insert is delayed too
	r.start(exact + "batch: {rows: 100}")
	r.expectOnce(messages + 1)

	if overlaps := r.db.Relay.Overlaps(); overlaps > 0 {
		t.Errorf("%d inserts began beside another", overlaps)
	}
}

// expectHeapWithin compares a limit with the largest that the heap has ever been. Resident memory
// would count the race detector's too.
func (i *instance) expectHeapWithin(limit int) {
	i.rig.Helper()
	match := regexp.MustCompile(`\ngo_memstats_heap_sys_bytes (\S+)`).FindStringSubmatch(i.metrics())
	peak, err := strconv.ParseFloat(match[1], 64)
	testenv.Check(i.rig, err)
	if int(peak) > limit {
		i.rig.Errorf("the heap has reached %d MiB", int(peak)>>20)
	}
}

const (
	smallLimit     = 96 << 20
	smallLimitKeys = "memory_limit: 96MiB\nhandlers: 32"
)

// produceLarge sends messages with a field of 100 kB, in Kafka batches of the usual size.
func (r *rig) produceLarge(partitions, messages int) {
	r.Helper()
	r.broker = testenv.NewBroker(r.T, r.broker.Address, kgo.ProducerBatchMaxBytes(1<<20))
	r.produce(partitions, 0, messages, func(id int) string { return fmt.Sprintf(`{"id":%d,"s":"%s"}`, id, strings.Repeat("x", 100_000)) })
}

func TestWideRowsOfSmallMessagesStayWithinTheMemoryLimit(t *testing.T) {
	r := newRig(t)
	r.create(4, "(id UInt32, "+wideColumns(100)+") ENGINE = Null")
	r.produce(4, 0, 16_000, plain) // 400 MB of rows
	r.top = smallLimitKeys

	sink := r.start("batch: {bytes: 8MiB, interval: 100ms}")
	sink.await("all rows", func(m status.Mapping) bool { return m.Rows == 16_000 })
	sink.expectHeapWithin(smallLimit)
}

func wideColumns(n int) string {
	columns := make([]string, n)
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d FixedString(256)", i)
	}
	return strings.Join(columns, ", ")
}

func TestColumnAddedForALargeFieldStaysWithinTheMemoryLimit(t *testing.T) {
	r := newRig(t)
	r.create(4, idTable+windowed)
	r.produceLarge(4, 1500)
	r.top = smallLimitKeys

	alter := sync.OnceFunc(func() { r.db.Query("ALTER TABLE t ADD COLUMN s String") })
	r.onInsert(testserver.BeforeOpen, func() testserver.Verdict {
		alter()
		return testserver.Pass
	})
	sink := r.start(exact + "batch: {bytes: 8MiB, interval: 5s}")
	r.expectOnce(1500)
	r.db.Expect("SELECT min(length(s)) FROM t", "100000")
	sink.expectHeapWithin(smallLimit)
}

func TestLargeMessagesThatTheServerRefusesStayWithinTheMemoryLimit(t *testing.T) {
	r := newRig(t)
	r.create(4, "(id UInt32, CONSTRAINT c CHECK id > 1000) ENGINE = MergeTree ORDER BY id"+windowed)
	r.produceLarge(4, 1000)
	r.top = smallLimitKeys

	sink := r.start(exact + "batch: {interval: 5s}")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), min(length(value)) > 100000 FROM sink_dead_letters FINAL", "1000\t1")
	sink.expectHeapWithin(smallLimit)
}
