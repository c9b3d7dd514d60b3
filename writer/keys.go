package writer

import (
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// PlannedKeys gives the keys that a table will have once it is created with that engine, sorting key and PARTITION BY.
func PlannedKeys(t *table.Table, engine string, sorting []string, partitionBy string) table.Keys {
	keys := table.Keys{Sorting: sorting, Partition: sqltext.ColumnsIn(partitionBy, t)}
	keys.Engine, keys.Arguments = sqltext.SplitEngine(engine)
	return keys
}
