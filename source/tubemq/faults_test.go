package tubemq

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/dev/tubedouble"
	"chsink/source"
)

// These tests always use the double, which alone can have several brokers, freeze, and expire entries.

func startDouble(t *testing.T, partitions int) *tubedouble.Double {
	double, err := tubedouble.Start([]testserver.TubeTopic{{Name: "events", Stores: 1, Partitions: partitions}}, nil)
	testenv.Check(t, err)
	t.Cleanup(double.Close)
	return double
}

// recorder runs a source, and notes what that tells its receiver.
type recorder struct {
	*testing.T
	source source.Source
	stop   func()

	mu   sync.Mutex
	ends map[*source.Assignment]source.Position
	// values has the first word of each message.
	values []string
	losses []string
	// room is the number of chunks that are still welcome.
	room int
}

// newRecorder leaves the source with memory for a single fetch at a time.
func newRecorder(t *testing.T, master *tubedouble.Double, room int, tags ...string) *recorder {
	s, err := Driver().Open(source.Config{
		Brokers: []string{master.Master()}, Group: "group", Topics: []source.Topic{{Name: "events", MaxMessageBytes: 1 << 20, Tags: tags}},
		SessionTimeout: 3 * time.Second, BufferBytes: fetchBytes, Logger: slog.New(slog.DiscardHandler),
	})
	testenv.Check(t, err)
	t.Cleanup(s.Close)
	return &recorder{T: t, source: s, ends: map[*source.Assignment]source.Position{}, room: room}
}

func (r *recorder) run() *recorder {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = r.source.Run(ctx, r) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.Cleanup(r.stop)
	return r
}

func (r *recorder) change(how func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	how()
}

func (r *recorder) Assigned(a *source.Assignment) source.Position {
	r.change(func() { r.ends[a] = a.Start })
	return a.Start
}

func (r *recorder) Room(string) (hasRoom bool, _ <-chan struct{}) {
	r.change(func() { hasRoom = r.room > 0 })
	return hasRoom, nil
}

func (r *recorder) Deliver(c *source.Chunk) {
	defer c.Release()
	r.change(func() {
		r.room--
		r.ends[c.Assignment] = c.End
		for _, m := range c.Messages {
			word, _, _ := strings.Cut(string(m.Value), " ")
			r.values = append(r.values, word)
		}
	})
}

func (r *recorder) Lost(_ *source.Assignment, from, to source.Position) bool {
	r.change(func() { r.losses = append(r.losses, fmt.Sprint(from, " to ", to)) })
	return true
}

func (*recorder) Flush(context.Context, []*source.Assignment) {}
func (*recorder) Revoked([]*source.Assignment)                {}
func (*recorder) Report(string, error)                        {}

// confirm confirms all that has been delivered.
func (r *recorder) confirm() {
	r.Helper()
	var marks []source.Mark
	r.change(func() {
		for a, end := range r.ends {
			marks = append(marks, source.Mark{Assignment: a, Position: end})
		}
	})
	testenv.Check(r, r.source.Confirm(r.Context(), marks))
}

func (r *recorder) await(what string, condition func() bool) {
	r.Helper()
	testenv.Await(r, what, func() (holds bool, saw string) {
		r.change(func() { holds, saw = condition(), fmt.Sprintf("the values %q and the losses %q", r.values, r.losses) })
		return holds, saw
	})
}

func (r *recorder) awaitValue(value string) {
	r.Helper()
	r.await("the message "+value, func() bool { return slices.Contains(r.values, value) })
}

// awaitLags waits for a text like "1/0: 3, 2/0: unknown".
func (r *recorder) awaitLags(want string) {
	r.Helper()
	testenv.Await(r, "the lags "+want, func() (bool, string) {
		var lags []string
		for _, lag := range r.source.Lags() {
			figure := fmt.Sprint(lag.Messages)
			if lag.Unknown {
				figure = "unknown"
			}
			lags = append(lags, lag.Assignment.Partition.Name+": "+figure)
		}
		slices.Sort(lags)
		got := strings.Join(lags, ", ")
		return got == want, got
	})
}

func (r *recorder) awaitPending(topic, words string) {
	r.Helper()
	joiner, ok := r.source.(source.Joiner)
	if !ok {
		r.Fatal("the source is no Joiner")
	}
	testenv.Await(r, "the source to wait with "+words, func() (bool, string) {
		pending := joiner.Pending()
		return strings.Contains(pending[topic], words), fmt.Sprint(pending)
	})
}

const plenty = 1000

func TestHungBrokerHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	// With so many partitions, waiting out a request of each would outlast the test's patience.
	const partitions = 12
	healthy, hung := startDouble(t, partitions), startDouble(t, partitions)
	healthy.AddBroker(hung)
	r := newRecorder(t, healthy, plenty).run()
	testenv.TubeSend(t, hung, "events", 0, "", "before")
	r.awaitValue("before")
	testenv.Await(t, "all partitions to be read", func() (bool, string) {
		lags := r.source.Lags() // which has a partition only when its start is stored, and so later than the receiver
		return len(lags) == 2*partitions, fmt.Sprint(lags)
	})

	thaw := hung.Freeze()
	defer thaw()
	r.confirm()
	testenv.TubeSend(t, healthy, "events", 0, "", "meanwhile")
	r.awaitValue("meanwhile")
	r.confirm()
	lagsWith := func(ofHung string) string {
		var lags []string
		for id := range partitions {
			lags = append(lags, fmt.Sprintf("1/%d: 0", id), fmt.Sprintf("2/%d: %s", id, ofHung))
		}
		slices.Sort(lags)
		return strings.Join(lags, ", ")
	}
	r.awaitLags(lagsWith("unknown"))

	// The confirmation that could not be stored is made up for.
	thaw()
	r.awaitLags(lagsWith("0"))
	r.stop()
	next := newRecorder(t, healthy, plenty).run()
	testenv.TubeSend(t, hung, "events", 0, "", "after")
	next.awaitValue("after")
	next.stop()
	if got := slices.Concat(r.values, next.values); !slices.Equal(got, []string{"before", "meanwhile", "after"}) {
		t.Errorf("got %q", got)
	}
}

func TestStoppedBrokerHoldsUpNoConfirmation(t *testing.T) {
	t.Parallel()
	healthy, stopped := startDouble(t, 1), startDouble(t, 1)
	healthy.AddBroker(stopped)
	r := newRecorder(t, healthy, plenty).run()
	testenv.TubeSend(t, healthy, "events", 0, "", "a")
	testenv.TubeSend(t, stopped, "events", 0, "", "b")
	r.awaitLags("1/0: 1, 2/0: 1")
	r.await("both messages", func() bool { return len(r.values) == 2 })

	stopped.StopBroker(syscall.SIGKILL)
	r.confirm()
	r.awaitLags("1/0: 0, 2/0: unknown")
	testenv.Check(t, stopped.StartBroker(t.Context()))
	r.awaitLags("1/0: 0, 2/0: 0")
	r.await("no repeat", func() bool { return len(r.values) == 2 })
}

func TestPartitionThatHasNotBegunIsPending(t *testing.T) {
	t.Parallel()
	stopped, hung := startDouble(t, 1), startDouble(t, 1)
	stopped.AddBroker(hung)
	stopped.StopBroker(syscall.SIGTERM)
	thaw := hung.Freeze()
	defer thaw()

	r := newRecorder(t, stopped, plenty)
	r.awaitPending("", "has not listed")
	r.run()
	r.awaitPending("events", "partition 1/0 of events is not served by its broker, and 1 more")
	thaw()
	r.awaitLags("2/0: 0")
	r.awaitPending("events", "partition 1/0 of events is not served")
}

func TestDeadLettersAvoidABrokerThatIsAway(t *testing.T) {
	t.Parallel()
	// The first has more partitions than a letter has tries.
	away, healthy := startDouble(t, 4), startDouble(t, 4)
	away.AddBroker(healthy)
	publisher := newRecorder(t, away, 0).source.(source.Publisher)
	testenv.Check(t, publisher.CheckPublish(t.Context(), "events"))

	away.StopBroker(syscall.SIGKILL)
	publish := func() {
		t.Helper()
		testenv.Check(t, publisher.Publish(t.Context(), "events", &source.Message{Value: []byte("letter")}))
	}
	publish()
	defer away.Freeze()()
	testenv.Check(t, away.StartBroker(t.Context()))
	for range 8 {
		publish()
	}
	if letters, _ := healthy.Read("events", 9); len(letters) != 9 {
		t.Errorf("the healthy broker has %d letters", len(letters))
	}
}

// sendLarge sends messages to partition 0, of which each fills a fetch. Each is followed by one for every other partition.
func sendLarge(t *testing.T, double *tubedouble.Double, partitions, count int) {
	for i := range count {
		testenv.TubeSend(t, double, "events", 0, "wanted", fmt.Sprint(i, " ", strings.Repeat("x", 600<<10)))
		for other := 1; other < partitions; other++ {
			testenv.TubeSend(t, double, "events", other, "other", "other")
		}
	}
}

func TestExpiryBetweenTwoFetchesOfABatchIsALoss(t *testing.T) {
	for partitions, want := range map[int]string{1: "1 to 3", 2: "1 to 6"} {
		t.Run(fmt.Sprint(partitions, " in the store"), func(t *testing.T) {
			t.Parallel()
			double := startDouble(t, partitions)
			sendLarge(t, double, partitions, 6)
			r := newRecorder(t, double, 1, "wanted").run()
			r.awaitValue("0")

			double.Expire("events", 3*partitions)
			r.change(func() { r.room = plenty })
			r.awaitValue("5")
			r.confirm()
			r.await("a loss", func() bool { return len(r.losses) > 0 })
			// A batch that is read again counts its loss from its start.
			r.await("the loss of "+want, func() bool { return slices.Contains(r.losses, want) || slices.Contains(r.losses, "0"+want[1:]) })
		})
	}
}

func TestCatchingUpInASharedStoreIsNoLoss(t *testing.T) {
	t.Parallel()
	double := startDouble(t, 2)
	sendLarge(t, double, 2, 4)
	r := newRecorder(t, double, plenty, "wanted").run()
	r.awaitValue("3")
	r.confirm()
	r.awaitLags("1/0: 0, 1/1: 0")
	r.stop()
	if !slices.Equal(r.values, []string{"0", "1", "2", "3"}) || len(r.losses) > 0 {
		t.Errorf("got the values %q and the losses %q", r.values, r.losses)
	}
}

func TestExpiryDuringAPauseIsALossEvenIfNothingFollows(t *testing.T) {
	t.Parallel()
	double := startDouble(t, 1)
	r := newRecorder(t, double, 0, "wanted").run()
	r.awaitLags("1/0: 0")
	testenv.TubeSend(t, double, "events", 0, "wanted", "a", "b")
	testenv.TubeSend(t, double, "events", 0, "other", "c")
	r.awaitLags("1/0: 3")

	double.Expire("events", 2)
	r.change(func() { r.room = plenty })
	r.awaitLags("1/0: 0")
	r.await("the loss", func() bool { return slices.Equal(r.losses, []string{"0 to 2"}) })
}
