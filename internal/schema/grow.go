package schema

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/cluster"
	"chsink/internal/infer"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/writer"
)

// CanGrow reports whether the configuration lets tables be created or widened.
func (t *Tables) CanGrow() bool { return t.growth.Allowed() }

// Grow creates the tables and adds the columns that some contents need. If it reports a change,
// the caller loads the tables and decodes the messages again.
func (t *Tables) Grow(ctx context.Context, version *Version, contents []transcode.Content) (changed bool, err error) {
	if isOutdated, err := t.RequireTables(ctx, version, contents); isOutdated || err != nil {
		return isOutdated, err
	}
	if !t.CanGrow() {
		return false, nil
	}

	changes, err := t.Changes(ctx, version, contents)
	widenings := version.Plans.Widenings(contents)
	if len(changes) == 0 && len(widenings) == 0 || err != nil {
		return false, err
	}

	// Senders take turns, as each would else use all the room that max_columns leaves.
	if err := t.growing.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer t.growing.Release(1)
	latest, err := t.Load(ctx)
	if err != nil || latest != version {
		return err == nil, err
	}

	for _, change := range changes {
		if change.NoOrder != nil {
			return false, problem.WithCause(status.CauseSchema, change.NoOrder)
		}
	}
	for _, change := range changes {
		err := t.apply(ctx, change)
		if name := writer.RefusedColumn(err, change.Columns); name != "" && !version.Plans.Bars(name) {
			t.bar(name, fmt.Errorf("the field %q cannot become a column: %w", name, err))
			continue
		}
		if err != nil {
			cause := problem.CauseOf(err, status.CauseSchema)
			return false, problem.WithCause(cause, fmt.Errorf("adapting %s to the messages: %w", change.Table.Name, err))
		}
		for _, warning := range change.Warnings {
			t.log.Warn(warning, "table", change.Table.Name.String())
		}
	}
	if err := t.widen(ctx, version, widenings); err != nil {
		return false, err
	}
	return true, nil
}

// Change is what one table needs, in the types and the engine that suit its servers.
type Change struct {
	transcode.Change
	storage infer.Storage
}

// CreateStatements writes what makes a missing table.
func (c Change) CreateStatements() (infer.Statements, error) {
	if c.NoOrder != nil {
		return infer.Statements{}, c.NoOrder
	}
	if c.Design != nil {
		return c.Design.Statements(c.Table.Name, c.storage)
	}
	statement, err := infer.Create(c.Table.Name, c.Columns, c.Key, c.storage)
	return infer.Statements{Table: statement}, err
}

// Changes lists what the tables need for contents that were decoded for the given version.
func (t *Tables) Changes(ctx context.Context, version *Version, contents []transcode.Content) ([]Change, error) {
	var changes []Change
	for _, change := range version.Plans.Changes(contents) {
		site, err := t.store.Site(ctx, change.Table.Name)
		if err != nil {
			return nil, err
		}

		if site.Version.Before(cluster.StableJSONVersion) {
			change.Columns = withJSONAsText(change.Columns)
		}
		changes = append(changes, Change{Change: change, storage: t.storageAt(site)})
	}
	return changes, nil
}

func withJSONAsText(columns []table.Column) []table.Column {
	columns = slices.Clone(columns)
	for i, c := range columns {
		columns[i].Type = strings.ReplaceAll(c.Type, "JSON", "Nullable(String)")
	}
	return columns
}

// storageAt has a table replicated where that needs no choice from the configuration.
func (t *Tables) storageAt(site cluster.Site) infer.Storage {
	storage := t.options.Storage
	storage.InCloud = site.Replication == cluster.ByCloud
	if site.Replication == cluster.ByDatabase && !t.options.NamesEngine {
		storage.Engine = "Replicated" + cmp.Or(storage.Engine, "MergeTree")
	}
	return storage
}

func (t *Tables) apply(ctx context.Context, change Change) error {
	name := change.Table.Name
	if !change.Table.Missing {
		if err := t.store.AddColumns(ctx, name, change.Columns); err != nil {
			return err
		}
		t.log.Info("added columns", "to", name.String(), "columns", (&table.Table{Columns: change.Columns}).Definition())
		return nil
	}

	statements, err := change.CreateStatements()
	if err != nil {
		return err
	}
	if statements.Lookup != "" {
		lookup, _ := change.Design.Lookup.Names(name)
		err = t.create(ctx, lookup, statements.Lookup)
	}
	if err == nil {
		err = t.create(ctx, name, statements.Table)
	}
	if writer.RefusesStatement(err) {
		return infer.ExplainRefusal(err, change.storage.Expressions(), change.Columns)
	}
	return err
}

func (t *Tables) create(ctx context.Context, name table.Name, statement string) error {
	if err := t.store.Create(ctx, name, statement); err != nil {
		return err
	}
	t.log.Info("created a table", "statement", strings.Join(strings.Fields(statement), " "))
	return nil
}

// bar keeps one field whose column the server refuses from holding up all messages. Those that
// have it become dead letters, but only after the server has taken the other columns.
func (t *Tables) bar(name string, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := *t.current
	next.Plans = next.Plans.Barring(name, refusal)
	t.current = &next
}
