package checkpoint

import (
	"context"
	"errors"
	"testing"

	"chsink/source"
)

// memoryRegister keeps every value that it has had.
type memoryRegister struct {
	values [][]byte
	// staleLoads is how many of the next loads miss the latest value.
	staleLoads int
	// holdsBack has the next swap go unanswered. It arrives when straggler is called.
	holdsBack bool
	straggler func() error
	// loadErr, unless nil, fails every load.
	loadErr error
}

func (r *memoryRegister) Load(context.Context) (Snapshot, error) {
	revision := len(r.values)
	if r.staleLoads > 0 {
		r.staleLoads--
		revision--
	}
	if revision <= 0 {
		return Snapshot{}, r.loadErr
	}
	return Snapshot{Value: r.values[revision-1], Revision: int64(revision)}, r.loadErr
}

func (r *memoryRegister) Swap(ctx context.Context, revision int64, value []byte) error {
	if r.holdsBack {
		r.holdsBack = false
		r.straggler = func() error { return r.Swap(ctx, revision, value) }
		return errNoAnswer
	}
	if revision != int64(len(r.values)) {
		return ErrConflict
	}
	r.values = append(r.values, value)
	return nil
}

func claim(t *testing.T, k *Keeper, partitions ...string) []*Claim {
	t.Helper()
	claims, err := k.Claim(t.Context(), partitions, nil)
	check(t, err)
	return claims
}

func write(t *testing.T, k *Keeper, intent string, position source.Position, claims ...*Claim) error {
	var marks []Mark
	for _, c := range claims {
		marks = append(marks, Mark{Claim: c, Position: position})
	}
	return k.Write(t.Context(), intent, marks)
}

func TestFormerOwnerStoresNothing(t *testing.T) {
	r := &memoryRegister{}
	former, next := NewKeeper(r, "former"), NewKeeper(r, "next")
	claims := claim(t, former, "a", "b")
	claim(t, next, "b")

	r.staleLoads = 2
	if err := write(t, former, "open", 5, claims...); !errors.Is(err, source.ErrRevoked) {
		t.Errorf("the write returns %v", err)
	}
	if claims[0].HasEnded() || !claims[1].HasEnded() {
		t.Error("only the claim that was taken must end")
	}
	if a := claim(t, next, "a")[0]; a.Intent != "" || a.Position != source.Gone {
		t.Errorf("a part of the write was stored: %+v", a.Entry)
	}
}

func TestClaimHasTheLatestEntry(t *testing.T) {
	r := &memoryRegister{}
	k := NewKeeper(r, "one")
	earlier := claim(t, k, "a")[0]
	check(t, write(t, k, "", 9, earlier))
	check(t, write(t, k, "open", 5, earlier))

	r.staleLoads = 2
	later := claim(t, k, "a")[0]
	if want := (Entry{Partition: "a", Owner: "one", Position: 5, Furthest: 9, Intent: "open"}); later.Entry != want || !earlier.HasEnded() {
		t.Errorf("claimed %+v, and the earlier claim has ended: %v", later.Entry, earlier.HasEnded())
	}
}

func TestUnansweredWriteCannotLandAfterTheNextClaim(t *testing.T) {
	for _, intent := range []string{"", "open"} {
		r := &memoryRegister{}
		k := NewKeeper(r, "one")
		claims := claim(t, k, "a", "b")

		r.holdsBack = true
		if err := write(t, k, intent, 5, claims...); !errors.Is(err, errNoAnswer) {
			t.Fatalf("the write returns %v", err)
		}
		for _, c := range claims {
			if c.HasEnded() != (intent != "") {
				t.Errorf("with the intent %q, the claim of %s has ended: %v", intent, c.Partition, c.HasEnded())
			}
		}

		claim(t, k, "a")
		if err := r.straggler(); !errors.Is(err, ErrConflict) {
			t.Errorf("the straggler gets %v", err)
		}
	}
}
