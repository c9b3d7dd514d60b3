package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"chsink/internal/flow"
	"chsink/internal/status"
)

const (
	sampleEvery = flow.SampleEvery
	// These count samples between two lines of progress: for a busy mapping, and for an idle one.
	logBusyEvery, logIdleEvery = 10, 60
	// mostLogged is how many mappings get a line each.
	mostLogged = 10
)

// monitor samples every mapping and logs its progress, until ctx ends.
func monitor(ctx context.Context, current func() *setup, log *slog.Logger) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	var coverage coverageLog
	for samples := 1; ; samples++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}

		s := current()
		sources := surveySources(s)
		sample(s.mappings, sources)
		if samples%logBusyEvery == 0 {
			logProgress(log, s.mappings, sources, samples%logIdleEvery == 0)
			coverage.look(s.mappings)
		}
	}
}

// sample gives the workers and the histories what they tell a stall and a trend from.
func sample(mappings []*mapping, sources survey) {
	// The partitions of a group take turns, whichever mappings they belong to.
	longestServed := map[*group]time.Duration{}
	for _, m := range mappings {
		all, _ := m.workers.list()
		var lag int64
		for _, worker := range all {
			longestServed[m.group] = max(longestServed[m.group], worker.Sample(sources.lags[worker]))
			lag += flow.Lag(sources.lags[worker])
		}

		gap, messages := sources.gapOf(m), m.workers.counts().Messages
		m.history.gaps.sample(gapSample{gap: gap, messages: messages, lag: lag, paused: m.pause.Active(), patience: flow.Patience(m.config.Batch.Interval)})
		m.history.sample(messages, lag, gap != nil)
		m.history.refusals.sample(all)
	}

	for _, m := range mappings {
		all, _ := m.workers.list()
		for _, worker := range all {
			worker.Excuse(longestServed[m.group])
		}
	}
}

// logProgress writes a line for each mapping, or one for all if there are many.
func logProgress(log *slog.Logger, mappings []*mapping, sources survey, evenIfIdle bool) {
	lines := make([]status.Mapping, len(mappings))
	for i, m := range mappings {
		lines[i] = statusOf(m, sources)
	}
	if len(lines) > mostLogged {
		all := status.Mapping{Name: fmt.Sprintf("all %d", len(lines))}
		for _, line := range lines {
			all.Add(line)
		}
		lines = []status.Mapping{all}
	}

	for _, m := range lines {
		isIdle := m.MessagesPerSecond == 0 && m.LagMessages == 0 && !m.LagUnknown
		if isIdle && !evenIfIdle {
			continue
		}

		// Unknown lag has a key of its own, so that the others are numbers in every line.
		lag := slog.Group("", "lag_messages", m.LagMessages, "lag_seconds", m.LagSeconds)
		if m.LagUnknown {
			lag = slog.String("lag", status.DescribeLag(m.LagMessages, true))
		}
		log.Info("progress", "mapping", m.Name, "state", m.State, "messages_per_second", roundRate(m.MessagesPerSecond),
			lag, "rows", m.Rows, "dead_letters", m.DeadLetters)
	}
}
