package config

import (
	"strings"
	"testing"
)

func TestKeysOfAChangeStreamThatWouldLoseRowsAreRefused(t *testing.T) {
	check := func(want string, mappings ...string) {
		t.Helper()
		_, err := load(t, servers+"mappings: [{envelope: debezium, "+strings.Join(mappings, "}, {")+"}]\n")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", mappings, err, want)
		}
	}
	const apply = "debezium: {truncate: apply}, "
	check("a table for each topic", apply+"topics: [a, b], table: t")
	check("a table for each topic", apply+"topic_pattern: 'a.*', table: t")
	check("routes that all topics", apply+"topic_pattern: 'a.*', table_from_topic: $0, routes: [{when: 'id > 1', table: u}]")
	check("mapping b fills", apply+"topic: a, table: t", "topic: b, table: u, group: other, routes: [{when: 'id > 1', table: t}]")
	check("a rule that fills _version", apply+"topic: a, table: t, columns: [{name: _version, from: updated}]")
	check("drops truncations", "topic: a, table: t, debezium: {truncate: apply, flattened: true}")
	check("a tombstone has no position", "topic: a, table: t, debezium: {version: source, tombstones: delete}")
	check("a rule that fills _version", "topic: a, table: t, debezium: {version: source}, columns: [{name: _version, from: updated}]")
}

func TestOtherWritersOfAChangeStreamsTables(t *testing.T) {
	c := withMappings(t,
		`name: all, envelope: debezium, debezium: {truncate: apply}, topic_pattern: '\w+\.(\w+)', table_from_topic: $1`,
		`topic: extra, table: users`,
	)
	all := c.Mappings[0]
	readers := map[string]*Mapping{"eu.orders": all, "us.orders": all, "eu.users": all, "eu.items": all, "extra": c.Mappings[1]}

	for topic, want := range map[string]string{"eu.orders": "topic us.orders", "eu.users": "topic extra", "eu.items": ""} {
		if got := all.OtherWriter(topic, readers); got != want {
			t.Errorf("%s: got %q, want %q", topic, got, want)
		}
	}
}

func TestSubjectsAreNoKeysOfChangeEvents(t *testing.T) {
	for sourceType, want := range map[string]bool{"kafka": false, "nats": true} {
		c := mustLoad(t, strings.Replace(minimal, "kafka", sourceType, 1)+"    envelope: debezium\n")
		if got := c.Mappings[0].TranscodeOptions().Debezium.IgnoresKeys; got != want {
			t.Errorf("on %s, the keys are ignored: %v", sourceType, got)
		}
	}
}
