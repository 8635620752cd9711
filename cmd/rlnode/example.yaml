limits:
  api:
    token_bucket: 60/m
    burst: 10
    tiers:
      paid: {token_bucket: 600/m}
  login:
    sliding_window: 5/15m
    durable: true
  quota:
    fixed_window: 1000/day
    align: calendar
  mail:
    leaky_bucket: 2/s
  jobs:
    concurrency: 2
    hold: 30s
