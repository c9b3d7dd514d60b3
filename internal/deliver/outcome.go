package deliver

import (
	"errors"
	"sync/atomic"

	"chsink/internal/batch"
	"chsink/internal/problem"
	"chsink/internal/status"
)

// Outcome is how one try at a batch has ended.
type Outcome struct {
	Kind Kind
	// Err says why, for Retry and Held.
	Err error

	parts []*Attempt // for Split
	hold  *hold      // for Held
	// tooLarge is the size of a batch that has just been too much for the server's memory, or 0.
	tooLarge int
	// maxSpans is how many partitions the parts have at most, if the whole had too many for an intent.
	maxSpans int
}

// Kind is the kind of an Outcome.
type Kind int

// The kinds.
const (
	// Done means that nothing is left to do for the batch.
	Done Kind = iota
	// Retry means that the same batch is to be tried again later.
	Retry
	// Split means that two smaller batches take its place.
	Split
	// Held means that it waits for someone to act.
	Held

	// mended is a remedy's word that the batch is worth sending again at once. No try ends with it.
	mended
)

// failed is the outcome of a try that has met an error.
func failed(err error) Outcome {
	if held, ok := errors.AsType[*hold](err); ok {
		return Outcome{Kind: Held, Err: err, hold: held}
	}
	return Outcome{Kind: Retry, Err: err}
}

// Report tells the side that makes the batches what has become of one.
type Report struct {
	Lane *batch.Lane

	// Finished says that the batch has left the backlog. It has then been Written, or been
	// replaced by Parts, or been dropped or revoked.
	Finished, Written bool
	Parts             int

	// Problem is why it has not finished.
	Problem *problem.Problem
	// TooLarge, unless 0, is its size, which was too much for the server's memory.
	TooLarge int
	// PaceRows, unless 0, is how many rows like its own the tables now take in good time.
	PaceRows int
	// WasSlow says that its rows have taken the servers long.
	WasSlow bool
	// MaxSpans, unless 0, is the most partitions that a batch should have for its intent to fit.
	MaxSpans int
	// Unloads says that the sender is about to drop the rows of all its batches, and would
	// drop those of the open ones too if they were sealed now.
	Unloads bool
}

// holdReason is why a batch waits for someone to act.
type holdReason int

const (
	// otherPlacement means that its rows would go elsewhere than at its first send.
	// Resume has it sent under new tokens.
	otherPlacement holdReason = iota
	// deletedOffsets means that the broker has deleted a part of it. Resume has the rest sent.
	deletedOffsets
	// failedView means that each try would repeat its rows. Resume allows one more.
	failedView
	// badMessage means that it starts with a message that must not become a dead letter.
	// Resume only has it tried again.
	badMessage
)

// hold is the error of a batch that waits for someone to act.
type hold struct {
	reason  holdReason
	problem *problem.Problem
	// waived is set by Resume, on any goroutine.
	waived atomic.Bool
}

func (h *hold) Error() string { return h.problem.Error() }

func (h *hold) Unwrap() error { return h.problem }

// holdFor holds the batch. If it is held for the very same already, a waiver that has just come stays valid.
func (a *Attempt) holdFor(reason holdReason, cause status.Cause, why error) error {
	if a.hold == nil || a.hold.reason != reason || a.hold.Error() != why.Error() {
		a.hold = &hold{reason: reason, problem: &problem.Problem{Err: why, Cause: cause, Paused: true}}
	}
	return a.hold
}

// useWaiver reports whether the batch was held for this reason and has been resumed since.
// A waiver serves once.
func (a *Attempt) useWaiver(reason holdReason) bool {
	if a.hold == nil || a.hold.reason != reason || !a.hold.waived.Load() {
		return false
	}
	a.hold = nil
	return true
}

// lastingHold returns a hold that only Resume can end, unless it has. The other holds end by
// themselves when the tables change, so each try looks at those anew.
func (a *Attempt) lastingHold() error {
	waived := a.useWaiver(failedView)
	if waived || a.hold == nil || a.hold.waived.Load() {
		return nil
	}
	if a.hold.reason == failedView || a.hold.reason == deletedOffsets {
		return a.hold
	}
	return nil
}
