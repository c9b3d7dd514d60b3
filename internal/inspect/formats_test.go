package inspect

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"chsink/internal/column"
	"chsink/internal/config"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// sampleText is the one string in each formatSample.
const sampleText = "chair"

// formatSample is a file of messages in one format. Each has sampleText, and the id 7 unless it is unparsed.
type formatSample struct {
	// keys are what its mapping needs beside format and schema_file.
	keys string
	// least is a key without which it does not load.
	least string
	// columns take the text and the id, if those are not called name and id.
	columns [2]string
	// schema is the text of the schema file, if the format needs one.
	schema string
	// takes lists which of the keys that only some formats take apply.
	takes []string

	file     string
	messages int
	// suggested are columns of the table that sink init suggests.
	suggested []string
}

// formatSamples needs an entry for each of transcode.Formats.
func formatSamples() map[string]formatSample {
	return map[string]formatSample{
		"json": {
			takes: []string{"envelope"},
			file:  "{\"id\":7,\"name\":\"chair\"}\n{\n\"id\": 7,\n\"name\": \"chair\"\n}\n", messages: 2,
			suggested: []string{"`id` Int64", "`name` String"},
		},
		"csv": {
			keys: "csv: {fields: [id, name]}", takes: []string{"csv"},
			file: "7,chair\n7,\"chair\"\n", messages: 2,
			suggested: []string{"`id` Int64", "`name` String"},
		},
		"tsv": {
			keys: "csv: {fields: [id, name]}", takes: []string{"csv"},
			file: "7\tchair\n7\tchair\n", messages: 2,
			suggested: []string{"`id` Int64", "`name` String"},
		},
		// The binary samples have the byte of a line break, which must not split them.
		"avro": {
			schema: `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},{"name":"name","type":"string"}]}`,
			takes:  []string{"schema_file", "envelope"},
			file:   "\x0e\x0achair", messages: 1,
			suggested: []string{"`id` Int32", "`name` String"},
		},
		"protobuf": {
			schema: `syntax = "proto3"; message Order { string name = 1; uint32 id = 2; }`,
			takes:  []string{"schema_file", "message_type", "framing"},
			file:   "\x0a\x05chair\x10\x07", messages: 1,
			suggested: []string{"`id` UInt32", "`name` String"},
		},
		"otlp_proto": {
			least: "signal: logs", takes: []string{"signal"}, columns: [2]string{"SeverityText", "SeverityNumber"},
			file: "\x0a\x0d\x12\x0b\x12\x09\x10\x07\x1a\x05chair", messages: 1,
			suggested: []string{"`SeverityNumber` UInt8", "`Body` String"},
		},
		"otlp_json": {
			least: "signal: logs", takes: []string{"signal"}, columns: [2]string{"SeverityText", "SeverityNumber"},
			file: strings.Repeat(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"severityText":"chair","severityNumber":7}]}]}]}`+"\n", 2), messages: 2,
			suggested: []string{"`SeverityNumber` UInt8", "`Body` String"},
		},
		"raw": {
			file: "chair\nchair\n", messages: 2,
			suggested: []string{"`message` String"},
		},
	}
}

// formatTrial is one format with its sample, and a folder that has its schema file.
type formatTrial struct {
	formatSample
	format transcode.Format
	folder string
}

func TestEveryFormatAtEveryEntryPoint(t *testing.T) {
	for _, format := range transcode.Formats() {
		t.Run(format.Name, func(t *testing.T) {
			sample, hasSample := formatSamples()[format.Name]
			if !hasSample {
				t.Fatal("add the format to formatSamples")
			}
			trial := formatTrial{sample, format, t.TempDir()}
			if err := os.WriteFile(filepath.Join(trial.folder, trial.schemaFile()), []byte(sample.schema), 0o600); err != nil {
				t.Fatal(err)
			}

			t.Run("keys", trial.checkKeys)
			t.Run("need for a schema", trial.checkNeedForSchema)
			t.Run("JSON schema", trial.checkJSONSchema)
			t.Run("splitting and decoding", trial.checkRows)
			t.Run("suggested table", trial.checkSuggestion)
		})
	}
}

func (f formatTrial) schemaFile() string { return "order" + f.format.SchemaSuffix }

// leastKeys are the fewest that load.
func (f formatTrial) leastKeys() string {
	if f.least != "" {
		return "format: " + f.format.Name + ", " + f.least
	}
	if f.schema == "" {
		return "format: " + f.format.Name
	}
	return "format: " + f.format.Name + ", schema_file: " + f.schemaFile()
}

func (f formatTrial) mapping(t *testing.T) *Mapping {
	t.Helper()
	return newMapping(t, f.folder, f.leastKeys()+", "+f.keys)
}

func (f formatTrial) checkKeys(t *testing.T) {
	values := map[string]string{"schema_file": f.schemaFile(), "message_type": "Order", "csv": "{header: true}", "envelope": "debezium", "framing": "length_delimited", "signal": "logs"}
	for _, key := range f.format.Keys {
		if values[key] == "" {
			t.Errorf("this test has no value for %s", key)
		}
	}

	for key, value := range values {
		keys := f.leastKeys()
		if !strings.Contains(keys, key+":") {
			keys += ", " + key + ": " + value
		}
		_, err := parseMapping(f.folder, keys)

		isRefused := err != nil && strings.Contains(err.Error(), key+": applies only to format: ")
		if applies := slices.Contains(f.takes, key); applies && err != nil || !applies && !isRefused {
			t.Errorf("%s gave %v", keys, err)
		}
	}
}

func (f formatTrial) checkNeedForSchema(t *testing.T) {
	_, err := parseMapping(f.folder, "format: "+f.format.Name)
	asksForSchema := err != nil && strings.Contains(err.Error(), "needs a schema")
	if asksForSchema != (f.schema != "") {
		t.Errorf("without a schema it gave %v", err)
	}
}

func (f formatTrial) checkJSONSchema(t *testing.T) {
	type node struct {
		Properties map[string]*node
		Items      *node
		AnyOf      []*node
		Enum       []string
	}
	var root node
	text, err := config.JSONSchema(drivers())
	if err := errors.Join(err, json.Unmarshal([]byte(text), &root)); err != nil {
		t.Fatal(err)
	}

	if names := root.Properties["mappings"].Items.Properties["format"].AnyOf[0].Enum; !slices.Contains(names, f.format.Name) {
		t.Errorf("the formats are %v", names)
	}
}

func (f formatTrial) checkRows(t *testing.T) {
	m := f.mapping(t)
	samples := samplesOf(t, m, f.file)
	if len(samples) != f.messages {
		t.Fatalf("the file has %d messages, want %d", len(samples), f.messages)
	}

	orders := &table.Table{Name: m.Config.TableFor(""), Zone: "UTC", Columns: []table.Column{{Name: cmp.Or(f.columns[0], "name"), Type: "String"}}}
	want := []string{strings.Repeat("\x05"+sampleText, f.messages)}
	if !f.format.Unparsed {
		orders.Columns = append(orders.Columns, table.Column{Name: cmp.Or(f.columns[1], "id"), Type: "UInt8"})
		want = append(want, strings.Repeat("\x07", f.messages))
	}
	plans, err := m.Transcoder.Into(orders.Name).Compile([]*table.Table{orders}, []int{1})
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}

	content := decoder.DecodeAtOnce(messagesOf(samples))
	if first := content.Tally.First; first != nil {
		t.Fatal(first.Cause)
	}
	for i := range want {
		if got := nativeColumn(plans.Tables[0].Schema, content.Blocks(0), i); got != want[i] {
			t.Errorf("column %s is %q, want %q", orders.Columns[i].Name, got, want[i])
		}
	}
}

func nativeColumn(schema *column.Schema, blocks []column.Block, index int) string {
	var out bytes.Buffer
	w := bufio.NewWriter(&out)
	schema.WriteColumn(w, blocks, index)
	_ = w.Flush() // a buffer takes all
	return out.String()
}

func (f formatTrial) checkSuggestion(t *testing.T) {
	m := f.mapping(t)
	statement, err := m.SuggestTable(t.Context(), strings.NewReader(f.file))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range f.suggested {
		if !strings.Contains(statement, want) {
			t.Errorf("%s is missing from %s", want, statement)
		}
	}

	if _, err := m.SuggestTable(t.Context(), strings.NewReader("")); !errors.Is(err, ErrNoSamples) {
		t.Errorf("an empty file gave %v", err)
	}
}
