package audit

import (
	"slices"
	"strings"
	"testing"

	"chsink/internal/table"
	"chsink/source"
)

// In these tests the keys have come at offset 100, and the row of offset 150 is lost.
// A replay has given the offsets 1 and 50 rows with positions.
func hasPosition(offset int64) bool {
	return offset == 1 || offset == 50 || offset >= 100 && offset != 150
}

func rowsWithPosition(offset int64) int {
	if hasPosition(offset) {
		return 1
	}
	return 0
}

func TestEarlyRowWithAPositionProvesNothingOfLaterMessages(t *testing.T) {
	w := plainWorld(200, rowsWithPosition)
	w.unnamed = 98
	w.expect(t, Totals{Rows: 101, Unjudged: 99}, "98 row(s) without a position", "--positions-since 2")
	w.from = *timeOf(50)
	w.expect(t, Totals{Rows: 100, Unjudged: 50})

	w.positionsSince = timeOf(100)
	w.expect(t, Totals{Rows: 100, Unjudged: 49, Missing: 1}, "before --positions-since")

	// The first message after that place may be the lost one.
	w.from, w.positionsSince = *timeOf(150), timeOf(150)
	if report := w.audit(t); report.Missing != 1 || report.Findings[0].NotRepairable != "" {
		t.Error(report.Text())
	}
}

func TestRefusedMessageMayHaveARowWithoutAPosition(t *testing.T) {
	w := plainWorld(3, allBut(2, 2))
	value, _ := messageOf(2)
	w.message = func(_ int, offset int64) ([]byte, bool) { return [][]byte{value, value, []byte("{")}[offset], true }
	w.unnamed = 1
	w.expect(t, Totals{Rows: 2, Unjudged: 1})
}

func TestOlderRowsAtOffsetZero(t *testing.T) {
	w := plainWorld(200, nil)
	w.rows = func(_ int, offset int64) []row {
		if offset == 0 {
			return make([]row, 98)
		}
		return make([]row, rowsWithPosition(offset))
	}
	w.expect(t, Totals{Rows: 101, Unjudged: 99}, "--positions-since 2")
	w.positionsSince = timeOf(100)
	w.expect(t, Totals{Rows: 101, Unjudged: 98, Missing: 1})
}

func TestOlderRowsInPartitionZero(t *testing.T) {
	w := plainWorld(200, nil)
	w.partitions, w.traits.NumbersPartitions = 2, true
	w.rows = func(partition int, offset int64) []row {
		switch {
		case partition == 1:
			return make([]row, rowsWithPosition(offset))
		case offset < 100 && !hasPosition(offset):
			return make([]row, 2)
		}
		return make([]row, 1)
	}
	w.expect(t, Totals{Rows: 203, Repeated: 98, Unjudged: 99}, "--positions-since 2")
	w.positionsSince = timeOf(100)
	w.expect(t, Totals{Rows: 203, Repeated: 98, Unjudged: 98, Missing: 1})
}

func TestRowsThatAllHaveTheIndexZeroGetOneVerdictInAnyRange(t *testing.T) {
	value, rows := messageOf(2, 2, 2)
	damaged := func(at int64, copies int) *world {
		w := newWorld(1, 0, 20)
		w.message = func(int, int64) ([]byte, bool) { return value, true }
		w.rows = func(_ int, offset int64) []row {
			if offset == at {
				return slices.Repeat(rows[:1], copies)
			}
			return rows
		}
		return w
	}

	for _, c := range []struct{ from, at int64 }{{0, 0}, {0, 9}, {9, 9}} {
		w, others := damaged(c.at, 3), 19-c.from
		w.from = *timeOf(c.from)
		w.expect(t, Totals{Rows: others, Unjudged: 1}, "index 0", "--positions-since 2")
		w.positionsSince = &source.Start{}
		w.expect(t, Totals{Rows: others, Missing: 1, Repeated: 1, MissingAndRepeated: 1}, "alone, as all their rows have the index 0")
	}

	// The number of the rows is sure, whatever their indexes are.
	damaged(9, 2).expect(t, Totals{Rows: 19, Missing: 1}, "alone, as all their rows have the index 0")
	if report := damaged(9, 6).audit(t); report.Totals != (Totals{Rows: 19, Repeated: 1}) {
		t.Error(report.Text())
	}
}

func TestAdviceForARouteAddsOnlyWhatItsTableLacks(t *testing.T) {
	check := func(columns, wantAdditions, wantRules string) {
		t.Helper()
		w := newWorld(1, 0, 1)
		for definition := range strings.SplitSeq("id Int64, "+columns, ", ") {
			name, typ, _ := strings.Cut(definition, " ")
			w.routeColumns = append(w.routeColumns, table.Column{Name: name, Type: typ})
		}

		_, err := w.run(t)
		if err == nil {
			t.Fatalf("%s needs no advice", columns)
		}
		advice := err.Error()
		hasRightAlter := strings.Contains(advice, "ALTER TABLE `d`.`routed` "+wantAdditions+"\n")
		if wantAdditions == "" {
			hasRightAlter = !strings.Contains(advice, "ALTER")
		}
		if !hasRightAlter || !strings.Contains(advice, "columns: ["+wantRules+"]") || !strings.Contains(advice, "does not inherit") {
			t.Errorf("%s gives\n%s", columns, advice)
		}
	}
	const columns, rules = "_topic String, _partition String, ", "{name: _topic, meta: topic}, {name: _partition, meta: partition}, "

	check(columns+"_offset Int64, n UInt16", "", rules+"{name: _offset, meta: offset}, {name: n, meta: index}")
	check(columns+"_offset Int64", "ADD COLUMN IF NOT EXISTS `_index` UInt32", rules+"{name: _offset, meta: offset}, {name: _index, meta: index}")
	check(columns+"_offset Float64, n UInt16", "ADD COLUMN IF NOT EXISTS `_offset_` Int64", rules+"{name: _offset_, meta: offset}, {name: n, meta: index}")
}
