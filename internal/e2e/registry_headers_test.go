package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/status"
)

// The first batch of a schema is read from the broker again, and a replay takes its headers from the dead-letter table.
func TestASchemaInAHeaderThroughEveryCommand(t *testing.T) {
	r := newRig(t)
	var lateSchema atomic.Value
	lateSchema.Store("no schema")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		const schema = `syntax = "proto3"; message A { string a = 1; } message M { uint32 id = 1; }`
		text, known := map[string]any{
			"/schemas/guids/41414141-4141-4141-4141-414141414141": schema,
			"/schemas/guids/ffffffff-ffff-ffff-ffff-ffffffffffff": lateSchema.Load(),
		}[request.URL.Path]
		switch {
		case request.Header.Get("Authorization") != "Bearer hunter2":
			http.Error(w, "who?", http.StatusUnauthorized)
		case request.URL.Path == "/contexts":
			fmt.Fprint(w, `[".",".west"]`)
		case !known:
			http.Error(w, `{"error_code":40403}`, http.StatusNotFound)
		default:
			fmt.Fprintf(w, `{"schemaType":"PROTOBUF","schema":%q}`, text)
		}
	}))
	t.Cleanup(server.Close)
	r.source = fmt.Sprintf("schema_registry: {url: %q, token_file: %q}", server.URL, r.write("token", "hunter1"))

	r.create(1, "(id UInt32) ENGINE = MergeTree ORDER BY id"+windowed)
	record := func(guidByte, value string) *kgo.Record {
		header := kgo.RecordHeader{Key: "__value_schema_id", Value: []byte("\x01" + strings.Repeat(guidByte, 16) + "\x02\x02")}
		return &kgo.Record{Topic: r.name, Value: []byte(value), Headers: []kgo.RecordHeader{header}}
	}
	r.broker.Send(record("A", "\x08\x01"), record("A", ""), record("\xff", "\x08\x02"), record("A", "\x08\x03"))

	sink := r.start(exact + "format: protobuf")
	sink.awaitTrouble(status.CauseRegistry, "check schema_registry's token")
	r.write("token", "hunter2")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT groupArraySorted(9)(id) FROM t", "[0,1,3]")
	if log := sink.Log(); strings.Contains(log, "hunter") {
		t.Error(log)
	}

	r.expectCommand(0, "", []string{"check", "--config", sink.file}, "schema registry: answers", "it has 2 contexts")
	r.expectCommand(0, "", []string{"init", "--topic", r.name, "--brokers", r.brokers, "--source", r.source}, "format: protobuf", "`id` UInt32")
	preview, _ := r.command("", "preview", "--config", sink.file)
	r.expectText(preview, `{"id":3}`, "the schema GUID ffffffff-ffff-ffff-ffff-ffffffffffff cannot be used")

	lateSchema.Store(`syntax = "proto3"; message B {} message M { uint32 id = 1; }`)
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", sink.file}, "1 replayed")
	r.db.Expect("SELECT groupArraySorted(9)(id) FROM t", "[0,1,2,3]")
}
