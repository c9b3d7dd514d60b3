package deliver

import (
	"context"
	"errors"
	"fmt"

	"chsink/internal/batch"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/transcode"
	"chsink/source"
)

// heldLetterBytes is how much of its dead letters a batch that must stay whole keeps in memory while it is built.
const heldLetterBytes = 4 << 20

// errFull ends the reading of a span, as the batch has all that it may have.
var errFull = errors.New("the batch is full")

// rebuild is one pass that decodes some of a batch's spans again. Messages that the server has
// refused become dead letters.
//
// The rows can be far larger than before, as after ADD COLUMN. A batch that is still free to change
// then ends where it is full, and the rest follows it. Any other is built whole, whatever that takes.
type rebuild struct {
	options *Options
	attempt *Attempt
	decoder *transcode.Decoder
	// mayEndEarly says that the batch is full at its limits, or when the memory is.
	mayEndEarly bool

	// turn guards the decoder, the attempt and all that follows.
	turn  turn
	yield transcode.Yield
	// rows and size are those of the batch so far, and beside is what else the attempt holds.
	rows, size, beside int
	letterBytes        int
	isFull             bool
	// unfinished are the spans that have not been built to their end.
	unfinished map[*batch.Span]bool
	deleted    map[*batch.Span]int64
}

// rebuildSpans builds some spans of a batch, whose other spans follow the same plans already.
// After an error the batch has no rows in memory.
func rebuildSpans(ctx context.Context, options *Options, a *Attempt, plans *transcode.Plans, spans []*batch.Span) error {
	decoder, err := a.newDecoder(plans)
	if err != nil {
		a.unload(options.Memory)
		return problem.WithCause(status.CauseSchema, err)
	}

	r := &rebuild{
		options: options, attempt: a, decoder: decoder, mayEndEarly: options.Pace != nil && a.phase == unsent,
		turn: newTurn(), unfinished: map[*batch.Span]bool{}, deleted: map[*batch.Span]int64{},
	}
	if err := r.run(ctx, spans); err != nil {
		a.unload(options.Memory)
		return err
	}

	a.batch.Plans = plans
	a.loadedSize = a.batch.Size()
	a.settle(options.Memory)
	return nil
}

func (r *rebuild) run(ctx context.Context, spans []*batch.Span) error {
	a := r.attempt
	a.lettersStored = false
	for _, span := range spans {
		span.Unload()
		r.unfinished[span] = true
	}
	for _, content := range a.batch.Contents() {
		r.rows += content.Tally.Rows
		r.size += content.Size()
	}
	r.beside = a.size() - r.size

	if err := (reader{r.options}).sideBySide(ctx, spans, r.buildSpan); err != nil {
		return err
	}
	if err := r.countDeleted(); err != nil {
		return err
	}
	if len(r.unfinished) > 0 {
		a.postpone(a.batch.KeepBuilt(r.unfinished))
	}
	return nil
}

func (r *rebuild) buildSpan(ctx context.Context, span *batch.Span) error {
	err := r.turn.take(ctx, r.checkRoom)
	var deleted int64
	if err == nil {
		deleted, err = reader{r.options}.read(ctx, span, func(chunk *source.Chunk) error {
			return r.turn.take(ctx, func() error { return r.addChunk(ctx, span, chunk) })
		})
	}

	isWhole := err == nil
	if errors.Is(err, errFull) {
		deleted, err = r.deletedFromBuilt(ctx, span)
	}
	if err != nil {
		return err
	}

	return r.turn.take(ctx, func() error {
		r.deleted[span] = deleted
		if isWhole {
			delete(r.unfinished, span)
			span.Recount()
		}
		return nil
	})
}

func (r *rebuild) checkRoom() error {
	if r.isFull {
		return errFull
	}
	return nil
}

// addChunk decodes a chunk in runs that suit the size of its rows. A chunk that is kept stays
// whole, as only the positions at its ends are known.
func (r *rebuild) addChunk(ctx context.Context, span *batch.Span, chunk *source.Chunk) error {
	span.NoteMessages(chunk)
	if r.options.Rereader == nil {
		if err := r.checkRoom(); err != nil {
			return err
		}
		content, err := r.decoder.Decode(ctx, chunk.Messages, r.attempt.refusalOf)
		if err != nil {
			return err
		}
		return r.add(ctx, span, content, chunk.End)
	}

	for run, end := range runsOf(chunk, r.runLength) {
		if err := r.addRun(ctx, span, run, end); err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuild) runLength() int {
	if !r.yield.IsKnown() {
		return 1
	}
	length := r.yield.RunLength(r.decoder.Plans())
	if r.mayEndEarly {
		return min(length, r.yield.MessagesFor(r.options.Limits.Rows-r.rows))
	}
	return length
}

// addRun makes several contents of a run whose rows are far larger than was foreseen.
func (r *rebuild) addRun(ctx context.Context, span *batch.Span, messages []source.Message, end source.Position) error {
	for len(messages) > 0 {
		if err := r.checkRoom(); err != nil {
			return err
		}
		content, err := r.decoder.DecodeSome(ctx, messages, r.attempt.refusalOf)
		if err != nil {
			return err
		}

		messages = messages[content.Tally.Messages:]
		contentEnd := end
		if len(messages) > 0 {
			contentEnd = source.Position(messages[0].Offset)
		}
		if err := r.add(ctx, span, content, contentEnd); err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuild) add(ctx context.Context, span *batch.Span, content transcode.Content, end source.Position) error {
	span.Append(content, end)
	r.yield = transcode.YieldOf(&content, 0)
	r.rows += content.Tally.Rows
	r.size += content.Size()
	for i := range content.Rejected {
		r.letterBytes += content.Rejected[i].Size()
	}

	// Letters of chunks that are kept would free nothing but their copies.
	if r.letterBytes > heldLetterBytes && !r.mayEndEarly && r.options.Rereader != nil {
		if err := r.storeLetters(ctx); err != nil {
			return err
		}
	}
	isOverdrawn := r.charge()
	r.isFull = r.mayEndEarly && (r.rows >= r.options.Limits.Rows || r.size >= r.options.Limits.Bytes || isOverdrawn)
	return nil
}

// charge takes from the budget what the attempt has grown by. It reports whether that was more than was to spare.
func (r *rebuild) charge() (isOverdrawn bool) {
	growth := r.size + r.beside - int(r.attempt.charged.Load())
	if growth <= 0 {
		return false
	}
	r.options.Memory.Add(growth)
	r.attempt.charged.Add(int64(growth))
	return r.options.Memory.Spare() < 0
}

// storeLetters writes the dead letters so far, and drops them from the batch. They count as before.
func (r *rebuild) storeLetters(ctx context.Context) error {
	a := r.attempt
	// Under dead_letters.stop the batch is about to be held, and its tally says why.
	if !r.options.Policy.StopAtBadMessage {
		if err := r.options.DeadLetters.Write(ctx, r.options.shownLetters(a.batch), a.published); err != nil {
			return err
		}
	}

	r.size -= a.batch.DropRejected()
	r.letterBytes = 0
	return nil
}

// deletedFromBuilt counts the offsets that the broker has deleted from the part of a span that has
// been built. A reading that is cut short does not say, so one with gaps is done again.
func (r *rebuild) deletedFromBuilt(ctx context.Context, span *batch.Span) (int64, error) {
	if r.options.Rereader == nil || len(span.Contents) == 0 {
		return 0, nil
	}

	built := batch.NewSpan(span.Partition, span.Start, span.Ends[len(span.Ends)-1])
	gaps := int64(built.End - built.Start)
	for i := range span.Contents {
		gaps -= int64(span.Contents[i].Tally.Messages)
	}
	if gaps <= 0 {
		return 0, nil
	}

	deleted, err := reader{r.options}.read(ctx, built, func(*source.Chunk) error { return nil })
	return min(deleted, gaps), err
}

// countDeleted counts as lost the deleted offsets that have not been counted before, unless the
// mapping is to stop at a loss.
func (r *rebuild) countDeleted() error {
	var lost int64
	for span, deleted := range r.deleted {
		lost += span.NewlyDeleted(deleted)
	}
	if lost == 0 {
		return nil
	}

	err := fmt.Errorf("the broker has deleted %d offsets of a batch that is not known to be written", lost)
	if r.options.Policy.StopOnLoss {
		waived := r.attempt.useWaiver(deletedOffsets)
		if !waived {
			return r.attempt.holdFor(deletedOffsets, status.CauseSource, fmt.Errorf("%w; to go on, run sink resume", err))
		}
	}

	for span, deleted := range r.deleted {
		span.LostBefore = max(span.LostBefore, span.Start+source.Position(deleted))
	}
	r.options.Meter.Count(status.Counts{Lost: lost})
	r.options.Logger.Error("sending the rest of a batch", "error", err, "lost", lost)
	return nil
}
