package backfill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"chsink/source"
)

// Receiver is what Bounds passes a source's calls on to.
type Receiver interface {
	source.Receiver
	source.ChunkSizer
}

// Bounds is a receiver that passes on only what lies in a range. A chunk that reaches past the end
// is cut there, so the end is confirmed even if it has no message before it, as after a transaction's
// marker or compaction.
//
// A source cannot stop reading one partition alone. What it reads past that one's end is dropped,
// until all of the topic's partitions are at theirs.
//
// It is safe for concurrent use. mu is not held during a call of the receiver behind it.
type Bounds struct {
	Receiver
	spans Spans

	mu sync.Mutex
	// next has the position to read on at, for each assignment that is not at its end. open counts those of each topic.
	next map[*source.Assignment]source.Position
	open map[string]int
	// taken counts the offsets of each span that have been passed on, or were in an open batch.
	taken map[Key]int64
	err   error
}

// NewBounds puts a range in front of a receiver.
func NewBounds(to Receiver, spans Spans) *Bounds {
	return &Bounds{
		Receiver: to, spans: spans,
		next: map[*source.Assignment]source.Position{}, open: map[string]int{}, taken: map[Key]int64{},
	}
}

// IsRead reports whether every partition that is assigned has been read to its end.
func (b *Bounds) IsRead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.next) == 0
}

// Untaken returns the spans that have not passed through whole. Once the range is confirmed, another process has had a part in those.
func (b *Bounds) Untaken() Spans {
	b.mu.Lock()
	defer b.mu.Unlock()
	untaken := maps.Clone(b.spans)
	maps.DeleteFunc(untaken, func(key Key, span Span) bool { return b.taken[key] >= span.Offsets() })
	return untaken
}

// Err says why the range cannot be read any further. It is nil while it can.
func (b *Bounds) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

// Assigned leaves an open batch whole, wherever that ends: some of its rows may be stored already.
func (b *Bounds) Assigned(a *source.Assignment) source.Position {
	position := b.Receiver.Assigned(a)
	span := b.spans[keyOf(a.Partition)]

	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken[keyOf(a.Partition)] += span.OffsetsBefore(position) - span.OffsetsBefore(a.Start)
	if next := max(position, span.Start); next < span.End {
		b.next[a] = next
		b.open[a.Partition.Topic]++
	}
	return position
}

// Revoked follows source.Receiver.
func (b *Bounds) Revoked(assignments []*source.Assignment) {
	b.mu.Lock()
	for _, a := range assignments {
		b.endLocked(a)
	}
	b.mu.Unlock()
	b.Receiver.Revoked(assignments)
}

func (b *Bounds) endLocked(a *source.Assignment) {
	if _, isOpen := b.next[a]; isOpen {
		delete(b.next, a)
		b.open[a.Partition.Topic]--
	}
}

// Room has none for a topic that has been read. It gives no channel then, as a source that waits for
// one alone would miss the room of its other topics. Only a new assignment ends that, and its source asks anyway.
func (b *Bounds) Room(topic string) (bool, <-chan struct{}) {
	b.mu.Lock()
	wantsMore := b.open[topic] > 0 && b.err == nil
	b.mu.Unlock()

	if !wantsMore {
		return false, nil
	}
	return b.Receiver.Room(topic)
}

// Deliver passes on the part of a chunk that is in the range.
func (b *Bounds) Deliver(c *source.Chunk) {
	within := b.take(c)
	if within.Offsets() == 0 {
		c.Release()
		return
	}

	indexOf := func(position source.Position) int {
		at, _ := slices.BinarySearchFunc(c.Messages, int64(position), func(m source.Message, offset int64) int { return cmp.Compare(m.Offset, offset) })
		return at
	}
	cut := *c
	cut.Start, cut.End = within.Start, within.End
	cut.Messages = c.Messages[indexOf(within.Start):indexOf(within.End)]
	b.Receiver.Deliver(&cut)
}

// take returns how far a chunk brings its assignment, and notes that.
func (b *Bounds) take(c *source.Chunk) Span {
	a := c.Assignment
	last := b.spans[keyOf(a.Partition)].End

	b.mu.Lock()
	defer b.mu.Unlock()
	next, isOpen := b.next[a]
	if !isOpen || b.err != nil || c.End <= next {
		return Span{}
	}

	b.next[a] = c.End
	if c.End >= last {
		b.endLocked(a)
	}
	within := Span{next, min(c.End, last)}
	b.taken[keyOf(a.Partition)] += within.Offsets()
	return within
}

// Lost passes on what is deleted within the range. It refuses to go back into the range, as the
// daemon would: the offsets might be loaded twice, or be those of other messages by now.
func (b *Bounds) Lost(a *source.Assignment, from, to source.Position) bool {
	p := a.Partition
	span := b.spans[keyOf(p)]
	switch {
	case span.Offsets() == 0:
		return true
	case from == source.Gone:
		return b.fail(fmt.Errorf("nobody knows how far partition %s of %s has been loaded: %s", p.Name, p.Topic, a.Reset))
	case to < from && to < span.End:
		return b.fail(fmt.Errorf("the log of %s, partition %s, has been cut short at offset %d, and the range ends at %d", p.Topic, p.Name, to, span.End))
	}

	from, to = max(from, span.Start), min(to, span.End)
	return from >= to || b.Receiver.Lost(a, from, to)
}

func (b *Bounds) fail(why error) (goOn bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = cmp.Or(b.err, why)
	return false
}
