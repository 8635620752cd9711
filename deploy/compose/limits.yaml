# The limits of the Compose cluster. The nodes pick up a change when you save.
limits:
  api:
    token_bucket: 60/m
    burst: 120
  login:
    sliding_window: 5/15m
    durable: true
  jobs:
    concurrency: 5
    hold: 30s
