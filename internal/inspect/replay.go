package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/deliver"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

const (
	// One batch of a replay has at most so many letters, and about so many bytes.
	replayLetters, replayBytes = 10_000, 16 << 20
	// mostReasons bounds the kinds that Progress tells apart.
	mostReasons = 20
)

// Progress is how far a replay has come.
type Progress struct {
	Total, Replayed, Failed int
	// Reasons counts the letters that still fail by what KindOf gives for them. It may leave some out.
	Reasons map[string]int
}

func (p *Progress) fail(reason string) {
	p.Failed++
	if len(p.Reasons) < mostReasons || p.Reasons[reason] > 0 {
		p.Reasons[reason]++
	}
}

// ReplayDeadLetters sends the selected dead letters through their mappings, and calls report
// after each batch. It first finishes the batches that an earlier run has left, whatever is
// selected. A dry run writes nothing, and leaves those batches alone.
//
// It can run beside the mappings themselves: it has its own view of the tables, joins no group and
// moves no position. Its one batch at a time is not charged to their memory budget.
func ReplayDeadLetters(ctx context.Context, mappings []*Mapping, s Selection, dryRun bool, report func(Progress)) (Progress, error) {
	r := &replayer{progress: Progress{Reasons: map[string]int{}}, dryRun: dryRun, report: report}
	s.Replayed = false
	err := r.run(ctx, mappings, s)
	err = errors.Join(err, r.repeatTruncations(ctx))
	return r.progress, err
}

// replayer is one run of ReplayDeadLetters.
type replayer struct {
	progress Progress
	dryRun   bool
	report   func(Progress)
	// sent has the letters of the mappings that apply truncations.
	sent map[*Mapping]map[transcode.MessageID]bool
}

// letterBatch is letters that are meant for one table.
type letterBatch struct {
	mapping *Mapping
	table   table.Name
	letters []*decode.Letter
	size    int
}

func (r *replayer) run(ctx context.Context, mappings []*Mapping, s Selection) error {
	for _, m := range mappings {
		if err := r.finishEarlierRuns(ctx, m); err != nil {
			return err
		}
	}
	err := EachDeadLetter(ctx, mappings, s, func(*Mapping, *decode.Letter) error {
		r.progress.Total++
		return nil
	})
	if err != nil {
		return err
	}
	r.report(r.progress)

	var pending letterBatch
	err = EachDeadLetter(ctx, mappings, s, func(m *Mapping, l *decode.Letter) error {
		topic := l.Partition.Topic
		if m.Config.TableFromTopic != "" && !m.Config.Matches(topic) {
			r.progress.fail("its topic no longer matches topic_pattern")
			return nil
		}

		name := m.Config.TableFor(topic)
		isFull := len(pending.letters) >= replayLetters || pending.size >= replayBytes
		if isFull || pending.mapping != m || pending.table != name {
			if err := r.replay(ctx, pending); err != nil {
				return err
			}
			pending = letterBatch{mapping: m, table: name}
		}
		pending.letters = append(pending.letters, l)
		pending.size += len(l.Key) + len(l.Value)
		return nil
	})
	if err != nil {
		return err
	}
	return r.replay(ctx, pending)
}

func (r *replayer) finishEarlierRuns(ctx context.Context, m *Mapping) error {
	if r.dryRun {
		return nil
	}
	unfinished, err := m.DeadLetters.UnfinishedReplays(ctx)
	if err != nil {
		return err
	}
	for _, letters := range unfinished {
		r.progress.Total += letters.Len()
	}

	for _, letters := range unfinished {
		if err := r.finish(ctx, m, letters); err != nil {
			return err
		}
	}
	return nil
}

// finish sends what is left of a batch that an earlier run has marked.
func (r *replayer) finish(ctx context.Context, m *Mapping, letters *deadletter.Replay) error {
	tables, err := m.loadForReplay(ctx, m.Config.TableFor(letters.Topic()))
	if err != nil {
		return err
	}
	missing, err := m.newFetcher().Complete(ctx, letters)
	if err != nil {
		return fmt.Errorf("mapping %s: %w", m.Config.Name, err)
	}

	if err := r.noteMissing(ctx, m, missing); err != nil || letters.Len() == 0 {
		return err
	}
	return r.send(ctx, m, tables, letters)
}

// replay sends letters in one batch, or in several if the messages that it fetches for them are too large for one.
func (r *replayer) replay(ctx context.Context, b letterBatch) error {
	if len(b.letters) == 0 {
		return nil
	}
	tables, err := b.mapping.loadForReplay(ctx, b.table) // before anything is marked
	if err != nil {
		return err
	}

	fetcher := b.mapping.newFetcher()
	for rest := b.letters; len(rest) > 0; {
		fetched, err := fetcher.Fetch(ctx, rest, replayBytes)
		if err != nil {
			return fmt.Errorf("mapping %s: %w", b.mapping.Config.Name, err)
		}
		rest = fetched.Rest

		if err := r.noteMissing(ctx, b.mapping, fetched.Missing); err != nil {
			return err
		}
		if err := r.begin(ctx, b.mapping, tables, fetched.Ready); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mapping) newFetcher() *deadletter.Fetcher {
	m.allowMessages()
	return deadletter.NewFetcher(m.Source, func(topic string) bool { return slices.Contains(m.Config.Topics, topic) || m.Config.Matches(topic) })
}

// noteMissing stores and counts the letters whose messages cannot be had. They must be in no marked
// batch: one whose message came back would be sent under tokens that the table has, and be lost.
func (r *replayer) noteMissing(ctx context.Context, m *Mapping, missing []*decode.Letter) error {
	if len(missing) == 0 {
		return nil
	}
	if !r.dryRun {
		if err := m.DeadLetters.Update(ctx, missing); err != nil {
			return err
		}
	}

	for _, letter := range missing {
		r.progress.fail(KindOf(letter))
	}
	r.report(r.progress)
	return nil
}

// begin marks a new batch, and sends it.
func (r *replayer) begin(ctx context.Context, m *Mapping, tables *schema.Tables, ready []*decode.Letter) error {
	if len(ready) == 0 {
		return nil
	}

	letters := m.DeadLetters.NewReplay(ready, tables.Current().Sharding.Keys)
	if !r.dryRun {
		if err := letters.Begin(ctx); err != nil {
			return err
		}
	}
	return r.send(ctx, m, tables, letters)
}

// loadForReplay does not require the conditions of exactly_once. A replay uses tokens wherever they work.
func (m *Mapping) loadForReplay(ctx context.Context, own table.Name) (*schema.Tables, error) {
	options := m.Config.SchemaOptions()
	options.Exact = false
	tables := schema.New(options, m.Transcoder.Into(own), m.Store, m.Log)
	_, err := tables.Load(ctx)
	if err == nil {
		err = m.requireVersions(ctx, tables)
	}
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", m.Config.Name, err)
	}
	return tables, nil
}

// send has a Sender take the batch through the same steps as a running mapping's.
func (r *replayer) send(ctx context.Context, m *Mapping, tables *schema.Tables, letters *deadletter.Replay) error {
	stream := m.streamInto(tables.Main())
	stream.Replays = true
	sender := deliver.NewSender(deliver.Options{
		Policy: deliver.Policy{TryViews: m.triesViews(), TrustRefusals: true, HideValues: m.Config.KeepsPositions() || letters.HasPositions()},
		Tables: tables, Log: letters, DeadLetters: letters.For(tables.Main()),
		Memory: deliver.Unaccounted{}, Meter: deliver.Unaccounted{}, Logger: m.Log,
		Carrier: mirror.NewCarrier(stream), Truncator: mirror.NewTruncator(stream), Versions: mirror.NewVersionGuard(stream),
	})
	messages := letters.Messages(m.Transcoder.TombstonesAreDeletes())
	r.noteSent(m, messages)
	attempt := deliver.Replay(letters, messages, tables.Current())

	var rejected []transcode.Rejected
	var err error
	if r.dryRun {
		rejected, err = sender.DryRun(ctx, attempt, tables.Current())
	} else {
		err = sender.Try(ctx, attempt).Err
		rejected = letters.Rejected()
	}
	if err != nil {
		return fmt.Errorf("mapping %s: %w; run the replay again to go on", m.Config.Name, err)
	}

	for _, letter := range rejected {
		column, reason := decode.Explain(letter.Cause)
		r.progress.fail(KindOf(&decode.Letter{Column: column, Reason: reason}))
	}
	r.progress.Replayed += letters.Len() - len(rejected)
	r.report(r.progress)
	return nil
}
