package tubemq

import (
	"chsink/source"
	"chsink/source/internal/tags"
)

// Driver returns the driver for sources of type tubemq.
func Driver() source.Driver {
	return source.Driver{
		Type:           "tubemq",
		Open:           open,
		Options:        func() source.Options { return &options{} },
		TopicOptions:   func() source.TopicOptions { return &topicOptions{} },
		ExampleAddress: "localhost:8715",
		Prototype:      (*consumer)(nil),
	}
}

// options are TubeMQ's own keys of a source. They reach open through the fields that
// source.Config has for them, which a program may also set itself.
type options struct {
	SourceCount int `mapstructure:"source_count" help:"The number of instances that share the group. Default: 1."`
	NodeID      int `mapstructure:"node_id" help:"This instance's number, from 0. Required with several instances."`
}

func (o *options) Complete(c *source.Config, keys source.Keys) {
	switch {
	case o.SourceCount > 1 && !keys.Given("node_id"):
		keys.Refuse("node_id", "is required with source_count: this instance's number, from 0 to %d", o.SourceCount-1)
	case o.NodeID >= max(o.SourceCount, 1):
		keys.Refuse("node_id", "must be below source_count, the number of instances; they count from 0")
	}

	c.NodeCount = o.SourceCount
	c.NodeID = o.NodeID
}

// topicOptions are TubeMQ's own keys of a mapping.
type topicOptions struct {
	Tags []string `mapstructure:"tags" help:"Read only the messages with one of these filter values."`
}

func (o *topicOptions) Complete(t *source.Topic, keys source.Keys) {
	if !t.Start.Time.IsZero() {
		keys.Refuse("start_from", "TubeMQ cannot find a time; use earliest or latest")
	}
	tags.Check(o.Tags, keys)

	t.Tags = o.Tags
}
