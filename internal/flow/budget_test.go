package flow

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

// newTestBudget has a limit of 450 bytes, and a ceiling of 700.
func newTestBudget() *Budget { return NewBudget(1000) }

// rebuild is a call to Reserve, in a synctest bubble.
type rebuild struct {
	returned chan struct{}
	done     func()
	err      error
}

func startRebuild(ctx context.Context, account *Account, bytes int) *rebuild {
	r := &rebuild{returned: make(chan struct{})}
	go func() {
		r.done, r.err = account.Reserve(ctx, bytes)
		close(r.returned)
	}()
	synctest.Wait()
	return r
}

func (r *rebuild) isGranted() bool {
	synctest.Wait()
	return isClosed(r.returned) && r.err == nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestHangingRebuildHoldsUpNoOtherThatFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		hanging := startRebuild(t.Context(), budget.NewAccount(), 400)
		tooLarge := startRebuild(t.Context(), budget.NewAccount(), 301)
		fitting := startRebuild(t.Context(), budget.NewAccount(), 300)

		if !hanging.isGranted() || tooLarge.isGranted() || !fitting.isGranted() || budget.Used() != 700 {
			t.Errorf("granted: %v, %v and %v, with %d bytes in use", hanging.isGranted(), tooLarge.isGranted(), fitting.isGranted(), budget.Used())
		}
	})
}

func TestWaitingRebuildIsGrantedWhenBytesComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		reader := budget.NewAccount()
		reader.Add(400)
		startRebuild(t.Context(), budget.NewAccount(), 200)
		waiting := startRebuild(t.Context(), budget.NewAccount(), 200)

		reader.Add(-99)
		if waiting.isGranted() {
			t.Fatal("it is granted beyond the ceiling")
		}
		reader.Add(-1)
		if !waiting.isGranted() {
			t.Error("it fits, and still waits")
		}
	})
}

func TestRebuildsBeyondTheCeilingTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		var rebuilds []*rebuild
		for range 3 {
			rebuilds = append(rebuilds, startRebuild(t.Context(), budget.NewAccount(), 5000))
		}

		for turn, current := range rebuilds {
			if !current.isGranted() || budget.Used() != 5000*(turn+1) {
				t.Fatalf("in turn %d, granted is %v, with %d bytes in use", turn, current.isGranted(), budget.Used())
			}
			current.done()
		}
	})
}

func TestCancelledRebuildTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget()
		account := budget.NewAccount()
		first := startRebuild(t.Context(), account, 700)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := startRebuild(ctx, budget.NewAccount(), 100)

		cancel()
		<-cancelled.returned
		account.Add(-700)
		first.done()
		if !errors.Is(cancelled.err, context.Canceled) || budget.Used() != 0 {
			t.Errorf("got %v, with %d bytes in use", cancelled.err, budget.Used())
		}
		if !startRebuild(t.Context(), account, 5000).isGranted() {
			t.Error("the cancelled rebuild still has a turn")
		}
	})
}

func TestNoWorkerCanTakeTheWholeBudget(t *testing.T) {
	budget := newTestBudget()
	for _, want := range []int{300, 100, 34} { // two thirds of what each finds
		account := budget.NewAccount()
		for account.admits(0) {
			account.Add(1)
		}
		if account.held != want {
			t.Errorf("a worker has taken %d bytes, want %d", account.held, want)
		}
	}
}

func TestReadersAreWokenWhenBytesComeBack(t *testing.T) {
	budget := newTestBudget()
	account := budget.NewAccount()
	room := budget.room.next()

	account.Add(300)
	if isClosed(room) {
		t.Error("taking bytes has woken them")
	}
	account.Add(-1)
	if !isClosed(room) {
		t.Error("they sleep on")
	}
}

func TestMemoryIsTightOnlyIfAnotherWorkerCouldUseIt(t *testing.T) {
	check := func(workers, used int, want bool) {
		t.Helper()
		account := newTestBudget().NewAccount()
		account.enrol(workers)
		account.Add(used)
		if got := account.Tight(); got != want {
			t.Errorf("with %d workers and %d bytes, got %v", workers, used, got)
		}
	}
	check(1, 450, false)
	check(2, 150, false)
	check(2, 151, true)
}
