# See docs/deploying.md. values.schema.json refuses a key that is not here.

image:
  # No image is published: build the Dockerfile, and push it to your registry.
  repository: rlnode
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# Run three or more. Of two, the younger cannot carry on alone.
nodes: 3
# The copies of each bucket, which is the flag --replicas.
copies: 2

# What stands under "limits:" in a limits file. Nodes take a change with no restart.
limits: {}
# Or the text of a whole file: --set-file limitsFile=limits.yaml
limitsFile: ""
# The texts of envoyproxy/ratelimit files, by name: --set-file envoyConfig.site=site.yaml
envoyConfig: {}

resources:
  requests:
    cpu: 500m
  limits:
    # This is the request too, and a node sizes its memory for buckets by it.
    memory: 1Gi
# Of the Job that checks the limits before each install, upgrade and rollback.
validationResources:
  limits: {cpu: 250m, memory: 256Mi}

persistence:
  # Without it a stop of every node forgets what was spent, and durable limits are refused.
  # Kubernetes does not let an upgrade change these three.
  enabled: true
  size: 5Gi
  storageClass: ""

# "helm template" and Argo CD cannot read the chart's Secrets back, so it refuses to make them there: name your own.
# True makes them all the same, for output that is applied at most once. A second rendering locks every caller out.
oneOffRender: false

credentials:
  # A Secret with the keys secret, token and admin-token. If this is empty the chart makes one.
  existingSecret: ""

access:
  # A Secret with the key access.yaml, for --access-file, and a key for each token file that it names.
  # They are mounted in /etc/rlnode/access.
  existingSecret: ""

tls:
  # False passes --plaintext, for a service mesh that encrypts the HTTP and gRPC ports.
  enabled: true
  # A Secret with the keys tls.crt, tls.key and ca.crt, as cert-manager writes them. If this is empty the chart makes one.
  # The certificate must name NAME.NAMESPACE.svc, for the PodMonitor, and localhost, for commands that are run in a pod.
  existingSecret: ""
  # Names and addresses for the chart's certificate, besides the Service's and loopback's.
  extraHosts: []

zones:
  # Where a pod finds its zone, so that the copies of a key go to different zones. Kubernetes sets this label
  # from 1.35. Before that, name a label or annotation that your own admission policy sets; without one, nodes have no zone.
  fieldPath: metadata.labels['topology.kubernetes.io/zone']
  # How pods are spread over zones. DoNotSchedule insists, and needs the zone label on every machine.
  spread: ScheduleAnyway
# How pods are spread over machines.
hostSpread: ScheduleAnyway

networkPolicy:
  # The cluster port is open only to this release's nodes.
  enabled: true
  # Who may call the HTTP and gRPC ports, as NetworkPolicy peers. The default is every pod of this namespace.
  clients:
    - podSelector: {}
  # Who may call the HTTP port too, when the PodMonitor is on.
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

disruptionBudget:
  enabled: true

monitoring:
  # These two need the Prometheus Operator. The rules cover every cluster that a Prometheus scrapes, so one release is enough.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # The labels by which your Prometheus selects the first two.
  labels: {}
  # The Secret and key of the token that Prometheus sends, which must be a new one, alone in its key. If tokenSecret is empty the chart makes one.
  # The chart lets that token read metrics and nothing else. With access.existingSecret, your access file must do so.
  tokenSecret: ""
  tokenKey: token

# The least time from a pod turning unready to its ports closing, and the most that its hand-over may take.
shutdownDelaySeconds: 5
drainTimeoutSeconds: 20

clusterDomain: cluster.local
# The name of the objects. The default is the release's, with "-rlnode" added unless it has that already.
fullnameOverride: ""

podLabels: {}
podAnnotations: {}
# OpenShift picks the IDs itself: set the first three to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# For any other flag of "rlnode serve", and the files that it names.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
