# Not run in a real Envoy: tests only check it against Envoy's API definitions.
#
# Rate-limits a site by client address, under rules/site.yaml. Change the
# addresses and the token. See docs/proxies.md.
static_resources:
  listeners:
    - name: site
      address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                # Without this, the address is whatever the client put in X-Forwarded-For.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      rate_limits:
                        - actions:
                            # One subscriber has a whole IPv6 /64.
                            - masked_remote_address: {v4_prefix_mask_len: 32, v6_prefix_mask_len: 64}
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: site
                      # The default of 20 ms is shorter than a fail-over.
                      timeout: 2s
                      # By default any error, even a wrong token, lets the request pass.
                      failure_mode_deny: true
                      status_on_error: {code: ServiceUnavailable}
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: rlnode}
                          initial_metadata:
                            - {key: authorization, value: Bearer TOKEN}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      type: STATIC
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8000}}}

    - name: rlnode
      type: STATIC
      connect_timeout: 1s
      lb_policy: LEAST_REQUEST
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      # The interval is under the nodes' --shutdown-delay, so a node that stops is out before its port closes.
      health_checks:
        - grpc_health_check: {service_name: ratelimit}
          interval: 0.5s
          no_traffic_interval: 0.5s
          timeout: 1s
          unhealthy_threshold: 1
          healthy_threshold: 1
      # By default, once half the nodes are down, Envoy sends calls to those too.
      common_lb_config:
        healthy_panic_threshold: {value: 0}
      load_assignment:
        cluster_name: rlnode
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7422}}}
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7432}}}
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7442}}}
