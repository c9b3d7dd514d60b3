package deliver_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/batch"
	"chsink/internal/deliver"
	"chsink/internal/dev/simulation"
	"chsink/internal/flow"
	"chsink/internal/transcode"
	"chsink/source"
)

// commitLog lists the commits of a scene.
type commitLog struct {
	*scene
	commits []string
	// afterInsert is called when the server has taken a batch's rows.
	afterInsert func()
}

func (l *commitLog) Record(ctx context.Context, text string, starts []source.Mark) error {
	l.commits = append(l.commits, fmt.Sprint("intent at ", starts[0].Position))
	return l.scene.Record(ctx, text, starts)
}

func (l *commitLog) Confirm(ctx context.Context, ends []source.Mark) error {
	l.commits = append(l.commits, fmt.Sprint("confirm ", ends[0].Position))
	return l.scene.Confirm(ctx, ends)
}

func (l *commitLog) Inserted(int, time.Duration) { l.afterInsert() }

func (l *commitLog) Confirmed(b *batch.Batch, _ bool) { l.counts.Rows += int64(b.Tally().Rows) }

// sendEachAlone queues each message as a batch of one partition, and runs a sender for a minute.
func (l *commitLog) sendEachAlone() {
	sender := deliver.NewSender(deliver.Options{
		Policy: l.policy, Tables: l.tables, Log: l, Rereader: l, Lags: l.lags, DeadLetters: l, Memory: flow.NewBudget(1 << 30).NewAccount(), Meter: l, Logger: l.log(),
	})
	plans, track := l.tables.Current().Plans, batch.NewTrack(&source.Assignment{Partition: l.partition})
	decoder, _ := plans.NewDecoder()
	for at := range source.Position(len(l.ns)) {
		content := decoder.DecodeAtOnce(l.messages(at, at+1))
		span := &batch.Span{Partition: l.partition, Start: at, End: at + 1, Track: track, Contents: []transcode.Content{content}, Tally: content.Tally}
		sender.Push(deliver.NewAttempt(&batch.Batch{Plans: plans, Spans: []*batch.Span{span}}))
	}

	ctx, stop := context.WithTimeout(l.Context(), time.Minute)
	defer stop()
	sender.Run(ctx, func(report deliver.Report) {
		if !report.Finished {
			stop()
		}
	})
}

func TestCommitsOfBatchesInARow(t *testing.T) {
	const far = 250 * time.Millisecond
	for name, c := range map[string]struct {
		recordTakes time.Duration
		stopAfter   int // inserts
		commits     []string
		rows        int64
	}{
		"a near broker gets two for each": {
			0, 0, []string{"intent at 0", "confirm 1", "intent at 1", "confirm 2", "intent at 2", "confirm 3", "intent at 3", "confirm 4"}, 4,
		},
		"on a far one the next intent confirms": {
			far, 0, []string{"intent at 0", "confirm 1", "intent at 1", "intent at 2", "intent at 3", "confirm 4"}, 4,
		},
		"a batch is confirmed although the next one gets no intent": {
			far, 2, []string{"intent at 0", "confirm 1", "intent at 1", "confirm 2"}, 2,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &commitLog{scene: newScene(t, simulation.TableOptions{Window: 1000}, 0, 0, 0, 0)}
			l.recordTakes = c.recordTakes
			inserts := 0
			l.afterInsert = func() {
				inserts++
				if inserts == c.stopAfter {
					l.model.Stop()
				}
			}

			l.sendEachAlone()
			if !slices.Equal(l.commits, c.commits) || l.counts.Rows != c.rows {
				t.Errorf("%s: got %q and %d confirmed rows, want %q and %d", name, l.commits, l.counts.Rows, c.commits, c.rows)
			}
		})
	}
}
