{{- if .Values.monitoring.podMonitor }}
---
# Pods and not the Service, which leaves out a node that waits.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "rlnode.metadata" (list . "") }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "rlnode.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials:
          name: {{ include "rlnode.metricsSecret" . | quote }}
          key: {{ include "rlnode.metricsKey" . | quote }}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "rlnode.host" . }}
        ca:
          secret: {name: {{ include "rlnode.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "rlnode.metadata" (list . "") }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "rlnode.metadata" (list . "-dashboard") }}
    grafana_dashboard: "1"
data:
  rlnode.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
