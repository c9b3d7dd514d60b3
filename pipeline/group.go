package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/config"
	"chsink/internal/registry"
	"chsink/source"
)

// sourceShare is the part of memory_limit, as one in so many, that the sources share for fetch responses.
const sourceShare = 12

// group is one consumer group on one source. The supervisor's goroutine starts and stops it.
type group struct {
	id     config.GroupID
	config *config.Source
	log    *slog.Logger

	source   source.Source
	registry *registry.Client // nil if there is none
	receiver *receiver
	// front is what the source delivers to: the receiver, or in a backfill what keeps that to the range.
	front  source.Receiver
	topics *topics

	stopReading context.CancelFunc
	goroutines  sync.WaitGroup
	// stoppedByItself is nil unless the source's Run has failed.
	stoppedByItself atomic.Pointer[sourceStop]
}

// sourceStop is why and when a source has stopped by itself.
type sourceStop struct {
	err error
	at  time.Time
}

// openGroup does not wait for the broker.
func openGroup(sh *shared, cfg *config.Config, id config.GroupID) (*group, error) {
	g := &group{id: id, config: cfg.Sources[id.Source], log: sh.log.With("source", id.Source, "group", id.Group)}

	g.registry = registry.New(g.config.Registry)
	var err error
	if g.source, err = g.open(sh.options.Drivers, g.connection(cfg)); err != nil {
		return nil, err
	}

	g.receiver = newReceiver(g.log)
	g.front = g.receiver
	g.topics = newTopics(g.source, g.receiver, g.log)
	return g, nil
}

// connection describes the group to its driver.
func (g *group) connection(cfg *config.Config) source.Config {
	connection := g.config.Connection()
	connection.Group = g.id.Group
	connection.BufferBytes = int(cfg.MemoryLimit) / sourceShare / len(cfg.Groups())
	connection.Logger = g.log
	for _, m := range cfg.MappingsOf(g.id) {
		for _, topic := range m.Topics {
			connection.Topics = append(connection.Topics, m.TopicOf(topic))
		}
	}
	return connection
}

func (g *group) open(drivers []source.Driver, connection source.Config) (source.Source, error) {
	driver := drivers[slices.IndexFunc(drivers, func(d source.Driver) bool { return d.Type == g.config.Type })]
	if driver.Open == nil {
		return nil, fmt.Errorf("the driver %s has no Open", driver.Type)
	}
	return driver.Open(connection)
}

// start runs the source and the mappings until stop, or the end of the reading. If the source
// stops by itself, fail is told why.
func (g *group) start(life lifetime, mappings []*mapping, fail func(error)) {
	var reading context.Context
	reading, g.stopReading = context.WithCancel(life.reading)
	g.topics.replace(life, mappings)

	g.goroutines.Go(func() {
		if err := g.source.Run(reading, g.front); err != nil {
			fail(err)
		}
	})
	if g.topics.canChange() {
		g.goroutines.Go(func() { g.topics.discover(reading) })
	}
}

// noteStop takes the error of a source that has stopped after a reload. The other groups go on,
// and the supervisor opens this one again.
func (g *group) noteStop(err error) {
	g.receiver.Report("", err)
	g.log.Error("the source has stopped, and will be started again", "error", err, "every", restartEvery)
	g.stoppedByItself.Store(&sourceStop{err: fmt.Errorf("source %s has stopped, and is started again every %v: %w", g.id.Source, restartEvery, err), at: time.Now()})
}

// stop drains the mappings and leaves the group.
func (g *group) stop() {
	g.stopReading()
	g.goroutines.Wait()
	g.topics.stopMappings()
}
