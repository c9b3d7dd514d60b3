package rocketmq

import (
	"chsink/source"
	"chsink/source/internal/tags"
)

const defaultIntentTopic = "chsink_intents"

// Driver returns the driver for sources of type rocketmq.
func Driver() source.Driver {
	return source.Driver{
		Type:           "rocketmq",
		Open:           open,
		Options:        func() source.Options { return &options{} },
		TopicOptions:   func() source.TopicOptions { return &topicOptions{} },
		ExampleAddress: "localhost:9876",
		Prototype:      (*consumer)(nil),
	}
}

// options are RocketMQ's own keys of a source. They reach open through the field that
// source.Config has for them, which a program may also set itself.
type options struct {
	Mode        string `mapstructure:"mode" help:"Whether instances share the queues, or each reads everything. Default: clustering."`
	OffsetDir   string `mapstructure:"offset_dir" only:"RocketMQ with mode: broadcasting" help:"The folder for this instance's offsets. Required for broadcasting."`
	IntentTopic string `mapstructure:"intent_topic" help:"The topic in which exactly_once records its batches, in clustering mode. Default: chsink_intents."`
}

func (o *options) Complete(c *source.Config, keys source.Keys) {
	keys.Choose("mode", &o.Mode, "clustering", "broadcasting")
	switch broadcasting := o.Mode == "broadcasting"; {
	case broadcasting && o.OffsetDir == "":
		keys.Refuse("offset_dir", "is required for broadcasting: a folder that outlasts restarts, for this instance's offsets")
	case !broadcasting && o.OffsetDir != "":
		keys.Refuse("offset_dir", "applies only to RocketMQ with mode: broadcasting; remove it")
	}

	switch {
	case o.IntentTopic != "" && o.Mode == "broadcasting":
		keys.Refuse("intent_topic", "applies only to mode: clustering, as broadcasting keeps its intents in the offset file; remove it")
	case o.IntentTopic != "" && !isName(o.IntentTopic):
		keys.Refuse("intent_topic", "RocketMQ does not allow that name; use up to 120 letters, digits, _ and -")
	}

	keys.Resolve(&o.OffsetDir)
	c.OffsetDir = o.OffsetDir
}

// topicOptions are RocketMQ's own keys of a mapping.
type topicOptions struct {
	Tags  []string `mapstructure:"tags" help:"Read only the messages with one of these tags."`
	SQL92 string   `mapstructure:"sql92" help:"Read only the messages whose properties meet this condition."`
}

func (o *topicOptions) Complete(t *source.Topic, keys source.Keys) {
	if o.SQL92 != "" && len(o.Tags) > 0 {
		keys.Refuse("sql92", "tags is set too; keep one of them, as sql92 can test TAGS")
	}
	tags.Check(o.Tags, keys)

	t.Tags = o.Tags
	t.SQL92 = o.SQL92
}
