package batch

import (
	"maps"
	"slices"
	"time"
)

// This file has the Assembler widen and narrow its roads.

// behindFor is how much longer than two intervals a road counts as behind after a full batch.
const behindFor = 2 * time.Second

// SetFar says whether the servers are so far that batches should be under way side by side.
func (a *Assembler) SetFar(isFar bool) {
	if isFar && !a.isFar {
		for _, r := range a.roads.byKey {
			a.watched[r] = true
		}
	}
	a.isFar = isFar
}

// noteFilled notes that a road has rows enough for a batch, without waiting for the interval.
func (a *Assembler) noteFilled(r *road, now time.Time) {
	r.filledAt = now
	if a.isFar && len(r.tracks) > 1 {
		a.watched[r] = true
	}
}

// wantedWidth is 1 for thin traffic, which so makes one insert an interval.
func (a *Assembler) wantedWidth(r *road, now time.Time) int {
	isBehind := now.Sub(r.filledAt) < 2*a.limits.Interval+behindFor
	if !a.isFar || !isBehind {
		return 1
	}
	return min(max(len(r.tracks), 1), MaxWidth)
}

// adjustWidths changes the lanes of the roads that are idle. The others seal nothing but full
// batches from now on, and so become idle.
func (a *Assembler) adjustWidths(now time.Time) {
	clear(a.changing)
	if len(a.watched) == 0 {
		return
	}

	byNumber := func(r, other *road) int { return r.lanes[0].Number - other.lanes[0].Number }
	for _, r := range slices.SortedFunc(maps.Keys(a.watched), byNumber) {
		width := a.wantedWidth(r, now)
		if width != r.width || r.hasNewTracks {
			isChanged := r.isIdle() && a.changeLanes(r, width)
			if !isChanged {
				a.changing[r] = true
				continue
			}
		}
		if r.width == 1 {
			delete(a.watched, r)
		}
	}
}

// changeLanes shares an idle road's tracks among so many lanes, with what has been read of them.
// If that might not make valid batches, it seals the open ones instead and reports false.
func (a *Assembler) changeLanes(r *road, width int) bool {
	var before []*openBatch
	for i := range r.lanes {
		if open := r.lanes[i].open; open != nil {
			before = append(before, open)
		}
	}
	if !a.fitOneBatch(before) {
		for _, open := range before {
			a.seal(open)
		}
		return false
	}

	// The lanes keep their due times in order by taking the place of the oldest.
	at := slices.IndexFunc(a.open, func(open *openBatch) bool { return open.batch.Lane.road == r })
	a.open = slices.DeleteFunc(a.open, func(open *openBatch) bool { return open.batch.Lane.road == r })
	for i := range r.lanes {
		r.lanes[i].open = nil
	}
	for i, track := range r.tracks {
		track.Lane = &r.lanes[i%width]
	}
	r.width = width
	r.hasNewTracks = false
	clear(r.leftLanes)

	slices.SortStableFunc(before, func(open, other *openBatch) int { return open.due.Compare(other.due) })
	for _, old := range before {
		for _, span := range old.batch.Spans {
			lane := span.Track.Lane
			if lane.open == nil {
				lane.open = &openBatch{batch: &Batch{Lane: lane, Plans: old.batch.Plans}, due: before[0].due}
				a.open = slices.Insert(a.open, at, lane.open)
			}
			lane.open.adopt(span, old.batch.Oldest)
		}
	}
	return true
}

func (a *Assembler) fitOneBatch(opens []*openBatch) bool {
	var rows, size int
	for _, open := range opens {
		if open.batch.Plans != opens[0].batch.Plans {
			return false
		}
		rows += open.rows
		size += open.size
	}
	return rows <= a.limits.Rows && size <= a.maxBytes
}

// adopt takes over a span of a batch whose oldest message had the given time.
func (open *openBatch) adopt(span *Span, oldest time.Time) {
	open.batch.Spans = append(open.batch.Spans, span)
	open.batch.noteOldest(oldest)
	open.rows += span.Tally.Rows
	open.size += span.Size()
}
