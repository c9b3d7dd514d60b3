package otlp

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/infer"
	"chsink/internal/table"
)

// Table is one that a signal fills. Its columns are those that the exporter gives a new table.
type Table struct {
	// Suffix follows the name that a mapping gives.
	Suffix string
	infer.Design
}

// columnsOf has a column for each field.
func columnsOf(fields ...field) (columns []table.Column) {
	traits := allFields()
	for _, f := range fields {
		columns = append(columns, table.Column{Name: traits[f].name, Type: traits[f].columnType})
	}
	return columns
}

// asLabel is the column of a field that this table keeps in a dictionary.
func asLabel(f field) []table.Column { return []table.Column{{Name: f.name(), Type: labelType}} }

// nested has the arrays of a Nested column.
func nested(array field, members ...field) []table.Column {
	columns := columnsOf(members...)
	for i, c := range columns {
		columns[i] = table.Column{Name: array.name() + "." + c.Name, Type: "Array(" + c.Type + ")"}
	}
	return columns
}

// attributeIndexes let a query for a key or a value of those maps pass over most granules.
func attributeIndexes(maps ...field) (indexes []string) {
	for _, name := range namesOf(maps...) {
		indexes = append(indexes,
			fmt.Sprintf("keys_of_%s mapKeys(%[1]s) TYPE bloom_filter(0.01) GRANULARITY 1", name),
			fmt.Sprintf("values_of_%s mapValues(%[1]s) TYPE bloom_filter(0.01) GRANULARITY 1", name))
	}
	return indexes
}

const traceIDIndex = "trace_ids TraceId TYPE bloom_filter(0.001) GRANULARITY 1"

func logTables() []Table {
	columns := slices.Concat(
		columnsOf(timestamp, traceID, spanID, traceFlags, severityText, severityNumber, serviceName, body),
		asLabel(resourceSchemaURL), columnsOf(resourceAttributes),
		asLabel(scopeSchemaURL), columnsOf(scopeName), asLabel(scopeVersion), columnsOf(scopeAttributes, logAttributes, eventName),
	)

	// Queries of the exporter's tables may name these copies of the attributes that are searched most.
	for _, key := range []string{
		"k8s.cluster.name", "k8s.container.name", "k8s.deployment.name", "k8s.namespace.name", "k8s.node.name", "k8s.pod.name", "k8s.pod.uid",
		"deployment.environment.name",
	} {
		columns = append(columns, table.Column{
			Name: "__otel_materialized_" + key, Type: labelType, Kind: "MATERIALIZED", Expression: "ResourceAttributes[" + table.Literal(key) + "]",
		})
	}

	return []Table{{Design: infer.Design{
		Columns:     columns,
		Indexes:     append(attributeIndexes(resourceAttributes, logAttributes), traceIDIndex, "body_words lower(Body) TYPE tokenbf_v1(32768, 3, 0) GRANULARITY 8"),
		OrderBy:     "toStartOfFiveMinutes(Timestamp), ServiceName, Timestamp",
		PartitionBy: "toDate(Timestamp)",
	}}}
}

func spanTables() []Table {
	return []Table{{Design: infer.Design{
		Columns: slices.Concat(
			columnsOf(timestamp, traceID, spanID, parentSpanID, traceState, spanName, spanKind, serviceName, resourceAttributes),
			columnsOf(scopeName, scopeVersion, spanAttributes, duration, statusCode, statusMessage),
			nested(events, eventFields()...),
			nested(links, linkFields()...),
		),
		Indexes:     append(attributeIndexes(resourceAttributes, spanAttributes), traceIDIndex, "durations Duration TYPE minmax GRANULARITY 1"),
		OrderBy:     "ServiceName, SpanName, toDateTime(Timestamp)",
		PartitionBy: "toDate(Timestamp)",
		Lookup:      traceIDLookup(),
	}}}
}

// traceIDLookup tells when a trace's spans have started, so that a search by its id reads few partitions.
func traceIDLookup() *infer.Lookup {
	return &infer.Lookup{
		Suffix: "_trace_id_ts",
		Design: infer.Design{
			Columns:     []table.Column{{Name: "TraceId", Type: textType}, {Name: "Start", Type: "DateTime"}, {Name: "End", Type: "DateTime"}},
			OrderBy:     "TraceId, Start",
			PartitionBy: "toDate(Start)",
		},
		Query:      "SELECT TraceId, min(Timestamp) AS Start, max(Timestamp) AS End FROM %s WHERE notEmpty(TraceId) GROUP BY TraceId",
		SourceTime: "Timestamp",
		Time:       "End",
	}
}

// metricTables has them in the order of gaugeTable and the indexes that follow it.
func metricTables() []Table {
	of := func(suffix string, own ...[]table.Column) Table {
		shared := columnsOf(
			resourceAttributes, resourceSchemaURL, scopeName, scopeVersion, scopeAttributes, scopeDroppedAttrCount, scopeSchemaURL,
			serviceName, metricName, metricDescription, metricUnit, attributes, startTimeUnix, timeUnix,
		)
		return Table{Suffix: suffix, Design: infer.Design{
			Columns:     append(shared, slices.Concat(own...)...),
			Indexes:     append(attributeIndexes(resourceAttributes, attributes), "times TimeUnix TYPE minmax GRANULARITY 1"),
			OrderBy:     "ServiceName, MetricName, toStartOfHour(TimeUnix), cityHash64(Attributes), TimeUnix",
			PartitionBy: "toDate(TimeUnix)",
		}}
	}
	examples := nested(exemplars, exemplarFields()...)
	afterBuckets := slices.Concat(examples, columnsOf(flags, minimum, maximum, aggregationTemporality))

	return []Table{
		gaugeTable:     of("_gauge", columnsOf(value, flags), examples),
		sumTable:       of("_sum", columnsOf(value, flags), examples, columnsOf(aggregationTemporality, isMonotonic)),
		histogramTable: of("_histogram", columnsOf(count, sum, bucketCounts, explicitBounds), afterBuckets),
		exponentialTable: of("_exponential_histogram",
			columnsOf(count, sum, scale, zeroCount, positiveOffset, positiveBucketCounts, negativeOffset, negativeBucketCounts), afterBuckets),
		summaryTable: of("_summary", columnsOf(count, sum), nested(valueAtQuantiles, quantile, value), columnsOf(flags)),
	}
}

// ColumnType is that of a new column for a path. An attribute becomes text, as services may disagree about its type.
func ColumnType(path decode.Path) string {
	traits := allFields()
	at := slices.IndexFunc(traits, func(f fieldTraits) bool { return strings.EqualFold(f.name, path[0]) })

	switch isArray := at >= 0 && traits[at].columnType == ""; {
	case isArray && len(path) > 1:
		return "Array(String)"
	case at >= 0 && !isArray && len(path) == 1:
		return traits[at].columnType
	}
	return "Nullable(String)"
}
