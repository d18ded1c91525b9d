{{/* CEL for the patches that make the gate a pod's first init container. It has the resources of the
     first container, so that the pod's class of service and its quota stay as they were. */}}
{{- define "seamwall.gate.patches" -}}
(has(object.spec.initContainers) && object.spec.initContainers.exists(c, c.name == "seamwall-gate")
  ? [JSONPatch{op: "move", path: "/spec/initContainers/0",
      from: "/spec/initContainers/" + string(object.spec.initContainers.map(c, c.name).indexOf("seamwall-gate"))}]
  : (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
    (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}]) + [
    JSONPatch{op: "add", path: "/spec/volumes/-", value: Object.spec.volumes{name: "seamwall-gate", emptyDir: Object.spec.volumes.emptyDir{}}},
    JSONPatch{op: "add", path: "/spec/initContainers/0", value: Object.spec.initContainers{
      name: "seamwall-gate",
      image: {{ include "seamwall.image" . | quote }},
      imagePullPolicy: {{ if eq .Values.image.pullPolicy "Never" }}"Never"{{ else }}"IfNotPresent"{{ end }},
      args: ["chart", "gate"],
      volumeMounts: [Object.spec.initContainers.volumeMounts{name: "seamwall-gate", mountPath: "/seamwall-gate"}],
      securityContext: Object.spec.initContainers.securityContext{
        runAsNonRoot: true, runAsUser: 65532, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true,
        capabilities: Object.spec.initContainers.securityContext.capabilities{drop: ["ALL"]},
        seccompProfile: Object.spec.initContainers.securityContext.seccompProfile{type: "RuntimeDefault"}}}},
    JSONPatch{op: "copy", from: "/spec/containers/0/resources", path: "/spec/initContainers/0/resources"}])
{{- end }}

{{/* CEL for whether a part of a policy's selector matches the labels of an object. */}}
{{- define "seamwall.gate.matches" -}}
{{- $s := printf "params.spec.selector.%s" .part }}
{{- $has := printf "has(%s.metadata.labels)" .of }}
{{- $labels := printf "%s.metadata.labels" .of -}}
(!has({{ $s }}) ||
  (!has({{ $s }}.matchLabels) || {{ $s }}.matchLabels.all(k,
    {{ $has }} && k in {{ $labels }} && {{ $labels }}[k] == {{ $s }}.matchLabels[k])) &&
  (!has({{ $s }}.matchExpressions) || {{ $s }}.matchExpressions.all(e,
    ({{ $has }} && e.key in {{ $labels }} && (e.operator in ["Exists", "DoesNotExist"] || {{ $labels }}[e.key] in e.values))
      == (e.operator in ["In", "Exists"]))))
{{- end }}

{{- define "seamwall.gate.apiVersion" -}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- else -}}
{{ fail "the gate needs MutatingAdmissionPolicy, which this cluster does not serve: turn it on, or set gate.enabled=false and let sandbox pods start unenforced while their node's daemon is down. For helm template, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
{{- end }}
