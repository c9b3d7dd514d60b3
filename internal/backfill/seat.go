package backfill

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"chsink/source"
)

// lookEvery is how often a wait looks at what it is waiting for.
const lookEvery = 100 * time.Millisecond

var errRival = errors.New("another backfill with the same arguments is starting")

// pause waits for the next look, or returns why ctx has ended.
func pause(ctx context.Context) error {
	select {
	case <-time.After(lookEvery):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// seat is a member of a group that reads nothing. It joins only to set the group's positions.
//
// It is its source's Receiver. One goroutine calls its other methods, and no lock is taken under mu.
type seat struct {
	source  Source
	group   string
	topics  []string
	waiting func(reason string)

	// held ends with leave, with the source's Run, or when a partition is taken away once all were there.
	held    context.Context
	lose    context.CancelCauseFunc
	running sync.WaitGroup

	mu          sync.Mutex
	assignments map[Key]*source.Assignment
	hasAll      bool
	problems    map[string]error
}

// join returns a seat that holds all of the partitions, or errRival if another member keeps some.
func (l *Ledger) join(ctx context.Context, group string, start source.Start, partitions iter.Seq[Key], patience time.Duration) (*seat, error) {
	in, err := l.Open(group, start)
	if err != nil {
		return nil, err
	}
	s := &seat{source: in, group: group, topics: l.Topics, waiting: l.Waiting, assignments: map[Key]*source.Assignment{}, problems: map[string]error{}}
	s.held, s.lose = context.WithCancelCause(ctx)
	s.running.Go(func() { s.lose(in.Run(s.held, s)) })

	if err := s.await(slices.SortedFunc(partitions, Key.compare), patience); err != nil {
		s.leave()
		return nil, err
	}
	return s, nil
}

func (s *seat) leave() {
	s.lose(nil)
	s.running.Wait()
	s.source.Close()
}

// explain replaces an error by the reason for which the seat was lost, if it was.
func (s *seat) explain(err error) error {
	if err != nil && s.held.Err() != nil {
		return context.Cause(s.held)
	}
	return err
}

// await gives up when the source has been waiting for nothing for too long. Of two members that
// share the partitions, the one that has the first is more patient, and so gets the others.
func (s *seat) await(partitions []Key, patience time.Duration) error {
	const morePatient = 4
	settled := time.Now()
	for {
		hasFirst, hasAll := s.holds(partitions)
		if hasAll {
			return nil
		}

		reason := s.obstacle()
		if reason != "" {
			settled = time.Now()
		}
		if waited := time.Since(settled); waited > morePatient*patience || waited > patience && !hasFirst {
			return errRival
		}

		s.waiting(reason)
		if err := pause(s.held); err != nil {
			return err
		}
	}
}

func (s *seat) holds(partitions []Key) (hasFirst, hasAll bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasAll = !slices.ContainsFunc(partitions, func(key Key) bool { return s.assignments[key] == nil })
	return s.assignments[partitions[0]] != nil, s.hasAll
}

// obstacle is what the source is waiting for, or empty.
func (s *seat) obstacle() string {
	reasons := map[string]string{}
	if joiner, ok := s.source.(source.Joiner); ok {
		maps.Copy(reasons, joiner.Pending())
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.problems) > 0 {
		return s.problems[slices.Min(slices.Collect(maps.Keys(s.problems)))].Error()
	}
	if len(reasons) > 0 {
		return reasons[slices.Min(slices.Collect(maps.Keys(reasons)))]
	}
	return ""
}

// store moves the group, and returns when the broker gives the positions back. It leaves a
// partition with an open batch where it is, as only its intent keeps that batch from being stored twice.
func (s *seat) store(positions Positions) error {
	var marks []source.Mark
	s.mu.Lock()
	for key, position := range positions {
		if a := s.assignments[key]; a != nil && a.Intent == "" {
			marks = append(marks, source.Mark{Assignment: a, Position: position})
		}
	}
	s.mu.Unlock()

	for len(marks) > 0 {
		err := s.confirm(marks)
		if err == nil {
			break
		}
		s.waiting(err.Error())
		if err := pause(s.held); err != nil {
			return err
		}
	}
	return context.Cause(s.held)
}

// confirm reads the positions back, as a source may store some later than Confirm returns.
func (s *seat) confirm(marks []source.Mark) error {
	if err := s.source.Confirm(s.held, marks); err != nil {
		return err
	}
	stored, err := Confirmed(s.held, s.source, s.topics)
	if err != nil {
		return err
	}

	for _, mark := range marks {
		key := keyOf(mark.Assignment.Partition)
		if position, found := stored[key]; !found || position != mark.Position {
			return fmt.Errorf("group %s does not have its position in partition %s of %s yet", s.group, key.Partition, key.Topic)
		}
	}
	return nil
}

func (s *seat) Assigned(a *source.Assignment) source.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.assignments[keyOf(a.Partition)] = a
	return a.Start
}

func (s *seat) Revoked(assignments []*source.Assignment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range assignments {
		delete(s.assignments, keyOf(a.Partition))
	}
	if s.hasAll && len(assignments) > 0 {
		s.lose(errRival)
	}
}

func (s *seat) Report(topic string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.problems, topic)
	} else {
		s.problems[topic] = err
	}
}

// Lost agrees only to a first position for a partition that has none. Anything else is the load's to find.
func (*seat) Lost(_ *source.Assignment, from, _ source.Position) bool { return from == source.Gone }

func (*seat) Room(string) (bool, <-chan struct{}) { return false, nil }

func (*seat) Deliver(c *source.Chunk) { c.Release() }

func (*seat) Flush(context.Context, []*source.Assignment) {}
