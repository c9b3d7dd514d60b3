package deliver

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"chsink/internal/batch"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/source"
)

const (
	// maxRereads bounds the ranges of one batch that are read again side by side.
	maxRereads = 16
	// answerBytes is about the size of a broker's answer to one of them.
	answerBytes = 1 << 20
)

// reader gets a batch's messages again, from memory or from the broker.
type reader struct {
	options *Options
}

// read calls each with a span's chunks. It returns the number of offsets at the span's start
// that the broker has deleted.
func (r reader) read(ctx context.Context, span *batch.Span, each func(*source.Chunk) error) (deleted int64, err error) {
	if r.options.Rereader == nil {
		for _, chunk := range span.Chunks {
			if err := each(chunk); err != nil {
				return 0, err
			}
		}
		return 0, nil
	}

	var callersErr error
	deleted, err = r.options.Rereader.Reread(ctx, span.Partition, span.Start, span.End, func(chunk *source.Chunk) error {
		defer chunk.Release()
		callersErr = each(chunk)
		return callersErr
	})
	if callersErr != nil {
		return 0, callersErr
	}
	return deleted, problem.WithCause(status.CauseSource, err)
}

// runsOf cuts the chunk of a Rereader into runs of messages, each with the position behind it.
// That is where the next one starts, as a damaged message can stand for several offsets.
func runsOf(chunk *source.Chunk, length func() int) iter.Seq2[[]source.Message, source.Position] {
	return func(yield func([]source.Message, source.Position) bool) {
		for rest := chunk.Messages; len(rest) > 0; {
			run := rest[:min(len(rest), length())]
			rest = rest[len(run):]

			end := max(chunk.End, source.Position(run[len(run)-1].Offset+1))
			if len(rest) > 0 {
				end = source.Position(rest[0].Offset)
			}
			if !yield(run, end) {
				return
			}
		}
	}
}

// sideBySide runs a step that reads a span for each of them, so that their round trips to the
// broker overlap. They share half of the memory that is to spare. It stops at the first error.
func (r reader) sideBySide(ctx context.Context, spans []*batch.Span, step func(context.Context, *batch.Span) error) error {
	// The first span of a recovered batch shows how large the messages of the others may be.
	usualBytes := 0
	for len(spans) > 0 && (r.options.Rereader == nil || len(spans) == 1 || cmp.Or(spans[0].MessageBytes, usualBytes) == 0) {
		if err := step(ctx, spans[0]); err != nil {
			return err
		}
		usualBytes = spans[0].MessageBytes
		spans = spans[1:]
	}
	if len(spans) == 0 {
		return nil
	}

	// A source may have to unpack all of a range at once.
	costs := make([]int, len(spans))
	for i, span := range spans {
		costs[i] = answerBytes + cmp.Or(span.MessageBytes, usualBytes)*int(span.End-span.Start)
	}
	shared := max(min(r.options.Memory.Spare()/2, slices.Max(costs)*min(len(spans), maxRereads)), 1)
	r.options.Memory.Add(shared)
	defer r.options.Memory.Add(-shared)

	room := semaphore.NewWeighted(int64(shared))
	steps, stepsCtx := errgroup.WithContext(ctx)
	for i, span := range spans {
		weight := int64(min(max(costs[i], shared/maxRereads), shared))
		if room.Acquire(stepsCtx, weight) != nil {
			break
		}
		steps.Go(func() error {
			err := step(stepsCtx, span)
			if err == nil {
				room.Release(weight) // after an error no other is to begin
			}
			return err
		})
	}
	return cmp.Or(steps.Wait(), ctx.Err())
}

// turn lets steps that run side by side share a decoder. It may be held while a server is waited for.
type turn struct{ free *semaphore.Weighted }

func newTurn() turn { return turn{semaphore.NewWeighted(1)} }

func (t turn) take(ctx context.Context, work func() error) error {
	if err := t.free.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.free.Release(1)
	return work()
}
