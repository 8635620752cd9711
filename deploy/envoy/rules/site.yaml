# Start every node with --envoy-config naming this folder.
domain: site
descriptors:
  - key: masked_remote_address
    rate_limit: {unit: minute, requests_per_unit: 60}
