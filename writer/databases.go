package writer

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/cluster"
	"chsink/internal/table"
)

// MissingDatabases asks every server for the databases, and lists what they say they lack. A server
// that fails says nothing, and neither does one that hides a database from a user without a grant in it.
func (w *Writer) MissingDatabases(ctx context.Context, databases []string) []cluster.MissingDatabase {
	shards, _ := w.Shards(ctx) // a probe reports that

	var missing []cluster.MissingDatabase
	for shardIndex, sh := range shards {
		lacked := make([][]string, len(sh.servers))
		onEach(sh.servers, func(i int, s *server) error {
			lacked[i] = s.missingDatabases(ctx, databases)
			return nil
		})

		for i, s := range sh.servers {
			for _, name := range lacked[i] {
				missing = append(missing, cluster.MissingDatabase{Name: name, Address: s.address, ShardIndex: shardIndex})
			}
		}
	}
	return missing
}

// missingDatabases does not read system.databases, where a hidden database looks like a missing
// one. EXISTS is refused for a hidden one.
func (s *server) missingDatabases(ctx context.Context, databases []string) []string {
	var missing []string
	for _, name := range databases {
		exists := uint8(1)
		err := s.sql.query(ctx, "EXISTS DATABASE "+table.Identifier(name), func(row driver.Rows) error { return row.Scan(&exists) })
		if err != nil && codeOf(err) != codeAccessDenied {
			break // the next would wait as long, and fail in the same way
		}
		if exists == 0 {
			missing = append(missing, name)
		}
	}
	return missing
}
