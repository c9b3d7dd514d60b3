# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires for the mapping in trouble, and only for that
    interval: 1m
    input_series:
      - {series: 'sink_stalled{mapping="stuck", cause="view"}', values: 0x10 1x30}
      - {series: 'sink_stalled{mapping="paused", cause="operator"}', values: 1x40}
      - {series: 'sink_stalled{mapping="hiccup", cause="clickhouse"}', values: 0x28 1 1 0x10}
      - {series: 'sink_lag_messages{mapping="slow"}', values: 0+1000x40}
      - {series: 'sink_lag_seconds{mapping="slow"}', values: 0+30x40}
      - {series: 'sink_lag_messages{mapping="catching_up"}', values: 90000-1000x40}
      - {series: 'sink_lag_seconds{mapping="catching_up"}', values: 900x40}
      - {series: 'sink_lag_messages{mapping="busier"}', values: 0+10x40}
      - {series: 'sink_lag_seconds{mapping="busier"}', values: 1x40}
      - {series: 'sink_dead_letters_total{mapping="fresh"}', values: 0x25 3x15}
      - {series: 'sink_dead_letters_total{mapping="restarted"}', values: 9x25 0x15}
      - {series: 'sink_lost_messages_total{mapping="late"}', values: 0x20 150x20}
      - {series: 'sink_dropped_messages_total{mapping="late"}', values: 0x40}
      - {series: 'sink_lost_messages_total{mapping="lossy"}', values: 0x40}
      - {series: 'sink_dropped_messages_total{mapping="lossy"}', values: 0x20 7x20}
      - {series: 'sink_possible_duplicates_total{mapping="twice"}', values: 0x20 10x20}
      - {series: 'sink_offset_resets_total{mapping="expired"}', values: 0x20 2x20}
      - {series: 'sink_offset_resets_total{mapping="at_its_start", instance="b"}', values: _x20 1x20}
      - {series: 'process_start_time_seconds{instance="b"}', values: _x20 1190x20}
      - {series: 'sink_config_refused{instance="a"}', values: 0x20 1x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, mapping) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SinkStalled", mapping="stuck"}', value: 1}
          - {labels: '{alertname="SinkLagGrowing", mapping="slow"}', value: 1}
          - {labels: '{alertname="SinkDeadLetters", mapping="fresh"}', value: 1}
          - {labels: '{alertname="SinkPossibleLoss", mapping="late"}', value: 1}
          - {labels: '{alertname="SinkPossibleLoss", mapping="lossy"}', value: 1}
          - {labels: '{alertname="SinkPossibleDuplicates", mapping="twice"}', value: 1}
          - {labels: '{alertname="SinkOffsetReset", mapping="expired"}', value: 1}
          - {labels: '{alertname="SinkOffsetReset", mapping="at_its_start"}', value: 1}
          - {labels: '{alertname="SinkConfigurationRefused"}', value: 1}
    alert_rule_test:
      - alertname: SinkStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {mapping: stuck, cause: view, severity: critical}
            exp_annotations:
              summary: stuck is stalled, in whole or in part; the cause is view
              runbook_url: docs/troubleshooting.md#a-mapping-is-stalled
  - name: unknown lag fires an alert if it lasts or keeps coming back, and not over a start or a rebalance
    interval: 15s
    input_series:
      # One instance has lost its group, and has no lag to show. The other is well.
      - {series: 'sink_lag_unknown{mapping="lost_group", instance="a"}', values: 0x3 1x120}
      - {series: 'sink_stalled{mapping="lost_group", instance="a", cause="source"}', values: 0x4 1x119}
      - {series: 'sink_lag_unknown{mapping="lost_group", instance="b"}', values: 0x124}
      - {series: 'sink_stalled{mapping="lost_group", instance="b", cause="source"}', values: 0x124}
      - {series: 'sink_lag_unknown{mapping="comes_and_goes"}', values: 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0 1x6 0}
      - {series: 'sink_stalled{mapping="comes_and_goes", cause="source"}', values: 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0}
      - {series: 'sink_lag_unknown{mapping="paused"}', values: 1x124}
      - {series: 'sink_stalled{mapping="paused", cause="operator"}', values: 1x124}
      # It waits for a killed member's session to end: at its start, and again ten minutes later.
      - {series: 'sink_lag_unknown{mapping="rebalanced"}', values: 1x4 0x34 1x4 0x80}
      - {series: 'sink_stalled{mapping="rebalanced", cause="source"}', values: 0 1x3 0x35 1x3 0x80}
    promql_expr_test:
      - expr: count by (alertname, mapping) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="SinkStalled", mapping="lost_group"}', value: 1}
      - expr: count by (alertname, mapping) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 23m
        exp_samples:
          - {labels: '{alertname="SinkStalled", mapping="lost_group"}', value: 1}
          - {labels: '{alertname="SinkLagUnknown", mapping="comes_and_goes"}', value: 1}
          - {labels: '{alertname="SinkLagUnknown", mapping="paused"}', value: 1}
  - name: growing lag is put down to rate_limit only where that holds the reading back most of the time
    interval: 1m
    input_series:
      - {series: 'sink_lag_messages{mapping="limited"}', values: 0+1000x30}
      - {series: 'sink_lag_seconds{mapping="limited"}', values: 0+30x30}
      - {series: 'sink_rate_limited{mapping="limited"}', values: 0x20 1x10}
      - {series: 'sink_lag_messages{mapping="slow"}', values: 0+1000x30}
      - {series: 'sink_lag_seconds{mapping="slow"}', values: 0+30x30}
      - {series: 'sink_rate_limited{mapping="slow"}', values: 0x28 1 1}
      - {series: 'sink_lag_messages{mapping="catching_up"}', values: 90000-1000x30}
      - {series: 'sink_lag_seconds{mapping="catching_up"}', values: 900x30}
      - {series: 'sink_rate_limited{mapping="catching_up"}', values: 1x30}
    alert_rule_test:
      - alertname: SinkLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {mapping: limited, severity: warning}
            exp_annotations:
              summary: limited is over a minute behind, and falling further, because its rate_limit holds it back
              runbook_url: docs/troubleshooting.md#lag-is-growing
          - exp_labels: {mapping: slow, severity: warning}
            exp_annotations:
              summary: slow is over a minute behind, and falling further
              runbook_url: docs/troubleshooting.md#lag-is-growing
  - name: the share of dead letters is of the messages that should be stored, and a handful is no share
    interval: 1m
    input_series:
      - {series: 'sink_messages_total{mapping="a_tenth"}', values: 0+1000x30}
      - {series: 'sink_filtered_messages_total{mapping="a_tenth"}', values: 0x30}
      - {series: 'sink_tombstones_total{mapping="a_tenth"}', values: 0x30}
      - {series: 'sink_dead_letters_total{mapping="a_tenth"}', values: 0+100x30}
      - {series: 'sink_messages_total{mapping="a_hundredth"}', values: 0+1000x30}
      - {series: 'sink_filtered_messages_total{mapping="a_hundredth"}', values: 0x30}
      - {series: 'sink_tombstones_total{mapping="a_hundredth"}', values: 0x30}
      - {series: 'sink_dead_letters_total{mapping="a_hundredth"}', values: 0+10x30}
      - {series: 'sink_messages_total{mapping="all_that_pass"}', values: 0+1000x30}
      - {series: 'sink_filtered_messages_total{mapping="all_that_pass"}', values: 0+500x30}
      - {series: 'sink_tombstones_total{mapping="all_that_pass"}', values: 0+490x30}
      - {series: 'sink_dead_letters_total{mapping="all_that_pass"}', values: 0+10x30}
      - {series: 'sink_messages_total{mapping="a_handful"}', values: 0x19 3x10}
      - {series: 'sink_filtered_messages_total{mapping="a_handful"}', values: 0x30}
      - {series: 'sink_tombstones_total{mapping="a_handful"}', values: 0x30}
      - {series: 'sink_dead_letters_total{mapping="a_handful"}', values: 0x19 3x10}
    promql_expr_test:
      - expr: count by (mapping) (ALERTS{alertname="SinkManyDeadLetters", alertstate="firing"})
        eval_time: 27m
        exp_samples:
          - {labels: '{mapping="a_tenth"}', value: 1}
          - {labels: '{mapping="all_that_pass"}', value: 1}
  - name: empty tables and columns, repairs, and a deployment that is gone
    interval: 1m
    input_series:
      - {series: 'sink_filtered_messages_total{mapping="takes_none"}', values: 0+100x70}
      - {series: 'sink_tombstones_total{mapping="takes_none"}', values: 0x70}
      - {series: 'sink_rows_total{mapping="takes_none"}', values: 0x70}
      - {series: 'sink_filtered_messages_total{mapping="takes_few"}', values: 0+100x70}
      - {series: 'sink_tombstones_total{mapping="takes_few"}', values: 0x70}
      - {series: 'sink_rows_total{mapping="takes_few"}', values: 0+1x70}
      # Instance b fills the column coupon, and c has no partition.
      - {series: 'sink_rows_total{mapping="orders", instance="a"}', values: 1+1x70}
      - {series: 'sink_rows_total{mapping="orders", instance="b"}', values: 1+1x70}
      - {series: 'sink_rows_total{mapping="orders", instance="c"}', values: 0x70}
      - {series: 'sink_unfilled_column{mapping="orders", instance="a", table="t", column="city"}', values: 1x70}
      - {series: 'sink_unfilled_column{mapping="orders", instance="b", table="t", column="city"}', values: 1x70}
      - {series: 'sink_unfilled_column{mapping="orders", instance="a", table="t", column="coupon"}', values: 1x70}
      - {series: 'sink_repaired_messages_total{mapping="orders"}', values: 0x40 500x29}
      - {series: 'sink_build_info{job="gone", instance="a"}', values: 1x40 stale}
      - {series: 'sink_build_info{job="upgraded", instance="a", version="1"}', values: 1x40 stale}
      - {series: 'sink_build_info{job="upgraded", instance="b", version="2"}', values: _x43 1x27}
    promql_expr_test:
      - expr: count by (alertname, job, mapping, column) (count_over_time(ALERTS{alertstate="firing"}[2h]))
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="SinkNoRows", mapping="takes_none"}', value: 1}
          - {labels: '{alertname="SinkUnfilledColumn", mapping="orders", column="city"}', value: 1}
          - {labels: '{alertname="SinkRepaired", mapping="orders"}', value: 1}
          - {labels: '{alertname="SinkAbsent", job="gone"}', value: 1}
