package deliver

import (
	"context"
	"errors"

	"chsink/internal/batch"
	"chsink/internal/column"
	"chsink/internal/intent"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// maxRepairs bounds the tokens that one batch's repair goes through.
const maxRepairs = 16

var errCannotRepair = errors.New("counting rows does not tell what is missing")

// canRepair needs a source in which each message has an offset of its own, and a table that shows
// those. After a batch has moved, a shard can have other rows of a message than those it lacks.
func (p planner) canRepair(a *Attempt, in *insert) bool {
	return p.options.Rereader != nil && a.movedSuffix == "" && in.destination.CanCountRows(in.guard)
}

// repair has the messages that the table lacks sent next. If it lacks none the delivery is
// stored, and if that cannot be told all rows are repeated.
//
// Every owner goes through the same tokens in order. So repairs at the same time deduplicate
// each other, and a token that another kill has spoilt is passed over.
func (p planner) repair(ctx context.Context, a *Attempt, in *insert) error {
	state := in.resend
	blocks, missing, err := p.findMissing(ctx, a, in)
	switch {
	case errors.Is(err, errCannotRepair) || missing > 0 && state.repairRound == maxRepairs:
		in.repeat()
	case err != nil:
		return err
	case missing == 0:
		p.finishRepair(in)
	default:
		state.step = repairing
		state.missing = missing
		in.blocks = blocks
		in.tokenSuffix = intent.RepairSuffix(state.repairRound)
	}
	return nil
}

// reviewRepair takes the answer to a repair. Unless that proves the rows stored, they are counted again.
func (p planner) reviewRepair(ctx context.Context, a *Attempt, in *insert, duplicate bool) error {
	state := in.resend
	if !duplicate {
		state.repaired = state.missing
	}
	if !duplicate && in.hearsOfDuplicates() {
		p.finishRepair(in)
		return nil
	}
	state.repairRound++
	return p.repair(ctx, a, in)
}

func (p planner) finishRepair(in *insert) {
	in.delivery.state = stored
	if repaired := in.resend.repaired; repaired > 0 {
		p.options.Meter.Count(status.Counts{Repaired: int64(repaired)})
		p.options.Logger.Warn("inserted messages that ClickHouse had lost when it was killed", "messages", repaired)
	}
}

// findMissing returns the rows and the number of the messages of which the destination has no row.
func (p planner) findMissing(ctx context.Context, a *Attempt, in *insert) (blocks []column.Block, messages int, err error) {
	decoder, err := a.newDecoder(a.batch.Plans)
	if err != nil {
		return nil, 0, err
	}
	for _, span := range a.batch.Spans {
		spanBlocks, spanMessages, err := p.findMissingIn(ctx, a, in, span, decoder)
		if err != nil {
			return nil, 0, err
		}
		blocks = append(blocks, spanBlocks...)
		messages += spanMessages
	}
	return blocks, messages, nil
}

func (p planner) findMissingIn(ctx context.Context, a *Attempt, in *insert, span *batch.Span, decoder *transcode.Decoder) (blocks []column.Block, messages int, err error) {
	d := in.destination
	storedRows, err := d.Shard.CountRows(ctx, d.Plan, span.Partition, span.Start, span.End)
	if problem.ClassOf(err) == writer.Access {
		return nil, 0, errCannotRepair
	}
	if err != nil {
		return nil, 0, err
	}

	someUncertain := false
	onlyMissing := func(m *source.Message) error {
		has, needs := storedRows[m.Offset], decoder.RowsOfMessage(d.TableIndex, d.ShardIndex)
		// Without an intent, an earlier owner may have sent the message under other routes or shards.
		// The rows that are here may then be others of its rows than those that belong here now.
		mayBeOthers := a.intent == "" && needs > 0 && needs < rowsOfMessage(decoder, a.batch.Plans)
		if has > 0 && (has < needs || mayBeOthers) {
			someUncertain = true
		}
		if has > 0 || needs == 0 || a.refused[transcode.IDOf(m)] != nil {
			return transcode.ErrLeaveOut
		}
		messages++
		return nil
	}
	deleted, err := p.reader.read(ctx, span, func(chunk *source.Chunk) error {
		content, err := decoder.Decode(ctx, chunk.Messages, onlyMissing)
		blocks = append(blocks, content.Blocks(d.TableIndex)[d.ShardIndex])
		return err
	})
	if err != nil {
		return nil, 0, err
	}

	// Messages that the broker has deleted since the rows were built are only in those rows now.
	if someUncertain || span.NewlyDeleted(deleted) > 0 {
		return nil, 0, errCannotRepair
	}
	return blocks, messages, nil
}

// rowsOfMessage counts the rows that the message under a Veto gives all tables on all shards.
func rowsOfMessage(decoder *transcode.Decoder, plans *transcode.Plans) (rows int) {
	for table := range plans.Tables {
		for shard := range plans.Shards() {
			rows += decoder.RowsOfMessage(table, shard)
		}
	}
	return rows
}
