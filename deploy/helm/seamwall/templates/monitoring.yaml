{{- $name := include "seamwall.name" . }}
{{- $labels := include "seamwall.labels" . | fromYaml }}
{{- with .Values.metrics.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict) $labels .labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "seamwall.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      metricRelabelings: {{ toJson .metricRelabelings }}
      # The dashboards and alerts take instance for the node. Without pod, an upgrade makes no new series.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: labeldrop, regex: pod}
{{- end }}{{ end }}
{{- with .Values.metrics.alerts }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict) $labels .labels | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.metrics.dashboards }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict) $labels .labels | toJson }}
data:
  {{- range $path, $content := $.Files.Glob "files/*.json" }}
  seamwall-{{ base $path }}: {{ toString $content | fromJson | toJson | quote }}
  {{- end }}
{{- end }}{{ end }}
