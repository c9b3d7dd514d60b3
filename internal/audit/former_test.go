package audit

import (
	"strings"
	"testing"

	"chsink/source"
)

// subjectLog makes the partitions of a world filters on one log.
type subjectLog struct{ *world }

func (subjectLog) Origin() source.Position { return 1 }

// splitWorld has the offsets 1 to 9,000. Its filters 0 and 1 have the even and the odd ones, and the
// former filter 2 has read those up to 5,000.
func splitWorld(stored func(filter int, offset int64) int) *world {
	value, rows := messageOf(2)
	w := newWorld(3, 1, 9001)
	w.unlisted, w.isSubjectLog = 1, true
	w.message = func(filter int, offset int64) ([]byte, bool) { return value, offset%2 == int64(filter) }
	w.rows = func(filter int, offset int64) []row {
		if offset < w.start || offset >= w.end {
			return nil
		}
		return rows[:stored(filter, offset)]
	}
	return w
}

func readOnce(filter int, offset int64) int {
	if offset <= 5000 && filter == 2 || offset > 5000 && offset%2 == int64(filter) {
		return 1
	}
	return 0
}

func TestRowsOfAFormerFilterCountForTodays(t *testing.T) {
	report := splitWorld(readOnce).audit(t)
	if !report.OK || !report.JudgedAll || report.Offsets != 9000 || report.Totals != (Totals{Rows: 9000}) {
		t.Errorf("got\n%s%s", report.Text(), report.Summary)
	}
	if notes := strings.Join(report.Notes, "\n"); strings.Contains(notes, "deleted") || !strings.Contains(notes, "other filters") {
		t.Errorf("the notes are:\n%s", notes)
	}
}

func TestFaultsAreFoundAcrossFilters(t *testing.T) {
	w := splitWorld(func(filter int, offset int64) int {
		switch {
		case offset == 10 || offset == 11 || offset == 8999:
			return 0
		case offset == 21 && filter == 1, offset == 6000 && filter == 2:
			return 1
		}
		return readOnce(filter, offset)
	})

	report := w.audit(t)
	if report.Offsets != 9000 || report.Totals != (Totals{Rows: 8995, Missing: 3, Repeated: 2}) {
		t.Errorf("got\n%s%s", report.Text(), report.Summary)
	}
}

func TestFormerFiltersHaveALimit(t *testing.T) {
	w := splitWorld(func(int, int64) int { return 1 })
	w.partitions, w.unlisted, w.end = mostFormer+3, mostFormer+1, 2

	if _, err := w.run(t); err == nil || !strings.Contains(err.Error(), "more than 1024 other filters") {
		t.Errorf("got %v", err)
	}
}

func TestRowsOfAFormerFilterMayBeFromAnEarlierTopic(t *testing.T) {
	w := splitWorld(readOnce)
	w.listedEnd = 3000

	report := w.audit(t)
	if report.JudgedAll || report.Rows != 0 || report.Missing != 0 || !strings.Contains(report.Text(), whyOutgrown) {
		t.Errorf("got\n%s%s", report.Text(), report.Summary)
	}
}

func TestReplayUnderAFormerFilterDuringTheAuditIsNotMissing(t *testing.T) {
	var w *world
	w = splitWorld(func(filter int, _ int64) int {
		if filter == 2 && w.hasReplayedRows {
			return 1
		}
		return 0
	})
	w.isReplaying = true

	if report := w.audit(t); report.Totals != (Totals{Rows: 9000}) {
		t.Errorf("got\n%s%s", report.Text(), report.Summary)
	}
}

func TestRowsOfFormerFiltersFillTheWindow(t *testing.T) {
	l := &ledger{}
	l.postpone(&page{tables: []pageTable{{hasFormer: true, storedRows: 5, due: []run{{labels: 1000, rows: 1}}}}})
	if l.windowRows != 1005 {
		t.Errorf("the window has %d rows", l.windowRows)
	}
}
