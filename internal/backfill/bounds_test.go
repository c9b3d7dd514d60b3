package backfill

import (
	"fmt"
	"strings"
	"testing"

	"chsink/source"
)

// witness writes down what reaches it.
type witness struct {
	Receiver
	// openUntil is the end of an open batch, or 0.
	openUntil source.Position
	calls     []string
}

func (w *witness) Assigned(a *source.Assignment) source.Position { return max(a.Start, w.openUntil) }

func (*witness) Room(string) (bool, <-chan struct{}) { return true, nil }

func (w *witness) Deliver(c *source.Chunk) {
	var offsets []int64
	for _, m := range c.Messages {
		offsets = append(offsets, m.Offset)
	}
	w.calls = append(w.calls, fmt.Sprint(c.Start, "-", c.End, offsets))
	c.Release()
}

func (w *witness) Lost(_ *source.Assignment, from, to source.Position) bool {
	w.calls = append(w.calls, fmt.Sprint("lost ", from, "-", to))
	return true
}

// bounded is the partition a under the range from 10 to 20.
type bounded struct {
	*Bounds
	witness    *witness
	assignment *source.Assignment
	unreleased int
}

func newBounded(start, openUntil source.Position) *bounded {
	b := &bounded{witness: &witness{openUntil: openUntil}, assignment: &source.Assignment{Partition: &source.Partition{Topic: "t", Name: "a"}, Start: start}}
	b.Bounds = NewBounds(b.witness, Between(at(10), at(20)))
	b.Assigned(b.assignment)
	return b
}

func (b *bounded) deliver(start, end source.Position, offsets ...int64) {
	chunk := &source.Chunk{Assignment: b.assignment, Start: start, End: end, Release: func() { b.unreleased-- }}
	for _, offset := range offsets {
		chunk.Messages = append(chunk.Messages, source.Message{Offset: offset})
	}
	b.unreleased++
	b.Deliver(chunk)
}

func (b *bounded) expectRead(t *testing.T, calls string) {
	t.Helper()
	hasRoom, _ := b.Room("t")
	if got := strings.Join(b.witness.calls, ", "); got != calls || hasRoom || !b.IsRead() || b.unreleased != 0 || b.Err() != nil {
		t.Errorf("got %q, want %q; room: %v, read: %v, chunks not released: %d, error: %v", got, calls, hasRoom, b.IsRead(), b.unreleased, b.Err())
	}
}

func TestBoundsPassOnOnlyTheRange(t *testing.T) {
	b := newBounded(0, 0)
	b.deliver(0, 5, 0, 4)
	b.deliver(5, 12, 9, 10, 11)
	if hasRoom, _ := b.Room("t"); !hasRoom || b.IsRead() {
		t.Error("it has stopped within the range")
	}
	b.deliver(12, 22, 19, 20, 21)
	b.deliver(22, 23, 22)
	b.expectRead(t, "10-12 [10 11], 12-20 [19]")
}

// Kafka's fetcher waits only for the first channel that it is given, whichever topic that is for.
func TestBoundsGiveNoChannelForATopicThatIsRead(t *testing.T) {
	b := newBounded(20, 0)
	if hasRoom, changed := b.Room("t"); hasRoom || changed != nil {
		t.Errorf("it has room: %v, and the channel %v", hasRoom, changed)
	}
}

func TestBoundsReachAnEndThatHasNoMessageBeforeIt(t *testing.T) {
	b := newBounded(10, 0)
	b.deliver(10, 15, 14)
	b.deliver(15, 31, 30)
	b.expectRead(t, "10-15 [14], 15-20 []")
}

func TestBoundsReadNothingBehindAnOpenBatchThatPassesTheEnd(t *testing.T) {
	b := newBounded(10, 25)
	b.deliver(25, 26, 25)
	b.expectRead(t, "")
}

func TestBoundsCountOnlyLossesWithinTheRange(t *testing.T) {
	b := newBounded(5, 0)
	if !b.Lost(b.assignment, 5, 30) || !b.Lost(b.assignment, 30, 40) || !b.Lost(b.assignment, 40, 20) {
		t.Error("it does not read on")
	}
	b.deliver(5, 30)
	b.expectRead(t, "lost 10-20, 10-20 []")
}

func TestBoundsKnowWhatAnotherProcessHasLoaded(t *testing.T) {
	for start, want := range map[source.Position]int{10: 0, 12: 1} {
		b := newBounded(start, 15)
		b.deliver(15, 25, 15)
		if got := b.Untaken(); len(got) != want {
			t.Errorf("assigned at %d, it has not taken %v", start, got)
		}
	}
}

func TestBoundsNeverGoBackIntoTheRange(t *testing.T) {
	for _, from := range []source.Position{source.Gone, 15} {
		b := newBounded(15, 0)
		goesOn := b.Lost(b.assignment, from, 12)
		if hasRoom, _ := b.Room("t"); goesOn || hasRoom || b.Err() == nil {
			t.Errorf("from %d it goes on: %v, with room: %v, and the error %v", from, goesOn, hasRoom, b.Err())
		}
	}
}
