package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
)

const (
	readingsInEach = 100
	readingsSchema = `{"type":"record","name":"Upload","fields":[{"name":"upload","type":"long"},{"name":"sensor","type":"string"},
		{"name":"readings","type":{"type":"array","items":{"type":"record","name":"Reading","fields":[{"name":"seq","type":"int"},{"name":"name","type":"string"},
		{"name":"unit","type":"string"},{"name":"value","type":"long"},{"name":"quality","type":["null","double"]},{"name":"tags","type":{"type":"array","items":"string"}}]}}}]}`
	readingsTable = `(upload Int64, sensor LowCardinality(String), seq Int32, name LowCardinality(String), unit LowCardinality(String), value Int64,
		quality Nullable(Float64), tags Array(LowCardinality(String))) ENGINE = MergeTree ORDER BY (sensor, upload, seq)`
)

// upload is a message of Avro behind a schema's id. Every fourth of its readings has the unit none.
func upload(id int) []byte {
	random := rand.New(rand.NewPCG(uint64(id), 2))
	out := []byte{0, 0, 0, 0, 1}
	long := func(n int) { out = binary.AppendVarint(out, int64(n)) }
	text := func(s string) {
		long(len(s))
		out = append(out, s...)
	}

	long(id)
	text(fmt.Sprint("sensor-", random.IntN(500)))
	long(readingsInEach)
	for seq := range readingsInEach {
		long(seq)
		text(fmt.Sprint("metric_", random.IntN(32)))
		text([]string{"none", "celsius", "percent", "pascal"}[(seq+id)%4])
		long(random.IntN(1e9))
		if random.IntN(5) == 0 {
			long(0)
		} else {
			long(1)
			out = binary.LittleEndian.AppendUint64(out, math.Float64bits(random.Float64()))
		}
		long(2)
		text(fmt.Sprint("zone-", random.IntN(8)))
		text(fmt.Sprint("rack-", random.IntN(16)))
		long(0)
	}
	long(0)
	return out
}

// readings is the workload of batched messages, with the registry that both contenders ask.
type readings struct {
	*lab
	registry string
	// checksum is that of the first run's rows.
	checksum string
}

func (l *lab) batchedReadings(ctx context.Context) error {
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/schemas/ids/1" {
			http.Error(w, `{"error_code":404,"message":"HTTP 404 Not Found"}`, http.StatusNotFound)
			return
		}
		fmt.Fprintf(w, `{"schema":%q}`, readingsSchema)
	}))
	defer registry.Close()

	r := &readings{lab: l, registry: registry.URL}
	w := workload{topic: "readings", partitions: 8, messages: l.messages / 50, runLength: 100, message: upload}
	contenders := []contender{{"Kafka table engine, two consumers", w, "", r.checked(r.byEngine)}, {"`sink`, exactly_once", w, "", r.checked(r.bySink)}}
	results, err := l.measure(ctx, l.rounds, contenders...)
	if err != nil {
		return err
	}

	fmt.Printf("\nCPU seconds for %d messages of %d readings; medians of %d runs.\n\n", w.messages, readingsInEach, l.rounds)
	fmt.Println("| Contender | Its CPU | Server CPU | Both | Times the engine | Rows/s | Peak MiB |\n|---|--:|--:|--:|--:|--:|--:|")
	for i, u := range results {
		both := u.cpu + u.serverCPU
		fmt.Printf("| %s | %s | %.2f | %.2f | %.2f | %.0fk | %s |\n", contenders[i].name, cell("%.2f", u.cpu, u.cpu > 0), u.serverCPU, both, both/results[0].serverCPU,
			u.rate/1000, cell("%.0f", u.peakMiB, u.cpu > 0))
	}
	return nil
}

func rowsOf(w workload) int { return w.messages * readingsInEach * 3 / 4 }

// checked gives a run a new table, and wants the same rows from each. The check is no part of the server's CPU.
func (r *readings) checked(run func(context.Context, workload) (usage, error)) func(context.Context, workload) (usage, error) {
	return func(ctx context.Context, w workload) (usage, error) {
		if err := r.recreate(ctx, readingsTable+" SETTINGS non_replicated_deduplication_window = 10000"); err != nil {
			return usage{}, err
		}
		if err := r.exec(ctx, "SYSTEM STOP MERGES logs"); err != nil {
			return usage{}, err
		}

		before, err1 := cpuOf(r.clickhouse.Process)
		u, err2 := run(ctx, w)
		after, err3 := cpuOf(r.clickhouse.Process)
		u.serverCPU = after - before

		const query = "SELECT count(), sum(cityHash64(upload, sensor, seq, name, unit, value, ifNull(quality, -1), tags)) FROM logs"
		if r.checksum == "" {
			r.checksum, _ = r.clickhouse.Query(ctx, query) // expect reports the error
		}
		return u, errors.Join(err1, err2, err3, r.expect(ctx, query, r.checksum), r.expect(ctx, "SELECT count() FROM logs", fmt.Sprint(rowsOf(w))))
	}
}

func (r *readings) bySink(ctx context.Context, w workload) (u usage, err error) {
	sink, err := r.startSink(w, sinkSetup{
		source:  fmt.Sprintf("schema_registry: {url: %q}", r.registry),
		mapping: `format: avro, unnest: readings, filter: 'unit != "none"', delivery: exactly_once`,
	})
	if err != nil {
		return u, err
	}
	u.rate, err = await(ctx, sink.Process, rowsOf(w), r.count) // as for the engine, so that the server does the same counting
	return u, errors.Join(err, u.finish(sink.Process))
}

func (r *readings) byEngine(ctx context.Context, w workload) (u usage, err error) {
	err = r.exec(ctx, fmt.Sprintf(`CREATE TABLE queue (upload Int64, sensor String,
		readings Array(Tuple(seq Int32, name String, unit String, value Int64, quality Nullable(Float64), tags Array(String))))
		ENGINE = Kafka('%s', '%s', '%s', 'AvroConfluent')
		SETTINGS kafka_num_consumers = 2, kafka_thread_per_consumer = 1, kafka_flush_interval_ms = 1000, format_avro_schema_registry_url = '%s'`,
		r.kafka.Address, w.topic, r.group(), r.registry),
		`CREATE MATERIALIZED VIEW mover TO logs AS SELECT upload, sensor, r.seq AS seq, r.name AS name, r.unit AS unit, r.value AS value, r.quality AS quality, r.tags AS tags
		FROM queue ARRAY JOIN readings AS r WHERE r.unit != 'none'`)
	if err == nil {
		u.rate, err = await(ctx, r.clickhouse.Process, rowsOf(w), r.count)
	}
	return u, errors.Join(err, r.exec(ctx, "DROP TABLE IF EXISTS mover SYNC", "DROP TABLE IF EXISTS queue SYNC"))
}
