package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"chsink/internal/config"
	"chsink/internal/store"
	"chsink/internal/table"
)

// MissingDatabases has, for each database that a configuration needs and does not find, the
// addresses of the servers that lack it.
type MissingDatabases map[string][]string

// FindMissingDatabases looks for the databases of the tables on every shard, and for that of the
// dead letters on the first.
func FindMissingDatabases(ctx context.Context, servers store.Cluster, cfg *config.Config) MissingDatabases {
	finder, canFind := servers.(store.Databases)
	if !canFind {
		return nil
	}

	needed, hasTables := map[string]bool{}, map[string]bool{}
	for _, m := range cfg.Mappings {
		for _, name := range databasesOf(m) {
			needed[name], hasTables[name] = true, true
		}
		if !m.DeadLetters.Stop {
			needed[cfg.ClickHouse.Database] = true
		}
	}

	missing := MissingDatabases{}
	for _, absent := range finder.MissingDatabases(ctx, slices.Sorted(maps.Keys(needed))) {
		if hasTables[absent.Name] || absent.ShardIndex == 0 {
			missing[absent.Name] = append(missing[absent.Name], absent.Address)
		}
	}
	return missing
}

// databasesOf lists those of a mapping's own tables and of its routes.
func databasesOf(m *config.Mapping) []string {
	names := []string{m.Database}
	for _, route := range m.Routes {
		names = append(names, route.Database)
	}
	return names
}

// Findings has one problem for each database.
func (missing MissingDatabases) Findings() []Finding {
	var findings []Finding
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		text := fmt.Sprintf("database %s does not exist on %s, and sink creates no databases; correct the name, or run there: CREATE DATABASE %s",
			name, strings.Join(missing[name], " and "), table.Identifier(name))
		findings = append(findings, Finding{Level: Problem, Text: text})
	}
	return findings
}

// skipsFor reports whether a subject cannot be checked for want of one of the databases, and then notes that.
func (c checker) skipsFor(subject string, databases ...string) bool {
	for _, name := range databases {
		if len(c.missing[name]) > 0 {
			c.report(Finding{Level: Note, Text: subject + ": not checked without the database " + name})
			return true
		}
	}
	return false
}
