package status

import (
	"cmp"
	"slices"
)

// MostTroubled is the most entries of a mapping's Troubled.
const MostTroubled = 20

// TroubledTable is one table of a mapping with table_from_topic that is waiting, stalled or paused.
type TroubledTable struct {
	Table  string `json:"table"`
	State  State  `json:"state"`
	Cause  Cause  `json:"cause"`
	Reason string `json:"reason"`
	// Quotes says that the reason may have part of a message in it.
	Quotes bool `json:"-"`
	// LagMessages is a lower bound while the mapping's lag is unknown.
	LagMessages int64 `json:"lag_messages"`
}

// SetTroubled counts the tables, and keeps the first of them: the worst state first, and then by name.
func (m *Mapping) SetTroubled(tables []TroubledTable) {
	states := States()
	slices.SortFunc(tables, func(a, b TroubledTable) int {
		return cmp.Or(slices.Index(states, b.State)-slices.Index(states, a.State), cmp.Compare(a.Table, b.Table))
	})
	m.TroubledCount = len(tables)
	m.Troubled = tables[:min(len(tables), MostTroubled)]
}
