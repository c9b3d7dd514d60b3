package writer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const (
	queryTimeout = 20 * time.Second
	// ddlTimeout is above the three minutes for which a Replicated database waits for its replicas.
	ddlTimeout = 200 * time.Second
)

// querier runs queries and DDL on one server, through clickhouse-go. It takes no settings: the
// driver would also put those of a context on the hello with which it opens a connection.
//
// It is safe for concurrent use. mu is never held during a query, nor with another lock.
type querier struct {
	endpoint *endpoint
	overHTTP *httpClient // nil for the native protocol
	// patience, unless 0, replaces queryTimeout.
	patience time.Duration

	mu       sync.Mutex
	pool     driver.Conn // nil until the first use
	password string      // with which pool logs in
}

// query calls scan for each row. The statement must have its values as literals, since the
// driver's own binding would also rewrite marks inside quoted names.
func (q *querier) query(ctx context.Context, sql string, scan func(driver.Rows) error) error {
	ctx, cancel := withHiddenTimeout(ctx, cmp.Or(q.patience, queryTimeout))
	defer cancel()

	pool, err := q.currentPool()
	if err != nil {
		return q.endpoint.explain(err)
	}
	rows, err := pool.Query(ctx, q.uncacheable(sql))
	if err != nil {
		return q.endpoint.explain(err)
	}
	defer rows.Close()

	for rows.Next() {
		if err := scan(rows); err != nil {
			return fmt.Errorf("reading the answer to %.200s: %w", sql, err)
		}
	}
	return q.endpoint.explain(rows.Err())
}

// uncacheable keeps a proxy from answering with what the server said to the same text before.
func (q *querier) uncacheable(sql string) string {
	if q.overHTTP == nil {
		return sql
	}
	return sql + uniqueComment()
}

// exec runs DDL.
func (q *querier) exec(ctx context.Context, sql string) error {
	ctx, cancel := withHiddenTimeout(ctx, ddlTimeout)
	defer cancel()

	pool, err := q.currentPool()
	if err != nil {
		return q.endpoint.explain(err)
	}
	return q.endpoint.explain(pool.Exec(ctx, sql))
}

// currentPool returns the driver's connections, and replaces them when the password has been rotated.
func (q *querier) currentPool() (driver.Conn, error) {
	password := q.endpoint.password()

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pool != nil && q.password == password {
		return q.pool, nil
	}

	pool, err := clickhouse.Open(q.driverOptions(password))
	if err != nil {
		return nil, err
	}
	if q.pool != nil {
		q.pool.Close() // queries under way finish
	}
	q.pool = pool
	q.password = password
	return pool, nil
}

func (q *querier) driverOptions(password string) *clickhouse.Options {
	options := &clickhouse.Options{
		Addr:         []string{q.endpoint.address},
		Auth:         clickhouse.Auth{Username: q.endpoint.user, Password: password},
		DialTimeout:  11 * time.Second, // so that an address which takes no connection fails as such, a second before
		ReadTimeout:  max(ddlTimeout, q.patience),
		MaxOpenConns: 2 * maxIdle,
		MaxIdleConns: maxIdle,
		DialContext:  func(ctx context.Context, _ string) (net.Conn, error) { return q.endpoint.dial(ctx) },
	}
	if q.overHTTP != nil {
		options.Protocol = clickhouse.HTTP
		options.TransportFunc = func(*http.Transport) (http.RoundTripper, error) { return q.overHTTP, nil }
	}
	return options
}

func (q *querier) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pool != nil {
		q.pool.Close()
	}
}

// withHiddenTimeout returns a context that ends with its parent or after the timeout, but shows
// no deadline. The driver turns a deadline into a setting, which a user may not be allowed to change.
func withHiddenTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stopFollowing := context.AfterFunc(parent, cancel)
	timer := time.AfterFunc(timeout, cancel)

	return ctx, func() {
		stopFollowing()
		timer.Stop()
		cancel()
	}
}
