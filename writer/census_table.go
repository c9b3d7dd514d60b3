package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/census"
	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
	"chsink/writer/internal/sqltext"
)

// mostSurveyedTopics is how many topics a survey names. With more, it looks at all rows.
const mostSurveyedTopics = 100

// censusTable implements census.Table, which documents its methods.
type censusTable struct {
	plan   *decode.Plan
	traits census.Traits
	// topic, partition and offset are the quoted names of the position columns.
	topic, partition, offset string
	shards                   []*countedShard
}

func (t *censusTable) Traits() census.Traits { return t.traits }

func (t *censusTable) CatchUp(ctx context.Context) (doubt string, err error) {
	for _, sh := range t.shards {
		why, err := sh.catchUp(ctx)
		if err != nil {
			return "", err
		}
		doubt = cmp.Or(doubt, why)

		for _, s := range sh.asked {
			isFiltered, err := s.filtersRows(ctx, sh.definition.Name)
			if err != nil {
				return "", err
			}
			if isFiltered {
				doubt = cmp.Or(doubt, "a row policy or a profile's filter may hide rows from the user "+s.user+"; audit as a user who sees all")
			}
		}
	}
	return doubt, nil
}

// scan runs a query on all shards side by side, and on one server of each at a time. The calls of read do not overlap.
func (t *censusTable) scan(ctx context.Context, query func(shard int) string, read func(shard int, row driver.Rows, total *uint64) error) error {
	var turn sync.Mutex
	var scans sync.WaitGroup
	outcomes := make([]error, len(t.shards))

	for i, sh := range t.shards {
		readInTurn := func(row driver.Rows, total *uint64) error {
			turn.Lock()
			defer turn.Unlock()
			return read(sh.number, row, total)
		}
		scans.Go(func() {
			for _, s := range sh.asked {
				outcomes[i] = s.scan(ctx, sh.definition, query(sh.number), readInTurn)
				if outcomes[i] != nil {
					return
				}
			}
		})
	}

	scans.Wait()
	return errors.Join(outcomes...)
}

// textOf is the expression of a position column's text, which is empty for NULL.
func textOf(column string) string { return "ifNull(toString(" + column + "), '')" }

func (t *censusTable) Survey(ctx context.Context, topics []string, visit func(census.Extent)) error {
	where := "1"
	if len(topics) <= mostSurveyedTopics {
		where = fmt.Sprintf("%s IN ('', %s)", textOf(t.topic), literalList(topics))
	}
	query := fmt.Sprintf(`SELECT %[1]stopic, %[1]spartition, toInt64(count()), toInt64(countIf(%[1]soffset < 0)), toInt64(countIf(%[1]soffset = 0)),
			minIf(%[1]soffset, %[1]soffset > 0), greatest(max(%[1]soffset), toInt64(0))
		FROM (SELECT %[2]s AS %[1]stopic, %[3]s AS %[1]spartition, ifNull(toInt64(%[4]s), toInt64(-1)) AS %[1]soffset FROM %[5]s WHERE %[6]s)
		GROUP BY %[1]stopic, %[1]spartition`,
		sqltext.UnusedPrefix(t.plan.Table), textOf(t.topic), textOf(t.partition), t.offset, t.plan.Table.Name.SQL(), where)

	return t.scan(ctx, func(int) string { return query }, func(_ int, row driver.Rows, total *uint64) error {
		var e census.Extent
		if err := row.Scan(&e.Topic, &e.Partition, &e.Rows, &e.Unnamed, &e.AtZero, &e.FirstAboveZero, &e.Last, total); err != nil {
			return err
		}

		if e.Topic == "" || e.Partition == "" {
			e = census.Extent{Rows: e.Rows, Unnamed: e.Rows}
		}
		e.Rows -= e.Unnamed
		visit(e)
		return nil
	})
}

func (t *censusTable) Sums(ctx context.Context, ranges []census.Range, visit func(*source.Partition, int64, census.Sum)) error {
	rows := t.rowsIn(ranges)
	query := func(shard int) string {
		label := rows.index
		if t.traits.Index < 0 {
			label = strconv.Itoa(shard)
		}
		return fmt.Sprintf("SELECT %[1]s, %[2]s, count(), %[3]s %[4]s GROUP BY %[1]s, %[2]s", rows.slot, rows.bucket, census.SumSQL(rows.offset, label), rows.from)
	}

	return t.scan(ctx, query, func(_ int, row driver.Rows, total *uint64) error {
		var slot uint32
		var bucket int64
		var sum census.Sum
		if err := row.Scan(&slot, &bucket, &sum.Rows, &sum.Hash, total); err != nil {
			return err
		}
		visit(rows.hulls[slot-1].Partition, bucket, sum)
		return nil
	})
}

func (t *censusTable) Count(ctx context.Context, ranges []census.Range, visit func(census.Stored)) error {
	rows := t.rowsIn(ranges)
	var buckets []string
	for _, r := range ranges {
		buckets = append(buckets, fmt.Sprintf("(%d, %d)", rows.slots[r.Partition], r.Start/census.BucketOffsets))
	}
	indexes := "emptyArrayUInt32()"
	if t.traits.Index >= 0 {
		indexes = fmt.Sprintf("groupArrayIf(%[1]s, %[1]s != 0)", rows.index)
	}
	query := fmt.Sprintf("SELECT %[1]s, %[2]s, count(), %[3]s %[4]s AND (%[1]s, %[5]s) IN (%[6]s) GROUP BY %[1]s, %[2]s",
		rows.slot, rows.offset, indexes, rows.from, rows.bucket, strings.Join(buckets, ", "))

	var slot uint32
	var stored census.Stored
	return t.scan(ctx, func(int) string { return query }, func(shard int, row driver.Rows, total *uint64) error {
		if err := row.Scan(&slot, &stored.Offset, &stored.Rows, &stored.Indexes, total); err != nil {
			return err
		}
		stored.Partition, stored.Shard = rows.hulls[slot-1].Partition, shard
		visit(stored)
		return nil
	})
}

// rangeRows is the part of a query that finds the rows of some ranges.
type rangeRows struct {
	// hulls has one range for each partition, and slots its place among them, from 1.
	hulls []census.Range
	slots map[*source.Partition]int
	// from is the clauses FROM and WHERE. The others are expressions that may be used with it.
	from                        string
	slot, offset, bucket, index string
}

// rowsIn looks up each row's partition in a list, so its cost does not grow with their number.
// The plain conditions before that are for the table's key and indexes.
func (t *censusTable) rowsIn(ranges []census.Range) rangeRows {
	prefix := sqltext.UnusedPrefix(t.plan.Table)
	rows := rangeRows{slots: map[*source.Partition]int{}, slot: prefix + "slot", offset: prefix + "offset", index: prefix + "index"}
	rows.bucket = fmt.Sprintf("intDiv(%s, %d)", rows.offset, census.BucketOffsets)

	lowest, highest := ranges[0].Start, ranges[0].End
	for _, r := range ranges {
		if rows.slots[r.Partition] == 0 {
			rows.hulls = append(rows.hulls, r)
			rows.slots[r.Partition] = len(rows.hulls)
		}
		hull := &rows.hulls[rows.slots[r.Partition]-1]
		hull.Start, hull.End = min(hull.Start, r.Start), max(hull.End, r.End)
		lowest, highest = min(lowest, r.Start), max(highest, r.End)
	}

	var topics, partitions, keys, slots, starts, ends []string
	for i, hull := range rows.hulls {
		topics, partitions = append(topics, hull.Partition.Topic), append(partitions, hull.Partition.Name)
		keys = append(keys, table.Literal(hull.Partition.Name+"/"+hull.Partition.Topic))
		slots = append(slots, strconv.Itoa(i+1))
		starts, ends = append(starts, strconv.FormatInt(hull.Start, 10)), append(ends, strconv.FormatInt(hull.End, 10))
	}

	index := "0"
	if t.traits.Index >= 0 {
		index = table.Identifier(t.plan.Columns[t.traits.Index].Name)
	}
	slot := fmt.Sprintf("toUInt32(transform(concat(%s, '/', %s), [%s], [%s], 0))", textOf(t.partition), textOf(t.topic), strings.Join(keys, ","), strings.Join(slots, ","))
	narrowing := fmt.Sprintf("%[1]s >= %[2]d AND %[1]s < %[3]d AND toString(%[4]s) IN (%[5]s) AND toString(%[6]s) IN (%[7]s)",
		t.offset, lowest, highest, t.topic, literalList(topics), t.partition, literalList(partitions))

	rows.from = fmt.Sprintf(`FROM (SELECT %[1]s AS %[2]s, toInt64(assumeNotNull(%[3]s)) AS %[4]s, toUInt32(ifNull(%[5]s, 0)) AS %[6]s FROM %[7]s WHERE %[8]s)
		WHERE %[2]s > 0 AND %[4]s >= CAST([%[9]s], 'Array(Int64)')[%[2]s] AND %[4]s < CAST([%[10]s], 'Array(Int64)')[%[2]s]`,
		slot, rows.slot, t.offset, rows.offset, index, rows.index, t.plan.Table.Name.SQL(), narrowing, strings.Join(starts, ","), strings.Join(ends, ","))
	return rows
}
