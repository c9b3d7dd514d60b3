package writer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/cluster"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

const (
	// columnHash hashes a row of system.columns. A table's version is the XOR of its columns' hashes.
	columnHash = "sipHash64(position, name, type, default_kind, default_expression, timezone(), comment, is_in_sorting_key, is_in_partition_key)"
	// allYears is two expressions for table.AllYears. A server that does not hold the year gives its last one.
	allYears = "toBool(toInt32(toDate32('9000-01-01')) > 1000000), toBool(toInt64(toDateTime64('9000-01-01 00:00:00', 0, 'UTC')) > 100000000000)"
	// serverName is an expression for cluster.Identity.Name. Each of its parts can be the same on two servers.
	serverName = "concat(hostName(), ':', toString(tcpPort()), ' ', toString(serverUUID()))"
	// maxCachedTables bounds the tables that a catalog remembers.
	maxCachedTables = 20_000
	// maxTablesPerQuery bounds the tables of one versionQuery.
	maxTablesPerQuery = 500
	// While queries take longer than farAnswer, up to maxSending are under way at once. On a distant
	// server, each insert would else wait for another's round trip before its own.
	farAnswer  = 20 * time.Millisecond
	maxSending = 4
)

// catalog reads what one server's system tables say about a table.
//
// Every insert asks whether its table has changed. All who ask at about the same time share one
// query for the tables' versions, and columns are read only when a version has changed.
//
// It is safe for concurrent use. mu is never held during a query, nor with another lock.
type catalog struct {
	endpoint *endpoint
	sql      *querier

	mu     sync.Mutex
	tables map[table.Name]cachedTable
	// queued are the queries that have not been sent, and that a caller may still join.
	queued []*versionQuery
	// sending counts the goroutines that run sendQueued.
	sending int
	// isFar says that the latest query has taken longer than farAnswer.
	isFar atomic.Bool
}

type cachedTable struct {
	table   *table.Table
	version uint64
}

// versionQuery is one query for the versions of several tables. While it is queued, catalog.mu
// guards it. Then it belongs to sendQueued, and once done is closed anyone may read it.
type versionQuery struct {
	versions map[table.Name]uint64 // 0 for a table that is missing
	answerer answerer
	err      error
	done     chan struct{}
}

// answerer is the server that has answered a query, and its clock at that moment.
type answerer struct {
	identity cluster.Identity
	clock    cluster.Clock
}

// current returns a table's columns as of some moment after the call, and who has said so.
// The table is shared, and must not be changed.
func (c *catalog) current(ctx context.Context, name table.Name) (*table.Table, answerer, error) {
	query, cached := c.enqueue(name)
	select {
	case <-query.done:
	case <-ctx.Done():
		return nil, answerer{}, c.endpoint.explain(ctx.Err())
	}

	version := query.versions[name]
	switch {
	case query.err != nil:
		return nil, answerer{}, query.err
	case version == 0:
		return nil, answerer{}, c.missing(name)
	case version == cached.version:
		return cached.table, query.answerer, nil
	}

	t, err := c.readColumns(ctx, name)
	return t, query.answerer, err
}

// enqueue adds a table to a query that has not been sent, and returns what is cached of it.
func (c *catalog) enqueue(name table.Name) (*versionQuery, cachedTable) {
	c.mu.Lock()
	defer c.mu.Unlock()

	if len(c.queued) == 0 || len(c.queued[len(c.queued)-1].versions) >= maxTablesPerQuery {
		c.queued = append(c.queued, &versionQuery{versions: map[table.Name]uint64{}, done: make(chan struct{})})
	}
	query := c.queued[len(c.queued)-1]
	query.versions[name] = 0

	if c.sending == 0 || c.sending < maxSending && c.isFar.Load() {
		c.sending++
		go c.sendQueued()
	}
	return query, c.tables[name]
}

// sendQueued sends one query after another until none is left. A query has many callers, so it
// runs under the context of none.
func (c *catalog) sendQueued() {
	for query := c.dequeue(); query != nil; query = c.dequeue() {
		began := time.Now()
		query.err = c.readVersions(context.Background(), query)
		c.isFar.Store(query.err == nil && time.Since(began) > farAnswer)
		close(query.done)
	}
}

// dequeue takes the oldest query. If it returns nil, the caller must stop sending.
func (c *catalog) dequeue() *versionQuery {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queued) == 0 {
		c.sending--
		return nil
	}

	query := c.queued[0]
	c.queued = slices.Delete(c.queued, 0, 1)
	return query
}

func (c *catalog) readVersions(ctx context.Context, query *versionQuery) error {
	databases, tables := map[string]bool{}, map[string]bool{}
	for name := range query.versions {
		databases[table.Literal(name.Database)] = true
		tables[table.Literal(name.Table)] = true
	}
	list := func(set map[string]bool) string { return strings.Join(slices.Collect(maps.Keys(set)), ", ") }
	sql := fmt.Sprintf(`SELECT database, table, groupBitXor(%s), toUnixTimestamp64Milli(now64()), uptime(), version(), %s
		FROM system.columns WHERE database IN (%s) AND table IN (%s) GROUP BY database, table`, columnHash, serverName, list(databases), list(tables))

	return c.sql.query(ctx, sql, func(row driver.Rows) error {
		var name table.Name
		var version uint64
		var now int64
		var uptime uint32
		var release, server string
		if err := row.Scan(&name.Database, &name.Table, &version, &now, &uptime, &release, &server); err != nil {
			return err
		}

		parsed, err := cluster.ParseVersion(release)
		query.versions[name] = version
		query.answerer = answerer{identity: cluster.Identity{Name: server, Version: parsed}, clock: newClock(now, uptime)}
		return err
	})
}

// readColumns reads a table from the server, and caches it.
func (c *catalog) readColumns(ctx context.Context, name table.Name) (*table.Table, error) {
	sql := fmt.Sprintf(`SELECT name, type, default_kind, default_expression, comment, timezone(), %s, %s,
		toBool(is_in_sorting_key), toBool(is_in_partition_key),
		(SELECT [any(if(empty(engine_full), engine, engine_full)), any(sorting_key)] FROM system.tables WHERE database = %[3]s AND name = %[4]s)
		FROM system.columns WHERE database = %[3]s AND table = %[4]s ORDER BY position`, allYears, columnHash, table.Literal(name.Database), table.Literal(name.Table))

	t := &table.Table{Name: name}
	var version uint64
	err := c.sql.query(ctx, sql, func(row driver.Rows) error {
		var column table.Column
		var comment string
		var engineAndOrder []string
		var sorts, partitions bool
		var hash uint64
		err := row.Scan(&column.Name, &column.Type, &column.Kind, &column.Expression, &comment, &t.Zone, &t.AllYears.Date32, &t.AllYears.DateTime64, &hash,
			&sorts, &partitions, &engineAndOrder)
		if err != nil {
			return err
		}

		if len(t.Columns) == 0 {
			t.Keys.Engine, t.Keys.Arguments = sqltext.SplitEngine(engineAndOrder[0])
			t.Keys.Bare = sqltext.BareNames(engineAndOrder[1])
		}
		if sorts {
			t.Keys.Sorting = append(t.Keys.Sorting, column.Name)
		}
		if partitions {
			t.Keys.Partition = append(t.Keys.Partition, column.Name)
		}
		column.Inferred = comment == table.InferredMark+column.Type
		column.SourceDefault = comment == table.SourceDefaultMark && column.Kind == "DEFAULT"
		column.FromSource = table.HasSourceMark(comment)
		t.Columns = append(t.Columns, column)
		version ^= hash
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(t.Columns) == 0 {
		return nil, c.missing(name)
	}
	t.Keys.Sorting, t.Keys.Partition = sqltext.InsertedBehind(t.Keys.Sorting, t), sqltext.InsertedBehind(t.Keys.Partition, t)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tables == nil || len(c.tables) >= maxCachedTables {
		c.tables = map[table.Name]cachedTable{}
	}
	c.tables[name] = cachedTable{table: t, version: version}
	return t, nil
}

// confirm checks that a table is still as planned, and returns who has said so.
func (c *catalog) confirm(ctx context.Context, planned *table.Table) (answerer, error) {
	t, by, err := c.current(ctx, planned.Name)
	if err == nil && !t.Equal(planned) {
		err = c.endpoint.failure(Schema, fmt.Sprintf("the columns, the keys or the time zone of %s have changed, or are not those on the first server", t.Name))
	}
	return by, err
}

// confirmSettled is confirm, but first waits until the server has been up for two seconds. A
// clock's Started can be a second late, so only then is the time that it returns certainly later
// than any reading of this start. A later Started then proves a restart.
func (c *catalog) confirmSettled(ctx context.Context, planned *table.Table) (answerer, error) {
	const settled, pause = 2 * time.Second, 200 * time.Millisecond
	for {
		by, err := c.confirm(ctx, planned)
		if err != nil || by.clock.Now.Sub(by.clock.Started) >= settled {
			return by, err
		}

		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return answerer{}, ctx.Err()
		}
	}
}

// definition reads a table's row of system.tables. That is never cached.
func (c *catalog) definition(ctx context.Context, name table.Name) (*sqltext.Definition, error) {
	sql := fmt.Sprintf(`SELECT toString(uuid), engine, engine_full, create_table_query, as_select, partition_key, sorting_key,
		dependencies_database, dependencies_table FROM system.tables WHERE database = %s AND name = %s`,
		table.Literal(name.Database), table.Literal(name.Table))

	var d *sqltext.Definition
	err := c.sql.query(ctx, sql, func(row driver.Rows) error {
		d = &sqltext.Definition{Name: name}
		var databases, views []string
		if err := row.Scan(&d.UUID, &d.Engine, &d.EngineFull, &d.Create, &d.Query, &d.PartitionKey, &d.SortingKey, &databases, &views); err != nil {
			return err
		}

		for i := range views {
			d.Views = append(d.Views, table.Name{Database: databases[i], Table: views[i]})
		}
		return nil
	})
	if err == nil && d == nil {
		return nil, c.missing(name)
	}
	return d, err
}

// missing is the error for a table that the system tables do not show.
func (c *catalog) missing(name table.Name) *Error {
	failure := c.endpoint.failure(Schema, fmt.Sprintf("table %s does not exist, or user %s has no grant on it", name, c.endpoint.user))
	failure.Code = codeUnknownTable
	return failure
}
