//go:build unix

package transcode

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"chsink/internal/dev/weblog"
	"chsink/internal/format/debezium"
	"chsink/internal/table"
	"chsink/source"
)

// weblogLoad is the messages of "make bench" in one form, and their decoder.
type weblogLoad struct {
	decoder *Decoder
	chunks  [][]source.Message
	cpu     time.Duration
}

// There are several chunks, so that the branch predictor cannot learn one by heart.
const weblogChunks, weblogChunkLength = 20, 480

func newWeblogLoad(b *testing.B, changes *debezium.Options, encode func([]byte) []byte) *weblogLoad {
	must := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}

	transcoder, err := New(Options{Format: "json", MaxMessageBytes: 1 << 20, Debezium: changes})
	must(err)
	transcoder = transcoder.Into(tableNamed("logs"))

	columns := weblog.Columns()
	if changes != nil {
		columns = append(columns, [2]string{changes.VersionColumn, "UInt64"}, [2]string{changes.DeletedColumn, "UInt8"})
	}
	logs := &table.Table{Name: tableNamed("logs"), Zone: "UTC"}
	for _, c := range columns {
		logs.Columns = append(logs.Columns, table.Column{Name: c[0], Type: c[1]})
	}

	plans, err := transcoder.Compile([]*table.Table{logs}, []int{1})
	must(err)
	decoder, err := plans.NewDecoder()
	must(err)

	partition := &source.Partition{Topic: "logs", Name: "0"}
	messages := make([]source.Message, weblogChunks*weblogChunkLength)
	for i := range messages {
		messages[i] = source.Message{Partition: partition, Offset: int64(i), Value: encode(weblog.Shape{}.Message(1_000_000 + i))}
	}
	return &weblogLoad{decoder: decoder, chunks: slices.Collect(slices.Chunk(messages, weblogChunkLength))}
}

func (l *weblogLoad) decodeAll(b *testing.B) {
	began := processCPU(b)
	for _, chunk := range l.chunks {
		if tally := l.decoder.DecodeAtOnce(chunk).Tally; tally.Rows != len(chunk) {
			b.Fatalf("%d messages gave %d rows: %+v", len(chunk), tally.Rows, tally.First)
		}
	}
	l.cpu += processCPU(b) - began
}

func processCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// withSchema puts a schema of the usual size beside an event. It leaves the values as they are.
func withSchema(event []byte) []byte {
	var fields []string
	for _, c := range weblog.Columns() {
		fields = append(fields, fmt.Sprintf(`{"type":"string","optional":true,"field":%q}`, c[0]))
	}
	row := `{"type":"struct","fields":[` + strings.Join(fields, ",") + `],"optional":true,"name":"shop.logs.Value","field":`
	return fmt.Appendf(nil, `{"schema":{"type":"struct","fields":[%s"before"},%[1]s"after"}]},"payload":%s}`, row, event)
}

// asUpdate is an event with all that PostgreSQL's connector puts beside a row.
func asUpdate(row []byte) []byte {
	const rest = `"source":{"version":"3.2.0.Final","connector":"postgresql","name":"shop","ts_ms":1790000000123,"snapshot":"false","db":"shop",` +
		`"sequence":"[\"24023928\",\"24024128\"]","ts_us":1790000000123456,"ts_ns":1790000000123456000,"schema":"public","table":"logs",` +
		`"txId":771,"lsn":24024128,"xmin":null},"transaction":null,"op":"u","ts_ms":1790000000456,"ts_us":1790000000456789,"ts_ns":1790000000456789012`
	return fmt.Appendf(nil, `{"before":null,"after":%s,%s}`, row, rest)
}

// BenchmarkDebezium decodes the same rows as plain JSON and as events in turn. It reports CPU time, which a busy machine changes little.
func BenchmarkDebezium(b *testing.B) {
	asEvent := weblog.Encoder("debezium")
	run := func(name string, encode func([]byte) []byte) {
		b.Run(name, func(b *testing.B) {
			plain := newWeblogLoad(b, nil, weblog.Encoder("json"))
			events := newWeblogLoad(b, &debezium.Options{VersionColumn: "_version", DeletedColumn: "_deleted"}, encode)
			for b.Loop() {
				plain.decodeAll(b)
				events.decodeAll(b)
			}

			messages := float64(b.N * weblogChunks * weblogChunkLength)
			b.ReportMetric(float64(plain.cpu)/messages, "cpu-ns/plain")
			b.ReportMetric(float64(events.cpu)/messages, "cpu-ns/event")
			b.ReportMetric(float64(events.cpu)/float64(plain.cpu), "times-plain")
		})
	}

	run("bare", asEvent)
	run("update", asUpdate)
	run("schema", func(message []byte) []byte { return withSchema(asEvent(message)) })
}
