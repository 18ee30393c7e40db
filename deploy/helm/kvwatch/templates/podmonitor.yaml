{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "kvwatch.metadata" (list . "" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kvwatch.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {targetLabel: job, replacement: {{ include "kvwatch.name" . }}}
        # An agent goes by its node's name, a joiner by its pod's.
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_name]
          regex: joiner;(.+)
        # In kvwatch's metrics, `pod` is the worker's.
        - {action: labeldrop, regex: pod}
{{- end }}
