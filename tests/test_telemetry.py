"""Metrics, spans and event ids, and the dashboard and alerts that are built on them."""

import json
import re
import secrets
import subprocess
from urllib.parse import urlencode

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness import (
    AGENT,
    Process,
    Reply,
    RpcError,
    Scripted,
    SplitGateway,
    eventually,
    free_port,
    mcp_provider,
    mcp_tool,
    registry,
    rest_provider,
    rest_tool,
)
from harness.bootstrap import connection_manager, loopback, main_listener
from harness.telemetry import get, held_call, metric, scrape, series, telemetry_url
from scripts import tools

MONITORING = tools.ROOT / "deployments/monitoring"
COLLECTOR_CREDENTIAL = "Basic dGVzdDp0ZXN0"


@pytest.fixture(scope="module")
def collector():
    with Scripted(Reply()) as server:
        yield server


@pytest.fixture(scope="module")
def firewall():
    def judge(request):
        return Reply.json({"decision": "block" if "forbidden" in json.dumps(request.json["content"]) else "allow"})

    with Scripted(judge) as server:
        yield server


@pytest.fixture(scope="module")
def envoy_admin():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def catalogue(scripted, modern_server):
    providers = {
        "rest": rest_provider(scripted.url, max_concurrency=4),
        "flaky": rest_provider(scripted.url, circuit_breaker={"failures": 1, "probe_ms": 600_000}),
        "mcp": mcp_provider(modern_server),
    }
    entries = {name: rest_tool("rest", f"/{name}") for name in ("quick", "slow", "counted", "leaky")}
    entries |= {
        "search": rest_tool("rest", "/search/{text}"),
        "private": rest_tool("rest", "/private", agents=["another"]),
        "rationed": rest_tool("rest", "/rationed", rate_limit={"calls": 1, "per_seconds": 3600}),
        "down": rest_tool("flaky", "/down"),
        "vanished": mcp_tool("mcp"),
    }
    return registry(providers, entries)


@pytest.fixture(scope="module")
def gateway(catalogue, collector, firewall, envoy_admin):
    def add_admin_and_access_log(bootstrap):
        bootstrap["admin"] = {"address": loopback(int(envoy_admin.split(":")[1]))}
        manual = (tools.ROOT / "docs/guides/telemetry.md").read_text()
        snippet = yaml.safe_load(re.search(r"```yaml\n(access_log:.*?)```", manual, re.DOTALL)[1])
        connection_manager(main_listener(bootstrap)).update(snippet)

    telemetry = {"listen": "127.0.0.1:0", "otlp_url": f"{collector.url}/v1/traces", "otlp_authorization_env": "OTLP"}
    settings = {
        "telemetry": telemetry,
        "firewall": {"url": firewall.url, "timeout_ms": 30_000},
        "dispatcher": {"drift_check_seconds": 600},
    }
    with SplitGateway(catalogue, settings, {"OTLP": COLLECTOR_CREDENTIAL}, add_admin_and_access_log) as gateway:
        yield gateway


def test_calls_are_counted_by_tool_provider_and_outcome(gateway, provider):
    timed = metric(gateway, "call_duration_seconds_count", provider="rest") or 0
    gateway.call("counted"), gateway.call("counted")
    provider.on("/counted", Reply.text("no", 500))
    gateway.call("counted")
    gateway.call("counted", {"text": "forbidden"})
    counted = [row for row in series(scrape(gateway), "calls_total") if row[0]["tool"] == "counted"]
    assert {(labels["provider"], labels["outcome"]): count for labels, count in counted} == {
        ("rest", "ok"): 2,
        ("rest", "tool_error"): 1,
        ("rest", "inspection_blocked"): 1,
    }
    assert metric(gateway, "call_duration_seconds_count", provider="rest") == timed + 3
    recorded = sum(event["duration_ms"] for event in gateway.audit(tool="counted"))
    assert metric(gateway, "call_seconds_total", tool="counted") == pytest.approx(recorded / 1000)


def test_nothing_that_an_agent_chooses_becomes_a_label(gateway):
    before = metric(gateway, "calls_total", tool="(unknown)") or 0
    for name in ("made_up_1", "made_up_2", "private"):
        with pytest.raises(RpcError):
            gateway.call(name, agent="made_up_agent")
    assert metric(gateway, "calls_total", tool="(unknown)", outcome="unknown_tool") == before + 2
    assert metric(gateway, "calls_total", tool="private", outcome="not_granted") == 1
    assert "made_up" not in scrape(gateway)


def test_active_work_and_saturation(gateway, provider):
    def gauges():
        return metric(gateway, "active_calls"), metric(gateway, "provider_active_calls", provider="rest")

    with held_call(gateway, provider, "slow") as call:
        assert gauges() == (1, 1)
        assert metric(gateway, "provider_call_limit", provider="rest") == 4
        call.finish()
    assert gauges() == (0, 0)


def test_quota_refusals_redactions_and_an_open_circuit(gateway, provider):
    provider.on("/leaky", Reply.json({"password": "correct horse"}))
    provider.on("/down", Reply(status=503))
    for tool in ("rationed", "rationed", "rationed", "leaky", "down"):
        gateway.call(tool)
    assert metric(gateway, "calls_total", outcome="rate_limited") == len(gateway.audit(outcome="rate_limited")) >= 2
    assert metric(gateway, "redacted_results_total", tool="leaky") == len(gateway.audit(redacted=True)) >= 1
    assert [metric(gateway, "provider_circuit_open", provider=name) for name in ("flaky", "rest")] == [1, 0]


def test_firewall_verdicts_are_counted_each_way(gateway, provider):
    def verdicts():
        rows = series(scrape(gateway), "firewall_verdicts_total")
        return {(labels["direction"], labels["verdict"]): count for labels, count in rows}

    before = verdicts()
    provider.on("/search/bait", Reply.text("forbidden"))
    for text in ("plain", "forbidden", "bait"):
        gateway.call("search", {"text": text})
    assert {key: count - before[key] for key, count in verdicts().items() if count > before[key]} == {
        ("ingress", "allowed"): 2,
        ("ingress", "blocked"): 1,
        ("egress", "allowed"): 1,
        ("egress", "blocked"): 1,
    }


def test_drift_is_counted_by_provider(gateway):
    eventually(lambda: metric(gateway, "drifted_tools", provider="mcp") == 1)
    assert metric(gateway, "drift_check_failed", provider="mcp") == 0


def test_the_digest_is_the_audit_logs_and_removed_tools_go_away(gateway, catalogue, provider):
    extra = {"providers": {"passing": rest_provider(provider.url)}, "tools": {"passing": rest_tool("passing", "/")}}
    gateway.write_registry(catalogue | {key: catalogue[key] | extra[key] for key in extra})
    eventually(lambda: "passing" in gateway.list_tools())
    digest = gateway.event(event_id=gateway.call("passing").event_id)["catalogue_digest"]
    assert series(scrape(gateway), "catalogue_info") == [({"digest": digest}, 1)]
    assert metric(gateway, "calls_total", tool="passing") == 1

    gateway.write_registry(catalogue)
    eventually(lambda: "passing" not in scrape(gateway))
    assert digest not in scrape(gateway)


def test_the_filters_counters_are_in_envoys_stats(gateway, provider, envoy_admin):
    def counters():
        page = get(f"http://{envoy_admin}/stats").text
        return {name: int(n) for name, n in re.findall(r"^wasmcustom\.toolshed\.(\w+): (\d+)$", page, re.MULTILINE)}

    before = counters()
    gateway.call("quick")
    gateway.call("search", {"text": 1})
    gateway.list_tools()
    gateway.connect().rpc("tools/list")
    gateway.client().post("not JSON")
    after = counters()
    for name in ("calls_admitted", "calls_refused", "answered_locally", "unauthenticated", "rejected"):
        assert after[name] == before[name] + 1, name
    assert after["catalogue_loads"] > 0


def test_one_event_id_reaches_provider_firewall_audit_log_and_access_log(gateway, provider, firewall):
    event_id = gateway.call("quick").event_id
    assert provider.calls("/quick")[0].headers["x-toolshed-event-id"] == event_id
    asked = [request.json["direction"] for request in firewall.requests if request.json["event_id"] == event_id]
    assert asked == ["ingress", "egress"]
    request_id = gateway.event(event_id=event_id)["request_id"]
    [line] = eventually(lambda: [line for line in gateway.envoy.stdout if event_id in line])
    assert (json.loads(line)["event_id"], json.loads(line)["request_id"]) == (event_id, request_id)


def attributes(owner):
    return {attribute.key: attribute.value.string_value for attribute in owner.attributes}


def spans(collector):
    exports = [ExportTraceServiceRequest.FromString(request.body) for request in collector.calls("/v1/traces")]
    return [span for export in exports for span in export.resource_spans[0].scope_spans[0].spans]


def span_of(collector, event_id):
    [span] = eventually(lambda: [s for s in spans(collector) if attributes(s)["toolshed.event_id"] == event_id])
    return span


def test_our_span_stands_between_the_agents_and_the_providers(gateway, provider, collector):
    trace, parent = secrets.token_hex(16), secrets.token_hex(8)
    context = {"traceparent": f"00-{trace}-{parent}-01", "tracestate": "vendor=1"}
    result = gateway.client().call("search", {"text": "confidential"}, **context)
    span = span_of(collector, result.event_id)

    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (trace, parent, "vendor=1")
    [sent] = provider.requests
    assert (sent.headers["traceparent"], sent.headers["tracestate"]) == (
        f"00-{trace}-{span.span_id.hex()}-01",
        "vendor=1",
    )
    assert (span.name, span.kind, span.status.code) == ("tools/call search", Span.SPAN_KIND_SERVER, 0)
    assert attributes(span) == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "toolshed.event_id": result.event_id,
        "toolshed.agent": AGENT,
        "toolshed.provider": "rest",
        "toolshed.outcome": "ok",
    }
    milliseconds = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6
    assert milliseconds == pytest.approx(gateway.event(event_id=result.event_id)["duration_ms"], abs=0.01)

    request = collector.requests[-1]
    assert request.headers["Content-Type"] == "application/x-protobuf"
    assert request.headers["Authorization"] == COLLECTOR_CREDENTIAL
    export = ExportTraceServiceRequest.FromString(request.body)
    assert attributes(export.resource_spans[0].resource)["service.name"] == "toolshed"
    size = export.ByteSize()
    export.DiscardUnknownFields()
    assert export.ByteSize() == size, "the official decoder knows every field"
    assert not any(b"confidential" in request.body for request in collector.requests)


def test_an_unsampled_trace_gets_no_span_and_a_call_without_one_starts_it(gateway, provider, collector):
    unsampled = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"
    gateway.client().call("quick", traceparent=unsampled)
    root = span_of(collector, gateway.call("quick").event_id)
    assert root.parent_span_id == b""
    assert [request.headers["traceparent"] for request in provider.requests] == [
        unsampled,
        f"00-{root.trace_id.hex()}-{root.span_id.hex()}-01",
    ]
    assert not any(span.trace_id.hex() in unsampled for span in spans(collector))


def test_failures_are_marked_as_the_conventions_say(gateway, provider, collector):
    provider.on("/quick", Reply.text("no", 500))
    failed = span_of(collector, gateway.call("quick").event_id)
    assert (failed.status.code, attributes(failed)["error.type"]) == (Status.STATUS_CODE_ERROR, "tool_error")

    unknown = gateway.rpc("tools/call", {"name": "made_up_span", "arguments": {}})
    span = span_of(collector, unknown.headers["x-toolshed-event-id"])
    assert (span.name, span.status.code, attributes(span)["rpc.status_code"]) == ("tools/call", 0, "-32602")
    assert "made_up_span" not in str(span)


def test_a_failing_collector_loses_spans_and_no_call(gateway, provider, collector):
    collector.on("/v1/traces", Reply(status=503))
    try:
        eventually(lambda: gateway.call("quick").ok and metric(gateway, "dropped_spans_total"))
        assert gateway.call("quick").ok
    finally:
        collector.scripts.clear()


def test_a_ratio_of_zero_records_only_traces_that_agents_sampled(gateway, provider, collector):
    with gateway.dispatcher_with({"telemetry": {"trace_ratio": 0}}):
        assert gateway.call("quick").ok
        assert "traceparent" not in provider.requests[0].headers
        sampled = gateway.client().call("quick", traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
        assert span_of(collector, sampled.event_id)


def test_a_bad_ratio_and_a_credential_in_the_clear_are_refused(catalogue):
    telemetry = {"trace_ratio": 50, "otlp_url": "http://collector.example/v1/traces", "otlp_authorization_env": "OTLP"}
    done = SplitGateway(catalogue, {"telemetry": telemetry}).cli("validate")
    assert done.returncode == 1
    assert "from 0 to 1" in done.stdout + done.stderr
    assert "needs an https" in done.stdout + done.stderr


def test_the_last_spans_are_sent_at_exit(gateway, provider, collector):
    event_id = gateway.call("quick").event_id
    assert gateway.dispatcher.stop() == 0
    gateway.start_dispatcher()
    assert span_of(collector, event_id)


def test_every_query_of_the_dashboard_and_alerts_finds_data(gateway, provider, envoy_admin, tmp_path):
    targets = {"/metrics": telemetry_url(gateway).removeprefix("http://"), "/stats/prometheus": envoy_admin}
    jobs = [
        {"job_name": f"toolshed{suffix}", "metrics_path": path, "static_configs": [{"targets": [target]}]}
        for suffix, (path, target) in zip(("", "-envoy"), targets.items(), strict=True)
    ]
    pace = {"scrape_interval": "1s", "scrape_timeout": "1s", "evaluation_interval": "1s"}
    config = {"global": pace, "scrape_configs": jobs, "rule_files": [str(MONITORING / "alerts.yaml")]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    port = free_port()

    def api(path, **parameters):
        return get(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}").raise_for_status().json()["data"]

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    queries = [query.replace("$__rate_interval", "1m").replace("$instance", ".*") for query in queries]
    # An alert's query is empty while all is well, so each metric that it reads is asked for.
    [group] = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    queries += {name for rule in group["rules"] for name in re.findall(r"toolshed_\w+", rule["expr"])}

    provider.on("/leaky", Reply.json({"password": "correct horse"}))
    provider.on("/down", Reply(status=503))
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}"]
    with Process([tools.program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]) as prometheus:
        prometheus.wait_for_line("ready to receive web requests")
        for tool in ("rationed", "rationed", "leaky", "down"):
            gateway.call(tool)

        def finds_a_number(query):
            assert gateway.call("quick").ok
            return any(row["value"][1] != "NaN" for row in api("query", query=query)["result"])

        for query in queries:
            print(query)
            eventually(lambda query=query: finds_a_number(query), 60)
        eventually(lambda: "ToolshedProviderDown" in str(api("alerts")))
        eventually(lambda: {rule["health"] for rule in api("rules")["groups"][0]["rules"]} == {"ok"})


def test_each_alert_fires_when_it_should_and_only_then():
    cases = MONITORING / "alerts.test.yaml"
    done = subprocess.run([tools.program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yaml").read_text())
    assert [alert for alert in alerts if alert not in cases.read_text()] == []


def test_the_manual_lists_every_metric(gateway):
    manual = (tools.ROOT / "docs/guides/telemetry.md").read_text()
    names = re.findall(r"^# TYPE toolshed_(\w+)", scrape(gateway), re.MULTILINE)
    assert names
    assert [name for name in names if not re.search(f"`{name}(_total)?`", manual)] == []
