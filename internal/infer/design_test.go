package infer

import (
	"strings"
	"testing"

	"chsink/internal/table"
)

func TestALookupFollowsItsTablesReplicationAndTTL(t *testing.T) {
	design := Design{
		Columns: []table.Column{{Name: "At", Type: "DateTime"}, {Name: "Kind", Type: "String"}}, OrderBy: "At",
		Lookup: &Lookup{Suffix: "_ids", Design: Design{Columns: []table.Column{{Name: "End", Type: "DateTime"}}, OrderBy: "End"}, Query: "SELECT 1 FROM %s", SourceTime: "At", Time: "End"},
	}
	for _, c := range []struct {
		storage Storage
		want    string
	}{
		{Storage{Engine: "ReplacingMergeTree(At)", TTL: "At + INTERVAL 1 DAY"}, "= MergeTree\nORDER BY (End)\nTTL End + INTERVAL 1 DAY\n"},
		{Storage{TTL: "At + INTERVAL 1 DAY DELETE WHERE Kind = 'a'"}, "ORDER BY (End)\nSETTINGS"},
		{Storage{Engine: "ReplicatedReplacingMergeTree('/{table}', '{replica}', At)"}, "= ReplicatedMergeTree('/{table}', '{replica}')\n"},
		{Storage{Engine: "ReplicatedMergeTree"}, "= ReplicatedMergeTree\n"},
	} {
		statements, err := design.Statements(table.Name{Database: "d", Table: "t"}, c.storage)
		if err != nil || !strings.Contains(statements.Lookup, c.want) {
			t.Errorf("%+v gave %v and\n%s", c.storage, err, statements.Lookup)
		}
	}
}
