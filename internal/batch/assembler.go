package batch

import (
	"slices"
	"time"

	"chsink/internal/transcode"
	"chsink/source"
)

// leastShrunkBytes is as small as Shrink makes batches.
const leastShrunkBytes = 64 << 10

// Under a rate limit a batch stays open for limitedIntervals, or for longestLimited if that is shorter.
const limitedIntervals, longestLimited = 10, 5 * time.Second

// Limits say when a batch is sealed: at whichever comes first.
type Limits struct {
	Rows, Bytes int
	// Interval counts from a batch's first chunk.
	Interval time.Duration
}

// Fragment is a chunk on its way through the handler pool.
type Fragment struct {
	// Content is set when the chunk has been decoded.
	Content transcode.Content
	// Chunk is set then too, if it must be kept until it is confirmed.
	Chunk *source.Chunk

	number       uint64
	track        *Track
	start, end   source.Position
	oldest       time.Time
	messageBytes int
}

// Size is the memory that a decoded fragment holds.
func (f *Fragment) Size() int {
	if f.Chunk != nil {
		return f.Content.Size() + f.Chunk.Size
	}
	return f.Content.Size()
}

// openBatch is a batch that is still growing.
type openBatch struct {
	batch      *Batch
	rows, size int
	due        time.Time
}

// Assembler reorders fragments, joins them into batches, and seals those. Fragments join in the
// order in which their chunks were delivered, whatever order the handlers finish in.
type Assembler struct {
	limits Limits
	// maxBytes is limits.Bytes, or less after the server has run out of memory.
	maxBytes int
	// maxSpans is the most partitions of a sealed batch. It is 0 until an intent has been too long.
	maxSpans int
	// paceRows is about how many rows the tables take in good time, or 0 if that is not known to be few.
	paceRows int
	// isSlow says that they have shown themselves to be slow.
	isSlow bool
	// grace is how long batches stay open past their interval.
	grace time.Duration

	roads roads
	isFar bool
	// watched are the roads that are wide or may become so, and changing those of them that must become idle for that.
	watched, changing map[*road]bool

	// issued counts the fragments that have been begun, and joined those that are in a batch.
	issued, joined uint64
	// early has the decoded fragments that wait for an earlier one.
	early map[uint64]*Fragment
	// flushAt, unless 0, seals all open batches once that many fragments have joined.
	flushAt uint64

	// open has the open batches, the oldest first.
	open []*openBatch
	// ready has the sealed batches that TakeSealed has not returned yet.
	ready []*Batch
	// sealed sums the unfinished batches of all lanes.
	sealed int
}

// NewAssembler makes batches that each fit an intent, if withIntents is set.
func NewAssembler(limits Limits, withIntents bool) *Assembler {
	return &Assembler{
		limits: limits, maxBytes: limits.Bytes, early: map[uint64]*Fragment{},
		roads: roads{byTopic: withIntents, byKey: map[roadKey]*road{}}, watched: map[*road]bool{}, changing: map[*road]bool{},
	}
}

// Assign starts a track.
func (a *Assembler) Assign(assignment *source.Assignment) *Track {
	track := NewTrack(assignment)
	a.roads.join(track)
	return track
}

// Recovering notes that a new track's messages up to end are in a batch that an earlier owner
// has left open, and that is now queued in the track's lane.
func (a *Assembler) Recovering(track *Track, end source.Position) {
	track.read = end
	a.countSealed(track.Lane, 1)
}

// Revoke ends a track. What was read under it still passes through, and is never confirmed.
func (a *Assembler) Revoke(track *Track) {
	track.revoked.Store(true)
	a.roads.leave(track)
}

// Begin gives a delivered chunk its place in the order. Add must follow.
func (a *Assembler) Begin(track *Track, chunk *source.Chunk) *Fragment {
	fragment := &Fragment{number: a.issued, track: track, start: chunk.Start, end: chunk.End, messageBytes: meanSize(chunk)}
	if len(chunk.Messages) > 0 && chunk.Messages[0].Timestamp > 0 {
		fragment.oldest = time.UnixMilli(chunk.Messages[0].Timestamp)
	}
	a.issued++
	track.read = chunk.End
	return fragment
}

// Add takes a decoded fragment back, and joins all whose turn has come.
func (a *Assembler) Add(fragment *Fragment, now time.Time) {
	a.early[fragment.number] = fragment
	for a.early[a.joined] != nil {
		a.join(a.early[a.joined], now)
		delete(a.early, a.joined)
		a.joined++
	}
}

func (a *Assembler) join(fragment *Fragment, now time.Time) {
	lane, content, size := fragment.track.Lane, &fragment.Content, fragment.Size()
	if open := lane.open; open != nil {
		fits := open.rows+content.Tally.Rows <= a.limits.Rows && open.size+size <= a.maxBytes
		if !fits {
			a.noteFilled(lane.road, now)
		}
		if !fits || open.batch.Plans != content.Plans {
			a.seal(open)
		}
	}
	if lane.open == nil {
		lane.open = &openBatch{batch: &Batch{Lane: lane, Plans: content.Plans}, due: now.Add(a.limits.Interval)}
		a.open = append(a.open, lane.open)
	}

	open := lane.open
	open.batch.extend(fragment)
	open.rows += content.Tally.Rows
	open.size += size
	if open.rows >= a.limits.Rows || open.size >= a.maxBytes {
		a.noteFilled(lane.road, now)
		a.seal(open)
	}
}

// extend appends a fragment to its track's span.
func (b *Batch) extend(fragment *Fragment) {
	track := fragment.track
	if track.open == nil {
		track.open = &Span{Partition: track.Assignment.Partition, Start: fragment.start, Track: track}
		b.Spans = append(b.Spans, track.open)
	}

	span := track.open
	span.End = fragment.end
	span.MessageBytes = max(span.MessageBytes, fragment.messageBytes)
	span.Append(fragment.Content, fragment.end)
	span.Tally.Add(fragment.Content.Tally)
	if fragment.Chunk != nil {
		span.Chunks = append(span.Chunks, fragment.Chunk)
	}
	b.noteOldest(fragment.oldest)
}

// noteOldest takes the time of a message, or zero.
func (b *Batch) noteOldest(at time.Time) {
	if !at.IsZero() && (b.Oldest.IsZero() || at.Before(b.Oldest)) {
		b.Oldest = at
	}
}

func (a *Assembler) seal(open *openBatch) {
	for _, span := range open.batch.Spans {
		span.Track.open = nil
	}
	open.batch.Lane.open = nil
	a.open = slices.DeleteFunc(a.open, func(other *openBatch) bool { return other == open })

	parts := open.batch.InParts(a.maxSpans)
	a.ready = append(a.ready, parts...)
	a.countSealed(open.batch.Lane, len(parts))
}

func (a *Assembler) countSealed(lane *Lane, change int) {
	lane.sealed += change
	a.sealed += change
}

// Flush has all that has been delivered so far sealed, as soon as it is decoded.
func (a *Assembler) Flush() { a.flushAt = a.issued }

// TakeSealed returns the batches that have been sealed since the last call, in order, and the time
// at which to call again even if nothing else happens. That time is zero if there is none.
//
// A batch whose interval has passed, or that has rows enough, is sealed only when its lane has
// no other under way. Until then it grows, which gives a slow server fewer and larger inserts.
func (a *Assembler) TakeSealed(now time.Time) (sealed []*Batch, next time.Time) {
	flushing := a.flushAt != 0 && a.joined >= a.flushAt
	if flushing {
		a.flushAt = 0
	}

	a.adjustWidths(now)

	var due []*openBatch
	for _, open := range a.open {
		lane := open.batch.Lane
		isFree := lane.sealed == 0 && !a.changing[lane.road]
		switch {
		case isFree && a.hasRowsEnough(open):
			a.noteFilled(lane.road, now)
			due = append(due, open)
		case flushing || isFree && !open.due.Add(a.grace).After(now):
			due = append(due, open)
		case isFree && next.IsZero():
			next = open.due.Add(a.grace)
		}
	}
	for _, open := range due {
		a.seal(open)
	}

	sealed, a.ready = a.ready, nil
	return sealed, next
}

// hasRowsEnough lets the lanes of a wide road share the limits, as they do the memory.
func (a *Assembler) hasRowsEnough(open *openBatch) bool {
	width := open.batch.Lane.road.width
	return a.isSlow && a.isAtPace(open) || open.rows*width >= a.limits.Rows || open.size*width >= a.maxBytes
}

func (a *Assembler) isAtPace(open *openBatch) bool { return a.paceRows > 0 && open.rows >= a.paceRows }

// SetPace keeps much more from being read than can be written soon. A batch of so many rows counts
// as waiting while its lane is busy. If the tables are slow it is also sealed early, and else the sender cuts it if need be.
func (a *Assembler) SetPace(rows int, isSlow bool) {
	a.paceRows = rows
	a.isSlow = isSlow
}

// SetLimited says whether a rate limit holds the reading back. The messages are late anyway then,
// so batches get more time to grow.
func (a *Assembler) SetLimited(isLimited bool) {
	a.grace = 0
	if interval := a.limits.Interval; isLimited && interval < longestLimited {
		a.grace = min(limitedIntervals*interval, longestLimited) - interval
	}
}

// Finished notes that a batch of the lane has left its backlog, and that so many parts have taken its place.
func (a *Assembler) Finished(lane *Lane, parts int) { a.countSealed(lane, parts-1) }

// Shrink keeps later batches to half the size of one that was too much for the server.
func (a *Assembler) Shrink(size int) { a.maxBytes = min(a.maxBytes, max(size/2, leastShrunkBytes)) }

// Narrow keeps later batches to so many partitions, for good.
func (a *Assembler) Narrow(spans int) {
	if a.maxSpans == 0 || spans < a.maxSpans {
		a.maxSpans = spans
	}
}

// Regrow lets batches grow a little towards their limit again, after one has been written.
func (a *Assembler) Regrow() { a.maxBytes = min(a.maxBytes+a.maxBytes/16, a.limits.Bytes) }

// Load is how much work an Assembler has passed on, or still has with the handlers.
type Load struct {
	// Lanes have tracks, Sealed batches are unfinished, and Decoding fragments have not joined yet.
	Lanes, Sealed, Decoding int
	// Early are those of the Decoding that only wait for one before them.
	Early int
	// AtPace are the open batches that have rows enough, and wait for their lane.
	AtPace int
	// IdleLanes are those of wide roads that have no batch under way.
	IdleLanes int
	// ChangingLanes says that a road waits to become idle.
	ChangingLanes bool
}

// Load returns the present load.
func (a *Assembler) Load() Load {
	load := Load{Lanes: len(a.roads.byKey), Sealed: a.sealed, Decoding: int(a.issued - a.joined), Early: len(a.early), ChangingLanes: len(a.changing) > 0}
	for r := range a.watched {
		load.Lanes += r.width - 1
		for _, lane := range r.lanes[:r.width] {
			if r.width > 1 && lane.sealed == 0 {
				load.IdleLanes++
			}
		}
	}
	for _, open := range a.open {
		if a.isAtPace(open) && open.batch.Lane.sealed > 0 {
			load.AtPace++
		}
	}
	return load
}

// Open lists the batches that are still growing. They stay the Assembler's.
func (a *Assembler) Open() []*Batch {
	batches := make([]*Batch, len(a.open))
	for i, open := range a.open {
		batches[i] = open.batch
	}
	return batches
}
