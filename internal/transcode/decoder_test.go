package transcode

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/debezium"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

func tableNamed(name string) table.Name { return table.Name{Database: "shop", Table: name} }

// newTranscoder reads JSON into the table own.
func newTranscoder(t *testing.T, options Options) *Transcoder {
	t.Helper()
	options.Format = "json"
	options.MaxMessageBytes = 1 << 20
	transcoder, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return transcoder.Into(tableNamed("own"))
}

// decodeInto gives each table the one column id, which is an Int8 in the table small and else a UInt8.
func decodeInto(t *testing.T, transcoder *Transcoder, values ...string) Content {
	t.Helper()
	var tables []*table.Table
	for _, target := range transcoder.Targets() {
		id := table.Column{Name: "id", Type: "UInt8"}
		if target.Name.Table == "small" {
			id.Type = "Int8"
		}
		tables = append(tables, &table.Table{Name: target.Name, Zone: "UTC", Columns: []table.Column{id}})
	}
	plans, err := transcoder.Compile(tables, []int{1})
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}

	partition := &source.Partition{Topic: "orders", Name: "0"}
	var messages []source.Message
	for offset, value := range values {
		messages = append(messages, source.Message{Partition: partition, Offset: int64(offset), Value: []byte(value)})
	}
	return decoder.DecodeAtOnce(messages)
}

// expectIDs compares the rows with a text like "own [1 2] refunds [3]".
func expectIDs(t *testing.T, content Content, want string) {
	t.Helper()
	var tables []string
	for i, plan := range content.Plans.Tables {
		var ids []byte
		if block := content.Blocks(i)[0]; block.Rows > 0 {
			ids = plan.Schema.Values(block, 0)
		}
		tables = append(tables, fmt.Sprintf("%s %d", plan.Table.Name.Table, ids))
	}
	if got := strings.Join(tables, " "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// panickingReader panics after the records of a message that has the word boom in it.
type panickingReader struct{ format.Reader }

func (r *panickingReader) Each(m *source.Message, visit func(format.Record) error) error {
	err := r.Reader.Each(m, visit)
	if strings.Contains(string(m.Value), "boom") {
		panic("index out of range")
	}
	return err
}

func TestPanicInABuiltInDecoderIsCalledABugInSink(t *testing.T) {
	var log strings.Builder
	transcoder := newTranscoder(t, Options{Log: slog.New(slog.NewJSONHandler(&log, nil))})
	unframed := func(m *source.Message, _ registry.Part) ([]byte, error) { return m.Value, nil }
	transcoder.newReader = func(*decode.Plan) format.Reader { return &panickingReader{debezium.NewPayloads(unframed)} }

	content := decodeInto(t, transcoder, `{"id":1}`, `{"id":2,"boom":1}`, `{"id":3,"boom":1}`, `{"id":4}`)
	expectIDs(t, content, "own [1 4]")
	if len(content.Rejected) != 2 {
		t.Fatalf("%d dead letters", len(content.Rejected))
	}
	const want = "sink's own json decoder panicked, which is a bug in sink; its log has the stack: index out of range"
	if reason := content.Rejected[1].Cause.Error(); reason != want {
		t.Errorf("the reason is %q", reason)
	}

	var entry struct {
		Offset int
		Stack  string
	}
	if err := json.Unmarshal([]byte(log.String()), &entry); err != nil {
		t.Fatalf("the log is not one entry: %v\n%s", err, &log)
	}
	if entry.Offset != 1 || !strings.Contains(entry.Stack, "(*panickingReader).Each") {
		t.Errorf("the log has %+v", entry)
	}
}

func TestPanicInAHandlerIsBlamedOnTheHandler(t *testing.T) {
	handler := func(*decode.Rows) (func(*source.Message) error, error) {
		return func(*source.Message) error { panic("no") }, nil
	}
	content := decodeInto(t, newTranscoder(t, Options{Handler: handler, Log: slog.New(slog.DiscardHandler)}), "anything")
	if first := content.Tally.First; first == nil || first.Cause.Error() != "the handler panicked: no" {
		t.Errorf("the first dead letter is %+v", first)
	}
}

func TestTallyKeepsTheFirstAndTheLatestFailures(t *testing.T) {
	content := decodeInto(t, newTranscoder(t, Options{}), slices.Repeat([]string{"bad"}, 3*RecentFailures)...)

	tally := content.Tally
	if tally.DeadLetters != 3*RecentFailures || len(tally.Recent) != RecentFailures {
		t.Fatalf("%d of %d failures are kept", len(tally.Recent), tally.DeadLetters)
	}
	if tally.First.Offset != 0 || tally.Recent[0].Offset != 2*RecentFailures {
		t.Errorf("the first is at %d, and the recent ones start at %d", tally.First.Offset, tally.Recent[0].Offset)
	}
}
