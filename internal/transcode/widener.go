package transcode

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
)

// maxTrials bounds the decoders that a widener keeps, and maxWidenings the columns that one message can widen.
const maxTrials, maxWidenings = 16, 16

// Widening is a column that needs a wider type.
type Widening struct {
	// Target is the table's index among the targets.
	Target     int
	Old, Wider table.Column
	// rank is the wider type's place among those that the old one has.
	rank int
}

// widener finds the types under which a refused message would be taken. It simply decodes the
// message for tables that have them, so it needs no rules of its own. It belongs to one Decoder.
type widener struct {
	plans *Plans
	// trials has a decoder for each list of widenings that has been tried.
	trials map[string]*Decoder
}

// conflict is a column that has refused a value.
type conflict struct {
	target int
	column string
}

// conflictOf is the zero conflict for any other error.
func (d *Decoder) conflictOf(err error) conflict {
	if failure, ok := errors.AsType[*decode.Error](err); ok && failure.Column != "" {
		return conflict{d.dispatcher.failed, failure.Column}
	}
	return conflict{}
}

// find returns the widenings that a message needs, or nil if none would do. Its error adds to the message's reason.
func (w *widener) find(m *source.Message, first conflict) ([]Widening, error) {
	var found []Widening
	for next := first; next != (conflict{}) && len(found) < maxWidenings; {
		if refusal := w.plans.barred[next.column]; refusal != nil {
			return nil, refusal
		}

		widening, err := w.widenOne(m, found, &next)
		if widening == nil {
			return nil, nil
		}
		found = append(found, *widening)
		if err == nil {
			return found, nil
		}
	}
	return nil, nil
}

// widenOne finds the narrowest type that ends a conflict. It returns what still refuses the message, and moves on to that conflict.
func (w *widener) widenOne(m *source.Message, earlier []Widening, c *conflict) (*Widening, error) {
	plan := w.plans.Tables[c.target]
	old := plan.Table.Column(c.column)
	for rank, typ := range plan.WiderTypes(c.column) {
		wider := old
		wider.Type = typ
		wider.Inferred = true // for the trial at least, so that the value is taken whole
		widening := Widening{Target: c.target, Old: old, Wider: wider, rank: rank}

		trial, err := w.trialOf(append(slices.Clip(earlier), widening))
		if err != nil {
			continue
		}
		err = trial.readSafely(m)
		next := trial.conflictOf(err)
		for _, row := range trial.tables {
			row.Rollback()
		}
		trial.freeze(&Content{})
		if next != *c {
			*c = next
			widening.Wider.Inferred = old.Inferred || !old.HasComment
			return &widening, err
		}
	}
	return nil, nil
}

// trialOf returns a decoder for tables that have been widened so.
func (w *widener) trialOf(widenings []Widening) (*Decoder, error) {
	var key strings.Builder
	for _, widening := range widenings {
		fmt.Fprintln(&key, widening.Target, widening.Wider.SQL())
	}
	if known := w.trials[key.String()]; known != nil {
		return known, nil
	}

	var tables []*table.Table
	for _, plan := range w.plans.Tables {
		tables = append(tables, plan.Table)
	}
	for _, widening := range widenings {
		tables[widening.Target] = tables[widening.Target].With(widening.Wider)
	}

	quiet := *w.plans.transcoder
	quiet.coverage = &Coverage{}
	quiet.options.Log = slog.New(slog.DiscardHandler)
	plans, err := quiet.Compile(tables, []int{1})
	if err != nil {
		return nil, err
	}

	if w.trials == nil || len(w.trials) >= maxTrials {
		w.trials = map[string]*Decoder{}
	}
	trial, err := plans.NewDecoder()
	if err == nil {
		w.trials[key.String()] = trial
	}
	return trial, err
}

// addWidenings keeps the widest type for each column.
func addWidenings(all []Widening, more ...Widening) []Widening {
	for _, w := range more {
		at := slices.IndexFunc(all, func(other Widening) bool { return other.Target == w.Target && other.Old.Name == w.Old.Name })
		if at < 0 {
			all = append(all, w)
		} else if w.rank > all[at].rank {
			all[at] = w
		}
	}
	return all
}

// Widenings lists the columns that have refused values in contents which were decoded by these plans.
func (p *Plans) Widenings(contents []Content) (all []Widening) {
	for i := range contents {
		all = addWidenings(all, contents[i].widenings...)
	}
	return all
}
