package batch

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"chsink/internal/transcode"
)

// newWideBench has four partitions whose road has just become wide, and nothing under way.
func newWideBench(t *testing.T) (*bench, []*Track) {
	b := newBench(t, byRows(40), false)
	var tracks []*Track
	for partition := range 4 {
		tracks = append(tracks, b.assign("a", partition))
	}
	b.SetFar(true)

	b.add(tracks[0], 40)
	full := b.expectSealed("a0:0-40")[0]
	b.expectLoad(Load{Lanes: 1, Sealed: 1, ChangingLanes: true})
	b.Finished(full.Lane, 0)
	b.expectSealed()
	b.expectLoad(Load{Lanes: 4, IdleLanes: 4})
	return b, tracks
}

func TestFarRoadThatIsBehindHasABatchUnderWayInEachLane(t *testing.T) {
	b, tracks := newWideBench(t)
	for _, track := range tracks {
		b.add(track, 10)
	}
	b.expectSealed("a0:40-50", "a1:0-10", "a2:0-10", "a3:0-10")

	b.add(tracks[1], 10)
	b.expectSealed()
}

func TestPartitionThatComesBackStaysBehindItsOwnBatch(t *testing.T) {
	b, tracks := newWideBench(t)
	b.add(tracks[2], 10)
	underWay := b.expectSealed("a2:0-10")[0]

	b.Revoke(tracks[2])
	b.add(b.assign("a", 2), 40)
	if next := b.expectSealed("a2:0-40")[0]; next.Lane != underWay.Lane {
		t.Errorf("it goes on in lane %d, beside lane %d", next.Lane.Number, underWay.Lane.Number)
	}
}

func TestThinTrafficMakesOneBatchAnIntervalAgain(t *testing.T) {
	b, tracks := newWideBench(t)
	b.now = b.now.Add(time.Minute)
	for _, track := range tracks {
		b.add(track, 1)
	}
	b.expectSealed()

	b.now = b.now.Add(time.Second)
	b.expectSealed("a0:40-41 a1:0-1 a2:0-1 a3:0-1")
}

func TestNearRoadStaysNarrowHoweverFarBehind(t *testing.T) {
	b := newBench(t, byRows(40), true)
	first, second := b.assign("a", 0), b.assign("a", 1)
	for range 10 {
		b.add(first, 20)
		b.add(second, 20)
		sealed, _ := b.TakeSealed(b.now)
		b.expectLoad(Load{Lanes: 1, Sealed: 1})
		b.Finished(sealed[0].Lane, 0)
	}
}

func TestPartitionIsNeverUnderWayInTwoLanes(t *testing.T) {
	sideBySide := 0
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		b := newBench(t, byRows(20+random.IntN(200)), random.IntN(2) == 0)
		var tracks []*Track
		var underWay []*Batch

		for step := 0; step < 1000 || len(underWay)+len(b.Open()) > 0; step++ {
			switch choice := random.IntN(100); {
			case len(tracks) == 0 || choice < 1:
				tracks = append(tracks, b.assign("a", len(tracks)))
			case choice < 3:
				b.SetFar(random.IntN(3) > 0)
			case choice < 60 && step < 1000 && !b.Load().ChangingLanes:
				b.add(tracks[random.IntN(len(tracks))], 1+random.IntN(20))
			case choice < 90 && len(underWay) > 0:
				// Any lane may finish next, and each finishes its own batches in order.
				lane := underWay[random.IntN(len(underWay))].Lane
				at := slices.IndexFunc(underWay, func(other *Batch) bool { return other.Lane == lane })
				b.checkAndConfirm(underWay[at])
				b.Finished(lane, 0)
				underWay = slices.Delete(underWay, at, at+1)
			default:
				b.now = b.now.Add(time.Duration(random.IntN(1000)) * time.Millisecond)
			}

			sealed, _ := b.TakeSealed(b.now)
			underWay = append(underWay, sealed...)
			if slices.ContainsFunc(underWay, func(other *Batch) bool { return other.Lane != underWay[0].Lane }) {
				sideBySide++
			}
		}
		if slices.ContainsFunc(tracks, (*Track).Unconfirmed) {
			t.Errorf("seed %d: some messages are in no batch", seed)
		}
	}
	if sideBySide == 0 {
		t.Error("no run had batches side by side")
	}
}

func TestBatchAtThePaceWaitsForItsLaneAndClosesTheGate(t *testing.T) {
	b := newBench(t, byRows(1000), true)
	track := b.assign("a", 0)
	b.SetPace(10, false)
	b.add(track, 10)
	b.expectSealed()
	b.expectLoad(Load{Lanes: 1})

	b.SetPace(10, true)
	first := b.expectSealed("a0:0-10")[0]

	b.add(track, 10)
	b.add(track, 10)
	b.expectSealed()
	b.expectLoad(Load{Lanes: 1, Sealed: 1, AtPace: 1})
	b.Finished(first.Lane, 0)
	b.expectSealed("a0:10-30")
}

func TestCutsTakeFromEachPartitionInTurn(t *testing.T) {
	b := newBench(t, byRows(unlimited), true)
	for partition, contents := range []int{3, 1, 2} {
		track := b.assign("a", partition)
		for range contents {
			b.add(track, 10)
		}
	}
	b.Flush()

	var got []string
	for rest := b.expectSealed("a0:0-30 a1:0-10 a2:0-20")[0]; rest != nil; {
		head, rows := rest, 0
		rest = head.KeepWhile(func(content *transcode.Content) bool {
			rows += content.Tally.Rows
			return rows <= 20
		})
		b.checkAndConfirm(head)
		got = append(got, rangesOf(head))
	}
	if !slices.Equal(got, []string{"a0:0-10 a1:0-10", "a2:0-10 a0:10-20", "a2:10-20 a0:20-30"}) {
		t.Errorf("got %q", got)
	}
}
