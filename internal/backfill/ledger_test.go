package backfill

import (
	"context"
	"maps"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"chsink/source"
)

// broker has the partitions a and b of the topic t. Each goes to one of a group's members.
type broker struct {
	mu      sync.Mutex
	groups  map[string]Positions
	members map[string][]*member
	// writesLeft, unless negative, is how many more commits arrive. The next calls kill.
	writesLeft int
	kill       func()
	// intent is stored with partition a of the group g.
	intent string
}

type member struct {
	Source
	broker   *broker
	group    string
	receiver source.Receiver
	held     map[string]*source.Assignment
}

func newBroker(reached, ends Positions) *broker {
	groups := map[string]Positions{"g": {}, "g" + EndsSuffix: {}}
	maps.Copy(groups["g"], reached)
	maps.Copy(groups["g"+EndsSuffix], ends)
	return &broker{groups: groups, members: map[string][]*member{}, writesLeft: -1}
}

func (b *broker) begin(ctx context.Context, asked Spans) (Plan, error) {
	open := func(group string, _ source.Start) (Source, error) {
		return &member{broker: b, group: group, held: map[string]*source.Assignment{}}, nil
	}
	ledger := Ledger{Group: "g", Topics: []string{"t"}, Open: open, Waiting: func(string) {}}
	return ledger.Begin(ctx, asked)
}

// rebalanceLocked gives a to the first member and b to the last.
func (b *broker) rebalanceLocked(group string) {
	members := b.members[group]
	for i, m := range members {
		for name, isOurs := range map[string]bool{"a": i == 0, "b": i == len(members)-1} {
			switch a := m.held[name]; {
			case a != nil && !isOurs:
				delete(m.held, name)
				m.receiver.Revoked([]*source.Assignment{a})
			case a == nil && isOurs:
				m.held[name] = &source.Assignment{Partition: &source.Partition{Topic: "t", Name: name}}
				if group == "g" && name == "a" {
					m.held[name].Intent = b.intent
				}
				m.receiver.Assigned(m.held[name])
			}
		}
	}
}

func (m *member) Run(ctx context.Context, r source.Receiver) error {
	b := m.broker
	time.Sleep(time.Second)
	b.mu.Lock()
	m.receiver = r
	b.members[m.group] = append(b.members[m.group], m)
	b.rebalanceLocked(m.group)
	b.mu.Unlock()

	<-ctx.Done()
	b.mu.Lock()
	defer b.mu.Unlock()
	var others []*member
	for _, other := range b.members[m.group] {
		if other != m {
			others = append(others, other)
		}
	}
	b.members[m.group] = others
	b.rebalanceLocked(m.group)
	return nil
}

func (m *member) Confirm(_ context.Context, marks []source.Mark) error {
	b := m.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.writesLeft == 0 {
		b.kill()
		return context.Canceled
	}
	b.writesLeft--

	for _, mark := range marks {
		if m.held[mark.Assignment.Partition.Name] != mark.Assignment {
			return source.ErrRevoked
		}
	}
	for _, mark := range marks {
		b.groups[m.group][keyOf(mark.Assignment.Partition)] = mark.Position
	}
	return nil
}

func (m *member) Confirmed(context.Context, string) (map[string]source.Position, error) {
	m.broker.mu.Lock()
	defer m.broker.mu.Unlock()
	positions := map[string]source.Position{}
	for key, position := range m.broker.groups[m.group] {
		positions[key.Partition] = position
	}
	return positions, nil
}

func (*member) Close() {}

func TestAKillWhileTheRangeIsStoredLeavesOneRangeOrTheOther(t *testing.T) {
	killed, again := Between(at(100, 100), at(200, 200)), Between(at(101, 101), at(201, 201))
	for name, lastEnd := range map[string]Positions{"the first run": nil, "a later run": at(10, 10)} {
		for writes, want := range []Spans{again, again, killed} {
			synctest.Test(t, func(t *testing.T) {
				b := newBroker(lastEnd, lastEnd)
				ctx, kill := context.WithCancel(t.Context())
				defer kill()
				b.writesLeft, b.kill = writes, kill
				_, _ = b.begin(ctx, killed)

				b.writesLeft = -1
				plan, err := b.begin(t.Context(), again)
				if stored := Between(b.groups["g"], b.groups["g"+EndsSuffix]); err != nil || !reflect.DeepEqual(plan.Spans, want) || !reflect.DeepEqual(stored, want) {
					t.Errorf("%s, after %d commits: the plan is %v and the broker has %v, with %v", name, writes, plan.Spans, stored, err)
				}
			})
		}
	}
}

func TestBackfillsThatStartTogetherAgreeOnOneRange(t *testing.T) {
	for delay := time.Duration(0); delay < 3*time.Second; delay += 250 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			b := newBroker(nil, nil)
			var plans [2]Plan
			var both sync.WaitGroup
			for i, asked := range []Spans{Between(at(100, 100), at(200, 200)), Between(at(101, 101), at(201, 201))} {
				both.Go(func() {
					time.Sleep(time.Duration(i) * delay)
					var err error
					if plans[i], err = b.begin(t.Context(), asked); err != nil {
						t.Error(err)
					}
				})
			}
			both.Wait()

			if !reflect.DeepEqual(plans[0].Spans, plans[1].Spans) || plans[0].Spans.Offsets() != 200 {
				t.Errorf("%v apart, they load %v and %v", delay, plans[0].Spans, plans[1].Spans)
			}
		})
	}
}

func TestANewRangeErasesNoIntent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(at(10, 10), nil)
		b.intent = "open"
		_, err := b.begin(t.Context(), Between(at(100, 100), at(200, 200)))
		if got := b.groups["g"]; err != nil || !maps.Equal(got, at(10, 100)) {
			t.Errorf("the group is at %v, with %v", got, err)
		}
	})
}

func TestRunWithOtherFiltersDoesNotGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begin := func(finished string) (Plan, error) {
			b := newBroker(Positions{{"t", finished}: 9}, Positions{{"t", finished}: 9})
			open := func(group string, _ source.Start) (Source, error) {
				return &member{broker: b, group: group, held: map[string]*source.Assignment{}}, nil
			}
			ledger := Ledger{Group: "g", Topics: []string{"t"}, HasFilters: true, Open: open, Waiting: func(string) {}}
			return ledger.Begin(t.Context(), Spans{{"t", "a"}: {1, 9}, {"t", "b"}: {1, 9}})
		}

		if _, err := begin(">"); err == nil || !strings.Contains(err.Error(), "with the filter >") {
			t.Errorf("after a filter was replaced: %v", err)
		}
		plan, err := begin("a")
		if want := (Spans{{"t", "a"}: {9, 9}, {"t", "b"}: {1, 9}}); err != nil || !maps.Equal(plan.Spans, want) {
			t.Errorf("after a filter was added: %v, %v", plan.Spans, err)
		}
	})
}
