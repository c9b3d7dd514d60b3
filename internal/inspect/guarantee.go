package inspect

import (
	"context"
	"fmt"

	"chsink/internal/cluster"
	"chsink/internal/config"
	"chsink/internal/schema"
	"chsink/source"
	"chsink/writer"
)

// This file has what a check says about a mapping's delivery guarantee at one destination.

func (c checker) checkGuarantee(ctx context.Context, tables *schema.Tables, d *schema.Destination, subject string) {
	guard, err := d.Guard(ctx, 0)
	if writer.IsMissing(err) && tables.CanGrow() {
		return // the shard is given the table when it is first written to
	}
	if err != nil {
		c.report(findingOf(err, subject, ""))
		return
	}

	faults := tables.Faults(guard)
	if faults != nil {
		c.report(findingOf(faults, subject, ""))
	} else if !*c.hasUnmetCondition {
		c.report(c.promise(d, guard, subject))
	}
	for _, replica := range guard.ReadOnly {
		c.report(Finding{Level: Problem, Text: replica})
	}
	for _, warning := range append(guard.Warnings(), tables.PlacementWarnings(d)...) {
		c.report(Finding{Level: Note, Text: warning})
	}
	for _, condition := range tables.Unverified(guard) {
		c.report(Finding{Level: Unverified, Text: condition})
	}

	switch {
	case faults != nil || len(guard.Targets) == 0:
	case guard.Replicated && !cluster.HasQuorum(c.mapping.Config.Settings) && !guard.SharesStorage:
		c.report(Finding{Level: Note, Text: "one replica acknowledges an insert, and takes its rows along if it is lost for good before another has them;\n" +
			"settings: [{name: insert_quorum, value: auto}] waits for a majority"})
	case guard.Window > 0 && !guard.Replicated:
		c.report(c.afterKill(ctx, d, guard))
	}
}

// promise words what the delivery mode gives on this table, as far as that has been verified.
func (c checker) promise(d *schema.Destination, guard *writer.Guard, subject string) Finding {
	mapping := c.mapping.Config
	isVerified := len(guard.Unverified) == 0
	hasOneLog := len(guard.Faults) == 0 || !guard.Balanced && len(d.Shard.Members().Addresses) == 1

	level := OK
	var text string
	switch {
	case mapping.Delivery == config.BestEffort:
		text = fmt.Sprintf("a batch is dropped after %d failed attempts", mapping.Retry.Attempts)
	case len(guard.Volatile) > 0:
		level, text = Note, "every message is acknowledged by ClickHouse, which may still lose its rows"
	case len(guard.Hidden) > 0:
		level, text = Note, "not promised, as it rests on tables that could not be examined"
	case len(guard.Targets) == 0:
		level, text = Note, "nothing is stored, as the rows end in a Null table"
	case mapping.Delivery == config.ExactlyOnce && !isVerified:
		level, text = Note, "not promised, as it rests on the unverified conditions below"
	case mapping.Delivery == config.ExactlyOnce && guard.Version.Before(cluster.LeastVersion):
		level, text = Note, "not promised on this version, though its conditions are met"
	case mapping.Delivery == config.ExactlyOnce && guard.WindowTime > 0:
		text = fmt.Sprintf("no loss and no repeats, with a deduplication window of %d for %v", guard.Window, guard.WindowTime)
	case mapping.Delivery == config.ExactlyOnce:
		text = fmt.Sprintf("no loss and no repeats, with a deduplication window of %d", guard.Window)
	case guard.Window == 0:
		text = "no loss; with no deduplication window, a retried insert may repeat, as may the last batches after a crash"
	case hasOneLog && isVerified:
		text = "no loss; the last batches may repeat after a crash"
	default:
		text = "no loss; a retried insert is not known to be deduplicated, and may repeat, as may the last batches after a crash"
	}
	return Finding{Level: level, Text: subject + ": " + text}
}

// afterKill says what becomes of a batch whose token a killed server has kept without its rows.
func (c checker) afterKill(ctx context.Context, d *schema.Destination, guard *writer.Guard) Finding {
	const ifKilled = "if ClickHouse is killed during an insert, that batch is "
	if _, canReread := c.mapping.Source.(source.Rereader); !canReread {
		return Finding{Level: Note, Text: ifKilled + "repeated rather than lost"}
	}
	if !d.CanCountRows(guard) {
		return Finding{Level: Note, Text: ifKilled + "repeated rather than lost;\n" +
			"a plain MergeTree without views is repaired instead if it has meta columns for topic, partition and offset"}
	}

	partition := &source.Partition{Name: "0"}
	if topics := c.mapping.Config.Topics; len(topics) > 0 {
		partition.Topic = topics[0]
	}
	if _, err := d.Shard.CountRows(ctx, d.Plan, partition, 0, 0); err != nil {
		return Finding{Level: Note, Text: fmt.Sprintf(ifKilled+"repeated; to have it repaired, run: GRANT SELECT ON %s TO the user", d.Plan.Table.Name.SQL())}
	}
	return Finding{Level: OK, Text: ifKilled + "repaired by its topic, partition and offset columns"}
}
