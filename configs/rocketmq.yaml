# Paid and shipped orders from RocketMQ, with their tag, keys and one property. The table:
#
#   CREATE TABLE order_events (
#     id UInt64, total Decimal(18, 2), event LowCardinality(String), keys String, region String
#   ) ENGINE = MergeTree ORDER BY id
#   SETTINGS non_replicated_deduplication_window = 10000
sources:
  main:
    type: rocketmq
    brokers: [localhost:9876]   # the name servers, or a 5.x proxy
    group: chsink
    # intent_topic: chsink_intents   # where exactly_once records its batches, on each broker
    # username: ${ROCKETMQ_ACCESS_KEY}
    # password: ${ROCKETMQ_SECRET_KEY}
    # tls: {ca_file: ca.pem}

clickhouse:
  addresses: [localhost:9000]

mappings:
  - topic: order_events
    table: order_events
    delivery: exactly_once   # sink check says what the brokers need for it
    tags: [paid, shipped]
    columns:
      - {name: event, meta: header.TAGS}
      - {name: keys, meta: key}
      - {name: region, meta: header.region}
