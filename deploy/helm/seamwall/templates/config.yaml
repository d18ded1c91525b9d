apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "seamwall.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "seamwall.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "seamwall.config" . | nindent 4 }}
