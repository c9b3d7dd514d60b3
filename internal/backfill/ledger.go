package backfill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"chsink/source"
)

const (
	// EndsSuffix follows the name of a backfill's group in that of the group which has its ends.
	EndsSuffix = "-ends"
	// The patience with another backfill that is starting grows from the first to the longest.
	firstPatience, longestPatience = 3 * time.Second, 30 * time.Second
	// mostParallelTopics bounds those that are asked about at once.
	mostParallelTopics = 16
)

// Source is one that a backfill can use.
type Source interface {
	source.Source
	source.Locator
}

// Locate finds a place in every partition of the topics.
func Locate(ctx context.Context, in source.Locator, topics []string, at source.Start) (Positions, error) {
	return gather(ctx, topics, func(ctx context.Context, topic string) (map[string]source.Position, error) {
		places, err := in.Locate(ctx, topic, at)
		found := map[string]source.Position{}
		for _, place := range places {
			found[place.Partition.Name] = place.Position
		}
		return found, err
	})
}

// Confirmed returns the positions that a source's group has in the topics.
func Confirmed(ctx context.Context, in source.Locator, topics []string) (Positions, error) {
	return gather(ctx, topics, in.Confirmed)
}

func gather(ctx context.Context, topics []string, ask func(context.Context, string) (map[string]source.Position, error)) (Positions, error) {
	var mu sync.Mutex
	all := Positions{}
	questions, ctx := errgroup.WithContext(ctx)
	questions.SetLimit(mostParallelTopics)
	for _, topic := range topics {
		questions.Go(func() error {
			found, err := ask(ctx, topic)
			mu.Lock()
			defer mu.Unlock()
			for partition, position := range found {
				all[Key{topic, partition}] = position
			}
			return err
		})
	}
	err := questions.Wait()
	return all, err
}

// Ledger is the two groups of one backfill.
//
// Only a member that holds every partition of the second group changes the range, so of two
// backfills that start together, one decides it and the other finds it unfinished.
type Ledger struct {
	// Group is the one that the backfill reads in.
	Group  string
	Topics []string
	// From is where the range begins, and EndIsFixed says that its end does not move with the clock or the topic.
	From       source.Start
	EndIsFixed bool
	// HasFilters says that the source is a source.SubjectLog.
	HasFilters bool
	// Open opens a source for the topics, in a group that begins at start if it is new.
	Open func(group string, start source.Start) (Source, error)
	// Waiting is told again and again why Begin does not go on.
	Waiting func(reason string)
}

// Begin decides what to load of the range that is asked for, and stores that unless it is nothing.
func (l *Ledger) Begin(ctx context.Context, asked Spans) (Plan, error) {
	for patience := firstPatience; ; patience = min(2*patience, longestPatience) {
		plan, err := l.try(ctx, asked, patience)
		if !errors.Is(err, errRival) {
			return plan, err
		}

		for until := time.Now().Add(patience + rand.N(patience)); time.Now().Before(until); {
			l.Waiting(err.Error())
			if err := pause(ctx); err != nil {
				return Plan{}, err
			}
		}
	}
}

func (l *Ledger) try(ctx context.Context, asked Spans, patience time.Duration) (Plan, error) {
	found, err := l.read(ctx, asked)
	if plan := found.plan(asked, l.EndIsFixed); err != nil || plan.Spans.Offsets() == 0 {
		return plan, err
	}

	// Joining gives a partition without an end its oldest offset, which the first group is not behind.
	lock, err := l.join(ctx, l.Group+EndsSuffix, source.Start{}, maps.Keys(asked), patience)
	if err != nil {
		return Plan{}, err
	}
	defer lock.leave()

	found, err = l.read(lock.held, asked)
	if err != nil {
		return Plan{}, lock.explain(err)
	}
	plan := found.plan(asked, l.EndIsFixed)
	if plan.Spans.Offsets() == 0 {
		return plan, nil
	}
	return plan, lock.explain(l.write(lock, found, plan.Spans, patience))
}

func (l *Ledger) read(ctx context.Context, asked Spans) (record, error) {
	reached, err := l.positionsOf(ctx, l.Group)
	if err != nil {
		return record{}, err
	}
	ends, err := l.positionsOf(ctx, l.Group+EndsSuffix)
	if err == nil && l.HasFilters {
		err = cmp.Or(checkFilters(reached, asked), checkFilters(ends, asked))
	}
	return record{reached, ends}, err
}

// checkFilters refuses to go on from a run that had a filter which this one lacks. Its position says
// nothing of the other messages of a wider filter, and another filter would load the same ones again.
func checkFilters(stored Positions, asked Spans) error {
	for _, key := range slices.SortedFunc(maps.Keys(stored), Key.compare) {
		if _, isAsked := asked[key]; !isAsked {
			return fmt.Errorf("an earlier run with the same arguments has read %s with the filter %s, which the mapping no longer has; "+
				"put that back to go on where it was, or give a name with --run to load all of the range anew, which repeats the rows of that run", key.Topic, key.Partition)
		}
	}
	return nil
}

func (l *Ledger) positionsOf(ctx context.Context, group string) (Positions, error) {
	in, err := l.Open(group, source.Start{})
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return Confirmed(ctx, in, l.Topics)
}

// write stores a range in an order that may be interrupted after any step.
//
//  1. The ends of the partitions that have not begun. Those mean nothing without a start, whereas
//     a start without its end could look finished.
//  2. The starts. An old end is not past them, so the last run still looks finished.
//  3. The other ends. Before step 2, they would have made all since the old end look due.
func (l *Ledger) write(lock *seat, found record, spans Spans, patience time.Duration) error {
	firstEnds, starts, laterEnds := Positions{}, Positions{}, Positions{}
	for key, span := range spans {
		at, hasBegun := found.reached[key]
		if !hasBegun {
			firstEnds[key] = span.End
		} else if span.End != found.ends[key] {
			laterEnds[key] = span.End
		}
		if !hasBegun || at != span.Start {
			starts[key] = span.Start
		}
	}

	if err := lock.store(firstEnds); err != nil {
		return err
	}
	if err := l.writeStarts(lock.held, starts, patience); err != nil {
		return err
	}
	return lock.store(laterEnds)
}

func (l *Ledger) writeStarts(ctx context.Context, starts Positions, patience time.Duration) error {
	if len(starts) == 0 {
		return nil
	}
	member, err := l.join(ctx, l.Group, l.From, maps.Keys(starts), patience)
	if err != nil {
		return err
	}
	defer member.leave()
	return member.store(starts)
}
