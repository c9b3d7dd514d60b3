package schema

import (
	"fmt"
	"slices"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/writer"
)

// EngineWarning says why a table's engine cannot represent the mapping's change stream, and what would.
// It is empty if the engine can or is not known, and for other mappings.
func (t *Tables) EngineWarning(plan *decode.Plan) string {
	changes, keys := t.transcoder.Options().Debezium, plan.Table.Keys
	if changes == nil || keys.Engine == "" {
		return ""
	}
	version, deleted := changes.VersionColumn, changes.DeletedColumn
	fitting := fmt.Sprintf("ENGINE = ReplacingMergeTree(%s, %s)", table.Identifier(version), table.Identifier(deleted))

	var fault string
	switch {
	case keys.Engine == "Distributed":
		return fmt.Sprintf("%s is Distributed, so sink cannot see its sorting key, and does not delete the old row of an update that changes it; "+
			"write to the local tables, with clickhouse.cluster or clickhouse.shards, or give those %s and order them by the events' key alone", plan.Table.Name, fitting)
	case !keys.Replaces():
		fault = fmt.Sprintf("is %s, under which updates and deletes do not replace their rows", keys.Engine)
	case len(keys.Arguments) == 0:
		fault = "has no version column, so an older change that is inserted again replaces a newer one, and deleted rows stay"
	case !takesField(plan, keys.Arguments[0], version):
		fault = fmt.Sprintf("takes %s for the version, and not %s, so an older change can replace a newer one", keys.Arguments[0], version)
	case len(keys.Arguments) == 1:
		fault = fmt.Sprintf("has no is_deleted column, so SELECT ... FINAL shows deleted rows unless it has WHERE %s = 0", table.Identifier(deleted))
	case !takesField(plan, keys.Arguments[1], deleted):
		fault = fmt.Sprintf("takes %s for is_deleted, and not %s, so SELECT ... FINAL shows deleted rows", keys.Arguments[1], deleted)
	default:
		return ""
	}

	remedy := "create the table with " + fitting + ", or with the Replicated form of that"
	if plan.Table.Planned {
		remedy = "change schema.engine, so that the table gets " + fitting + " or the Replicated form of that"
	}
	return fmt.Sprintf("the engine of %s %s; for a copy of the source, %s", plan.Table.Name, fault, remedy)
}

// takesField reports whether a column is filled from the field of that name.
func takesField(plan *decode.Plan, column, field string) bool {
	return slices.ContainsFunc(plan.Columns, func(c decode.Column) bool {
		return c.Name == column && len(c.Paths) > 0 && slices.Equal(c.Paths[0], []string{field})
	})
}

// Planned is a missing table as its change would create it.
func (c Change) Planned() *table.Table {
	planned := *c.Table
	planned.Missing, planned.Planned, planned.Columns = false, true, c.Columns

	sorting := c.storage.OrderBy
	if len(sorting) == 0 {
		sorting = c.Key
	}
	planned.Keys = writer.PlannedKeys(&planned, c.storage.Engine, sorting, c.storage.PartitionBy)
	return &planned
}
