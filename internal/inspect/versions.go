package inspect

import (
	"context"

	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/table"
)

// checkVersions reports on the tables of a change stream that have another kind of version than the mapping.
func (c checker) checkVersions(ctx context.Context, own table.Name, version *schema.Version) {
	m := c.mapping
	guard := mirror.NewVersionGuard(m.streamInto(own))
	if guard == nil {
		return
	}

	changing, err := guard.Check(ctx, version)
	if err != nil {
		c.report(findingOf(err, "versions", ""))
	}
	for _, name := range changing {
		err := m.Store.CheckGrant(ctx, "ALTER COMMENT COLUMN", name)
		c.report(findingOf(err, "versions of "+name.String(), "can change to debezium.version: "+m.Config.Debezium.Version))
	}
}

// requireVersions fails if the mapping's versions do not suit the tables, which have been loaded.
func (m *Mapping) requireVersions(ctx context.Context, tables *schema.Tables) error {
	guard := mirror.NewVersionGuard(m.streamInto(tables.Main()))
	if guard == nil {
		return nil
	}
	_, err := guard.Check(ctx, tables.Current())
	return err
}
