{{- if .Values.prometheusRule.enabled -}}
{{- $rules := .Files.Get "files/rules.yaml" | replace "docs/runbooks.md" .Values.prometheusRule.runbookUrl -}}
{{- $groups := (fromYaml $rules).groups -}}
{{- $known := dict -}}
{{- range (first $groups).rules }}
{{- with .labels }}
{{- $_ := set $known .name true }}
{{- $_ := set $known (printf "%s for %s" .name (.op | default "")) true }}
{{- end }}
{{- end -}}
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
