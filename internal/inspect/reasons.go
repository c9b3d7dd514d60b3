package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"chsink/internal/decode"
)

// mostKinds bounds the groups of a Summary.
const mostKinds = 100

// Summary counts dead letters by their kinds.
type Summary struct {
	// Groups has the largest first.
	Groups []ReasonGroup
	// Total counts all letters, and Others those that are in no group, as there were too many kinds.
	Total, Others int
}

// ReasonGroup is the dead letters of one mapping and kind. Selection.Kind picks them.
type ReasonGroup struct {
	Mapping, Kind string
	Count         int
	// First and Last are when they failed.
	First, Last time.Time
}

// SummarizeDeadLetters groups all the selected dead letters, whatever the selection's limit.
func SummarizeDeadLetters(ctx context.Context, mappings []*Mapping, s Selection) (Summary, error) {
	var summary Summary
	s.Limit = 0
	err := EachDeadLetter(ctx, mappings, s, func(_ *Mapping, l *decode.Letter) error {
		summary.add(l)
		return nil
	})
	slices.SortStableFunc(summary.Groups, func(a, b ReasonGroup) int { return cmp.Compare(b.Count, a.Count) })
	return summary, err
}

func (s *Summary) add(l *decode.Letter) {
	s.Total++
	kind := KindOf(l)
	at := slices.IndexFunc(s.Groups, func(g ReasonGroup) bool { return g.Mapping == l.Mapping && g.Kind == kind })
	switch {
	case at >= 0:
		group := &s.Groups[at]
		group.Count++
		if l.Time.Before(group.First) {
			group.First = l.Time
		}
		if l.Time.After(group.Last) {
			group.Last = l.Time
		}
	case len(s.Groups) < mostKinds:
		s.Groups = append(s.Groups, ReasonGroup{Mapping: l.Mapping, Kind: kind, Count: 1, First: l.Time, Last: l.Time})
	default:
		s.Others++
	}
}
