package pipeline

import (
	"errors"
	"fmt"
	"log/slog"

	"chsink/internal/config"
	"chsink/internal/deadletter"
	"chsink/internal/deliver"
	"chsink/internal/flow"
	"chsink/internal/inspect"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// mapping is one entry of the mappings key, compiled. It makes the workers that do its work.
// Its fields never change, and each part that has state guards that itself.
type mapping struct {
	config *config.Mapping
	// schemaDigest is that of the schema file, whose change is a change of the mapping.
	schemaDigest digest
	metricName   string
	log          *slog.Logger

	shared      *shared
	group       *group
	store       store.Cluster
	transcoder  *transcode.Transcoder
	deadLetters *deadletter.Table
	policy      deliver.Policy

	pause   *flow.Pause
	limiter *flow.Limiter // nil without a rate_limit
	workers *workers
	history *history
}

func newMapping(sh *shared, s *setup, c *config.Mapping, g *group, metricName string) (*mapping, error) {
	handler := sh.options.Handlers[c.Name]
	if err := checkCapabilities(c, g, handler != nil); err != nil {
		return nil, err
	}

	m := &mapping{
		config: c, schemaDigest: digestOfFile(c.SchemaFile), metricName: metricName, log: sh.log.With("mapping", c.Name),
		shared: sh, group: g, store: s.store, policy: s.config.DeliveryPolicy(c),
		pause: &flow.Pause{ByConfiguration: c.Paused}, history: &history{metrics: sh.metrics, metricName: metricName},
		limiter: flow.NewLimiter(flow.Rate{Rows: c.RateLimit.Rows, Bytes: int(c.RateLimit.Bytes)}, sh.budget),
	}
	m.policy.Backoff.Jitter = sh.outside.jitter

	options := c.TranscodeOptions()
	options.Registry = g.registry
	options.Log = m.log
	if handler != nil {
		options.Handler = handler.forTranscoder
	}
	var err error
	if m.transcoder, err = transcode.New(options); err != nil {
		return nil, err
	}
	if m.deadLetters, err = deadletter.NewTable(s.config.DeadLetterOptions(c), s.store); err != nil {
		return nil, err
	}

	if c.TableFromTopic == "" {
		m.workers = oneWorker(m.newWorker(c.TableFor("")))
	} else {
		m.workers = workerForEachTable(m.newWorker)
	}
	return m, nil
}

// checkCapabilities refuses what the source, or a program's handler, cannot do.
func checkCapabilities(c *config.Mapping, g *group, hasHandler bool) error {
	_, canPublish := g.source.(source.Publisher)
	_, canRecord := g.source.(source.Recorder)
	_, canReread := g.source.(source.Rereader)
	needsFormat := c.Filter != "" || len(c.Routes) > 0 || c.Envelope != "" || c.Schema.Create || c.Schema.AddColumns || c.UnknownFields != "" ||
		c.Schema.Widens() || len(c.Unnest) > 0 || len(c.Exclude) > 0

	switch {
	case c.DeadLetters.Topic != "" && !canPublish:
		return fmt.Errorf("a source of type %s cannot send dead letters to a topic; use a table", g.config.Type)
	case c.Delivery == config.ExactlyOnce && !canRecord:
		return fmt.Errorf("a source of type %s cannot deliver exactly once; use at_least_once", g.config.Type)
	case c.KeepsPositions() && !canReread:
		return fmt.Errorf("a source of type %s cannot read a message again for a replay; use dead_letters.keep: message", g.config.Type)
	case c.TopicPattern != "" && !g.topics.canChange():
		return fmt.Errorf("a source of type %s cannot list its topics; name them", g.config.Type)
	case hasHandler && needsFormat:
		return errors.New("its handler replaces the format, so remove filter, routes, envelope, schema, unnest, exclude and unknown_fields")
	}
	return nil
}

// newWorker wires the worker of one of the mapping's own tables.
func (m *mapping) newWorker(own table.Name) *flow.Worker {
	log := m.log
	if m.config.TableFromTopic != "" {
		log = log.With("table", own.Table)
	}
	publisher, _ := m.group.source.(source.Publisher)
	stream := m.streamInto(own, log)

	return flow.NewWorker(flow.Options{
		Limits: m.config.BatchLimits(), Policy: m.policy,
		Source:      m.group.source,
		Tables:      schema.New(m.config.SchemaOptions(), m.transcoder.Into(own), m.store, log),
		DeadLetters: deadletter.NewWriter(m.deadLetters, own, publisher),
		Carrier:     mirror.NewCarrier(stream),
		Truncator:   mirror.NewTruncator(stream),
		Versions:    mirror.NewVersionGuard(stream),
		Pause:       m.pause, Limiter: m.limiter, Pool: m.shared.pool, Budget: m.shared.budget, Observer: m.history, Log: log,
	})
}

// inheritFrom carries on the counts, the history and the pause of a stopped mapping of the same name.
func (m *mapping) inheritFrom(before *mapping) {
	m.pause.ByCommand.Store(before.pause.ByCommand.Load())
	m.workers.inheritFrom(before.workers)
	m.history.inheritFrom(before.history)

	if m.config.KeepsPositions() && !before.config.KeepsPositions() {
		m.history.forgetLetters()
	}
}

// forCommands is the mapping as package inspect needs it.
func (m *mapping) forCommands(cfg *config.Config) *inspect.Mapping {
	return &inspect.Mapping{
		Config: m.config, Group: cfg.MappingsOf(m.group.id),
		Source: m.group.source, Transcoder: m.transcoder, Store: m.store, DeadLetters: m.deadLetters, Log: m.log,
	}
}
