{{- $name := include "kvwatch.generatedSecret" . -}}
{{- $needsToken := not (or .Values.nats.url .Values.nats.authSecret) -}}
{{- $needsPassword := not (or .Values.pages.passwordSecret .Values.pages.open) -}}
{{- if or $needsToken $needsPassword -}}
{{- /* An upgrade keeps the values: a pod reads them only when it starts. */ -}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "kvwatch.metadata" (list . "-generated" dict) | nindent 2 }}
data:
  {{- range list "token" "password" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
