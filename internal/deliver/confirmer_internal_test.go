package deliver

import (
	"context"
	"slices"
	"testing"

	"chsink/internal/batch"
	"chsink/source"
)

// callLog is a Log and a Meter that lists what it is told.
type callLog struct {
	Meter
	calls []string
}

func (l *callLog) Record(context.Context, string, []source.Mark) error {
	l.calls = append(l.calls, "record")
	return nil
}

func (l *callLog) Confirm(context.Context, []source.Mark) error {
	l.calls = append(l.calls, "confirm")
	return nil
}

func (l *callLog) Confirmed(*batch.Batch, bool) { l.calls = append(l.calls, "count") }

func TestAnIntentThatLacksAPartitionDoesNotStandInForItsConfirmation(t *testing.T) {
	written := &Attempt{batch: &batch.Batch{}}
	for range 2 {
		written.batch.Spans = append(written.batch.Spans, &batch.Span{End: 5, Track: batch.NewTrack(&source.Assignment{})})
	}
	log := &callLog{}
	c := confirmer{options: &Options{Log: log, Meter: log}, left: written}

	err := c.record(t.Context(), "next", written.ends()[:1])
	if want := []string{"confirm", "count", "record"}; err != nil || !slices.Equal(log.calls, want) {
		t.Errorf("got %q and %v, want %q", log.calls, err, want)
	}
}
