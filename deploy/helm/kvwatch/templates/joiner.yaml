{{- if not .Values.nats.url -}}
{{- range $key, $value := pick .Values.nats "credsSecret" "caSecret" "tlsSecret" }}
{{- if $value }}
{{- fail (printf "nats.%s needs nats.url: the joiner's own NATS takes only a token" $key) }}
{{- end }}
{{- end }}
{{- $joiners := .Values.joiners -}}
{{- $labels := dict "app.kubernetes.io/component" "joiner" "kvwatch-nats" "own" -}}
{{- /* The server's memory is outside kvwatch's budget. */ -}}
{{- $resources := merge (dict "natsMiB" 256) $joiners -}}
# Not a StatefulSet, whose pod is not replaced while its node is unreachable.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvwatch.metadata" (list . "-joiner" dict) | nindent 2 }}
spec:
  replicas: 1
  # Two at once would each hear only some of the agents.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "kvwatch.selector" . | nindent 6 }}
      {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      {{- include "kvwatch.podMetadata" (list . $labels) | nindent 6 }}
    spec:
      {{- include "kvwatch.pod" . | nindent 6 }}
      {{- include "kvwatch.placement" $joiners | indent 6 }}
      {{- if not $joiners.storage.className }}
      {{- include "kvwatch.ownState" (list . $resources) | nindent 6 }}
      {{- end }}
      containers:
        - name: kvwatch
          {{- include "kvwatch.container" . | nindent 10 }}
          args:
            - join
            - --nats-listen={{ .Values.listenHost }}:4222
            {{- include "kvwatch.args" . | nindent 12 }}
            - --max-memory={{ int $joiners.memoryBudgetMiB }}MiB
            {{- range $joiners.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ int .Values.port }}}
            - {name: nats, containerPort: 4222}
          resources:
            {{- include "kvwatch.resources" $resources | nindent 12 }}
          volumeMounts:
            {{- include "kvwatch.mounts" . | nindent 12 }}
      volumes:
        - name: state
          {{- if $joiners.storage.className }}
          persistentVolumeClaim: {claimName: {{ include "kvwatch.name" . }}-joiner}
          {{- else }}
          hostPath: {path: {{ printf "%s-joiner" (clean .Values.stateHostPath) | quote }}, type: DirectoryOrCreate}
          {{- end }}
        {{- include "kvwatch.volumes" . | nindent 8 }}
{{- with $joiners.storage.className }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kvwatch.metadata" (list $ "-joiner" dict) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: {{ quote . }}
  resources:
    requests: {storage: {{ $joiners.storage.size | default "3Gi" }}}
{{- end }}
{{- end }}
