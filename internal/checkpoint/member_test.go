package checkpoint

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const testTimeout = 6 * time.Second

// letters is a layout with a partition for each of its letters.
type letters string

func (l letters) Wanted(context.Context, *State) (string, error) { return string(l), nil }

func (l letters) Apply(_ context.Context, state *State) error {
	state.Entries = nil
	for _, letter := range l {
		state.Entries = append(state.Entries, &Entry{Partition: string(letter)})
	}
	return nil
}

// instance uses a Member as a source does.
type instance struct {
	*Member
	t      *testing.T
	claims map[string]*Claim
}

func newInstance(t *testing.T, r Register, id string, layout letters) *instance {
	return &instance{Member: NewMember(NewKeeper(r, id), layout, testTimeout), t: t, claims: map[string]*Claim{}}
}

func (in *instance) held() []string { return slices.Sorted(maps.Keys(in.claims)) }

// expect attends once, gives up what is due or lost, and compares what it then holds.
func (in *instance) expect(want string) Round {
	in.t.Helper()
	round, err := in.Attend(in.t.Context(), in.held())
	check(in.t, err)
	maps.DeleteFunc(in.claims, func(name string, c *Claim) bool { return c.HasEnded() || slices.Contains(round.Due, name) })
	for _, c := range round.Taken {
		in.claims[c.Partition] = c
	}

	if got := strings.Join(in.held(), ""); got != want {
		in.t.Fatalf("%s holds %q, want %q: %s", in.keeper.self, got, want, round.State.encode())
	}
	return round
}

func TestPartitionMovesOnlyOnceItIsGivenBack(t *testing.T) {
	r := &memoryRegister{}
	one, two := newInstance(t, r, "1", "abc"), newInstance(t, r, "2", "abc")
	one.expect("abc")
	if round := two.expect(""); !slices.Equal(round.Awaited, []string{"b"}) {
		t.Errorf("the newcomer awaits %q", round.Awaited)
	}

	// The owner can still store its last batch when the partition is due.
	due := one.claims["b"]
	one.expect("ac")
	two.expect("")
	check(t, write(t, one.keeper, "", 7, due))
	one.expect("ac")
	if taken := two.expect("b").Taken[0]; taken.Position != 7 || !due.HasEnded() {
		t.Errorf("taken at %d, and the former claim has ended: %v", taken.Position, due.HasEnded())
	}

	check(t, one.Leave(t.Context()))
	two.expect("abc")
}

func TestMemberThatOnlyStoresBatchesIsNotSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &memoryRegister{}
		one, two := newInstance(t, r, "1", "a"), newInstance(t, r, "2", "a")
		one.expect("a")
		for range 10 {
			check(t, write(t, one.keeper, "", 3, one.claims["a"]))
			two.expect("")
			time.Sleep(testTimeout / 2)
		}

		time.Sleep(testTimeout)
		if round := two.expect("a"); !slices.Equal(round.Dismissed, []string{"1"}) {
			t.Errorf("the round has dismissed %q", round.Dismissed)
		}
	})
}

func TestOnlyASilentMemberIsDismissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &memoryRegister{}
		one, two := newInstance(t, r, "1", "a"), newInstance(t, r, "2", "a")
		for range 10 {
			time.Sleep(testTimeout / 3)
			one.expect("a")
			two.expect("")
		}
		lost := one.claims["a"]
		check(t, write(t, one.keeper, "open", 3, lost))

		// Silence during an outage does not count.
		r.loadErr = errNoAnswer
		time.Sleep(2 * testTimeout)
		if _, err := two.Attend(t.Context(), nil); !errors.Is(err, errNoAnswer) {
			t.Fatal(err)
		}
		r.loadErr = nil
		two.expect("")
		time.Sleep(testTimeout)
		two.expect("")

		time.Sleep(time.Millisecond)
		if taken := two.expect("a").Taken[0]; taken.Intent != "open" {
			t.Errorf("taken as %+v", taken.Entry)
		}
		one.expect("")
	})
}

func TestLayoutChangesOnceAllAgreeAndNoBatchIsOpen(t *testing.T) {
	r := &memoryRegister{}
	old, renewed := newInstance(t, r, "1", "ab"), newInstance(t, r, "2", "xy")
	old.expect("ab")
	if round := renewed.expect(""); !round.IsLeftOut {
		t.Error("the instance with another layout is not left out")
	}
	old.expect("ab")
	check(t, write(t, old.keeper, "open", 3, old.claims["b"]))
	check(t, old.Leave(t.Context()))

	if round := renewed.expect("b"); !round.IsClosing || round.Taken[0].Intent != "open" {
		t.Errorf("the open batch is not to be closed: %+v", round)
	}
	renewed.expect("b")
	check(t, write(t, renewed.keeper, "", 5, renewed.claims["b"]))
	renewed.expect("")
	if round := renewed.expect("xy"); round.IsClosing || round.IsLeftOut {
		t.Errorf("the new layout is not in force: %+v", round)
	}
}

// An instance that keeps crashing within the timeout leaves a member behind each time.
func TestGroupThatIsFullOfDeadMembersRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := &State{}
		for number := range MostMembers {
			full.Members = append(full.Members, Presence{ID: strconv.Itoa(1000 + number), TimeoutMillis: testTimeout.Milliseconds(), Layout: "a"})
		}
		newcomer := newInstance(t, &memoryRegister{values: [][]byte{full.encode()}}, "new", "a")
		if _, err := newcomer.Attend(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "stop some") {
			t.Fatalf("a full group gives %v", err)
		}

		time.Sleep(testTimeout + time.Millisecond)
		newcomer.expect("a")
	})
}

func TestPartitionThatWasClaimedFromOutsideComesBack(t *testing.T) {
	r := &memoryRegister{}
	member := newInstance(t, r, "1", "ab")
	member.expect("ab")

	claim(t, NewKeeper(r, "outsider"), "b")
	member.expect("a")
	member.expect("ab")
}
