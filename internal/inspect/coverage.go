package inspect

import (
	"context"
	"fmt"
	"time"

	"chsink/internal/infer"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

const (
	// checkPerTopic is about how many of a topic's newest messages a check tries.
	checkPerTopic = 100
	// samplingLimit bounds the wait for them.
	samplingLimit = 15 * time.Second
)

// samplesToCheck is empty if the mapping's messages cannot be had, which the checks of its topics have told.
func (c checker) samplesToCheck(ctx context.Context, topics []string) []Sample {
	m := c.mapping
	if _, canSample := m.Source.(source.Sampler); !canSample || m.Transcoder.Options().Handler != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, samplingLimit)
	defer cancel()
	samples, _ := m.samples(ctx, nil, topics, checkPerTopic)
	return samples
}

// checkMessages decodes the samples that are meant for a table, and warns of what they leave empty.
func (c checker) checkMessages(ctx context.Context, tables *schema.Tables, version *schema.Version, samples []Sample) {
	decoder, err := version.Plans.NewDecoder()
	if len(samples) == 0 || err != nil {
		return
	}

	decoder.NameAllUnknownFields()
	decoder.WatchExclude(c.excluded)
	content, err := decoder.Decode(ctx, messagesOf(samples), nil)
	if err != nil {
		c.report(Finding{Level: Unverified, Text: "messages: " + err.Error()})
		return
	}

	tally := content.Tally
	summary := Finding{Level: OK, Text: fmt.Sprintf("messages: the newest %d give %d row(s) and %d dead letter(s)", tally.Messages, tally.Rows, tally.DeadLetters)}
	switch {
	case tally.Rows == 0 && tally.DeadLetters > 0:
		summary.Level = Warning
		summary.Text += "; the first: " + tally.First.Cause.Error()
	case tally.Rows == 0 && tally.Filtered > 0 && len(c.mapping.Config.Unnest) > 0:
		summary.Level = Warning
		summary.Text += fmt.Sprintf("; none has an element at %s, or the filter drops them all", c.mapping.Config.Unnest)
	case tally.Rows == 0 && tally.Filtered > 0 && c.mapping.Transcoder.Format().Signals:
		summary.Level = Warning
		summary.Text += "; none has a record, or the filter drops them all"
	}
	c.report(summary)

	unfilled, _ := version.Plans.Coverage().Unfilled(status.MostUnfilled)
	for _, column := range unfilled {
		c.report(Finding{Level: Warning, Text: column.String()})
	}
	changes := version.Plans.Changes([]transcode.Content{content})
	c.noteNewColumns(version, changes)
	c.checkNewKeys(changes)
	c.checkExpressions(ctx, tables, version, content)
}

// checkExpressions tries partition_by and ttl on the columns that the samples would give each missing table.
func (c checker) checkExpressions(ctx context.Context, tables *schema.Tables, version *schema.Version, content transcode.Content) {
	expressions := c.mapping.Config.SchemaOptions().Storage.Expressions()
	if len(expressions) == 0 {
		return
	}
	changes, err := tables.Changes(ctx, version, []transcode.Content{content})
	if err != nil {
		c.report(Finding{Level: Unverified, Text: "schema.partition_by and schema.ttl: " + err.Error()})
		return
	}

	for _, change := range changes {
		for _, e := range expressions {
			if !change.Table.Missing || e.HasAction {
				continue
			}
			err := c.mapping.Store.CheckExpression(ctx, e.SQL, change.Columns)
			if writer.RefusesStatement(err) {
				err = infer.ExplainRefusal(err, []infer.Expression{e}, change.Columns)
			}
			c.report(findingOf(err, fmt.Sprintf("schema.%s of %s", e.Key, change.Table.Name), "is an expression over the messages' columns"))
		}
	}
}
