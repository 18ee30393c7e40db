{{- if .Values.nats.url -}}
{{- $count := int .Values.joiners.count -}}
{{- if or (lt $count 1) (gt $count 32) }}
{{- fail "joiners.count must be from 1 to 32" }}
{{- end }}
{{- /* A set for each partition: a new count then reaches all joiners at once, not one after another. */}}
{{- range $partition := until $count }}
{{- $labels := dict "app.kubernetes.io/component" "joiner" "kvwatch-partition" (toString $partition) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "kvwatch.metadata" (list $ (printf "-j%d" $partition) dict) | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "kvwatch.name" $ }}-joiners
  selector:
    matchLabels:
      {{- include "kvwatch.selector" $ | nindent 6 }}
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      {{- include "kvwatch.podMetadata" (list $ $labels) | nindent 6 }}
    spec:
      {{- include "kvwatch.pod" $ | nindent 6 }}
      {{- include "kvwatch.placement" $.Values.joiners | indent 6 }}
      containers:
        - name: kvwatch
          {{- include "kvwatch.container" $ | nindent 10 }}
          args:
            - join
            - --partition={{ $partition }}/{{ $count }}
            {{- include "kvwatch.args" $ | nindent 12 }}
            - --max-memory={{ int $.Values.joiners.memoryBudgetMiB }}MiB
            {{- range $.Values.joiners.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ int $.Values.port }}}
          resources:
            {{- include "kvwatch.resources" $.Values.joiners | nindent 12 }}
          volumeMounts:
            {{- include "kvwatch.mounts" $ | nindent 12 }}
      volumes:
        {{- include "kvwatch.volumes" $ | nindent 8 }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.joiners.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $.Values.joiners.storage.size | default "2Gi" }}}
{{- end }}
{{- end }}
