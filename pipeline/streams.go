package pipeline

import (
	"context"
	"log/slog"

	"chsink/internal/config"
	"chsink/internal/mirror"
	"chsink/internal/table"
)

// streamInto describes the way into one of the mapping's own tables.
func (m *mapping) streamInto(own table.Name, log *slog.Logger) mirror.Stream {
	return mirror.Stream{
		Transcoder: m.transcoder.Into(own), Source: m.group.source, Store: m.store, DeadLetters: m.deadLetters,
		TableFor: m.config.TableFor, OtherWriter: m.otherWriter, Filters: m.config.Tags, Log: log,
	}
}

// otherWriter goes by the topics that the group reads at the moment.
func (m *mapping) otherWriter(_ context.Context, topic string) (string, error) {
	readers := map[string]*config.Mapping{}
	for other, r := range m.group.receiver.readersByTopic() {
		readers[other] = r.mapping.config
	}
	return m.config.OtherWriter(topic, readers), nil
}
