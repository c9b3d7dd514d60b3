package audit

import (
	"context"
	"math"

	"chsink/internal/census"
	"chsink/internal/transcode"
	"chsink/source"
)

// scribe decodes messages, and writes into pages what they give. It serves one goroutine at a time.
type scribe struct {
	decoder *transcode.Decoder
	targets []*target
	letters *letters
	shards  int
	// skipsTombstones says that a message without a value gives no row.
	skipsTombstones bool
	yield           transcode.Yield

	// given has the rows of the current run's messages, in order.
	given []givenRows
	// nextRow is the first row that has not been entered, in the run's block of each table and shard.
	nextRow []int
	labels  []uint32
}

// givenRows is how many rows one message gives one table on one shard.
type givenRows struct {
	offset             int64
	table, shard, rows int
}

func newScribe(a *audit, plans *transcode.Plans, targets []*target) (*scribe, error) {
	decoder, err := plans.NewDecoder()
	if err != nil {
		return nil, err
	}
	decoder.Expect(nil) // so that an event which lacks a value is a question, and no dead letter

	return &scribe{
		decoder: decoder, targets: targets, letters: a.letters, shards: plans.Shards(),
		skipsTombstones: !a.Transcoder.TombstonesAreDeletes(), nextRow: make([]int, len(targets)*plans.Shards()),
	}, nil
}

// enter takes as many of the messages as suits the size of their rows, and returns their number.
func (s *scribe) enter(ctx context.Context, messages []source.Message, b *book) (entered int, err error) {
	s.given = s.given[:0]
	clear(s.nextRow)
	length := min(len(messages), s.yield.RunLength(s.decoder.Plans()))
	content, err := s.decoder.DecodeSome(ctx, messages[:length], s.noteRows)
	if err != nil {
		return 0, err
	}
	s.yield = transcode.YieldOf(&content, 0)

	given, rejected, questions := s.given, content.Rejected, content.Questions
	for i := range content.Tally.Messages {
		m := &messages[i]
		p := b.pageOf(m.Offset)
		at := uint32(m.Offset - p.start)

		count := 0
		for count < len(given) && given[count].offset == m.Offset {
			count++
		}
		own := given[:count]
		given = given[count:]

		switch {
		case len(rejected) > 0 && rejected[0].Message.Offset == m.Offset:
			rejected = rejected[1:] // its rows have been taken back
			p.kinds[at] = s.kindOfRefused(m)
		case len(questions) > 0 && questions[0].Message.Offset == m.Offset:
			questions = questions[1:]
			p.kinds[at] = undecided
			s.skip(own)
		case len(own) > 0:
			p.kinds[at] = givesRows
			s.enterRows(&content, own, p, at)
		case m.Value == nil && s.skipsTombstones:
			p.kinds[at] = tombstone
		default:
			p.kinds[at] = filtered
		}
	}
	return content.Tally.Messages, nil
}

// noteRows is a veto that refuses nothing.
func (s *scribe) noteRows(m *source.Message) error {
	for table := range s.targets {
		for shard := range s.shards {
			if rows := s.decoder.RowsOfMessage(table, shard); rows > 0 {
				s.given = append(s.given, givenRows{m.Offset, table, shard, rows})
			}
		}
	}
	return nil
}

func (s *scribe) kindOfRefused(m *source.Message) kind {
	if s.letters.mayBeGone(m.Timestamp) {
		return refusedLongAgo
	}
	return refused
}

func (s *scribe) skip(own []givenRows) {
	for _, g := range own {
		s.nextRow[g.table*s.shards+g.shard] += g.rows
	}
}

// enterRows writes down one message's rows, a table at a time.
func (s *scribe) enterRows(content *transcode.Content, own []givenRows, p *page, at uint32) {
	for len(own) > 0 {
		shards := 1
		for shards < len(own) && own[shards].table == own[0].table {
			shards++
		}
		ofTable, entry := own[:shards], &p.tables[own[0].table]
		own = own[shards:]

		entry.due = s.appendDue(entry.due, content, ofTable, at)
		if entry.expires != nil {
			entry.expires[at] = s.firstExpiry(content, ofTable)
		}
		s.skip(ofTable)
	}
}

func (s *scribe) appendDue(due []run, content *transcode.Content, ofTable []givenRows, at uint32) []run {
	t := s.targets[ofTable[0].table]
	switch {
	case t.Index >= 0:
		s.labels = s.labels[:0]
		for _, g := range ofTable {
			block, first := content.Blocks(g.table)[g.shard], s.nextRow[g.table*s.shards+g.shard]
			for row := range g.rows {
				s.labels = append(s.labels, uint32(census.ValueOf(t.plan, block, t.Index, first+row)))
			}
		}
		return appendLabels(due, at, s.labels)

	case t.IgnoresShards:
		rows := 0
		for _, g := range ofTable {
			rows += g.rows
		}
		return appendLabel(due, at, 0, uint32(rows))
	}

	for _, g := range ofTable {
		due = appendLabel(due, at, uint32(g.shard), uint32(g.rows))
	}
	return due
}

func (s *scribe) firstExpiry(content *transcode.Content, ofTable []givenRows) uint32 {
	t := s.targets[ofTable[0].table]
	expires := uint32(math.MaxUint32)
	for _, g := range ofTable {
		block, first := content.Blocks(g.table)[g.shard], s.nextRow[g.table*s.shards+g.shard]
		for row := range g.rows {
			for _, expiry := range t.Expiries {
				expires = min(expires, expiry.Of(t.plan, block, first+row))
			}
		}
	}
	return expires
}
