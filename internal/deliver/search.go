package deliver

import (
	"context"
	"errors"
	"slices"

	"chsink/internal/batch"
	"chsink/internal/column"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// A search tries about so many bytes at once, and so many messages at most.
const trialBytes, trialMessages = 4 << 20, 20_000

// search is one pass over a batch for the messages that a scratch refuses.
//
// The rows in memory show which spans have any. Only those are read again, as a row does not say
// which message it is from.
type search struct {
	finder    *finder
	attempt   *Attempt
	bisection *bisection

	// suspected are the spans of which rows have been refused.
	suspected map[*batch.Span]bool

	// turn guards the bisection and all that follows, while spans are read side by side.
	turn turn
	// gathered are copies of the messages that are to be tried next.
	gathered      []source.Message
	gatheredBytes int
	// missedSome says that the batch has rows of messages that could not be read again.
	missedSome bool
}

// spanBlock is some rows of a span.
type spanBlock struct {
	span  *batch.Span
	block column.Block
}

// run returns the spans that it has looked into.
func (s *search) run(ctx context.Context) ([]*batch.Span, error) {
	if err := s.findSuspected(ctx); err != nil {
		return nil, err
	}

	spans := slices.DeleteFunc(slices.Clone(s.attempt.batch.Spans), func(span *batch.Span) bool { return !s.suspected[span] })
	if err := s.finder.reader.sideBySide(ctx, spans, s.readSpan); err != nil {
		return nil, err
	}
	return spans, s.tryGathered(ctx)
}

// findSuspected tries the rows for all shards, as the others would be refused next.
func (s *search) findSuspected(ctx context.Context) error {
	var group []spanBlock
	size := 0
	for _, span := range s.attempt.batch.Spans {
		for _, block := range span.Blocks(s.bisection.table) {
			group = append(group, spanBlock{span, block})
			size += block.Size()
			if size < trialBytes {
				continue
			}
			if err := s.suspectAmong(ctx, group); err != nil {
				return err
			}
			group, size = nil, 0
		}
	}
	return s.suspectAmong(ctx, group)
}

// suspectAmong marks the spans whose blocks in a group are refused.
func (s *search) suspectAmong(ctx context.Context, group []spanBlock) error {
	group = slices.DeleteFunc(slices.Clone(group), func(b spanBlock) bool { return s.suspected[b.span] })
	if len(group) == 0 {
		return nil
	}
	blocks := make([]column.Block, len(group))
	for i := range group {
		blocks[i] = group[i].block
	}

	refusal, err := s.bisection.tryRows(ctx, blocks...)
	if err != nil || refusal == nil {
		return err
	}
	if isOneSpan := group[0].span == group[len(group)-1].span; isOneSpan {
		s.suspected[group[0].span] = true
		return nil
	}

	if writer.ViolatesConstraint(refusal) {
		found, err := s.suspectViolators(ctx, group, blocks)
		if err != nil {
			return err
		}
		if found {
			return s.suspectAmong(ctx, group)
		}
	}

	half := len(group) / 2
	if err := s.suspectAmong(ctx, group[:half]); err != nil {
		return err
	}
	return s.suspectAmong(ctx, group[half:])
}

// suspectViolators marks all spans that violate a constraint, in one round trip.
func (s *search) suspectViolators(ctx context.Context, group []spanBlock, blocks []column.Block) (found bool, err error) {
	var owners []uint32
	for i, block := range blocks {
		owners = appendOwner(owners, i, block.Rows)
	}

	violations, err := s.bisection.scratch.Violations(ctx, owners, blocks...)
	for i := range violations {
		s.suspected[group[i].span] = true
	}
	return len(violations) > 0, err
}

func (s *search) readSpan(ctx context.Context, span *batch.Span) error {
	deleted, err := s.finder.reader.read(ctx, span, func(chunk *source.Chunk) error {
		return s.turn.take(ctx, func() error { return s.gather(ctx, span, chunk.Messages) })
	})
	if err != nil || span.NewlyDeleted(deleted) == 0 {
		return err
	}
	return s.turn.take(ctx, func() error {
		s.missedSome = true
		return nil
	})
}

// gather copies messages, and tries them whenever there are enough.
func (s *search) gather(ctx context.Context, span *batch.Span, messages []source.Message) error {
	rowBytes := span.Size() / max(span.Tally.Messages, 1)
	for i := range messages {
		m := &messages[i]
		s.gathered = append(s.gathered, transcode.Clone(m))
		s.gatheredBytes += max(len(m.Key)+len(m.Value), rowBytes)
		if s.gatheredBytes < trialBytes && len(s.gathered) < trialMessages {
			continue
		}
		if err := s.tryGathered(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) tryGathered(ctx context.Context) error {
	messages := s.gathered
	s.gathered, s.gatheredBytes = nil, 0

	s.bisection.group = messages
	for {
		err := s.bisection.try(ctx, messages)
		unproven, needsWitness := errors.AsType[suspicion](err)
		switch {
		case err == nil:
			return s.bisection.convictSuspects(ctx)
		case !needsWitness:
			return err
		}

		if err := s.finder.findWitness(ctx, s.attempt, s.bisection, unproven); err != nil {
			return err
		}
	}
}
