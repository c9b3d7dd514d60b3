package rocketmq

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"chsink/internal/checkpoint"
	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/internal/remoting"
	"chsink/source"
)

func exactlyOnce(cfg *source.Config) { cfg.Topics[0].ExactlyOnce = true }

func runExact(t *testing.T, cluster *rocketdouble.Cluster) *instance {
	return openOn(t, cluster, source.Start{}, exactlyOnce).run()
}

// exactReader returns an instance that has read the values from a broker's only queue.
func exactReader(t *testing.T, options rocketdouble.Options, values ...string) (*instance, *rocketdouble.Broker) {
	cluster := newDouble(t, options)
	a := cluster.Master("a", 1)
	if options.Proxy { // which creates no topics
		a.SetIntentPerm(6)
	}
	a.Produce(0, values...)
	i := runExact(t, cluster)
	i.awaitValues(values...)
	return i, a
}

// at puts one position under all assignments, or under those of one broker.
func (i *instance) at(position source.Position, broker ...string) (marks []source.Mark) {
	for _, mark := range i.marks() {
		if len(broker) == 0 || mark.Assignment.IntentStore == broker[0] {
			marks = append(marks, source.Mark{Assignment: mark.Assignment, Position: position})
		}
	}
	return marks
}

func (i *instance) record(intent string, marks []source.Mark) error {
	return as[source.Recorder](i).Record(i.t.Context(), intent, marks)
}

// awaitStart waits for an assignment that has begun at a position, with that intent.
func (i *instance) awaitStart(start source.Position, intent string) {
	i.t.Helper()
	i.await(fmt.Sprintf("a start at %d with the intent %q", start, intent), func() bool {
		for a := range i.ends {
			if a.Start == start && a.Intent == intent {
				return true
			}
		}
		return false
	})
}

func (i *instance) seek(offset int64) error {
	_, err := as[source.Seeker](i).Seek(i.t.Context(), []*source.Assignment{i.marks()[0].Assignment}, source.Target{Offset: &offset})
	return err
}

// takeOver claims a topic's first queue as a member does of which the owner has not heard, and stores a mark.
func takeOver(i *instance, topic, intent string, mark checkpoint.Mark) error {
	c, ctx := as[*consumer](i), i.t.Context()
	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil {
		return err
	}
	keys := r.queues(topic)[:1]
	claims, err := c.claim(ctx, keys, func(queueKey, *checkpoint.Entry) {})
	if err != nil {
		return err
	}
	mark.Claim = claims[0]
	return c.keeperOf(keys[0]).Write(ctx, intent, []checkpoint.Mark{mark})
}

// expectFence has another member claim the queue behind the instance's back, before each kind of write.
func expectFence(i, rival *instance, topic string) {
	for call, write := range map[string]func([]source.Mark) error{
		"Record":  func(marks []source.Mark) error { return i.record("late", marks) },
		"Confirm": func(marks []source.Mark) error { return i.Confirm(i.t.Context(), marks) },
	} {
		held := i.at(2)
		testenv.Check(i.t, takeOver(rival, topic, "before "+call, checkpoint.Mark{Position: 1}))
		if err := write(held); !errors.Is(err, source.ErrRevoked) {
			i.t.Fatalf("a former owner's %s gave %v", call, err)
		}
		i.awaitStart(1, "before "+call)
	}
}

func TestFormerOwnerStoresNothing(t *testing.T) {
	i, _ := exactReader(t, rocketdouble.Options{}, "a", "b")
	expectFence(i, openOn(t, i.cluster, source.Start{}, exactlyOnce), doubleTopic)
}

func TestGroupsShareTheLogOfIntentsOnRocketMQ(t *testing.T) {
	t.Parallel()
	broker, topic := servers.RocketMQ(t), servers.Name()
	testenv.Check(t, broker.CreateTopic(t.Context(), topic, 1))
	rocket := testenv.NewRocket(t, broker)
	rocket.Produce(topic, 0, "a", "b")
	open := func(group int) *instance {
		return openOn(t, &rocketdouble.Cluster{Address: broker.NameServer}, source.Start{}, exactlyOnce, func(cfg *source.Config) {
			cfg.Group = fmt.Sprint(topic, "_", group)
			cfg.Topics[0].Name = topic
			cfg.Options = &options{IntentTopic: topic + "_log"}
		})
	}
	owner := open(0).run()
	owner.awaitValues("a", "b")
	expectFence(owner, open(0), topic)
	owner.failFlushes().stop()

	const groups = 20
	var writers errgroup.Group
	for group := 1; group <= groups; group++ {
		member := open(group)
		writers.Go(func() error {
			return takeOver(member, topic, "open", checkpoint.Mark{Position: source.Position(group)})
		})
	}
	testenv.Check(t, writers.Wait())

	// One pull looks at no more than 1,024 messages.
	rocket.Produce(topic+"_log", 0, slices.Repeat([]string{"without a tag"}, 2500)...)
	for _, group := range []int{0, 1, groups} {
		positions, err := as[source.Locator](open(group)).Confirmed(t.Context(), topic)
		if want := source.Position(max(group, 1)); err != nil || positions["broker-a/0"] != want {
			t.Errorf("group %d has the positions %v, %v; want %d", group, positions, err, want)
		}
	}
}

func TestIntentThatMayNotBeSafeGivesTheQueuesUp(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]int{"a lost answer": 0, "FLUSH_DISK_TIMEOUT": 10, "SLAVE_NOT_AVAILABLE": 11, "FLUSH_SLAVE_TIMEOUT": 12} {
		t.Run(name, func(t *testing.T) {
			cluster := newDouble(t, rocketdouble.Options{})
			a := cluster.Master("a", 2)
			i := runExact(t, cluster)
			i.awaitQueues(2)
			held := i.at(0)

			a.SetCode(requestSend, code)
			if code == 0 {
				a.LoseIntentAnswer()
			}
			if err := i.record("unsure", held); err == nil {
				t.Fatal("the rows may be sent")
			}
			a.SetCode(requestSend, remoting.OK)
			for _, mark := range held {
				if err := i.record("of a smaller batch", []source.Mark{mark}); !errors.Is(err, source.ErrRevoked) {
					t.Errorf("another intent gave %v", err)
				}
			}

			i.awaitStart(0, "unsure")
			i.await("both queues anew, without a flush", func() bool {
				_, hasFirst := i.ends[held[0].Assignment]
				_, hasSecond := i.ends[held[1].Assignment]
				return len(i.ends) == 2 && !hasFirst && !hasSecond && i.flushes == 0
			})
		})
	}
}

func TestRecordThatIsIndexedLateCausesNoFailure(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{}, "a")
	a.IndexIntentsLate()
	testenv.Check(t, i.record("open", i.at(0)))
	i.confirm()
}

func TestHungBrokerHoldsUpNoOtherBrokersIntents(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a, b := cluster.Master("a", 1), cluster.Master("b", 1)
	a.Produce(0, "a")
	b.Produce(0, "b")
	i := runExact(t, cluster)
	i.awaitValues("a", "b")
	if err := i.record("of both", i.at(0)); err == nil {
		t.Error("one intent has the queues of two brokers")
	}

	held, failure := i.at(0, "a"), make(chan error, 1)
	a.HangAt(requestSend)
	go func() { failure <- i.record("of a", held) }()
	testenv.Await(t, "the hang", func() (bool, string) {
		hangs, _ := a.Hangs()
		return hangs, "none"
	})
	testenv.Check(t, i.record("of b", i.at(0, "b")))
	testenv.Check(t, i.Confirm(t.Context(), i.at(1, "b")))
	if len(failure) > 0 {
		t.Error("the other broker's batch has waited for the hung one")
	}
	if err := <-failure; err == nil {
		t.Fatal("the rows may be sent")
	}
	if err := i.record("of a", held); !errors.Is(err, source.ErrRevoked) {
		t.Errorf("the next try has waited for the broker again: %v", err)
	}

	i.awaitQueues(1)
	a.Thaw()
	i.awaitValues("a", "b", "a")
}

func TestLogIsJudgedAnewAfterAFailureBehindAProxy(t *testing.T) {
	i, a := exactReader(t, rocketdouble.Options{Proxy: true}, "a", "b")
	i.confirm()
	i.stop()
	reader := as[source.Locator](openOn(t, i.cluster, source.Start{}, exactlyOnce))
	_, err := reader.Confirmed(t.Context(), doubleTopic)
	testenv.Check(t, err)

	a.SetCode(requestPull, remoting.SystemError)
	if _, err := reader.Confirmed(t.Context(), doubleTopic); err == nil {
		t.Fatal("the broker has answered")
	}
	a.SetCode(requestPull, remoting.OK)
	a.CutIntents(len(a.Intents()) - 2)
	a.SetOffset(0, 0)
	testenv.Check(t, takeOver(openOn(t, i.cluster, source.Start{}, exactlyOnce), doubleTopic, "", checkpoint.Mark{Position: 1}))

	if positions, err := reader.Confirmed(t.Context(), doubleTopic); err != nil || positions["a/0"] != 1 {
		t.Errorf("got the positions %v, %v", positions, err)
	}
}

// A later release must find and read these records.
func TestStoredFormOfARecord(t *testing.T) {
	if tag := tagOf("chsink", "orders"); tag != "chsink-5d2112d6482c0dee8d45293f" {
		t.Errorf("the tag is %s", tag)
	}

	i, a := exactReader(t, rocketdouble.Options{}, "a", "b")
	testenv.Check(t, i.record("open", i.at(1)))
	const want = `{"version":1,"name":"g@t","seen":1,"base":0,"checkpoint":{"version":1,"partitions":` +
		`[{"name":"a/0","owner":"OWNER","position":1,"furthest":1,"note":"1@1700000002000","intent":1}],"intents":["open"]}}`
	if got := strings.Replace(a.Intents()[1], as[*consumer](i).id, "OWNER", 1); got != want {
		t.Errorf("the record is %s", got)
	}
}

func TestTopicOfIntentsIsNotReadExactlyOnce(t *testing.T) {
	_, err := Driver().Open(source.Config{
		Group: "g", Logger: slog.New(slog.DiscardHandler), Options: &options{IntentTopic: "t"}, Topics: []source.Topic{{Name: "t", ExactlyOnce: true}},
	})
	if err == nil || !strings.Contains(err.Error(), "intent_topic") {
		t.Errorf("got %v", err)
	}
}
