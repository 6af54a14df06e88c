# Envoy with the dispatcher as its sidecar, behind an enforcer. External providers are blocked until an overlay
# gives them a route. docs/guides/deployment.md lists the two Secrets to create.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: toolshed
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - scaling.yaml
  - redis.yaml
  - network-policies.yaml
configMapGenerator:
  # Settings are read at start, so their name has a hash, and a change rolls the pods.
  - name: mcp-settings
    files: [toolshed.toml]
  # The registry is reloaded in place.
  - name: mcp-registry
    files: [tool-registry.json]
    options: {disableNameSuffixHash: true}
images:
  - name: toolshed
    newName: registry.example.com/toolshed
    newTag: 0.1.0
