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
)

// mutationWait is how long one try waits for a mutation. The server goes on with it after that.
const mutationWait = 10 * time.Second

// Deletion removes the rows of a table whose Column is Below a number. It remembers how far it
// has come, so the same one must be tried again after an error. It serves one goroutine.
type Deletion struct {
	Table  table.Name
	Column string
	Below  uint64

	progress  map[*server]*deletionProgress
	isRunning bool
}

// deletionProgress is how far a Deletion has come on one server.
type deletionProgress struct {
	isSent, isDone bool
	// isReplicated says that the server passes the mutation on to its replicas.
	isReplicated bool
	// earlier has the like mutations that the server had before this one was first sent. They
	// do not count, as rows may have been inserted since.
	earlier []mutation
}

// mutation is a row of system.mutations.
type mutation struct {
	id, failure string
	isDone      bool
}

// SQL is the statement, without its settings.
func (d *Deletion) SQL() string { return "ALTER TABLE " + d.Table.SQL() + " " + d.command() }

// IsRunning reports whether the latest try has met a mutation that only needs more time.
func (d *Deletion) IsRunning() bool { return d.isRunning }

func (d *Deletion) command() string {
	return fmt.Sprintf("DELETE WHERE %s < %d", table.Identifier(d.Column), d.Below)
}

// Delete runs a deletion on every server that has the table, and returns nil once the rows are gone.
// It does not wait for a replica that is away, if that will get the mutation from another.
func (w *Writer) Delete(ctx context.Context, d *Deletion) error {
	d.isRunning = false
	shards, err := w.Shards(ctx)
	if err != nil {
		return err
	}
	if d.progress == nil {
		d.progress = map[*server]*deletionProgress{}
	}

	// The shards all begin, even if the first takes long.
	var failures []error
	for _, sh := range shards {
		failures = append(failures, d.runOnShard(ctx, sh))
	}
	return errors.Join(failures...)
}

func (d *Deletion) runOnShard(ctx context.Context, sh *Shard) error {
	var away error
	isPassedOn := false
	for _, s := range sh.servers {
		if d.progress[s] == nil {
			d.progress[s] = &deletionProgress{}
		}
		progress := d.progress[s]

		switch err := d.runOn(ctx, s, progress); {
		case err == nil:
			progress.isDone = true
			isPassedOn = isPassedOn || progress.isReplicated
		case isUnavailable(err) && (codeOf(err) == 0 || IsReadOnly(err)):
			away = err
		default:
			return err
		}
	}

	if isPassedOn {
		return nil
	}
	return away
}

// runOn sends the statement only while no like mutation is running, so those never pile up.
func (d *Deletion) runOn(ctx context.Context, s *server, progress *deletionProgress) error {
	if progress.isDone {
		return nil
	}
	definition, err := s.catalog.definition(ctx, d.Table)
	if IsMissing(err) {
		return nil
	}
	if err != nil {
		return err
	}
	progress.isReplicated = definition.IsReplicated()

	mutations, err := d.likeMutations(ctx, s)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(mutations, func(m mutation) bool { return !m.isDone }); at >= 0 {
		return d.stillRunning(s, mutations[at].failure)
	}

	isNew := func(m mutation) bool { return !slices.Contains(progress.earlier, m) }
	if progress.isSent && slices.ContainsFunc(mutations, isNew) {
		return nil
	}
	progress.isSent = true
	progress.earlier = mutations

	waiting, cancel := context.WithTimeout(ctx, mutationWait)
	defer cancel()
	err = s.sql.exec(waiting, d.SQL()+" SETTINGS mutations_sync = 1")
	if err != nil && waiting.Err() != nil {
		return d.stillRunning(s, "")
	}
	return err
}

func (d *Deletion) stillRunning(s *server, failure string) error {
	if failure != "" {
		return fmt.Errorf("%s is still running on %s, and has failed so far: %s", d.SQL(), s.address, shorten(failure))
	}
	d.isRunning = true
	return fmt.Errorf("%s is still running on %s; system.mutations shows how far it is", d.SQL(), s.address)
}

// likeMutations lists the table's mutations that have the deletion's command.
func (d *Deletion) likeMutations(ctx context.Context, s *server) ([]mutation, error) {
	sql := fmt.Sprintf("SELECT mutation_id, command, toBool(is_done), if(is_done, '', latest_fail_reason) FROM system.mutations WHERE database = %s AND table = %s",
		table.Literal(d.Table.Database), table.Literal(d.Table.Table))
	// The server words a command anew, and its versions differ in quotes and brackets.
	bare := strings.NewReplacer("`", "", "(", "", ")", "").Replace

	var mutations []mutation
	err := s.sql.query(ctx, sql, func(row driver.Rows) error {
		var m mutation
		var command string
		err := row.Scan(&m.id, &command, &m.isDone, &m.failure)
		if bare(command) == bare(d.command()) {
			mutations = append(mutations, m)
		}
		return err
	})
	return mutations, err
}
