package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"chsink/internal/admin"
	"chsink/internal/status"
	"chsink/source"
)

// controls is the pipeline as its HTTP routes see it. admin.Controller says what each method does.
type controls struct{ pipeline *Pipeline }

func (c controls) mapping(name string) (*mapping, error) {
	return c.pipeline.supervisor.current().mapping(name)
}

func (c controls) Status() status.Status { return c.pipeline.Status() }

func (c controls) Token() string { return c.pipeline.supervisor.current().token() }

func (c controls) Peers() []string { return c.pipeline.supervisor.current().config.HTTP.Peers }

func (c controls) ServesProfiles() bool { return c.pipeline.supervisor.current().config.HTTP.Pprof }

func (c controls) Tables(name string) (status.Tables, error) {
	current := c.pipeline.supervisor.current()
	m, err := current.mapping(name)
	if err != nil {
		return status.Tables{}, err
	}
	return status.ListTables(tablesOf(m, surveySources(current))), nil
}

func (c controls) DeadLetters(name string) ([]status.DeadLetter, error) {
	m, err := c.mapping(name)
	if err != nil {
		return nil, err
	}
	return m.history.recentLetters(), nil
}

func (c controls) Pause(ctx context.Context, name string) (admin.Paused, error) {
	m, err := c.mapping(name)
	if err != nil {
		return admin.Paused{}, err
	}
	wasPaused := m.pause.ByCommand.Swap(true)
	if !wasPaused {
		m.log.Warn("paused by a command")
	}

	all, _ := m.workers.list()
	failures := make([]error, len(all))
	var flushes sync.WaitGroup
	for i, worker := range all {
		flushes.Go(func() { failures[i] = worker.Flush(ctx, worker.Assignments()) })
	}
	flushes.Wait()

	for _, err := range failures {
		if err != nil {
			m.log.Warn("paused with messages that are not confirmed yet; it keeps trying to write them", "error", err)
			return admin.Paused{Unconfirmed: err.Error()}, nil
		}
	}
	return admin.Paused{}, nil
}

func (c controls) Unpause(name string) error {
	m, err := c.mapping(name)
	if err == nil {
		endPause(m)
	}
	return err
}

// endPause reports whether a command had paused the mapping.
func endPause(m *mapping) (wasPaused bool) {
	wasPaused = m.pause.ByCommand.Swap(false)
	if !wasPaused {
		return false
	}
	all, _ := m.workers.list()
	for _, worker := range all {
		worker.Wake()
	}
	m.log.Info("resumed by a command")
	return true
}

func (c controls) Resume(name string) (admin.Resumed, error) {
	m, err := c.mapping(name)
	if err != nil {
		return admin.Resumed{}, err
	}
	wasPaused := endPause(m)
	if m.pause.ByConfiguration {
		return admin.Resumed{}, errors.New("the configuration says paused: true; remove that, and the mapping goes on")
	}
	if wasPaused {
		return admin.Resumed{}, nil
	}

	var halt error
	wasHeld := false
	all, _ := m.workers.list()
	for _, worker := range all {
		wasHeld = wasHeld || worker.IsHeld()
		if err := worker.Resume(); err != nil {
			halt = err
		}
	}
	if wasHeld && halt == nil {
		m.log.Info("resumed by a command")
	}
	return admin.Resumed{NotPaused: !wasHeld}, halt
}

// seekScope is what a seek is about on this instance.
type seekScope struct {
	mapping     *mapping
	seeker      source.Seeker
	assignments []*source.Assignment
}

func (c controls) scopeOf(s admin.Seek) (seekScope, error) {
	m, err := c.mapping(s.Mapping)
	if err != nil {
		return seekScope{}, err
	}
	seeker, ok := m.group.source.(source.Seeker)
	if !ok {
		return seekScope{}, fmt.Errorf("a source of type %s cannot seek", m.group.config.Type)
	}

	scope := seekScope{mapping: m, seeker: seeker}
	all, _ := m.workers.list()
	for _, worker := range all {
		for _, a := range worker.Assignments() {
			if s.CoversTopic(a.Partition.Topic) && s.CoversPartition(a.Partition.Name) {
				scope.assignments = append(scope.assignments, a)
			}
		}
	}
	return scope, nil
}

func (c controls) Membership(ctx context.Context, s admin.Seek) (admin.Membership, error) {
	scope, err := c.scopeOf(s)
	if err != nil {
		return admin.Membership{}, err
	}
	self, members, err := scope.seeker.Members(ctx)
	if err != nil {
		return admin.Membership{}, err
	}
	total, err := countPartitions(ctx, scope.mapping, s)
	return admin.Membership{Self: self, Members: members, Held: len(scope.assignments), Total: total}, err
}

// countPartitions counts those that a seek is about, on all instances.
func countPartitions(ctx context.Context, m *mapping, s admin.Seek) (int, error) {
	var total atomic.Int64
	var counts errgroup.Group
	counts.SetLimit(mostParallelChecks)
	for topic, r := range m.group.receiver.readersByTopic() {
		if r.mapping != m || !s.CoversTopic(topic) {
			continue
		}
		if s.Partition != "" {
			total.Add(1)
			continue
		}
		counts.Go(func() error {
			count, err := m.group.source.Check(ctx, topic)
			total.Add(int64(count))
			return err
		})
	}
	err := counts.Wait()
	return int(total.Load()), err
}

func (c controls) Seek(ctx context.Context, s admin.Seek) ([]status.Partition, error) {
	to, err := s.Target()
	if err != nil {
		return nil, err
	}
	scope, err := c.scopeOf(s)
	if err != nil || len(scope.assignments) == 0 {
		return nil, err
	}
	if !scope.mapping.pause.Active() {
		return nil, errors.New("pause the mapping first, on every instance")
	}

	positions, err := scope.seeker.Seek(ctx, scope.assignments, to)
	if err != nil {
		return nil, err
	}
	var moved []status.Partition
	for i, a := range scope.assignments {
		moved = append(moved, status.Partition{Topic: a.Partition.Topic, Partition: a.Partition.Name, Confirmed: int64(positions[i])})
	}
	scope.mapping.log.Warn("moved by a command", "to", s.To, "partitions", len(moved))
	return moved, nil
}
