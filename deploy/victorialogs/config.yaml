# For each node's /etc/seamwall/config.yaml: tenants on events and metrics, and all events to VictoriaLogs.
labels: [tenant]
metrics: {labels: [tenant]}
sinks:
  - name: victorialogs
    type: otlp
    url: http://logs.example.com:9428/insert/opentelemetry/v1/logs
    headers: {VL-Stream-Fields: "service.name,host.name"}
