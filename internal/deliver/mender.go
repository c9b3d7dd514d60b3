package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"chsink/internal/batch"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/source"
	"chsink/writer"
)

// memoryPatience is how many memory errors a batch waits out before it is split.
const memoryPatience = 3

var errViewWithoutWindow = errors.New("a view threw after the table was written, and without a deduplication window every retry would repeat those rows; " +
	"mend the view and run sink resume, which repeats them once")

// mender answers the errors that sending the same rows again would not end.
type mender struct {
	options *Options
	finder  *finder
}

// remedy decides what becomes of a batch whose insert has failed.
func (m mender) remedy(ctx context.Context, a *Attempt, version *schema.Version, failure *insert) Outcome {
	if errors.Is(failure.err, source.ErrIntentTooLong) {
		return m.narrow(a, failure.err)
	}
	if errors.Is(failure.err, source.ErrIntentNotKept) {
		return failed(problem.WithCause(status.CauseGuarantee, fmt.Errorf(
			"%w, and exactly_once keeps its open batches there; nothing is written until you set delivery: at_least_once", failure.err)))
	}

	class := problem.ClassOf(failure.err)
	if class != writer.View && retryRepeatsRows(ctx, failure) {
		return holdForView(a, failure.err)
	}
	if writer.IsReadOnly(failure.err) {
		return m.useNextReplica(failure)
	}

	switch class {
	case writer.Schema:
		return m.followTable(ctx, version, failure.err)
	case writer.Row:
		return m.removeRefused(ctx, a, failure)
	case writer.View:
		return m.answerView(ctx, a, failure)
	case writer.Partitions:
		return m.allowManyPartitions(failure)
	case writer.Memory:
		return m.shrink(ctx, a, failure)
	default:
		return failed(m.warnOfRepeats(failure))
	}
}

// warnOfRepeats completes the advice to raise insert_timeout. Without an intent, a batch's token
// does not outlive the reload that this takes.
func (m mender) warnOfRepeats(failure *insert) error {
	if m.options.Policy.Exact || !failure.delivery.ranOutOfTime {
		return failure.err
	}
	return fmt.Errorf("%w; without exactly_once, a reload that changes the mapping sends this batch under a new token, "+
		"so rows that the table or a view already has are then stored twice", failure.err)
}

// retryRepeatsRows reports whether rows would pile up in one table, while a view cannot write to another.
func retryRepeatsRows(ctx context.Context, failure *insert) bool {
	if !writer.FailedInView(failure.err) {
		return false
	}
	guard, err := failure.destination.Guard(ctx, 0)
	if err != nil {
		guard = failure.guard
	}
	return guard.RetryRepeatsRows(failure.err)
}

func holdForView(a *Attempt, why error) Outcome {
	return failed(a.holdFor(failedView, status.CauseView, fmt.Errorf("%w: %w", errViewWithoutWindow, why)))
}

// useNextReplica sends the rows again at once. The shard has given the read-only replica a rest.
func (m mender) useNextReplica(failure *insert) Outcome {
	failure.delivery.failovers++
	if failure.delivery.failovers >= len(failure.destination.Shard.Members().Addresses) {
		return failed(failure.err)
	}
	m.options.Logger.Warn("using the next replica", "error", m.options.shownError(failure.err))
	return Outcome{Kind: mended}
}

// followTable reads the tables again after a failure. If they have changed, the next round builds
// the batch for them.
func (m mender) followTable(ctx context.Context, version *schema.Version, failure error) Outcome {
	latest, err := m.options.Tables.Load(ctx)
	switch {
	case err != nil:
		return failed(err)
	case latest == version:
		return failed(failure)
	}
	return Outcome{Kind: mended}
}

// removeRefused makes dead letters of the messages whose rows the server refuses.
func (m mender) removeRefused(ctx context.Context, a *Attempt, failure *insert) Outcome {
	found, err := m.finder.findRefused(ctx, a, failure)
	switch {
	case err != nil:
		return failed(err)
	case !found:
		return m.retryUnlessRowsPileUp(ctx, a, failure, nil)
	}
	return Outcome{Kind: mended}
}

// answerView answers an error that names a view. The text that says so can also come from a
// quoted value, so the view is blamed only if the table itself takes all rows.
func (m mender) answerView(ctx context.Context, a *Attempt, failure *insert) Outcome {
	a.viewsTriedFor = nil // the view has changed since its trial, or the next try finds out more

	var searchErr error
	if plans := a.batch.Plans; a.clearedPlans != plans {
		var found bool
		found, searchErr = m.finder.findRefused(ctx, a, failure)
		if searchErr == nil && found {
			return Outcome{Kind: mended}
		}
		if searchErr == nil {
			a.clearedPlans = plans
		}
	}

	if !m.options.Policy.TryViews {
		failure.err = fmt.Errorf("%w; if only some messages do this, set on_view_error: dead_letter", failure.err)
	}
	return m.retryUnlessRowsPileUp(ctx, a, failure, searchErr)
}

// retryUnlessRowsPileUp answers an error that may have come from a view, after the table was
// written. Without a window each retry would store the rows again, so the batch is then held.
func (m mender) retryUnlessRowsPileUp(ctx context.Context, a *Attempt, failure *insert, searchErr error) Outcome {
	guard, err := failure.destination.Guard(ctx, 0)
	isExamined := err == nil

	switch {
	case isExamined && !guard.MayHaveViews() && searchErr != nil:
		return failed(searchErr)
	case isExamined && !guard.MayHaveViews():
		return failed(problem.WithCause(status.CauseSchema, fmt.Errorf("the table refuses the batch, and no message has been found to be the cause: %w", failure.err)))
	case isExamined && guard.Window > 0:
		return failed(failure.err)
	case !isExamined && m.options.Policy.Exact:
		return failed(failure.err) // the next try checks the windows before it sends
	}
	return holdForView(a, failure.err)
}

// allowManyPartitions raises the limit on table partitions for this batch, once.
func (m mender) allowManyPartitions(failure *insert) Outcome {
	switch {
	case !failure.delivery.manyPartitions:
		failure.delivery.manyPartitions = true
		m.options.Logger.Warn("one batch spans many of the table's partitions; raising the limit for it. A coarser partition key would suit the server better")
		return Outcome{Kind: mended}
	case m.options.Policy.Exact:
		return failed(problem.WithCause(status.CauseGuarantee, fmt.Errorf(
			"the batch spans more than %d table partitions, which is half of the deduplication window; raise the window to twice their number or more: %w",
			failure.maxPartitions, failure.err)))
	}
	return failed(failure.err)
}

// shrink answers the server's memory limit. Later batches get smaller at once. This one is split
// only if the error persists, and if no intent or view ties it down: halves under new tokens
// would repeat what a failed view has left in the table.
func (m mender) shrink(ctx context.Context, a *Attempt, failure *insert) Outcome {
	a.memoryFailures++
	if a.memoryFailures == 1 {
		return Outcome{Kind: Retry, Err: failure.err, tooLarge: a.loadedSize}
	}
	if a.memoryFailures < memoryPatience {
		return failed(failure.err)
	}

	tally := a.batch.Tally()
	guard, err := failure.destination.Guard(ctx, 0)
	if err == nil && !guard.MayHaveViews() && tally.Messages > 1 {
		if parts, ok := m.split(a, a.batch.Middle); ok {
			m.options.Logger.Warn("splitting a batch that is too big for the server", "error", m.options.shownError(failure.err))
			return Outcome{Kind: Split, parts: parts}
		}
	}
	return failed(fmt.Errorf("the batch of %d rows does not fit the server's memory limit; raise that limit, and lower batch.bytes: %w", tally.Rows, failure.err))
}

// narrow answers an intent that the broker has no room for. Nothing of the batch has been sent, so
// each half of its partitions becomes a batch.
func (m mender) narrow(a *Attempt, refusal error) Outcome {
	half := (len(a.batch.Spans) + 1) / 2
	betweenSpans := func(span *batch.Span) source.Position {
		if slices.Index(a.batch.Spans, span) < half {
			return span.End
		}
		return span.Start
	}

	parts, ok := m.split(a, betweenSpans)
	if !ok {
		return failed(problem.WithCause(status.CauseGuarantee, fmt.Errorf(
			"raise the broker's offset.metadata.max.bytes, or set delivery: at_least_once, as %w", refusal)))
	}
	m.options.Logger.Warn("putting fewer partitions in a batch", "partitions", half, "error", refusal)
	return Outcome{Kind: Split, parts: parts, maxSpans: half}
}

// split needs a source that can read the parts again.
func (m mender) split(a *Attempt, cut func(*batch.Span) source.Position) ([]*Attempt, bool) {
	if m.options.Rereader == nil {
		return nil, false
	}
	return a.split(cut)
}

// stopAtBadMessage is dead_letters.stop. What comes before the first bad message of each
// partition is written, and the rest waits for a table that takes it.
func (m mender) stopAtBadMessage(a *Attempt) Outcome {
	beforeBadMessage := func(span *batch.Span) source.Position {
		if span.Tally.First == nil {
			return span.End
		}
		return source.Position(span.Tally.First.Offset)
	}
	if parts, ok := m.split(a, beforeBadMessage); ok {
		return Outcome{Kind: Split, parts: parts}
	}

	var why error
	for _, span := range a.batch.Spans {
		if first := span.Tally.First; first != nil {
			why = fmt.Errorf("dead_letters.stop is set, and offset %d of %s, partition %s, is bad: %w",
				first.Offset, span.Partition.Topic, span.Partition.Name, m.options.shownCause(first.Cause))
			break
		}
	}
	if len(a.refused) > 0 { // a dropped constraint shows in no plan, so the next try asks the server again
		a.forgetRefusals()
		a.unload(m.options.Memory)
	}
	return failed(a.holdFor(badMessage, status.CauseDeadLetters, why))
}
