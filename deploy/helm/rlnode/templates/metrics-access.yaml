{{- /* Prometheus is a named caller, with a token that opens /metrics and nothing else. */}}
{{- if include "rlnode.writesAccess" . }}
{{- /* With an access file, a client certificate that it does not name grants nothing. */}}
{{- with include "rlnode.extraFlags" . | regexFind "--(access-file|tls-client-ca)" }}
  {{- fail (printf "the access file that the chart writes for monitoring.podMonitor would lock out the callers of %s: name them and Prometheus in access.existingSecret" .) }}
{{- end }}
{{- if and (eq (include "rlnode.metricsSecret" .) (include "rlnode.credentialsSecret" .)) (has .Values.monitoring.tokenKey (list "secret" "token" "admin-token")) }}
  {{- fail "monitoring.tokenSecret and tokenKey must name a token of Prometheus's own, because it will be able only to read metrics" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "rlnode.metadata" (list . "-access") }}
data:
  access.yaml: |
    callers:
      prometheus: {token_file: {{ printf "/etc/rlnode/metrics/%s" (include "rlnode.metricsKey" .) | quote }}, can: [metrics]}
{{- if not (or .Values.monitoring.tokenSecret (lookup "v1" "Secret" .Release.Namespace (include "rlnode.metricsSecret" .))) }}
{{- include "rlnode.mayMakeSecret" (list . "monitoring.tokenSecret") }}
---
apiVersion: v1
kind: Secret
{{ include "rlnode.metadata" (list . "-metrics") }}
  annotations:
    {{- include "rlnode.outsideRelease" . | nindent 4 }}
data:
  token: {{ randAlphaNum 43 | b64enc }}
{{- end }}
{{- else if and .Values.monitoring.podMonitor (not .Values.monitoring.tokenSecret) }}
  {{- fail "give your access file a caller with \"can: [metrics]\", and name its token in monitoring.tokenSecret and tokenKey" }}
{{- end }}
