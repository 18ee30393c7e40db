apiVersion: v1
kind: Service
metadata:
  {{- include "kvwatch.metadata" (list . "-joiners" dict) | nindent 2 }}
spec:
  selector:
    {{- include "kvwatch.selector" . | nindent 4 }}
    app.kubernetes.io/component: joiner
  ports:
    - {name: http, port: {{ int .Values.port }}, targetPort: http}
    {{- if not .Values.nats.url }}
    - {name: nats, port: 4222, targetPort: nats}
    {{- end }}
