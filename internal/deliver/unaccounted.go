package deliver

import (
	"context"
	"time"

	"chsink/internal/batch"
	"chsink/internal/status"
)

// Unaccounted is the Memory and the Meter of a command, which has one batch of bounded size
// at a time, and no metrics.
type Unaccounted struct{}

// Add does nothing.
func (Unaccounted) Add(int) {}

// Reserve never waits.
func (Unaccounted) Reserve(context.Context, int) (func(), error) { return func() {}, nil }

// Spare is 0.
func (Unaccounted) Spare() int { return 0 }

// Tight is false.
func (Unaccounted) Tight() bool { return false }

// Count does nothing.
func (Unaccounted) Count(status.Counts) {}

// Inserted does nothing.
func (Unaccounted) Inserted(int, time.Duration) {}

// Confirmed does nothing.
func (Unaccounted) Confirmed(*batch.Batch, bool) {}
