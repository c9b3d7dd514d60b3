package batch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"chsink/internal/intent"
	"chsink/internal/transcode"
	"chsink/source"
)

const unlimited = 1 << 40

// bench drives an Assembler, with a clock that only the test moves.
type bench struct {
	*Assembler
	t   *testing.T
	now time.Time
}

func newBench(t *testing.T, limits Limits, withIntents bool) *bench {
	return &bench{Assembler: NewAssembler(limits, withIntents), t: t, now: time.Unix(1_700_000_000, 0)}
}

func byRows(rows int) Limits { return Limits{Rows: rows, Bytes: unlimited, Interval: time.Second} }

func byBytes(bytes int) Limits { return Limits{Rows: unlimited, Bytes: bytes, Interval: time.Second} }

func (b *bench) assign(topic string, partition int) *Track {
	return b.Assign(&source.Assignment{Partition: &source.Partition{Topic: topic, Name: strconv.Itoa(partition)}})
}

// begin reads so many more messages of a track. Each gives one row.
func (b *bench) begin(track *Track, messages int) *Fragment {
	fragment := b.Begin(track, &source.Chunk{Start: track.read, End: track.read + source.Position(messages)})
	fragment.Content.Tally = transcode.Tally{Messages: messages, Rows: messages}
	return fragment
}

func (b *bench) add(track *Track, messages int) { b.Add(b.begin(track, messages), b.now) }

// addBytes adds one message whose fragment has just that size.
func (b *bench) addBytes(track *Track, size int) {
	fragment := b.begin(track, 1)
	fragment.Chunk = &source.Chunk{Size: size - fragment.Size()}
	b.Add(fragment, b.now)
}

// expectSealed compares the batches that are sealed now with their ranges.
func (b *bench) expectSealed(want ...string) []*Batch {
	b.t.Helper()
	sealed, _ := b.TakeSealed(b.now)

	var got []string
	for _, batch := range sealed {
		got = append(got, rangesOf(batch))
	}
	if !slices.Equal(got, want) {
		b.t.Fatalf("sealed %q, want %q", got, want)
	}
	return sealed
}

func (b *bench) expectLoad(want Load) {
	b.t.Helper()
	if got := b.Load(); got != want {
		b.t.Errorf("the load is %+v, want %+v", got, want)
	}
}

// rangesOf writes each span like "a0:5-9", for topic a, partition 0, from 5 up to 9.
func rangesOf(b *Batch) string {
	var spans []string
	for _, span := range b.Spans {
		spans = append(spans, fmt.Sprintf("%s%s:%d-%d", span.Partition.Topic, span.Partition.Name, span.Start, span.End))
	}
	return strings.Join(spans, " ")
}

func TestFragmentsJoinInTheOrderOfTheirChunks(t *testing.T) {
	b := newBench(t, byRows(2), false)
	track := b.assign("a", 0)
	first, second, third := b.begin(track, 2), b.begin(track, 2), b.begin(track, 2)

	b.Add(third, b.now)
	b.Add(second, b.now)
	b.expectSealed()
	b.expectLoad(Load{Lanes: 1, Decoding: 3, Early: 2})

	b.Add(first, b.now)
	b.expectSealed("a0:0-2", "a0:2-4", "a0:4-6")
	b.expectLoad(Load{Lanes: 1, Sealed: 3})
}

func TestRowsSealABatch(t *testing.T) {
	b := newBench(t, byRows(10), false)
	one, other := b.assign("a", 0), b.assign("a", 1)

	b.add(one, 3)
	b.add(other, 4)
	b.add(one, 2)
	b.expectSealed()
	b.add(other, 1)
	b.expectSealed("a0:0-5 a1:0-5")

	// A fragment that does not fit starts the next batch, and is never cut.
	b.add(one, 6)
	b.add(one, 5)
	b.expectSealed("a0:5-11")
	b.add(other, 25)
	b.expectSealed("a0:11-16", "a1:5-30")
}

func TestBatchWithAnIntentStaysInOneStore(t *testing.T) {
	for withIntents, want := range map[bool][]string{true: {"a0:0-1 a2:0-1", "a1:0-1"}, false: {"a0:0-1 a1:0-1 a2:0-1"}} {
		b := newBench(t, byRows(unlimited), withIntents)
		for number, store := range []string{"broker-a", "broker-b", "broker-a"} {
			partition := &source.Partition{Topic: "a", Name: strconv.Itoa(number)}
			b.add(b.Assign(&source.Assignment{Partition: partition, IntentStore: store}), 1)
		}

		b.Flush()
		b.expectSealed(want...)
	}
}

func TestBytesSealABatch(t *testing.T) {
	b := newBench(t, byBytes(10_000), false)
	track := b.assign("a", 0)

	b.addBytes(track, 6000)
	b.addBytes(track, 4000)
	if size := b.expectSealed("a0:0-2")[0].Size(); size != 10_000 {
		t.Errorf("the batch has %d bytes", size)
	}

	b.addBytes(track, 6000)
	b.expectSealed()
	b.addBytes(track, 4001)
	b.expectSealed("a0:2-3")
}

func TestRowsOfOtherPlansStartAnotherBatch(t *testing.T) {
	b := newBench(t, byRows(unlimited), false)
	track := b.assign("a", 0)
	before, after := &transcode.Plans{}, &transcode.Plans{}

	for _, plans := range []*transcode.Plans{before, before, after} {
		fragment := b.begin(track, 1)
		fragment.Content.Plans = plans
		b.Add(fragment, b.now)
	}
	if sealed := b.expectSealed("a0:0-2"); sealed[0].Plans != before || b.Open()[0].Plans != after {
		t.Error("a batch does not have the plans of its rows")
	}
}

func TestIntervalCountsFromTheFirstChunk(t *testing.T) {
	b := newBench(t, byRows(unlimited), true)
	early, late := b.assign("a", 0), b.assign("b", 0)
	start := b.now
	expectNext := func(want time.Time) {
		t.Helper()
		if sealed, next := b.TakeSealed(b.now); len(sealed) > 0 || !next.Equal(want) {
			t.Errorf("%d batches are sealed, and the next call is due at %v, want %v", len(sealed), next, want)
		}
	}
	expectNext(time.Time{})

	b.add(early, 1)
	b.now = start.Add(999 * time.Millisecond)
	b.add(late, 1)
	b.add(early, 1)
	expectNext(start.Add(time.Second))

	b.now = start.Add(time.Second)
	b.expectSealed("a0:0-2")
	expectNext(start.Add(1999 * time.Millisecond))
}

func TestDueBatchGrowsWhileItsLaneIsBusy(t *testing.T) {
	b := newBench(t, byRows(10), false)
	track := b.assign("a", 0)
	b.add(track, 10)
	b.expectSealed("a0:0-10")

	b.add(track, 1)
	b.now = b.now.Add(time.Hour)
	if sealed, next := b.TakeSealed(b.now); len(sealed) > 0 || !next.IsZero() {
		t.Errorf("%d batches are sealed, and the next call is due at %v", len(sealed), next)
	}

	// The first batch is split, so the lane is busy until both parts are finished.
	b.add(track, 1)
	b.Finished(track.Lane, 2)
	b.Finished(track.Lane, 0)
	b.expectSealed()
	b.Finished(track.Lane, 0)
	b.expectSealed("a0:10-12")
}

func TestRecoveredBatchKeepsItsLaneBusy(t *testing.T) {
	b := newBench(t, byRows(10), true)
	track := b.assign("a", 0)
	b.Recovering(track, 50)
	if !track.Unconfirmed() {
		t.Error("the recovered messages count as confirmed")
	}

	b.add(track, 1)
	b.now = b.now.Add(time.Hour)
	b.expectSealed()
	b.Finished(track.Lane, 0)
	b.expectSealed("a0:50-51")

	track.Confirm(51)
	if track.Unconfirmed() {
		t.Error("all is confirmed, and the track does not say so")
	}
}

func TestFlushSealsOnceAllThatWasDeliveredIsDecoded(t *testing.T) {
	b := newBench(t, byRows(10), true)
	busy, idle := b.assign("a", 0), b.assign("b", 0)
	b.add(busy, 10)
	b.expectSealed("a0:0-10")

	b.add(busy, 1)
	decoding := b.begin(idle, 2)
	b.Flush()
	b.expectSealed()
	b.Add(decoding, b.now)
	b.expectSealed("a0:10-11", "b0:0-2")

	b.add(idle, 1)
	b.expectSealed()
}

func TestBatchKnowsItsOldestMessage(t *testing.T) {
	b := newBench(t, byRows(unlimited), false)
	track := b.assign("a", 0)
	for _, timestamp := range []int64{-1, 5000, 3000, -1, 4000} {
		b.Add(b.Begin(track, &source.Chunk{Messages: []source.Message{{Timestamp: timestamp}}}), b.now)
	}
	if oldest := b.Open()[0].Oldest; oldest.UnixMilli() != 3000 {
		t.Errorf("the oldest is at %d", oldest.UnixMilli())
	}
}

func TestBatchesShrinkAndGrowBack(t *testing.T) {
	const limit, fragment = 1 << 20, 16 << 10
	b := newBench(t, byBytes(limit), false)
	track := b.assign("a", 0)
	expectSize := func(want int) {
		t.Helper()
		var sealed []*Batch
		for len(sealed) == 0 {
			b.addBytes(track, fragment)
			sealed, _ = b.TakeSealed(b.now)
		}
		if got := sealed[0].Size(); got != want {
			t.Errorf("a batch has %d bytes, want %d", got, want)
		}
	}

	b.Shrink(limit)
	expectSize(limit / 2)
	b.Shrink(4 * limit) // an older and larger batch has failed too
	expectSize(limit / 2)
	b.Regrow()
	expectSize(limit/2 + limit/32)
	b.Shrink(1)
	expectSize(leastShrunkBytes)

	for range 100 {
		b.Regrow()
	}
	expectSize(limit)
}

func TestLaneFitsOneIntent(t *testing.T) {
	b := newBench(t, byRows(unlimited), true)
	var tracks []*Track
	for partition := range 2*intent.MaxRanges + 1 {
		track := b.assign("a", partition)
		if want := partition / intent.MaxRanges; track.Lane.Number != want {
			t.Fatalf("partition %d is in lane %d, want %d", partition, track.Lane.Number, want)
		}
		tracks = append(tracks, track)
	}

	b.Revoke(tracks[3])
	if lane := b.assign("a", 1000).Lane; lane != tracks[0].Lane {
		t.Errorf("the free place of lane 0 is passed over for lane %d", lane.Number)
	}

	b.assign("b", 0)
	recreated := b.Assign(&source.Assignment{Partition: &source.Partition{Topic: "b", TopicID: "new", Name: "0"}})
	b.expectLoad(Load{Lanes: 5})
	b.Revoke(recreated)
	b.expectLoad(Load{Lanes: 4})
}

func TestWithoutIntentsThereIsOneLaneForGood(t *testing.T) {
	b := newBench(t, byRows(unlimited), false)
	first := b.assign("a", 0)
	b.Revoke(first)

	for partition := range 2 * intent.MaxRanges {
		if b.assign(fmt.Sprint("topic", partition%2), partition).Lane != first.Lane {
			t.Fatalf("partition %d is in another lane", partition)
		}
	}
}

func TestPartitionThatComesBackGetsASpanOfItsOwn(t *testing.T) {
	b := newBench(t, byRows(10), false)
	before := b.assign("a", 0)
	b.add(before, 4)
	b.Revoke(before)
	b.add(b.assign("a", 0), 6)

	spans := b.expectSealed("a0:0-4 a0:0-6")[0].Spans
	if spans[0].Owned() || !spans[1].Owned() {
		t.Errorf("the revoked span is owned: %v, and the new one: %v", spans[0].Owned(), spans[1].Owned())
	}
}

func TestBatchesCoverEachPartitionOnceAndInOrder(t *testing.T) {
	for seed := range uint64(50) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			b := newBench(t, byRows(20+random.IntN(2000)), true)
			var tracks []*Track
			for partition := range 1 + random.IntN(200) {
				tracks = append(tracks, b.assign(fmt.Sprint("topic", random.IntN(2)), partition))
			}

			for _, batch := range b.runAtRandom(random, tracks) {
				b.checkAndConfirm(batch)
			}
			if slices.ContainsFunc(tracks, (*Track).Unconfirmed) {
				t.Error("some messages are in no batch")
			}
			if load := b.Load(); load.Sealed != 0 || load.Decoding != 0 || len(b.Open()) != 0 {
				t.Errorf("%+v and %d open batches are left", load, len(b.Open()))
			}
		})
	}
}

// runAtRandom reads, decodes, waits and finishes batches in any order, and returns the batches as they were sealed.
func (b *bench) runAtRandom(random *rand.Rand, tracks []*Track) []*Batch {
	var decoding []*Fragment
	var all []*Batch
	finished := 0

	for step := 0; step < 2000 || len(decoding) > 0; step++ {
		switch choice := random.IntN(100); {
		case choice < 45 && step < 2000:
			decoding = append(decoding, b.begin(tracks[random.IntN(len(tracks))], 1+random.IntN(20)))
		case choice < 95 && len(decoding) > 0:
			at := random.IntN(len(decoding))
			b.Add(decoding[at], b.now)
			decoding = slices.Delete(decoding, at, at+1)
		case choice < 98 && finished < len(all):
			b.Finished(all[finished].Lane, 0)
			finished++
		default:
			b.now = b.now.Add(10 * time.Millisecond)
		}
		sealed, _ := b.TakeSealed(b.now)
		all = append(all, sealed...)
	}

	b.Flush()
	sealed, _ := b.TakeSealed(b.now)
	all = append(all, sealed...)
	for _, batch := range all[finished:] {
		b.Finished(batch.Lane, 0)
	}
	return all
}

// checkAndConfirm expects a batch to fit its limits and an intent, and to go on where the last has ended.
func (b *bench) checkAndConfirm(batch *Batch) {
	if rows := batch.Tally().Rows; rows > b.limits.Rows || len(batch.Spans) > intent.MaxRanges {
		b.t.Errorf("a batch has %d rows of %d partitions", rows, len(batch.Spans))
	}
	for _, span := range batch.Spans {
		followsOn := int64(span.Start) == span.Track.confirmed.Load()
		hasItsRows := span.Tally.Rows == int(span.End-span.Start)
		if !followsOn || !hasItsRows || span.Partition.Topic != batch.Spans[0].Partition.Topic {
			b.t.Fatalf("partition %s, with %d rows, is out of place in %s", span.Partition.Name, span.Tally.Rows, rangesOf(batch))
		}
		span.Track.Confirm(span.End)
	}
}

func TestChunkFromBelowTheStoredOffsetAwaitsItsConfirmation(t *testing.T) {
	b := newBench(t, byRows(10), true)
	track := b.Assign(&source.Assignment{Partition: &source.Partition{Topic: "a", Name: "0"}, Start: 1000})

	b.Begin(track, &source.Chunk{Start: 0, End: 5}) // the topic has been made anew
	if !track.Unconfirmed() {
		t.Error("the chunk counts as confirmed")
	}
	track.Confirm(5)
	if track.Unconfirmed() {
		t.Error("the chunk is still awaited")
	}
}

func TestPartsOfASplitBatchCountTheirOffsetsAsMessages(t *testing.T) {
	whole := &Batch{Spans: []*Span{{Start: 10, End: 15}}}
	before, after, _ := whole.Split(whole.Middle)
	if first, second := before.Tally().Messages, after.Tally().Messages; first != 3 || second != 2 {
		t.Errorf("the parts have %d and %d messages", first, second)
	}
}

func TestNarrowSharesALanesPartitionsAmongBatches(t *testing.T) {
	b := newBench(t, byRows(unlimited), true)
	b.Narrow(2)
	b.Narrow(3) // a batch that was sealed earlier may report later
	for partition := range 5 {
		b.add(b.assign("t", partition), 1)
	}
	b.Flush()

	sealed, _ := b.TakeSealed(b.now)
	var rows []int
	for _, part := range sealed {
		rows = append(rows, part.Tally().Rows)
	}
	if !slices.Equal(rows, []int{2, 2, 1}) {
		t.Errorf("the batches have %v rows", rows)
	}
	b.expectLoad(Load{Lanes: 1, Sealed: 3})
}
