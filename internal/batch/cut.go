package batch

import (
	"iter"
	"slices"

	"chsink/internal/transcode"
	"chsink/source"
)

// This file has the ways to make two batches of one. Each keeps the order of a partition's messages.

// InParts shares the spans and their rows out among batches of at most so many. With 0 the batch stays whole.
func (b *Batch) InParts(maxSpans int) []*Batch {
	if maxSpans == 0 || len(b.Spans) <= maxSpans {
		return []*Batch{b}
	}

	var parts []*Batch
	for spans := range slices.Chunk(b.Spans, maxSpans) {
		parts = append(parts, &Batch{Lane: b.Lane, Spans: slices.Clone(spans), Plans: b.Plans, Oldest: b.Oldest})
	}
	return parts
}

// Split cuts each span in two, and returns the batches before and after the cuts, without
// their rows. It reports false if one of them would be empty.
func (b *Batch) Split(cut func(*Span) source.Position) (before, after *Batch, ok bool) {
	before = &Batch{Lane: b.Lane, Oldest: b.Oldest}
	after = &Batch{Lane: b.Lane, Oldest: b.Oldest}
	for _, span := range b.Spans {
		middle := cut(span)
		before.addPart(span, span.Start, middle)
		after.addPart(span, middle, span.End)
	}
	return before, after, len(before.Spans) > 0 && len(after.Spans) > 0
}

func (b *Batch) addPart(whole *Span, start, end source.Position) {
	if start < end {
		b.Spans = append(b.Spans, whole.part(start, end))
	}
}

// part returns a span for some of the range, without rows.
func (s *Span) part(start, end source.Position) *Span {
	part := NewSpan(s.Partition, start, end)
	part.Track = s.Track
	part.MessageBytes = s.MessageBytes
	part.LostBefore = s.LostBefore
	return part
}

// Middle is the cut that halves the batch. The first span rounds up and the others down, so
// that spans of one message each still part.
func (b *Batch) Middle(span *Span) source.Position {
	half := (span.End - span.Start) / 2
	if span == b.Spans[0] {
		return span.End - half
	}
	return span.Start + half
}

// KeepWhile keeps contents for as long as fits says so, and at least one. It takes them from each
// span in turn, so that no partition waits for all of another. It returns a batch of the rest,
// with its rows, or nil if all has been kept.
func (b *Batch) KeepWhile(fits func(*transcode.Content) bool) (rest *Batch) {
	kept := make([]int, len(b.Spans))
	isFirst := true
	for i, content := range b.contentsInTurn() {
		if !fits(content) && !isFirst {
			rest = b.cut(kept, func(i int) bool { return kept[i] == len(b.Spans[i].Contents) })
			rest.Plans = b.Plans
			return rest
		}
		kept[i]++
		isFirst = false
	}
	return nil
}

// contentsInTurn yields the first content of each span, with the span's index, and then the second of each.
func (b *Batch) contentsInTurn() iter.Seq2[int, *transcode.Content] {
	rounds := 0
	for _, span := range b.Spans {
		rounds = max(rounds, len(span.Contents))
	}
	return func(yield func(int, *transcode.Content) bool) {
		for round := range rounds {
			for i, span := range b.Spans {
				if round < len(span.Contents) && !yield(i, &span.Contents[round]) {
					return
				}
			}
		}
	}
}

// KeepBuilt is for a batch that has been built only in part. It keeps what is in memory, and
// returns a batch of the rest, without rows. The spans that are not unfinished stay whole.
func (b *Batch) KeepBuilt(unfinished map[*Span]bool) (rest *Batch) {
	kept := make([]int, len(b.Spans))
	for i, span := range b.Spans {
		kept[i] = len(span.Contents)
	}
	return b.cut(kept, func(i int) bool { return !unfinished[b.Spans[i]] })
}

// cut leaves each span so many of its contents, and returns a batch of all that follows those.
// The spans of which nothing is kept come first there, as it is their turn.
func (b *Batch) cut(kept []int, staysWhole func(i int) bool) (rest *Batch) {
	var staying, untouched, remainders []*Span
	for i, span := range b.Spans {
		switch {
		case staysWhole(i):
			staying = append(staying, span)
		case kept[i] == 0:
			untouched = append(untouched, span)
		default:
			staying = append(staying, span)
			remainders = append(remainders, span.cutAfter(kept[i]))
		}
	}

	b.Spans = staying
	return &Batch{Lane: b.Lane, Spans: slices.Concat(untouched, remainders), Oldest: b.Oldest}
}

// cutAfter ends the span with its first contents, and returns a span of the remainder.
func (s *Span) cutAfter(contents int) *Span {
	at := s.Ends[contents-1]
	remainder := s.part(at, s.End)
	s.End = at

	s.Contents, remainder.Contents = splitSlice(s.Contents, contents)
	s.Ends, remainder.Ends = splitSlice(s.Ends, contents)
	s.Recount()
	if len(remainder.Contents) > 0 {
		remainder.Recount()
	}
	if len(s.Chunks) > 0 {
		s.Chunks, remainder.Chunks = splitSlice(s.Chunks, contents)
	}
	return remainder
}

// splitSlice copies both parts, so that neither keeps the other's elements in memory.
func splitSlice[T any](all []T, at int) (before, after []T) {
	return slices.Clone(all[:at]), slices.Clone(all[at:])
}
