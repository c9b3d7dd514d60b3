package deliver

import (
	"context"
	"fmt"
	"slices"

	"chsink/internal/cluster"
	"chsink/internal/status"
	"chsink/internal/transcode"
)

// This file decides when rows that are sent again must be counted as possible duplicates.

// outlivedWindow says why a table may have forgotten the batch's tokens by the time that the rows
// arrive, which can be as late as the insert's deadline. It returns "" if none can have.
func (p planner) outlivedWindow(ctx context.Context, in *insert) (why string, err error) {
	const outlived = "its intent is older than the table's deduplication window can be trusted for"

	views, err := in.resend.timeline.viewsOn(ctx, in.destination, nil)
	if err != nil {
		return "", err
	}
	guard, firstSent := in.guard, views[0].firstSent
	age := views[0].clock.Now.Sub(firstSent)
	if age < cluster.TrustedAge {
		return "", nil
	}
	ageAtDeadline := age + in.destination.Insert.Timeout
	if guard.Window == 0 || guard.WindowTime > 0 && ageAtDeadline > guard.WindowTime {
		return outlived, nil
	}

	for _, target := range guard.Targets {
		parts, err := in.destination.Shard.PartsSince(ctx, target, firstSent)
		if isOutage(err) {
			return "", err
		}
		if err != nil {
			return "it is unverified that its intent is within the table's deduplication window: " + err.Error(), nil //nolint:nilerr // the doubt is the answer
		}

		partsAtDeadline := float64(parts) * ageAtDeadline.Seconds() / age.Seconds()
		if partsAtDeadline >= float64(target.Window) {
			return outlived, nil
		}
	}
	return "", nil
}

// countDoubts counts an insert's rows as possible duplicates, if they are. It comes before
// the rows are sent, as the answer may never come.
func (p planner) countDoubts(a *Attempt, in *insert) {
	current := countedInsert{token: in.token + in.tokenSuffix, plans: a.batch.Plans}
	isUncounted := current != in.delivery.counted

	var why string
	switch {
	case in.resend != nil && in.resend.step == repairing:
	case in.resend != nil && in.resend.outlived != "":
		why = in.resend.outlived
	case in.resend != nil && in.resend.step == repeating && isUncounted:
		why = "ClickHouse has restarted since it was first sent, and a repeat is better than a loss"
	case a.movedSuffix != "" && isUncounted:
		why = "it goes to other tables or shards than it was first sent to"
	default:
		why = p.whyTokenMayBeUnknown(in)
	}
	if why == "" {
		return
	}

	in.delivery.counted = current
	rows := transcode.CountRows(in.blocks)
	p.options.Meter.Count(status.Counts{PossibleDuplicates: int64(rows)})
	p.options.Logger.Error("a batch may be in the table twice", "because", why, "rows", rows, "topic", a.topic(), "first_sent", a.first.time.UTC())
}

// whyTokenMayBeUnknown compares an insert with the one that this process has sent before it.
func (p planner) whyTokenMayBeUnknown(in *insert) string {
	before, now := in.delivery.sentBefore, in.asSent()
	switch {
	case before.server.Name == "" || in.guard.Window == 0:
		return ""
	case before.server.Version != now.server.Version:
		return fmt.Sprintf("it was sent to ClickHouse %s before, and %s may keep its tokens in another form", before.server.Version, now.server.Version)
	case before.server.Name != now.server.Name && p.options.Policy.Exact && slices.ContainsFunc(in.guard.Targets, cluster.Target.KeepsOwnLog):
		return fmt.Sprintf("it was sent to the server %s before, and now %s answers at that address", before.server.Name, now.server.Name)
	case before.rows != now.rows && now.server.Version.Before(cluster.SteadyTokensVersion):
		return fmt.Sprintf("it is sent again with other rows, and the tokens of ClickHouse %s depend on those", now.server.Version)
	}
	return ""
}
