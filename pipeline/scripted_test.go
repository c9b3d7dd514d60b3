package pipeline

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/dev/simulation"
	"chsink/internal/dev/testenv"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/source"
)

// scriptedSource does nothing by itself. A test makes its calls, and sets what it answers.
type scriptedSource struct {
	mu       sync.Mutex
	receiver source.Receiver
	lags     map[*source.Assignment]*source.Lag
	pending  map[string]string
	// topics is nil while the broker does not list them.
	topics []string
	// confirmTakes is how long the broker takes over each confirmation.
	confirmTakes time.Duration
	// runErr ends each Run at once.
	runErr error
}

func (s *scriptedSource) change(how func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	how()
}

func (s *scriptedSource) Run(ctx context.Context, r source.Receiver) (err error) {
	s.change(func() { s.receiver, err = r, s.runErr })
	if err == nil {
		<-ctx.Done()
		s.Release(ctx, nil)
	}
	return err
}

func (s *scriptedSource) Confirm(_ context.Context, marks []source.Mark) error {
	var takes time.Duration
	s.change(func() { takes = s.confirmTakes })
	time.Sleep(takes)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, mark := range marks {
		lag := s.lags[mark.Assignment]
		if lag == nil {
			return source.ErrRevoked
		}
		lag.Messages -= int64(mark.Position - lag.Confirmed)
		lag.Confirmed = mark.Position
	}
	return nil
}

func (s *scriptedSource) Lags() (lags []source.Lag) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, lag := range s.lags {
		lags = append(lags, *lag)
	}
	return lags
}

func (s *scriptedSource) Pending() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.pending)
}

func (s *scriptedSource) Topics(context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics == nil {
		return nil, context.DeadlineExceeded
	}
	return s.topics, nil
}

// Release revokes the assignments of all topics.
func (s *scriptedSource) Release(context.Context, []string) {
	var all []*source.Assignment
	s.change(func() {
		for a := range s.lags {
			all = append(all, a)
		}
		clear(s.lags)
	})
	s.receiver.Revoked(all)
}

func (*scriptedSource) Subscribe([]source.Topic)                   {}
func (*scriptedSource) Check(context.Context, string) (int, error) { return 1, nil }
func (*scriptedSource) Close()                                     {}

// scene is a pipeline between a scriptedSource and the model of ClickHouse, on a simulated clock.
type scene struct {
	*testing.T
	source   *scriptedSource
	model    *simulation.ClickHouse
	pipeline *Pipeline
	read     map[*source.Assignment]source.Position

	mu   sync.Mutex
	file string
	log  bytes.Buffer
}

const (
	ordersMapping = "mappings: [{name: m, topic: orders, table: t, batch: {interval: 500ms}}]"
	// scenePatience is that of ordersMapping.
	scenePatience = 11 * time.Second
)

// play runs a script against a pipeline whose source has not started yet. The model has the table t.
func play(t *testing.T, mappings string, script func(*scene)) {
	t.Helper()
	playWith(t, mappings, nil, script)
}

func playWith(t *testing.T, mappings string, handlers map[string]Handler, script func(*scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &scene{
			T: t, source: &scriptedSource{lags: map[*source.Assignment]*source.Lag{}}, model: simulation.NewClickHouse(1, 1),
			read: map[*source.Assignment]source.Position{},
		}
		s.model.CreateTable("t", simulation.TableOptions{})
		s.configure(mappings)

		driver := source.Driver{Type: "scripted", Open: func(source.Config) (source.Source, error) { return s.source, nil }}
		world := realOutside()
		world.connect = func(cluster.Options) store.Cluster { return s.model.Connect("native") }
		options := Options{Drivers: []source.Driver{driver}, Handlers: handlers, Logger: slog.New(slog.NewTextHandler(s, nil)), NoListener: true}
		var err error
		s.pipeline, err = newPipeline(hostFile(s.configuration), options, world)
		testenv.Check(t, err)

		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = s.pipeline.Run(ctx) })
		defer running.Wait()
		defer stop()
		s.pass(sampleEvery / 10) // so that the script never acts at the moment of a sample
		script(s)
	})
}

func (s *scene) configure(mappings string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file = "sources: {main: {type: scripted, brokers: ['broker.test:1']}}\nclickhouse: {addresses: ['s0r0.test:9000']}\n" + mappings
}

func (s *scene) configuration() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return []byte(s.file)
}

func (s *scene) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *scene) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *scene) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *scene) pause() {
	_, err := controls{s.pipeline}.Pause(s.Context(), "m")
	testenv.Check(s, err)
}

func (s *scene) resume() (wasPaused bool) {
	answer, err := controls{s.pipeline}.Resume("m")
	testenv.Check(s, err)
	return !answer.NotPaused
}

func (s *scene) report(topic string, err error) { s.source.receiver.Report(topic, err) }

func (s *scene) setPending(pending map[string]string) {
	s.source.change(func() { s.source.pending = pending })
}

func (s *scene) setUnknown(a *source.Assignment, unknown bool) {
	s.source.change(func() { s.source.lags[a].Unknown = unknown })
}

// assign gives the pipeline a partition with so many messages to read.
func (s *scene) assign(topic string, partition int, messages int64) *source.Assignment {
	a := &source.Assignment{Partition: &source.Partition{Topic: topic, Name: fmt.Sprint(partition)}}
	s.source.receiver.Assigned(a)
	s.source.change(func() { s.source.lags[a] = &source.Lag{Assignment: a, Messages: messages} })
	return a
}

// deliver hands over one message of each partition that has room.
func (s *scene) deliver(assignments ...*source.Assignment) {
	for _, a := range assignments {
		if hasRoom, _ := s.source.receiver.Room(a.Partition.Topic); !hasRoom {
			continue
		}
		start := s.read[a]
		s.read[a]++
		messages := []source.Message{{Partition: a.Partition, Offset: int64(start), Value: []byte(`{"id":1}`)}}
		s.source.receiver.Deliver(&source.Chunk{Assignment: a, Start: start, End: start + 1, Messages: messages, Release: func() {}})
	}
}

// flow delivers a message of each partition every second, for so long.
func (s *scene) flow(d time.Duration, assignments ...*source.Assignment) {
	for range d / time.Second {
		s.deliver(assignments...)
		s.pass(time.Second)
	}
}

// flowWithoutStall is flow, and looks at the status four times a second.
func (s *scene) flowWithoutStall(d time.Duration, assignments ...*source.Assignment) {
	s.Helper()
	for range d / time.Second {
		s.deliver(assignments...)
		for range 4 {
			if m := s.status(); m.Stalled {
				s.Fatalf("it is stalled, with the cause %s: %s", m.Cause, m.Reason)
			}
			s.pass(time.Second / 4)
		}
	}
}

func (s *scene) status() status.Mapping { return s.pipeline.Status().Mappings[0] }

// expect compares the first mapping with a text like "waiting, source, lag at least 5", and looks for words in its reason.
func (s *scene) expect(want, inReason string) {
	s.Helper()
	m := s.status()
	got := fmt.Sprintf("%s, %s, lag %s", m.State, m.Cause, status.DescribeLag(m.LagMessages, m.LagUnknown))
	got = strings.Replace(got, ", ,", ",", 1)
	if !strings.HasPrefix(got, want) || !strings.Contains(m.Reason, inReason) || m.State != status.Paused && m.Stalled != (m.State == status.Stalled) {
		s.Errorf("got %q with Stalled %v and the reason %q, want %q and %q", got, m.Stalled, m.Reason, want, inReason)
	}
}
