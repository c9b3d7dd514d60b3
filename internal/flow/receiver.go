package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"chsink/internal/batch"
	"chsink/internal/deliver"
	"chsink/internal/intent"
	"chsink/internal/printable"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/transcode"
	"chsink/source"
)

// This file has a worker's side of source.Receiver, which says what each method means.

// flushPatience is how many failed tries a flush waits out. What it leaves is not lost, and
// holding up a rebalance would stop the group's other mappings.
const flushPatience = 3

// Assigned starts an assignment, and returns where to read it from. If it comes with the intent
// of an open batch, that batch is recovered first.
func (w *Worker) Assigned(a *source.Assignment) source.Position {
	w.options.Log.Debug("assigned", "topic", a.Partition.Topic, "partition", a.Partition.Name, "position", int64(a.Start))
	open, start := w.openBatchOf(a)
	w.intake.assign(a, open, start)
	return start
}

// openBatchOf returns the intent to recover, or nil, and the position at which to read on.
func (w *Worker) openBatchOf(a *source.Assignment) (*intent.Intent, source.Position) {
	if !w.recovers || !intent.Is(a.Intent) {
		return nil, a.Start
	}
	p := a.Partition
	open, err := intent.Parse(a.Intent)
	if err != nil {
		w.halt(a, status.CauseGuarantee, fmt.Errorf("partition %s of %s: %w; run the release that wrote it until it is closed, "+
			"or else use sink seek to move it to where it stands, which erases the intent and may repeat that batch", p.Name, p.Topic, err))
		return nil, a.Start
	}

	if open.TopicID != p.TopicID && open.TopicID != "" && p.TopicID != "" {
		if goOn := w.reset(a, "the group's offset belongs to another topic of this name", 0); !goOn {
			return nil, a.Start
		}
		return nil, 0
	}
	at := slices.IndexFunc(open.Ranges, func(r intent.Range) bool { return r.Partition == p.Name })
	if at < 0 || open.Ranges[at].Start != a.Start {
		w.options.Log.Warn("the offset has been moved away from its intent; reading from there", "topic", p.Topic, "partition", p.Name)
		return nil, a.Start
	}
	return open, open.Ranges[at].End
}

func (w *Worker) halt(a *source.Assignment, cause status.Cause, why error) {
	w.gate.haltFor(a, &problem.Problem{Err: why, Cause: cause, Paused: true})
	w.options.Log.Error("paused", "cause", cause, "error", why)
}

// Room reports whether a chunk may be delivered now. If not, the channel is closed when that
// is worth asking again.
func (w *Worker) Room() (bool, <-chan struct{}) {
	if w.gate.closed(w.intake.load()) == notClosed {
		return true, nil
	}

	// The gate is asked again with the channel in hand, so that no change is missed.
	changed := w.options.Budget.room.next()
	load := w.intake.load()
	reason := w.gate.closed(load)
	if reason == outOfMemory && load.Sealed == 0 {
		// No batch can grow, so waiting for its interval would only idle the senders.
		w.Seal()
	}
	return reason == notClosed, changed
}

// ChunkMessages is the most messages that the next chunk should have, for the memory of its rows
// and for the rate limit.
func (w *Worker) ChunkMessages() int {
	plans := w.plans()
	if plans == nil {
		return 1
	}
	return min(w.forecast.under(plans).RunLength(plans), w.gate.throttle.chunkMessages())
}

// plans is nil if the tables have not been read yet.
func (w *Worker) plans() *transcode.Plans {
	if version := w.options.Tables.Current(); version != nil {
		return version.Plans
	}
	return nil
}

// Deliver has the pool decode a chunk, and the intake join the result to a batch.
func (w *Worker) Deliver(chunk *source.Chunk) {
	plans := w.plans()
	charge := w.forecast.charge(plans, chunk)
	w.account.Add(charge)
	fragment := w.intake.begin(chunk)

	w.gate.throttle.submit(job{plans: plans, chunk: chunk, charge: charge, done: func(content transcode.Content) {
		w.forecast.note(plans, chunk, &content)
		w.gate.nextCharge.Store(int64(w.forecast.charge(plans, chunk)))
		wasMeasuring := !w.gate.hasMeasured.Load()
		if content.Tally.Messages > 0 {
			w.gate.hasMeasured.Store(true)
		}

		fragment.Content = content
		if w.keepsChunks {
			fragment.Chunk = chunk
		} else {
			chunk.Release()
		}
		w.account.Add(fragment.Size() - charge)

		var wasLagging bool
		w.intake.change(func(assembler *batch.Assembler) {
			wasLagging = w.gate.hasTooManyEarly(assembler.Load())
			assembler.Add(fragment, time.Now())
		})
		w.progress.notify()
		if wasLagging || wasMeasuring {
			w.options.Budget.room.notify()
		}
	}})
}

// Seal has all that has been delivered written, without waiting for the batches' interval.
func (w *Worker) Seal() { w.intake.change((*batch.Assembler).Flush) }

// Flush waits until all that was delivered under the assignments has been confirmed. It gives up
// when only senders that keep failing are left, and then says why.
func (w *Worker) Flush(ctx context.Context, assignments []*source.Assignment) error {
	var triesAtStart [maxSenders]int
	for sender := range triesAtStart {
		_, triesAtStart[sender] = w.gate.failureOf(sender)
	}
	endHurry := w.gate.throttle.hurry()
	defer endHurry()
	w.Seal()
	w.senders.each((*deliver.Sender).Hurry)

	for {
		changed := w.progress.next()

		var lastFailure error
		anyUnderWay := false
		for _, sender := range w.intake.sendersOfUnconfirmed(assignments) {
			failure, tries := w.gate.failureOf(sender)
			if failure != nil && tries >= triesAtStart[sender]+flushPatience {
				lastFailure = failure
				continue
			}

			anyUnderWay = true
			if failure != nil && failure.Slow() {
				w.senders.hurry(sender)
			}
		}
		if !anyUnderWay {
			return lastFailure
		}

		select {
		case <-changed:
		case <-ctx.Done():
			return errors.New("ClickHouse or the broker has not answered in time")
		case <-w.life.Done():
			return errors.New("the mapping has stopped")
		}
	}
}

// Revoked ends the assignments.
func (w *Worker) Revoked(assignments []*source.Assignment) {
	for _, a := range assignments {
		unconfirmed := w.intake.revoke(a)
		w.options.Log.Debug("revoked", "topic", a.Partition.Topic, "partition", a.Partition.Name, "unconfirmed", unconfirmed)
	}
	w.gate.liftHalts(assignments)
	w.senders.each((*deliver.Sender).Hurry) // a batch that is no longer ours need not wait out its backoff
	w.notify()
}

// Lost reports whether to read on at to, as the broker no longer has from.
func (w *Worker) Lost(a *source.Assignment, from, to source.Position) bool {
	p := a.Partition
	switch {
	case from == source.Gone:
		return w.reset(a, a.Reset, to)
	case to < from:
		return w.acceptLoss(a, to, status.Counts{Resets: 1}, fmt.Errorf(
			"the log of %s, partition %s, has been cut short: it no longer leads to offset %d, and can be read from %d", p.Topic, p.Name, from, to))
	}
	return w.acceptLoss(a, to, status.Counts{Lost: int64(to - from)}, fmt.Errorf(
		"the broker has deleted offsets %d to %d of %s, partition %s, before they were read", from, to-1, p.Topic, p.Name))
}

// reset reports whether to read a partition from to, as nobody knows where the group stood.
func (w *Worker) reset(a *source.Assignment, why string, to source.Position) bool {
	return w.acceptLoss(a, to, status.Counts{Resets: 1}, fmt.Errorf("%s, so %s, partition %s, can only be read from offset %d", why, a.Partition.Topic, a.Partition.Name, to))
}

// acceptLoss applies on_offset_lost. It counts the loss and reports true, or halts the mapping.
func (w *Worker) acceptLoss(a *source.Assignment, to source.Position, counts status.Counts, loss error) bool {
	if w.options.Policy.StopOnLoss {
		w.halt(a, status.CauseSource, fmt.Errorf("%w; to go on, move it with sink seek --topic %s --partition %s --to %d, or set on_offset_lost: earliest",
			loss, printable.ShellWord(a.Partition.Topic), printable.ShellWord(a.Partition.Name), to))
		return false
	}

	w.meter.Count(counts)
	w.options.Log.Error("reading on from what the broker still has", "error", loss, "lost", counts.Lost)
	return true
}

// Assignments lists those that the worker holds.
func (w *Worker) Assignments() []*source.Assignment { return w.intake.assignments() }
