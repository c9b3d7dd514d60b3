package status

import (
	"cmp"
	"fmt"
	"slices"
)

// The most entries of a mapping's Unfilled and FrequentUnknown.
const (
	MostUnfilled = 20
	MostUnknown  = 10
)

// UnfilledColumn is one that has had no value in any of so many rows.
type UnfilledColumn struct {
	Table  string `json:"table"`
	Column string `json:"column"`
	Rows   int64  `json:"rows"`
	Cause  string `json:"cause"`
}

// IsSame reports whether both are one column.
func (c UnfilledColumn) IsSame(other UnfilledColumn) bool {
	return c.Table == other.Table && c.Column == other.Column
}

// String is a sentence for people.
func (c UnfilledColumn) String() string {
	if c.Rows == 0 {
		return fmt.Sprintf("column %s of %s gets no row: %s", c.Column, c.Table, c.Cause)
	}
	return fmt.Sprintf("column %s of %s is empty in all %d row(s): %s", c.Column, c.Table, c.Rows, c.Cause)
}

// UnknownField is one that no column takes. Sampled is about how often it was in a sample of the messages.
type UnknownField struct {
	Name    string `json:"name"`
	Sampled int64  `json:"sampled"`
}

// addCoverage adds the unfilled columns and unknown fields of another.
func (m *Mapping) addCoverage(other Mapping) {
	m.UnfilledCount += other.UnfilledCount
	for _, c := range other.Unfilled {
		isListed := slices.ContainsFunc(m.Unfilled, c.IsSame)
		if !isListed && len(m.Unfilled) < MostUnfilled {
			m.Unfilled = append(slices.Clip(m.Unfilled), c)
		}
	}

	if len(other.FrequentUnknown) == 0 {
		return
	}
	fields := slices.Clone(m.FrequentUnknown)
	for _, f := range other.FrequentUnknown {
		if at := slices.IndexFunc(fields, func(own UnknownField) bool { return own.Name == f.Name }); at >= 0 {
			fields[at].Sampled += f.Sampled
		} else {
			fields = append(fields, f)
		}
	}
	slices.SortStableFunc(fields, func(a, b UnknownField) int { return cmp.Compare(b.Sampled, a.Sampled) })
	m.FrequentUnknown = fields[:min(len(fields), MostUnknown)]
}
