package pipeline

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"

	"chsink/internal/config"
	"chsink/internal/dev/simulation"
	"chsink/internal/status"
	"chsink/source"
)

var (
	faultsFlag = flag.Int("faults", 1000, "how many faults the simulation inflicts")
	seedFlag   = flag.Uint64("seed", 1, "the seed of its first run; each further run takes the next")
	traceFlag  = flag.Bool("events", false, "print every event and log line of its runs")
)

// simulated is a pipeline as the simulation drives it.
type simulated struct{ *Pipeline }

// launcher starts the pipelines of one run. It parses each configuration once, as that would
// otherwise take a third of the time.
type launcher struct {
	mu     sync.Mutex
	parsed map[string]config.Config
}

func (l *launcher) parse(document config.Document, drivers []source.Driver) (*config.Config, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known, found := l.parsed[string(document.Text)]; found {
		return &known, nil
	}
	cfg, err := config.Parse(document, drivers)
	if err == nil {
		l.parsed[string(document.Text)] = *cfg
	}
	return cfg, err
}

func (l *launcher) start(host simulation.Host) (simulation.Instance, error) {
	options := Options{Drivers: []source.Driver{host.Driver}, Logger: host.Logger, NoListener: true}
	p, err := newPipeline(hostFile(host.Config), options, outside{parse: l.parse, connect: host.Connect, jitter: host.Jitter, budgetBytes: host.MemoryLimit})
	return simulated{p}, err
}

func (s simulated) MemoryInUse() int { return s.shared.budget.Used() }

func (s simulated) Resume(mapping string) error {
	_, err := s.asControls().Resume(mapping)
	return err
}

func (s simulated) Pause(ctx context.Context, mapping string) error {
	_, err := s.asControls().Pause(ctx, mapping)
	return err
}

func (s simulated) asControls() controls { return controls{s.Pipeline} }

func (s simulated) Counts() status.Counts {
	var sum status.Counts
	for _, m := range s.supervisor.current().mappings {
		sum.Add(m.workers.counts())
	}
	return sum
}

// hostFile is the configuration file of a simulated host.
type hostFile func() []byte

func (f hostFile) read() (config.Document, error) {
	return config.Document{Name: "sink.yaml", Text: f()}, nil
}

func (hostFile) changes() bool { return true }

// simulate runs one seed. Its name is in the output even if the run panics or deadlocks.
func simulate(t *testing.T, seed uint64) (result simulation.Result) {
	var trace io.Writer
	if *traceFlag {
		trace = os.Stdout
	}
	defer func() {
		if cause := recover(); cause != nil {
			panic(fmt.Sprintf("seed %d: %v", seed, cause))
		}
	}()

	synctest.Test(t, func(t *testing.T) {
		pipelines := &launcher{parsed: map[string]config.Config{}}
		var err error
		if result, err = simulation.Run(seed, pipelines.start, trace); err != nil {
			t.Errorf("the invariant is broken with seed %d:\n%v\nto replay it: go test ./pipeline -run '^TestSimulation$' -seed %[1]d -faults 1 -events", seed, err)
		}
	})
	return result
}

// totals sums the results of runs, and hands out their seeds.
type totals struct {
	mu                     sync.Mutex
	runs, faults, messages int
	sideBySide             int
	struck                 map[string]int
	counts                 status.Counts
}

// nextSeed reports false when enough faults have struck.
func (t *totals) nextSeed(wanted int) (uint64, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.faults >= wanted {
		return 0, false
	}
	t.runs++
	return *seedFlag + uint64(t.runs-1), true
}

func (t *totals) add(result simulation.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.messages += result.Messages
	t.sideBySide += result.SideBySide
	t.counts.Add(result.Counts)
	for name, count := range result.Struck {
		t.struck[name] += count
		t.faults += count
	}
}

func TestSimulation(t *testing.T) {
	wanted := *faultsFlag
	side := runtime.GOMAXPROCS(0)
	if *traceFlag {
		side = 1
	}

	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the heap is tiny, and mostly garbage

	sum := &totals{struck: map[string]int{}}
	var runners sync.WaitGroup
	for i := range side {
		runners.Go(func() {
			t.Run(fmt.Sprint("runner ", i), func(runner *testing.T) {
				for seed, more := sum.nextSeed(wanted); more && !t.Failed(); seed, more = sum.nextSeed(wanted) {
					sum.add(simulate(runner, seed))
				}
			})
		})
	}
	runners.Wait()
	t.Logf("%d faults in %d runs with %d messages, and %d inserts side by side\nfaults: %v\ncounts: %+v",
		sum.faults, sum.runs, sum.messages, sum.sideBySide, sum.struck, sum.counts)

	// A simulation that no longer reaches a fault or a remedy would pass without a word.
	if wanted < 10_000 || t.Failed() {
		return
	}
	for _, name := range simulation.FaultNames() {
		if sum.struck[name] == 0 {
			t.Errorf("no fault of the kind %q has struck", name)
		}
	}
	if sum.sideBySide == 0 {
		t.Error("no topic has had two batches under way")
	}
	c := sum.counts
	if min(c.Replays, c.Repaired, c.PossibleDuplicates, c.Lost, c.DeadLetters, c.Filtered, c.Retries) == 0 {
		t.Errorf("not every remedy was needed: %+v", c)
	}
}

func TestSimulationReplaysExactly(t *testing.T) {
	sum := &totals{struck: map[string]int{}}
	for seed, more := sum.nextSeed(*faultsFlag / 2); more; seed, more = sum.nextSeed(*faultsFlag / 2) {
		first, second := simulate(t, seed), simulate(t, seed)
		sum.add(first)
		if first.Digest != second.Digest || first.Counts != second.Counts {
			t.Errorf("seed %d has run in two ways:\n%+v\n%+v", seed, first, second)
		}
	}
}
