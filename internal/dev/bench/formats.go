package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"chsink/internal/dev/weblog"
)

// writeSchemas puts them beside the configuration.
func (l *lab) writeSchemas() error {
	avro, proto := weblog.Schemas()
	return errors.Join(os.WriteFile(filepath.Join(l.dir, "log.avsc"), []byte(avro), 0o600), os.WriteFile(filepath.Join(l.dir, "log.proto"), []byte(proto), 0o600))
}

func (l *lab) inFormat(format string) workload {
	return workload{topic: format, format: format, partitions: 8, messages: l.messages}
}

const avroKeys, protobufKeys = "format: avro, schema_file: log.avsc", "format: protobuf, schema_file: log.proto"

const addChangeColumns = "ADD COLUMN _version UInt64, ADD COLUMN _deleted UInt8"

func (l *lab) formats(ctx context.Context) error {
	if err := l.writeSchemas(); err != nil {
		return err
	}
	with := func(keys string) func(context.Context, workload) (usage, error) {
		return l.sink(sinkSetup{mapping: keys})
	}
	raw := l.standard()
	raw.format = "raw"
	contenders := []contender{
		{"JSON", l.standard(), logsEngine, with("")},
		{"Avro", l.inFormat("avro"), logsEngine, with(avroKeys)},
		{"Protobuf", l.inFormat("protobuf"), logsEngine, with(protobufKeys)},
		{"CSV", l.inFormat("csv"), logsEngine, with("format: csv")},
		{"TSV", l.inFormat("tsv"), logsEngine, with("format: tsv")},
		{"Raw", raw, logsEngine, with("format: raw, columns: [{name: message, meta: value}]")},
		{"Debezium, JSON without its schema", l.inFormat("debezium"), logsEngine, func(ctx context.Context, w workload) (usage, error) {
			if err := l.exec(ctx, "ALTER TABLE logs "+addChangeColumns); err != nil {
				return usage{}, err
			}
			return with("envelope: debezium")(ctx, w)
		}},
		{"JSON with a filter that all pass", l.standard(), logsEngine, with("filter: status > 1")},
	}
	results, err := l.measure(ctx, l.rounds, contenders...)
	if err != nil {
		return err
	}
	fmt.Printf("\nCPU seconds for a million messages; medians of %d runs of %d.\n\n", l.rounds, l.messages)
	fmt.Println("| Format | Its CPU | Times JSON | Messages/s | Peak MiB |\n|---|--:|--:|--:|--:|")
	for i, u := range results {
		fmt.Printf("| %s | %.2f | %.2f | %.0fk | %.0f |\n", contenders[i].name, u.cpu/float64(l.messages)*1e6, u.cpu/results[0].cpu, u.rate/1000, u.peakMiB)
	}
	return nil
}
