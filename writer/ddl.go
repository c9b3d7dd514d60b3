package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// A table's reference server is the first that has it. Tables are created and widened there, and
// the others then get what that one has. So when several instances choose different types at
// once, the same one wins everywhere.

// slowServerWait is how long an earlier server is waited for when a later one has answered.
const slowServerWait = time.Second

// Describe reads a table's columns. The result is shared, and must not be changed.
func (w *Writer) Describe(ctx context.Context, name table.Name) (*table.Table, error) {
	t, _, err := w.reference(ctx, name)
	return t, err
}

// reference asks all servers side by side, and returns the table with its reference server. If
// none has the table, the server and the error are those of the first that said so.
func (w *Writer) reference(ctx context.Context, name table.Name) (*table.Table, *server, error) {
	servers, err := w.servers(ctx)
	if err != nil {
		return nil, nil, err
	}

	ctx, stopWaiting := context.WithTimeout(ctx, queryTimeout)
	defer stopWaiting()
	tables := make([]*table.Table, len(servers))
	outcomes := onEach(servers, func(i int, s *server) error {
		t, _, err := s.catalog.current(ctx, name)
		if err != nil {
			return err
		}

		tables[i] = t
		if i == 0 {
			stopWaiting()
		} else {
			time.AfterFunc(slowServerWait, stopWaiting)
		}
		return nil
	})

	first := slices.Index(outcomes, nil)
	if first < 0 {
		first = max(slices.IndexFunc(outcomes, IsMissing), 0)
	}
	return tables[first], servers[first], outcomes[first]
}

// Create runs a CREATE TABLE IF NOT EXISTS, unless a server has the table already. Then it
// spreads the table.
func (w *Writer) Create(ctx context.Context, name table.Name, statement string) error {
	_, s, err := w.reference(ctx, name)
	if s != nil && (err == nil || IsMissing(err)) {
		err = s.create(ctx, name, statement, err == nil)
	}
	if err != nil {
		return err
	}

	w.Spread(ctx, name)
	return nil
}

// create makes a table, unless it exists. Behind a balancer it may exist on some servers only,
// and the others then get a copy of that.
func (s *server) create(ctx context.Context, name table.Name, statement string, exists bool) error {
	balanced, err := s.sampler.isBalanced(ctx)
	if err != nil || exists && !balanced {
		return err
	}
	if !balanced {
		return s.define(ctx, name, statement)
	}

	existing, err := s.sampler.take(fmt.Sprintf("SELECT any(create_table_query) FROM system.tables WHERE database = %s AND name = %s",
		table.Literal(name.Database), table.Literal(name.Table)))
	if err != nil {
		return err
	}
	if d := (sqltext.Definition{Create: slices.Max(existing)}); d.Create != "" {
		statement = d.CreateIfMissing(false)
	}
	return s.define(ctx, name, statement)
}

// AddColumns adds those of the columns that the table does not have. Then it spreads the table.
func (w *Writer) AddColumns(ctx context.Context, name table.Name, columns []table.Column) error {
	_, s, err := w.reference(ctx, name)
	if err != nil {
		return err
	}

	d, err := s.catalog.definition(ctx, name)
	if err != nil {
		return err
	}
	if d.Engine == "Distributed" {
		return s.failure(Schema, fmt.Sprintf(
			"%s is Distributed, so a column added to it would store nothing; name the local table, and set clickhouse.cluster", name))
	}

	if err := addColumns(ctx, s, name, columns); err != nil {
		return err
	}
	w.Spread(ctx, name)
	return nil
}

func addColumns(ctx context.Context, s *server, name table.Name, columns []table.Column) error {
	if len(columns) == 0 {
		return nil
	}

	var clauses []string
	for _, c := range columns {
		clauses = append(clauses, "ADD COLUMN IF NOT EXISTS "+c.SQL())
	}
	return s.define(ctx, name, "ALTER TABLE "+name.SQL()+" "+strings.Join(clauses, ", "))
}

// Spread gives all servers the table and its columns. A server that fails is left to its next insert.
func (w *Writer) Spread(ctx context.Context, name table.Name) {
	servers, err := w.servers(ctx)
	if err != nil || len(servers) == 1 {
		return
	}
	onEach(servers, func(_ int, s *server) error { return w.spreadTo(ctx, name, s) })
}

// spreadTo gives one server the reference server's table, or the columns and the wider types that it lacks.
func (w *Writer) spreadTo(ctx context.Context, name table.Name, s *server) error {
	wanted, reference, err := w.reference(ctx, name)
	if err != nil || reference == s {
		return err
	}

	own, _, err := s.catalog.current(ctx, name)
	if IsMissing(err) {
		return copyTable(ctx, name, reference, s)
	}
	if err != nil {
		return err
	}

	var lacking []table.Column
	for _, c := range wanted.Columns {
		if !slices.ContainsFunc(own.Columns, func(other table.Column) bool { return other.Name == c.Name }) {
			lacking = append(lacking, c)
		}
	}
	if err := addColumns(ctx, s, name, lacking); err != nil {
		return err
	}
	return widenLike(ctx, reference, s, wanted, own)
}

// copyTable creates a table on one server as another defines it.
func copyTable(ctx context.Context, name table.Name, from, to *server) error {
	d, err := from.catalog.definition(ctx, name)
	if err != nil {
		return err
	}
	replicatesDDL, err := to.inReplicatedDatabase(ctx, name)
	if err != nil {
		return err
	}

	// A path in Keeper may name the table's UUID, which only a Replicated database shares by itself.
	withUUID := strings.Contains(d.EngineFull, "{uuid}") && !replicatesDDL
	return to.define(ctx, name, d.CreateIfMissing(withUUID))
}

// ErrUnverified is within the error of a check that could not be made.
var ErrUnverified = errors.New("unverified")

// CheckExpression verifies that the server can compile an expression over the columns. It creates nothing.
func (w *Writer) CheckExpression(ctx context.Context, expression string, columns []table.Column) error {
	var structure []string
	for _, c := range columns {
		structure = append(structure, table.Identifier(c.Name)+" "+c.Type)
	}

	// The line break ends a comment that the expression may have.
	query := fmt.Sprintf("SELECT ignore(%s\n) FROM null(%s)", expression, table.Literal(strings.Join(structure, ", ")))
	err := w.onFirstShard(ctx, func(s *server) error {
		return s.sql.query(ctx, query, func(driver.Rows) error { return nil })
	})
	if err != nil && !RefusesStatement(err) {
		return fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	return err
}

// CheckGrant verifies that the user has a privilege on a table.
func (w *Writer) CheckGrant(ctx context.Context, privilege string, name table.Name) error {
	return w.onFirstShard(ctx, func(s *server) error { return checkGrant(ctx, s, privilege, name) })
}

func checkGrant(ctx context.Context, s *server, privilege string, name table.Name) error {
	granted := uint8(1)
	err := s.sql.query(ctx, "CHECK GRANT "+privilege+" ON "+name.SQL(), func(row driver.Rows) error { return row.Scan(&granted) })

	switch {
	case codeOf(err) == codeSyntaxError:
		return fmt.Errorf("%w: whether %s is granted, as this server is too old to say", ErrUnverified, privilege)
	case err != nil:
		return err
	case granted == 0:
		return s.failure(Access, fmt.Sprintf("a grant is missing; run: GRANT %s ON %s TO %s", privilege, name.SQL(), table.Identifier(s.user)))
	}
	return nil
}
