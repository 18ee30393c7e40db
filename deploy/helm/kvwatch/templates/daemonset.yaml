{{- $logs := prepend .Values.logs.extraHostPaths .Values.logs.hostPath -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "kvwatch.metadata" (list . "" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kvwatch.selector" . | nindent 6 }}
      app.kubernetes.io/component: agent
  # No surge: two pods on one node would share a state directory.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      {{- include "kvwatch.podMetadata" (list . (dict "app.kubernetes.io/component" "agent")) | nindent 6 }}
    spec:
      {{- include "kvwatch.pod" . | nindent 6 }}
      {{- include "kvwatch.placement" .Values | indent 6 }}
      {{- include "kvwatch.ownState" (list . .Values) | nindent 6 }}
      containers:
        - name: kvwatch
          {{- include "kvwatch.container" . | nindent 10 }}
          args:
            - run
            {{- range $at, $_ := $logs }}
            - /logs/{{ $at }}
            {{- end }}
            {{- if not .Values.nats.url }}
            - --nats=nats://{{ include "kvwatch.name" . }}-joiners:4222
            {{- end }}
            {{- include "kvwatch.args" . | nindent 12 }}
            - --max-memory={{ int .Values.memoryBudgetMiB }}MiB
            - --metrics={{ .Values.metrics | default "full" }}
            {{- range .Values.slo }}
            - {{ printf "--slo=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ int .Values.port }}
              {{- if .Values.pages.hostPort }}
              hostPort: {{ int .Values.port }}
              {{- end }}
          resources:
            {{- include "kvwatch.resources" .Values | nindent 12 }}
          volumeMounts:
            {{- range $at, $_ := $logs }}
            - {name: logs-{{ $at }}, mountPath: /logs/{{ $at }}, readOnly: true}
            {{- end }}
            {{- include "kvwatch.mounts" . | nindent 12 }}
      volumes:
        {{- range $at, $path := $logs }}
        - name: logs-{{ $at }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
        - name: state
          hostPath: {path: {{ quote .Values.stateHostPath }}, type: DirectoryOrCreate}
        {{- include "kvwatch.volumes" . | nindent 8 }}
