apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: toolshed-buffers
spec:
  workloadSelector:
    labels: {app.kubernetes.io/name: mcp-gateway}
  configPatches:
    # The filter holds a request until it is whole. Envoy's buffer is 1 MiB, and a request may have 4.
    - applyTo: HTTP_ROUTE
      match: {context: GATEWAY}
      patch:
        operation: MERGE
        value: {request_body_buffer_limit: 5242880}
    # This and the stream window below are how much of a reply Envoy takes before it waits for the client.
    - applyTo: LISTENER
      match: {context: GATEWAY}
      patch:
        operation: MERGE
        value: {per_connection_buffer_limit_bytes: 262144}
    # By default, an idle connection stays open for an hour, and a stalled request for ever.
    - applyTo: NETWORK_FILTER
      match:
        context: GATEWAY
        listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager}}}
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            request_headers_timeout: 10s
            request_timeout: 30s
            common_http_protocol_options: {idle_timeout: 75s}
            http2_protocol_options: {initial_stream_window_size: 262144}
    # A client that never reads holds its stream's window, which must stay a sliver of the shared connection's.
    - applyTo: CLUSTER
      match:
        context: GATEWAY
        cluster: {service: mcp-service.toolshed.svc.cluster.local}
      patch:
        operation: MERGE
        value:
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http2_protocol_options:
                  max_concurrent_streams: 4096
                  initial_stream_window_size: 262144
                  initial_connection_window_size: 1073741824
                  connection_keepalive: {interval: 1s, timeout: 5s}
---
# A call has no timeout in Envoy, so only an unanswered PING ends the calls of a frozen dispatcher. The dispatcher's
# sidecar answers the gateway's PINGs itself, and so must send its own.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: toolshed-keepalive
spec:
  workloadSelector:
    labels: {app.kubernetes.io/name: mcp-service}
  configPatches:
    - applyTo: CLUSTER
      match:
        context: SIDECAR_INBOUND
        cluster: {portNumber: 50051}
      patch:
        operation: MERGE
        value:
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http2_protocol_options:
                  max_concurrent_streams: 4096
                  initial_stream_window_size: 262144
                  initial_connection_window_size: 1073741824
                  connection_keepalive: {interval: 1s, timeout: 5s}
