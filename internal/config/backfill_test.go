package config

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"chsink/internal/filter"
)

// backfillOf derives a backfill of the first mapping, and fails if that changes it.
func backfillOf(t *testing.T, c *Config, b Backfill) (*Mapping, error) {
	t.Helper()
	before := *c.Mappings[0]
	derived, err := c.ForBackfill(c.Mappings[0], []string{"a"}, b)
	if !before.Equal(c.Mappings[0]) {
		t.Error("the loaded mapping has changed")
	}
	if err != nil {
		return nil, err
	}
	return derived.Mappings[0], nil
}

func TestBackfillRangeMustBeInOrderAndOver(t *testing.T) {
	now := time.Date(2025, 3, 4, 0, 0, 0, 0, time.UTC)
	for places, want := range map[string]string{
		"earliest latest": "<nil>", "2h 2h": "<nil>", "latest latest": "<nil>", "earliest 2025-03-04T00:00:00Z": "<nil>",
		"1h 2h": "is later than", "latest 1h": "is later than", "1h earliest": "is later than", "2026-01-01T00:00:00Z latest": "is later than",
		"1h 2025-03-04T00:00:01Z": "is in the future", "1h soon": "--to: write earliest",
	} {
		from, to, _ := strings.Cut(places, " ")
		if _, err := ParseBackfill(from, to, now); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", places, err, want)
		}
	}
}

func TestBackfillGroupFollowsItsArgumentsAlone(t *testing.T) {
	groupOf := func(keys, from, to, table, run string, now time.Time) string {
		b, err := ParseBackfill(from, to, now)
		b.Table, b.Run = table, run
		m, derivationErr := backfillOf(t, withMappings(t, "topic: a, table: t, "+keys), b)
		if err != nil || derivationErr != nil || m.Paused {
			t.Fatal(err, derivationErr)
		}
		return m.Group
	}
	now := time.Now()

	// A later release must find the same group.
	const stored = "chsink-backfill-bd30751e99c6"
	for _, same := range []string{groupOf("", "2h", "latest", "", "", now), groupOf("paused: true, strict: true", "120m", "latest", "t", "", now.Add(time.Hour))} {
		if same != stored {
			t.Errorf("got %s, want %s", same, stored)
		}
	}
	for _, other := range []string{
		groupOf("", "3h", "latest", "", "", now), groupOf("", "2h", "1h", "", "", now), groupOf("", "2h", "latest", "u", "", now),
		groupOf("", "2h", "latest", "", "again", now), groupOf("name: other", "2h", "latest", "", "", now),
		groupOf("group: "+strings.Repeat("g", 120), "2h", "latest", "", "", now),
	} {
		if other == stored || !regexp.MustCompile(`^[\w-]{1,115}$`).MatchString(other) {
			t.Errorf("other arguments have the group %s", other)
		}
	}
}

func TestBackfillIntoAnotherTableTakesWhatTheOwnTableWould(t *testing.T) {
	for keys, want := range map[string]string{
		"routes: [{when: x, table: r, continue: true}]":                                      "",
		"filter: f // why, routes: [{when: x, table: r}, {when: y, table: s}]":               "(f // why\n) && (!(x) && (!(y)))",
		"routes: [{when: x, table: t}, {when: y, table: r}, {when: z, table: t}]":            "(x) || (!(y))",
		"filter: f, routes: [{when: x, table: r, continue: true}], dead_letters: {topic: d}": "(f)",
	} {
		m, err := backfillOf(t, withMappings(t, "topic: a, table: t, "+keys), Backfill{Table: "db.u"})
		if err != nil {
			t.Fatal(err)
		}
		if m.Filter != want || m.Routes != nil || m.Name != "a@db.u" || m.DeadLetters.Topic != "" {
			t.Errorf("with %s the copy is %+v", keys, m)
		}
		if _, err := filter.Compile(m.Filter); err != nil && want != "" {
			t.Error(err)
		}
	}
}

func TestBackfillKnowsPatternsAndTruncations(t *testing.T) {
	const (
		pattern = "name: m, topic_pattern: '(a)', table_from_topic: $1"
		stream  = "topic: a, table: t, envelope: debezium, debezium: {truncate: apply"
	)
	check := func(keys, table, want string) {
		t.Helper()
		m, err := backfillOf(t, withMappings(t, keys, "topic: b, table: taken"), Backfill{Table: table})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s, applies: %v, beside %q", m.TableFor("a").Table, m.Debezium.AppliesTruncations(), m.OtherWriter("a", nil))
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s into %q: got %s, want %s", keys, table, got, want)
		}
	}
	check(pattern, "", `a, applies: false, beside ""`)
	check(pattern, "new_$1", `new_a, applies: false, beside ""`)
	check(pattern, "$0", `beside "mapping m"`)
	check(pattern, "one", "like --table '$1_new'")
	check(pattern, "$2", "$2 is no group")
	check(pattern, "db.", "must be a table's name")
	check(stream+"}", "", "fill another table with --table")
	check(stream+"}", "u", `u, applies: true, beside ""`)
	check(stream+"}", "taken", `beside "mapping b"`)
	check(stream+", version: source}", "u", "u, applies: false")
}
