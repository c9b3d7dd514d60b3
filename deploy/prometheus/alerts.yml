# Each runbook is a section of the manual. Put the address of your copy in front of it.
groups:
  - name: sink
    rules:
      - alert: SinkStalled
        expr: max by (job, mapping, cause) (sink_stalled{cause!="operator"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mapping }} is stalled, in whole or in part; the cause is {{ $labels.cause }}"
          runbook_url: docs/troubleshooting.md#a-mapping-is-stalled
      # This is for what no stall covers: a broker that comes and goes, or one that is away during a pause.
      - alert: SinkLagUnknown
        expr: >-
          max by (job, mapping) (avg_over_time(sink_lag_unknown[5m])) > 0.5
          unless on (job, mapping) min_over_time(sink_stalled{cause!="operator"}[2m]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "the lag of {{ $labels.mapping }} is unknown most of the time"
          runbook_url: docs/troubleshooting.md#lag-is-unknown
      - alert: SinkLagGrowing
        expr: deriv(sum by (job, mapping) (sink_lag_messages)[10m:1m]) > 0 and max by (job, mapping) (sink_lag_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} is over a minute behind, and falling further"
          runbook_url: docs/troubleshooting.md#lag-is-growing
      - alert: SinkDeadLetters
        expr: sum by (job, mapping) (increase(sink_dead_letters_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} has new dead letters"
          runbook_url: docs/troubleshooting.md#there-are-dead-letters
      - alert: SinkPossibleLoss
        expr: sum by (job, mapping) (increase(sink_lost_messages_total[1h]) + increase(sink_dropped_messages_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mapping }} has lost or dropped messages"
          runbook_url: docs/troubleshooting.md#messages-were-lost
      - alert: SinkPossibleDuplicates
        expr: sum by (job, mapping) (increase(sink_possible_duplicates_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} may have written rows twice"
          runbook_url: docs/troubleshooting.md#rows-may-be-repeated
      # A reset often comes just after a start, before the counter has been seen at 0.
      - alert: SinkOffsetReset
        expr: >-
          sum by (job, mapping) (increase(sink_offset_resets_total[1h]) > 0
          or (sink_offset_resets_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} has lost an offset, and reads on from an earlier place"
          runbook_url: docs/troubleshooting.md#an-offset-was-reset
      - alert: SinkConfigurationRefused
        expr: sink_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs an older configuration than its file, and would not start again"
          runbook_url: docs/troubleshooting.md#the-configuration-is-refused
