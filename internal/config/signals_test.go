package config

import (
	"strings"
	"testing"
)

func parseSignal(keys string) (*Config, error) {
	const head = "sources: {main: {brokers: [a:1]}}\nclickhouse: {addresses: [b:1]}\nmappings: [{topic: a, table: t, format: otlp_proto, "
	return Parse(Document{Name: "sink.yaml", Text: []byte(head + keys)}, builtIn())
}

func TestMistakesInMappingsOfSignals(t *testing.T) {
	for keys, want := range map[string]string{
		"":                                    "signal: is required",
		"signal: spans":                       `"spans" is not supported`,
		"signal: logs, unnest: a":             "unnest: does not apply",
		"signal: logs, exclude: [user.email]": "an attribute lies within ResourceAttributes or ScopeAttributes or LogAttributes",
		`signal: logs, exclude: ['LogAttributes["user.email"]']`:                             "write a path with dots",
		"signal: traces, exclude: [Events.Attribute.a]":                                      `an element of Events has no "Attribute"`,
		"signal: logs, columns: [{name: a, from: Bodi.a}]":                                   "did you mean Body?",
		"signal: logs, filter: service == 'a'":                                               `there is no field "service"`,
		"signal: traces, filter: StatusCode == 'STATUS_CODE_ERROR'":                          "one of the texts Unset, Ok, Error",
		"signal: traces, routes: [{when: 'SpanKind in [2]', table: u}]":                      "SpanKind is never 2",
		"signal: metrics, schema: {create: true, order_by: [Value]}":                         `"Value" is no column that each table of metrics has`,
		`signal: traces, schema: {create: true, engine: "ReplicatedMergeTree('/a', '{b}')"}`: "needs {table} or {uuid}",
		"signal: logs, max_message_bytes: 32MiB":                                             "needs a memory_limit of at least 512MiB",
	} {
		if _, err := parseSignal(keys + "}]"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", keys, err, want)
		}
	}
}

func TestRowsOfAMessageDependOnlyOnASmallMemoryLimit(t *testing.T) {
	for keys, want := range map[string]Size{
		"}]": 32 * MiB, "}]\nmemory_limit: 4GiB": 32 * MiB, "}]\nmemory_limit: 64MiB": 8 * MiB,
		", max_message_bytes: 1MiB}]": 32 * MiB, ", max_message_bytes: 64MiB}]\nmemory_limit: 1GiB": 128 * MiB,
	} {
		c, err := parseSignal("signal: logs" + keys)
		if err != nil {
			t.Fatal(err)
		}
		if got := c.Mappings[0].TranscodeOptions().MaxRowBytes; got != int(want) {
			t.Errorf("%q allows %d bytes, want %v", keys, got, want)
		}
	}
}
