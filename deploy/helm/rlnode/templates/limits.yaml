{{- if and .Values.limits .Values.limitsFile }}{{ fail "set limits or limitsFile, not both" }}{{ end -}}
apiVersion: v1
kind: ConfigMap
{{ include "rlnode.metadata" (list . "-limits") }}
data:
  limits.yaml: {{ include "rlnode.limitsFile" . | toJson }}
{{- with .Values.envoyConfig }}
---
apiVersion: v1
kind: ConfigMap
{{ include "rlnode.metadata" (list $ "-envoy") }}
data:
  {{- range $name, $file := . }}
  {{ $name }}.yaml: {{ toJson $file }}
  {{- end }}
{{- end }}
