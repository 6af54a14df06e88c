apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata:
  name: toolshed
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: mcp}]
  jwt:
    # The filter refuses a request that has no token, and tells the client where to log in.
    optional: true
    providers:
      - name: agents
        issuer: https://login.example.com
        audiences: [toolshed]
        remoteJWKS: {uri: "https://login.example.com/jwks"}
        extractFrom:
          headers: [{name: Authorization, valuePrefix: "Bearer "}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: toolshed
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: mcp}]
  wasm:
    - name: toolshed
      code:
        type: Image
        image: {url: "registry.example.com/toolshed-filter:0.1.0"}
      env:
        hostKeys: [TOOLSHED_FILTER_SECRET]
      config:
        public_url: https://mcp.example.com/mcp
        identity:
          jwt: {issuer: "https://login.example.com", audience: toolshed, metadata_key: agents}
        dispatcher:
          cluster: httproute/toolshed/mcp/rule/0
        firewall:
          cluster: toolshed-firewall
          authority: ai-content-firewall.agentic-firewall.svc.cluster.local:8080
          path: /inspect
---
# What no other resource can say.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata:
  name: toolshed
spec:
  targetRef: {group: gateway.networking.k8s.io, kind: Gateway, name: mcp-gateway}
  type: JSONPatch
  jsonPatches:
    # Otherwise one trap would fail a worker's requests for good. With the XDSNameSchemeV2 flag the name is tcp-443.
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: toolshed/mcp-gateway/https
      operation:
        op: add
        jsonPath: ..http_filters[?(@.name=='envoy.filters.http.wasm/envoyextensionpolicy/toolshed/toolshed/wasm/0')]
        path: /typed_config/config/failure_policy
        value: FAIL_RELOAD
    # The filter holds a request until it is whole, and a request may have 4 MiB.
    - type: type.googleapis.com/envoy.config.route.v3.RouteConfiguration
      name: toolshed/mcp-gateway/https
      operation:
        op: add
        jsonPath: ..routes[*]
        path: /request_body_buffer_limit
        value: 5242880
    # A cluster for the firewall, with no route by which agents could reach it.
    - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
      name: toolshed-firewall
      operation:
        op: add
        path: ""
        value:
          name: toolshed-firewall
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              # Common servers close an idle connection after 5 s, and a callout that crossed that would fail.
              common_http_protocol_options: {idle_timeout: 4s}
              explicit_http_config: {http_protocol_options: {}}
          load_assignment:
            cluster_name: toolshed-firewall
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address:
                          address: ai-content-firewall.agentic-firewall.svc.cluster.local
                          port_value: 8080
