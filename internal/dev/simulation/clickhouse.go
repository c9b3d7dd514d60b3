package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/table"
	"chsink/writer"
)

// The error codes that the model answers with.
const (
	codeUnknownTable        = 60
	codeTimeoutExceeded     = 159
	codeMemoryLimitExceeded = 241
	codeTableIsReadOnly     = 242
	codeTooManyParts        = 252
	codeFunctionThrowIf     = 395
	codeViolatedConstraint  = 469
)

const (
	// settledAfter is how long package writer lets a server be up before it opens an insert there.
	settledAfter = 2 * time.Second
	// Database has all tables of the model.
	Database = "default"
)

// ClickHouse models a cluster. It is not safe for concurrent use.
type ClickHouse struct {
	// trialTime is a time.Duration.
	trialTime atomic.Int64

	servers []*server
	// shards has the data of each shard, by table.
	shards []map[string]*storage
	// deadLetters has the value of each message that is one.
	deadLetters map[string]bool
	// framed has the rows that one scratch has refused in two outages of a view, with a working
	// view in between. Nothing tells those from rows that are at fault.
	framed map[uint64]bool
	trials int
}

// server is one replica of a shard.
type server struct {
	address string
	version cluster.Version
	// replicated says that its tables log a token and store its part as one step.
	replicated bool
	data       map[string]*storage
	// definitions are its own, as an ALTER reaches one server after another.
	definitions map[string]*table.Table

	// skew is how far its clock is ahead.
	skew time.Duration
	down bool
	// readOnly says that it has lost Keeper. It then answers queries, and fails inserts.
	readOnly bool
	started  time.Time
	// nextInsert, unless nil, decides how the next insert ends.
	nextInsert func() interruption
}

// NewClickHouse returns servers that have been up for a day. With several replicas, the tables are replicated.
func NewClickHouse(shards, replicas int) *ClickHouse {
	c := &ClickHouse{deadLetters: map[string]bool{}, framed: map[uint64]bool{}}
	for shard := range shards {
		data := map[string]*storage{}
		c.shards = append(c.shards, data)
		for replica := range replicas {
			c.servers = append(c.servers, &server{
				address: addressOf(shard, replica), replicated: replicas > 1, data: data, definitions: map[string]*table.Table{},
				started: time.Now().Add(-24 * time.Hour),
			})
		}
	}
	return c
}

func addressOf(shard, replica int) string { return fmt.Sprintf("s%dr%d.test:9000", shard, replica) }

func (c *ClickHouse) serverAt(address string) *server {
	return c.servers[slices.IndexFunc(c.servers, func(s *server) bool { return s.address == address })]
}

// CreateTable makes a table with the Columns on every server.
func (c *ClickHouse) CreateTable(name string, options TableOptions) {
	for _, data := range c.shards {
		data[name] = newStorage(options)
	}
	for _, s := range c.servers {
		s.definitions[name] = &table.Table{Name: table.Name{Database: Database, Table: name}, Zone: "UTC", Columns: Columns()}
	}
}

// Retype alters a column of all tables, on every server at once.
func (c *ClickHouse) Retype(column, typ string) {
	for _, s := range c.servers {
		s.retype(column, typ)
	}
}

// SetViewThrows breaks or mends a table's view.
func (c *ClickHouse) SetViewThrows(name string, throws bool) {
	for _, data := range c.shards {
		if throws && !data[name].viewThrows {
			data[name].viewBreaks++
		}
		data[name].viewThrows = throws
	}
}

// Trials counts the round trips of scratches, but for those that have found a table's rows all good.
func (c *ClickHouse) Trials() int { return c.trials }

// SetTrialTime has each Try of a scratch take so long.
func (c *ClickHouse) SetTrialTime(takes time.Duration) { c.trialTime.Store(int64(takes)) }

// Stop takes all servers down.
func (c *ClickHouse) Stop() {
	for _, s := range c.servers {
		s.down = true
	}
}

// SetVersion upgrades all servers.
func (c *ClickHouse) SetVersion(version cluster.Version) {
	for _, s := range c.servers {
		s.version = version
	}
}

// setWindow alters that of all tables and views.
func (c *ClickHouse) setWindow(window int) {
	for _, data := range c.shards {
		for t := range maps.Values(data) {
			t.Window = window
			if t.view != nil {
				t.view.Window = window
			}
		}
	}
}

// Rows lists those of a table and those of its view's target, on all shards.
func (c *ClickHouse) Rows(name string) (rows, inView []Row) {
	for _, data := range c.shards {
		rows = append(rows, data[name].rows...)
		if view := data[name].view; view != nil {
			inView = append(inView, view.rows...)
		}
	}
	return rows, inView
}

func (s *server) retype(column, typ string) {
	for name, before := range s.definitions {
		after := *before
		after.Columns = slices.Clone(before.Columns)
		after.Columns[slices.IndexFunc(after.Columns, func(c table.Column) bool { return c.Name == column })].Type = typ
		s.definitions[name] = &after
	}
}

func (s *server) start() {
	s.down = false
	s.started = time.Now()
}

func (s *server) failure(class writer.Class, code int, message string) *writer.Error {
	return &writer.Error{Class: class, Code: code, Message: s.address + ": " + message}
}

// checkUp fails as a connection to a server that is down does.
func (s *server) checkUp() error {
	if s.down {
		return s.failure(writer.Transient, 0, "connection refused")
	}
	return nil
}

// clock has the precision of the real one: milliseconds, and an uptime in whole seconds.
func (s *server) clock() cluster.Clock {
	now := time.Now().Add(s.skew).Truncate(time.Millisecond)
	return cluster.Clock{Now: now, Started: now.Add(-time.Since(s.started).Truncate(time.Second))}
}

func (s *server) describe(name table.Name) (*table.Table, error) {
	if err := s.checkUp(); err != nil {
		return nil, err
	}
	if s.definitions[name.Table] == nil {
		return nil, s.failure(writer.Schema, codeUnknownTable, "there is no such table")
	}
	return s.definitions[name.Table], nil
}

// checkTable fails unless the server has this very version of a table.
func (s *server) checkTable(planned *table.Table) error {
	actual, err := s.describe(planned.Name)
	if err == nil && !actual.Equal(planned) {
		return s.failure(writer.Schema, 0, "the columns have changed")
	}
	return err
}

func (s *server) guard(name table.Name) *writer.Guard {
	t := s.data[name.Table]
	g := &writer.Guard{Engine: "MergeTree", HasViews: t.view != nil, Window: t.Window, WindowTime: t.WindowTime, Replicated: s.replicated}
	if s.replicated {
		g.Engine = "ReplicatedMergeTree"
	}
	g.Targets = []cluster.Target{{Name: name, Window: t.Window, Replicated: s.replicated}}
	if t.HidesView {
		g.HasViews = false
		g.Cluster = "main"
	}
	if fault := cluster.CheckWindow(name, t.Window, s.replicated); fault != nil {
		g.Faults = append(g.Faults, fault)
	}
	return g
}

// connection is an insert that a server has opened.
type connection struct {
	server *server
	// opened is by the true clock, and openedThere by the server's.
	opened, openedThere time.Time
	identity            cluster.Identity
	timeout             time.Duration
}

func (s *server) open(in writer.Insert) (connection, error) {
	if err := s.checkTable(in.Plan.Table); err != nil {
		return connection{}, err
	}
	if time.Since(s.started) < settledAfter {
		return connection{}, s.failure(writer.Transient, 0, "it has only just started")
	}
	identity := cluster.Identity{Name: s.address, Version: s.version}
	return connection{server: s, opened: time.Now(), openedThere: s.clock().Now, identity: identity, timeout: cmp.Or(in.Timeout, cluster.DefaultInsertTimeout)}, nil
}

// send stores the rows under the version of the table at which the insert was opened.
func (c connection) send(name, token string, rows []Row) (duplicate bool, err error) {
	s := c.server
	if s.down || s.started.After(c.opened) {
		return false, s.failure(writer.Transient, 0, "connection reset")
	}
	if time.Since(c.opened) > c.timeout {
		return false, s.failure(writer.Transient, codeTimeoutExceeded, "the insert is past its deadline")
	}

	if s.readOnly {
		return false, s.failure(writer.Transient, codeTableIsReadOnly, "the replica is read-only")
	}

	var cut interruption
	if decide := s.nextInsert; decide != nil && checkConstraint(rows) == nil {
		s.nextInsert = nil
		cut = decide()
	}
	return s.data[name].insert(token, rows, cut)
}
