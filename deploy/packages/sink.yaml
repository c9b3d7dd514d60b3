# An example. Name your own servers, topic and table, and then run:
#
#   sink check --config /etc/sink/sink.yaml
#   systemctl enable --now sink
#
# The daemon has no fixed user, so everyone must be able to read this file. Put passwords into
# /etc/sink/environment, for root alone, as lines like SINK_CLICKHOUSE_PASSWORD=...
# Every key is in /usr/share/doc/chsink/docs/configuration.md.
sources:
  main:
    type: kafka
    brokers: [localhost:9092]
clickhouse:
  addresses: [localhost:9000]
mappings:
  - topic: orders
    table: orders
