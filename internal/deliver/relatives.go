package deliver

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"chsink/internal/column"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// An expression with several inputs often throws for the value of one, as intDiv(a, b) does for
// b = 0. The relatives of a refused message share one input with it. That proves nothing, so each
// is tried by itself between two tries of a witness. But they need no halving, and go side by side.

const (
	// maxTrialsAtOnce bounds the queries that one search has under way. It is also the size of the first wave.
	maxTrialsAtOnce = 8
	// longestWave is how many relatives are tried between two tries of the witness.
	longestWave = 64
	// An input is given up when fewer than one in leastYield of a wave's relatives are refused.
	leastYield = 4
	// leastEquals is the number of equal relatives from which it saves queries to try only the first.
	leastEquals = 4
)

// relative is a message that is tried by itself.
type relative struct {
	message source.Message
	// equals seem to give the expression the same inputs.
	equals []source.Message

	// The rest is set by its wave.
	rows      []column.Block
	equalRows ownedRows
	// refusal is nil unless the message has been refused like the suspect. Alike then has the owners
	// of those among equalRows that the server must refuse too.
	refusal *writer.Error
	alike   []uint32
}

// pursueRelatives blames those relatives of a suspect that the server refuses with the same code.
// It leaves all others to the halving.
func (b *bisection) pursueRelatives(ctx context.Context, suspect *source.Message, blocks []column.Block, refusal *writer.Error) error {
	sample, isOneRow := onlyRow(blocks)
	if !isOneRow || !b.forRelatives.allows() {
		return nil
	}

	rows, err := b.decodeOwned(ctx, b.group)
	if len(rows.owners) == 0 {
		return err
	}
	byInput, err := b.scratch.Related(ctx, sample, rows.owners, rows.blocks...)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(byInput, func(related [][]uint32) bool { return len(related) > 0 }) {
		b.forRelatives.note(false)
		return nil
	}

	// A conviction ends with a try of the witness, which so comes just before the first wave.
	if err := b.convictSuspects(ctx); err != nil || b.refused[transcode.IDOf(suspect)] == nil {
		return err
	}
	known := len(b.refused)
	for _, related := range byInput {
		if err := b.tryInWaves(ctx, b.relativesAmong(rows, related), refusal); err != nil {
			return err
		}
	}
	b.forRelatives.note(len(b.refused) > known)
	return nil
}

// relativesAmong takes lists of the owners of equal rows. It leaves out the messages that have been blamed.
func (b *bisection) relativesAmong(rows ownedRows, related [][]uint32) (relatives []*relative) {
	for _, owners := range related {
		var equals []source.Message
		for _, owner := range owners {
			if m := rows.messages[owner]; b.leaveOutKnown(m) == nil {
				equals = append(equals, *m)
			}
		}

		if len(equals) >= leastEquals {
			relatives = append(relatives, &relative{message: equals[0], equals: equals[1:]})
			continue
		}
		for _, m := range equals {
			relatives = append(relatives, &relative{message: m})
		}
	}
	return relatives
}

// tryInWaves goes on while enough of the relatives are refused. The witness must just have passed.
func (b *bisection) tryInWaves(ctx context.Context, relatives []*relative, like *writer.Error) error {
	for length := maxTrialsAtOnce; len(relatives) > 0; length = longestWave {
		wave := relatives[:min(length, len(relatives))]
		relatives = relatives[len(wave):]

		if err := b.decodeWave(ctx, wave); err != nil {
			return err
		}
		allAnswered := b.tryWave(ctx, wave, like)
		if err := b.checkWitness(ctx, writer.Row); err != nil {
			return err
		}

		refused := b.blameWave(wave)
		if !allAnswered || refused*leastYield < len(wave) {
			return nil
		}
		clear(wave) // which frees its rows
	}
	return nil
}

func (b *bisection) decodeWave(ctx context.Context, wave []*relative) error {
	for _, r := range wave {
		content, err := b.decoder.Decode(ctx, []source.Message{r.message}, b.leaveOutKnown)
		if err != nil {
			return err
		}
		r.rows = content.Blocks(b.table)

		if len(r.equals) == 0 {
			continue
		}
		if r.equalRows, err = b.decodeOwned(ctx, r.equals); err != nil {
			return err
		}
	}
	return nil
}

// tryWave starts no more trials after one has failed. That does not end the search, as the server
// may only allow fewer queries at once. The halving meets any error that lasts.
func (b *bisection) tryWave(ctx context.Context, wave []*relative, like *writer.Error) (allAnswered bool) {
	var hasFailed atomic.Bool
	var trials errgroup.Group
	trials.SetLimit(maxTrialsAtOnce)
	for _, r := range wave {
		trials.Go(func() error {
			if !hasFailed.Load() && b.tryRelative(ctx, r, like) != nil {
				hasFailed.Store(true)
			}
			return nil
		})
	}
	_ = trials.Wait() // none returns an error
	return !hasFailed.Load()
}

// tryRelative changes nothing but the relative, and so can run beside others.
func (b *bisection) tryRelative(ctx context.Context, r *relative, like *writer.Error) error {
	refusal, err := b.tryRows(ctx, r.rows...)
	if refusal == nil || refusal.Class != like.Class || refusal.Code != like.Code {
		return err
	}
	r.refusal = refusal

	// The row may have been refused for another expression, in whose inputs its equals differ.
	if sample, isOneRow := onlyRow(r.rows); isOneRow && len(r.equalRows.owners) > 0 {
		r.alike, err = b.scratch.Alike(ctx, sample, r.equalRows.owners, r.equalRows.blocks...)
	}
	return err
}

// blameWave returns how many of the wave's relatives it has blamed.
func (b *bisection) blameWave(wave []*relative) (blamed int) {
	for _, r := range wave {
		if r.refusal == nil || !b.hasWitnessFor(suspicion{refusal: r.refusal, defaults: b.plan().LeftToDefault(r.rows)}) {
			continue
		}

		reason := RefusalReason(r.refusal)
		b.blame(&r.message, reason)
		for _, owner := range r.alike {
			b.blame(r.equalRows.messages[owner], reason)
		}
		blamed++
	}
	b.countFound()
	return blamed
}
