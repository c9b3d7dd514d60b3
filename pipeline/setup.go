package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"chsink/internal/admin"
	"chsink/internal/config"
	"chsink/internal/flow"
	"chsink/internal/problem"
	"chsink/internal/spelling"
	"chsink/internal/store"
)

const (
	// preflightLimit is how long a start or a reload waits for ClickHouse to check the tables.
	preflightLimit = 10 * time.Second
	// mostParallelChecks bounds the tables or topics that are asked about at once.
	mostParallelChecks = 32
	// mostNamed bounds the mappings that an error lists.
	mostNamed = 20
)

// setup is what one configuration amounts to. It is immutable, and shares with the one
// before it whatever has not changed.
type setup struct {
	config   *config.Config
	token    func() string
	store    store.Cluster
	groups   []*group
	mappings []*mapping
	byName   map[string]*mapping
}

// assemble makes the mappings, and one source for each consumer group. It starts nothing.
func assemble(sh *shared, cfg *config.Config, old *setup) (*setup, error) {
	s := &setup{config: cfg, token: cfg.HTTP.Token.Following(cfg.HTTP.TokenFile), store: old.store, byName: map[string]*mapping{}}
	if old.config == nil || !reflect.DeepEqual(cfg.ClickHouse, old.config.ClickHouse) {
		s.store = sh.outside.connect(cfg.ClickHouse)
	}

	if err := s.fill(sh, old); err != nil {
		s.closeUnlessUsedBy(old)
		return nil, err
	}
	return s, nil
}

func (s *setup) fill(sh *shared, old *setup) error {
	unchanged := map[*config.Mapping]*mapping{}
	for _, c := range s.config.Mappings {
		m := old.byName[c.Name]
		if m == nil || m.store != s.store || !m.config.Equal(c) {
			continue
		}
		// The configuration in force comes again when a source is restarted, which is no reload.
		if s.config == old.config || m.schemaDigest == digestOfFile(c.SchemaFile) {
			unchanged[c] = m
		}
	}

	groups := map[config.GroupID]*group{}
	for _, id := range s.config.Groups() {
		g := old.groupThatCanStay(id, s.config, unchanged)
		if g == nil {
			var err error
			if g, err = openGroup(sh, s.config, id); err != nil {
				return fmt.Errorf("source %s: %w", id.Source, err)
			}
		}
		groups[id] = g
		s.groups = append(s.groups, g)
	}

	for i, c := range s.config.Mappings {
		g, m := groups[c.GroupID()], unchanged[c]
		if m == nil || m.group != g {
			metricName := c.Name
			if i >= s.config.HTTP.MetricMappings {
				metricName = admin.Others
			}
			var err error
			if m, err = newMapping(sh, s, c, g, metricName); err != nil {
				return fmt.Errorf("mapping %s: %w", c.Name, err)
			}
		}
		s.mappings = append(s.mappings, m)
		s.byName[c.Name] = m
	}

	for _, name := range slices.Sorted(maps.Keys(sh.options.Handlers)) {
		if _, err := s.mapping(name); err != nil {
			return fmt.Errorf("handler: %w", err)
		}
	}
	return nil
}

// groupThatCanStay returns the group whose source can serve a new configuration too, or nil.
func (s *setup) groupThatCanStay(id config.GroupID, next *config.Config, unchanged map[*config.Mapping]*mapping) *group {
	at := slices.IndexFunc(s.groups, func(g *group) bool { return g.id == id })
	if at < 0 {
		return nil
	}
	g := s.groups[at]
	if g.stoppedByItself.Load() != nil || !reflect.DeepEqual(g.config, next.Sources[id.Source]) {
		return nil
	}

	wanted := next.MappingsOf(id)
	anyChanged := slices.ContainsFunc(wanted, func(c *config.Mapping) bool { return unchanged[c] == nil })
	sameMappings := !anyChanged && len(wanted) == len(s.mappingsOf(g))
	if sameMappings || g.topics.canChange() {
		return g
	}
	return nil
}

func (s *setup) mappingsOf(g *group) []*mapping {
	return slices.DeleteFunc(slices.Clone(s.mappings), func(m *mapping) bool { return m.group != g })
}

// mapping finds one by its name. An empty name stands for the only one.
func (s *setup) mapping(name string) (*mapping, error) {
	if name == "" && len(s.mappings) == 1 {
		return s.mappings[0], nil
	}
	if m := s.byName[name]; m != nil {
		return m, nil
	}

	var names []string
	for _, m := range s.mappings {
		names = append(names, m.config.Name)
	}
	if name == "" {
		return nil, fmt.Errorf("there are several mappings; name one of %q", names[:min(len(names), mostNamed)])
	}
	return nil, fmt.Errorf("there is no mapping %q; %s", name, spelling.Suggest(name, names))
}

// closeUnlessUsedBy drops the connections that another setup does not use.
func (s *setup) closeUnlessUsedBy(other *setup) {
	for _, g := range s.groups {
		if !slices.Contains(other.groups, g) {
			g.source.Close()
		}
	}
	if s.store != other.store {
		s.store.Close()
	}
}

// preflight refuses the mappings whose tables can never be filled as configured. Any other
// failure is left to the workers, which wait for its end.
func preflight(ctx context.Context, mappings []*mapping) error {
	ctx, cancel := context.WithTimeout(ctx, preflightLimit)
	defer cancel()

	misfits := make([]error, len(mappings))
	var checks errgroup.Group
	checks.SetLimit(mostParallelChecks)
	for i, m := range mappings {
		worker := m.workers.only()
		if worker == nil {
			continue
		}
		checks.Go(func() error {
			if err := worker.Prepare(ctx); err != nil && problem.Of(err).Misfit {
				misfits[i] = fmt.Errorf("mapping %s: %w", m.config.Name, err)
			}
			return nil
		})
	}
	_ = checks.Wait() // no check returns an error
	return errors.Join(misfits...)
}

// memoryShortage says why memory_limit may not hold, or is empty. It is no error, as such
// configurations have always run.
func (s *setup) memoryShortage() string {
	needed := config.Size(flow.NeededFor(len(s.groups)))
	if needed <= s.config.MemoryLimit {
		return ""
	}
	return fmt.Sprintf("%d consumer groups need a memory_limit of %v, and the process may take that much; raise the limit, or let mappings share a group",
		len(s.groups), needed)
}
