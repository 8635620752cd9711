# Not run in a real Istio: tests only check its patches against Envoy's API definitions.
#
# Rate-limits an ingress gateway by client address, under ../envoy/rules/site.yaml,
# with ../helm/rlnode as the release "rlnode" in the namespace "default". Give that
# sidecars, tls.enabled=false, the rules as envoyConfig.site, and the gateway among
# networkPolicy.clients. Change the token.
# Whoever can read this object can read the token, so never use an admin's.
# See docs/proxies.md.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: rlnode
  namespace: istio-system # the gateway's namespace
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter:
                name: envoy.filters.http.router
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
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
                envoy_grpc:
                  # Istio makes this cluster from the Service, with the pods that are ready.
                  cluster_name: outbound|7422||rlnode.default.svc.cluster.local
                  # The default is the cluster's name, which is not a valid host.
                  authority: rlnode.default.svc.cluster.local
                initial_metadata:
                  - {key: authorization, value: Bearer TOKEN}

    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions:
                # Behind a load balancer, set the gateway's numTrustedProxies, or all clients share its address.
                # One subscriber has a whole IPv6 /64.
                - masked_remote_address: {v4_prefix_mask_len: 32, v6_prefix_mask_len: 64}
