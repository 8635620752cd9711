{{/* A StatefulSet's name must leave room in a label for the hash of its revision. */}}
{{- define "rlnode.name" -}}
{{- $name := ternary .Release.Name (printf "%s-rlnode" .Release.Name) (contains "rlnode" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "rlnode.selector" -}}
app.kubernetes.io/name: rlnode
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rlnode.labels" -}}
{{ include "rlnode.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of an object, given the chart's context and the end of the object's name. It ends in the labels, so more can follow. */}}
{{- define "rlnode.metadata" -}}
{{- $ := index . 0 -}}
metadata:
  name: {{ include "rlnode.name" $ }}{{ index . 1 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "rlnode.labels" $ | nindent 4 }}
{{- end }}

{{- define "rlnode.credentialsSecret" -}}
{{ .Values.credentials.existingSecret | default (printf "%s-credentials" (include "rlnode.name" .)) }}
{{- end }}

{{- define "rlnode.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "rlnode.name" .)) }}
{{- end }}

{{- define "rlnode.host" -}}
{{ include "rlnode.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/*
The annotation of a Secret that the chart makes. A hook is no part of the release, so an uninstall
leaves it, as it leaves the volumes, and a rollback cannot bring back a token or key that was replaced.
*/}}
{{- define "rlnode.outsideRelease" -}}
helm.sh/hook: pre-install,pre-upgrade
{{- end }}

{{/*
Fails unless a Secret that "lookup" did not find is truly missing, given the chart's context and the value that would name one.
With no cluster, every lookup is empty. With one, a list never is, even of a namespace that is yet to be made.
The list is of this namespace's Secrets, since Helm itself needs that right to find its releases.
*/}}
{{- define "rlnode.mayMakeSecret" -}}
{{- $ := index . 0 -}}
{{- if not (or $.Values.oneOffRender (lookup "v1" "Secret" $.Release.Namespace "")) -}}
{{- fail (printf "the chart cannot see the cluster's Secrets, as under Argo CD or \"helm template\", so each rendering would replace them and lock callers out: name your own in %s. For a dry run use --dry-run=server, and for output that is applied at most once, --set oneOffRender=true" (index . 1)) -}}
{{- end -}}
{{- end }}

{{/* The Secret and key of the token that Prometheus sends. */}}
{{- define "rlnode.metricsSecret" -}}
{{ .Values.monitoring.tokenSecret | default (printf "%s-metrics" (include "rlnode.name" .)) }}
{{- end }}

{{- define "rlnode.metricsKey" -}}
{{ ternary "token" .Values.monitoring.tokenKey (empty .Values.monitoring.tokenSecret) }}
{{- end }}

{{/* Not empty if the chart writes the access file, which a node has only one of. */}}
{{- define "rlnode.writesAccess" -}}
{{ if and .Values.monitoring.podMonitor (not .Values.access.existingSecret) }}true{{ end }}
{{- end }}

{{/* extraArgs and extraEnv as one text, in which a flag and its variable are spelled alike. */}}
{{- define "rlnode.extraFlags" -}}
{{ list .Values.extraArgs .Values.extraEnv | toJson | lower | replace "rlnode_" "--" | replace "_" "-" }}
{{- end }}

{{- define "rlnode.limitsFile" -}}
{{ .Values.limitsFile | default (dict "limits" (.Values.limits | default dict) | toYaml | printf "%s\n") }}
{{- end }}

{{/* What the nodes' pods share with the one that validates their limits, given the chart's context and more fields. Empty fields are left out. */}}
{{- define "rlnode.pod" -}}
{{- $values := (index . 0).Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- range $field, $value := merge (index . 1) (dict "securityContext" $values.podSecurityContext "imagePullSecrets" $values.image.pullSecrets "nodeSelector" $values.nodeSelector "tolerations" $values.tolerations) }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rlnode.container" -}}
name: rlnode
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
