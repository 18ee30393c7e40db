{{/* Also the job's name, in which the alert rules look for "kvwatch". */}}
{{- define "kvwatch.name" -}}
{{- $release := .Release.Name | trunc 36 | trimSuffix "-" -}}
{{- contains "kvwatch" $release | ternary $release (printf "%s-kvwatch" $release) -}}
{{- end -}}

{{- define "kvwatch.generatedSecret" -}}
{{ include "kvwatch.name" . }}-generated
{{- end -}}

{{/* Empty if the pages are open. */}}
{{- define "kvwatch.passwordSecret" -}}
{{- .Values.pages.passwordSecret | default (ternary "" (include "kvwatch.generatedSecret" .) .Values.pages.open) -}}
{{- end -}}

{{- define "kvwatch.selector" -}}
app.kubernetes.io/name: kvwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root context, a suffix for the name, and more labels. */}}
{{- define "kvwatch.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "kvwatch.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "kvwatch.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "kvwatch.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* Takes the root context and the labels that select the pod. */}}
{{- define "kvwatch.podMetadata" -}}
{{- $values := (index . 0).Values -}}
labels:
  {{- include "kvwatch.selector" (index . 0) | nindent 2 }}
  {{- merge dict (index . 1) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "kvwatch.pod" -}}
automountServiceAccountToken: false
{{- /* Service links would set KVWATCH_* variables, which are options. */}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .Values.uid }}
  runAsGroup: {{ int .Values.uid }}
  fsGroup: {{ int .Values.uid }}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* Takes the values that hold nodeSelector, tolerations and affinity. */}}
{{- define "kvwatch.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes the root context, and the values for kvwatch.resources. */}}
{{- define "kvwatch.ownState" -}}
{{- $root := index . 0 -}}
initContainers:
  # The kubelet makes a host directory for root, and fsGroup does not apply to it.
  - name: own-state
    {{- include "kvwatch.image" $root | nindent 4 }}
    command: [chown, "{{ int $root.Values.uid }}:{{ int $root.Values.uid }}", /var/lib/kvwatch]
    securityContext:
      runAsNonRoot: false
      runAsUser: 0
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL], add: [CHOWN]}
    resources:
      {{- include "kvwatch.resources" (index . 1) | nindent 6 }}
    volumeMounts:
      - {name: state, mountPath: /var/lib/kvwatch}
{{- end -}}

{{/* The options that agents and joiners share. */}}
{{- define "kvwatch.args" -}}
- --listen={{ .Values.listenHost }}:{{ int .Values.port }}
- --state-dir=/var/lib/kvwatch
{{- range kindIs "slice" .Values.slow | ternary .Values.slow (list .Values.slow) | compact }}
- {{ printf "--slow=%v" . | quote }}
{{- end }}
- --lang={{ .Values.lang }}
{{- if include "kvwatch.passwordSecret" . }}
- --password-file=/etc/kvwatch/pages/password
{{- else }}
- --open-pages
{{- end }}
{{- with .Values.nats }}
- {{ printf "--nats-stream=%s" .stream | quote }}
{{- if .url }}
- {{ printf "--nats=%s" .url | quote }}
{{- if .credsSecret }}
- --nats-creds=/etc/kvwatch/nats-creds/creds
{{- end }}
{{- if .caSecret }}
- --nats-ca=/etc/kvwatch/nats-ca/ca.crt
{{- end }}
{{- if .tlsSecret }}
- --nats-cert=/etc/kvwatch/nats-tls/tls.crt
- --nats-key=/etc/kvwatch/nats-tls/tls.key
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "kvwatch.container" -}}
{{ include "kvwatch.image" . }}
env:
  - name: KVWATCH_NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  {{- if .Values.nats.url }}
  {{- with $secret := .Values.nats.authSecret }}
  {{- range list "user" "password" "token" }}
  - name: KVWATCH_NATS_{{ upper . }}
    valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}, optional: true}}
  {{- end }}
  {{- end }}
  {{- else }}
  - name: KVWATCH_NATS_TOKEN
    valueFrom: {secretKeyRef: {name: {{ .Values.nats.authSecret | default (include "kvwatch.generatedSecret" .) | quote }}, key: token}}
  {{- end }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  timeoutSeconds: 5
{{- /* Patient: on a busy node, a restart would only add a backlog. */}}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 6
{{- end -}}

{{/* Takes the values that hold memoryBudgetMiB and cpu, and natsMiB if the container runs NATS too. */}}
{{- define "kvwatch.resources" -}}
requests:
  cpu: {{ .cpu.request | quote }}
  memory: {{ int .memoryBudgetMiB }}Mi
limits:
  {{- with .cpu.limit }}
  cpu: {{ . | quote }}
  {{- end }}
  memory: {{ add (div (mul .memoryBudgetMiB 5) 4) (.natsMiB | default 0) }}Mi
{{- end -}}

{{/* The Secrets that are mounted, by their directory under /etc/kvwatch. Some names are empty. */}}
{{- define "kvwatch.secrets" -}}
pages: {{ include "kvwatch.passwordSecret" . | quote }}
{{- if .Values.nats.url }}
nats-creds: {{ quote .Values.nats.credsSecret }}
nats-ca: {{ quote .Values.nats.caSecret }}
nats-tls: {{ quote .Values.nats.tlsSecret }}
{{- end }}
{{- end -}}

{{- define "kvwatch.mounts" -}}
- {name: state, mountPath: /var/lib/kvwatch}
- {name: tmp, mountPath: /tmp}
- {name: time-zone, mountPath: /etc/localtime, readOnly: true}
{{- range $name, $secret := include "kvwatch.secrets" . | fromYaml }}
{{- if $secret }}
- {name: {{ $name }}, mountPath: /etc/kvwatch/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}
{{- end -}}

{{- define "kvwatch.volumes" -}}
- name: tmp
  emptyDir: {}
- name: time-zone
  hostPath: {path: /etc/localtime}
{{- range $name, $secret := include "kvwatch.secrets" . | fromYaml }}
{{- if $secret }}
- name: {{ $name }}
  secret: {secretName: {{ quote $secret }}, defaultMode: 288}  # 0440
{{- end }}
{{- end }}
{{- end -}}
