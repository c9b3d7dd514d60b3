package audit

import (
	"maps"
	"slices"
)

// difference is how the rows that a table has of a message differ from those that are due.
type difference struct {
	// lacks says that rows are absent, and lacking which. That is empty if it cannot be told.
	lacks   bool
	lacking selection
	repeats bool
	// isForeign says that there are rows which the message does not give today.
	isForeign bool
	// isMisplaced says that the number of rows is right, and their shards are not.
	isMisplaced bool
	// isUnnumbered says that several rows all have the index 0, where others are due.
	isUnnumbered bool
}

// selection picks rows of one message in one table.
type selection struct {
	isAll bool
	// labels are sorted.
	labels []uint32
}

func (s selection) isEmpty() bool { return !s.isAll && len(s.labels) == 0 }

func (s selection) has(label uint32) bool {
	_, isListed := slices.BinarySearch(s.labels, label)
	return s.isAll || isListed
}

// compare takes the runs of one message. Their labels are indexes, or else shards.
func compare(due, stored []run, areIndexes bool) difference {
	switch {
	case slices.Equal(due, stored):
		return difference{}
	case len(stored) == 0:
		return difference{lacks: true, lacking: selection{isAll: true}}
	case len(due) == 0:
		return difference{isForeign: true}
	}

	want, have := rowsByLabel(due), rowsByLabel(stored)
	d := compareLabels(want, have)
	if areIndexes {
		d.isUnnumbered = len(have) == 1 && have[0] > 1 && len(want) > 1
		if d.isUnnumbered {
			d.lacking = selection{}
		}
		return d
	}

	// Shards may have been added or weighted otherwise since, so only the sum of the rows is sure.
	wanted, had := countRows(due), countRows(stored)
	switch {
	case had > wanted:
		return difference{repeats: true}
	case had == wanted:
		return difference{isMisplaced: wanted > 1 && !maps.Equal(want, have)}
	case d.repeats || d.isForeign:
		return difference{lacks: true}
	}
	return d
}

func compareLabels(want, have map[uint32]int64) (d difference) {
	lacksSomeOfLabel := false
	for label, wanted := range want {
		had := have[label]
		d.lacks = d.lacks || had < wanted
		d.repeats = d.repeats || had > wanted
		lacksSomeOfLabel = lacksSomeOfLabel || 0 < had && had < wanted
		if had == 0 {
			d.lacking.labels = append(d.lacking.labels, label)
		}
	}
	for label := range have {
		d.isForeign = d.isForeign || want[label] == 0
	}

	slices.Sort(d.lacking.labels)
	if lacksSomeOfLabel {
		d.lacking = selection{}
	}
	return d
}

func rowsByLabel(runs []run) map[uint32]int64 {
	rows := map[uint32]int64{}
	for _, r := range runs {
		for i := range r.labels {
			rows[r.label+i] += int64(r.rows)
		}
	}
	return rows
}
