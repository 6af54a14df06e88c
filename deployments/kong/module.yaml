# Kong before 3.11 loads the module, with the settings in module.conf, and calls the dispatcher alone. For decK.
# This has never run in Kong: docs/guides/deployment.md lists what that host cannot do.
_format_version: "3.0"
services:
  - name: toolshed-dispatcher
    # Plain HTTP/1.1. An outcome travels in the message, so the dispatcher's replies need no trailers.
    url: http://mcp-service.toolshed.svc.cluster.local:50051
    retries: 0
    read_timeout: 3660000
    routes:
      - {name: mcp, protocols: [https], paths: ["~/mcp/?$"], strip_path: false, response_buffering: false}
    # Plugins run before filters. This host gives a filter neither a token's claims nor a client's certificate.
    plugins:
      - name: key-auth
        config: {key_names: [apikey], key_in_query: false, hide_credentials: true, run_on_preflight: true}
      - name: request-transformer
        config:
          remove: {headers: [x-toolshed-enforcer-secret]}
          add: {headers: ['x-toolshed-enforcer-secret:${{ env "DECK_ENFORCER_SECRET" }}']}
    filter_chains:
      - name: toolshed
        filters:
          # A callout's "cluster" is a host and a port here.
          - name: toolshed
            config: |
              {
                "identity": {
                  "trusted_headers": { "agent_header": "x-consumer-username", "secret_env": "TOOLSHED_ENFORCER_SECRET" }
                },
                "dispatcher": { "cluster": "mcp-service.toolshed.svc.cluster.local:50051" },
                "firewall": {
                  "cluster": "ai-content-firewall.agentic-firewall.svc.cluster.local:8080",
                  "authority": "ai-content-firewall.agentic-firewall.svc.cluster.local:8080",
                  "path": "/inspect"
                }
              }
consumers:
  - username: incident-agent
    keyauth_credentials: [{key: '${{ env "DECK_INCIDENT_AGENT_KEY" }}'}]
