package pipeline

import (
	"log/slog"
	"slices"

	"chsink/internal/status"
)

// coverageOf sums what a mapping's workers know of unfilled columns and unknown fields.
func coverageOf(m *mapping) status.Mapping {
	var sum status.Mapping
	all, _ := m.workers.list()
	for _, worker := range all {
		sum.Add(worker.Coverage())
	}

	// The keys of a message may be data too, and a column's cause names those that it may have been meant to take.
	if m.config.KeepsPositions() {
		sum.FrequentUnknown = nil
		for i := range sum.Unfilled {
			sum.Unfilled[i].Cause = "no message has had a value for it; sink check names the likely cause"
		}
	}
	return sum
}

// coverageLog tells each unfilled column and each frequent unknown field once. It belongs to the monitor's goroutine.
type coverageLog struct {
	told map[*mapping]*toldCoverage
}

type toldCoverage struct {
	// columns are those that were unfilled at the last look.
	columns []status.UnfilledColumn
	fields  []string
}

func (l *coverageLog) look(mappings []*mapping) {
	before := l.told
	l.told = map[*mapping]*toldCoverage{}
	for _, m := range mappings {
		told := before[m]
		if told == nil {
			told = &toldCoverage{}
		}
		l.told[m] = told
		told.tell(m.log, coverageOf(m))
	}
}

func (t *toldCoverage) tell(log *slog.Logger, now status.Mapping) {
	for _, c := range now.Unfilled {
		if !slices.ContainsFunc(t.columns, c.IsSame) {
			log.Warn("no message has filled a column", "to", c.Table, "column", c.Column, "rows", c.Rows, "cause", c.Cause)
		}
	}
	t.columns = now.Unfilled

	// Keys that are data would bring new names for ever.
	const mostTold = 5 * status.MostUnknown
	var news []string
	for _, f := range now.FrequentUnknown {
		if len(t.fields) < mostTold && !slices.Contains(t.fields, f.Name) {
			t.fields = append(t.fields, f.Name)
			news = append(news, f.Name)
		}
	}
	if len(news) > 0 {
		log.Info("messages have fields that no column takes", "fields", news)
	}
}
