package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"chsink/internal/backfill"
	"chsink/internal/config"
	"chsink/internal/flow"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/source"
	"chsink/writer"
)

// looksPerSample is how often a backfill looks at its progress between two samples.
const looksPerSample = 5

// rangeLoad is a backfill's pipeline while it runs. It takes the place of the monitor, whose lag
// would reach past the range, and belongs to that goroutine.
type rangeLoad struct {
	setup    *setup
	mapping  *mapping
	bounds   *backfill.Bounds
	progress *backfill.Progress
	total    int64
	report   func(done, total int64, waitingFor string)
}

// loadRange runs a backfill's pipeline until the range is confirmed, or cannot be.
func loadRange(ctx context.Context, p *Pipeline, spans backfill.Spans, report func(done, total int64, waitingFor string)) (Counts, error) {
	current := p.supervisor.current()
	m := current.mappings[0]
	load := &rangeLoad{
		setup: current, mapping: m, bounds: backfill.NewBounds(m.group.receiver, spans),
		progress: backfill.NewProgress(spans), total: spans.Offsets(), report: report,
	}
	m.group.front = load.bounds
	if p.shared.options.OwnsProcess {
		limitHeap(int(current.config.MemoryLimit))
	}

	reading, stop := context.WithCancel(ctx)
	defer stop()
	var outcome error
	err := p.work(reading, nil, func(writing context.Context) {
		outcome = load.watch(writing)
		stop()
	})
	return m.workers.counts(), cmp.Or(err, outcome)
}

// watch returns nil once the broker has the range's ends as the group's positions.
func (l *rangeLoad) watch(ctx context.Context) error {
	ticker := time.NewTicker(sampleEvery / looksPerSample)
	defer ticker.Stop()
	for looks := 1; ; looks++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return errInterrupted
		}

		sources := l.survey()
		if looks%looksPerSample == 0 {
			sample(l.setup.mappings, sources)
		}
		if err := l.fault(); err != nil {
			return err
		}

		isFinished, err := l.finish(ctx, sources)
		l.report(l.progress.Done(), l.total, l.waitingFor(sources, err))
		if isFinished {
			return l.doubtOthers(ctx)
		}
	}
}

// doubtOthers fails if another process may have confirmed offsets that it has lost or dropped, which only that one has counted.
func (l *rangeLoad) doubtOthers(ctx context.Context) error {
	const doubt = "another process with the same arguments has confirmed a part of the range, and only its result shows "
	others := l.bounds.Untaken()
	if len(others) > 0 && l.mapping.config.Delivery == config.BestEffort {
		return errors.New(doubt + "whether best_effort has dropped any of that")
	}

	oldest, err := backfill.Locate(ctx, l.mapping.locator(), others.Topics(), source.Start{})
	if err != nil {
		return fmt.Errorf(doubt+"whether it has lost any of that: %w", err)
	}
	for key, span := range others {
		if oldest[key] > span.Start {
			return errors.New(doubt + "whether it has loaded the offsets that the broker has deleted meanwhile")
		}
	}
	return nil
}

// survey has only the lag that lies within the range.
func (l *rangeLoad) survey() survey {
	sources := surveySources(l.setup)
	for worker, lags := range sources.lags {
		sources.lags[worker] = l.progress.Note(lags)
	}
	return sources
}

// fault returns what the daemon would wait for a person to mend.
func (l *rangeLoad) fault() error {
	if err := l.bounds.Err(); err != nil {
		return fmt.Errorf("%w; see with sink audit what the table has, and load the rest under another --run", err)
	}

	all, _ := l.mapping.workers.list()
	for _, worker := range all {
		failure := worker.Failure()
		switch {
		case failure == nil:
		case failure.Paused:
			return fmt.Errorf("mapping %s has paused: %w\nsink resume and sink seek do not reach a backfill; mend the cause, and run the same command again",
				l.mapping.config.Name, failure)
		case doesNotFit(l.mapping, failure):
			return fmt.Errorf("mapping %s: %w", l.mapping.config.Name, failure)
		}
	}
	return nil
}

// doesNotFit also holds for a missing table, which the daemon waits for. Here it is likely a mistake in --table.
func doesNotFit(m *mapping, failure *problem.Problem) bool {
	return failure.Misfit || writer.IsMissing(failure) && failure.Cause == status.CauseSchema && !m.config.Schema.Create
}

// checkTable finds such a misfit before the range is fixed, unless there is a table for each topic.
func checkTable(ctx context.Context, m *mapping) error {
	worker := m.workers.only()
	if worker == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, preflightLimit)
	defer cancel()

	if err := worker.Prepare(ctx); err != nil && doesNotFit(m, problem.Of(err)) {
		return fmt.Errorf("mapping %s: %w", m.config.Name, err)
	}
	return nil
}

// finish has the last batches written once nothing more can join them, and then asks the broker,
// as another process with the same arguments may have some of the partitions.
func (l *rangeLoad) finish(ctx context.Context, sources survey) (isFinished bool, err error) {
	if !l.bounds.IsRead() {
		return false, nil
	}

	var unconfirmed int64
	all, _ := l.mapping.workers.list()
	for _, worker := range all {
		worker.Seal()
		unconfirmed += flow.Lag(sources.lags[worker])
	}
	if unconfirmed > 0 {
		return false, nil
	}
	return l.progress.Verify(ctx, l.mapping.locator())
}

// waitingFor takes the error of finish.
func (l *rangeLoad) waitingFor(sources survey, unverified error) string {
	if current := statusOf(l.mapping, sources); current.State != status.Running {
		return current.Reason
	}
	if unverified != nil {
		return unverified.Error()
	}
	return ""
}
