package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"chsink/internal/backfill"
	"chsink/internal/config"
	"chsink/source"
)

// backfillNotes prints what a backfill has to say before it loads anything.
type backfillNotes struct {
	out io.Writer
	// original is the daemon's mapping, and own the backfill's copy of it.
	original, own *mapping
	arguments     config.Backfill
}

func (n backfillNotes) say(format string, args ...any) { fmt.Fprintf(n.out, format+"\n", args...) }

func (n backfillNotes) fillsOtherTables() bool { return n.own.config.Name != n.original.config.Name }

func (n backfillNotes) introduce() {
	c := n.own.config
	n.say("backfill of mapping %s into %s.%s", n.original.config.Name, c.Database, cmp.Or(c.Table, c.TableFromTopic))
	n.say("group %s has its progress, and group %[1]s%s its end", c.Group, backfill.EndsSuffix)
	if !n.fillsOtherTables() {
		return
	}

	n.say("dead letters are kept under the mapping name %s", c.Name)
	if len(n.original.config.Routes) > 0 {
		n.say("the tables of the routes get nothing, and a message that only they would take counts as filtered")
	}
	if c.Debezium.Truncate != n.original.config.Debezium.Truncate {
		n.say("a truncation becomes a dead letter, as under debezium.version: source it could remove newer rows")
	}
}

func (n backfillNotes) describe(ctx context.Context, plan backfill.Plan) {
	total := plan.Spans.Offsets()
	switch {
	case total == 0 && plan.HasRun:
		n.say("nothing to load: an earlier run with the same arguments has loaded the range; to load it anew, give another --table, or a name with --run")
	case total == 0:
		n.say("nothing to load: the range is empty")
	case plan.Resumes:
		n.say("finishing the range of an earlier run with the same arguments: %d offset(s) are left", total)
	case plan.Passed > 0:
		n.say("loading %d offset(s); earlier runs with the same arguments have loaded the %d before them", total, plan.Passed)
	default:
		n.say("loading %d offset(s)", total)
	}

	if _, isSubjectLog := n.own.locator().(source.SubjectLog); isSubjectLog && total > 0 && len(plan.Spans) > len(n.own.config.Topics) {
		n.say("each filter passes over all offsets of its topic, so an offset is counted once for each")
	}
	if plan.Later > 0 {
		n.say("%d later offset(s) are in the range by now; the next run with the same arguments goes on there", plan.Later)
	}
	if plan.Skipped > 0 {
		n.say("warning: %d offset(s) lie between the end of the last run and --from, and are not loaded", plan.Skipped)
	}

	if !plan.HasRun {
		n.warnOfRetention(ctx, plan.Spans)
	}
	if total > 0 {
		n.warnOfOverlap(ctx, plan.Spans)
	}
}

// warnOfRetention tells of a --from that may lie before all that the broker still has.
func (n backfillNotes) warnOfRetention(ctx context.Context, spans backfill.Spans) {
	if n.arguments.From.Start.Time.IsZero() {
		return
	}
	oldest, err := backfill.Locate(ctx, n.own.locator(), n.own.config.Topics, source.Start{})
	if err != nil {
		n.say("warning: cannot tell whether the broker still has the start of the range: %v", err)
		return
	}

	var origin source.Position
	if log, isSubjectLog := n.own.locator().(source.SubjectLog); isSubjectLog {
		origin = log.Origin()
	}

	count := 0
	for key, span := range spans {
		if oldest[key] > origin && oldest[key] >= span.Start {
			count++
		}
	}
	if count > 0 {
		n.say("warning: %d partition(s) have no message left from before --from, so the broker may have deleted the start of the range", count)
	}
}

// warnOfOverlap tells of the rows that the daemon stores too.
func (n backfillNotes) warnOfOverlap(ctx context.Context, spans backfill.Spans) {
	if n.fillsOtherTables() {
		if other := n.own.config.OtherWriter("", nil); other != "" {
			n.say("warning: %s fills this table too; the rows that it stores of the range are stored twice", other)
		}
		return
	}

	group := n.original.config.Group
	passed, ahead, err := n.overlap(ctx, spans)
	if err != nil {
		n.say("warning: cannot tell how far group %s has read; the rows that it stores of the range are stored twice: %v", group, err)
		return
	}
	if passed > 0 {
		n.say("warning: group %s has confirmed %d of these offsets; unless it began after them, or their rows are gone, those rows are stored twice", group, passed)
	}
	if ahead > 0 {
		n.say("warning: group %s has yet to read %d of these offsets; when it does, their rows are stored twice", group, ahead)
	}
}

// overlap counts the offsets that the daemon's group has left behind, and those that it will read.
func (n backfillNotes) overlap(ctx context.Context, spans backfill.Spans) (passed, ahead int64, err error) {
	confirmed, err := backfill.Confirmed(ctx, n.original.locator(), spans.Topics())
	if err != nil {
		return 0, 0, err
	}
	starts, err := backfill.Locate(ctx, n.own.locator(), spans.Topics(), source.Start(n.original.config.StartFrom))
	if err != nil {
		return 0, 0, err
	}

	for key, span := range spans {
		next, hasBegun := confirmed[key]
		if hasBegun {
			passed += span.OffsetsBefore(next)
		} else {
			next = starts[key]
		}
		ahead += span.Offsets() - span.OffsetsBefore(next)
	}
	return passed, ahead, nil
}
