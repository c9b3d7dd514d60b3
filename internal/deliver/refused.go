package deliver

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// onlyColumn matches the refusal of a constraint that looks at one column.
var onlyColumn = regexp.MustCompile(`Column values: (\w+) = [^=]*$`)

// finder finds the messages whose rows only the server refuses, and builds the batch again with
// them as dead letters. It tries them on a scratch, as sending halves to the table itself would
// lose or repeat rows. It belongs to its sender's goroutine.
type finder struct {
	options  *Options
	reader   reader
	progress searchProgress
	// written is a message of the last batch, if the source cannot read that again. See witnesses.
	written []source.Message
	// warnedAt is when untried views were last logged.
	warnedAt time.Time
}

// searchProgress is what the status says of a finder. It is safe for concurrent use.
type searchProgress struct {
	isSearching atomic.Bool
	// found counts the batch's messages that have been refused.
	found atomic.Int64
	// answeredAt is when the server last answered one of a search's trials.
	answeredAt atomic.Pointer[time.Time]
}

func (p *searchProgress) noteAnswer() { p.answeredAt.Store(new(time.Now())) }

// findRefused looks for the rows that have made an insert fail in the table itself.
//
// The culprit may be a message that the broker has deleted since its rows were built. That cannot
// be tried, so the batch is then built again from what is left.
func (f *finder) findRefused(ctx context.Context, a *Attempt, failure *insert) (found bool, err error) {
	d := failure.destination
	if problem.ClassOf(failure.err) == writer.Row {
		f.options.Logger.Warn("ClickHouse refuses some rows of a batch; looking for them", "rows", transcode.CountRows(failure.rows), "to", d.Plan.Table.Name.String())
	}
	scratch, err := d.Shard.Scratch(ctx, d.Insert, writer.MergeTreeEngine)
	if err == nil {
		found, err = f.removeRefused(ctx, a, d, scratch, problem.ClassOf(failure.err) == writer.Row)
	}
	if _, explained := errors.AsType[*problem.Problem](err); explained {
		return false, err
	}
	if err != nil {
		return false, fmt.Errorf("looking for the rows behind \"%v\": %w", f.options.shownError(failure.err), err) //nolint:errorlint // only the second error has a class that matters
	}
	return found, nil
}

// tryViews is on_view_error: dead_letter. It comes before the rows are sent, because a view throws
// only when the table itself, and perhaps other views, have been written.
func (f *finder) tryViews(ctx context.Context, a *Attempt, version *schema.Version) error {
	if !f.options.Policy.TryViews || a.viewsTriedFor == a.batch.Plans {
		return nil
	}

	for _, d := range version.Destinations {
		isStored := a.deliveries != nil && a.deliveries[d.Index].state == stored
		if isStored || len(a.batch.Blocks(d.TableIndex, d.ShardIndex)) == 0 {
			continue
		}
		if err := f.tryViewsOf(ctx, a, d); err != nil {
			return err
		}
	}
	a.viewsTriedFor = a.batch.Plans
	return nil
}

func (f *finder) tryViewsOf(ctx context.Context, a *Attempt, d *schema.Destination) error {
	guard, err := f.options.Tables.RequireGuarantee(ctx, d, schema.RecentGuard)
	if err != nil || !guard.MayHaveViews() {
		return err
	}

	scratch, err := d.Shard.Scratch(ctx, d.Insert, writer.ViewEngine)
	if err != nil {
		return err
	}
	f.warnOfUntried(scratch)
	_, refusal, err := scratch.Try(ctx, a.batch.Blocks(d.TableIndex, d.ShardIndex)...)
	if refusal == nil {
		return err
	}

	found, err := f.removeRefused(ctx, a, d, scratch, true)
	if !found && err == nil {
		return problem.WithCause(problem.CauseOf(refusal, status.CauseSchema), fmt.Errorf("the batch is refused as a whole, and none of its messages alone: %w", refusal))
	}
	return err
}

func (f *finder) warnOfUntried(scratch store.Scratch) {
	const quietFor = 10 * time.Minute
	if untried := errors.Join(scratch.Untried()...); untried != nil && time.Since(f.warnedAt) > quietFor {
		f.warnedAt = time.Now()
		f.options.Logger.Warn("not every view can be tried, so a message that fails there will make the mapping wait", "error", untried)
	}
}

// DryRun builds a batch and has the server evaluate its rows. It returns the messages that would
// be dead letters, and writes nothing.
func (s *Sender) DryRun(ctx context.Context, a *Attempt, version *schema.Version) ([]transcode.Rejected, error) {
	defer a.release(s.options.Memory)
	if err := s.evaluate(ctx, a, version); err != nil {
		return nil, s.options.shownError(err)
	}
	return s.options.shownLetters(a.batch), nil
}

func (s *Sender) evaluate(ctx context.Context, a *Attempt, version *schema.Version) error {
	if err := s.builder.rebuild(ctx, a, version.Plans); err != nil {
		return err
	}
	if _, err := s.builder.carry(ctx, a, true); err != nil {
		return err
	}
	if err := s.reviewTruncations(ctx, a, version); err != nil {
		return err
	}

	for _, d := range version.Destinations {
		if d.ShardIndex > 0 || d.Plan.Table.Missing {
			continue
		}
		scratch, err := d.PassiveScratch(ctx, writer.ViewEngine)
		if err != nil {
			return err
		}
		if _, err := s.finder.removeRefused(ctx, a, d, scratch, false); err != nil {
			return err
		}
	}
	return nil
}

// removeRefused builds the batch again without the messages that a scratch refuses, and reports
// whether it has. If mustExist is set, it also does so if it has found none but could not try all.
func (f *finder) removeRefused(ctx context.Context, a *Attempt, d *schema.Destination, scratch store.Scratch, mustExist bool) (bool, error) {
	decoder, err := a.newDecoder(a.batch.Plans)
	if err != nil {
		return false, err
	}
	if a.refused == nil {
		a.refused = map[transcode.MessageID]error{}
	}
	a.refusedUnder = a.batch.Plans

	known, began := len(a.refused), time.Now()
	f.progress.found.Store(int64(known))
	f.progress.isSearching.Store(true)
	defer func() {
		f.progress.isSearching.Store(false)
		a.searched += time.Since(began)
	}()

	b := newBisection(decoder, scratch, d.TableIndex, a.refused, &f.progress)
	b.trustsRefusals = f.options.Policy.TrustRefusals
	s := &search{finder: f, attempt: a, bisection: b, suspected: map[*batch.Span]bool{}, turn: newTurn()}
	spans, err := s.run(ctx)
	found := len(a.refused) > known

	switch {
	case err != nil && found:
		a.unload(f.options.Memory) // the next search passes over these, so the rows must lose them too
		return false, err
	case err == nil && (found || s.missedSome && mustExist):
		return true, rebuildSpans(ctx, f.options, a, a.batch.Plans, spans)
	}
	return false, err
}

// RefusalReason words a scratch's refusal as the reason of a dead letter.
func RefusalReason(refusal *writer.Error) error {
	reason := deadletter.Refusal{Server: refusal}
	if match := onlyColumn.FindStringSubmatch(refusal.Message); match != nil && refusal.Class == writer.Row {
		return &decode.Error{Column: match[1], Err: reason}
	}
	return reason
}
