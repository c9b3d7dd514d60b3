package pipeline

import (
	"fmt"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

func TestCheckNamesAMissingDatabaseOnce(t *testing.T) {
	f := newFixture(t, "t", "u")
	f.db.Query("CREATE TABLE t (id UInt64) ENGINE = MergeTree ORDER BY id")
	first, second := f.db.Relay.Address(), testenv.OwnClickHouse(t).Native

	// check expects the report to name so many problems, and to ask for a database that often.
	check := func(clickhouse, mappings string, problems, databases int, wanted ...string) {
		t.Helper()
		p, err := NewFromBytes(fmt.Appendf(nil, "sources: {main: {brokers: [%q]}}\nclickhouse: {%s}\nmappings: [%s]", f.broker.Address, clickhouse, mappings), f.options)
		testenv.Check(t, err)
		defer p.Close()

		var out strings.Builder
		err = p.Check(t.Context(), &out)
		report := out.String()
		isRight := (err != nil) == (problems > 0) && strings.Count(report, "PROBLEM") == problems && strings.Count(report, "CREATE DATABASE") == databases
		for _, want := range wanted {
			isRight = isRight && strings.Contains(report, want)
		}
		if !isRight {
			t.Errorf("%s; %s\nwant %d problem(s) and %q, got %v and:\n%s", clickhouse, mappings, problems, wanted, err, report)
		}
	}
	const statement = "CREATE DATABASE `absent`"
	server, own := fmt.Sprintf("addresses: [%q], database: ", first), f.db.Name

	check(server+"absent", "{topic: t, table: t}, {topic: u, table: u, schema: {create: true}}", 1, 1, "database absent does not exist on "+first, statement)
	check(server+own, "{topic: t, table: t, database: absent, schema: {create: true}}", 1, 1, statement)
	check(server+own, "{topic_pattern: none.*, table_from_topic: $0, database: absent, schema: {create: true}}", 1, 1, statement)
	check(server+own, "{topic: t, table: t, routes: [{when: id > 1, table: r, database: absent}]}", 1, 1, statement)
	check(fmt.Sprintf("addresses: [%q], protocol: http, database: absent", f.db.Server.HTTP), "{topic: t, table: t}", 1, 1, statement)

	// Only the dead letters need clickhouse.database here.
	check(server+"absent", "{topic: t, table: t, database: "+own+"}", 1, 1, statement, "takes inserts")
	check(server+"absent", "{topic: t, table: t, database: "+own+", dead_letters: {stop: true}}", 0, 0)

	// The second shard lacks the database, and has no dead letters.
	shards := fmt.Sprintf("shards: [[%q], [%q]], database: %s", first, second, own)
	check(shards, "{topic: t, table: t, schema: {create: true}}", 1, 1, "does not exist on "+second+",")
	check(shards, "{topic: t, table: t, database: default, schema: {create: true}}", 0, 0)

	// This user has grants only in the database granted, which the second server lacks.
	const loader = "username: loader, password: loader-secret, "
	check(loader+server+own, "{topic: t, table: t}", 1, 0, "has no grant")
	check(fmt.Sprintf("%saddresses: [%q], database: granted", loader, second), "{topic: t, table: t}", 1, 1, "CREATE DATABASE `granted`")
}
