package schema

import (
	"context"
	"slices"

	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/writer"
)

// A pattern over a connector's topics also matches those of its heartbeats, transactions and schema
// changes. Only their messages tell them from the others. So a table that nobody is to create has a
// stand-in too, and its absence is an error from the first message that is no control event.

// mayBeAbsent reports whether messages are read for a table that does not exist and will not be created.
func (t *Tables) mayBeAbsent(name table.Name) bool {
	return t.options.MayBeUnneeded && !t.growth.Create && name == t.Main()
}

// RequireTables fails if the contents need a table that does not exist and will not be created.
// If that has been made since the version was loaded, it reports the version as outdated.
func (t *Tables) RequireTables(ctx context.Context, version *Version, contents []transcode.Content) (isOutdated bool, err error) {
	own := version.Plans.Tables[0].Table
	needsTable := func(c transcode.Content) bool { return c.NeedsTable() }
	if !own.Missing || !t.mayBeAbsent(own.Name) || !slices.ContainsFunc(contents, needsTable) {
		return false, nil
	}

	_, err = t.store.Describe(ctx, own.Name)
	return err == nil, err
}

// standsInFor reports whether the error of reading a table calls for a stand-in that is never created.
func (t *Tables) standsInFor(name table.Name, err error) bool {
	return writer.IsMissing(err) && t.mayBeAbsent(name)
}
