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
