package deliver

import (
	"cmp"
	"context"
	"slices"

	"chsink/internal/batch"
	"chsink/internal/column"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// A witness is a row that passes where another was refused. Until there is one, the fault may be
// the server's or the table's, and no message becomes a dead letter for it.

const (
	// witnessesInBatch is about how many of a batch's messages one search tries, and
	// witnessesNearby how many of each range beside it.
	witnessesInBatch, witnessesNearby = 32, 8
	// nearbyOffsets is the length of such a range, and nearbySpans for how many spans they are read.
	nearbyOffsets, nearbySpans = 100, 4
	// maxKeptWitness bounds the bytes of a message that is kept from one batch to the next.
	maxKeptWitness = 64 << 10
)

// keepWitness keeps a message of a written batch, if it cannot be read again.
func (f *finder) keepWitness(b *batch.Batch) {
	for _, span := range b.Spans {
		if len(span.Chunks) == 0 || span.Tally.Rows == 0 || span.Tally.DeadLetters > 0 {
			continue
		}
		messages := span.Chunks[0].Messages
		if len(messages) > 0 && len(messages[0].Value) <= maxKeptWitness {
			f.written = []source.Message{transcode.Clone(&messages[0])}
			return
		}
	}
}

// findWitness tries other rows until a refusal may be blamed on its own. It fails if none passes.
// Each search of a batch tries other messages.
func (f *finder) findWitness(ctx context.Context, a *Attempt, b *bisection, s suspicion) error {
	a.witnessSearches++
	w := witnessSearch{finder: f, bisection: b, suspicion: s, seen: a.witnessSearches}

	stride := max(a.batch.Tally().Messages/witnessesInBatch, 1)
	for _, span := range a.batch.Spans {
		w.trySpan(ctx, span, stride)
	}
	for _, span := range f.spansNear(a.batch) {
		w.trySpan(ctx, span, max(span.Tally.Messages/witnessesNearby, 1))
	}
	w.tryMessages(ctx, f.written, 1)
	if s.refusal.Class == writer.Row {
		w.tryMadeUpRows(ctx)
	}

	if w.isOver() {
		return w.err
	}
	return refusesEveryRow(s.refusal)
}

// spansNear lists the messages before a batch, and the newest after it.
func (f *finder) spansNear(b *batch.Batch) (spans []*batch.Span) {
	if f.options.Rereader == nil {
		return nil
	}
	ends := map[*source.Assignment]source.Position{}
	if f.options.Lags != nil {
		for _, lag := range f.options.Lags() {
			ends[lag.Assignment] = lag.Confirmed + source.Position(lag.Messages)
		}
	}

	var before, after []*batch.Span
	for _, span := range b.Spans {
		if span.Start > 0 {
			before = append(before, batch.NewSpan(span.Partition, max(span.Start-nearbyOffsets, 0), span.Start))
		}
	}
	// The batch may be the first of its partitions, while others have had messages since.
	for assignment, end := range ends {
		if assignment.Partition.Topic == b.Spans[0].Partition.Topic && end > 0 {
			after = append(after, batch.NewSpan(assignment.Partition, max(end-nearbyOffsets, 0), end))
		}
	}
	slices.SortFunc(after, func(a, b *batch.Span) int {
		return cmp.Or(cmp.Compare(b.End, a.End), cmp.Compare(a.Partition.Name, b.Partition.Name))
	})

	return slices.Concat(before[:min(len(before), nearbySpans)], after[:min(len(after), nearbySpans)])
}

// witnessSearch is one call of findWitness. Its methods do nothing once it is over.
type witnessSearch struct {
	finder    *finder
	bisection *bisection
	suspicion suspicion

	// seen counts the messages that have gone by, from a start that differs between searches.
	seen int
	err  error
}

func (w *witnessSearch) isOver() bool { return w.err != nil || w.bisection.hasWitnessFor(w.suspicion) }

// trySpan passes over a range that cannot be read, as others may still have a witness.
func (w *witnessSearch) trySpan(ctx context.Context, span *batch.Span, stride int) {
	if w.isOver() {
		return
	}
	_, _ = w.finder.reader.read(ctx, span, func(chunk *source.Chunk) error {
		w.tryMessages(ctx, chunk.Messages, stride)
		return nil
	})
}

// tryMessages tries one message in so many, each by itself.
func (w *witnessSearch) tryMessages(ctx context.Context, messages []source.Message, stride int) {
	for i := range messages {
		w.seen++
		if w.seen%stride == 0 && !w.isOver() {
			_, _, w.err = w.bisection.ask(ctx, messages[i:i+1])
		}
	}
}

// tryMadeUpRows tries a row of zeros and a row of ones. They show that a table's expressions can
// pass at all. A view needs a real message, as it may throw on all that are ever sent.
func (w *witnessSearch) tryMadeUpRows(ctx context.Context) {
	for _, text := range []string{"0", "1"} {
		if w.isOver() {
			return
		}

		row := w.bisection.plan().MadeUpRow(text)
		_, refusal, err := w.bisection.scratch.Try(ctx, row)
		if err == nil && passes(writer.Row, refusal) {
			w.bisection.addWitness(writer.Row, []column.Block{row})
		}
		w.err = err
	}
}
