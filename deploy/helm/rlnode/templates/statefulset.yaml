{{- $name := include "rlnode.name" . }}
{{- $writesAccess := include "rlnode.writesAccess" . }}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled -}}
apiVersion: apps/v1
kind: StatefulSet
{{ include "rlnode.metadata" (list . "") }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ int .Values.nodes }}
  # After a full stop no node is ready until a majority runs, so they must start together.
  podManagementPolicy: Parallel
  # Lets a restarted node get its copies back before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "rlnode.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels := merge (include "rlnode.selector" . | fromYaml) (.Values.podLabels | default dict) }}
        {{- /* Istio's ambient mode takes all of a pod's ports or none. With no TLS the tokens need it. */}}
        {{- if .Values.tls.enabled }}{{ $labels = merge $labels (dict "istio.io/dataplane-mode" "none") }}{{ end }}
        {{- toYaml $labels | nindent 8 }}
      # The cluster port has its own mutual TLS, and a sidecar would answer for a node that is dead.
      # Through a sidecar the probes would also share a port with callers again.
      annotations:
        {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
        {{- range list "traffic.sidecar.istio.io/excludeInboundPorts" "traffic.sidecar.istio.io/excludeOutboundPorts" "config.linkerd.io/skip-inbound-ports" "config.linkerd.io/skip-outbound-ports" }}
          {{- $_ := set $annotations . (list (ternary "7420,7423" "7420" (contains "inbound" (lower .))) (get $annotations .) | compact | join ",") }}
        {{- end }}
        {{- /* Otherwise the autoscaler never removes a machine that has a node. */}}
        {{- $annotations = merge $annotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp") }}
        {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- include "rlnode.pod" (list . (dict "affinity" .Values.affinity "priorityClassName" .Values.priorityClassName)) | nindent 6 }}
      # The hand-over and the delay run side by side. Then calls in flight finish, and the node saves.
      terminationGracePeriodSeconds: {{ add (max .Values.drainTimeoutSeconds .Values.shutdownDelaySeconds) 20 }}
      topologySpreadConstraints:
        {{- range $key, $rule := dict "topology.kubernetes.io/zone" .Values.zones.spread "kubernetes.io/hostname" .Values.hostSpread }}
        - maxSkew: 1
          topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $rule }}
          labelSelector:
            matchLabels:
              {{- include "rlnode.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - {{- include "rlnode.container" . | nindent 10 }}
          args:
            - serve
            - --name=$(POD_NAME)
            - --listen=[$(POD_IP)]:7420
            - --http=:7421
            - --grpc=:7422
            - --probes=:7423
            - --join={{ $name }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}:7420
            - --replicas={{ int .Values.copies }}
            - --limits=/etc/rlnode/limits/limits.yaml
            {{- if .Values.persistence.enabled }}
            - --data-dir=/var/lib/rlnode/data/node
            {{- end }}
            {{- if .Values.envoyConfig }}
            - --envoy-config=/etc/rlnode/envoy
            {{- end }}
            {{- if or .Values.access.existingSecret $writesAccess }}
            - --access-file=/etc/rlnode/access/access.yaml
            {{- end }}
            - --shutdown-delay={{ int .Values.shutdownDelaySeconds }}s
            - --drain-timeout={{ int .Values.drainTimeoutSeconds }}s
            - --log-format=json
            {{- if .Values.tls.enabled }}
            - --tls-cert=/etc/rlnode/tls/tls.crt
            - --tls-key=/etc/rlnode/tls/tls.key
            {{- else }}
            - --plaintext
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.zones.fieldPath }}
            - name: RLNODE_ZONE
              valueFrom: {fieldRef: {fieldPath: {{ quote . }}}}
            {{- end }}
            # Variables, not flags, so that "kubectl exec ... rlnode members" finds these too.
            - {name: RLNODE_SECRET_FILE, value: /etc/rlnode/credentials/secret}
            - {name: RLNODE_TOKEN_FILE, value: /etc/rlnode/credentials/token}
            - {name: RLNODE_ADMIN_TOKEN_FILE, value: /etc/rlnode/credentials/admin-token}
            - {name: RLNODE_SERVER, value: "localhost:7421"}
            {{- if .Values.tls.enabled }}
            - {name: RLNODE_CA, value: /etc/rlnode/tls/ca.crt}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: cluster, containerPort: 7420, protocol: TCP}
            - {name: gossip, containerPort: 7420, protocol: UDP}
            - {name: http, containerPort: 7421}
            - {name: grpc, containerPort: 7422}
            # No Service offers this to callers, so a burst of them does not keep the kubelet out.
            - {name: probes, containerPort: 7423}
          startupProbe:
            httpGet: {path: /healthz, port: probes, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: probes, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Never /readyz: restarting the minority side of a split would lose its copies.
          livenessProbe:
            httpGet: {path: /healthz, port: probes, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            # No subPath: it would hide updates from the node.
            - {name: limits, mountPath: /etc/rlnode/limits, readOnly: true}
            - {name: credentials, mountPath: /etc/rlnode/credentials, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/rlnode/tls, readOnly: true}
            {{- end }}
            {{- if .Values.envoyConfig }}
            - {name: envoy, mountPath: /etc/rlnode/envoy, readOnly: true}
            {{- end }}
            {{- if or .Values.access.existingSecret $writesAccess }}
            - {name: access, mountPath: /etc/rlnode/access, readOnly: true}
            {{- end }}
            {{- if $writesAccess }}
            - {name: metrics, mountPath: /etc/rlnode/metrics, readOnly: true}
            {{- end }}
            # "rlnode import" keeps a pipe here, where it takes neither the node's memory nor its disk.
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.persistence.enabled }}
            - {name: data, mountPath: /var/lib/rlnode/data}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: limits
          configMap: {name: {{ $name }}-limits}
        - name: credentials
          secret: {secretName: {{ include "rlnode.credentialsSecret" . | quote }}, defaultMode: 0440}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ include "rlnode.tlsSecret" . | quote }}, defaultMode: 0440}
        {{- end }}
        {{- if .Values.envoyConfig }}
        - name: envoy
          configMap: {name: {{ $name }}-envoy}
        {{- end }}
        {{- with .Values.access.existingSecret }}
        - name: access
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- if $writesAccess }}
        - name: access
          configMap: {name: {{ $name }}-access}
        - name: metrics
          secret: {secretName: {{ include "rlnode.metricsSecret" . | quote }}, defaultMode: 0440}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size }}}
  {{- end }}
