// Package pipeline moves messages from brokers into ClickHouse. It is all of the
// sink daemon, for programs that embed it, usually to supply their own Handler.
//
// Every message becomes rows or a dead letter that says why, and its position is
// confirmed only after ClickHouse has acknowledged that.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"chsink/internal/admin"
	"chsink/internal/cluster"
	"chsink/internal/config"
	"chsink/internal/flow"
	"chsink/internal/store"
	"chsink/source"
)

// maxConfigBytes bounds what NewFromReader reads.
const maxConfigBytes = 64 << 20

// Options is what a program adds to a configuration.
type Options struct {
	// Drivers are the broker types that the configuration may use, such as kafka.Driver().
	Drivers []source.Driver
	// Handlers replace the format of the mappings that they name. A nil one replaces nothing.
	Handlers map[string]Handler
	// Logger replaces the one that the log keys describe.
	Logger *slog.Logger
	// OwnsProcess lets Run tune Go's garbage collector, so that the whole process
	// stays within memory_limit, and reload on SIGHUP. Without it the limit only sizes
	// the buffers, and only a change of the file causes a reload.
	OwnsProcess bool
	// Registerer, unless nil, has the sink_ metrics from New until Close. Two pipelines can share
	// one if prometheus.WrapRegistererWith gives each a label of its own.
	Registerer prometheus.Registerer
	// NoListener keeps Run from listening on http.listen. HTTPHandler serves the same routes.
	NoListener bool
}

// Pipeline is a loaded configuration. It can be run once. Its other methods can be called any
// number of times until Close, from any goroutine, and also while it runs.
type Pipeline struct {
	shared     *shared
	supervisor *supervisor
	// collector has the sink_ metrics.
	collector prometheus.Collector
	started   time.Time
	// spent says that Run or Close has been called.
	spent atomic.Bool
}

// shared is what a pipeline keeps through all its reloads. It is immutable.
type shared struct {
	options Options
	outside outside
	log     *slog.Logger
	budget  *flow.Budget
	pool    *flow.Pool
	metrics *admin.Metrics
}

// outside is the world beyond the process, apart from the drivers. The simulation replaces it.
type outside struct {
	parse   func(config.Document, []source.Driver) (*config.Config, error)
	connect func(cluster.Options) store.Cluster
	// jitter is nil for random waits.
	jitter func(most time.Duration) time.Duration
	// budgetBytes, unless 0, stands in for memory_limit in the budget.
	budgetBytes int
}

func realOutside() outside { return outside{parse: config.Parse, connect: store.Connect} }

// New reads a configuration file, whose changes Run follows. It connects to nothing.
func New(configFile string, options Options) (*Pipeline, error) {
	return newPipeline(fileOrigin(configFile), options, realOutside())
}

// NewFromBytes is New for a configuration in YAML that is not in a file, and so never changes.
// Relative paths in it start at the working folder.
func NewFromBytes(text []byte, options Options) (*Pipeline, error) {
	return newPipeline(textOrigin(slices.Clone(text)), options, realOutside())
}

// NewFromReader is NewFromBytes for all that a reader has, which may be up to 64 MiB.
func NewFromReader(r io.Reader, options Options) (*Pipeline, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxConfigBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("the configuration is larger than the limit of %d MiB", maxConfigBytes>>20)
	}
	return NewFromBytes(text, options)
}

func newPipeline(from origin, options Options, world outside) (*Pipeline, error) {
	if len(options.Drivers) == 0 {
		return nil, errors.New("no source can be read: set Options.Drivers, for example to kafka.Driver()")
	}
	document, err := from.read()
	if err != nil {
		return nil, err
	}
	cfg, err := world.parse(document, options.Drivers)
	if err != nil {
		return nil, err
	}

	p := &Pipeline{started: time.Now()}
	level := &slog.LevelVar{}
	budget := flow.NewBudget(cmp.Or(world.budgetBytes, int(cfg.MemoryLimit)))
	p.shared = &shared{
		options: options, outside: world, log: options.Logger,
		budget: budget, pool: flow.NewPool(cfg.Handlers, budget), metrics: admin.NewMetrics(),
	}
	if options.Logger == nil {
		p.shared.log = newLogger(cfg.Log.Format, level)
	}
	first, err := assemble(p.shared, cfg, &setup{})
	if err != nil {
		return nil, err
	}
	p.supervisor = newSupervisor(p.shared, level, newWatcher(from, document), first)

	p.collector = p.shared.metrics.Collector(p.Status)
	if options.Registerer != nil {
		if err := options.Registerer.Register(p.collector); err != nil {
			first.closeUnlessUsedBy(&setup{})
			return nil, fmt.Errorf("registering the metrics: %w; pipelines that share a Registerer each need a label from prometheus.WrapRegistererWith", err)
		}
	}
	return p, nil
}

func newLogger(format string, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// wake gives a ClickHouse service that is idle the time to start.
func (p *Pipeline) wake(ctx context.Context) { p.supervisor.current().store.Wake(ctx, p.logWaking) }

func (p *Pipeline) logWaking(address string) {
	p.shared.log.Warn("ClickHouse takes connections and does not answer; waiting up to two minutes for it to wake", "address", address)
}

// Logger is the pipeline's log.
func (p *Pipeline) Logger() *slog.Logger { return p.shared.log }

// HTTPHandler serves the status page, /metrics, /healthz, /readyz and /api, for a server of the
// program's own. To mount it below the root, use http.StripPrefix and a path that ends in a slash.
//
// Without http.token, the routes that change something or show messages answer only requests
// that come from loopback and name localhost. Behind a proxy on the same machine, set the token.
func (p *Pipeline) HTTPHandler() http.Handler {
	return admin.NewHandler(controls{p}, p.collector, admin.ComesFromLoopback)
}

// Close drops the connections. If Run has been called, it must have returned.
func (p *Pipeline) Close() {
	p.spent.Store(true)
	p.supervisor.replays.close()
	if registerer := p.shared.options.Registerer; registerer != nil {
		registerer.Unregister(p.collector)
	}
	p.supervisor.current().closeUnlessUsedBy(&setup{})
}
