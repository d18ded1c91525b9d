{{- if .Values.gate.enabled }}
{{- $name := include "seamwall.name" . }}
{{- $version := include "seamwall.gate.apiVersion" . }}
# For the pods that are sandboxes whatever the policies say.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-gate
  labels: {{- include "seamwall.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  matchConditions:
    - name: not-static
      expression: '!has(object.metadata.annotations) || !("kubernetes.io/config.mirror" in object.metadata.annotations)'
    - name: sandbox
      expression: >-
        has(object.metadata.labels) && "seamwall.dev/policy" in object.metadata.labels ||
        has(object.metadata.annotations) && "seamwall.dev/policy" in object.metadata.annotations ||
        has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(o, o.kind == "Sandbox" && o.apiVersion.startsWith("agents.x-k8s.io/"))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: | {{- include "seamwall.gate.patches" . | nindent 10 }}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-gate
  labels: {{- include "seamwall.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-gate
---
# For the pods that an enforcing policy selects. Their node is not known yet, so that part of a selector is taken to match.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-gate-selected
  labels: {{- include "seamwall.labels" . | nindent 4 }}
spec:
  # With Fail, no pod at all could be made while the API server has yet to discover SandboxPolicy.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: seamwall.dev/v1, kind: SandboxPolicy}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "seamwall.exempt" . }}}]
  matchConditions:
    - name: not-static
      expression: '!has(object.metadata.annotations) || !("kubernetes.io/config.mirror" in object.metadata.annotations)'
    - name: linux
      expression: '!has(object.spec.os) || object.spec.os.name == "linux"'
    - name: enforcing
      expression: >-
        has(params.spec) && has(params.spec.selector) && (!has(params.spec.mode) || params.spec.mode != "audit") &&
        (has(params.spec.selector.pods) || has(params.spec.selector.namespaces) || has(params.spec.selector.nodes))
    - name: pod
      expression: | {{- include "seamwall.gate.matches" (dict "part" "pods" "of" "object") | nindent 8 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # A match condition is not shown the namespace.
        expression: |
          {{- include "seamwall.gate.matches" (dict "part" "namespaces" "of" "namespaceObject") | nindent 10 }} ?
          {{- include "seamwall.gate.patches" . | nindent 10 }} : []
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-gate-selected
  labels: {{- include "seamwall.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-gate-selected
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
