package backfill

import (
	"context"
	"slices"

	"chsink/source"
)

// Progress follows how much of a range is confirmed. It serves one goroutine.
type Progress struct {
	spans   Spans
	reached Positions
	// unverified has the topics that the broker has not shown to be confirmed to their ends.
	unverified []string
}

// NewProgress starts with nothing confirmed.
func NewProgress(spans Spans) *Progress {
	return &Progress{spans: spans, reached: Positions{}, unverified: spans.Topics()}
}

// Note takes what a source says of its assignments, and returns their lags within the range.
func (p *Progress) Note(lags []source.Lag) []source.Lag {
	within := slices.Clone(lags)
	for i, lag := range lags {
		key := keyOf(lag.Assignment.Partition)
		span := p.spans[key]
		p.reached[key] = lag.Confirmed

		within[i].Messages = span.Offsets() - span.OffsetsBefore(lag.Confirmed)
		within[i].Unknown = lag.Unknown && within[i].Messages > 0
	}
	return within
}

// Done counts the offsets that are known to be confirmed.
func (p *Progress) Done() (count int64) {
	for key, span := range p.spans {
		count += span.OffsetsBefore(p.reached[key])
	}
	return count
}

// Verify asks the broker whether all of the range is confirmed, by whichever members of the group.
func (p *Progress) Verify(ctx context.Context, group source.Locator) (isFinished bool, err error) {
	for len(p.unverified) > 0 {
		topic := p.unverified[0]
		stored, err := group.Confirmed(ctx, topic)
		if err != nil {
			return false, err
		}

		isConfirmed := true
		for key, span := range p.spans {
			if key.Topic == topic {
				p.reached[key] = stored[key.Partition]
				isConfirmed = isConfirmed && span.OffsetsBefore(stored[key.Partition]) == span.Offsets()
			}
		}
		if !isConfirmed {
			return false, nil
		}
		p.unverified = p.unverified[1:]
	}
	return true, nil
}
