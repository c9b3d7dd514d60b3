package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"chsink/internal/config"
	"chsink/internal/decode"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// streamInto describes the way into one of the mapping's own tables.
func (m *Mapping) streamInto(own table.Name) mirror.Stream {
	return mirror.Stream{
		Transcoder: m.Transcoder.Into(own), Source: m.Source, Store: m.Store, DeadLetters: m.DeadLetters,
		TableFor: m.Config.TableFor, OtherWriter: m.otherWriter, Filters: m.Config.Tags, Log: m.Log,
	}
}

// otherWriter goes by the topics that the group would read.
func (m *Mapping) otherWriter(ctx context.Context, topic string) (string, error) {
	var listed []string
	lister, canList := m.Source.(source.Subscriber)
	if canList && slices.ContainsFunc(m.Group, func(c *config.Mapping) bool { return c.TopicPattern != "" }) {
		var err error
		if listed, err = lister.Topics(ctx); err != nil {
			return "", err
		}
	}

	assigned, _ := config.AssignTopics(m.Group, listed)
	readers := map[string]*config.Mapping{}
	for other, at := range assigned {
		readers[other] = m.Group[at]
	}
	return m.Config.OtherWriter(topic, readers), nil
}

// checkTruncations tries what debezium.truncate: apply needs for one of the mapping's own tables.
func (c checker) checkTruncations(ctx context.Context, own table.Name, version *schema.Version, topics []string) {
	m := c.mapping
	at := slices.IndexFunc(topics, func(topic string) bool { return m.Config.TableFor(topic) == own })
	if !m.Config.Debezium.AppliesTruncations() || at < 0 {
		return
	}

	subject := "truncations of " + topics[at]
	truncator := mirror.NewTruncator(m.streamInto(own))
	why, err := truncator.WhyNotApply(ctx, version, topics[at])
	if err == nil && why != "" {
		c.report(Finding{Level: Warning, Text: subject + ": will be dead letters, as " + why})
		return
	}
	if err == nil {
		err = truncator.CheckGrants(ctx)
	}
	c.report(findingOf(err, subject, "will be applied"))
}

// showTruncation shows what a sample would delete, if it is a truncation, or else has its tally say why it would not.
func (p *preview) showTruncation(ctx context.Context, version *schema.Version, tally *transcode.Tally) error {
	if len(tally.Truncations) == 0 {
		return nil
	}
	refusals, err := p.truncator.Review(ctx, version, tally.Truncations)
	if err != nil {
		return err
	}

	truncation := tally.Truncations[0]
	if refusal := refusals[truncation.MessageID]; refusal != nil {
		tally.DeadLetters = 1
		tally.First = &transcode.Failure{Cause: refusal}
		return nil
	}
	for _, statement := range p.truncator.Statements(truncation.Version) {
		p.viewer.WouldDelete(statement)
	}
	return nil
}

// noteSent remembers letters that a truncation may overtake.
func (r *replayer) noteSent(m *Mapping, messages []source.Message) {
	if r.dryRun || !m.Config.Debezium.AppliesTruncations() {
		return
	}
	if r.sent == nil {
		r.sent = map[*Mapping]map[transcode.MessageID]bool{}
	}
	if r.sent[m] == nil {
		r.sent[m] = map[transcode.MessageID]bool{}
	}
	for i := range messages {
		r.sent[m][transcode.IDOf(&messages[i])] = true
	}
}

// repeatTruncations removes the rows of letters that were retired between their reading and their insert.
// A replay that has been stopped does so too, as no later one knows of those letters.
func (r *replayer) repeatTruncations(ctx context.Context) error {
	if ctx.Err() != nil {
		const afterStop = 10 * time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), afterStop)
		defer cancel()
	}

	for m, sent := range r.sent {
		latest := map[table.Name]uint64{}
		err := m.DeadLetters.Read(ctx, func(l *decode.Letter) error {
			if version := mirror.RetiredBy(l); version > 0 && sent[transcode.IDOf(&l.Message)] {
				own := m.Config.TableFor(l.Partition.Topic)
				latest[own] = max(latest[own], version)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("mapping %s: cannot tell whether a truncation has overtaken the replay: %w", m.Config.Name, err)
		}

		for own, version := range latest {
			stream := m.streamInto(own)
			stream.Replays = true
			truncator := mirror.NewTruncator(stream)
			if err := truncator.Repeat(ctx, version); err != nil {
				return fmt.Errorf("mapping %s: a truncation has overtaken the replay: %w; run %q on each shard", m.Config.Name, err, truncator.Statements(version))
			}
		}
	}
	return nil
}
