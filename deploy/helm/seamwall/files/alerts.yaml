# Alerts for Seamwall. "promtool test rules alerts_test.yaml" checks them.
groups:
  - name: seamwall
    rules:
      # A timestamp, as a counter's increase misses a handoff that comes before its series is first scraped.
      - alert: SeamwallHandoffRefused
        expr: time() - seamwall_last_handoff_timestamp_seconds{verdict="denied", use=~"exec|library|startup|config|script"} < 600
        labels: {severity: critical}
        annotations:
          summary: A program on {{ $labels.instance }} was kept from using a file that a sandbox wrote ({{ $labels.use }}, policy {{ $labels.policy }}).
          description: 'Run "seamwall events --kind handoff --since 15m" there, and then "seamwall review".'
      - alert: SeamwallHandoffAudited
        expr: time() - seamwall_last_handoff_timestamp_seconds{verdict="audited", use=~"exec|library|startup|config"} < 600
        labels: {severity: critical}
        annotations:
          summary: A program on {{ $labels.instance }} has used a file that a sandbox wrote ({{ $labels.use }}, policy {{ $labels.policy }}).
          description: 'It was only audited, so it has run. "seamwall events --kind handoff --since 15m" names it.'
      - alert: SeamwallQuarantine
        expr: time() - seamwall_last_quarantine_timestamp_seconds < 600
        labels: {severity: critical}
        annotations:
          summary: A sandbox on {{ $labels.instance }} has been put in quarantine.
          description: '"seamwall events --kind admin --reason quarantined" says which, and why.'
      - alert: SeamwallMetadataAddress
        expr: increase(seamwall_flows_total{reason="metadata-address"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox on {{ $labels.instance }} tried a cloud metadata address (policy {{ $labels.policy }}).
          description: 'See "seamwall events --reason metadata-address".'
      - alert: SeamwallManyRefusals
        expr: sum without (reason) (rate(seamwall_flows_total{verdict="denied"}[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sandboxes under policy {{ $labels.policy }} on {{ $labels.instance }} keep being refused.
          description: 'The policy lacks something, or a task is searching for a way out. See "seamwall events --verdict denied --last 50".'
      - alert: SeamwallDown
        expr: up == 0 and on (job, instance) (last_over_time(seamwall_build_info[1d]) or up{job=~".*seamwall.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Seamwall on {{ $labels.instance }} does not answer.
          description: 'Tasks stay enforced, but they can resolve no name, and none can start.'
      - alert: SeamwallNotReady
        expr: seamwall_check_passed == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Seamwall on {{ $labels.instance }} fails its {{ $labels.check }} check.
          description: '/readyz and "seamwall doctor" say why. For the log, look for a full disk.'
      # What a daemon counts as it starts is no increase, hence the second line of this and others.
      - alert: SeamwallGap
        expr: >-
          increase(seamwall_gaps_total{reason!="unavailable"}[10m]) > 0
          or seamwall_gaps_total{reason!="unavailable"} > 0 and on (job, instance) time() - process_start_time_seconds < 600
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.instance }} was not enforced or recorded as asked ({{ $labels.reason }}).
          description: 'See "seamwall events --kind gap".'
      - alert: SeamwallDegraded
        expr: seamwall_selftest_passed == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kernel of {{ $labels.instance }} does not enforce {{ $labels.feature }} in full.
          description: '"seamwall doctor" says what to change.'
      - alert: SeamwallPaused
        expr: seamwall_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.guard }} guard on {{ $labels.instance }} only audits.
          description: '"seamwall events --reason paused" says who asked, and "seamwall resume" ends it.'
      - alert: SeamwallEventsLost
        expr: >-
          increase(seamwall_events_lost_total[10m]) > 0
          or seamwall_events_lost_total > 0 and on (job, instance) time() - process_start_time_seconds < 600
        labels: {severity: warning}
        annotations:
          summary: The log of {{ $labels.instance }} lacks the details of some events.
          description: 'A task is flooding, or the disk is full. See "seamwall events --kind lost".'
      - alert: SeamwallSinkBehind
        expr: seamwall_sink_lag_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} on {{ $labels.instance }} is over 15 minutes behind.
          description: '"seamwall doctor" gives its last error. Events are given up after 72 hours.'
      - alert: SeamwallSinkDropped
        expr: >-
          increase(seamwall_sink_dropped_total[1h]) > 0
          or seamwall_sink_dropped_total > 0 and on (job, instance) time() - process_start_time_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: Sink {{ $labels.sink }} on {{ $labels.instance }} will never get some events.
          description: 'See "seamwall events --reason undelivered".'
      - alert: SeamwallMapFilling
        expr: seamwall_map_entries / seamwall_map_capacity > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.map }} map on {{ $labels.instance }} is over 80% full.
          description: 'Once it is full, tasks are refused what they are allowed.'
