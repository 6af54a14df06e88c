# Prometheus alert rules. docs/guides/telemetry.md describes the metrics; alerts.test.yaml tests the rules.
groups:
  - name: toolshed
    rules:
      - alert: ToolshedAuditFailing
        expr: toolshed_audit_failing == 1
        labels: { severity: critical }
        annotations:
          summary: The audit log cannot be written, so calls are refused. Check its disk or reader.

      # From Envoy's stats, so it fires even when no dispatcher is left to scrape.
      - alert: ToolshedDispatcherUnreachable
        expr: rate(toolshed_catalogue_failures[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The filter cannot get its catalogue. Envoy's log says why.

      - alert: ToolshedFirewallUnavailable
        expr: |
          sum by (job) (rate(toolshed_firewall_verdicts_total{verdict="unavailable"}[5m]))
            / sum by (job) (rate(toolshed_firewall_verdicts_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of inspections get no verdict. An enforcing gateway refuses those calls.

      - alert: ToolshedDependencyUnavailable
        expr: |
          sum by (job, outcome) (
            rate(toolshed_calls_total{outcome=~"(quota|policy|approval|credential)_unavailable"}[5m])
          ) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Calls are refused as {{ $labels.outcome }}. Check Redis, OPA or the credential's source.

      - alert: ToolshedProviderDown
        expr: max by (job, provider) (toolshed_provider_circuit_open) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The circuit to {{ $labels.provider }} is open. It closes with the first call that is answered.

      - alert: ToolshedProviderFailing
        expr: |
          sum by (job, provider) (rate(toolshed_calls_total{outcome=~"provider_.*|invalid_output"}[5m]))
            / sum by (job, provider) (rate(toolshed_calls_total{outcome=~"ok|tool_error|provider_.*|invalid_output"}[5m]))
            > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 10% of calls to {{ $labels.provider }} get no usable answer.

      - alert: ToolshedProviderSaturated
        expr: toolshed_provider_active_calls / toolshed_provider_call_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 90% of the slots for {{ $labels.provider }} are in use.

      - alert: ToolshedRegistryBroken
        expr: toolshed_registry_valid == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The registry on disk cannot be loaded. The last good one serves, but a restart would fail.

      - alert: ToolshedCataloguesDiffer
        expr: count by (job) (count by (job, digest) (toolshed_catalogue_info)) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Replicas enforce different catalogues.

      - alert: ToolshedFilterBehind
        expr: toolshed_filter_workers{catalogue="other"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A filter worker holds another catalogue than its dispatcher, so changed tools are refused.

      - alert: ToolshedToolDrifted
        expr: max by (job, provider) (toolshed_drifted_tools) > 0
        labels: { severity: warning }
        annotations:
          summary: Tools of {{ $labels.provider }} differ from their pinned contracts. Run `toolshed registry diff`.
