package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"chsink/source"
)

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// validator returns a function that checks YAML against the drivers' JSON Schema.
func validator(t *testing.T, drivers []source.Driver) func(text string) error {
	t.Helper()
	text, err := JSONSchema(drivers)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}

	schema := jsonschema.NewCompiler().MustCompile(file)
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			return err
		}
		return schema.Validate(value)
	}
}

func TestJSONSchemaTakesTheExamplesAndRefusesMistakes(t *testing.T) {
	if text, _ := JSONSchema(builtIn()); read(t, "../../configs/schema.json") != text {
		t.Error("run: go run ./cmd/sink config-schema > configs/schema.json")
	}
	validate := validator(t, builtIn())
	examples, _ := filepath.Glob("../../configs/*.yaml")
	for _, example := range examples {
		if err := validate(read(t, example)); err != nil {
			t.Errorf("%s: %v", example, err)
		}
	}
	for _, mistake := range []string{"intervall: 1s", "batch: {interval: 5}", "format: xml", "debezium: {tombstones: keep}", "paused: maybe", "routes: {table: t}"} {
		if validate(minimal+"    "+mistake) == nil {
			t.Errorf("%s is taken", mistake)
		}
	}
}

func TestJSONSchemaAndLoadAgreeOnWhatIsRequired(t *testing.T) {
	t.Setenv("SINK_CLICKHOUSE_ADDRESSES", "a:1")
	t.Setenv("SINK_SOURCES_MAIN_BROKERS", "a:1")
	t.Setenv("SINK_SOURCES_MAIN_SCHEMA_REGISTRY_URL", "http://a")
	validate := validator(t, builtIn())
	check := func(isValid bool, texts ...string) {
		t.Helper()
		for _, text := range texts {
			_, err := parse(text, builtIn())
			if verdict := validate(text); (err == nil) != isValid || (verdict == nil) != isValid {
				t.Errorf("%s\nLoad says %v\nthe JSON Schema says %v", text, err, verdict)
			}
		}
	}
	mapping := func(keys string) string { return "sources: {main: {}}\nmappings: [{" + keys + "}]" }
	const named = "topic: t, table: t, "

	check(true,
		mapping(named), mapping("topics: [a, b], table: t"), mapping("topic_pattern: (a), table_from_topic: $1"),
		mapping("topic: '', topics: 7, table: t, table_from_topic: ''"), mapping(named+"format: otlp_json, signal: logs"),
		mapping(named+"far_times: null, paused: 'True', delivery: '', dead_letters: {keep: position}"),
		withKeys("username: u, password: p, sasl: {mechanism: SCRAM-SHA-512}, schema_registry: {token: t}", ""),
	)
	check(false,
		"sources: {main: {}}", "sources: {main: {}}\nmappings: []", "mappings: [{"+named+"}]", "sources: {}\nmappings: [{"+named+"}]",
		mapping("table: t"), mapping("topic: t"), mapping(named+"format: otlp_json"), mapping(named+"dead_letters: {keep: all}"),
		mapping(named+"routes: [{table: r}]"), mapping(named+"routes: [{when: a}]"),
		mapping(named+"columns: [{from: a}]"), mapping(named+"settings: [{name: a}]"),
	)
}

func TestMistakesInLaterKeysNameTheirRemedy(t *testing.T) {
	const sharded = "sources: {main: {brokers: [a:1]}}\nmappings: [{topic: a, table: a}]\nclickhouse: "
	const source = "clickhouse: {addresses: [a:1]}\nmappings: [{topic: a, table: a}]\nsources:\n  main:\n    brokers: [a:1]\n    "
	for text, want := range map[string]string{
		minimal + "    format: avro":                                         ":8: mappings[0].format: avro needs a schema",
		minimal + "    csv: {header: true}":                                  "applies only to format: csv or tsv",
		minimal + "    format: csv\n    csv: {delimiter: ';;'}":              "one ASCII character",
		minimal + "    format: csv\n    schema: {create: true}":              "set csv.header or csv.fields",
		minimal + "    filter: id >":                                         ":8: mappings[0].filter: unexpected token",
		minimal + "    filter: at < now()":                                   "use _timestamp",
		minimal + "    filter: lenn(s) > 1":                                  "there is no function lenn (did you mean len?)",
		minimal + "    filter: '1 + 1'":                                      "expected bool",
		minimal + "    routes: [{table: x}]":                                 "routes[0].when: is required",
		minimal + "    unknown_fields: keep":                                 "skip, dead_letter or column.NAME",
		minimal + "    settings: [{name: async_insert, value: 1}]":           "async_insert is pinned",
		minimal + "    settings: [{name: query, value: x}]":                  "query is pinned",
		minimal + "    columns: [{name: a, scale: x}]":                       "not a whole number",
		servers + "mappings: [{topic_pattern: 'a(', table: t}]":              "missing closing )",
		servers + "mappings: [{topic_pattern: '(a)', table_from_topic: $2}]": "$2 is no group",
		sharded + "{shards: [[a:1], b]}":                                     "shards[1][0]: must be a host and a port",
		sharded + "{shards: [[a:1], {b: c}]}":                                "shards[1]: must be a list",
		sharded + "{shards: [[a:1], [b:1]], weights: [1, x, 3]}":             "not a whole number",
		sharded + "{shards: [[a:1]], cluster: c}":                            "remove addresses and cluster",
		source + "username: u":                                               "sasl.mechanism: is required",
		source + "sasl: {mechanism: plain}":                                  "username: is required for plain",
		source + "schema_registry: {url: 'https://u:hunter2@host'}":          "a URL without credentials",
	} {
		if _, err := load(t, text+"\n"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
