package deliver

import (
	"context"
	"slices"

	"chsink/internal/column"
	"chsink/internal/transcode"
	"chsink/source"
)

// This file has a bisection ask about many messages in one round trip.

// ownedRows are the rows of some messages, with the message of each.
type ownedRows struct {
	blocks []column.Block
	// owners has an index into messages for each row.
	owners   []uint32
	messages []*source.Message
}

// decodeOwned leaves out the messages that are known to be refused. It returns no rows if it
// cannot tell whose each is, as when a message is rejected after the veto.
func (b *bisection) decodeOwned(ctx context.Context, messages []source.Message) (ownedRows, error) {
	var rows ownedRows
	byShard := make([][]uint32, b.decoder.Plans().Shards())
	content, err := b.decoder.Decode(ctx, messages, func(m *source.Message) error {
		if err := b.leaveOutKnown(m); err != nil {
			return err
		}
		for shard := range byShard {
			byShard[shard] = appendOwner(byShard[shard], len(rows.messages), b.decoder.RowsOfMessage(b.table, shard))
		}
		rows.messages = append(rows.messages, m)
		return nil
	})

	rows.blocks, rows.owners = content.Blocks(b.table), slices.Concat(byShard...)
	if err != nil || len(rows.owners) != transcode.CountRows(rows.blocks) {
		return ownedRows{}, err
	}
	return rows, nil
}

// appendOwner gives so many rows an owner.
func appendOwner(owners []uint32, owner, rows int) []uint32 {
	for range rows {
		owners = append(owners, uint32(owner))
	}
	return owners
}

// blameViolators blames all messages whose rows violate a constraint.
func (b *bisection) blameViolators(ctx context.Context, messages []source.Message) (found bool, err error) {
	rows, err := b.decodeOwned(ctx, messages)
	if len(rows.owners) == 0 {
		return false, err
	}

	violations, err := b.scratch.Violations(ctx, rows.owners, rows.blocks...)
	for i, violation := range violations {
		b.blame(rows.messages[i], RefusalReason(violation))
	}
	b.countFound()
	return len(violations) > 0, err
}

// thrift has a question asked ever more rarely while it brings nothing.
type thrift struct {
	// inVain counts the latest questions that have brought nothing, and unasked the occasions since the last.
	inVain, unasked int
}

// allows takes an occasion for the question, and reports whether to ask.
func (t *thrift) allows() bool {
	t.unasked++
	return t.unasked >= 1<<t.inVain
}

// note takes the outcome of a question.
func (t *thrift) note(wasOfUse bool) {
	t.unasked = 0
	t.inVain++
	if wasOfUse {
		t.inVain = 0
	}
}

// onlyRow returns the block of a message that has exactly one row.
func onlyRow(blocks []column.Block) (row column.Block, ok bool) {
	if transcode.CountRows(blocks) != 1 {
		return column.Block{}, false
	}
	return blocks[slices.IndexFunc(blocks, func(block column.Block) bool { return block.Rows > 0 })], true
}

// findAlike lists the messages of the group that the table must refuse for the same reason as a
// suspect, whose rows are given. While suspects turn out to be one of a kind, it asks ever more rarely.
func (b *bisection) findAlike(ctx context.Context, suspect *source.Message, blocks []column.Block) ([]*source.Message, error) {
	sample, isOneRow := onlyRow(blocks)
	if !isOneRow || !b.forAlike.allows() {
		return nil, nil
	}

	rows, err := b.decodeOwned(ctx, b.group)
	if len(rows.owners) == 0 {
		return nil, err
	}
	owners, err := b.scratch.Alike(ctx, sample, rows.owners, rows.blocks...)

	var alike []*source.Message
	for _, owner := range owners {
		if m := rows.messages[owner]; transcode.IDOf(m) != transcode.IDOf(suspect) {
			alike = append(alike, m)
		}
	}
	b.forAlike.note(len(alike) > 0)
	return alike, err
}
