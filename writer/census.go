package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/census"
	"chsink/internal/cluster"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

const (
	// scanTimeout is how long one of an audit's queries may take.
	scanTimeout = time.Hour
	// pageOffsets bounds the dead letters of one answer to an audit.
	pageOffsets = 50_000
	// censusPause lies between two looks at something that an audit waits for.
	censusPause = 200 * time.Millisecond
)

// filterStep matches a line of EXPLAIN that begins a filter.
var filterStep = regexp.MustCompile(`^\W*(Filter|Row level filter|Prewhere filter)\b`)

// Census returns the servers as an audit asks them.
func (w *Writer) Census() census.Servers { return censusServers{w} }

// censusServers implements census.Servers, which documents its methods.
type censusServers struct{ writer *Writer }

// scanSettings keep a profile from cutting an answer short or from changing it. An audit would take that for missing rows.
func scanSettings() []cluster.Setting {
	return []cluster.Setting{
		{Name: "timeout_overflow_mode", Value: "throw"},
		{Name: "read_overflow_mode", Value: "throw"},
		{Name: "read_overflow_mode_leaf", Value: "throw"},
		{Name: "group_by_overflow_mode", Value: "throw"},
		{Name: "sort_overflow_mode", Value: "throw"},
		{Name: "result_overflow_mode", Value: "throw"},
		{Name: "skip_unavailable_shards", Value: "0"},
		{Name: "use_query_cache", Value: "0"},
		{Name: "final", Value: "0"},
	}
}

// scan runs one of an audit's queries on a table. Each row of the answer ends with the number of
// its rows, which read puts into total: over HTTP, the driver can take an answer that breaks off for a whole one.
func (s *server) scan(ctx context.Context, d *sqltext.Definition, query string, read func(row driver.Rows, total *uint64) error) error {
	settings := scanSettings()
	if d.IsShared() {
		settings = append(settings, cluster.Setting{Name: "select_sequential_consistency", Value: "1"})
	}
	from := " FROM (" + query + ")" + settingsClause(settings)

	var received, total uint64
	ask := func() error {
		return s.scans.query(ctx, "SELECT *, count() OVER ()"+from, func(row driver.Rows) error {
			received++
			return read(row, &total)
		})
	}
	err := ask()

	// An empty answer has no such number, so that is asked for by itself. Its rows may have come just now.
	if err == nil && received == 0 && s.scans.overHTTP != nil {
		total = 1 // in case this answer is lost too
		err = s.scans.query(ctx, "SELECT count()"+from, func(row driver.Rows) error { return row.Scan(&total) })
		if err == nil && total > 0 {
			err = ask()
		}
	}

	switch {
	case codeOf(err) == codeAccessDenied:
		return fmt.Errorf("%w; run: GRANT SELECT ON %s TO %s", err, d.Name.SQL(), table.Identifier(s.user))
	case codeOf(err) == codeTimeoutExceeded:
		return fmt.Errorf("%w; raise max_execution_time for the user %s, as an audit scans the position columns of %s", err, s.user, d.Name)
	case err == nil && received != total:
		return s.failure(Transient, fmt.Sprintf("the answer about %s broke off after %d of %d rows", d.Name, received, total))
	}
	return err
}

// filtersRows reports whether the server keeps rows of a table from this user, by a row policy or
// by additional_table_filters. The plan of a query shows that, and takes no grant beyond SELECT.
func (s *server) filtersRows(ctx context.Context, name table.Name) (isFiltered bool, err error) {
	err = s.sql.query(ctx, "EXPLAIN actions = 1 SELECT 1 FROM "+name.SQL()+" SETTINGS final = 0", func(row driver.Rows) error {
		var line string
		err := row.Scan(&line)
		isFiltered = isFiltered || filterStep.MatchString(line)
		return err
	})
	if codeOf(err) == codeAccessDenied {
		return false, nil // the first scan names the grant
	}
	return isFiltered, err
}

// letterState is one version of a dead letter.
type letterState struct {
	offset, milliseconds int64
	isReplayed           bool
}

func (c censusServers) Letters(ctx context.Context, name table.Name, mapping string, r census.Range) (letters []census.Letter, end int64, err error) {
	shards, err := c.writer.Shards(ctx)
	if err != nil {
		return nil, 0, err
	}

	// Any server of the first shard may have a letter, and of several versions the latest counts.
	var states []letterState
	end = r.End
	for _, s := range shards[0].servers {
		page, err := readLetterStates(ctx, s, name, mapping, r)
		if err != nil {
			return nil, 0, err
		}
		if len(page) == pageOffsets {
			last := slices.MaxFunc(page, func(a, b letterState) int { return cmp.Compare(a.offset, b.offset) })
			end = min(end, last.offset+1)
		}
		states = append(states, page...)
	}

	slices.SortFunc(states, func(a, b letterState) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(b.milliseconds, a.milliseconds))
	})
	for _, state := range slices.CompactFunc(states, func(a, b letterState) bool { return a.offset == b.offset }) {
		if state.offset < end {
			letters = append(letters, census.Letter{Offset: state.offset, IsReplayed: state.isReplayed})
		}
	}
	return letters, end, nil
}

// readLetterStates reads the first page of a range. A server without the table has no letters.
func readLetterStates(ctx context.Context, s *server, name table.Name, mapping string, r census.Range) (states []letterState, err error) {
	d, err := s.catalog.definition(ctx, name)
	if IsMissing(err) {
		return nil, nil
	}
	if err == nil {
		err = checkShowsAllLetters(ctx, s, name)
	}
	if err != nil {
		return nil, err
	}

	ofPartition := "1"
	if r.Partition.Name != "" {
		ofPartition = "partition = " + table.Literal(r.Partition.Name)
	}

	// A letter has no topic_id if the broker had none at the time.
	query := fmt.Sprintf(`SELECT offset, toUnixTimestamp64Milli(max(time)), toBool(argMax(state, time) = 'replayed') FROM %s
		WHERE mapping = %s AND topic = %s AND topic_id IN ('', %s) AND %s AND offset >= %d AND offset < %d
		GROUP BY offset ORDER BY offset LIMIT %d`,
		name.SQL(), table.Literal(mapping), table.Literal(r.Partition.Topic), table.Literal(r.Partition.TopicID), ofPartition,
		r.Start, r.End, pageOffsets)
	err = s.scan(ctx, d, query, func(row driver.Rows, total *uint64) error {
		var state letterState
		err := row.Scan(&state.offset, &state.milliseconds, &state.isReplayed, total)
		states = append(states, state)
		return err
	})
	return states, err
}

func (c censusServers) LetterLifetime(ctx context.Context, name table.Name) (time.Duration, error) {
	least := census.Forever
	err := c.writer.onFirstShard(ctx, func(s *server) error {
		d, err := s.catalog.definition(ctx, name)
		if err != nil {
			return err
		}

		lifetimes, areKnown := d.Lifetimes()
		for _, lifetime := range lifetimes {
			least = min(least, lifetime.Least)
		}
		if !areKnown {
			least = 0
		}
		return nil
	})
	if IsMissing(err) {
		return census.Forever, nil
	}
	return least, err
}

// AwaitInserts passes over a server that is away, or that does not show the user its processes.
func (c censusServers) AwaitInserts(ctx context.Context, comment string, patience time.Duration) error {
	servers, err := c.writer.servers(ctx)
	if err != nil {
		return err
	}

	sql := "SELECT count() FROM system.processes WHERE Settings['log_comment'] = " + table.Literal(comment)
	deadline := time.Now().Add(patience)
	outcomes := onEach(servers, func(_ int, s *server) error {
		for {
			var running uint64
			err := s.sql.query(ctx, sql, func(row driver.Rows) error { return row.Scan(&running) })
			if err != nil || running == 0 || time.Now().After(deadline) {
				return ctx.Err()
			}
			if err := awaitNextLook(ctx); err != nil {
				return err
			}
		}
	})
	return errors.Join(outcomes...)
}

func awaitNextLook(ctx context.Context) error {
	select {
	case <-time.After(censusPause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// literalList quotes texts, each once, and separates them with commas.
func literalList(texts []string) string {
	literals := make([]string, len(texts))
	for i, text := range texts {
		literals[i] = table.Literal(text)
	}
	slices.Sort(literals)
	return strings.Join(slices.Compact(literals), ", ")
}
