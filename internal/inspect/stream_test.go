package inspect

import (
	"strings"
	"testing"

	"chsink/internal/format/debezium"
	"chsink/internal/transcode"
)

func TestSourceWithoutOldRowsIsWarnedOfWhereKeysAreSubjects(t *testing.T) {
	check := func(ignoresKeys, lacksBefore, wantsWarning bool) {
		t.Helper()
		var found Finding
		from := &transcode.SourceTable{Origin: debezium.Origin{Connector: "postgresql", Table: "orders"}, LacksBefore: lacksBefore}
		s := streamChecker{
			checker: checker{report: func(f Finding) { found = f }},
			options: &debezium.Options{IgnoresKeys: ignoresKeys}, survey: transcode.Survey{Sources: []*transcode.SourceTable{from}},
		}

		s.checkWithoutKeys("change stream of t")
		if isWarned := found.Level == Warning && strings.Contains(found.Text, "ALTER TABLE orders REPLICA IDENTITY FULL"); isWarned != wantsWarning {
			t.Errorf("keys are ignored: %t, old rows are lacking: %t; got %+v", ignoresKeys, lacksBefore, found)
		}
	}
	check(true, true, true)
	check(true, false, false)
	check(false, true, false)
}
