# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one provider 429 fires at once, and a restart does not
    interval: 1m
    input_series:
      - {series: 'rlnode_ready{job="rl",instance="a"}', values: "1x30"}
      - {series: 'rlnode_pauses_total{job="rl",instance="a",limit="stripe"}', values: "0x9 1x9 0x10"}
      - {series: 'rlnode_provider_refusals_total{job="app",provider="stripe"}', values: "0x9 1x20"}
    alert_rule_test:
      - {alertname: RlnodeProvider429, eval_time: 9m}
      - alertname: RlnodeProvider429
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: rl, limit: stripe, severity: warning}
            exp_annotations: {summary: "Limit stripe was paused, as it is when a provider answers 429. Its budget may be too high."}
      - {alertname: RlnodeProvider429, eval_time: 21m}
      - {alertname: RlnodeTransportSaw429, eval_time: 9m}
      - alertname: RlnodeTransportSaw429
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: app, provider: stripe, severity: warning}
            exp_annotations: {summary: "stripe refused a call as over its limit."}

  - name: a 429 on a limit's first call fires, but old ones seen by a new Prometheus do not
    interval: 1m
    input_series:
      - {series: 'rlnode_ready{job="rl",instance="a"}', values: "1x30"}
      - {series: 'rlnode_pauses_total{job="rl",instance="a",limit="old"}', values: "7x30"}
      - {series: 'rlnode_pauses_total{job="rl",instance="a",limit="new"}', values: "_x10 1x20"}
    alert_rule_test:
      - {alertname: RlnodeProvider429, eval_time: 1m}
      - alertname: RlnodeProvider429
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: rl, limit: new, severity: warning}
            exp_annotations: {summary: "Limit new was paused, as it is when a provider answers 429. Its budget may be too high."}
      - {alertname: RlnodeProvider429, eval_time: 20m}

  - name: waiting and refusals fire only when sustained
    interval: 1m
    input_series:
      - {series: 'rlnode_waiting{job="rl",instance="a",limit="mail"}', values: "40x20"}
      - {series: 'rlnode_waiting{job="rl",instance="a",limit="burst"}', values: "40x5 0 40x5 0 40x6"}
      - {series: 'rlnode_checks_total{job="rl",instance="a",limit="api",result="allowed"}', values: "0+100x20"}
      - {series: 'rlnode_checks_total{job="rl",instance="a",limit="api",result="refused"}', values: "0+50x20"}
      - {series: 'rlnode_checks_total{job="rl",instance="a",limit="calm",result="allowed"}', values: "0+100x20"}
      - {series: 'rlnode_checks_total{job="rl",instance="a",limit="calm",result="refused"}', values: "0+2x20"}
    alert_rule_test:
      - {alertname: RlnodeSustainedWaiting, eval_time: 9m}
      - alertname: RlnodeSustainedWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: rl, limit: mail, severity: warning}
            exp_annotations: {summary: "Callers have been queueing on limit mail for 10 minutes."}
      - {alertname: RlnodeSustainedRefusals, eval_time: 9m}
      - alertname: RlnodeSustainedRefusals
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: rl, limit: api, severity: warning}
            exp_annotations: {summary: "Limit api has refused over a tenth of its checks for 10 minutes."}

  - name: an outage fires, also where a fallback hides it, and a blip does not
    interval: 1m
    input_series:
      - {series: 'rlnode_checks_total{job="rl",instance="a",limit="api",result="unavailable"}', values: "0+5x10"}
      - {series: 'rlnode_checks_total{job="rl",instance="a",limit="blip",result="unavailable"}', values: "0x2 5x8"}
      - {series: 'rlnode_degraded_total{job="rl",instance="a",limit="search"}', values: "0+5x10"}
      - {series: 'rlnode_ready{job="rl",instance="a"}', values: "0x10"}
      - {series: 'rlnode_ready{job="rl",instance="b"}', values: "1x4 0 1x5"}
    alert_rule_test:
      - alertname: RlnodeUndecided
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rl, limit: api, severity: critical}
            exp_annotations: {summary: "The cluster cannot decide checks of limit api."}
          - exp_labels: {job: rl, limit: search, severity: critical}
            exp_annotations: {summary: "The cluster cannot decide checks of limit search."}
      - alertname: RlnodeNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rl, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot answer."}

  - name: lost redundancy fires, and a rolling restart does not
    interval: 1m
    input_series:
      - {series: 'rlnode_under_replicated_partitions{job="rl",instance="a"}', values: "0 900 0 900 0 0 1365x10"}
      - {series: 'rlnode_lost_partitions_total{job="rl",instance="a"}', values: "0x13 12x3"}
    alert_rule_test:
      - {alertname: RlnodeLostRedundancy, eval_time: 7m}
      - alertname: RlnodeLostRedundancy
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: rl, severity: critical}
            exp_annotations: {summary: "Some keys have fewer copies than configured. One more failure would put them in doubt."}
      - {alertname: RlnodeLostPartitions, eval_time: 12m}
      - alertname: RlnodeLostPartitions
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: rl, severity: critical}
            exp_annotations: {summary: "Every copy of some keys is gone for good. Their limits that take over a minute to refill have restarted."}

  - name: trouble on one node names it
    interval: 1m
    input_series:
      - {series: 'rlnode_disk_error{job="rl",instance="a"}', values: "0 1x15"}
      - {series: 'rlnode_disk_error{job="rl",instance="b"}', values: "0x16"}
      - {series: 'rlnode_limits_file_error{job="rl",instance="a"}', values: "0 1x15"}
      - {series: 'rlnode_limits_file_differs{job="rl",instance="a"}', values: "0 2x15"}
      - {series: 'rlnode_memory_bytes{job="rl",instance="a"}', values: "95x16"}
      - {series: 'rlnode_memory_bytes{job="rl",instance="b"}', values: "50x16"}
      - {series: 'rlnode_max_memory_bytes{job="rl",instance="a"}', values: "100x16"}
      - {series: 'rlnode_max_memory_bytes{job="rl",instance="b"}', values: "100x16"}
    alert_rule_test:
      - alertname: RlnodeDiskError
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: rl, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot write its data directory."}
      - alertname: RlnodeLimitsFileBroken
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: rl, instance: a, severity: warning}
            exp_annotations: {summary: "a cannot load its limits file and keeps the old rules."}
      - {alertname: RlnodeLimitsFilesDiffer, eval_time: 5m}
      - alertname: RlnodeLimitsFilesDiffer
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: rl, severity: warning}
            exp_annotations: {summary: "The nodes' limits files have differed for 10 minutes."}
      - alertname: RlnodeMemoryNearCap
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rl, instance: a, severity: warning}
            exp_annotations: {summary: "a is near its memory cap, where it refuses new keys."}

  - name: a doubt that lasts fires and names whom it waits for, and a quick restart does not
    interval: 1m
    input_series:
      - {series: 'rlnode_doubt_partitions{job="rl",instance="a"}', values: "0 400 0 0 400x6"}
      - {series: 'rlnode_awaited{job="rl",instance="a",member="c",reason="doubt"}', values: "_ 1 stale _ 1x6"}
      - {series: 'rlnode_awaited{job="rl",instance="b",member="c",reason="not_ready"}', values: "_x4 1x6"}
    alert_rule_test:
      - {alertname: RlnodeKeysInDoubt, eval_time: 2m}
      - {alertname: RlnodeMemberAwaited, eval_time: 3m}
      - alertname: RlnodeKeysInDoubt
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rl, severity: critical}
            exp_annotations: {summary: "Every holder of some keys is missing, so those keys count as spent."}
      - alertname: RlnodeMemberAwaited
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rl, member: c, severity: critical}
            exp_annotations: {summary: "Nodes wait for c. Start it or restore the network; if it is gone for good, run: rlnode members forget c"}

  - name: an event on a node that has long run fires for a while
    interval: 1m
    input_series:
      - {series: 'rlnode_start_time_seconds{job="rl",instance="a"}', values: "-9000x30"}
      - {series: 'rlnode_foundings_total{job="rl",instance="a"}', values: "1x30"}
      - {series: 'rlnode_no_quorum_total{job="rl",instance="a"}', values: "0x4 1x25"}
      - {series: 'rlnode_merges_total{job="rl",instance="a"}', values: "0x4 1x25"}
    alert_rule_test:
      - {alertname: RlnodeNewCluster, eval_time: 5m}
      - {alertname: RlnodeCarriedOnWithNoQuorum, eval_time: 4m}
      - alertname: RlnodeCarriedOnWithNoQuorum
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rl, severity: warning}
            exp_annotations: {summary: "Nodes carried on with no quorum. Make sure that the missing members are off."}
      - {alertname: RlnodeCarriedOnWithNoQuorum, eval_time: 25m}
      - {alertname: RlnodeClustersMerged, eval_time: 4m}
      - alertname: RlnodeClustersMerged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rl, severity: critical}
            exp_annotations: {summary: "Two clusters of one name met and merged. While both served, each admitted the full limits."}
      - {alertname: RlnodeClustersMerged, eval_time: 25m}

  - name: an event before the first scrape of a restarted node fires too
    interval: 1m
    input_series:
      - {series: 'rlnode_start_time_seconds{job="rl",instance="a"}', values: "-9000x9 590x20"}
      - {series: 'rlnode_lost_partitions_total{job="rl",instance="a"}', values: "1x30"}
      - {series: 'rlnode_no_quorum_total{job="rl",instance="a"}', values: "1x30"}
      - {series: 'rlnode_merges_total{job="rl",instance="a"}', values: "1x30"}
      - {series: 'rlnode_foundings_total{job="rl",instance="a"}', values: "1x30"}
    alert_rule_test:
      - {alertname: RlnodeLostPartitions, eval_time: 9m}
      - alertname: RlnodeLostPartitions
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: rl, severity: critical}
            exp_annotations: {summary: "Every copy of some keys is gone for good. Their limits that take over a minute to refill have restarted."}
      - {alertname: RlnodeLostPartitions, eval_time: 26m}
      - {alertname: RlnodeCarriedOnWithNoQuorum, eval_time: 9m}
      - alertname: RlnodeCarriedOnWithNoQuorum
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: rl, severity: warning}
            exp_annotations: {summary: "Nodes carried on with no quorum. Make sure that the missing members are off."}
      - {alertname: RlnodeCarriedOnWithNoQuorum, eval_time: 26m}
      - {alertname: RlnodeClustersMerged, eval_time: 9m}
      - alertname: RlnodeClustersMerged
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: rl, severity: critical}
            exp_annotations: {summary: "Two clusters of one name met and merged. While both served, each admitted the full limits."}
      - {alertname: RlnodeClustersMerged, eval_time: 26m}
      - {alertname: RlnodeNewCluster, eval_time: 9m}
      - alertname: RlnodeNewCluster
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: rl, severity: warning}
            exp_annotations: {summary: "A new cluster was founded. Unless this is a first start or an upgrade, what had been spent is forgotten."}
      - {alertname: RlnodeNewCluster, eval_time: 26m}

  - name: a failing disk and a wrong clock fire once they last
    interval: 1m
    input_series:
      - {series: 'rlnode_members_disk_failing{job="rl",instance="a"}', values: "0 1x10"}
      - {series: 'rlnode_clock_skew_seconds{job="rl",instance="a"}', values: "-90x11"}
      - {series: 'rlnode_clock_skew_seconds{job="rl",instance="b"}', values: "0.2x3 86400 0.2x7"}
    alert_rule_test:
      - {alertname: RlnodeMemberDiskFailing, eval_time: 1m}
      - alertname: RlnodeMemberDiskFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: rl, severity: warning}
            exp_annotations: {summary: "The cluster leaves a member's failing disk out of durable writes. rlnode members names it."}
      - alertname: RlnodeClockSkew
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rl, instance: a, severity: warning}
            exp_annotations: {summary: "The wall clock of a is over a second from the cluster's time, and is not followed."}

  - name: a proxy with no token fires, and a person with none does not
    interval: 1m
    input_series:
      - {series: 'rlnode_server_denied_total{job="rl",instance="a",operation="envoy",reason="unauthenticated"}', values: "0 0 0+50x5"}
      - {series: 'rlnode_server_denied_total{job="rl",instance="a",operation="stats",reason="unauthenticated"}', values: "0+1x7"}
    alert_rule_test:
      - {alertname: RlnodeProxyTurnedAway, eval_time: 2m}
      - alertname: RlnodeProxyTurnedAway
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: rl, operation: envoy, severity: critical}
            exp_annotations: {summary: "The nodes turn envoy calls away. A proxy that fails open is limiting nothing."}

  - name: a certificate fires from 14 days before its end, until every node has the new one
    interval: 1m
    input_series:
      - {series: 'rlnode_certificate_expiry_timestamp_seconds{job="rl",instance="a",certificate="node"}', values: "1210200x24 63072000x20"}
      - {series: 'rlnode_certificate_expiry_timestamp_seconds{job="rl",instance="b",certificate="node"}', values: "1210200x34 63072000x10"}
      - {series: 'rlnode_certificate_expiry_timestamp_seconds{job="rl",instance="a",certificate="client_ca"}', values: "63072000x45"}
    alert_rule_test:
      - {alertname: RlnodeCertificateExpiring, eval_time: 19m}
      - alertname: RlnodeCertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: rl, certificate: node, severity: warning}
            exp_annotations: {summary: "A node certificate ends within 14 days. Callers cannot connect once it has."}
      - {alertname: RlnodeCertificateExpiring, eval_time: 36m}

  - name: a broken file of credentials fires, and a certificate that came a moment before its key does not
    interval: 1m
    input_series:
      - {series: 'rlnode_credentials_file_error{job="rl",instance="a"}', values: "0 1x5"}
      - {series: 'rlnode_credentials_file_error{job="rl",instance="b"}', values: "0 0 1 0x3"}
    alert_rule_test:
      - alertname: RlnodeCredentialsFileBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: rl, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot load a file of credentials. New ones do not work, and some old ones may."}
