package deadletter

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"chsink/internal/decode"
	"chsink/internal/intent"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// Replay is a batch of dead letters on its way back into the tables. It takes three steps:
//
//  1. Begin gives their reasons a Mark, in one insert.
//  2. They are sent like any batch, under the mark's tokens. Write stores those that fail
//     again with their new reason, which has no mark.
//  3. Confirm stores the others as replayed.
//
// Letters that have only their positions get their messages from a Fetcher first. Each letter keeps
// the form in which it was stored, whatever dead_letters.keep says by now.
//
// So it is the log and the dead-letter writer of that batch. It serves one goroutine.
type Replay struct {
	Mark Mark
	// Resumed says that an earlier run has begun it, and may have written some of its rows.
	Resumed bool

	table   *Table
	letters []*decode.Letter
	// rejected are the letters that fail again.
	rejected []transcode.Rejected
}

// NewReplay takes letters that are meant for one table, whose shard keys are given.
func (t *Table) NewReplay(letters []*decode.Letter, keys []intent.KeyID) *Replay {
	return &Replay{Mark: newMark(letters, keys), table: t, letters: letters}
}

// UnfinishedReplays finds the batches that earlier runs have left marked.
func (t *Table) UnfinishedReplays(ctx context.Context) ([]*Replay, error) {
	marked := map[string][]*decode.Letter{}
	err := t.Read(ctx, func(l *decode.Letter) error {
		if mark, _ := cutMark(l.Reason); mark != "" && !l.Replayed {
			marked[mark] = append(marked[mark], l)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	var replays []*Replay
	for _, text := range slices.Sorted(maps.Keys(marked)) {
		mark, err := parseMark(text)
		if err != nil {
			return nil, err
		}
		replays = append(replays, &Replay{Mark: mark, Resumed: true, table: t, letters: marked[text]})
	}
	return replays, nil
}

// Len is the number of letters.
func (r *Replay) Len() int { return len(r.letters) }

// Topic is that of the first letter, which decides the table of all.
func (r *Replay) Topic() string { return r.letters[0].Partition.Topic }

// HasPositions reports whether any of the letters is stored without its message.
func (r *Replay) HasPositions() bool {
	return slices.ContainsFunc(r.letters, func(l *decode.Letter) bool { return l.PositionOnly })
}

// Rejected lists the letters that have failed again.
func (r *Replay) Rejected() []transcode.Rejected { return r.rejected }

// Messages restores the messages. The table cannot tell an empty value from none, so
// emptyIsTombstone says which it was.
func (r *Replay) Messages(emptyIsTombstone bool) []source.Message {
	messages := make([]source.Message, len(r.letters))
	for i, letter := range r.letters {
		messages[i] = letter.Message
		if letter.PositionOnly {
			continue // its message is as the broker has just given it
		}

		_, reason := cutMark(letter.Reason)
		if why, damaged := strings.CutPrefix(reason, decode.Damaged); damaged {
			messages[i].Damage = errors.New(why)
		} else if len(letter.Value) == 0 && emptyIsTombstone {
			messages[i].Value = nil
		}
	}
	return messages
}

// Begin stores the mark.
func (r *Replay) Begin(ctx context.Context) error {
	mark := r.Mark.String()
	for _, letter := range r.letters {
		_, reason := cutMark(letter.Reason)
		letter.Reason = mark + reason
	}
	return r.table.Update(ctx, r.letters)
}

// For returns the writer of the letters that fail again on their way to a table. They go back
// to the dead-letter table, whatever the running mapping would do with them.
func (r *Replay) For(target table.Name) *ReplayWriter {
	w := &Writer{table: r.table, target: target, positionOnly: map[transcode.MessageID]bool{}}
	for _, letter := range r.letters {
		w.positionOnly[transcode.IDOf(&letter.Message)] = letter.PositionOnly

		// A new version replaces the marked one only if its time is later.
		if later := letter.Time.Add(time.Millisecond); later.After(w.notBefore) {
			w.notBefore = later
		}
	}
	return &ReplayWriter{replay: r, writer: w}
}

// ReplayWriter stores the letters of a Replay that fail again.
type ReplayWriter struct {
	replay *Replay
	writer *Writer
}

// Write stores the letters, and notes that they are not replayed.
func (w *ReplayWriter) Write(ctx context.Context, rejected []transcode.Rejected, published Published) error {
	w.replay.rejected = rejected
	err := w.writer.Write(ctx, rejected, published)

	// If the table is widened now, Confirm must replace the versions that were just written.
	written := w.writer.now()
	failed := w.replay.failed()
	for _, letter := range w.replay.letters {
		if failed[transcode.IDOf(&letter.Message)] {
			letter.Time = written
		}
	}
	return err
}

// failed is the set of the letters that have failed again.
func (r *Replay) failed() map[transcode.MessageID]bool {
	failed := map[transcode.MessageID]bool{}
	for i := range r.rejected {
		failed[transcode.IDOf(&r.rejected[i].Message)] = true
	}
	return failed
}

// Record has nothing to add: the mark is the batch's intent, and Begin has stored it.
func (*Replay) Record(context.Context, string, []source.Mark) error { return nil }

// Confirm stores as replayed all letters that have not failed again.
func (r *Replay) Confirm(ctx context.Context, _ []source.Mark) error {
	failed := r.failed()

	var replayed []*decode.Letter
	for _, letter := range r.letters {
		if !failed[transcode.IDOf(&letter.Message)] {
			_, letter.Reason = cutMark(letter.Reason)
			letter.Replayed = true
			replayed = append(replayed, letter)
		}
	}
	return r.table.Update(ctx, replayed)
}
