# What `toolshed up` gives Envoy for config/toolshed.toml, with the dispatcher on a TCP port.
# To run the two halves yourself, from the top of the checkout:
#
#   export TOOLSHED_FILTER_SECRET=$(openssl rand -hex 32) TICKETS_TOKEN=$(openssl rand -hex 16)
#   for service in firewall operations tickets; do python3 -m providers.$service & done
#   make build envoy-config
#   target/release/toolshed dispatcher --config config/toolshed.toml &
#   envoy -c envoy/envoy.yaml        # or: func-e run -c envoy/envoy.yaml
#
# `make envoy-config` writes the module and the keys named below, and the rest of this file.
overload_manager:
  actions:
  - name: envoy.overload_actions.reduce_timeouts
    triggers:
    - name: envoy.resource_monitors.global_downstream_max_connections
      scaled:
        saturation_threshold: 0.7
        scaling_threshold: 0.5
    typed_config:
      "@type": type.googleapis.com/envoy.config.overload.v3.ScaleTimersOverloadActionConfig
      timer_scale_factors:
      - min_timeout: 1s
        timer: HTTP_DOWNSTREAM_CONNECTION_IDLE
  - name: envoy.overload_actions.stop_accepting_connections
    triggers:
    - name: envoy.resource_monitors.global_downstream_max_connections
      threshold:
        value: 0.75
  refresh_interval: 0.250s
  resource_monitors:
  - name: envoy.resource_monitors.fixed_heap
    typed_config:
      "@type": >-
        type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
      max_heap_size_bytes: 4294967295
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      "@type": >-
        type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: 50000
static_resources:
  clusters:
  - circuit_breakers:
      thresholds:
      - max_connections: 4166
        max_pending_requests: 1048576
        max_requests: 1048576
    load_assignment:
      cluster_name: toolshed-dispatcher
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: "127.0.0.1"
                port_value: 50051
    name: toolshed-dispatcher
    type: STATIC
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            connection_keepalive:
              interval: 1s
              timeout: 5s
            custom_settings_parameters:
            - identifier: 5
              value: 262144
            initial_connection_window_size: 2147483647
            initial_stream_window_size: 262144
            max_concurrent_streams: 4096
  - circuit_breakers:
      thresholds:
      - max_connections: 4166
        max_pending_requests: 1048576
        max_requests: 1048576
    load_assignment:
      cluster_name: toolshed-firewall
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: "127.0.0.1"
                port_value: 9100
    name: toolshed-firewall
    type: STATIC
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        common_http_protocol_options:
          idle_timeout: 4s
        explicit_http_config:
          http_protocol_options: {}
  listeners:
  - address:
      socket_address:
        address: "127.0.0.1"
        port_value: 8080
    connection_balance_config:
      exact_balance: {}
    enable_reuse_port: false
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": >-
            type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          common_http_protocol_options:
            idle_timeout: 75s
          drain_timeout: 2s
          http2_protocol_options:
            initial_stream_window_size: 262144
          http_filters:
          - name: envoy.filters.http.jwt_authn
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
              providers:
                toolshed:
                  audiences:
                  - toolshed
                  failed_status_in_metadata: failure
                  forward: true
                  from_headers:
                  - name: Authorization
                    value_prefix: "Bearer "
                  - name: Authorization
                    value_prefix: "bearer "
                  issuer: https://toolshed.invalid
                  jwt_cache_config:
                    jwt_cache_size: 4096
                  local_jwks:
                    filename: config/state/jwks.json
                  payload_in_metadata: payload
                  require_expiration: true
              rules:
              - match:
                  prefix: /
                requires:
                  requires_any:
                    requirements:
                    - provider_name: toolshed
                    - allow_missing_or_failed: {}
          - name: envoy.filters.http.wasm
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                allow_on_headers_stop_iteration: true
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: "{\"path\":\"/mcp\",\"allowed_hosts\":[\"localhost\",\"127.0.0.1\",\"[::1]\"],\"hold_headers\":true,\"max_request_bytes\":4194304,\"max_json_depth\":64,\"identity\":{\"jwt\":{\"issuer\":\"https://toolshed.invalid\",\"audience\":\"toolshed\"}},\"dispatcher\":{\"cluster\":\"toolshed-dispatcher\",\"path\":\"/toolshed/catalogue\"},\"firewall\":{\"cluster\":\"toolshed-firewall\",\"authority\":\"127.0.0.1:9100\",\"path\":\"/inspect\"}}"
                failure_policy: FAIL_RELOAD
                name: toolshed
                vm_config:
                  code:
                    local:
                      filename: target/filter.wasm
                  environment_variables:
                    host_env_keys:
                    - TOOLSHED_FILTER_SECRET
                  runtime: envoy.wasm.runtime.v8
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
              suppress_envoy_headers: true
          request_headers_timeout: 10s
          request_timeout: 30s
          route_config:
            virtual_hosts:
            - domains:
              - "*"
              name: toolshed
              routes:
              - match:
                  path: /mcp
                request_body_buffer_limit: 5242880
                route:
                  cluster: toolshed-dispatcher
                  timeout: 0s
              - match:
                  path: /mcp/
                request_body_buffer_limit: 5242880
                route:
                  cluster: toolshed-dispatcher
                  timeout: 0s
          skip_xff_append: true
          stat_prefix: toolshed
          stream_flush_timeout: 30.000s
          stream_idle_timeout: 3660s
          use_remote_address: true
    listener_filters:
    - name: envoy.filters.listener.tls_inspector
      typed_config:
        "@type": >-
          type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector
    listener_filters_timeout: 5s
    max_connections_to_accept_per_socket_event: 16
    name: toolshed
    per_connection_buffer_limit_bytes: 262144
    socket_options:
    - description: TCP_USER_TIMEOUT
      int_value: 30000
      level: 6
      name: 18
      state: STATE_LISTENING
    tcp_backlog_size: 6250
