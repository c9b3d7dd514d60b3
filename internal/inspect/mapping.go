// Package inspect does the work of the commands that do not run a mapping: check, preview, the
// suggestion of a table, and the listing and replay of dead letters. It hands its results over
// as values, and changes neither the configuration nor anything that a running mapping uses.
package inspect

import (
	"context"
	"log/slog"
	"slices"

	"chsink/internal/config"
	"chsink/internal/deadletter"
	"chsink/internal/schema"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// mostSampledTopics bounds those of a pattern that a command looks at.
const mostSampledTopics = 10

// Mapping is one mapping, with the connections that it would use.
type Mapping struct {
	Config *config.Mapping
	// Group has all mappings of its consumer group, which share out the topics.
	Group []*config.Mapping

	Source source.Source
	// Transcoder has no table yet.
	Transcoder  *transcode.Transcoder
	Store       store.Cluster
	DeadLetters *deadletter.Table
	Log         *slog.Logger
}

func (m *Mapping) topics(ctx context.Context) ([]string, error) {
	return TopicsOf(ctx, m.Config, m.Group, m.Source)
}

// TopicsOf lists the topics of one of a consumer group's mappings. For a pattern it asks the broker, and sorts them.
func TopicsOf(ctx context.Context, mapping *config.Mapping, group []*config.Mapping, broker source.Source) ([]string, error) {
	lister, canList := broker.(source.Subscriber)
	if mapping.TopicPattern == "" || !canList {
		return mapping.Topics, nil
	}
	listed, err := lister.Topics(ctx)
	if err != nil {
		return nil, err
	}

	slices.Sort(listed)
	readers, _ := config.AssignTopics(group, listed)
	return slices.DeleteFunc(listed, func(topic string) bool {
		at, isRead := readers[topic]
		return !isRead || group[at].Name != mapping.Name
	}), nil
}

// allowMessages has the source deliver messages whole up to max_message_bytes. It knows that limit
// only for the topics to which it has subscribed, and a command subscribes to none of a pattern's.
func (m *Mapping) allowMessages() {
	if limiter, ok := m.Source.(source.MessageLimiter); ok {
		limiter.AllowMessages(int(m.Config.MaxMessageBytes))
	}
}

// ownTables lists the tables that the topics fill, each once and without those of the routes.
func (m *Mapping) ownTables(topics []string) []table.Name {
	if m.Config.TableFromTopic == "" {
		return []table.Name{m.Config.TableFor("")}
	}

	var names []table.Name
	seen := map[table.Name]bool{}
	for _, topic := range topics {
		if name := m.Config.TableFor(topic); !seen[name] {
			seen[name] = true
			names = append(names, name)
		}
	}
	return names
}

func (m *Mapping) triesViews() bool { return m.Config.OnViewError == config.DeadLetterView }

// tablesOf follows one of the mapping's own tables, and those of its routes.
func (m *Mapping) tablesOf(own table.Name) *schema.Tables {
	return schema.New(m.Config.SchemaOptions(), m.Transcoder.Into(own), m.Store, m.Log)
}
