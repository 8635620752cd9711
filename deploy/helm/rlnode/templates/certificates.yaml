{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "rlnode.name" . }}
{{- $host := include "rlnode.host" . }}
{{- $hosts := list $name (printf "%s.%s" $name .Release.Namespace) $host (printf "%s.%s" $host .Values.clusterDomain) "localhost" "127.0.0.1" "::1" }}
{{- $hosts = concat $hosts .Values.tls.extraHosts | uniq }}
{{- $now := now | unixEpoch | int64 }}
{{- $day := 86400 }}

{{- /* The authority is made once, so that callers never need another ca.crt. No pod mounts its key. */}}
{{- $authority := lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name) }}
{{- $ca := "" }}
{{- $caEnds := add $now (mul 3650 $day) }}
{{- if $authority }}
  {{- $ca = buildCustomCert (get $authority.data "tls.crt") (get $authority.data "tls.key") }}
  {{- $caEnds = dig "metadata" "annotations" "rlnode/expires" $caEnds $authority | int64 }}
{{- else }}
  {{- include "rlnode.mayMakeSecret" (list . "tls.existingSecret") }}
  {{- $ca = genCA (printf "rlnode authority of %s" $name | trunc 64) 3650 }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{ include "rlnode.metadata" (list . "-ca") }}
  annotations:
    {{- include "rlnode.outsideRelease" . | nindent 4 }}
    rlnode/expires: {{ quote $caEnds }}
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- end }}

{{- /* Templates cannot parse a certificate, so annotations record its hosts and its end. */}}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "rlnode.tlsSecret" .) }}
{{- if and $kept (not (dig "metadata" "annotations" "rlnode/hosts" "" $kept)) }}
  {{- fail (printf "the chart did not make the Secret %s-tls, and will not replace it: name it in tls.existingSecret, or delete it" $name) }}
{{- end }}
{{- $sameHosts := eq (dig "metadata" "annotations" "rlnode/hosts" "" $kept) (join "," $hosts) }}
{{- $sameAuthority := eq (dig "data" "ca.crt" "" $kept) (b64enc $ca.Cert) }}
{{- $left := sub (dig "metadata" "annotations" "rlnode/expires" 0 $kept | int64) $now }}
{{- /* It never outlasts the authority, so its own end is the one to watch. */}}
{{- $days := min 730 (div (sub $caEnds $now) $day) }}
{{- if lt $days 1 }}{{ fail (printf "the authority has expired: delete the Secret %s-ca, upgrade, and give callers the new ca.crt" $name) }}{{ end }}
{{- /* An upgrade renews it whenever that gains 30 days. Nodes reload it, and nothing in their pods' template depends on it. */}}
{{- if not (and $sameHosts $sameAuthority (gt $left (mul (sub $days 30) $day))) }}
  {{- $ips := list }}
  {{- $names := list }}
  {{- range $hosts }}
    {{- if regexMatch "^[0-9.]+$|:" . }}{{ $ips = append $ips . }}{{ else }}{{ $names = append $names . }}{{ end }}
  {{- end }}
  {{- $cert := genSignedCert $name $ips $names (int $days) $ca }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{ include "rlnode.metadata" (list . "-tls") }}
  annotations:
    {{- include "rlnode.outsideRelease" . | nindent 4 }}
    rlnode/expires: {{ add $now (mul $days $day) | quote }}
    rlnode/hosts: {{ join "," $hosts | quote }}
data:
  tls.crt: {{ b64enc $cert.Cert }}
  tls.key: {{ b64enc $cert.Key }}
  ca.crt: {{ b64enc $ca.Cert }}
{{- end }}
{{- end }}
