package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"chsink/internal/audit"
	"chsink/internal/config"
	"chsink/internal/inspect"
	"chsink/internal/mirror"
	"chsink/internal/table"
	"chsink/source"
)

// AuditOptions says what to audit.
type AuditOptions struct {
	// Mapping may be empty if there is only one.
	Mapping string
	// From and To bound the range. A message of the very time of To is left out.
	From, To source.Start
	// JSON has the report printed for scripts.
	JSON bool
	// Repair inserts the rows that are missing.
	Repair bool
	// PositionsSince, unless nil, says that the rows of all messages from there on were written with their positions and
	// indexes. Absent rows of earlier messages are then not judged. Without it, none are in a table that has rows without a position.
	PositionsSince *source.Start
	// Progress, unless nil, is told how many of the range's offsets have been read.
	Progress func(done, total int64)
}

// Audit reads a range of a mapping's topics again, compares it with the tables and the dead letters,
// and prints what has become of its offsets. It joins no group, and writes nothing unless Repair is set.
// It returns an error if a message is missing or repeated, and that error is then the report's last line.
func (p *Pipeline) Audit(ctx context.Context, options AuditOptions, out io.Writer) error {
	if endsBeforeItBegins(options.From, options.To) {
		return errors.New("the range ends before it begins; --from is the earlier place")
	}

	s := p.supervisor.current()
	m, err := s.mapping(options.Mapping)
	if err != nil {
		return err
	}
	if p.shared.options.OwnsProcess {
		limitHeap(int(s.config.MemoryLimit))
	}

	report, err := p.audit(ctx, s.config, m, options)
	if err != nil {
		return fmt.Errorf("mapping %s: %w", m.config.Name, err)
	}

	switch {
	case options.JSON:
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(report)
	case report.OK:
		_, err = fmt.Fprintln(out, report.Text()+report.Summary)
	default:
		_, err = io.WriteString(out, report.Text())
	}
	if err == nil && !report.OK {
		return errors.New(report.Summary)
	}
	return err
}

func endsBeforeItBegins(from, to source.Start) bool {
	if from.Latest || to.Latest {
		return !to.Latest
	}
	return to.Time.Before(from.Time)
}

func (p *Pipeline) audit(ctx context.Context, cfg *config.Config, m *mapping, options AuditOptions) (*audit.Report, error) {
	if _, canLocate := m.group.source.(source.Locator); !canLocate {
		return nil, fmt.Errorf("a source of type %s cannot read a range again, so it cannot be audited", m.group.config.Type)
	}
	topics, err := inspect.TopicsOf(ctx, m.config, cfg.MappingsOf(m.group.id), m.group.source)
	if err != nil {
		return nil, err
	}
	if len(topics) == 0 {
		return nil, fmt.Errorf("no topic matches its topic_pattern %q", m.config.TopicPattern)
	}

	opened, err := m.openForAudit(cfg, topics)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	locator, _ := opened.(source.Locator) // it is of the same driver

	p.wake(ctx)
	return audit.Run(ctx, &audit.Mapping{
		Config: m.config, Topics: topics, Source: locator, Transcoder: m.transcoder, Store: m.store, DeadLetters: m.deadLetters,
		Policy: m.policy, Stream: func(own table.Name) mirror.Stream { return m.streamInto(own, m.log) },
		Handlers: cfg.Handlers, MemoryLimit: int(cfg.MemoryLimit), Log: m.log,
	}, audit.Request{From: options.From, To: options.To, Repair: options.Repair, PositionsSince: options.PositionsSince, Progress: options.Progress})
}

// openForAudit opens a source that is never run. Unlike the group's own, it knows the settings of
// a pattern's topics, and the topic of the dead letters.
func (m *mapping) openForAudit(cfg *config.Config, topics []string) (source.Source, error) {
	connection := m.group.config.Connection()
	connection.Group = m.config.Group
	connection.BufferBytes = int(cfg.MemoryLimit) / sourceShare
	connection.Logger = m.group.log
	for _, topic := range topics {
		connection.Topics = append(connection.Topics, m.config.TopicOf(topic))
	}
	if topic := m.config.DeadLetters.Topic; topic != "" {
		connection.Topics = append(connection.Topics, source.Topic{Name: topic, MaxMessageBytes: int(m.config.MaxMessageBytes)})
	}
	return m.group.open(m.shared.options.Drivers, connection)
}
