# The three topics of a Collector's Kafka exporter, into the tables of its ClickHouse exporter.
# Tables that are missing are created from the first messages.
sources:
  main:
    type: kafka
    brokers: [localhost:9092]

clickhouse:
  addresses: [localhost:9000]

mappings:
  - topic: otlp_logs
    table: otel_logs
    format: otlp_proto
    signal: logs
    delivery: exactly_once
    schema: {create: true, ttl: Timestamp + INTERVAL 30 DAY}

  - topic: otlp_spans
    table: otel_traces
    format: otlp_proto
    signal: traces
    delivery: exactly_once
    schema: {create: true, ttl: Timestamp + INTERVAL 30 DAY}

  - topic: otlp_metrics
    table: otel_metrics # the prefix of five tables
    format: otlp_proto
    signal: metrics
    delivery: exactly_once
    schema: {create: true, ttl: TimeUnix + INTERVAL 90 DAY}
