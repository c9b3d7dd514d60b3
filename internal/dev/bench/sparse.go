package main

import (
	"context"
	"fmt"
	"strings"
)

// sparseWidth is the number of columns beside the id in the wide and sparse table.
const sparseWidth = 2000

// sparse loads messages that have an id and one other field into a very wide table.
func (l *lab) sparse(ctx context.Context) error {
	w := workload{topic: "sparse", partitions: 8, messages: l.messages / 20, message: func(id int) []byte {
		return fmt.Appendf(nil, `{"id":%d,"c%d":%[1]d}`, id, id%sparseWidth)
	}}
	rounds := min(l.rounds, 3)
	var contenders []contender
	for _, handlers := range []int{2, 8, 32} {
		run := func(ctx context.Context, w workload) (usage, error) { return l.loadSparse(ctx, w, handlers) }
		contenders = append(contenders, contender{name: fmt.Sprint(handlers), workload: w, run: run})
	}
	results, err := l.measure(ctx, rounds, contenders...)
	if err != nil {
		return err
	}

	fmt.Printf("\n%d messages into %d Nullable(Int64) columns; medians of %d runs.\n\n", w.messages, sparseWidth, rounds)
	fmt.Println("| Handlers | Its CPU s | Messages/s | Peak MiB |\n|--:|--:|--:|--:|")
	for i, u := range results {
		fmt.Printf("| %s | %.2f | %.1fk | %.0f |\n", contenders[i].name, u.cpu, u.rate/1000, u.peakMiB)
	}
	return nil
}

// loadSparse runs sink, and checks the id and some of the columns. Those are all that it stores,
// as writing parts with so many columns would keep the server busy for minutes.
func (l *lab) loadSparse(ctx context.Context, w workload, handlers int) (usage, error) {
	columns := make([]string, sparseWidth)
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d Nullable(Int64)", i)
	}
	err := l.exec(ctx, "DROP TABLE IF EXISTS sample SYNC", "DROP TABLE IF EXISTS logs SYNC",
		"CREATE TABLE logs (id Int64, "+strings.Join(columns, ", ")+") ENGINE = Null",
		"CREATE MATERIALIZED VIEW sample ENGINE = MergeTree ORDER BY id AS SELECT id, c0, c777, c1999 FROM logs")
	if err != nil {
		return usage{}, err
	}

	u, err := l.sink(sinkSetup{top: fmt.Sprint("handlers: ", handlers)})(ctx, w)
	if err != nil {
		return u, err
	}

	right := func(i int) string {
		return fmt.Sprintf("ifNull(c%d, -1) = if(id %% %d = %[1]d, id, -1)", i, sparseWidth)
	}
	got, err := l.clickhouse.Query(ctx, fmt.Sprintf("SELECT count(), uniqExactIf(id, %s AND %s AND %s) FROM sample", right(0), right(777), right(1999)))
	if err != nil {
		return u, err
	}
	if want := fmt.Sprintf("%d\t%[1]d", w.messages); got != want {
		return u, fmt.Errorf("rows and distinct right rows are %s, not %s", got, want)
	}
	return u, l.exec(ctx, "DROP TABLE sample SYNC")
}
