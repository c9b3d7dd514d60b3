package pipeline

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/inspect"
)

func TestDeadLettersAreReplayedWithoutAProgressFunction(t *testing.T) {
	f := newFixture(t, "t")
	f.db.Query("CREATE TABLE t (id UInt8) ENGINE = MergeTree ORDER BY ()")
	f.broker.Produce("t", 0, `{"id":300}`, "bad")
	p := f.run("mappings: [{topic: t, table: t, batch: {interval: 50ms}}]")
	f.broker.AwaitNoLag("chsink", "t")
	f.db.Query("ALTER TABLE t MODIFY COLUMN id UInt16")

	result, err := p.ReplayDeadLetters(t.Context(), Selection{}, false, nil)
	testenv.Check(t, err)
	if result.Total != 2 || result.Replayed != 1 || result.Failed != 1 {
		t.Errorf("got %+v", result)
	}
	f.db.Expect("SELECT id FROM t", "300")
}

func TestOneKindIsFetchedAndReplayedInsideARunningPipeline(t *testing.T) {
	f := newFixture(t, "t")
	f.db.Query("CREATE TABLE t (id UInt8) ENGINE = MergeTree ORDER BY () SETTINGS non_replicated_deduplication_window = 10000")
	f.broker.Produce("t", 0, `{"id":300}`, "bad", `{"id":1}`, `{"id":400}`)
	p := f.run("mappings: [{topic: t, table: t, delivery: exactly_once, batch: {interval: 50ms}, dead_letters: {keep: position}}]")
	f.broker.AwaitNoLag("chsink", "t")
	f.db.Query("ALTER TABLE t MODIFY COLUMN id UInt16")

	mappings, within, err := Selection{}.resolve(p.supervisor.current())
	testenv.Check(t, err)
	summary, err := inspect.SummarizeDeadLetters(t.Context(), mappings, within)
	testenv.Check(t, err)
	within.Kind = summary.Groups[0].Kind
	result, err := inspect.ReplayDeadLetters(t.Context(), mappings, within, false, func(inspect.Progress) {})
	testenv.Check(t, err)
	if result.Total != 2 || result.Replayed != 2 {
		t.Errorf("the kind %q gave %+v", within.Kind, result)
	}

	f.broker.Produce("t", 0, `{"id":500}`)
	f.broker.AwaitNoLag("chsink", "t")
	f.db.Expect("SELECT groupArraySorted(9)(id) FROM t", "[1,300,400,500]")
	testenv.Await(t, "the mapping to count only its own work", func() (bool, string) {
		m := p.Status().Mappings[0]
		return m.Messages == 5 && m.Rows == 2 && m.Replays == 0, fmt.Sprintf("%+v", m.Counts)
	})
}

func TestListKeepsItsColumnsInOrderAndItsReasonsWhole(t *testing.T) {
	f := newFixture(t, "t")
	f.db.Query("CREATE TABLE t (id UInt8, name String, CONSTRAINT c CHECK name != '" + strings.Repeat("x", 200) + "' AND id > 0) ENGINE = MergeTree ORDER BY ()")
	f.broker.Produce("t", 0, `{"id":300}`, `{"id":0}`, `{"id":1}`)
	p := f.run("mappings: [{topic: t, table: t, batch: {interval: 50ms}}]")
	f.broker.AwaitNoLag("chsink", "t")

	var out strings.Builder
	testenv.Check(t, p.ListDeadLetters(t.Context(), Selection{}, false, &out))

	// The long reason must not widen the line of the short one.
	want := regexp.MustCompile(`^TIME .* COLUMN  REASON +MESSAGE\n` +
		`.* id +300 is out of range for UInt8 \(0 to 255\)  "{\\"id\\":300}"\n` +
		`.* ClickHouse refuses it: .*x{200}.* \(code 469\)  "{\\"id\\":0}"\n`)
	if !want.MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}

func TestCommandsReadALargeMessageOfAPatternWhole(t *testing.T) {
	f := newFixture(t)
	f.broker.CreateTopics(1, map[string]*string{"max.message.bytes": new("20000000")}, "t")
	f.db.Query("CREATE TABLE t (id UInt8) ENGINE = MergeTree ORDER BY ()")
	f.broker.Produce("t", 0, `{"pad":"`+strings.Repeat("x", 9<<20)+`","id":300}`)
	const mappings = "mappings: [{topic_pattern: t, table: t, batch: {interval: 50ms}, dead_letters: {keep: position}}]"
	f.run(mappings)
	f.broker.AwaitNoLag("chsink", "t")
	f.db.Query("ALTER TABLE t MODIFY COLUMN id UInt16")

	// Like a command's, these pipelines never run, and so subscribe to none of the pattern's topics.
	previewing, err := f.load(mappings)
	testenv.Check(t, err)
	var out strings.Builder
	testenv.Check(t, previewing.Preview(t.Context(), "", nil, &out))
	if !strings.Contains(out.String(), "1 row(s), 0 dead letter(s)") {
		t.Errorf("the preview is:\n%s", &out)
	}

	replaying, err := f.load(mappings)
	testenv.Check(t, err)
	result, err := replaying.ReplayDeadLetters(t.Context(), Selection{}, false, nil)
	testenv.Check(t, err)
	if result.Replayed != 1 {
		t.Errorf("got %+v", result)
	}
	f.db.Expect("SELECT id FROM t", "300")
}
