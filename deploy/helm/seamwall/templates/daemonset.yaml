apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "seamwall.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "seamwall.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "seamwall.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # A node has one daemon at a time. The kernel enforces in between.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.maxUnavailable }}}
  template:
    metadata:
      labels: {{- merge (include "seamwall.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (include "seamwall.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "seamwall.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      # For pods' links and processes. Through the node's first process it reaches the node's files, so it mounts none.
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      containers:
        - name: seamwall
          image: {{ include "seamwall.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - --config=/etc/seamwall/config.yaml
            - --node=$(NODE_NAME)
            - --metrics-address=[$(NODE_ADDRESS)]:{{ .Values.metrics.port }}
          env:
            - {name: SEAMWALL_ON_NODE, value: "1"}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 6
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 6
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add: [
                # To load programs, guard links and cgroups, and look into pods' processes and namespaces:
                BPF, PERFMON, NET_ADMIN, NET_RAW, SYS_ADMIN, SYS_PTRACE, SYS_RESOURCE, KILL,
                # To enter the node's mounts:
                SYS_CHROOT,
                # For the credential gateway's port, under gVisor or Kata:
                NET_BIND_SERVICE,
                # To read what pods wrote, as their users, and to revert it:
                DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, CHOWN, SETUID, SETGID, LEASE]
          volumeMounts:
            - {name: config, mountPath: /etc/seamwall, readOnly: true}
            {{- if .Values.credentialSecrets }}
            - {name: credentials, mountPath: /etc/seamwall/secrets, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.credentialSecrets }}
        - name: credentials
          projected:
            defaultMode: 0400
            sources:
              {{- range . }}
              # One that is missing must not keep a node from being enforced.
              - secret: {name: {{ quote . }}, optional: true}
              {{- end }}
        {{- end }}
        - name: config
          projected:
            defaultMode: 0400
            sources:
              - configMap: {name: {{ include "seamwall.name" . }}}
              {{- range .Values.secrets }}
              - secret: {name: {{ quote . }}}
              {{- end }}
