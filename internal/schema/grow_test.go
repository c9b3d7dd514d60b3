package schema_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"chsink/internal/cluster"
	"chsink/internal/dev/testenv"
	"chsink/internal/schema"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// growingTable is one server with one table.
type growingTable struct {
	store.Tables
	definition table.Table
	site       cluster.Site
}

type onlyShard struct{ store.Shard }

func (onlyShard) Members() cluster.Members {
	return cluster.Members{Weight: 1, Addresses: []string{"a:9000"}}
}

func (*growingTable) Shards(context.Context) ([]store.Shard, error) {
	return []store.Shard{onlyShard{}}, nil
}

func (g *growingTable) Site(context.Context, table.Name) (cluster.Site, error) { return g.site, nil }

func (g *growingTable) Describe(context.Context, table.Name) (*table.Table, error) {
	definition := g.definition
	return &definition, nil
}

func (g *growingTable) AddColumns(_ context.Context, _ table.Name, columns []table.Column) error {
	g.definition.Columns = slices.Concat(g.definition.Columns, columns)
	return nil
}

// tablesOn follows the server's table, which may grow to so many columns.
func tablesOn(t *testing.T, server *growingTable, maxColumns int) (*schema.Tables, *schema.Version) {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	growth := transcode.Growth{Create: true, AddColumns: true, MaxColumns: maxColumns}
	transcoder, err := transcode.New(transcode.Options{Format: "json", MaxMessageBytes: 1 << 20, Growth: growth, Log: log})
	testenv.Check(t, err)

	tables := schema.New(schema.Options{}, transcoder.Into(server.definition.Name), server, log)
	version, err := tables.Load(t.Context())
	testenv.Check(t, err)
	return tables, version
}

func decodeOne(t *testing.T, version *schema.Version, message string) []transcode.Content {
	decoder, err := version.Plans.NewDecoder()
	testenv.Check(t, err)
	return []transcode.Content{decoder.DecodeAtOnce([]source.Message{{Partition: &source.Partition{}, Value: []byte(message)}})}
}

func newGrowingTable() *growingTable {
	return &growingTable{definition: table.Table{
		Name: table.Name{Database: "d", Table: "t"}, Zone: "UTC", Columns: []table.Column{{Name: "id", Type: "UInt32"}},
	}}
}

func TestSendersWithTheSameVersionDoNotBothUseItsRoom(t *testing.T) {
	server := newGrowingTable()
	tables, version := tablesOn(t, server, 2)

	for _, message := range []string{`{"a":1}`, `{"b":1}`} {
		changed, err := tables.Grow(t.Context(), version, decodeOne(t, version, message))
		if !changed || err != nil {
			t.Fatalf("%s: got %v, %v", message, changed, err)
		}
	}
	if columns := server.definition.Columns; len(columns) != 2 {
		t.Errorf("with max_columns 2, the table has %v", columns)
	}
}

func TestNewTableSuitsItsSite(t *testing.T) {
	const plainWindow, replicatedWindow = "SETTINGS non_replicated_deduplication_window = 10000", "SETTINGS replicated_deduplication_window = 10000"
	for _, c := range []struct {
		site cluster.Site
		want []string
	}{
		{cluster.Site{}, []string{"ENGINE = MergeTree\n", plainWindow, "`doc` JSON"}},
		{cluster.Site{Replication: cluster.ByDatabase}, []string{"ENGINE = ReplicatedMergeTree\n", replicatedWindow, "window_seconds = 604800"}},
		{cluster.Site{Replication: cluster.ByCloud}, []string{"ENGINE = MergeTree\n", replicatedWindow}},
		{cluster.Site{Version: cluster.LeastVersion}, []string{"`doc` Nullable(String)"}},
	} {
		server := newGrowingTable()
		server.site = c.site
		server.definition = *transcode.Target{Name: server.definition.Name}.Missing()
		tables, version := tablesOn(t, server, 10)

		changes, err := tables.Changes(t.Context(), version, decodeOne(t, version, `{"id":1,"doc":{"a":1}}`))
		testenv.Check(t, err)
		statements, err := changes[0].CreateStatements()
		statement := statements.Table
		testenv.Check(t, err)
		for _, part := range c.want {
			if !strings.Contains(statement, part) {
				t.Errorf("%+v: %q is missing from %s", c.site, part, statement)
			}
		}
	}
}
