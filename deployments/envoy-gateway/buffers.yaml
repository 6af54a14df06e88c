apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata:
  name: toolshed
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: mcp-gateway}]
  # How much of a reply Envoy takes before it waits for the client. filter.yaml gives requests a larger buffer.
  connection: {bufferLimit: 256Ki}
  http2: {initialStreamWindowSize: 256Ki, initialConnectionWindowSize: 24Mi}
  # By default, an idle connection stays open for an hour.
  timeout:
    http: {requestHeadersReceivedTimeout: 10s, requestReceivedTimeout: 30s, idleTimeout: 75s}
---
# It also keeps the retries of a policy on the Gateway from this route.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: toolshed
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: mcp}]
  circuitBreaker: {maxParallelRequests: 1048576, maxPendingRequests: 1048576}
  http2:
    # A client that never reads holds its stream's window, which must stay a sliver of the shared connection's.
    maxConcurrentStreams: 4096
    initialStreamWindowSize: 256Ki
    initialConnectionWindowSize: 1Gi
    # A call has no timeout in Envoy, so only an unanswered PING ends the calls of a frozen dispatcher.
    connectionKeepalive: {interval: 1s, timeout: 5s}
