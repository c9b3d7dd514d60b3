package nats

import (
	"context"
	"fmt"
)

// deletedBefore returns the position before which retention may have made a run's gaps. A consumer
// passes over deleted messages without a word, so only the stream's first sequence shows them.
func (s stream) deletedBefore(ctx context.Context, opened streamInfo, filter string, fetched run) (int64, error) {
	// Each replica lets messages expire by its own clock, so the consumer's may lack one that the leader has yet to delete.
	if opened.Config.MaxAge > 0 {
		from, to := widestGap(fetched)
		sequence, err := s.firstBetween(ctx, filter, from, to)
		if err != nil {
			return 0, err
		}
		if sequence < to {
			return 0, fmt.Errorf("the consumer has passed over message %d, which the stream's leader has", sequence)
		}
	}

	info, err := s.info(ctx)
	if err != nil {
		return 0, err
	}
	return info.first(), nil
}

func widestGap(r run) (start, end int64) {
	for from, to := range r.gaps() {
		if to-from > end-start {
			start, end = from, to
		}
	}
	return start, end
}

// countDeleted counts the sequences that a run lacks, and that retention has taken.
func (s stream) countDeleted(ctx context.Context, opened streamInfo, filter string, fetched run) (deleted int64, err error) {
	if !fetched.hasGaps() {
		return 0, nil
	}
	first, err := s.deletedBefore(ctx, opened, filter, fetched)
	for from, to := range fetched.gaps() {
		deleted += max(min(to, first)-from, 0)
	}
	return deleted, err
}
