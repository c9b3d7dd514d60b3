package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"chsink/internal/config"
	"chsink/internal/decode"
	"chsink/internal/transcode"
	"chsink/source"
)

// drivers has one that is never opened.
func drivers() []source.Driver {
	open := func(source.Config) (source.Source, error) { return nil, errors.ErrUnsupported }
	return []source.Driver{{Type: "any", Open: open}}
}

// parseMapping takes more keys, in flow style, for a mapping of the topic orders.
func parseMapping(folder, keys string) (*config.Mapping, error) {
	text := "sources: {main: {type: any, brokers: ['localhost:9092']}}\nclickhouse: {addresses: ['localhost:9000']}\n" +
		"mappings: [{topic: orders, table: orders, " + keys + "}]\n"
	c, err := config.Parse(config.Document{Name: "sink.yaml", Folder: folder, Text: []byte(text)}, drivers())
	if err != nil {
		return nil, err
	}
	return c.Mappings[0], nil
}

// newMapping has neither a source nor a server.
func newMapping(t testing.TB, folder, keys string) *Mapping {
	t.Helper()
	c, err := parseMapping(folder, keys)
	if err != nil {
		t.Fatal(err)
	}

	log := slog.New(slog.DiscardHandler)
	options := c.TranscodeOptions()
	options.Log = log
	transcoder, err := transcode.New(options)
	if err != nil {
		t.Fatal(err)
	}
	return &Mapping{Config: c, Transcoder: transcoder, Log: log}
}

func samplesOf(t *testing.T, m *Mapping, file string) []Sample {
	t.Helper()
	samples, err := m.samples(t.Context(), strings.NewReader(file), m.Config.Topics, 0)
	if err != nil {
		t.Fatal(err)
	}
	return samples
}

func TestFileIsSplitIntoMessages(t *testing.T) {
	check := func(keys, file string, want ...string) {
		t.Helper()
		var got []string
		for _, sample := range samplesOf(t, newMapping(t, "", keys), file) {
			got = append(got, sample.Place+": "+string(sample.Value))
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %s, %q gave %q, want %q", keys, file, got, want)
		}
	}

	check("format: json", "")
	check("format: json", "\ufeff{}\r\n\r\n \n[1]", "line 1: {}", "line 4: [1]")
	check("format: json", "{\n \"a\": 1\n}\n{} {}\n", "line 1: {\n \"a\": 1\n}", "line 4: {} {}")
	check("format: json", "{\"a\":\nbad\n{}\n", `line 1: {"a":`, "line 2: bad", "line 3: {}")
	check("format: json", "{}\n{\n bad\n}\n{}\n", "line 1: {}", "line 2: {\n bad\n}\n{}")
	check("format: json", "\xff\xfe{\x00\n\x00}\x00", "line 1: \xff\xfe{\x00\n\x00}\x00")

	check("format: csv", "1,\"a\n\nb\"\n2,\"c\"\"d\"\n", "line 1: 1,\"a\n\nb\"", `line 4: 2,"c""d"`)
	check("format: csv", "1,5\" nail\n2,b\n3,c\n", `line 1: 1,5" nail`, "line 2: 2,b", "line 3: 3,c")
	check("format: csv", "1,\"open\n2,b\n", `line 1: 1,"open`, "line 2: 2,b")
	check("format: csv", "1\", \"a\"\"\nb\"\n2", "line 1: 1\", \"a\"\"\nb\"", "line 3: 2")
	check(`format: csv, csv: {quote: "'"}`, "'a\nb'\n\"c\nd\"", "line 1: 'a\nb'", `line 3: "c`, `line 4: d"`)
	check("format: csv, csv: {header: true}", "id\n1\n2\n", "line 1: id\n1\n2\n")
	check("format: csv, csv: {header: true}", "")
	check("format: tsv", "\"a\n\"b\t\n", `line 1: "a`, "line 2: \"b\t")
	check("format: raw", "{\n}\n", "line 1: {", "line 2: }")
}

func TestSamplesOfAFileCountAsTheFirstTopics(t *testing.T) {
	var got []string
	for _, sample := range samplesOf(t, newMapping(t, "", ""), "{}\n\n{}") {
		got = append(got, fmt.Sprint(sample.Partition.Topic, "/", sample.Partition.Name, "@", sample.Offset))
	}
	if want := []string{"orders/0@0", "orders/0@1"}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyTextThatIsNotUTF8IsWarnedOf(t *testing.T) {
	for file, want := range map[string]bool{"café": false, "caf\xe9": true} {
		var log strings.Builder
		m := newMapping(t, "", "format: raw")
		m.Log = slog.New(slog.NewTextHandler(&log, nil))

		samplesOf(t, m, file)
		if got := strings.Contains(log.String(), "not UTF-8"); got != want {
			t.Errorf("%q logs %q", file, &log)
		}
	}
}

// endless is a file without an end.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestSamplesThatCannotBeHadAreRefused(t *testing.T) {
	for want, file := range map[string]io.Reader{"larger than the limit of 64 MiB": endless{}, "cannot be sampled": nil} {
		if _, err := newMapping(t, "", "").samples(t.Context(), file, nil, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Each sample starts on the line that it names, and only blank space is in none.
func FuzzSamples(f *testing.F) {
	var mappings []*Mapping
	for _, format := range transcode.Formats() {
		if !format.Binary {
			mappings = append(mappings, newMapping(f, "", "format: "+format.Name+", "+formatSamples()[format.Name].least))
		}
	}
	for _, seed := range []string{"{\n\"a\": 1\n}\r\n\n{} x\n[\n", "\ufeff1,\"a\nb\"\n2,\"\n\n3", "\"\n\"\"\n\"\n\""} {
		f.Add(seed)
	}

	f.Fuzz(func(t *testing.T, file string) {
		if decode.IsUTF16([]byte(file)) {
			return
		}
		for _, m := range mappings {
			expectToCover(t, samplesOf(t, m, file), []byte(strings.TrimPrefix(file, "\ufeff")))
		}
	})
}

func expectToCover(t *testing.T, samples []Sample, text []byte) {
	t.Helper()
	isBlank := func(text []byte) bool { return len(bytes.TrimSpace(text)) == 0 }

	line := 1
	for _, sample := range samples {
		skipped, rest, found := bytes.Cut(text, sample.Value)
		line += bytes.Count(skipped, []byte("\n"))
		if !found || !isBlank(skipped) || isBlank(sample.Value) || sample.Place != fmt.Sprint("line ", line) {
			t.Fatalf("%q, at %s, is not the next of %q", sample.Value, sample.Place, text)
		}
		line += bytes.Count(sample.Value, []byte("\n"))
		text = rest
	}
	if !isBlank(text) {
		t.Fatalf("%q is in no sample", text)
	}
}
