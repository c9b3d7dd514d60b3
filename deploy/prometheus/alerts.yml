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
      # The value is the share of the time in which rate_limit held the reading back. It is not a label,
      # and not an alert of its own, because either would start the ten minutes anew whenever the limit comes or goes.
      - alert: SinkLagGrowing
        expr: >-
          (max by (job, mapping) (avg_over_time(sink_rate_limited[10m])) or 0 * max by (job, mapping) (sink_lag_seconds))
          and deriv(sum by (job, mapping) (sink_lag_messages)[10m:1m]) > 0
          and max by (job, mapping) (sink_lag_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} is over a minute behind, and falling further{{ if gt $value 0.5 }}, because its rate_limit holds it back{{ end }}"
          runbook_url: docs/troubleshooting.md#lag-is-growing
      - alert: SinkDeadLetters
        expr: sum by (job, mapping) (increase(sink_dead_letters_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mapping }} has new dead letters"
          runbook_url: docs/troubleshooting.md#there-are-dead-letters
      # Filtered messages and tombstones are left out, or a filter that takes few messages would hide that all of those fail.
      - alert: SinkManyDeadLetters
        expr: >-
          sum by (job, mapping) (increase(sink_dead_letters_total[10m])) >= 10
          and sum by (job, mapping) (increase(sink_dead_letters_total[10m])) > 0.05 * sum by (job, mapping) (
          increase(sink_messages_total[10m]) - increase(sink_filtered_messages_total[10m]) - increase(sink_tombstones_total[10m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "over 5% of the messages that {{ $labels.mapping }} should store become dead letters"
          runbook_url: docs/troubleshooting.md#many-messages-become-dead-letters
      - alert: SinkNoRows
        expr: >-
          sum by (job, mapping) (increase(sink_filtered_messages_total[1h]) + increase(sink_tombstones_total[1h])) >= 1000
          and sum by (job, mapping) (increase(sink_rows_total[1h])) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.mapping }} skips its messages, and stores no row"
          runbook_url: docs/troubleshooting.md#messages-give-no-rows
      # Each instance sees only its own partitions, so all that have written rows must agree.
      - alert: SinkUnfilledColumn
        expr: >-
          count by (job, mapping, table, column) (sink_unfilled_column and on (job, instance, mapping) sink_rows_total > 0)
          == on (job, mapping) group_left () count by (job, mapping) (sink_rows_total > 0)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "no message of {{ $labels.mapping }} fills the column {{ $labels.column }} of {{ $labels.table }}"
          runbook_url: docs/troubleshooting.md#a-column-stays-empty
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
      - alert: SinkRepaired
        expr: sum by (job, mapping) (increase(sink_repaired_messages_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "ClickHouse was killed and lost rows of {{ $labels.mapping }}, which were inserted again"
          runbook_url: docs/troubleshooting.md#rows-were-repaired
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
      # Every other alert falls silent when no instance reports.
      - alert: SinkAbsent
        expr: count by (job) (last_over_time(sink_build_info[1d])) unless on (job) sink_build_info
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "no instance of {{ $labels.job }} reports any more"
          runbook_url: docs/troubleshooting.md#no-instance-reports
