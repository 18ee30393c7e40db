{{- if .Values.dashboards.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kvwatch.metadata" (list . "-dashboards" .Values.dashboards.labels) | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  {{- /* Compact, to stay below the size of the annotation that `kubectl apply` writes. */}}
  {{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
