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
const maxTrials, maxWidenings = 24, 16

var errTooManyWidenings = fmt.Errorf("one message widens at most %d columns, and this needs more", maxWidenings)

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
	owner *Decoder
	// trials has a decoder for each list of widenings that has been tried.
	trials map[string]*Decoder
	// last is what was found last, and is likely to suit the next message too.
	last []Widening
}

// conflict is a column that has refused a value.
type conflict struct {
	target int
	column string
}

// conflictOf is the zero conflict for any other error.
func (d *Decoder) conflictOf(err error) conflict {
	if failure, ok := errors.AsType[*decode.Error](err); ok && failure.Column != "" && !errors.Is(err, decode.ErrNoValue) {
		return conflict{d.dispatcher.failed, failure.Column}
	}
	return conflict{}
}

// find returns the widenings that a message needs, or nil if none would do. Its error adds to the message's reason.
func (w *widener) find(m *source.Message, first conflict) ([]Widening, error) {
	if first == (conflict{}) {
		return nil, nil
	}
	if w.last != nil && w.try(m, w.last).passes {
		return w.last, nil
	}

	found, refusal := w.widest(m, first)
	if found == nil {
		return nil, refusal
	}
	for i, widest := range found {
		for _, narrower := range w.candidates(conflict{widest.Target, widest.Old.Name})[:widest.rank] {
			found[i] = narrower
			if w.try(m, found).passes {
				break
			}
			found[i] = widest
		}
	}
	w.last = found
	return found, nil
}

// widest gives each column that refuses the message its widest type. That tells in few trials whether any would do.
func (w *widener) widest(m *source.Message, next conflict) (found []Widening, refusal error) {
	for next != (conflict{}) {
		if len(found) == maxWidenings {
			return nil, errTooManyWidenings
		}
		if refusal := w.plans.barred[next.column]; refusal != nil {
			return nil, refusal
		}
		candidates := w.candidates(next)
		if len(candidates) == 0 {
			break
		}

		found = append(found, candidates[len(candidates)-1])
		outcome := w.try(m, found)
		if outcome.passes {
			return found, nil
		}
		if outcome.conflict == next {
			break
		}
		next = outcome.conflict
	}
	return nil, nil
}

// candidates lists a column's widenings, the narrowest first.
func (w *widener) candidates(c conflict) (all []Widening) {
	plan := w.plans.Tables[c.target]
	old := plan.Table.Column(c.column)
	for rank, typ := range plan.WiderTypes(c.column) {
		wider := old
		wider.Type = typ
		all = append(all, Widening{Target: c.target, Old: old, Wider: wider, rank: rank})
	}
	return all
}

// trialOutcome is whether a message passes, and otherwise any column that refuses it.
type trialOutcome struct {
	passes   bool
	conflict conflict
	// refusal is the sort of the conflict, as sortOfRefusal gives it.
	refusal error
}

func (w *widener) try(m *source.Message, widenings []Widening) trialOutcome {
	trial, err := w.trialOf(widenings)
	if err != nil {
		return trialOutcome{}
	}

	if stream := w.owner.dispatcher.stream; stream != nil {
		trial.dispatcher.stream.carried.answers = stream.carried.answers
	}
	err = trial.readSafely(m)
	outcome := trialOutcome{passes: err == nil, conflict: trial.conflictOf(err), refusal: sortOfRefusal(err)}
	for _, row := range trial.tables {
		row.Rollback()
	}
	trial.freeze(&Content{})
	return outcome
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
		// Nobody has said that a number is a time, if the column was a date.
		wider := widening.Wider
		wider.Inferred = wider.Inferred || !strings.Contains(widening.Old.Type, "DateTime") && strings.Contains(wider.Type, "DateTime")
		tables[widening.Target] = tables[widening.Target].With(wider)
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
