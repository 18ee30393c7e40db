{{- if .Values.prometheusRule.enabled -}}
{{- $rules := .Files.Get "files/rules.yaml" -}}
{{- with .Values.prometheusRule.runbookUrl }}
{{- $rules = regexReplaceAllLiteral "http://localhost:3000/d/kvwatch-runbooks[^#]*" $rules . }}
{{- end }}
{{- with .Values.prometheusRule.grafanaUrl }}
{{- $rules = replace "http://localhost:3000" (trimSuffix "/" .) $rules }}
{{- end }}
{{- /* A joiner's `instance` is the name of its pod, which no browser knows. */ -}}
{{- $name := include "kvwatch.name" . }}
{{- $joinerUrl := .Values.prometheusRule.joinerUrl | default (printf "http://%s-joiners.%s.svc:%v" $name .Release.Namespace .Values.port) }}
{{- $ifJoiner := printf `{{ if match "^%s-joiner" (label "instance" .) }}%s{{ else }}` $name (trimSuffix "/" $joinerUrl) }}
{{- $rules = replace `http://{{ label "instance" . }}` (print $ifJoiner `http://{{ label "instance" . }}`) $rules }}
{{- $rules = replace `{{ end }}/incidents/` `{{ end }}{{ end }}/incidents/` $rules }}
{{- $rules = replace ":9788" (printf ":%v" .Values.port) $rules }}
{{- $groups := (fromYaml $rules).groups -}}
{{- /* The operator's Alertmanager routes take only the alerts that carry their namespace. */ -}}
{{- range $groups }}
{{- range .rules }}
{{- if .alert }}
{{- $_ := set . "labels" (merge (dict "namespace" $.Release.Namespace) (.labels | default dict)) }}
{{- end }}
{{- end }}
{{- end }}
{{- $known := .Files.Get "files/thresholds.yaml" | fromYaml -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kvwatch.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- with .Values.prometheusRule.thresholds }}
    - name: kvwatch-overrides
      rules:
        {{- range . }}
        {{- $key := empty .op | ternary .name (printf "%s for %v" .name .op) }}
        {{- if not (hasKey $known $key) }}
        {{- fail (printf "prometheusRule.thresholds: there is no threshold %s; see docs/runbooks.md" $key) }}
        {{- end }}
        {{- if not (has (kindOf .value) (list "float64" "int64")) }}
        {{- fail (printf "prometheusRule.thresholds: the value of %s must be a number; latencies are in seconds" $key) }}
        {{- end }}
        - record: kvwatch:threshold:override
          expr: vector({{ .value }})
          labels: {{ pick . "name" "op" | toJson }}
        {{- end }}
    {{- end }}
    {{- toYaml $groups | nindent 4 }}
{{- end }}
