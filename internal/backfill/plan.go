// Package backfill keeps a mapping to one range of its topics, and remembers that range in the broker.
//
// A backfill has two consumer groups. It reads in the first, whose positions say how far it has
// come. Those of the second say where it ends. A run is unfinished while the first is behind the second.
package backfill

import (
	"cmp"
	"maps"
	"slices"

	"chsink/source"
)

// Key names a partition.
type Key struct{ Topic, Partition string }

func keyOf(p *source.Partition) Key { return Key{p.Topic, p.Name} }

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Topic, other.Topic), cmp.Compare(k.Partition, other.Partition))
}

// Positions has one for each of some partitions.
type Positions map[Key]source.Position

// Span is a part of one partition. End is not in it, and is never before Start.
type Span struct{ Start, End source.Position }

// Offsets counts those in the span.
func (s Span) Offsets() int64 { return int64(s.End - s.Start) }

// OffsetsBefore counts those of the span that lie before a position.
func (s Span) OffsetsBefore(position source.Position) int64 {
	return int64(min(max(position, s.Start), s.End) - s.Start)
}

// Spans is a range of some topics. A partition that it lacks has an empty span.
type Spans map[Key]Span

// Between returns the range between two places.
func Between(from, to Positions) Spans {
	spans := Spans{}
	for key, start := range from {
		spans[key] = Span{start, max(start, to[key])}
	}
	return spans
}

// Offsets counts those in the range.
func (s Spans) Offsets() (count int64) {
	for _, span := range s {
		count += span.Offsets()
	}
	return count
}

// Topics lists, in order, those of which the range has an offset.
func (s Spans) Topics() []string {
	topics := map[string]bool{}
	for key, span := range s {
		if span.Offsets() > 0 {
			topics[key.Topic] = true
		}
	}
	return slices.Sorted(maps.Keys(topics))
}

// record is what earlier runs with the same arguments have left in the two groups.
type record struct{ reached, ends Positions }

// hasMoved does not count a position of 0, which RocketMQ 4 can give for a group that has never existed.
func (r record) hasMoved() bool {
	for _, at := range r.reached {
		if at > 0 {
			return true
		}
	}
	return false
}

func (r record) isUnfinished() bool {
	for key, at := range r.reached {
		if at < r.ends[key] {
			return true
		}
	}
	return false
}

// Plan is what one run is to load. The counts are offsets, and compare that with the range that
// its arguments stand for now.
type Plan struct {
	Spans Spans
	// HasRun says that a run with the same arguments has come before, and Resumes that it is unfinished.
	HasRun, Resumes bool
	// Passed are those of the range that earlier runs have left behind, and Later those past the plan's end.
	Passed, Later int64
	// Skipped lie between the end of the last run and the start of the range.
	Skipped int64
}

// plan decides what to load of the range that is asked for. With endIsFixed, the range ends at a
// time, and no earlier run's end keeps the plan from reaching that. Such an end can be too early,
// as when a transaction was open, or it may never have been stored.
func (r record) plan(asked Spans, endIsFixed bool) Plan {
	p := Plan{Spans: Spans{}, Resumes: r.isUnfinished()}
	p.HasRun = p.Resumes || r.hasMoved()
	for key, want := range asked {
		at, hasBegun := r.reached[key]
		end := r.ends[key]

		span := want
		switch {
		case !hasBegun && p.Resumes && !endIsFixed:
			span.End = end
		case !hasBegun:
		case p.Resumes && endIsFixed && want.Offsets() > 0:
			span = Span{at, max(end, want.End)}
		case p.Resumes:
			span = Span{at, end}
		default:
			span.Start = max(at, want.Start)
			if p.HasRun && !endIsFixed {
				p.Skipped += int64(span.Start - at)
			}
		}
		span.End = max(span.Start, span.End)

		p.Spans[key] = span
		p.Passed += want.OffsetsBefore(span.Start)
		p.Later += want.Offsets() - want.OffsetsBefore(span.End)
	}
	return p
}
