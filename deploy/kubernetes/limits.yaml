apiVersion: v1
kind: ConfigMap
metadata:
  name: rlnode-limits
data:
  limits.yaml: |
    limits:
      api:
        token_bucket: 60/m
        burst: 120
      login:
        sliding_window: 5/15m
        durable: true
