package status

import (
	"cmp"
	"slices"
)

const (
	// MostTroubled is the most entries of a mapping's Troubled.
	MostTroubled = 20
	// MostTables is the most entries of a Tables.
	MostTables = 10_000
	// MostNames is the most entries of a mapping's MatchedTopics and TableNames.
	MostNames = 1000
)

// Table is one table of a mapping with table_from_topic.
type Table struct {
	Table  string `json:"table"`
	State  State  `json:"state"`
	Cause  Cause  `json:"cause,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Quotes says that the reason may have part of a message in it.
	Quotes bool `json:"-"`
	// Refusing says that its latest messages have all become dead letters.
	Refusing    bool  `json:"refusing,omitempty"`
	Messages    int64 `json:"messages"`
	Rows        int64 `json:"rows"`
	DeadLetters int64 `json:"dead_letters"`
	LagMessages int64 `json:"lag_messages"`
	// LagUnknown says that LagMessages is a lower bound.
	LagUnknown bool `json:"lag_unknown,omitempty"`
}

// concern ranks tables by how much they need someone's attention. A pause on purpose needs none.
func (t Table) concern() int {
	switch {
	case t.State == Paused && t.Cause != CauseOperator:
		return 5
	case t.State == Stalled:
		return 4
	case t.State == Waiting:
		return 3
	case t.Refusing:
		return 2
	case t.State == Starting:
		return 1
	}
	return 0
}

// Add adds the figures that another instance has for the table, and takes its state if that is of more concern.
func (t *Table) Add(other Table) {
	if other.concern() > t.concern() {
		t.State = other.State
		t.Cause = other.Cause
		t.Reason = other.Reason
		t.Quotes = other.Quotes
	}

	t.Messages += other.Messages
	t.Rows += other.Rows
	t.DeadLetters += other.DeadLetters
	t.LagMessages += other.LagMessages
	t.LagUnknown = t.LagUnknown || other.LagUnknown
	t.Refusing = t.Refusing || other.Refusing
}

// Tables is the answer of /api/tables.
type Tables struct {
	// Count is the number of tables, also of those that are not listed.
	Count int `json:"count"`
	// Tables has those in trouble first, and is then in the order of their names.
	Tables []Table `json:"tables"`
}

// ListTables sorts the tables, and keeps up to MostTables of them.
func ListTables(tables []Table) Tables {
	sorted := append([]Table{}, tables...)
	slices.SortFunc(sorted, func(a, b Table) int { return cmp.Or(b.concern()-a.concern(), cmp.Compare(a.Table, b.Table)) })
	return Tables{Count: len(sorted), Tables: sorted[:min(len(sorted), MostTables)]}
}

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
