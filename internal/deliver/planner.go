package deliver

import (
	"context"
	"slices"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/intent"
	"chsink/internal/schema"
	"chsink/internal/transcode"
)

const (
	// usualPartitions is the server's default for max_partitions_per_insert_block.
	usualPartitions = 100
	// startJitter is how far two readings of one server's start can differ.
	startJitter = 1500 * time.Millisecond
)

// planner decides what each destination is sent, and whether to believe its answer.
//
// Plain MergeTree logs a token before it moves the part into place. A server that was killed in
// between knows the token and lacks the rows, so its "duplicate" is not believed after a restart.
// The rows are then repaired if the table shows which it has, and else repeated under a new token.
type planner struct {
	options *Options
	reader  reader
}

// resend is the state of an insert whose rows someone may have sent before.
type resend struct {
	timeline *timeline
	step     resendStep
	// outlived, unless empty, says why the table may have forgotten the batch's tokens.
	outlived string
	// restarted is the start of the server, once that is known to have restarted.
	restarted time.Time

	// repairRound counts the tokens that the repair has used up, and missing the messages in its latest insert.
	repairRound, missing int
	// repaired counts the messages of the latest repair that the server did not call a duplicate.
	repaired int
}

type resendStep int

const (
	underOwnToken resendStep = iota
	repairing
	repeating
)

// plan returns an insert for each destination that still lacks rows. One whose table fails
// the conditions of the guarantee has its error set.
func (p planner) plan(ctx context.Context, a *Attempt, version *schema.Version) inserts {
	if a.deliveries == nil {
		a.deliveries = make([]delivery, len(version.Destinations))
	}

	var all inserts
	for _, d := range version.Destinations {
		delivery, rows := &a.deliveries[d.Index], a.batch.Blocks(d.TableIndex, d.ShardIndex)
		if delivery.state == stored || len(rows) == 0 {
			continue
		}
		in := &insert{destination: d, delivery: delivery, rows: rows, blocks: rows, token: a.nonce.Token(d.Plan.Table.Name, d.ShardIndex) + a.movedSuffix}
		// With an intent, another owner may have sent what this one has never tried.
		if a.intent != "" || a.origin != sealedHere || delivery.state != untried {
			in.resend = &resend{}
		}
		all = append(all, in)
	}

	var line *timeline
	if slices.ContainsFunc(all, func(in *insert) bool { return in.resend != nil }) {
		var err error
		if line, err = readTimeline(ctx, a, version); err != nil {
			all.fail(err)
			return all
		}
	}
	all.each(func(in *insert) error { return p.prepare(ctx, a, in, line) })
	return all
}

// prepare checks one insert's table, and decides what to send first.
func (p planner) prepare(ctx context.Context, a *Attempt, in *insert, line *timeline) error {
	in.isFar = p.options.Distance.IsFar()
	exact := p.options.Policy.Exact
	maxAge := schema.AnyGuard
	switch {
	case in.resend != nil:
		maxAge = 0
	case exact:
		maxAge = schema.RecentGuard
	}
	var err error
	if in.guard, err = p.options.Tables.RequireGuarantee(ctx, in.destination, maxAge); err != nil {
		return err
	}

	switch {
	case exact && in.delivery.manyPartitions:
		in.maxPartitions = max(in.guard.Window, cluster.LeastWindow) / 2 // an unverified window is given as less
	case exact:
		in.maxPartitions = usualPartitions // a profile may have lifted the limit
	case in.delivery.manyPartitions:
		in.maxPartitions = transcode.CountRows(in.rows)
	}

	if in.resend == nil {
		return nil
	}
	in.resend.timeline = line
	return p.prepareResend(ctx, a, in)
}

func (p planner) prepareResend(ctx context.Context, a *Attempt, in *insert) error {
	if a.intent != "" || a.origin != sealedHere {
		var err error
		if in.resend.outlived, err = p.outlivedWindow(ctx, in); err != nil {
			return err
		}
	}

	// After a restart, such rows would be repeated whatever the answer under their own token.
	if !in.hearsOfDuplicates() && !p.canRepair(a, in) {
		restarted, err := p.restartedSinceFirstSend(ctx, in)
		if restarted {
			in.repeat()
		}
		return err
	}
	return nil
}

// review takes the answer to an insert that has succeeded. It marks the delivery as stored,
// or sets what to send next.
func (p planner) review(ctx context.Context, a *Attempt, in *insert, duplicate bool) error {
	mayBeIgnored := in.resend != nil && (duplicate || !in.hearsOfDuplicates())
	switch {
	case in.resend != nil && in.resend.step == repairing:
		return p.reviewRepair(ctx, a, in, duplicate)
	case !mayBeIgnored:
		in.delivery.state = stored
		return nil
	}

	restarted, err := p.restartedSinceFirstSend(ctx, in)
	switch {
	case err != nil:
		return err
	case !restarted || in.isRepeatFor(in.resend.restarted):
		in.delivery.state = stored
	case in.resend.step == underOwnToken && p.canRepair(a, in):
		return p.repair(ctx, a, in)
	default:
		in.repeat()
	}
	return nil
}

// hearsOfDuplicates reports whether the answer tells that a block was ignored. Neither HTTP
// nor a Distributed table passes that on.
func (in *insert) hearsOfDuplicates() bool {
	return in.destination.Shard.TellsDuplicates() && in.guard.Cluster == ""
}

// repeat has all rows sent under a token that the server cannot have had before it started.
func (in *insert) repeat() {
	if in.resend.restarted.Sub(in.delivery.repeatStart).Abs() > startJitter {
		in.delivery.repeatStart = in.resend.restarted
	}
	in.resend.step = repeating
	in.blocks = in.rows
	in.tokenSuffix = intent.RepeatSuffix(in.delivery.repeatStart)
}

// isRepeatFor reports whether the rows have just been repeated for the server that started then.
func (in *insert) isRepeatFor(started time.Time) bool {
	return in.resend.step == repeating && started.Sub(in.delivery.repeatStart).Abs() <= startJitter
}

// restartedSinceFirstSend reports whether a server may know a token of the batch and lack its
// rows. If so, it notes when that server started.
func (p planner) restartedSinceFirstSend(ctx context.Context, in *insert) (bool, error) {
	guard := in.guard
	keepsNoTokens := guard.Window == 0 && !guard.HasViews
	if guard.Replicated || keepsNoTokens {
		return false, nil
	}

	views, err := in.resend.timeline.viewsOn(ctx, in.destination, guard)
	var latest time.Time
	for _, view := range views {
		if view.clock.Started.After(view.firstSent) && view.clock.Started.After(latest) {
			latest = view.clock.Started
		}
	}
	if !latest.IsZero() {
		in.resend.restarted = latest
	}
	return !latest.IsZero(), err
}
