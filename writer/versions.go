package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/table"
)

// HasRows reports whether any server has a row of a table. It fails if one that might have cannot say.
func (w *Writer) HasRows(ctx context.Context, name table.Name) (bool, error) {
	servers, err := w.servers(ctx)
	if err != nil {
		return false, err
	}

	found := make([]bool, len(servers))
	outcomes := onEach(servers, func(i int, s *server) (err error) {
		found[i], err = s.hasRows(ctx, name)
		return err
	})
	if slices.Contains(found, true) {
		return true, nil
	}
	return false, errors.Join(outcomes...)
}

// hasRows needs no grant, unless the table's engine does not count its rows.
func (s *server) hasRows(ctx context.Context, name table.Name) (bool, error) {
	answers, err := s.askAll(ctx, fmt.Sprintf(
		"SELECT multiIf(countIf(total_rows > 0) > 0, 'some', countIf(isNull(total_rows)) > 0, 'unknown', 'none') FROM system.tables WHERE database = %s AND name = %s",
		table.Literal(name.Database), table.Literal(name.Table)))
	if slices.Contains(answers, "unknown") {
		answers, err = s.askAll(ctx, "SELECT if(count() > 0, 'some', 'none') FROM (SELECT 1 FROM "+name.SQL()+" LIMIT 1)")
	}
	return slices.Contains(answers, "some"), err
}

// askAll runs a query that returns one String, on all the servers that answer at the address.
func (s *server) askAll(ctx context.Context, sql string) ([]string, error) {
	balanced, err := s.sampler.isBalanced(ctx)
	if err != nil {
		return nil, err
	}
	if balanced {
		return s.sampler.take(sql)
	}

	var answer string
	err = s.sql.query(ctx, sql, func(row driver.Rows) error { return row.Scan(&answer) })
	return []string{answer}, err
}

// MarkVersions has a column's comment say whether it is FromSource, on every server that has the table.
// Replicas do not pass a comment on. The reference server is last, so that the work is begun
// anew after any failure.
func (w *Writer) MarkVersions(ctx context.Context, name table.Name, column string, fromSource bool) error {
	servers, err := w.servers(ctx)
	if err != nil {
		return err
	}
	for _, s := range slices.Backward(servers) {
		if err := s.markVersions(ctx, name, column, fromSource); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) markVersions(ctx context.Context, name table.Name, column string, fromSource bool) error {
	// Without the table there is no row. The mark that is wanted then stands in for its comment.
	comments, err := s.askAll(ctx, fmt.Sprintf("SELECT if(count() > 0, any(comment), %s) FROM system.columns WHERE database = %s AND table = %s AND name = %s",
		table.Literal(table.WithSourceMark("", fromSource)), table.Literal(name.Database), table.Literal(name.Table), table.Literal(column)))
	at := slices.IndexFunc(comments, func(comment string) bool { return table.HasSourceMark(comment) != fromSource })
	if err != nil || at < 0 {
		return err
	}

	comment := table.WithSourceMark(comments[at], fromSource)
	return s.define(ctx, name, fmt.Sprintf("ALTER TABLE %s COMMENT COLUMN %s %s", name.SQL(), table.Identifier(column), table.Literal(comment)))
}
