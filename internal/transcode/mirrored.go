package transcode

import (
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
)

// fieldSet names fields of a row, in any letter case.
type fieldSet []string

func (s fieldSet) has(field string) bool {
	return slices.ContainsFunc(s, func(own string) bool { return strings.EqualFold(own, field) })
}

// outside returns those that a key does not have.
func (s fieldSet) outside(key debezium.Key) fieldSet {
	return slices.DeleteFunc(slices.Clone(s), key.Has)
}

// mirrored is what a change stream has to know about one of its tables.
type mirrored struct {
	*decode.Plan
	// replaces says that a deleted row hides the older ones of its sorting key.
	replaces bool
	// locating has the fields that a delete needs to meet its row: those of the sorting key and of shard_by.
	// partitioning has those of the partition key.
	locating, partitioning fieldSet
	// separating has the fields of which another value certainly makes another row.
	separating fieldSet
	// sharedBy names a column of the sorting key that tells the rows of several sources apart, or is empty.
	sharedBy string
}

func newMirrored(plan *decode.Plan, options *Options) mirrored {
	keys := plan.Table.Keys
	shardColumn, _ := options.ShardBy.Column()
	if !plan.HasShards() {
		shardColumn = ""
	}

	m := mirrored{Plan: plan, replaces: keys.Replaces()}
	own := fieldSet{options.Debezium.VersionColumn, options.Debezium.DeletedColumn}
	for i := range plan.Columns {
		c := &plan.Columns[i]
		if slices.Contains(keys.Sorting, c.Name) && !own.has(c.Name) && m.namesSource(c) {
			m.sharedBy = c.Name
		}
		if c.Field() == "" || own.has(c.Field()) {
			continue
		}
		if slices.Contains(keys.Bare, c.Name) && strings.EqualFold(c.Origin(), c.Field()) {
			m.separating = append(m.separating, c.Field())
		}
		if c.Name == shardColumn || slices.Contains(keys.Sorting, c.Name) {
			m.locating = append(m.locating, c.Field())
		}
		if slices.Contains(keys.Partition, c.Name) {
			m.partitioning = append(m.partitioning, c.Field())
		}
	}
	return m
}

// namesSource reports whether a column of the sorting key may say where a row comes from. A history is also ordered by times and positions.
func (m *mirrored) namesSource(c *decode.Column) bool {
	if c.Field() != "" || strings.HasPrefix(c.Origin(), "$key") {
		return false
	}
	isName := slices.Contains([]string{"$.source.name", "$.source.db", "$.source.schema", "$.source.table"}, c.Origin())
	return m.replaces || isName || c.Meta == decode.MetaTopic || c.Constant != nil
}

// sortsBy reports whether the sorting key has a column that takes a field of the key.
func (m *mirrored) sortsBy(field string) bool {
	i := m.keyColumnOf(field)
	return m.locating.has(field) || i >= 0 && slices.Contains(m.Table.Keys.Sorting, m.Columns[i].Name)
}

// placing has all fields that decide where a row is kept.
func (m *mirrored) placing() fieldSet { return slices.Concat(m.locating, m.partitioning) }

// columnsOf lists the columns that take a field, or something within it.
func (m *mirrored) columnsOf(field string) (indexes []int) {
	for i := range m.Columns {
		if strings.EqualFold(m.Columns[i].Field(), field) || strings.EqualFold(m.Columns[i].Origin(), field) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// keyColumnOf finds the column that takes a field of the key as it is, or returns -1.
func (m *mirrored) keyColumnOf(field string) int {
	return slices.IndexFunc(m.Columns, func(c decode.Column) bool {
		return c.Kind != "EPHEMERAL" && (fieldSet{field, "$key." + field}).has(c.Origin())
	})
}

// mayTakeLarge reports whether a field can be a large value that the table needs.
func (m *mirrored) mayTakeLarge(field string) bool {
	return slices.ContainsFunc(m.columnsOf(field), func(i int) bool {
		return m.Schema.Types[i].Width() == 0 || !strings.EqualFold(m.Columns[i].Origin(), field)
	})
}
