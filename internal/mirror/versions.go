package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/table"
)

// VersionGuard keeps a table from getting versions that its rows cannot be compared with.
// It is safe for concurrent use.
//
// Every position in a source's log is above every offset. So a table can go from offsets to
// positions unless an older change is still to come, and back only when it is empty. The comment
// of its version column says which it has. That is read with the columns, so the guard asks no
// server while the table and the configuration agree, and each insert notices a change.
type VersionGuard struct {
	stream  Stream
	options *debezium.Options
}

// NewVersionGuard returns nil unless the messages are change events.
func NewVersionGuard(stream Stream) *VersionGuard {
	options := stream.Transcoder.Options().Debezium
	if options == nil {
		return nil
	}
	return &VersionGuard{stream: stream, options: options}
}

// Check fails if a table must not get the mapping's versions. Otherwise it lists the tables whose
// mark has to change first. It changes nothing.
func (g *VersionGuard) Check(ctx context.Context, version *schema.Version) (changing []table.Name, err error) {
	fromSource := g.options.VersionsFromSource()
	for _, plan := range version.Plans.Tables {
		t := plan.Table
		if t.Missing {
			continue
		}

		column := t.Column(g.options.VersionColumn)
		if fromSource && !holdsPositions(column.Type) {
			return nil, problem.Misfit(status.CauseSchema, fmt.Errorf(
				"debezium.version: source needs UInt64 or a wider type for %s of %s, which is %s", column.Name, t.Name, column.Type))
		}
		if column.FromSource == fromSource {
			continue
		}
		if err := g.checkChange(ctx, t.Name); err != nil {
			return nil, err
		}
		changing = append(changing, t.Name)
	}
	return changing, nil
}

func holdsPositions(typeName string) bool {
	return slices.Contains([]string{"UInt64", "UInt128", "UInt256", "Int128", "Int256"}, typeName)
}

// checkChange fails unless a table can go over to the mapping's versions.
func (g *VersionGuard) checkChange(ctx context.Context, name table.Name) error {
	mirrors, err := g.stream.mirrors()
	if err != nil {
		return err
	}
	hasRows, err := mirrors.HasRows(ctx, name)
	if err != nil {
		return fmt.Errorf("finding out whether %s has rows, as debezium.version has changed: %w", name, err)
	}
	if !hasRows {
		return nil
	}

	if !g.options.VersionsFromSource() {
		return problem.WithCause(status.CauseSchema, fmt.Errorf(
			"the rows of %s have positions in the source's log as their versions, and no offset could replace one; "+
				"set debezium.version: source, or empty the table with TRUNCATE TABLE and take a new snapshot", name))
	}
	return g.checkLetters(ctx, name)
}

// checkLetters fails if a dead letter that may go to a table is yet to be replayed.
func (g *VersionGuard) checkLetters(ctx context.Context, name table.Name) error {
	isOfRoute := name != g.stream.Transcoder.Own() // which all of a pattern's topics share
	errFound := errors.New("found one")
	err := g.stream.eachUnreplayed(ctx, func(l *decode.Letter) error {
		if isOfRoute || g.stream.TableFor(l.Partition.Topic) == name {
			return errFound
		}
		return nil
	})

	if errors.Is(err, errFound) {
		return problem.WithCause(status.CauseSchema, fmt.Errorf(
			"the rows of %s have offsets as their versions, and the mapping has dead letters that have not been replayed, which would replace newer rows "+
				"under debezium.version: source; replay them under version: offset, or delete them from %s", name, g.stream.DeadLetters.Plan().Table.Name))
	}
	if err != nil {
		return fmt.Errorf("looking for dead letters, as debezium.version has changed: %w", err)
	}
	return nil
}

// Settle is Check, and then changes the marks. If it reports a change, the caller loads the tables again.
func (g *VersionGuard) Settle(ctx context.Context, version *schema.Version) (changed bool, err error) {
	changing, err := g.Check(ctx, version)
	if err != nil {
		return false, err
	}

	for _, name := range changing {
		if err := g.mark(ctx, name); err != nil {
			return false, err
		}
		g.stream.Log.Info("a table gets another kind of version from now on", "to", name.String(), "version", g.options.Version)
	}
	return len(changing) > 0, nil
}

// Spread gives the mark of a table to the servers that lack it, and so refuse inserts.
func (g *VersionGuard) Spread(ctx context.Context, t *table.Table) error {
	if !t.Column(g.options.VersionColumn).FromSource {
		return nil
	}
	return g.mark(ctx, t.Name)
}

func (g *VersionGuard) mark(ctx context.Context, name table.Name) error {
	mirrors, err := g.stream.mirrors()
	if err == nil {
		err = mirrors.MarkVersions(ctx, name, g.options.VersionColumn, g.options.VersionsFromSource())
	}
	if err != nil {
		return fmt.Errorf("noting debezium.version in the comment of %s of %s: %w", g.options.VersionColumn, name, err)
	}
	return nil
}
