package pipeline

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/admin"
	"chsink/internal/config"
	"chsink/internal/status"
)

const (
	// watchEvery is how often the configuration is read.
	watchEvery = time.Second
	// restartEvery is how often a source that has stopped by itself is opened again.
	restartEvery = 5 * time.Second
)

// supervisor starts and stops the groups, and replaces the setup when the configuration changes.
//
// Only the goroutine in run changes anything. The others read the setup and the reloads, which
// are replaced as a whole.
type supervisor struct {
	shared  *shared
	level   *slog.LevelVar
	watcher *watcher

	setup   atomic.Pointer[setup]
	reloads atomic.Pointer[status.Reloads]
	// replays are those of dead letters that the status page asks for. They have a lock of their own.
	replays replays
}

func newSupervisor(sh *shared, level *slog.LevelVar, w *watcher, first *setup) *supervisor {
	s := &supervisor{shared: sh, level: level, watcher: w}
	s.reloads.Store(&status.Reloads{})
	s.adopt(first)
	return s
}

// current is the setup in force.
func (s *supervisor) current() *setup { return s.setup.Load() }

// adopt puts a setup in force.
func (s *supervisor) adopt(next *setup) {
	_ = s.level.UnmarshalText([]byte(next.config.Log.Level)) // checked when it was loaded
	for _, m := range next.mappings {
		s.shared.metrics.Add(m.metricName)
	}
	s.shared.budget.SetGroups(len(next.groups))
	s.setup.Store(next)
}

func (s *supervisor) logWarnings() {
	for _, warning := range s.current().warnings() {
		s.shared.log.Warn(warning)
	}
}

// run returns when the reading has ended and all groups are drained. It calls fail if a source
// of the first setup stops by itself.
func (s *supervisor) run(life lifetime, hangups <-chan os.Signal, fail func(error)) {
	s.logWarnings()
	first := s.current()
	for _, g := range first.groups {
		g.start(life, first.mappingsOf(g), fail)
	}

	s.watch(life, hangups)
	for _, g := range s.current().groups {
		g.stop()
	}
}

func (s *supervisor) watch(life lifetime, hangups <-chan os.Signal) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for life.reading.Err() == nil {
		select {
		case <-life.reading.Done():
		case <-hangups:
			s.reload(life)
		case <-ticker.C:
			if s.watcher.hasChanged() {
				s.reload(life)
			} else {
				s.restartStoppedSources(life)
			}
		}
	}
}

// reload follows the configuration, and notes how that went.
func (s *supervisor) reload(life lifetime) {
	outcome := status.Reloads{Count: s.reloads.Load().Count + 1}
	if err := s.loadAndApply(life); err != nil {
		outcome.Error = err.Error()
		s.shared.log.Error("the new configuration is refused, and the old one stays in force", "error", err)
	}
	s.reloads.Store(&outcome)
}

func (s *supervisor) loadAndApply(life lifetime) error {
	document, err := s.watcher.take()
	if err != nil {
		return err
	}
	cfg, err := s.shared.outside.parse(document, s.shared.options.Drivers)
	if err != nil {
		return err
	}

	s.keepFixedKeys(cfg)
	fresh, err := s.apply(life, cfg)
	if err != nil {
		return err
	}
	s.shared.log.Info("reloaded the configuration", "mappings", len(cfg.Mappings), "new_or_changed", fresh)
	s.logWarnings()
	return nil
}

// keepFixedKeys leaves in force what only a restart can change.
func (s *supervisor) keepFixedKeys(cfg *config.Config) {
	old := s.current().config
	if cfg.Handlers != old.Handlers || cfg.MemoryLimit != old.MemoryLimit || cfg.Log.Format != old.Log.Format ||
		cfg.HTTP.Listen != old.HTTP.Listen || cfg.HTTP.MetricMappings != old.HTTP.MetricMappings {
		s.shared.log.Warn("a change to handlers, memory_limit, log.format, http.listen or http.metric_mappings takes a restart")
	}
	cfg.Handlers, cfg.MemoryLimit, cfg.Log.Format = old.Handlers, old.MemoryLimit, old.Log.Format
	cfg.HTTP.Listen, cfg.HTTP.MetricMappings = old.HTTP.Listen, old.HTTP.MetricMappings
}

// restartStoppedSources applies the configuration in force again, which replaces the groups
// whose source has stopped and leaves the others alone.
func (s *supervisor) restartStoppedSources(life lifetime) {
	current := s.current()
	isDue := func(g *group) bool {
		stop := g.stoppedByItself.Load()
		return stop != nil && time.Since(stop.at) >= restartEvery
	}
	if !slices.ContainsFunc(current.groups, isDue) {
		return
	}

	if _, err := s.apply(life, current.config); err != nil {
		for _, g := range current.groups {
			if isDue(g) {
				g.noteStop(err)
			}
		}
	}
}

// apply puts a configuration in force, and returns the number of mappings that are new or have
// changed. If any of it does not fit, it changes nothing.
func (s *supervisor) apply(life lifetime, cfg *config.Config) (int, error) {
	old := s.current()
	next, err := assemble(s.shared, cfg, old)
	if err != nil {
		return 0, err
	}
	fresh := slices.DeleteFunc(slices.Clone(next.mappings), func(m *mapping) bool { return old.byName[m.config.Name] == m })
	if err := preflight(life.reading, fresh); err != nil {
		next.closeUnlessUsedBy(old)
		return 0, err
	}

	// All that goes is drained before anything new reads, as a topic may move between them.
	var drains sync.WaitGroup
	for _, g := range old.groups {
		if slices.Contains(next.groups, g) {
			drains.Go(func() { g.topics.retire(life.reading, next.mappingsOf(g)) })
		} else {
			drains.Go(g.stop)
		}
	}
	drains.Wait()

	for _, m := range fresh {
		if before := old.byName[m.config.Name]; before != nil {
			m.inheritFrom(before)
		}
	}
	s.adopt(next)

	for _, g := range next.groups {
		if slices.Contains(old.groups, g) {
			g.topics.replace(life, next.mappingsOf(g))
		} else {
			g.start(life, next.mappingsOf(g), g.noteStop)
		}
	}
	s.replays.handOver(next, func() { old.closeUnlessUsedBy(next) })
	s.removeUnusedMetrics(old, next)
	return len(fresh), nil
}

func (s *supervisor) removeUnusedMetrics(old, next *setup) {
	for _, m := range old.mappings {
		successor := next.byName[m.config.Name]
		keepsItsLabel := successor != nil && successor.metricName == m.metricName
		if !keepsItsLabel && m.metricName != admin.Others {
			s.shared.metrics.Remove(m.metricName)
		}
	}
}
