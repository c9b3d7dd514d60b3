package audit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/deadletter"
	"chsink/internal/deliver"
	"chsink/internal/intent"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/transcode"
	"chsink/source"
)

const (
	// One batch of a repair has at most so many messages, and about so many bytes.
	repairMessages, repairBytes = 10_000, 16 << 20
	// rowBytes is what a row is taken to need beside its message.
	rowBytes = 256
	// commitMargin is how long after its deadline an insert may still be writing.
	commitMargin = 10 * time.Second
)

// repairComment is the log_comment of the inserts that repair the mapping.
func (a *audit) repairComment() string { return "sink audit --repair " + a.Config.Name }

func (a *audit) repairSettings(own []cluster.Setting) []cluster.Setting {
	own = slices.DeleteFunc(slices.Clone(own), func(s cluster.Setting) bool { return s.Name == "log_comment" })
	return append(own, cluster.Setting{Name: "log_comment", Value: a.repairComment()})
}

// awaitEarlierRepairs waits for the insert of a repair that was killed. Its rows would else arrive after they were found missing.
func (a *audit) awaitEarlierRepairs(ctx context.Context) error {
	return a.servers.AwaitInserts(ctx, a.repairComment(), max(a.Config.InsertTimeout, cluster.DefaultInsertTimeout)+commitMargin)
}

// repairer inserts the rows that pages lack. It keeps no record, as the rows themselves show what is left to do.
//
// The first try has tokens that follow from what is missing, so it deduplicates against a killed
// repair whose insert is still on its way. But a table may also know those tokens from an earlier
// repair, whose rows have been removed again. So the rows are counted after each try, and what is
// still missing gets a second try under random tokens.
type repairer struct {
	audit    *audit
	tables   *schema.Tables
	targets  []*target
	assessor *assessor

	batch repairBatch
}

// repairBatch is messages that are about to be sent.
type repairBatch struct {
	messages []source.Message
	orders   map[transcode.MessageID]order
	size     int
}

// order says which rows of one message to insert.
type order struct {
	page *page
	at   uint32
	// rows has a selection for each table.
	rows []selection
	// size is about the memory of the message's rows.
	size int
}

func newRepairer(a *audit, tables *schema.Tables, targets []*target) (*repairer, error) {
	if len(tables.Current().Shards) >= cluster.MaxShards {
		return nil, fmt.Errorf("a repair takes up to %d shards", cluster.MaxShards-1)
	}
	return &repairer{audit: a, tables: tables, targets: targets, assessor: newAssessor(targets)}, nil
}

// repair takes pages that have just been counted, and leaves them counted anew.
func (r *repairer) repair(ctx context.Context, pages []*page, recount func(context.Context) error) error {
	if err := r.followGroup(ctx, pages); err != nil {
		return err
	}

	for _, isFirstTry := range []bool{true, false} {
		hasSent, err := r.try(ctx, pages, isFirstTry)
		if err != nil || !hasSent {
			return err
		}
		if err := catchUp(ctx, r.targets...); err != nil {
			return err
		}
		if err := recount(ctx); err != nil {
			return err
		}
	}

	for _, p := range pages {
		for offset, o := range r.ordersOf(p, false) {
			if p.sent.has(o.at) {
				return fmt.Errorf("the rows of offset %d of %s, partition %s, have been inserted twice and do not show, so the repair has stopped; "+
					"see whether a row policy hides rows from this user", offset, p.partition.Partition.Topic, p.partition.Partition.Name)
			}
		}
	}
	return nil
}

// followGroup leaves to the daemon what it is about to read after all, as after a seek during the audit.
func (r *repairer) followGroup(ctx context.Context, pages []*page) error {
	byTopic := map[string]map[string]source.Position{}
	for _, p := range pages {
		partition := p.partition.Partition
		confirmed, isKnown := byTopic[partition.Topic]
		if !isKnown {
			var err error
			if confirmed, err = r.audit.Source.Confirmed(ctx, partition.Topic); err != nil {
				return fmt.Errorf("topic %s: %w", partition.Topic, err)
			}
			byTopic[partition.Topic] = confirmed
		}

		switch {
		case len(confirmed) == 0:
		case p.partition.hasNoGroup:
			p.partition.confirmed = 0 // the daemon has begun, and nobody knows where
		default:
			p.partition.confirmed = min(p.partition.confirmed, int64(confirmed[partition.Name]))
		}
	}
	return nil
}

// ordersOf has the orders for a page, by offset. A refused message has only one try, as the audit
// would not see the rows that it gets in a table which is created for it.
func (r *repairer) ordersOf(p *page, isFirstTry bool) map[int64]order {
	orders := map[int64]order{}
	r.assessor.each(p, func(offset int64, v *assessment) {
		at := uint32(offset - p.start)
		if v.repair == nil || !isFirstTry && p.kinds[at] != givesRows {
			return
		}

		o := order{page: p, at: at, rows: v.repair}
		for i := range r.assessor.tables {
			o.size += int(countRows(r.assessor.tables[i].due)) * max(rowBytes, r.targets[i].plan.RowSize())
		}
		orders[offset] = o
	})
	return orders
}

// try reads the messages that lack rows once more, and sends those rows.
func (r *repairer) try(ctx context.Context, pages []*page, isFirstTry bool) (hasSent bool, err error) {
	for _, p := range pages {
		orders := r.ordersOf(p, isFirstTry)
		start, end := p.end, p.start
		for offset := range orders {
			start, end = min(start, offset), max(end, offset+1)
		}
		if start >= end {
			continue
		}

		_, err := r.audit.Source.Reread(ctx, p.partition.Partition, source.Position(start), source.Position(end), func(chunk *source.Chunk) error {
			defer chunk.Release()
			for i := range chunk.Messages {
				m := &chunk.Messages[i]
				if o, isOrdered := orders[m.Offset]; isOrdered {
					hasSent = true
					r.batch.add(m, o)
				}
				if !r.batch.isFull() {
					continue
				}
				if err := r.send(ctx, isFirstTry); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return false, err
		}
	}
	return hasSent, r.send(ctx, isFirstTry)
}

func (b *repairBatch) add(m *source.Message, o order) {
	if b.orders == nil {
		b.orders = map[transcode.MessageID]order{}
	}
	b.messages = append(b.messages, transcode.Clone(m))
	b.orders[transcode.IDOf(m)] = o
	b.size += len(m.Key) + len(m.Value) + o.size
}

func (b *repairBatch) isFull() bool {
	return len(b.messages) >= repairMessages || b.size >= repairBytes
}

// nonce is the same for the same missing rows.
func (b *repairBatch) nonce(mapping string, placement intent.Placement) intent.Nonce {
	hash := sha256.New()
	fmt.Fprintln(hash, "audit", mapping, placement)
	for i := range b.messages {
		id := transcode.IDOf(&b.messages[i])
		fmt.Fprintln(hash, id, b.orders[id].rows)
	}
	return intent.Nonce(hash.Sum(nil))
}

// send has a Sender take the batch through the same steps as a running mapping's, and begins the next.
func (r *repairer) send(ctx context.Context, isFirstTry bool) error {
	a, b := r.audit, r.batch
	r.batch = repairBatch{}
	if len(b.messages) == 0 {
		return nil
	}

	nonce := intent.NewNonce()
	if isFirstTry {
		nonce = b.nonce(a.Config.Name, r.tables.Current().Placement)
	}
	keeps := func(m *source.Message, table, shard, index int) bool {
		label := shard
		if r.targets[table].Index >= 0 {
			label = index
		}
		return b.orders[transcode.IDOf(m)].rows[table].has(uint32(label))
	}

	publisher, _ := a.Source.(source.Publisher)
	letters := &letterWriter{writer: deadletter.NewWriter(a.DeadLetters, r.tables.Main(), publisher), writesNone: a.Policy.StopAtBadMessage}
	policy, stream := a.Policy, a.Stream(r.tables.Main())
	policy.Exact, policy.DropAfter, policy.StopAtBadMessage = false, 0, false
	options := deliver.Options{
		Policy: policy, Tables: r.tables, DeadLetters: letters, Logger: a.Log,
		Carrier: mirror.NewCarrier(stream), Truncator: mirror.NewTruncator(stream), Versions: mirror.NewVersionGuard(stream),
	}
	a.hasSent = true
	if err := deliver.SendMissing(ctx, options, b.messages, keeps, nonce); err != nil {
		return fmt.Errorf("repairing: %w", err)
	}

	for _, o := range b.orders {
		o.page.sent.add(o.at)
	}
	for _, id := range letters.failed {
		o := b.orders[id]
		if letters.writesNone {
			o.page.stopped.add(o.at)
		} else {
			o.page.lettered.add(o.at)
		}
	}
	return nil
}

// letterWriter stores the dead letters of one batch, and remembers whose they are.
type letterWriter struct {
	writer *deadletter.Writer
	// writesNone is dead_letters.stop. A message that fails then stays missing, and holds up no other.
	writesNone bool
	failed     []transcode.MessageID
}

func (w *letterWriter) Write(ctx context.Context, rejected []transcode.Rejected, published deadletter.Published) error {
	for i := range rejected {
		w.failed = append(w.failed, transcode.IDOf(&rejected[i].Message))
	}
	if w.writesNone {
		return nil
	}
	return w.writer.Write(ctx, rejected, published)
}
