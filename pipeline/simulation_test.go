package pipeline

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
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
	brokerFlag = flag.String("broker", "", "the one kind of broker to simulate: kafka, nats or rocketmq; by default the seed decides")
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

// simulatedBrokers are the kinds that the seeds take in turn.
func simulatedBrokers(t *testing.T) []simulation.Broker {
	all, chosen := simulation.Brokers(), simulation.Broker(*brokerFlag)
	if chosen == "" {
		return all
	}
	if !slices.Contains(all, chosen) {
		t.Fatalf("-broker is %q, and must be one of %v", chosen, all)
	}
	return []simulation.Broker{chosen}
}

// simulate runs one seed. Its name is in the output even if the run panics or deadlocks.
func simulate(t *testing.T, seed uint64) (result simulation.Result) {
	kinds := simulatedBrokers(t)
	kind := kinds[seed%uint64(len(kinds))]
	var trace io.Writer
	if *traceFlag {
		trace = os.Stdout
	}
	defer func() {
		if cause := recover(); cause != nil {
			panic(fmt.Sprintf("seed %d on %s: %v", seed, kind, cause))
		}
	}()

	synctest.Test(t, func(t *testing.T) {
		pipelines := &launcher{parsed: map[string]config.Config{}}
		var err error
		if result, err = simulation.Run(seed, kind, pipelines.start, trace); err != nil {
			t.Errorf("the invariant is broken with seed %d:\n%v\nto replay it: go test ./pipeline -run '^TestSimulation$' -broker %s -seed %[1]d -faults 1 -events", seed, err, kind)
		}
	})
	return result
}

// totals sums the results of runs, and hands out their seeds.
type totals struct {
	mu                     sync.Mutex
	runs, faults, messages int
	sideBySide             int
	byBroker               map[simulation.Broker]*brokerTotals
}

// brokerTotals sums the runs on one kind of broker.
type brokerTotals struct {
	runs, faults, messages int
	struck                 map[string]int
	counts                 status.Counts
}

func newTotals() *totals {
	sum := &totals{byBroker: map[simulation.Broker]*brokerTotals{}}
	for _, kind := range simulation.Brokers() {
		sum.byBroker[kind] = &brokerTotals{struck: map[string]int{}}
	}
	return sum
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

	own := t.byBroker[result.Broker]
	own.runs++
	own.messages += result.Messages
	own.counts.Add(result.Counts)
	for name, count := range result.Struck {
		own.struck[name] += count
		own.faults += count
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

	kinds, sum := simulatedBrokers(t), newTotals()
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
	t.Logf("%d faults in %d runs with %d messages, and %d inserts side by side", sum.faults, sum.runs, sum.messages, sum.sideBySide)
	for _, kind := range kinds {
		own := sum.byBroker[kind]
		t.Logf("%s: %d faults in %d runs with %d messages\nfaults: %v\ncounts: %+v", kind, own.faults, own.runs, own.messages, own.struck, own.counts)
	}

	// A simulation that no longer reaches a fault or a remedy would pass without a word.
	if wanted < 10_000 || t.Failed() {
		return
	}
	if sum.sideBySide == 0 {
		t.Error("no topic has had two batches under way")
	}
	for _, kind := range kinds {
		own := sum.byBroker[kind]
		for _, name := range simulation.FaultNames(kind) {
			if own.struck[name] == 0 {
				t.Errorf("no fault of the kind %q has struck on %s", name, kind)
			}
		}
		if c := own.counts; min(c.Replays, c.Repaired, c.PossibleDuplicates, c.Lost, c.DeadLetters, c.Filtered, c.Retries) == 0 {
			t.Errorf("not every remedy was needed on %s: %+v", kind, c)
		}
	}
}

// In this run, under at_least_once, the shards change places between two tries of a message of two rows.
// A server is then killed, and has the row that no longer belongs there instead of the one that does.
func TestRepairTakesNoRowOfAnEarlierPlacementForItsOwn(t *testing.T) {
	if result := simulate(t, 4684); *brokerFlag == "" && result.Struck["reload of the shards"] == 0 {
		t.Errorf("the seed no longer gives that run: %v", result.Struck)
	}
}

func TestSimulationReplaysExactly(t *testing.T) {
	sum := newTotals()
	for seed, more := sum.nextSeed(*faultsFlag / 2); more; seed, more = sum.nextSeed(*faultsFlag / 2) {
		first, second := simulate(t, seed), simulate(t, seed)
		sum.add(first)
		if first.Digest != second.Digest || first.Counts != second.Counts {
			t.Errorf("seed %d has run in two ways:\n%+v\n%+v", seed, first, second)
		}
	}
}
