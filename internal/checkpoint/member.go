package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// MostMembers bounds the instances that share one checkpoint.
	MostMembers = 256
	// beatsInTimeout is how many signs of life a member gives in the time for which the others wait for one.
	beatsInTimeout = 3
)

var errGroupFull = fmt.Errorf("the group already has %d instances, which is the most; stop some", MostMembers)

// Layout decides which partitions a topic has. Its methods are called once for each try of a round.
type Layout interface {
	// Wanted names the layout that this instance is configured for. It may first mend the state,
	// as when the topic has been made anew. The name is never empty.
	Wanted(ctx context.Context, state *State) (string, error)
	// Apply replaces the entries by those of that layout. None of them has an owner or an intent.
	Apply(ctx context.Context, state *State) error
}

// Member shares a checkpoint's partitions with the other instances, for a broker that has no groups.
//
// The members are listed in the checkpoint itself, so all see the same shares. A partition moves only
// when its owner has given it back, or has been silent for its timeout. One goroutine uses a Member.
type Member struct {
	keeper  *Keeper
	layout  Layout
	timeout time.Duration

	beatAt time.Time
	// heard has each other member's last beat, and since when it has stood.
	heard map[string]heardBeat
}

type heardBeat struct {
	beat  int64
	since time.Time
}

// NewMember joins nothing until Attend.
func NewMember(keeper *Keeper, layout Layout, timeout time.Duration) *Member {
	return &Member{keeper: keeper, layout: layout, timeout: timeout, heard: map[string]heardBeat{}}
}

// Round is the outcome of one look at the group.
type Round struct {
	// Taken are the new claims. If IsClosing is set, they are of an earlier layout, and are only for replaying their intents.
	Taken     []*Claim
	IsClosing bool
	// Due names the held partitions that fall to others. The first round that is not told of them gives them back.
	Due []string
	// Awaited names those that fall to this instance, and that another still owns.
	Awaited []string
	// IsLeftOut says that the partitions are not, or not yet, those that this instance is configured for.
	IsLeftOut bool
	// Dismissed names the members that this round has found silent.
	Dismissed []string
	State     *State
}

// Attend joins the group if need be, gives a sign of life, and takes the free partitions that fall to this instance.
// It must be called several times in each timeout. held names the partitions whose assignments have not been revoked yet.
func (m *Member) Attend(ctx context.Context, held []string) (round Round, err error) {
	k, began := m.keeper, time.Now()
	err = k.inTurn(ctx, func() error {
		var taken []string
		var beats bool
		state, err := k.update(ctx, func(state *State) (mustStore bool, err error) {
			wanted, err := m.layout.Wanted(ctx, state)
			if err != nil {
				return false, err
			}
			dismissed := m.dismissSilent(state)
			if beats, err = m.showPresence(state, wanted); err != nil {
				return false, err
			}
			m.giveBack(state, held)
			if err := m.changeLayout(ctx, state, wanted); err != nil {
				return false, err
			}

			k.endLostClaims(state)
			round, taken = m.share(state, held, wanted)
			round.Dismissed = dismissed
			return len(taken) > 0, nil
		})
		if err != nil {
			return err
		}

		if beats {
			m.beatAt = began
		}
		round.Taken = k.beginClaims(state, taken)
		return nil
	})

	if err != nil {
		// What keeps this instance from the checkpoint may keep the others too. But a full group may
		// be one of dead members, which only a newcomer that goes on listening can dismiss.
		if !errors.Is(err, errGroupFull) {
			clear(m.heard)
		}
		return Round{}, err
	}
	return round, nil
}

// Leave gives all partitions back, so that nobody has to wait for the timeout. Their assignments have been revoked.
func (m *Member) Leave(ctx context.Context) error {
	k := m.keeper
	return k.inTurn(ctx, func() error {
		_, err := k.update(ctx, func(state *State) (mustStore bool, err error) {
			state.dismiss(k.self)
			k.endLostClaims(state)
			return false, nil
		})
		return err
	})
}

// dismissSilent goes by this instance's clock alone. A member that it dismisses wrongly loses only time.
func (m *Member) dismissSilent(state *State) (dismissed []string) {
	heard := map[string]heardBeat{}
	for _, other := range slices.Clone(state.Members) {
		last, isKnown := m.heard[other.ID]
		if !isKnown || last.beat != other.Beat {
			last = heardBeat{other.Beat, time.Now()}
		}
		heard[other.ID] = last

		if other.ID != m.keeper.self && time.Since(last.since).Milliseconds() > other.TimeoutMillis {
			state.dismiss(other.ID)
			dismissed = append(dismissed, other.ID)
		}
	}
	m.heard = heard
	return dismissed
}

func (s *State) dismiss(member string) {
	s.Members = slices.DeleteFunc(s.Members, func(p Presence) bool { return p.ID == member })
	for _, entry := range s.Entries {
		if entry.Owner == member {
			entry.Owner = ""
		}
	}
}

// showPresence lists this instance, and reports whether it has given a new beat.
func (m *Member) showPresence(state *State, wanted string) (beats bool, err error) {
	self := m.keeper.self
	at, isListed := slices.BinarySearchFunc(state.Members, self, func(p Presence, id string) int { return cmp.Compare(p.ID, id) })
	if isListed && state.Members[at].Layout == wanted && time.Since(m.beatAt) < m.timeout/beatsInTimeout {
		return false, nil
	}
	if !isListed {
		if len(state.Members) >= MostMembers {
			return false, errGroupFull
		}
		state.Members = slices.Insert(state.Members, at, Presence{})
	}

	state.Members[at] = Presence{ID: self, TimeoutMillis: m.timeout.Milliseconds(), Layout: wanted}
	m.keeper.showLife(state)
	return true, nil
}

// giveBack frees the partitions that this instance owns and no longer reads, and those
// that were claimed from outside the group, whose owner nobody could ever dismiss.
func (m *Member) giveBack(state *State, held []string) {
	for _, entry := range state.Entries {
		isUnread := entry.Owner == m.keeper.self && !slices.Contains(held, entry.Partition)
		hasMember := slices.ContainsFunc(state.Members, func(p Presence) bool { return p.ID == entry.Owner })
		if isUnread || !hasMember {
			entry.Owner = ""
		}
	}
}

// changeLayout waits until all members want the new layout, and nothing of the old one is under way.
func (m *Member) changeLayout(ctx context.Context, state *State, wanted string) error {
	isAgreed := !slices.ContainsFunc(state.Members, func(p Presence) bool { return p.Layout != wanted })
	isIdle := !slices.ContainsFunc(state.Entries, func(e *Entry) bool { return e.Owner != "" || e.Intent != "" })
	if state.Layout == wanted || !isAgreed || !isIdle {
		return nil
	}

	if err := m.layout.Apply(ctx, state); err != nil {
		return err
	}
	state.Layout = wanted
	return nil
}

// share makes this instance the owner of the free partitions that fall to it, and names those.
func (m *Member) share(state *State, held []string, wanted string) (round Round, taken []string) {
	var readers []string
	for _, member := range state.Members {
		if member.Layout == state.Layout {
			readers = append(readers, member.ID)
		}
	}
	round = Round{State: state, IsLeftOut: state.Layout != wanted, IsClosing: len(readers) == 0}

	for at, entry := range state.Entries {
		var heir string
		if len(readers) > 0 {
			heir = readers[uint(state.Turn+at)%uint(len(readers))]
		} else if entry.Intent != "" {
			heir = state.Members[0].ID
		}

		isHeld := slices.Contains(held, entry.Partition)
		switch {
		case isHeld && heir != m.keeper.self:
			round.Due = append(round.Due, entry.Partition)
		case isHeld || heir != m.keeper.self:
		case entry.Owner != "":
			round.Awaited = append(round.Awaited, entry.Partition)
		default:
			m.keeper.own(entry)
			taken = append(taken, entry.Partition)
		}
	}
	return round, taken
}
