// Package checkpoint keeps a group's positions and intents on a broker that has no fenced commit.
//
// A checkpoint is one document that names each partition's owner, position and intent. It lives in
// a Register, and is only ever replaced by compare-and-set. That gives what exactly-once delivery needs:
//
//  1. A batch's intent is stored on all of its partitions or on none, together with their positions.
//  2. Whoever claims a partition has read its latest entry, or the claim would have been refused.
//  3. A former owner's write is refused, as the entry names another.
//  4. A write that got no answer cannot land after any later one.
//
// None of that depends on a clock. The package stands apart from the wire protocols so that the
// simulation runs the same code against its models of the brokers.
package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"chsink/source"
)

const (
	// mostConflicts bounds the tries of one change. Each conflict is another writer's success.
	mostConflicts = 100
	// conflictPause grows with each conflict, which lets a register that answers from the past catch up.
	conflictPause = 500 * time.Microsecond
)

// Register holds one value. A Keeper makes one call at a time.
type Register interface {
	// Load may answer with an earlier value than the latest.
	Load(ctx context.Context) (Snapshot, error)
	// Swap stores a value if the revision, which the last Load gave, is still the latest. ErrConflict
	// means that it never will be stored. After any other error it may have been, or may yet be.
	Swap(ctx context.Context, revision int64, value []byte) error
}

// Snapshot is a register's value, which is empty if it has none.
type Snapshot struct {
	Value    []byte
	Revision int64
}

// ErrConflict means that someone else has written first.
var ErrConflict = errors.New("another instance has changed the checkpoint")

// unknownOutcome is the error of a change that may have been stored, or may yet be.
type unknownOutcome struct{ error }

func (u unknownOutcome) Unwrap() error { return u.error }

// Keeper is one instance's access to one checkpoint. It is safe for concurrent use.
type Keeper struct {
	register Register
	self     string

	// turn is held while the register is used. It is a channel so that a context can end the wait.
	turn chan struct{}
	// The turn guards the rest. claims has the latest of each partition, and beat is the last sign of life.
	claims map[string]*Claim
	beat   int64
}

// NewKeeper takes the instance's id, which no other Keeper of the checkpoint may ever have.
func NewKeeper(register Register, self string) *Keeper {
	return &Keeper{register: register, self: self, turn: make(chan struct{}, 1), claims: map[string]*Claim{}}
}

// Claim is one period of owning a partition. Its source revokes the assignment of one that has ended.
type Claim struct {
	// Entry is as it was when the claim was stored.
	Entry
	TopicID string

	held context.Context
	end  context.CancelFunc
}

// End has all later writes under the claim refused.
func (c *Claim) End() { c.end() }

// HasEnded reports whether the partition must be claimed again before anything can be stored for it.
func (c *Claim) HasEnded() bool { return c.held.Err() != nil }

// WhileHeld returns a context that ends with the first of the claims. A flush would wait in vain after that.
func WhileHeld(ctx context.Context, claims ...*Claim) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	for _, claim := range claims {
		stop := context.AfterFunc(claim.held, cancel)
		context.AfterFunc(ctx, func() { stop() })
	}
	return ctx, cancel
}

// Mark is a position to store under a claim.
type Mark struct {
	Claim    *Claim
	Position source.Position
	Note     string
}

// Read returns the checkpoint, which may lack the latest changes.
func (k *Keeper) Read(ctx context.Context) (state *State, err error) {
	err = k.inTurn(ctx, func() error {
		state, _, err = k.load(ctx)
		return err
	})
	return state, err
}

// Claim takes partitions from whoever owns them. Unless nil, adjust may change each entry as it is taken.
// It may be called more than once for a partition.
func (k *Keeper) Claim(ctx context.Context, partitions []string, adjust func(*Entry)) (claims []*Claim, err error) {
	err = k.inTurn(ctx, func() error {
		state, err := k.update(ctx, func(state *State) (mustStore bool, err error) {
			for _, partition := range partitions {
				entry := state.Find(partition)
				if entry == nil {
					entry = &Entry{Partition: partition, Position: source.Gone, Furthest: source.Gone}
					state.Entries = append(state.Entries, entry)
				}
				k.own(entry)
				if adjust != nil {
					adjust(entry)
				}
			}
			return true, nil
		})
		if err == nil {
			claims = k.beginClaims(state, partitions)
		}
		return err
	})
	return claims, err
}

// own names this instance in an entry. Its earlier claim ends first, whether or not the new one is stored.
func (k *Keeper) own(entry *Entry) {
	if earlier := k.claims[entry.Partition]; earlier != nil {
		earlier.End()
	}
	entry.Owner = k.self
}

func (k *Keeper) beginClaims(stored *State, partitions []string) (claims []*Claim) {
	for _, partition := range partitions {
		claim := &Claim{Entry: *stored.Find(partition), TopicID: stored.TopicID}
		claim.held, claim.end = context.WithCancel(context.Background())
		k.claims[partition] = claim
		claims = append(claims, claim)
	}
	return claims
}

// Write stores the marks with an intent, which may be empty, if all of their claims still hold.
// If one does not, that claim has ended and the error is source.ErrRevoked.
//
// If an intent may or may not have been stored, all the claims end. Otherwise one partition's next
// owner could replay the whole batch while this instance sends only the other partitions' part under the
// same token, and ClickHouse would drop whichever came second. For the same reason, a source whose
// write has succeeded must not report an error.
func (k *Keeper) Write(ctx context.Context, intent string, marks []Mark) error {
	return k.inTurn(ctx, func() error {
		_, err := k.update(ctx, func(state *State) (mustStore bool, err error) {
			k.endLostClaims(state)
			for _, mark := range marks {
				if mark.Claim.HasEnded() {
					return false, source.ErrRevoked
				}
				entry := state.Find(mark.Claim.Partition)
				entry.MoveTo(mark.Position)
				entry.Intent = intent
				entry.Note = mark.Note
			}
			k.showLife(state)
			return true, nil
		})

		if _, isUnknown := errors.AsType[unknownOutcome](err); isUnknown && intent != "" {
			for _, mark := range marks {
				mark.Claim.End()
			}
		}
		return err
	})
}

// showLife changes this instance's beat, if it is a member. A busy one then needs no write of its own for that.
func (k *Keeper) showLife(state *State) {
	for i := range state.Members {
		if state.Members[i].ID == k.self {
			k.beat++
			state.Members[i].Beat = k.beat
		}
	}
}

// endLostClaims ends those whose entries name another owner. That is safe even if the state is stale.
func (k *Keeper) endLostClaims(state *State) {
	for partition, claim := range k.claims {
		if entry := state.Find(partition); entry == nil || entry.Owner != k.self {
			claim.End()
			delete(k.claims, partition)
		}
	}
}

func (k *Keeper) inTurn(ctx context.Context, use func() error) error {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
		return use()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *Keeper) load(ctx context.Context) (state *State, revision int64, err error) {
	snapshot, err := k.register.Load(ctx)
	if err != nil {
		return nil, 0, err
	}
	state, err = Parse(snapshot.Value)
	return state, snapshot.Revision, err
}

// update applies a change to the latest state, again after each conflict, and returns the result. A change
// that alters nothing is stored only if it must be: storing proves that the state was the latest.
func (k *Keeper) update(ctx context.Context, change func(*State) (mustStore bool, err error)) (*State, error) {
	for conflicts := range mostConflicts {
		select {
		case <-time.After(time.Duration(conflicts) * conflictPause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}

		state, revision, err := k.load(ctx)
		if err != nil {
			return nil, err
		}
		before := state.encode()
		mustStore, err := change(state)
		if err != nil {
			return nil, err
		}
		after := state.encode()
		if !mustStore && bytes.Equal(before, after) {
			return state, nil
		}

		switch err := k.register.Swap(ctx, revision, after); {
		case err == nil:
			return state, nil
		case !errors.Is(err, ErrConflict):
			return nil, unknownOutcome{err}
		}
	}
	return nil, fmt.Errorf("%w %d times in a row", ErrConflict, mostConflicts)
}
