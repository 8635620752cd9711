{{- /* Made once. After that it is the operator's, so a token that was replaced or revoked stays so. */}}
{{- if not (or .Values.credentials.existingSecret (lookup "v1" "Secret" .Release.Namespace (include "rlnode.credentialsSecret" .))) }}
{{- include "rlnode.mayMakeSecret" (list . "credentials.existingSecret") }}
apiVersion: v1
kind: Secret
{{ include "rlnode.metadata" (list . "-credentials") }}
  annotations:
    {{- include "rlnode.outsideRelease" . | nindent 4 }}
data:
  {{- range list "secret" "token" "admin-token" }}
  {{ . }}: {{ randAlphaNum 43 | b64enc }}
  {{- end }}
{{- end }}
