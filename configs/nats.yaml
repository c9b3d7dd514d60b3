# Orders of two regions from the NATS JetStream stream ORDERS, exactly once. Two instances take a region each. The table:
#
#   CREATE TABLE region_orders (
#     id UInt64, total Decimal(18, 2), subject LowCardinality(String), sequence UInt64, trace String
#   ) ENGINE = MergeTree ORDER BY id
#   SETTINGS non_replicated_deduplication_window = 10000
sources:
  main:
    type: nats
    brokers: [localhost:4222]
    group: chsink
    # credentials_file: sink.creds
    # tls: {ca_file: ca.pem}

clickhouse:
  addresses: [localhost:9000]

mappings:
  - topic: ORDERS   # the stream
    subjects: [orders.eu.>, orders.us.>]
    table: region_orders
    delivery: exactly_once
    columns:
      - {name: subject, meta: key}
      - {name: sequence, meta: offset}
      - {name: trace, meta: header.Trace-Id}
