package rocketmq

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/source"
)

const (
	doubleTopic = "t"
	// firstMember sorts before every instance's id, so it gets the first queues.
	firstMember = "!@chsink-1"
)

func newDouble(t *testing.T, options rocketdouble.Options) *rocketdouble.Cluster {
	t.Parallel()
	return rocketdouble.New(t, options)
}

// instance is a source on a double, with a receiver that notes all that it is told.
type instance struct {
	source.Source
	t       *testing.T
	cluster *rocketdouble.Cluster
	stop    func()

	mu      sync.Mutex
	ends    map[*source.Assignment]source.Position
	values  []string
	losses  []string
	problem error
	// stopsOnLoss has it refuse a loss, and then be full.
	stopsOnLoss, full bool
	// cannotWrite has its flushes confirm nothing. flushes counts them.
	cannotWrite bool
	flushes     int
}

// openOn opens a source with two pull slots, and a heartbeat three times a second.
func openOn(t *testing.T, cluster *rocketdouble.Cluster, start source.Start, changes ...func(*source.Config)) *instance {
	cfg := source.Config{
		Brokers: []string{cluster.Address}, Group: "g", SessionTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		Topics: []source.Topic{{Name: doubleTopic, Start: start, MaxMessageBytes: 1 << 20}},
	}
	for _, change := range changes {
		change(&cfg)
	}
	s, err := Driver().Open(cfg)
	testenv.Check(t, err)
	t.Cleanup(s.Close)
	return &instance{Source: s, t: t, cluster: cluster, ends: map[*source.Assignment]source.Position{}}
}

func runOn(t *testing.T, cluster *rocketdouble.Cluster, start source.Start) *instance {
	return openOn(t, cluster, start).run()
}

// stopOnLoss has it refuse every loss from now on.
func (i *instance) stopOnLoss() *instance {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.stopsOnLoss = true
	return i
}

func (i *instance) run() *instance {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- i.Run(ctx, i) }()
	i.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil || len(i.marks()) > 0 {
			i.t.Errorf("Run returned %v, and left %v", err, i.marks())
		}
	})
	i.t.Cleanup(i.stop)
	return i
}

func (i *instance) Assigned(a *source.Assignment) source.Position {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.ends[a] = a.Start
	return a.Start
}

func (i *instance) Room(string) (bool, <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return !i.full, nil
}

func (i *instance) Deliver(c *source.Chunk) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if end, live := i.ends[c.Assignment]; !live || c.Start != end {
		i.t.Errorf("a chunk begins at %d after %d; its assignment is live: %v", c.Start, end, live)
	}
	i.ends[c.Assignment] = c.End
	for _, m := range c.Messages {
		i.values = append(i.values, string(m.Value))
	}
}

func (i *instance) Flush(ctx context.Context, assignments []*source.Assignment) {
	i.mu.Lock()
	i.flushes++
	cannotWrite := i.cannotWrite
	i.mu.Unlock()
	if cannotWrite {
		return
	}

	marks := slices.DeleteFunc(i.marks(), func(m source.Mark) bool { return !slices.Contains(assignments, m.Assignment) })
	_ = i.Confirm(ctx, marks) // like the pipeline, it gives up on a broker that is away
}

func (i *instance) Revoked(assignments []*source.Assignment) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, a := range assignments {
		delete(i.ends, a)
	}
}

func (i *instance) Lost(a *source.Assignment, from, to source.Position) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if from == source.Gone && (a.Reset == "" || to != a.Start) {
		i.t.Errorf("the position of %+v is gone, and %d is offered", a, to)
	}
	i.losses = append(i.losses, fmt.Sprintf("%d to %d", from, to))
	i.full = i.stopsOnLoss
	return !i.stopsOnLoss
}

func (i *instance) Report(topic string, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if topic == doubleTopic {
		i.problem = err
	}
}

func (i *instance) marks() (marks []source.Mark) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for a, end := range i.ends {
		marks = append(marks, source.Mark{Assignment: a, Position: end})
	}
	return marks
}

// confirm confirms all that has been delivered, as one batch.
func (i *instance) confirm() {
	i.t.Helper()
	testenv.Check(i.t, i.Confirm(i.t.Context(), i.marks()))
}

// await calls condition with the mutex held.
func (i *instance) await(what string, condition func() bool) {
	i.t.Helper()
	testenv.Await(i.t, what, func() (bool, string) {
		i.mu.Lock()
		defer i.mu.Unlock()
		return condition(), fmt.Sprintf("%d assignments, values %q, losses %q, problem %v", len(i.ends), i.values, i.losses, i.problem)
	})
}

// awaitValues waits for as many values as are wanted, which must then be those, in any order.
func (i *instance) awaitValues(want ...string) {
	i.t.Helper()
	var got []string
	i.await(fmt.Sprintf("the values %q", want), func() bool {
		got = slices.Sorted(slices.Values(i.values))
		return len(got) >= len(want)
	})
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		i.t.Fatalf("got %q, want %q", got, want)
	}
}

func (i *instance) awaitQueues(n int) {
	i.t.Helper()
	i.await(fmt.Sprintf("%d assignments", n), func() bool { return len(i.ends) == n })
}

// awaitProblem waits for a report with that text, or if it is empty for none to stand.
func (i *instance) awaitProblem(text string) {
	i.t.Helper()
	i.await(fmt.Sprintf("the problem %q", text), func() bool {
		if i.problem == nil {
			return text == ""
		}
		return text != "" && strings.Contains(i.problem.Error(), text)
	})
}

func (i *instance) expectLosses(want ...string) {
	i.t.Helper()
	i.mu.Lock()
	defer i.mu.Unlock()
	if !slices.Equal(i.losses, want) {
		i.t.Errorf("the losses are %q, want %q", i.losses, want)
	}
}

// awaitLosses waits for as many losses as are wanted, which must then be those.
func (i *instance) awaitLosses(want ...string) {
	i.t.Helper()
	i.await(fmt.Sprintf("the losses %q", want), func() bool { return len(i.losses) >= len(want) })
	i.expectLosses(want...)
}

// awaitLags waits for each queue's lag, which has a question mark behind it if it is unknown.
func (i *instance) awaitLags(want map[string]string) {
	i.t.Helper()
	testenv.Await(i.t, fmt.Sprint("the lags ", want), func() (bool, string) {
		got := map[string]string{}
		for _, lag := range i.Lags() {
			got[lag.Assignment.Partition.Name] = fmt.Sprint(lag.Messages)
			if lag.Unknown {
				got[lag.Assignment.Partition.Name] += "?"
			}
		}
		return maps.Equal(got, want), fmt.Sprint(got)
	})
}

// awaitPending waits for the topic to wait for something with that text, or if it is empty for nothing.
func (i *instance) awaitPending(text string) {
	i.t.Helper()
	testenv.Await(i.t, fmt.Sprintf("%q to be pending", text), func() (bool, string) {
		pending := as[source.Joiner](i).Pending()
		return (len(pending) == 0) == (text == "") && strings.Contains(pending[doubleTopic], text), fmt.Sprint(pending)
	})
}

// as returns the source as an optional interface.
func as[Interface any](i *instance) Interface {
	i.t.Helper()
	able, ok := i.Source.(Interface)
	if !ok {
		i.t.Fatalf("the source is no %T", &able)
	}
	return able
}

func awaitOffset(t *testing.T, b *rocketdouble.Broker, queue int, want int64) {
	t.Helper()
	testenv.Await(t, fmt.Sprint("offset ", want), func() (bool, string) { return b.Offset(queue) == want, fmt.Sprint(b.Offset(queue)) })
}
