{{- define "seamwall.name" -}}
{{ if contains "seamwall" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-seamwall" .Release.Name | trunc 53 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "seamwall.selector" -}}
app.kubernetes.io/name: seamwall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "seamwall.labels" -}}
{{ include "seamwall.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "seamwall.image" -}}
{{- $image := .Values.image }}
{{- if not (and $image.repository (or $image.tag $image.digest)) }}
{{- fail "set image.repository, and image.tag or image.digest, to an image that you have built from the Dockerfile" }}
{{- end }}
{{- $image.repository }}{{ with $image.tag }}:{{ if kindIs "string" . }}{{ . }}{{ else }}{{ int64 . }}{{ end }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "seamwall.exempt" -}}
{{ append .Values.exemptNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "seamwall.config" -}}
{{ toYaml (merge (dict "kubernetes" (dict "nriSocket" .Values.nriSocket "cgroupOnly" .Values.cgroupOnly "secrets" (.Values.secretBindings | default list) "exemptNamespaces" (include "seamwall.exempt" . | fromJsonArray))) .Values.config) }}
{{- end }}
