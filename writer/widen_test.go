package writer

import (
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/table"
)

func TestAWideningFromAnOutdatedTypeChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.db.Query("CREATE TABLE t (id UInt8, v UInt8) ENGINE = MergeTree ORDER BY id")
	name, old := table.Name{Database: f.db.Name, Table: "t"}, table.Column{Name: "v", Type: "UInt8"}
	_, s, err := f.writer.reference(t.Context(), name)
	testenv.Check(t, err)

	// The second is that of an instance which has read the table before the first, and then frozen.
	testenv.Check(t, widen(t.Context(), s, name, old, table.Column{Name: "v", Type: "String"}))
	testenv.Check(t, widen(t.Context(), s, name, old, table.Column{Name: "v", Type: "UInt16"}))
	if got := f.db.Query("SELECT type FROM system.columns WHERE database = currentDatabase() AND name = 'v'"); got != "String" {
		t.Errorf("the column is %s", got)
	}

	f.db.Query("ALTER TABLE t MODIFY COLUMN v UInt8")
	refusal, err := f.writer.Widen(t.Context(), name, old, table.Column{Name: "v", Type: "UInt16"})
	if err != nil || !strings.Contains(refusal, "drop the constraint chsink_widened_1_") {
		t.Errorf("after the type was changed back: %q, %v", refusal, err)
	}
}
