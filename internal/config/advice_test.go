package config

import (
	"fmt"
	"strings"
	"testing"
)

func expectOnlyMistake(t *testing.T, rest, want string) {
	t.Helper()
	_, err := parse(minimal+rest+"\n", builtIn())
	if got := fmt.Sprint(err); !strings.HasSuffix(got, want) || strings.Contains(got, "\n") {
		t.Errorf("%s\n got %v\nwant %s", rest, err, want)
	}
}

func TestAnUnknownKeyGetsAdviceThatFits(t *testing.T) {
	for rest, want := range map[string]string{
		"    rate_limits: {rows: 1}": `did you mean "rate_limit"?`,
		"    throttle: 1":            "docs/configuration.md lists the keys",
		"log: {colour: true}":        "valid here: level, format",
		"batch: {rows: 1}":           "it belongs in an entry of mappings",
		"interval: 1s":               "it belongs under mappings[].batch",
		"    interval: 1s":           "it belongs under batch",
		"    rows: 1":                "it belongs under batch, or under rate_limit",
		"    memory_limit: 1GiB":     "it belongs at the top level",
		"    brokers: [a:1]":         "it belongs under sources.NAME",
		"    mechanism: plain":       "it belongs under sources.NAME.sasl",
		"    batch.rows: 1":          "write it nested, like batch: {rows: ...}",
	} {
		expectOnlyMistake(t, rest, ": unknown key; "+want)
	}
	expectOnlyMistake(t, "    source: other", `there is no source "other"; valid here: main`)
}

func TestMistakesInLimitsLettersAndPeers(t *testing.T) {
	for rest, want := range map[string]string{
		"    rate_limit: 5000":           "like rate_limit: {rows: 5000} or rate_limit: {bytes: 10MiB}",
		"    rate_limit: {rows: -1}":     `rate_limit.rows: "-1" is not a whole number of zero or more`,
		"    rate_limit: {bytes: -1MiB}": `rate_limit.bytes: "-1MiB" is not a size; write it like 512KiB, 32MiB or 1GiB`,
		"    dead_letters: {keep: all}":  `mappings[0].dead_letters.keep: "all" is not supported; use message or position`,
		"dead_letters: {keep: all}":      `: dead_letters.keep: "all" is not supported; use message or position`,
		"http: {pprof: on}":              `http.pprof: "on" is not true or false`,
		"http: {peers: [sink-2]}":        "http.peers[0]: must be a host and a port, like sink-2:9108",
	} {
		expectOnlyMistake(t, rest, want)
	}
}

// An empty variable must not bring back the messages that the top level keeps out of the table.
func TestAnEmptyKeepIsThatOfTheTopLevel(t *testing.T) {
	c := mustParse(t, minimal+"    dead_letters: {keep: '${CHSINK_UNSET:-}'}\ndead_letters: {keep: position}\n", builtIn())
	if keep := c.Mappings[0].DeadLetters.Keep; keep != KeepPosition {
		t.Errorf("got %q", keep)
	}
}
