package inspect

import (
	"context"
	"slices"

	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// samplesFor returns the samples that are meant for a table. A change stream's checks rest on its
// events, so it gets them also for the topics beyond a pattern's first.
func (c checker) samplesFor(ctx context.Context, own table.Name, topics []string, first []Sample) []Sample {
	config := c.mapping.Config
	isOther := func(topic string) bool { return config.TableFor(topic) != own }
	samples := slices.DeleteFunc(slices.Clone(first), func(s Sample) bool { return isOther(s.Partition.Topic) })
	if len(samples) > 0 || len(topics) <= mostSampledTopics || c.mapping.Transcoder.Options().Debezium == nil {
		return samples
	}
	return c.samplesToCheck(ctx, slices.DeleteFunc(slices.Clone(topics), isOther))
}

// checkAbsent deals with a missing table of a change stream. It reports whether there is more to check,
// which there is if the table will be created.
func (c checker) checkAbsent(ctx context.Context, tables *schema.Tables, version *schema.Version, samples []Sample) (goOn bool) {
	own := version.Plans.Tables[0].Table
	if !own.Missing || c.mapping.Transcoder.Options().Debezium == nil {
		return true
	}

	subject := "table " + own.Name.String()
	content, err := c.decodeForNewTable(ctx, own.Name, samples)
	hasOnlyControls := err == nil && content.Tally.Filtered > 0 && !content.NeedsTable()
	switch {
	case hasOnlyControls && c.mapping.Config.TableFromTopic != "":
		c.report(findingOf(nil, subject, "is not needed, as its newest messages are all control events"))
		return false
	case !c.mapping.Config.Schema.Create:
		_, err := c.mapping.Store.Describe(ctx, tables.Main())
		c.report(findingOf(err, subject, "has just been created; run the check again"))
		return false
	}
	return true
}

// checkNewKeys reports each missing table of a change stream for which the samples give no sorting key.
func (c checker) checkNewKeys(changes []transcode.Change) {
	for _, change := range changes {
		if change.NoOrder != nil {
			c.report(Finding{Level: Problem, Text: change.NoOrder.Error()})
		}
	}
}

func (c checker) decodeForNewTable(ctx context.Context, own table.Name, samples []Sample) (transcode.Content, error) {
	decoder, err := c.mapping.decoderForNewTables(own)
	if err != nil {
		return transcode.Content{}, err
	}
	return decoder.Decode(ctx, messagesOf(samples), nil)
}
