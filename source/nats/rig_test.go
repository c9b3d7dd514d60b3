package nats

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

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// scene is one test's stream, with a group and a bucket of the same name.
type scene struct {
	t      *testing.T
	js     *testenv.JetStream
	name   string
	config jetstream.StreamConfig
}

// newScene makes the test a parallel one.
func newScene(t *testing.T, config jetstream.StreamConfig) *scene {
	t.Parallel()
	return sceneOn(t, testenv.NewJetStream(t, serverFor(t)), servers.Name(), config)
}

func sceneOn(t *testing.T, js *testenv.JetStream, name string, config jetstream.StreamConfig) *scene {
	config.Name = name
	s := &scene{t: t, js: js.For(t), name: name, config: config}
	s.js.Bucket = name
	s.js.CreateStream(config)
	return s
}

// subject puts the stream's name before a subject or a filter.
func (s *scene) subject(rest string) string { return s.name + "." + rest }

// produce sends each value to the subject that its first letter names.
func (s *scene) produce(values ...string) {
	s.t.Helper()
	for _, value := range values {
		s.js.Produce(s.subject(value[:1]), value)
	}
}

func (s *scene) purgeBefore(sequence uint64) {
	s.t.Helper()
	testenv.Check(s.t, s.js.Stream(s.name).Purge(s.t.Context(), jetstream.WithPurgeSequence(sequence)))
}

func (s *scene) deleteStream() {
	s.t.Helper()
	testenv.Check(s.t, s.js.API.DeleteStream(s.t.Context(), s.name))
}

// awaitConsumer returns the stream's only consumer, once there is one.
func (s *scene) awaitConsumer() (only *jetstream.ConsumerInfo) {
	s.t.Helper()
	testenv.Await(s.t, "one consumer", func() (bool, string) {
		count := 0
		for only = range s.js.Stream(s.name).ListConsumers(s.t.Context()).Info() {
			count++
		}
		return count == 1, fmt.Sprint(count)
	})
	return only
}

func (s *scene) awaitStored(messages uint64) {
	s.t.Helper()
	testenv.Await(s.t, fmt.Sprint(messages, " messages in the stream"), func() (bool, string) {
		stored := s.js.State(s.name).Msgs
		return stored == messages, fmt.Sprint(stored)
	})
}

// instance is a source, and its receiver.
type instance struct {
	*consumer
	t    *testing.T
	stop func()

	// These are set before the source is opened. The hooks may block.
	config              source.Config
	batchEnd            source.Position
	onAssigned, onFlush func()

	// guard is for the rest.
	guard    sync.Mutex
	ends     map[*source.Assignment]source.Position
	messages []source.Message
	losses   []string
	problem  string
	// fillsUp says that there is no room after the next chunk.
	isFull, fillsUp bool
	changed         chan struct{}
}

func (s *scene) reading(filters ...string) func(*instance) {
	return func(i *instance) {
		for _, filter := range filters {
			i.config.Topics[0].Tags = append(i.config.Topics[0].Tags, s.subject(filter))
		}
	}
}

func withoutRoom(i *instance) { i.isFull = true }

func exactlyOnce(i *instance) { i.config.Topics[0].ExactlyOnce = true }

func shortLived(i *instance) { i.config.SessionTimeout = time.Second }

func (s *scene) open(changes ...func(*instance)) *instance {
	i := &instance{t: s.t, ends: map[*source.Assignment]source.Position{}, changed: make(chan struct{}), onAssigned: func() {}, onFlush: func() {}}
	i.config = source.Config{
		Brokers: []string{s.js.Nodes[0].Address}, Group: s.name, Topics: []source.Topic{{Name: s.name}}, Options: &options{Bucket: s.name},
		SessionTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	}
	for _, change := range changes {
		change(i)
	}

	opened, err := open(i.config)
	testenv.Check(s.t, err)
	i.consumer = opened.(*consumer)
	s.t.Cleanup(i.Close)
	return i
}

func (s *scene) join(changes ...func(*instance)) *instance {
	i := s.open(changes...)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = i.Run(ctx, i) })
	i.stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(i.stop)
	return i
}

// load has an instance read and confirm the values, and stop.
func (s *scene) load(change func(*instance), values ...string) {
	s.t.Helper()
	i := s.join(change)
	i.awaitValues(values...)
	i.confirm()
	i.stop()
}

func (i *instance) Assigned(a *source.Assignment) source.Position {
	start := a.Start
	if a.Intent != "" {
		start = max(start, i.batchEnd)
	}
	i.guard.Lock()
	i.ends[a] = start
	i.guard.Unlock()
	i.onAssigned()
	return start
}

func (i *instance) Room(string) (bool, <-chan struct{}) {
	i.guard.Lock()
	defer i.guard.Unlock()
	return !i.isFull, i.changed
}

func (i *instance) makeRoom() {
	i.guard.Lock()
	defer i.guard.Unlock()
	i.isFull = false
	close(i.changed)
	i.changed = make(chan struct{})
}

func (i *instance) Deliver(c *source.Chunk) {
	i.guard.Lock()
	defer i.guard.Unlock()
	if end, isLive := i.ends[c.Assignment]; !isLive || c.Start != end {
		i.t.Errorf("a chunk starts at %d after %d; its assignment is live: %v", c.Start, end, isLive)
	}
	i.ends[c.Assignment] = c.End
	i.messages = append(i.messages, c.Messages...)
	if i.fillsUp {
		i.isFull, i.fillsUp = true, false
	}
}

func (i *instance) Flush(context.Context, []*source.Assignment) { i.onFlush() }

func (i *instance) Revoked(assignments []*source.Assignment) {
	i.guard.Lock()
	defer i.guard.Unlock()
	for _, a := range assignments {
		delete(i.ends, a)
	}
}

func (i *instance) Lost(_ *source.Assignment, from, to source.Position) bool {
	i.guard.Lock()
	defer i.guard.Unlock()
	loss := fmt.Sprintf("%d to %d", from, to)
	if from == source.Gone {
		loss = fmt.Sprintf("reset to %d", to)
	}
	i.losses = append(i.losses, loss)
	return true
}

func (i *instance) Report(topic string, err error) {
	i.guard.Lock()
	defer i.guard.Unlock()
	if topic != "" {
		i.problem = fmt.Sprint(err)
	}
}

// await calls the condition under the guard.
func (i *instance) await(what string, condition func() bool) {
	i.t.Helper()
	testenv.Await(i.t, what, func() (bool, string) {
		i.guard.Lock()
		defer i.guard.Unlock()
		return condition(), fmt.Sprintf("ends %v, values %.20q, losses %q, problem %s", slices.Collect(maps.Values(i.ends)), valuesOf(i.messages), i.losses, i.problem)
	})
}

func valuesOf(messages []source.Message) (values []string) {
	for _, m := range messages {
		values = append(values, string(m.Value))
	}
	return values
}

// awaitValues wants those of each subject in order.
func (i *instance) awaitValues(want ...string) (messages []source.Message) {
	i.t.Helper()
	i.await(fmt.Sprintf("the values %.20q", want), func() bool {
		messages = slices.Clone(i.messages)
		return len(messages) >= len(want)
	})
	slices.SortStableFunc(messages, func(a, b source.Message) int { return strings.Compare(a.Partition.Name, b.Partition.Name) })
	if got := valuesOf(messages); !slices.Equal(got, want) {
		i.t.Fatalf("got the values %.20q, want %.20q", got, want)
	}
	return messages
}

func (i *instance) awaitLosses(want ...string) {
	i.t.Helper()
	var got []string
	i.await(fmt.Sprintf("the losses %q", want), func() bool {
		got = slices.Clone(i.losses)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		i.t.Fatalf("got the losses %q, want %q", got, want)
	}
}

func (i *instance) awaitProblem(text string) {
	i.t.Helper()
	i.await("a report with "+text, func() bool { return strings.Contains(i.problem, text) })
}

// awaitEnds waits until there is one assignment for each position, which has been delivered up to that.
func (i *instance) awaitEnds(want ...source.Position) {
	i.t.Helper()
	i.await(fmt.Sprint("the ends ", want), func() bool { return slices.Equal(slices.Sorted(maps.Values(i.ends)), want) })
}

func (i *instance) awaitLag(want int64) {
	i.t.Helper()
	testenv.Await(i.t, fmt.Sprint("a lag of ", want), func() (bool, string) {
		lags := i.Lags()
		return len(lags) == 1 && lags[0].Messages == want && !lags[0].Unknown, fmt.Sprintf("%+v", lags)
	})
}

// marks are the ends of all that has been delivered.
func (i *instance) marks() (marks []source.Mark) {
	i.guard.Lock()
	defer i.guard.Unlock()
	for a, end := range i.ends {
		marks = append(marks, source.Mark{Assignment: a, Position: end})
	}
	return marks
}

func (i *instance) marksAt(position source.Position) []source.Mark {
	marks := i.marks()
	for at := range marks {
		marks[at].Position = position
	}
	return marks
}

func (i *instance) confirm() {
	i.t.Helper()
	testenv.Check(i.t, i.Confirm(i.t.Context(), i.marks()))
}

func (i *instance) expectReread(p *source.Partition, start, end source.Position, wantDeleted int64, want ...string) {
	i.t.Helper()
	var got []string
	deleted, err := i.Reread(i.t.Context(), p, start, end, func(c *source.Chunk) error {
		got = append(got, valuesOf(c.Messages)...)
		return nil
	})
	if err != nil || deleted != wantDeleted || !slices.Equal(got, want) {
		i.t.Errorf("reading %d to %d again gave %.20q, %d deleted and %v; want %.20q and %d", start, end, got, deleted, err, want, wantDeleted)
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}
