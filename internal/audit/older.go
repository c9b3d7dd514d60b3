package audit

import (
	"context"
	"slices"
	"time"

	"chsink/source"
)

// This file is about rows that were written before a position column had its key. Such a row has the
// column's default, so its message seems to be absent, and a repair would repeat it.
//
// Nothing in a table shows where those messages end. A replay, a backfill, a repair, a seek or an
// instance that was reloaded first gives early messages rows with positions. So only the operator can
// say from where on all rows have them.

// olderRows says why some rows may be from a partition without saying so, or is empty.
func (t *target) olderRows(p *source.Partition) string {
	switch {
	case t.unnamed > 0:
		return whyUnnamed
	case t.hasHeapAtZero(p.Topic):
		return whyHeapAtZero
	case t.NumbersPartitions && p.Name != "0" && t.hasSpareRowsInPartitionZero(p.Topic):
		return whyPartitionZero
	}
	return ""
}

// hasHeapAtZero reports whether offset 0 has more rows than even a repeated message would.
func (t *target) hasHeapAtZero(topic string) bool {
	return t.topics[topic] != nil && t.topics[topic].heap > 2*t.mostRows
}

// hasSpareRowsInPartitionZero reports whether partition 0 has more rows than its offsets and a repeated message would give.
func (t *target) hasSpareRowsInPartitionZero(topic string) bool {
	e := t.extentOf(&source.Partition{Topic: topic, Name: "0"})
	first := e.FirstAboveZero
	if e.AtZero > 0 {
		first = 0
	}
	return e.Rows-(e.Last-first+1)*t.mostRows > 2*t.mostRows
}

// locatePositionsSince gives one topic's partitions the operator's word, if there is one.
func (a *audit) locatePositionsSince(ctx context.Context, topic string, partitions []*partition) error {
	if a.request.PositionsSince == nil {
		return nil
	}
	offsets, err := a.positions(ctx, topic, *a.request.PositionsSince)
	if err != nil {
		return err
	}

	for _, p := range partitions {
		offset, isListed := offsets[*p.Partition]
		if !isListed {
			return errTopicChanged
		}
		p.positionsSince = &offset
	}
	return nil
}

// isVouchedFor reports whether the operator says that the current message's rows were written with their positions and indexes.
func (a *assessor) isVouchedFor() bool {
	since := a.page.partition.positionsSince
	return since != nil && a.offset() >= *since
}

// positionsMayBeAbsent says why a table may have rows of the current message that do not name it, or is empty.
func (a *assessor) positionsMayBeAbsent(table int) string {
	switch {
	case a.isVouchedFor():
		return ""
	case a.page.partition.positionsSince != nil:
		return whyBeforePositions
	}
	return a.targets[table].olderRows(a.page.partition.Partition)
}

// noteOlderRows says what to type, if the operator's word would settle some finding.
func (a *audit) noteOlderRows() {
	needsWord := func(f *Finding) bool {
		return slices.Contains([]string{whyUnnamed, whyHeapAtZero, whyPartitionZero, whyUnnumbered}, f.Reason)
	}
	if a.request.PositionsSince != nil || !slices.ContainsFunc(a.report.Findings, needsWord) {
		return
	}

	nextSecond := time.Now().Add(time.Second).UTC().Format(time.RFC3339)
	a.report.noteFirst("To judge and repair the messages that came after the keys of the position and index columns, " +
		"add --positions-since with a time at which every instance already had those keys, or with earliest if they always had. " +
		"Too early a time lets a repair repeat rows. If all have the keys now, later audits can take --positions-since " + nextSecond)
}
