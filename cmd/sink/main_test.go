package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

// sink runs a command line in the test's process, and returns what it prints.
func sink(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func writeFile(t *testing.T, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	testenv.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func expectText(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestMistakesOnTheCommandLineGiveTheRemedy(t *testing.T) {
	for line, want := range map[string]string{
		"run":                               "name the configuration: sink run --config sink.yaml",
		"dead-letters list":                 "name the configuration: sink dead-letters list --config sink.yaml",
		"check --cofig x":                   "unknown flag: --cofig; see sink check --help",
		"init":                              "name the topic: sink init --topic orders",
		"seek":                              "say where: sink seek --to",
		"dead-letters list --since someday": "write a time like 2025-03-04T05:06:07Z, or how long ago",
		"dead-letters list --since 1d12h":   "days cannot be combined with another unit; write 36h",
		"backfill --from 1d12h":             "days cannot be combined",
		"audit --to 12h1d":                  "days cannot be combined",
		"backfill parcels":                  `write --mapping "parcels"`,
		"audit parcels":                     `write --mapping "parcels"`,
		"backfill --table=":                 "--table is empty",
		"backfill --run=":                   "--run is empty",
		"backfill --mapping=":               "--mapping is empty",
		"audit --repair --mapping=":         "--mapping is empty",
	} {
		if _, err := sink(t, strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("sink %s: got %v, want %s", line, err, want)
		}
	}
}

func TestWrongArgumentsAreRefusedBeforeAnyServerIsAsked(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer listener.Close()
	const configuration = "sources: {main: {brokers: [%s]}}\nclickhouse: {addresses: [%[1]s]}\nmappings: [{topic: t, table: t}]"
	file := writeFile(t, "sink.yaml", fmt.Sprintf(configuration, listener.Addr()))

	for line, want := range map[string]string{
		"audit --from 1h --to 2h":            "the range ends before it begins",
		"dead-letters replay --mapping nope": "nope",
	} {
		out, err := sink(t, append(strings.Fields(line), "--config", file)...)
		if out != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("sink %s printed %q, and gave %v", line, out, err)
		}
	}
	if count := countConnections(t, listener); count > 0 {
		t.Errorf("they made %d connection(s)", count)
	}
}
