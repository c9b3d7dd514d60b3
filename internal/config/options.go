package config

import (
	"fmt"

	"chsink/internal/backoff"
	"chsink/internal/batch"
	"chsink/internal/cluster"
	"chsink/internal/deadletter"
	"chsink/internal/deliver"
	"chsink/internal/infer"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// This file turns a mapping's keys into the options of the packages that do the work.
// None of those knows the file's layout.

// TranscodeOptions leaves the registry, the handler and the log to the caller.
func (m *Mapping) TranscodeOptions() transcode.Options {
	options := transcode.Options{
		Format: m.Format, SchemaFile: m.SchemaFile, MessageType: m.MessageType, CSV: m.CSV,
		LengthDelimited: m.Framing != "", Signal: m.Signal, Connect: m.Envelope == ConnectEnvelope,
		Unnest: m.Unnest, Exclude: m.Exclude, Strict: m.Strict, FarTimes: m.FarTimes,
		Filter: m.Filter, Columns: m.Columns, Unknown: m.UnknownFields, ShardBy: m.ShardBy, MaxMessageBytes: int(m.MaxMessageBytes),
		MaxRowBytes: int(m.maxRowBytes), TableForEachTopic: m.TableFromTopic != "",
		Growth: transcode.Growth{
			Create: m.Schema.Create, AddColumns: m.Schema.AddColumns, MaxColumns: m.Schema.MaxColumns, HasOrder: len(m.Schema.OrderBy) > 0,
			Widen: m.Schema.Widens(), Positions: m.Schema.Positions,
		},
	}
	if m.Envelope == DebeziumEnvelope {
		options.Debezium = &m.Debezium
	}
	for _, r := range m.Routes {
		name := table.Name{Database: r.Database, Table: r.Table}
		options.Routes = append(options.Routes, transcode.Route{When: r.When, Table: name, Continue: r.Continue, Columns: r.Columns})
	}
	return options
}

// SchemaOptions describes how the mapping's tables are made and written to.
func (m *Mapping) SchemaOptions() schema.Options {
	storage := infer.Storage{Engine: m.Schema.Engine, OrderBy: m.Schema.OrderBy, PartitionBy: m.Schema.PartitionBy, TTL: m.Schema.TTL}
	if storage.Engine == "" && m.Envelope == DebeziumEnvelope {
		version, deleted := table.Identifier(m.Debezium.VersionColumn), table.Identifier(m.Debezium.DeletedColumn)
		storage.Engine = fmt.Sprintf("ReplacingMergeTree(%s, %s)", version, deleted)
	}
	return schema.Options{
		Exact: m.Delivery == ExactlyOnce, Settings: m.Settings, InsertTimeout: m.InsertTimeout, Storage: storage, NamesEngine: m.Schema.Engine != "",
		// Under best_effort, what has been read for a missing table would be dropped.
		MayBeUnneeded: m.Envelope == DebeziumEnvelope && m.TableFromTopic != "" && m.Delivery != BestEffort,
	}
}

// BatchLimits says when the mapping's batches are sealed.
func (m *Mapping) BatchLimits() batch.Limits {
	return batch.Limits{Rows: m.Batch.Rows, Bytes: int(m.Batch.Bytes), Interval: m.Batch.Interval}
}

// DeadLetterOptions says where a mapping's dead letters go.
func (c *Config) DeadLetterOptions(m *Mapping) deadletter.Options {
	return deadletter.Options{
		Mapping: m.Name, Source: m.Source, TTL: m.DeadLetters.TTL, Topic: m.DeadLetters.Topic, PositionsOnly: m.KeepsPositions(),
		Table: table.Name{Database: c.ClickHouse.Database, Table: m.DeadLetters.Table}, Quorum: cluster.QuorumSettings(m.Settings),
	}
}

// DeliveryPolicy is what a mapping and its source have chosen about delivery.
func (c *Config) DeliveryPolicy(m *Mapping) deliver.Policy {
	policy := deliver.Policy{
		Exact:            m.Delivery == ExactlyOnce,
		StopAtBadMessage: m.DeadLetters.Stop,
		StopOnLoss:       c.Sources[m.Source].OnOffsetLost == "stop",
		TryViews:         m.OnViewError == DeadLetterView,
		HideValues:       m.KeepsPositions(),
		Backoff:          backoff.Policy{Min: m.Retry.MinBackoff, Max: m.Retry.MaxBackoff},
	}
	if m.Delivery == BestEffort {
		policy.DropAfter = m.Retry.Attempts
	}
	return policy
}
