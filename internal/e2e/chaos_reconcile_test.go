package e2e_test

import (
	"fmt"
	"strings"

	"chsink/internal/audit"
	"chsink/internal/dev/testenv"
)

// promise says for how long a table may have no row twice. None may ever be missing.
type promise int

const (
	alwaysExact promise = iota
	exactUntilClickHouseIsKilled
	atLeastOnce
)

// chaosTable is a table that must get every message of the load.
type chaosTable struct {
	name, mapping string
	promise       promise
}

// In every 1,000 messages, one is refused by the decoder and one by the server. The size soon needs a wider column.
func chaosMessage(id int) string {
	switch id % 1000 {
	case 333:
		return fmt.Sprintf(`{"id":%d,"qty":"many"}`, id)
	case 777:
		return fmt.Sprintf(`{"id":%d,"qty":150}`, id)
	}
	return fmt.Sprintf(`{"id":%d,"size":%[1]d,"qty":%d%s}`, id, id%100, []string{"", `,"tier":"gold"`}[id%2])
}

// createTable makes a table for those messages on every shard, with or without further columns.
func (c *chaos) createTable(table chaosTable, columns string) {
	c.Helper()
	c.onEveryShard("CREATE TABLE " + table.name + " (id UInt32, qty UInt8, tier String DEFAULT 'basic', CONSTRAINT small CHECK qty < 100" + columns +
		") ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id" + windowed)
	c.tables = append(c.tables, table)
}

func (c *chaos) onEveryShard(sql string) {
	c.Helper()
	for _, db := range c.shards {
		db.Query(sql)
	}
}

// everywhere is a table on all shards.
func (c *chaos) everywhere(table string) string {
	parts := []string{"SELECT * FROM " + table}
	for _, db := range c.shards[1:] {
		parts = append(parts, fmt.Sprintf("SELECT * FROM remote('%s', %s.%s)", db.Relay.Address(), c.name, table))
	}
	return "(" + strings.Join(parts, " UNION ALL ") + ")"
}

// reconcile expects every message as a right row or a dead letter, and only once where that is promised.
func (c *chaos) reconcile(total int) {
	c.Helper()
	c.feed.awaitNoLag()
	for _, table := range c.tables {
		var missing, twice, wrong int
		_, err := fmt.Sscan(c.db.Query(fmt.Sprintf(`SELECT %d - uniqExact(id), count() - uniqExact(id), countIf(NOT right OR id >= %[1]d) FROM (
			SELECT id, id %% 1000 NOT IN (333, 777) AND qty = id %% 100 AND tier = ['basic', 'gold'][id %% 2 + 1] AS right FROM %s
			UNION ALL SELECT toUInt32(JSONExtractUInt(value, 'id')) AS id, id %% 1000 IN (333, 777) FROM sink_dead_letters FINAL WHERE mapping = '%s')`,
			total, c.everywhere(table.name), table.mapping)), &missing, &twice, &wrong)
		testenv.Check(c, err)
		c.Logf("table %s after %d messages: %d missing, %d twice, %d wrong", table.name, total, missing, twice, wrong)

		isExact := table.promise == alwaysExact || table.promise == exactUntilClickHouseIsKilled && !c.hasKilledClickHouse
		if missing != 0 || wrong != 0 || twice != 0 && isExact {
			c.Fail()
		}
	}
}

// expectAudits wants a clean audit of the table with position columns, and one that fails for each row that is then removed or doubled.
func (c *chaos) expectAudits(total int) {
	c.Helper()
	file := c.instances[0].file
	clean := c.audit(0, file, "--mapping", "t")
	c.Logf("sink audit: %s", clean.Summary)

	var gaps int64
	if c.topic.hasGaps {
		gaps = clean.NoMessage
	}
	if !clean.JudgedAll || clean.Rows+clean.DeadLetters != int64(total) || clean.Offsets-gaps != int64(total) {
		c.Errorf("the audit of %d messages gives %+v", total, clean)
	}

	c.onEveryShard("DELETE FROM t WHERE id = 20")
	c.expectTotals(c.audit(1, file, "--mapping", "t"), audit.Totals{Rows: clean.Rows - 1, DeadLetters: clean.DeadLetters, NoMessage: gaps, Missing: 1})
	c.expectTotals(c.audit(0, file, "--mapping", "t", "--repair"), audit.Totals{Rows: clean.Rows, DeadLetters: clean.DeadLetters, NoMessage: gaps, Repaired: 1})
	c.onEveryShard(doubling("t", "id = 21"))
	c.expectTotals(c.audit(1, file, "--mapping", "t"), audit.Totals{Rows: clean.Rows - 1, DeadLetters: clean.DeadLetters, NoMessage: gaps, Repeated: 1})
}
