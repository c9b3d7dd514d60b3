package deliver

import (
	"context"
	"maps"

	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/schema"
	"chsink/source"
)

// reviewTruncations makes dead letters of the batch's truncations that must not be applied.
func (s *Sender) reviewTruncations(ctx context.Context, a *Attempt, version *schema.Version) error {
	if s.options.Truncator == nil {
		return nil
	}
	refusals, err := s.options.Truncator.Review(ctx, version, a.batch.Tally().Truncations)
	if err != nil || len(refusals) == 0 {
		return err
	}

	for id, reason := range refusals {
		refusals[id] = deadletter.Vouch(reason) // it has the statement to run, and of the event only its version
	}
	maps.Copy(refusals, a.refused)
	a.refused, a.refusedUnder = refusals, version.Plans
	return s.builder.rebuild(ctx, a, version.Plans)
}

// applyTruncations comes between a batch's rows and its confirmation. So it also removes the
// batch's own older rows, and whoever sends those again removes them again.
func (s *Sender) applyTruncations(ctx context.Context, a *Attempt) error {
	if s.options.Truncator == nil || a.phase != written {
		return nil
	}
	return s.options.Truncator.Apply(ctx, a.batch.Tally().Truncations, &a.removal)
}

// splitAtTruncation ends a batch with its first truncation. Under version: source, a snapshot's rows are
// below every truncation, so one must not be applied after those that follow it.
func (s *Sender) splitAtTruncation(a *Attempt) (parts []*Attempt, isSplit bool) {
	truncations := a.batch.Tally().Truncations
	if len(truncations) == 0 || !s.options.Truncator.RemovesSnapshots() || a.phase != unsent {
		return nil, false
	}
	return s.mender.split(a, func(span *batch.Span) source.Position {
		if *span.Partition != truncations[0].Partition {
			return span.End
		}
		return source.Position(truncations[0].Offset + 1)
	})
}
