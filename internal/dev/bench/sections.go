package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"chsink/internal/dev/testserver"
	"chsink/internal/dev/weblog"
)

// cell leaves out what does not apply.
func cell(format string, value float64, applies bool) string {
	if !applies {
		return ""
	}
	return fmt.Sprintf(format, value)
}

func (l *lab) cost(ctx context.Context) error {
	standard, shuffled := l.standard(), l.shuffled()
	contenders := []contender{
		{"The server parsing JSONEachRow", standard, logsEngine, l.serverParsing},
		{"Floor: franz-go fetching and discarding", standard, "", l.floor},
		{"`sink`", standard, logsEngine, l.sink(sinkSetup{})},
		{"`sink`, exactly_once", standard, windowedEngine, l.sink(sinkSetup{mapping: "delivery: exactly_once"})},
		{"`sink`, LZ4", standard, logsEngine, l.sink(sinkSetup{clickhouse: "compression: lz4"})},
		{"`sink`, shuffled variant", shuffled, logsEngine, l.sink(sinkSetup{})},
		{"Floor, shuffled variant", shuffled, "", l.floor},
	}
	if l.wants("others") {
		contenders = append(contenders, contender{"encoding/json and clickhouse-go", standard, logsEngine, l.baseline},
			contender{"Kafka table engine, two consumers", standard, logsEngine, l.kafkaEngine})
		if l.sinker != "" {
			contenders = append(contenders, contender{"clickhouse_sinker", standard, logsEngine, l.clickhouseSinker})
		}
	}
	results, err := l.measure(ctx, l.rounds, contenders...)
	if err != nil {
		return err
	}
	server, floor, sink, exact := results[0], results[1], results[2], results[3]
	millions := float64(l.messages) / 1e6
	fmt.Printf("\nCPU seconds for a million messages; medians of %d runs of %d.\n\n", l.rounds, l.messages)
	fmt.Println("| Contender | Its CPU | Times the floor | Server CPU | Both | Messages/s | Peak MiB |\n|---|--:|--:|--:|--:|--:|--:|")
	for i, u := range results {
		own, inserts := u.cpu > 0, contenders[i].engine != ""
		fmt.Printf("| %s | %s | %s | %s | %s | %.0fk | %s |\n", contenders[i].name, cell("%.2f", u.cpu/millions, own), cell("%.2f", u.cpu/floor.cpu, own),
			cell("%.2f", u.serverCPU/millions, inserts), cell("%.2f", (u.cpu+u.serverCPU)/millions, inserts), u.rate/1000, cell("%.0f", u.peakMiB, own))
	}
	fmt.Printf("\nsink and the server together take %.2f times the CPU of the server parsing JSON alone.\n", (sink.cpu+sink.serverCPU)/server.serverCPU)
	fmt.Printf("exactly_once has %.2f times the throughput of at_least_once.\n", exact.rate/sink.rate)
	return nil
}

func (l *lab) scale(ctx context.Context) error {
	wide := workload{topic: "wide", partitions: 8, messages: l.messages / 2, shape: weblog.Shape{Extra: 9}}
	single := workload{topic: "single", partitions: 1, messages: l.messages}
	sink := l.sink(sinkSetup{})
	contenders := []contender{
		{"Standard", l.standard(), logsEngine, sink},
		{"Ten times the rows", l.tenfold(), logsEngine, sink},
		{"Ten times the columns", wide, logsEngine, sink},
		// Without the server's work, the cores are free to show what the handlers take.
		{"Eight partitions, Null table", l.standard(), "Null", sink},
		{"One partition, Null table", single, "Null", sink},
	}
	results, err := l.measure(ctx, min(l.rounds, 3), contenders...)
	if err != nil {
		return err
	}
	fmt.Printf("\nMedians of %d runs. Both ratios are for one message, against the standard run.\n\n", min(l.rounds, 3))
	fmt.Println("| Run | Messages | CPU ratio | Time ratio | Messages/s | Cores busy in `sink` | Peak MiB |\n|---|--:|--:|--:|--:|--:|--:|")
	for i, u := range results {
		perMessage := u.cpu / float64(contenders[i].messages)
		fmt.Printf("| %s | %d | %.2f | %.2f | %.0fk | %.2f | %.0f |\n", contenders[i].name, contenders[i].messages,
			perMessage/(results[0].cpu/float64(l.messages)), results[0].rate/u.rate, u.rate/1000, perMessage*u.rate, u.peakMiB)
	}
	return nil
}

func (l *lab) memory(ctx context.Context) error {
	large := workload{topic: "large", partitions: 8, messages: max(l.messages/1000, 10), message: func(id int) []byte {
		return fmt.Appendf(nil, `{"id":%d,"message":"%s"}`, id, bytes.Repeat([]byte("x"), 1<<20))
	}}
	contenders := []contender{
		{"ClickHouse is away for 30 s", l.standard(), logsEngine, l.outage},
		{"Compressible 1 MiB messages", large, logsEngine, l.sink(sinkSetup{})},
		{"The same with LZ4 to ClickHouse", large, logsEngine, l.sink(sinkSetup{clickhouse: "compression: lz4"})},
		{"The same, fetched by the floor", large, "", l.floor},
		{"25 mappings far behind, inserts slowed by 0.5 s", workload{topic: "behind0", partitions: 4, messages: l.messages / 10}, "", l.manyMappings},
	}
	results, err := l.measure(ctx, 1, contenders...)
	if err != nil {
		return err
	}
	fmt.Println("\n| Situation | Peak MiB |\n|---|--:|")
	for i, u := range results {
		fmt.Printf("| %s | %.0f |\n", contenders[i].name, u.peakMiB)
	}
	return nil
}

// outage hangs the first insert, so that sink reads as far ahead as it ever will,
// and then refuses connections.
func (l *lab) outage(ctx context.Context, w workload) (usage, error) {
	defer l.relay.OnInsert(nil)
	l.relay.OnInsert(func(testserver.Insert) testserver.Verdict {
		l.relay.OnInsert(nil)
		time.Sleep(10 * time.Second)
		l.relay.SetDown(true)
		time.AfterFunc(20*time.Second, func() { l.relay.SetDown(false) })
		return testserver.Cut
	})
	return l.sink(sinkSetup{relayed: true})(ctx, w)
}

func (l *lab) manyMappings(ctx context.Context, w workload) (usage, error) {
	setup := sinkSetup{relayed: true, clickhouse: "compression: lz4"}
	for i := range 25 {
		w.topic = fmt.Sprint("behind", i)
		if err := errors.Join(l.fill(ctx, w), l.newTable(ctx, w.topic, w.shape, logsEngine)); err != nil {
			return usage{}, err
		}
		setup.mappings = append(setup.mappings, fmt.Sprintf("{topic: %s, table: %[1]s}", w.topic))
	}
	defer l.relay.OnInsert(nil)
	l.relay.OnInsert(func(in testserver.Insert) testserver.Verdict {
		if in.Step == testserver.BeforeAck {
			time.Sleep(500 * time.Millisecond)
		}
		return testserver.Pass
	})
	u, err := l.sink(setup)(ctx, w)
	if err != nil {
		return u, err
	}
	got, err := l.clickhouse.Query(ctx, "SELECT count(), uniqExact(_table, id) FROM merge('^behind')")
	if want := fmt.Sprintf("%d\t%[1]d", 25*w.messages); err == nil && got != want {
		err = fmt.Errorf("rows and distinct rows are %s, not %s", got, want)
	}
	return u, err
}

func (l *lab) profile(ctx context.Context) error {
	file, err1 := filepath.Abs("cmd/sink/default.pgo")
	self, err2 := os.Executable()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	spans, err := l.spansToProfile(ctx)
	if err != nil {
		return err
	}

	l.runs++
	w := l.standard()
	config, err := l.configure(w, sinkSetup{mappings: []string{
		"{topics: [logs, shuffled], table: logs}", "{topic: avro, table: logs, " + avroKeys + "}", "{topic: protobuf, table: logs, " + protobufKeys + "}",
		"{topic: csv, table: logs, format: csv}", "{topic: debezium, table: changes, envelope: debezium}", "{" + spans.keys() + "}",
	}})
	if err := errors.Join(err, l.writeSchemas(), l.fill(ctx, w), l.fill(ctx, l.shuffled()), l.fill(ctx, l.inFormat("avro")), l.fill(ctx, l.inFormat("protobuf")),
		l.fill(ctx, l.inFormat("csv")), l.fill(ctx, l.inFormat("debezium")), l.newTable(ctx, "logs", w.shape, logsEngine),
		l.newTable(ctx, "changes", w.shape, logsEngine), l.exec(ctx, "ALTER TABLE changes "+addChangeColumns)); err != nil {
		return err
	}

	p, err := l.start(self, "profiled", config, file)
	if err != nil {
		return err
	}
	_, err = await(ctx, p, 6*w.messages+spans.otlpRecords(), func(ctx context.Context) (int, error) {
		logRows, logsErr := l.count(ctx)
		changeRows, changesErr := l.countIn(ctx, "changes")
		spanRows, spansErr := spans.stored(ctx)
		return logRows + changeRows + spanRows, errors.Join(logsErr, changesErr, spansErr)
	})
	if err := errors.Join(err, new(usage).finish(p)); err != nil {
		return err
	}

	fmt.Println("Wrote", file)
	return nil
}

// spansToProfile prepares a topic of spans and the exporter's tables.
func (l *lab) spansToProfile(ctx context.Context) (*telemetry, error) {
	oracle, err := testserver.BuildOracle(ctx, l.dir)
	if err != nil {
		return nil, err
	}
	spans, err := l.newTelemetry(ctx, oracle.For("traces", "otlp_proto"))
	if err != nil {
		return nil, err
	}
	return spans, spans.createTables(ctx)
}
