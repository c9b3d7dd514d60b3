package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testserver"
)

// collectorConfig batches in the exporter's queue, with the size and the consumers that its README
// gives. The queue blocks when it is full, or a Collector that is behind would drop records. It holds
// a batch for each consumer twice over; the default of 1,000 messages would only add to the peak.
// Inserts are synchronous, as sink's are, and the last batch waits as long as sink's does.
const collectorConfig = `
receivers:
  kafka:
    brokers: [%[1]q]
    group_id: %[2]s
    initial_offset: earliest
    %[3]s: {topics: [%[4]s], encoding: %[5]s}
exporters:
  clickhouse:
    endpoint: tcp://%[6]s
    create_schema: false
    async_insert: false
    timeout: 60s
    sending_queue:
      num_consumers: 10
      sizer: items
      queue_size: 100000
      block_on_overflow: true
      batch: {min_size: 5000, flush_timeout: 1s}
service:
  pipelines:
    %[3]s: {receivers: [kafka], exporters: [clickhouse]}
`

// telemetry is a topic of one OpenTelemetry signal in one format, and the exporter's table for it.
type telemetry struct {
	*lab
	oracle   testserver.Oracle
	workload workload
	table    string
	// checksum is that of the first run's rows.
	checksum string
}

func (l *lab) otlp(ctx context.Context) error {
	collector := filepath.Join(l.dir, "otelcol")
	if err := testserver.BuildCollector(ctx, collector); err != nil {
		return err
	}
	oracle, err := testserver.BuildOracle(ctx, l.dir)
	if err != nil {
		return err
	}

	fmt.Printf("\nCPU seconds for %d records, in messages of %d; medians of %d runs.\n\n", l.otlpRecords(), testserver.RecordsInRealistic, l.rounds)
	fmt.Println("| Records | Contender | Its CPU | Times the Collector | Records for a CPU second | Server CPU | Records/s | Peak MiB |\n|---|---|--:|--:|--:|--:|--:|--:|")
	for _, format := range []string{"otlp_proto", "otlp_json"} {
		for _, signal := range []string{"traces", "logs"} {
			t, err := l.newTelemetry(ctx, oracle.For(signal, format))
			if err != nil {
				return err
			}
			if err := t.compare(ctx, collector); err != nil {
				return err
			}
		}
	}
	return nil
}

// otlpRecords is the option -messages, rounded up to whole messages.
func (l *lab) otlpRecords() int {
	const each = testserver.RecordsInRealistic
	return (l.messages + each - 1) / each * each
}

// newTelemetry fills the topic, unless an earlier section has.
func (l *lab) newTelemetry(ctx context.Context, oracle testserver.Oracle) (*telemetry, error) {
	w := workload{topic: oracle.Format + "_" + oracle.Signal, partitions: 8, messages: l.otlpRecords() / testserver.RecordsInRealistic}
	t := &telemetry{lab: l, oracle: oracle, workload: w, table: "otel_" + oracle.Signal}
	if l.topics[w.topic] {
		return t, nil
	}
	l.topics[w.topic] = true

	client, err := l.producer(ctx, w)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	outcome := kgo.AbortingFirstErrPromise(client)
	sent := 0
	err = oracle.Realistic(ctx, w.messages, func(message []byte) {
		client.Produce(ctx, &kgo.Record{Value: message, Partition: int32(sent % w.partitions)}, outcome.Promise())
		sent++
	})
	return t, errors.Join(err, client.Flush(ctx), outcome.Err())
}

// compare measures both contenders, and prints their lines.
func (t *telemetry) compare(ctx context.Context, collector string) error {
	byCollector := func(ctx context.Context) (usage, error) { return t.byCollector(ctx, collector) }
	contenders := []contender{
		{"The Collector", t.workload, "", t.checked(byCollector)},
		{"`sink`, exactly_once", t.workload, "", t.checked(t.bySink)},
	}
	results, err := t.measure(ctx, t.rounds, contenders...)
	if err != nil {
		return fmt.Errorf("%s: %w", t.workload.topic, err)
	}

	for i, u := range results {
		fmt.Printf("| %s, %s | %s | %.2f | %.2f | %.0fk | %.2f | %.0fk | %.0f |\n", t.oracle.Signal, t.oracle.Format, contenders[i].name,
			u.cpu, u.cpu/results[0].cpu, float64(t.otlpRecords())/u.cpu/1000, u.serverCPU, u.rate/1000, u.peakMiB)
	}
	return nil
}

// createTables has the exporter make its tables anew. Both contenders get the deduplication windows
// that exactly_once needs, and no merges.
func (t *telemetry) createTables(ctx context.Context) error {
	const lookup = "otel_traces_trace_id_ts"
	for _, name := range []string{lookup + "_mv", lookup, "otel_traces", "otel_logs"} {
		if err := t.exec(ctx, "DROP TABLE IF EXISTS "+name+" SYNC"); err != nil {
			return err
		}
	}
	if err := t.oracle.Export(ctx, t.relay.Address(), "default"); err != nil {
		return err
	}

	tables := []string{t.table}
	if t.oracle.Signal == "traces" {
		tables = append(tables, lookup)
	}
	for _, name := range tables {
		// Without merges, the Collector's small inserts would pass the numbers of parts at which the server slows or refuses them.
		const settings = "non_replicated_deduplication_window = 10000, parts_to_delay_insert = 100000, parts_to_throw_insert = 100000"
		if err := t.exec(ctx, "ALTER TABLE "+name+" MODIFY SETTING "+settings, "SYSTEM STOP MERGES "+name); err != nil {
			return err
		}
	}
	return nil
}

// checked gives a run new tables, and wants the same rows from each. The check is no part of the server's CPU.
func (t *telemetry) checked(run func(context.Context) (usage, error)) func(context.Context, workload) (usage, error) {
	return func(ctx context.Context, _ workload) (usage, error) {
		if err := t.createTables(ctx); err != nil {
			return usage{}, err
		}

		before, beforeErr := cpuOf(t.clickhouse.Process)
		u, runErr := run(ctx)
		after, afterErr := cpuOf(t.clickhouse.Process)
		if err := errors.Join(beforeErr, runErr, afterErr); err != nil {
			return u, err
		}
		u.serverCPU = after - before

		return u, t.verifyRows(ctx)
	}
}

func (t *telemetry) verifyRows(ctx context.Context) error {
	if err := t.expect(ctx, "SELECT count() FROM "+t.table, strconv.Itoa(t.otlpRecords())); err != nil {
		return err
	}

	checksum, err := t.clickhouse.Query(ctx, "SELECT sum(cityHash64(*)) FROM "+t.table)
	if err != nil {
		return err
	}
	if t.checksum == "" {
		t.checksum = checksum
	}
	if checksum != t.checksum {
		return errors.New("the rows differ from those of the first contender")
	}
	return nil
}

// stored counts the table's rows. It tells the progress of both contenders, so that the server does the same counting.
func (t *telemetry) stored(ctx context.Context) (int, error) {
	out, err := t.clickhouse.Query(ctx, "SELECT count() FROM "+t.table)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(out)
}

// keys are those of a mapping from the topic to the table.
func (t *telemetry) keys() string {
	return fmt.Sprintf("topic: %s, table: %s, format: %s, signal: %s", t.workload.topic, t.table, t.oracle.Format, t.oracle.Signal)
}

func (t *telemetry) bySink(ctx context.Context) (u usage, err error) {
	sink, err := t.startSink(t.workload, sinkSetup{mappings: []string{"{" + t.keys() + ", delivery: exactly_once}"}})
	if err != nil {
		return u, err
	}
	u.rate, err = await(ctx, sink.Process, t.otlpRecords(), t.stored)
	return u, errors.Join(err, u.finish(sink.Process))
}

func (t *telemetry) byCollector(ctx context.Context, binary string) (u usage, err error) {
	file := filepath.Join(t.dir, "otelcol.yaml")
	config := fmt.Appendf(nil, collectorConfig, t.kafka.Address, t.group(), t.oracle.Signal, t.workload.topic, t.oracle.Format, t.relay.Address())
	if err := os.WriteFile(file, config, 0o600); err != nil {
		return u, err
	}

	collector, err := t.start(binary, "--config", file)
	if err != nil {
		return u, err
	}
	u.rate, err = await(ctx, collector, t.otlpRecords(), t.stored)
	return u, errors.Join(err, u.finish(collector))
}
