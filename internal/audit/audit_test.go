package audit

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"chsink/internal/census"
	"chsink/source"
)

// messageOf returns a message whose items have these ids, and the rows that it gives on two shards.
func messageOf(ids ...int) (value []byte, rows []row) {
	var items []string
	for index, id := range ids {
		items = append(items, fmt.Sprintf(`{"id":%d}`, id))
		if id >= 0 {
			rows = append(rows, row{shard: id % 2, index: index})
		}
	}
	return []byte(`{"items":[` + strings.Join(items, ",") + `]}`), rows
}

// plainWorld has one row for each message. stored says how often the table has it.
func plainWorld(end int64, stored func(offset int64) int) *world {
	value, rows := messageOf(2)
	copies := slices.Repeat(rows, 9)

	w := newWorld(1, 0, end)
	w.message = func(int, int64) ([]byte, bool) { return value, true }
	w.rows = func(_ int, offset int64) []row { return copies[:stored(offset)] }
	return w
}

type place struct {
	partition int
	offset    int64
}

// randomWorld has every kind of offset, and knows what an audit must find.
type randomWorld struct {
	*world
	random  *rand.Rand
	values  map[place][]byte
	stored  map[place][]row
	letters map[place]bool

	want   Totals
	faulty map[Verdict][]place
}

func newRandomWorld(seed uint64) *randomWorld {
	random := rand.New(rand.NewPCG(seed, 0))
	start := random.Int64N(3) * 5000
	w := &randomWorld{
		world: newWorld(1+random.IntN(3), start, start+1+random.Int64N(10_000)), random: random,
		values: map[place][]byte{}, stored: map[place][]row{}, letters: map[place]bool{}, faulty: map[Verdict][]place{},
	}
	if seed%2 == 0 {
		w.traits.Index = -1
	}
	if seed%3 == 0 {
		w.memoryLimit = 1 // so that each page is recounted by itself
	}

	w.message = func(partition int, offset int64) ([]byte, bool) {
		value, exists := w.values[place{partition, offset}]
		return value, exists
	}
	w.rows = func(partition int, offset int64) []row { return w.stored[place{partition, offset}] }
	w.isLetter = func(partition int, offset int64) bool { return w.letters[place{partition, offset}] }

	oneFaultIn := []int{50, 3000, 1 << 30}[random.IntN(3)]
	for partition := range w.partitions {
		for offset := w.start; offset < w.end; offset++ {
			w.fill(place{partition, offset}, random.IntN(oneFaultIn) == 0)
		}
	}
	return w
}

func (w *randomWorld) fill(at place, isFaulty bool) {
	ids := make([]int, w.random.IntN(5))
	for i := range ids {
		ids[i] = w.random.IntN(10) - 2
	}
	value, rows := messageOf(ids...)

	switch kind := w.random.IntN(20); {
	case kind == 0:
		w.want.NoMessage++
	case kind == 1:
		w.values[at] = nil
		w.want.Tombstones++
	case kind == 2 && isFaulty:
		w.values[at] = []byte("{")
		w.note(Missing, at)
	case kind == 2:
		w.values[at], w.letters[at] = []byte("{"), true
		w.want.DeadLetters++
	case kind == 3: // only the server has refused it
		w.values[at], w.letters[at] = value, true
		w.want.DeadLetters++
	case len(rows) == 0:
		w.values[at] = value
		w.want.Filtered++
	case isFaulty:
		w.values[at], w.stored[at] = value, w.damage(at, rows)
	default:
		w.values[at], w.stored[at] = value, rows
		w.want.Rows++
	}
}

func (w *randomWorld) damage(at place, rows []row) []row {
	one := w.random.IntN(len(rows))
	switch kind := w.random.IntN(5); {
	case kind == 0:
		w.note(Missing, at)
		return nil
	case kind == 1:
		w.note(Missing, at)
		return slices.Delete(rows, one, one+1)
	case kind == 2:
		w.note(Repeated, at)
		return append(rows, row{shard: 1 - rows[one].shard, index: rows[one].index})
	case kind == 3 && len(rows) > 1 && w.traits.Index >= 0:
		w.note(Missing, at)
		w.note(Repeated, at)
		w.want.MissingAndRepeated++
		rows[0] = rows[1]
		return rows
	}
	w.note(Repeated, at)
	return append(rows, rows[one])
}

func (w *randomWorld) note(verdict Verdict, at place) {
	w.faulty[verdict] = append(w.faulty[verdict], at)
	if verdict == Missing {
		w.want.Missing++
	} else {
		w.want.Repeated++
	}
}

// rangesOf lists the ranges of all findings with a verdict.
func rangesOf(r *Report, verdict Verdict) (ranges []Range) {
	for _, f := range r.Findings {
		if f.Verdict == verdict {
			ranges = append(ranges, f.Ranges...)
		}
	}
	return ranges
}

func TestRandomRemovalsAndDoublingsAreFoundExactly(t *testing.T) {
	for seed := range uint64(24) {
		w := newRandomWorld(seed)
		report := w.audit(t)

		isClean := len(w.faulty) == 0
		if report.Totals != w.want || report.OK != isClean || !report.JudgedAll || isClean && report.Recounts > 0 {
			t.Fatalf("seed %d: want %+v, got %d recounts and\n%s", seed, w.want, report.Recounts, report.Text()+report.Summary)
		}

		for verdict, places := range w.faulty {
			var listed int64
			for _, r := range rangesOf(report, verdict) {
				partition := numberOf(&source.Partition{Name: r.Partition})
				listed += r.Offsets
				if !slices.Contains(places, place{partition, r.First}) || !slices.Contains(places, place{partition, r.Last}) {
					t.Errorf("seed %d: %+v is not %s", seed, r, verdict)
				}
			}
			if listed != int64(len(places)) {
				t.Errorf("seed %d: the ranges have %d offsets that are %s, of %d", seed, listed, verdict, len(places))
			}
		}
	}
}

// liveHeap waits for a collection during which the readers allocate next to nothing, as that would count as live.
func liveHeap() uint64 {
	var before, after runtime.MemStats
	for {
		runtime.ReadMemStats(&before)
		runtime.GC()
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc < 16<<10 {
			return after.HeapAlloc
		}
	}
}

func TestMemoryDoesNotGrowWithTheRange(t *testing.T) {
	// Every bucket differs, and there are far more ranges than a report keeps.
	peakFor := func(offsets int64) (peak uint64) {
		w := plainWorld(offsets, func(offset int64) int { return min(int(offset%10), 1) })
		w.memoryLimit = 8 << 20
		w.progress = func(done, _ int64) {
			if done%(7*census.BucketOffsets) == 0 {
				peak = max(peak, liveHeap())
			}
		}

		report := w.audit(t)
		if f := report.Findings[0]; report.Missing != offsets/10 || len(f.Ranges) != rangesOfFinding || f.Unlisted != offsets/10-rangesOfFinding {
			t.Errorf("of %d offsets, %d are missing, in %d ranges and %d unlisted", offsets, report.Missing, len(f.Ranges), f.Unlisted)
		}
		return peak
	}

	// Keeping even four bytes for each offset would take 4 MB more.
	short, long := peakFor(200_000), peakFor(1_200_000)
	t.Logf("%d and %d bytes", short, long)
	if long > short+3<<20 {
		t.Errorf("the heap has %d bytes for the short range, and %d for the long one", short, long)
	}
}

func TestWhatCannotBeJudgedIsNeitherMissingNorFine(t *testing.T) {
	const end = 10_000
	allBut := func(first, last int64) func(int64) int {
		return func(offset int64) int {
			if first <= offset && offset <= last {
				return 0
			}
			return 1
		}
	}
	check := func(w *world, want Totals, parts ...string) {
		t.Helper()
		report := w.audit(t)
		text := report.Text() + report.Summary
		if report.Totals != want || report.JudgedAll != (want.Unjudged+want.Unconfirmed == 0) {
			t.Errorf("want %+v, got\n%s", want, text)
		}
		for _, part := range parts {
			if !strings.Contains(text, part) {
				t.Errorf("%q is missing from\n%s", part, text)
			}
		}
	}

	w := plainWorld(end, allBut(4000, 9000))
	check(w, Totals{Rows: 4999, Missing: 5001}, "topic, partition 0: 4000 to 9000\n", "All 10000 offset(s) were judged")
	w.confirmed = 8000
	check(w, Totals{Rows: 4999, Missing: 4000, Unconfirmed: 1001}, "8000 to 9000\n", "NOT all were judged")
	w.confirmed, w.traits.Removal = end, "it merges"
	check(w, Totals{Rows: 4999, Unjudged: 5001}, "not judged in d.t, 5001 offset(s): it merges")
	w.traits.Uncountable = "it is Null"
	check(w, Totals{Unjudged: end}, "it is Null\n  topic, partition 0: 0 to 9999\n")

	w = plainWorld(end, allBut(0, 99))
	w.deletedBefore = 5000
	check(w, Totals{Rows: 5000, Unjudged: 5000}, whyDeleted)

	w = plainWorld(end, allBut(end, end))
	value, _ := messageOf(2)
	w.message = func(_ int, offset int64) ([]byte, bool) { return value, offset%2 == 0 }
	check(w, Totals{Rows: 5000, Unjudged: 5000}, whyCompacted)

	// Rows from before the position columns: without a topic, or all at offset 0.
	w = plainWorld(end, func(offset int64) int { return allBut(0, 99)(offset) * allBut(500, 500)(offset) })
	w.unnamed = 100
	check(w, Totals{Rows: 9899, Unjudged: 100, Missing: 1}, whyOlderRows, unlessOlderRows)
	w = plainWorld(end, func(offset int64) int {
		if offset == 0 {
			return 9
		}
		return allBut(1, 8)(offset)
	})
	check(w, Totals{Rows: 9991, Unjudged: 9}, whyOlderRows)

	// Or all in partition 0.
	w = plainWorld(end, nil)
	w.partitions, w.traits.NumbersPartitions = 2, true
	w.rows = func(partition int, offset int64) []row {
		if offset < 100 {
			return make([]row, 2-2*partition)
		}
		return make([]row, 1)
	}
	check(w, Totals{Rows: 19800, Repeated: 100, Unjudged: 100}, whyOlderRows)
}

func TestPartitionThatTheBrokerLeavesOutIsNotTakenForJudged(t *testing.T) {
	w := plainWorld(100, func(int64) int { return 1 })
	w.partitions, w.unlisted = 3, 2

	report := w.audit(t)
	text := report.Text() + report.Summary
	if report.JudgedAll || !strings.Contains(text, "topic, partition 2") || !strings.Contains(report.Summary, "rows of 2 partition(s)") {
		t.Errorf("one of three partitions gives\n%s", text)
	}
}

func TestReplayDuringTheAuditLeavesNothingMissing(t *testing.T) {
	w := plainWorld(100, nil)
	w.isReplaying = true
	w.rows = func(int, int64) []row {
		if !w.hasReplayedRows {
			return nil
		}
		return make([]row, 1)
	}

	if report := w.audit(t); report.Totals != (Totals{Rows: 100}) {
		t.Error(report.Text() + report.Summary)
	}
}

func TestBucketWithTooManyRowsIsTakenInParts(t *testing.T) {
	ids := slices.Repeat([]int{2, -1}, 100) // no two rows have neighbouring indexes
	value, rows := messageOf(ids...)
	w := newWorld(1, 0, 3000)
	w.message = func(int, int64) ([]byte, bool) { return value, true }
	w.rows = func(_ int, offset int64) []row {
		if offset == 2900 {
			return rows[1:]
		}
		return rows
	}

	pages := 0
	w.progress = func(int64, int64) { pages++ }
	if report := w.audit(t); report.Totals != (Totals{Rows: 2999, Missing: 1}) || pages < 2 {
		t.Errorf("%d pages give\n%s", pages, report.Text())
	}
}

func TestOnlyRowsThatAreKnownToBeAbsentAreSelected(t *testing.T) {
	check := func(areIndexes bool, due, stored []uint32, want difference) {
		t.Helper()
		if got := compare(appendLabels(nil, 0, due), appendLabels(nil, 0, stored), areIndexes); !reflect.DeepEqual(got, want) {
			t.Errorf("%v for %v gives %+v", stored, due, got)
		}
	}
	const indexes, shards = true, false

	check(indexes, []uint32{0, 1, 2}, []uint32{1}, difference{lacks: true, lacking: selection{labels: []uint32{0, 2}}})
	check(indexes, []uint32{0, 0, 1}, []uint32{0}, difference{lacks: true})
	check(indexes, []uint32{0, 1, 2}, []uint32{0, 0, 0}, difference{lacks: true, repeats: true, isUnnumbered: true})
	check(indexes, []uint32{0}, []uint32{0, 1}, difference{isForeign: true})

	check(shards, []uint32{0, 0, 1}, []uint32{0, 0}, difference{lacks: true, lacking: selection{labels: []uint32{1}}})
	check(shards, []uint32{0, 0, 1}, []uint32{0}, difference{lacks: true})
	check(shards, []uint32{0, 0, 1}, []uint32{1, 1}, difference{lacks: true})
	check(shards, []uint32{0}, []uint32{1}, difference{})
	check(shards, []uint32{0, 1}, []uint32{1, 1}, difference{isMisplaced: true})
}

func TestRoundsTakeEveryOffsetOnceWithinTheirLimits(t *testing.T) {
	var partitions []*partition
	for number := range 3000 {
		end := int64(100 * number)
		if number == 7 {
			end = 5_000_000_000
		}
		partitions = append(partitions, &partition{Range: census.Range{Partition: &source.Partition{Topic: "topic", Name: fmt.Sprint(number)}, Start: min(end, 123), End: end}})
	}

	reached := map[*partition]int64{}
	for _, spans := range roundsOf(partitions, 2) {
		var buckets int64
		var bytes int
		for _, s := range spans {
			if s.start != max(reached[s.partition], s.partition.Start) || s.end != s.partition.End && s.end%census.BucketOffsets != 0 {
				t.Fatalf("partition %s has reached %d, and goes on with %d to %d", s.partition.Partition.Name, reached[s.partition], s.start, s.end)
			}
			reached[s.partition] = s.end
			buckets, bytes = buckets+s.buckets(), bytes+s.asRange().Bytes()
		}
		if 2*buckets > mostSums || bytes > census.MostRangeBytes {
			t.Errorf("a round has %d buckets and %d bytes", buckets, bytes)
		}
	}
	for _, p := range partitions {
		if p.Start < p.End && reached[p] != p.End {
			t.Errorf("partition %s ends at %d of %d", p.Partition.Name, reached[p], p.End)
		}
	}
}
