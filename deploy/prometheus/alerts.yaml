# Alert rules for rlnode. Add this file to rule_files in prometheus.yml.
# They group by job, so give each cluster a job of its own. See docs/monitoring.md.
groups:
  - name: rlnode-limits
    rules:
      # The second half catches a limit whose first sample already counts a pause.
      - alert: RlnodeProvider429
        expr: |
          sum by (job, limit) (increase(rlnode_pauses_total[5m])) > 0
          or
          sum by (job, limit) (
            (rlnode_pauses_total > 0 unless rlnode_pauses_total offset 5m)
            and on (job, instance) rlnode_ready offset 5m
          )
        labels: {severity: warning}
        annotations:
          summary: "Limit {{ $labels.limit }} was paused, as it is when a provider answers 429. Its budget may be too high."
      - alert: RlnodeTransportSaw429
        expr: sum by (job, provider) (increase(rlnode_provider_refusals_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} refused a call as over its limit."
      - alert: RlnodeSustainedWaiting
        expr: sum by (job, limit) (rlnode_waiting) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers have been queueing on limit {{ $labels.limit }} for 10 minutes."
      - alert: RlnodeSustainedRefusals
        expr: |
          sum by (job, limit) (rate(rlnode_checks_total{result="refused"}[5m]))
            / sum by (job, limit) (rate(rlnode_checks_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Limit {{ $labels.limit }} has refused over a tenth of its checks for 10 minutes."
      - alert: RlnodeUndecided
        expr: |
          sum by (job, limit) (rate(rlnode_checks_total{result=~"unavailable|out_of_memory"}[2m])) > 0
          or
          sum by (job, limit) (rate(rlnode_degraded_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The cluster cannot decide checks of limit {{ $labels.limit }}."

  - name: rlnode-cluster
    rules:
      - alert: RlnodeLostRedundancy
        expr: max by (job) (rlnode_under_replicated_partitions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Some keys have fewer copies than configured. One more failure would put them in doubt."
      - alert: RlnodeKeysInDoubt
        expr: max by (job) (rlnode_doubt_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every holder of some keys is missing, so those keys count as spent."
      - alert: RlnodeMemberAwaited
        expr: max by (job, member) (rlnode_awaited) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nodes wait for {{ $labels.member }}. Start it or restore the network; if it is gone for good, run: rlnode members forget {{ $labels.member }}"
      # The next four events can come before a node's first scrape, where no increase shows.
      # The second half of each catches that.
      - alert: RlnodeLostPartitions
        expr: |
          count by (job) (
            increase(rlnode_lost_partitions_total[15m]) > 0
            or (rlnode_lost_partitions_total > 0 and time() - rlnode_start_time_seconds < 900)
          )
        labels: {severity: critical}
        annotations:
          summary: "Every copy of some keys is gone for good. Their limits that take over a minute to refill have restarted."
      - alert: RlnodeCarriedOnWithNoQuorum
        expr: |
          count by (job) (
            increase(rlnode_no_quorum_total[15m]) > 0
            or (rlnode_no_quorum_total > 0 and time() - rlnode_start_time_seconds < 900)
          )
        labels: {severity: warning}
        annotations:
          summary: "Nodes carried on with no quorum. Make sure that the missing members are off."
      - alert: RlnodeClustersMerged
        expr: |
          count by (job) (
            increase(rlnode_merges_total[15m]) > 0
            or (rlnode_merges_total > 0 and time() - rlnode_start_time_seconds < 900)
          )
        labels: {severity: critical}
        annotations:
          summary: "Two clusters of one name met and merged. While both served, each admitted the full limits."
      - alert: RlnodeNewCluster
        expr: |
          count by (job) (
            increase(rlnode_foundings_total[15m]) > 0
            or (rlnode_foundings_total > 0 and time() - rlnode_start_time_seconds < 900)
          )
        labels: {severity: warning}
        annotations:
          summary: "A new cluster was founded. Unless this is a first start or an upgrade, what had been spent is forgotten."
      - alert: RlnodeNotReady
        expr: rlnode_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot answer."
      - alert: RlnodeDiskError
        expr: rlnode_disk_error > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its data directory."
      - alert: RlnodeMemberDiskFailing
        expr: max by (job) (rlnode_members_disk_failing) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The cluster leaves a member's failing disk out of durable writes. rlnode members names it."
      - alert: RlnodeClockSkew
        expr: abs(rlnode_clock_skew_seconds) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The wall clock of {{ $labels.instance }} is over a second from the cluster's time, and is not followed."
      - alert: RlnodeCertificateExpiring
        expr: min by (job, certificate) (rlnode_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.certificate }} certificate ends within 14 days. Callers cannot connect once it has."
      - alert: RlnodeMemoryNearCap
        expr: rlnode_memory_bytes / rlnode_max_memory_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its memory cap, where it refuses new keys."
      - alert: RlnodeLimitsFileBroken
        expr: rlnode_limits_file_error > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its limits file and keeps the old rules."
      - alert: RlnodeCredentialsFileBroken
        expr: rlnode_credentials_file_error > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot load a file of credentials. New ones do not work, and some old ones may."
      - alert: RlnodeLimitsFilesDiffer
        expr: max by (job) (rlnode_limits_file_differs) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The nodes' limits files have differed for 10 minutes."
      - alert: RlnodeProxyTurnedAway
        expr: sum by (job, operation) (increase(rlnode_server_denied_total{operation=~"envoy|forward-auth"}[5m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The nodes turn {{ $labels.operation }} calls away. A proxy that fails open is limiting nothing."
