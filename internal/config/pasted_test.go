package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestPastedValuesLoadWithAWarning(t *testing.T) {
	for rest, want := range map[string]string{
		"http: {token: “hunter2”}":        "f:8: http.token: the value is in curly quotes",
		"    group: ‘hunter2’":            "f:8: mappings[0].group: the value is in curly quotes",
		"    unnest: „hunter2“":           "f:8: mappings[0].unnest: the value is in curly quotes",
		"http: {token: hunter2^x}":        "f:8: http.token: the value has a zero-width space (U+200B) in it",
		"    name: Note:~b":               "f:8: mappings[0].name: the value has a no-break space (U+00A0) in it",
		"    name: &n a~b\n    group: *n": "f:8: mappings[0].name: the value has a no-break space",
		"    exclude: ['user.^email']":    "f:8: mappings[0].exclude[0]: the path has a zero-width space",
		`    name: "“a”"`:                 "",
		"    name: “a” or b":              "",
		"    name: ”":                     "",
		"    exclude: ['user’s']":         "",
	} {
		got := strings.Join(mustParse(t, pasted(minimal+rest+"\n"), builtIn()).Warnings, "\n")
		if !strings.HasPrefix(got, want) || want == "" && got != "" || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("%s\n got %q\nwant %q", rest, got, want)
		}
	}
}

func TestAPastedPathOfExcludeIsRefused(t *testing.T) {
	for paths, want := range map[string]string{
		"[“user.email”]":     "f:8: mappings[0].exclude[0]: has a curly quote",
		"[“name, password”]": "f:8: mappings[0].exclude[1]: has a curly quote",
		"[[user, ‘a.b’]]":    "f:8: mappings[0].exclude[0][1]: has a curly quote",
		"[a, user.^email]":   "f:8: mappings[0].exclude[1]: has a zero-width space (U+200B)",
		"[user.email^]":      "f:8: a zero-width space (U+200B) stands at the edge of a value",
	} {
		if _, err := parse(pasted(minimal+"    exclude: "+paths+"\n"), builtIn()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got %v\nwant %s", paths, err, want)
		}
	}
}

func TestOnlyANearMissOfAVariableGetsAWarning(t *testing.T) {
	for _, name := range []string{
		"SINK_DEAD_LETTER_KEEP", "SINK_SOURCES_MAIN_SASL_MECHANISN", "SINK_HTTP_TOKEN", "SINK_HTTP_TOKENS", "SINK_HANDLER",
		"SINK_PORT", "SINK_PORT_9108_TCP_ADDR", "SINK_SERVICE_HOST", "SINK_SERVICE_PORT_HTTP", "SINK_HTTP_PORT", "SINK_CLICKHOUSE_PORT",
	} {
		t.Setenv(name, "hunter2")
	}
	t.Setenv("SINK_LOG_LEVEK", "")

	got := mustParse(t, minimal+"    name: ${SINK_HTTP_TOKENS}\n    group: ${SINK_HANDLER:-g}\n", builtIn()).Warnings
	want := []string{
		"the variable SINK_DEAD_LETTER_KEEP sets no key, and is ignored; did you mean SINK_DEAD_LETTERS_KEEP?",
		"the variable SINK_SOURCES_MAIN_SASL_MECHANISN sets no key, and is ignored; did you mean SINK_SOURCES_MAIN_SASL_MECHANISM?",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
