package deliver

import (
	"context"
	"slices"
	"time"

	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/source"
)

// confirmer takes step 4 of the protocol: it stores the positions behind a batch, which erases its intent.
//
// The next batch's intent is stored at those same positions, and replaces the old one. So on a far
// broker a confirmation is left to that intent, which saves a busy lane one of two commits. It
// belongs to its sender's goroutine.
type confirmer struct {
	options *Options
	// left is the written batch whose confirmation the next intent is to bring, or nil.
	left *Attempt
}

// confirm confirms a batch, unless it can leave that to the next one, which may be nil.
func (c *confirmer) confirm(ctx context.Context, a, next *Attempt) error {
	took := a.trip.recording // what a confirmation would take
	if c.mayLeaveTo(a, next) {
		c.left = a
	} else {
		began := time.Now()
		if err := c.store(ctx, a); err != nil {
			return err
		}
		took = time.Since(began)
	}

	if a.trip != (trip{}) {
		a.trip.waited += took
		c.options.Distance.noteTrip(a.trip)
	}
	return nil
}

func (c *confirmer) mayLeaveTo(a, next *Attempt) bool {
	isReady := next != nil && next.phase == unsent && next.batch.Plans != nil
	return isReady && c.options.Policy.Exact && c.options.Distance.IsFar() && endsAt(a, next.starts())
}

// endsAt reports whether a batch is still ours, and the marks have all of its ends.
func endsAt(a *Attempt, marks []source.Mark) bool {
	ends := a.ends()
	return len(ends) > 0 && !slices.ContainsFunc(ends, func(end source.Mark) bool { return !slices.Contains(marks, end) })
}

// record stores an intent, and with it the confirmation that was left.
func (c *confirmer) record(ctx context.Context, intent string, starts []source.Mark) error {
	// The batch may have been cut since, and have lost some of the partitions.
	if c.left != nil && !endsAt(c.left, starts) {
		if err := c.catchUp(ctx); err != nil {
			return err
		}
	}

	if err := c.options.Log.Record(ctx, intent, starts); err != nil {
		return problem.WithCause(status.CauseSource, err)
	}
	if c.left != nil {
		c.noteConfirmed(c.left)
		c.left = nil
	}
	return nil
}

// catchUp stores a confirmation that was left to an intent which has not come.
func (c *confirmer) catchUp(ctx context.Context) error {
	if c.left == nil {
		return nil
	}
	if err := c.store(ctx, c.left); err != nil {
		return err
	}
	c.left = nil
	return nil
}

func (c *confirmer) store(ctx context.Context, a *Attempt) error {
	ends := a.ends()
	if len(ends) == 0 {
		return nil
	}

	if err := c.options.Log.Confirm(ctx, ends); err != nil {
		return problem.WithCause(status.CauseSource, err)
	}
	c.noteConfirmed(a)
	return nil
}

func (c *confirmer) noteConfirmed(a *Attempt) {
	c.options.hideFailures(a.batch)
	c.options.Meter.Confirmed(a.batch, a.phase == dropped)
	for _, span := range a.batch.Spans {
		if span.Owned() {
			span.Track.Confirm(span.End)
		}
	}
}
