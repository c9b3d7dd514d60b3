package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"chsink/internal/status"
)

// A seek waits up to settleLimit for the group to settle, and looks at it every settlePoll.
const settleLimit, settlePoll = 20 * time.Second, 250 * time.Millisecond

// Seek pauses all instances, moves the partitions, and undoes its own pauses. If only some
// partitions could be moved, all stay paused.
func (f *Fleet) Seek(ctx context.Context, s Seek) ([]status.Partition, error) {
	to, err := s.Target()
	if err != nil {
		return nil, err
	}
	unpaused, err := f.unpausedPart(ctx, s.Mapping)
	if err != nil {
		return nil, err
	}
	total, err := f.awaitGroup(ctx, s)
	if err != nil {
		return nil, err
	}
	if to.Offset != nil && total > 1 {
		return nil, fmt.Errorf("an offset belongs to one partition, but there are %d; choose one with --partition and --topic", total)
	}

	moved, err := f.pauseAndMove(ctx, s)
	if err != nil && len(moved) > 0 {
		return moved, fmt.Errorf("%w\nonly some partitions have been moved, so the mapping stays paused; seek again, and then resume", err)
	}
	return moved, errors.Join(err, unpaused.unpause(context.WithoutCancel(ctx), s.Mapping))
}

// unpausedPart returns the instances on which no command has paused the mapping.
func (f *Fleet) unpausedPart(ctx context.Context, mapping string) (*Fleet, error) {
	statuses, err := f.Statuses(ctx)
	if err != nil {
		return nil, err
	}

	isPaused := func(m status.Mapping) bool { return (mapping == "" || m.Name == mapping) && m.PausedByCommand }
	part := &Fleet{client: f.client}
	for i, current := range statuses {
		if !slices.ContainsFunc(current.Mappings, isPaused) {
			part.Addresses = append(part.Addresses, f.Addresses[i])
		}
	}
	return part, nil
}

// pauseAndMove pauses all instances and moves their partitions. It goes on if a pause leaves
// messages unconfirmed, as a seek is one way to be rid of a batch that cannot be written.
func (f *Fleet) pauseAndMove(ctx context.Context, s Seek) ([]status.Partition, error) {
	if _, err := f.pause(ctx, s.Mapping); err != nil {
		return nil, err
	}
	total, err := f.awaitGroup(ctx, s) // a member may have come meanwhile
	if err != nil {
		return nil, err
	}

	answers, err := askAll[[]status.Partition](ctx, f, http.MethodPost, "seek", s.query())
	moved := slices.Concat(answers...)
	slices.SortFunc(moved, status.Partition.Compare)
	if err == nil && len(moved) < total {
		err = errors.New("the group has rebalanced meanwhile")
	}
	return moved, err
}

// awaitGroup waits until the instances hold all the chosen partitions, and returns their number.
// It refuses a group that has other members.
func (f *Fleet) awaitGroup(ctx context.Context, s Seek) (int, error) {
	deadline := time.Now().Add(settleLimit)
	for {
		memberships, err := askAll[Membership](ctx, f, http.MethodGet, "membership", s.query())
		if err != nil {
			return 0, err
		}

		group := groupOf(memberships)
		isLate := time.Now().After(deadline)
		switch {
		case len(group.strangers) > 0 && (group.allJoined || isLate):
			return 0, fmt.Errorf("the group has members that were not reached, and that would undo the move: %s; give every instance with --address",
				strings.Join(group.strangers, ", "))
		case group.allJoined && group.held >= group.total:
			return group.total, nil
		case isLate:
			return 0, fmt.Errorf("the instances hold %d of the %d partition(s) chosen; check --topic and --partition, or wait for the group to settle",
				group.held, group.total)
		}

		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(settlePoll):
		}
	}
}

// groupView is a consumer group as all instances together see it.
type groupView struct {
	held, total int
	allJoined   bool
	// strangers are the members that are none of the instances.
	strangers []string
}

func groupOf(memberships []Membership) groupView {
	seen := map[string]bool{}
	for _, m := range memberships {
		seen[m.Self] = true
	}

	group := groupView{total: 1, allJoined: true}
	for _, m := range memberships {
		group.held += m.Held
		group.total = max(group.total, m.Total)
		group.allJoined = group.allJoined && slices.Contains(m.Members, m.Self)
		for _, member := range m.Members {
			if !seen[member] {
				seen[member] = true
				group.strangers = append(group.strangers, member)
			}
		}
	}
	return group
}
