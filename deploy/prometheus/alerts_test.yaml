rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a handoff pages even from before the first scrape, and a script that is only reported does not
    interval: 1m
    input_series:
      - {series: 'seamwall_last_handoff_timestamp_seconds{instance="n1", policy="p", use="config", verdict="denied"}', values: _x19 1170x30}
      - {series: 'seamwall_last_handoff_timestamp_seconds{instance="n1", policy="p", use="exec", verdict="audited"}', values: _x19 1170x30}
      - {series: 'seamwall_last_handoff_timestamp_seconds{instance="n1", policy="p", use="script", verdict="audited"}', values: _x19 1170x30}
      - {series: 'seamwall_last_handoff_timestamp_seconds{instance="n1", policy="p", use="write", verdict="denied"}', values: _x19 1170x30}
      - {series: 'seamwall_last_handoff_timestamp_seconds{instance="n1", policy="p", use="exec", verdict="denied"}', values: _x19 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="SeamwallHandoffAudited"}', value: 1}
          - {labels: '{alertname="SeamwallHandoffRefused"}', value: 1}
      - expr: *firing
        eval_time: 31m
        exp_samples: []
    alert_rule_test:
      - alertname: SeamwallHandoffRefused
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, policy: p, use: config, verdict: denied}
            exp_annotations:
              summary: A program on n1 was kept from using a file that a sandbox wrote (config, policy p).
              description: Run "seamwall events --kind handoff --since 15m" there, and then "seamwall review".
  - name: refusals alert once they last, and a metadata address at once
    interval: 1m
    input_series:
      - {series: 'seamwall_flows_total{instance="n1", policy="p", reason="not-allowed", verdict="denied"}', values: 0+600x20}
      - {series: 'seamwall_flows_total{instance="n1", policy="quiet", reason="not-allowed", verdict="denied"}', values: 0+6x20}
      - {series: 'seamwall_flows_total{instance="n1", policy="busy", reason="name-rule", verdict="allowed"}', values: 0+6000x20}
      - {series: 'seamwall_flows_total{instance="n1", policy="p", reason="metadata-address", verdict="denied"}', values: 0 0 1x18}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="SeamwallMetadataAddress"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="SeamwallManyRefusals"}', value: 1}
  - name: only a Seamwall that stays down alerts, whatever its job is called
    interval: 1m
    input_series:
      - {series: 'up{instance="n1", job="agents"}', values: 1 1 0x10}
      - {series: 'seamwall_build_info{instance="n1", job="agents"}', values: 1 1 stale}
      - {series: 'up{instance="n2", job="other"}', values: 0x12}
      - {series: 'up{instance="n3", job="seamwall"}', values: 1 0 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SeamwallDown"}', value: 1}
  - name: a Seamwall that was never up alerts by its job
    interval: 1m
    input_series:
      - {series: 'up{instance="n1", job="seamwall"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="SeamwallDown"}', value: 1}
  - name: states alert once they last
    interval: 1m
    input_series:
      - {series: 'seamwall_check_passed{instance="n1", check="log"}', values: 0x20}
      - {series: 'seamwall_check_passed{instance="n1", check="pins"}', values: 1x20}
      - {series: 'seamwall_selftest_passed{instance="n1", feature="handoff"}', values: 0x20}
      - {series: 'seamwall_selftest_passed{instance="n1", feature="egress"}', values: 1x20}
      - {series: 'seamwall_paused{instance="n1", guard="egress"}', values: 1x20}
      - {series: 'seamwall_paused{instance="n1", guard="handoff"}', values: 0x20}
      - {series: 'seamwall_map_entries{instance="n1", map="conns"}', values: 90x20}
      - {series: 'seamwall_map_entries{instance="n1", map="hellos"}', values: 70x20}
      - {series: 'seamwall_map_capacity{instance="n1", map="conns"}', values: 100x20}
      - {series: 'seamwall_map_capacity{instance="n1", map="hellos"}', values: 100x20}
      - {series: 'seamwall_sink_lag_seconds{instance="n1", sink="pager"}', values: 0+60x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SeamwallMapFilling"}', value: 1}
          - {labels: '{alertname="SeamwallNotReady"}', value: 1}
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="SeamwallDegraded"}', value: 1}
          - {labels: '{alertname="SeamwallMapFilling"}', value: 1}
          - {labels: '{alertname="SeamwallNotReady"}', value: 1}
          - {labels: '{alertname="SeamwallPaused"}', value: 1}
          - {labels: '{alertname="SeamwallSinkBehind"}', value: 1}
  - name: losses alert as they happen, and then clear
    interval: 1m
    input_series:
      - {series: 'seamwall_gaps_total{instance="n1", reason="displaced"}', values: 0 0 0 1x70}
      - {series: 'seamwall_gaps_total{instance="n1", reason="unavailable"}', values: 0+1x73}
      - {series: 'seamwall_events_lost_total{instance="n1"}', values: 0 0 0 9x70}
      - {series: 'seamwall_sink_dropped_total{instance="n1", sink="pager"}', values: 0 0 0 1x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="SeamwallEventsLost"}', value: 1}
          - {labels: '{alertname="SeamwallGap"}', value: 1}
          - {labels: '{alertname="SeamwallSinkDropped"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []
  - name: what a daemon counts as it starts alerts too, and not for ever
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{instance="n1"}', values: 0x70}
      - {series: 'seamwall_gaps_total{instance="n1", reason="log-altered"}', values: 1x70}
      - {series: 'seamwall_events_lost_total{instance="n1"}', values: 1x70}
      - {series: 'seamwall_sink_dropped_total{instance="n1", sink="s"}', values: 1x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="SeamwallEventsLost"}', value: 1}
          - {labels: '{alertname="SeamwallGap"}', value: 1}
          - {labels: '{alertname="SeamwallSinkDropped"}', value: 1}
      - expr: *firing
        eval_time: 65m
        exp_samples: []
  - name: a quarantine pages for its tenant alone
    interval: 1m
    input_series:
      - {series: 'seamwall_last_quarantine_timestamp_seconds{instance="n1", tenant="a"}', values: _x19 1170x30}
      - {series: 'seamwall_last_quarantine_timestamp_seconds{instance="n1", tenant="b"}', values: _x19 0x30}
    promql_expr_test:
      - expr: count by (alertname, tenant) (ALERTS)
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="SeamwallQuarantine", tenant="a"}', value: 1}
      - expr: *firing
        eval_time: 35m
        exp_samples: []
