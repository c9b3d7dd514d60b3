package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"chsink/internal/dev/testserver"
)

// usage is what one run took.
type usage struct {
	cpu, serverCPU float64 // seconds, user and system
	brokerCPU      float64 // seconds, in the sections that measure it
	rate           float64 // messages a second
	peakMiB        float64
}

func median(runs []usage) usage {
	of := func(value func(usage) float64) float64 {
		var values []float64
		for _, u := range runs {
			values = append(values, value(u))
		}
		slices.Sort(values)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return usage{
		cpu: of(func(u usage) float64 { return u.cpu }), serverCPU: of(func(u usage) float64 { return u.serverCPU }),
		rate: of(func(u usage) float64 { return u.rate }), peakMiB: of(func(u usage) float64 { return u.peakMiB }),
		brokerCPU: of(func(u usage) float64 { return u.brokerCPU }),
	}
}

func cpuOf(p *testserver.Process) (float64, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	return stat.CPUTime(), err
}

// finish stops a contender and notes what it used. The peak is read while it lives:
// the one in its rusage includes this program's memory at the fork.
func (u *usage) finish(p *testserver.Process) error {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return fmt.Errorf("it has exited:\n%s", p.Log())
	}
	status, err := proc.NewStatus()
	state := p.Stop(syscall.SIGTERM)
	u.cpu, u.peakMiB = (state.UserTime() + state.SystemTime()).Seconds(), float64(status.VmHWM)/(1<<20)
	return err
}

// await polls progress until it reaches total. The rate is taken at nine tenths, as
// the last batch waits for its interval.
func await(ctx context.Context, p *testserver.Process, total int, progress func(context.Context) (int, error)) (rate float64, err error) {
	for began := time.Now(); ; time.Sleep(25 * time.Millisecond) {
		done, err := progress(ctx)
		if rate == 0 && done >= total/10*9 {
			rate = float64(done) / time.Since(began).Seconds()
		}
		if done >= total {
			return rate, nil
		}
		if ctx.Err() != nil || p.Exited() || time.Since(began) > 15*time.Minute {
			log := p.Log()
			return 0, errors.Join(err, fmt.Errorf("it stopped at %d of %d:\n%s", done, total, log[max(0, len(log)-3000):]))
		}
	}
}

// contender is one way to load a workload.
type contender struct {
	name string
	workload
	engine string // of the table logs; empty if nothing is inserted
	run    func(context.Context, workload) (usage, error)
}

// measure runs the contenders in turn, round after round, and returns their medians.
func (l *lab) measure(ctx context.Context, rounds int, contenders ...contender) ([]usage, error) {
	runs := make([][]usage, len(contenders))
	for range rounds {
		for i, c := range contenders {
			u, err := l.measureOnce(ctx, c)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			runs[i] = append(runs[i], u)
		}
	}
	medians := make([]usage, len(runs))
	for i := range runs {
		medians[i] = median(runs[i])
	}
	return medians, nil
}

func (l *lab) measureOnce(ctx context.Context, c contender) (usage, error) {
	l.runs++
	err := l.fill(ctx, c.workload)
	if err == nil && c.engine != "" {
		err = l.newTable(ctx, "logs", c.shape, c.engine)
	}
	if err != nil {
		return usage{}, err
	}
	syscall.Sync() // so that no run waits on an earlier one's writes
	before, err1 := cpuOf(l.clickhouse.Process)
	u, err2 := c.run(ctx, c.workload)
	after, err3 := cpuOf(l.clickhouse.Process)
	if err = errors.Join(err1, err2, err3); err == nil && strings.HasPrefix(c.engine, "MergeTree") {
		err = l.verify(ctx, c.workload)
	}
	u.serverCPU = cmp.Or(u.serverCPU, after-before) // unless the run has measured a part of itself
	return u, err
}

func (l *lab) group() string { return fmt.Sprint("run", l.runs) }

func (l *lab) start(binary string, args ...string) (*testserver.Process, error) {
	cmd := exec.Command(binary, args...)
	cmd.Dir = l.dir
	return testserver.StartProcess(cmd, filepath.Join(l.dir, l.group()+".log"))
}

// drain runs a program until the table has all the messages.
func (l *lab) drain(ctx context.Context, w workload, binary string, args ...string) (u usage, err error) {
	p, err := l.start(binary, args...)
	if err != nil {
		return u, err
	}
	u.rate, err = await(ctx, p, w.messages, l.count)
	return u, errors.Join(err, u.finish(p))
}

// sinkSetup is how a run differs from the default configuration.
type sinkSetup struct {
	source, clickhouse, mapping string // more keys, in flow style
	top                         string // more lines
	mappings                    []string
	relayed                     bool
}

func (l *lab) configure(w workload, s sinkSetup) (string, error) {
	address := l.clickhouse.Native
	if s.relayed {
		address = l.relay.Address()
	}
	if s.mappings == nil {
		s.mappings = []string{fmt.Sprintf("{topic: %s, table: logs, %s}", w.topic, s.mapping)}
	}
	kind, broker := cmp.Or(w.sourceType, "kafka"), cmp.Or(w.address, l.kafka.Address)
	file := filepath.Join(l.dir, "sink.yaml")
	return file, os.WriteFile(file, fmt.Appendf(nil, "sources: {main: {type: %s, brokers: [%q], group: %s, %s}}\nclickhouse: {addresses: [%q], %s}\nmappings: [%s]\nhttp: {listen: '127.0.0.1:0', pprof: %t}\n%s\n",
		kind, broker, l.group(), s.source, address, s.clickhouse, strings.Join(s.mappings, ", "), l.cpuProfiles != "", s.top), 0o600)
}

func (l *lab) startSink(w workload, s sinkSetup) (*testserver.Sink, error) {
	file, err := l.configure(w, s)
	if err != nil {
		return nil, err
	}
	return testserver.StartSink(l.binary, file, filepath.Join(l.dir, l.group()+".log"))
}

func confirmed(s *testserver.Sink) func(context.Context) (int, error) {
	return func(ctx context.Context) (messages int, err error) {
		status, err := s.Status(ctx)
		for _, m := range status.Mappings {
			messages += int(m.Rows)
		}
		return messages, err
	}
}

func (l *lab) sink(s sinkSetup) func(context.Context, workload) (usage, error) {
	return func(ctx context.Context, w workload) (u usage, err error) {
		sink, err := l.startSink(w, s)
		if err != nil {
			return u, err
		}

		var profiling errgroup.Group
		if l.cpuProfiles != "" {
			profiling.Go(func() error { return l.saveProfile(ctx, sink, s) })
		}
		u.rate, err = await(ctx, sink.Process, w.messages*max(len(s.mappings), 1), confirmed(sink))
		return u, errors.Join(err, profiling.Wait(), u.finish(sink.Process))
	}
}

// saveProfile writes a CPU profile of the next ten seconds, once sink serves one.
func (l *lab) saveProfile(ctx context.Context, sink *testserver.Sink, s sinkSetup) error {
	if err := errors.Join(os.MkdirAll(l.cpuProfiles, 0o700), sink.AwaitListening(ctx, sink.HTTP)); err != nil {
		return err
	}
	code, body, err := sink.Get(ctx, "/debug/pprof/profile?seconds=10")
	if err != nil {
		return err
	}
	if code != http.StatusOK {
		return fmt.Errorf("the profile was refused with status %d: %s", code, body)
	}

	file := filepath.Join(l.cpuProfiles, l.group()+".pprof")
	fmt.Fprintf(os.Stderr, "%s is the profile of {%s}\n", file, s.mapping)
	return os.WriteFile(file, body, 0o600)
}
