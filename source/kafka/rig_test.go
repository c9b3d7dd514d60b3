package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// The topic and the group of a rig.
const (
	rigTopic = "t"
	rigGroup = "g"
)

// rig is a simulated cluster with one topic, whose brokers can hang and lie.
type rig struct {
	*testing.T
	cluster *kfake.Cluster
	admin   *testenv.Broker
	gates   []*gate // by broker
}

// newRig puts partition n on broker n, as far as there are brokers.
func newRig(t *testing.T, brokers, partitions int, options ...kfake.Opt) *rig {
	t.Parallel()
	r := &rig{T: t}
	listen := kfake.ListenFn(func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		g := &gate{Listener: listener}
		r.gates = append(r.gates, g)
		return g, err
	})
	r.cluster = testenv.FakeKafka(t, append(options, listen, kfake.NumBrokers(brokers), kfake.SeedTopics(int32(partitions), rigTopic))...)
	t.Cleanup(r.releaseAll)

	for number := range partitions {
		testenv.Check(t, r.cluster.MoveTopicPartition(rigTopic, int32(number), int32(number%brokers)))
	}
	r.admin = testenv.NewBroker(t, r.cluster.ListenAddrs()[0])
	return r
}

// gate is a broker's listener. While it is shut, the broker accepts connections and reads nothing.
type gate struct {
	net.Listener
	mu     sync.Mutex
	opened chan struct{} // nil unless it is shut
}

type gatedConn struct {
	net.Conn
	gate *gate
}

func (g *gate) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return gatedConn{conn, g}, nil
}

func (c gatedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.gate.mu.Lock()
	opened := c.gate.opened
	c.gate.mu.Unlock()
	if opened != nil {
		<-opened
	}
	return n, err
}

func (r *rig) hang(broker int32) {
	g := r.gates[broker]
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

func (r *rig) releaseAll() {
	for _, g := range r.gates {
		g.mu.Lock()
		if g.opened != nil {
			close(g.opened)
			g.opened = nil
		}
		g.mu.Unlock()
	}
}

func (r *rig) moveCoordinatorFrom(broker int32) {
	for r.cluster.CoordinatorFor(rigGroup) == broker {
		r.cluster.RehashCoordinators()
	}
}

// answer has the cluster give a function's responses to a kind of request, unless that returns nil.
// The function runs on the cluster's goroutine, and must not call the cluster.
func answer[Request kmsg.Request](r *rig, key kmsg.Key, respond func(Request) kmsg.Response) {
	r.cluster.ControlKey(key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.cluster.KeepControl()
		resp := respond(req.(Request))
		return resp, nil, resp != nil
	})
}

// alterMetadata has each metadata response say what is true now, as changed by alter.
func (r *rig) alterMetadata(alter func(*kmsg.MetadataResponseTopic)) {
	truth, err := kmsg.NewPtrMetadataRequest().RequestWith(r.Context(), r.admin.Client)
	testenv.Check(r, err)
	answer(r, kmsg.Metadata, func(req *kmsg.MetadataRequest) kmsg.Response {
		resp := *truth
		resp.Version = req.Version
		resp.Brokers = slices.Clone(truth.Brokers)
		resp.Topics = slices.Clone(truth.Topics)
		resp.Topics[0].Partitions = slices.Clone(truth.Topics[0].Partitions)
		alter(&resp.Topics[0])
		return &resp
	})
}

// reader is a running source and its receiver.
type reader struct {
	t *testing.T
	source.Recorder
	source source.Source
	stop   func()

	mu       sync.Mutex
	refuses  bool // any loss
	ends     map[*source.Assignment]source.Position
	begun    int
	values   []string
	losses   []string
	problems map[string]error
	// everReported has the text of every error so far.
	everReported []string
}

// open opens a source without running it. Its session outlasts any test, so a member that is not dismissed is in the way.
func (r *rig) open(start source.Start, seeds ...string) *reader {
	if len(seeds) == 0 {
		seeds = r.cluster.ListenAddrs()
	}
	s, err := Driver().Open(source.Config{
		Brokers: seeds, Group: rigGroup, Topics: []source.Topic{{Name: rigTopic, Start: start, MaxMessageBytes: 1 << 20}},
		SessionTimeout: 5 * time.Minute, BufferBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler),
	})
	testenv.Check(r, err)
	r.Cleanup(s.Close)
	return &reader{t: r.T, Recorder: s.(source.Recorder), source: s, ends: map[*source.Assignment]source.Position{}, problems: map[string]error{}}
}

func (r *reader) run() *reader { return r.runFor(r) }

// runFor takes a receiver that passes its calls on to the reader.
func (r *reader) runFor(receiver source.Receiver) *reader {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.source.Run(ctx, receiver); err != nil {
			r.t.Error(err)
		}
	})
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(r.stop)
	return r
}

func (r *reader) refusingLosses() *reader {
	r.refuses = true
	return r
}

func (r *reader) Assigned(a *source.Assignment) source.Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ends[a] = a.Start
	r.begun++
	return a.Start
}

func (r *reader) Room(string) (bool, <-chan struct{}) { return true, nil }

func (r *reader) Deliver(c *source.Chunk) {
	defer c.Release()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ends[c.Assignment] = c.End
	for _, m := range c.Messages {
		r.values = append(r.values, string(m.Value))
	}
}

func (r *reader) Flush(context.Context, []*source.Assignment) {}

func (r *reader) Revoked(assignments []*source.Assignment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range assignments {
		delete(r.ends, a)
	}
}

func (r *reader) Lost(a *source.Assignment, from, to source.Position) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	loss := fmt.Sprintf("partition %s from %d to %d", a.Partition.Name, from, to)
	if from == source.Gone {
		loss = fmt.Sprintf("partition %s to %d: %s", a.Partition.Name, to, a.Reset)
	}
	r.losses = append(r.losses, loss)
	return !r.refuses
}

func (r *reader) Report(topic string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.problems[topic] = err
	if err != nil {
		r.everReported = append(r.everReported, err.Error())
	}
}

// marks are the ends of all that has been delivered.
func (r *reader) marks() (marks []source.Mark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for a, end := range r.ends {
		marks = append(marks, source.Mark{Assignment: a, Position: end})
	}
	return marks
}

func (r *reader) confirm() {
	r.t.Helper()
	testenv.Check(r.t, r.source.Confirm(r.t.Context(), r.marks()))
}

// await calls the condition with the mutex held.
func (r *reader) await(what string, condition func() bool) {
	r.t.Helper()
	testenv.Await(r.t, what, func() (bool, string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return condition(), fmt.Sprintf("%d assignments, values %q, losses %q, problems %v", len(r.ends), r.values, r.losses, r.problems)
	})
}

func (r *reader) awaitAssignments(count int) {
	r.t.Helper()
	r.await(strconv.Itoa(count)+" assignments", func() bool { return len(r.ends) == count })
}

// awaitValues waits for the last of the values. All that have arrived must then be these, in any order.
func (r *reader) awaitValues(want ...string) {
	r.t.Helper()
	var got []string
	r.await(fmt.Sprint(want), func() bool {
		got = slices.Sorted(slices.Values(r.values))
		return len(got) >= len(want) && slices.Contains(got, want[len(want)-1])
	})
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.t.Fatalf("got the values %q, want %q", got, want)
	}
}

func (r *reader) awaitLosses(want ...string) {
	r.t.Helper()
	var got []string
	r.await(fmt.Sprint("the losses ", want), func() bool {
		got = slices.Sorted(slices.Values(r.losses))
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		r.t.Fatalf("got the losses %q, want %q", got, want)
	}
}

// awaitProblem waits until the topic, or the whole source as "", has an error with the text.
func (r *reader) awaitProblem(topic, text string) {
	r.t.Helper()
	r.await(fmt.Sprintf("a problem with %q", text), func() bool { return r.problems[topic] != nil && strings.Contains(r.problems[topic].Error(), text) })
}

func (r *reader) expectNoProblemSoFar() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.everReported) > 0 {
		r.t.Fatalf("these were reported: %q", r.everReported)
	}
}

func (r *reader) pending() map[string]string {
	joiner, ok := r.source.(source.Joiner)
	if !ok {
		r.t.Fatal("the source cannot say what it waits for")
	}
	return joiner.Pending()
}

// awaitAllWell waits until nothing is reported or pending, and all lag is known.
func (r *reader) awaitAllWell() {
	r.t.Helper()
	r.await("the end of all problems", func() bool { return r.problems[""] == nil && r.problems[rigTopic] == nil })
	testenv.Await(r.t, "known lag", func() (bool, string) {
		lags, pending := r.source.Lags(), r.pending()
		return len(pending) == 0 && !slices.ContainsFunc(lags, func(lag source.Lag) bool { return lag.Unknown }), fmt.Sprint(lags, pending)
	})
}
