package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"chsink/internal/native"
)

// nativeTransport sends inserts over the native protocol, and keeps their connections for the next.
//
// It is safe for concurrent use. A connection belongs either to idle or to one insert or query.
// mu is never held during an exchange with the server, nor with another lock.
type nativeTransport struct {
	endpoint *endpoint

	mu   sync.Mutex
	idle []*native.Conn
}

// begin sends the statement, which starts the server's deadline, and checks the columns that
// the server then expects.
func (t *nativeTransport) begin(ctx context.Context, in Insert, settings requestSettings) (pendingInsert, error) {
	st := newStatement(in.Plan, in.Blocks, "")
	sql := st.sql(settings.all)

	var header []native.Column
	conn, err := t.onKeptOrNew(ctx, func(conn *native.Conn) (err error) {
		header, err = conn.Open(ctx, sql, packetSettings(settings, sql))
		return err
	})
	if err != nil {
		return nil, t.endpoint.explain(err)
	}

	st.block.Written = in.Uploaded
	insert := nativeInsert{transport: t, conn: conn, block: st.block}
	if difference := st.mismatch(header); difference != "" {
		insert.abandon(ctx)
		return nil, t.endpoint.failure(Schema, fmt.Sprintf("table %s is not as expected: %s", in.Plan.Table.Name, difference))
	}
	return insert, nil
}

func (t *nativeTransport) query(ctx context.Context, q transportQuery) (values []string, err error) {
	sql := q.sql + settingsClause(q.settings.all)
	run := func(conn *native.Conn) (err error) {
		values, err = conn.Query(ctx, sql, packetSettings(q.settings, sql), q.external)
		return err
	}

	if q.onNewConnection {
		conn, err := t.onNew(ctx, run)
		if err == nil {
			conn.Close()
		}
		return values, t.endpoint.explainFor(q, err)
	}

	conn, err := t.onKeptOrNew(ctx, run)
	if err == nil {
		t.putIdle(conn)
	}
	return values, t.endpoint.explainFor(q, err)
}

// echo uses a SELECT, which this protocol sends in the same packet as an INSERT.
func (t *nativeTransport) echo(ctx context.Context, _ Insert, settings requestSettings, expression string) (string, error) {
	values, err := t.query(ctx, transportQuery{sql: "SELECT " + expression, settings: settings})
	return strings.Join(values, ""), err
}

// onKeptOrNew starts a request that writes nothing on a kept connection, and returns that
// connection. If it has gone stale, or none is kept, a new one is used.
func (t *nativeTransport) onKeptOrNew(ctx context.Context, request func(*native.Conn) error) (*native.Conn, error) {
	if conn := t.takeIdle(); conn != nil {
		err := request(conn)
		if err == nil {
			return conn, nil
		}

		conn.Close()
		if _, answered := errors.AsType[*native.Exception](err); answered {
			return nil, err
		}
		t.close() // the other kept ones are no younger
	}
	return t.onNew(ctx, request)
}

func (t *nativeTransport) onNew(ctx context.Context, request func(*native.Conn) error) (*native.Conn, error) {
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := request(conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (t *nativeTransport) connect(ctx context.Context) (*native.Conn, error) {
	e := t.endpoint
	return native.Dial(ctx, native.Options{Dial: e.dial, User: e.user, Password: e.password(), Compression: e.compression})
}

// takeIdle returns the connection that was used last, or nil.
func (t *nativeTransport) takeIdle() *native.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) == 0 {
		return nil
	}

	last := len(t.idle) - 1
	conn := t.idle[last]
	t.idle = t.idle[:last]
	return conn
}

func (t *nativeTransport) putIdle(conn *native.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) < maxIdleNative {
		t.idle = append(t.idle, conn)
	} else {
		conn.Close()
	}
}

func (t *nativeTransport) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range t.idle {
		conn.Close()
	}
	t.idle = nil
}

// packetSettings repeats the statement's settings in the protocol's own place for them, where
// they also count before the statement is parsed.
func packetSettings(settings requestSettings, sql string) (packet []native.Setting) {
	for _, s := range slices.Concat(settings.all, settingsToParse(sql)) {
		packet = append(packet, native.Setting{Key: s.Name, Value: s.Value, Important: true})
	}
	return packet
}

// nativeInsert is an insert that the server has opened on conn.
type nativeInsert struct {
	transport *nativeTransport
	conn      *native.Conn
	block     native.Block
}

func (n nativeInsert) send(ctx context.Context, _ time.Time) (native.Receipt, error) {
	return n.finish(ctx, n.block)
}

func (n nativeInsert) abandon(ctx context.Context) {
	_, _ = n.finish(ctx, native.Block{}) // closing the connection ends the insert too
}

// finish ends the insert with a block, and keeps the connection if that succeeds.
func (n nativeInsert) finish(ctx context.Context, block native.Block) (native.Receipt, error) {
	receipt, err := n.conn.Send(ctx, block)
	if err != nil {
		n.conn.Close()
		return receipt, n.transport.endpoint.explainSent(err)
	}

	n.transport.putIdle(n.conn)
	return receipt, nil
}
