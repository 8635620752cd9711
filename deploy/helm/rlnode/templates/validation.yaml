{{- /*
A change of limits restarts no pod, so nothing else would fail for a broken file until a pod restarted, and could not start.
These hooks run before Helm changes anything, the Secrets included. A rollback runs them too, since its target may be a revision that they refused.
*/}}
{{- define "rlnode.validationHook" -}}
helm.sh/hook: pre-install,pre-upgrade,pre-rollback
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- $name := printf "%s-validate" (include "rlnode.name" .) }}

---
apiVersion: v1
kind: ConfigMap
{{ include "rlnode.metadata" (list . "-validate") }}
  annotations:
    {{- include "rlnode.validationHook" -2 | nindent 4 }}
data:
  # With no extension, so that it is not taken for one of Envoy's files.
  limits: {{ include "rlnode.limitsFile" . | toJson }}
  {{- range $name, $file := .Values.envoyConfig }}
  {{ $name }}.yaml: {{ toJson $file }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
{{ include "rlnode.metadata" (list . "-validate") }}
  annotations:
    {{- include "rlnode.validationHook" -1 | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      # Not the nodes' labels, or the Services would send it calls. A mesh's sidecar would keep it from ending.
      labels:
        app.kubernetes.io/name: rlnode-validate
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      restartPolicy: Never
      {{- /* A rule that keeps the nodes apart could leave this pod no machine. */}}
      {{- include "rlnode.pod" (list . (dict "affinity" (pick (.Values.affinity | default dict) "nodeAffinity"))) | nindent 6 }}
      containers:
        - {{- include "rlnode.container" . | nindent 10 }}
          args:
            - validate
            - /etc/rlnode/limits
            {{- if not (or .Values.persistence.enabled (include "rlnode.extraFlags" . | regexMatch "--data-(dir|pool)")) }}
            - --no-data-dir
            {{- end }}
            {{- if .Values.envoyConfig }}
            - --envoy-config=/etc/rlnode
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.validationResources | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /etc/rlnode, readOnly: true}
      volumes:
        - name: files
          configMap: {name: {{ $name }}}
