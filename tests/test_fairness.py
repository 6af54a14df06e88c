"""One caller cannot use up another's quota, slots or circuit, and every refusal says whether its tool ran."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest

from harness import (
    LEGACY,
    Reply,
    Result,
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
from harness.admin import held
from harness.scripted import hang, hang_up
from harness.scripted_mcp import mcp_server
from harness.stateful_mcp import DONE
from harness.unread import result_of, sent

AGENTS = ["agent", "other"]
QUOTA_HINT_SECONDS = 3
STRICT = {"type": "object", "additionalProperties": False}


def hourly(calls):
    return {"calls": calls, "per_seconds": 3600}


@pytest.fixture(scope="module")
def dead_port():
    return free_port()


@pytest.fixture(scope="module")
def entries(scripted, dead_port):
    def build_tool(provider="rest", path="/", **keys):
        return rest_tool(provider, path, agents=AGENTS, **keys)

    providers = {
        "rest": rest_provider(scripted.url),
        "metered": rest_provider(scripted.url, budget=hourly(3)),
        "dead": rest_provider(f"http://127.0.0.1:{dead_port}", circuit_breaker={"failures": 0}),
        "fragile": rest_provider(scripted.url, circuit_breaker={"probe_ms": 600_000}),
        "fragile_mcp": mcp_provider(f"{scripted.url}/fragile_mcp", circuit_breaker={"probe_ms": 600_000}),
        "narrow": rest_provider(scripted.url, max_concurrency=4),
        "hasty": rest_provider(scripted.url, timeout_ms=500),
        "mcp": mcp_provider(f"{scripted.url}/mcp", circuit_breaker={"failures": 0}),
        "silent": mcp_provider(f"{scripted.url}/silent", timeout_ms=500),
    }
    tools = {
        "metered": build_tool("metered", input_schema=STRICT),
        "per_client": build_tool(input_schema=STRICT, rate_limit=hourly(3)),
        "dead": build_tool("dead", rate_limit=hourly(3)),
        "single": build_tool(path="/held", max_concurrency=1, rate_limit=hourly(3)),
        "destructive": build_tool(risk="destructive", rate_limit=hourly(1)),
        "release": build_tool(path="/releases/{id}", risk="destructive", input_schema={"type": "object"}),
        "fragile": build_tool("fragile", "/fragile/{id}"),
        "narrow": build_tool("narrow", "/narrow"),
        "reloaded": build_tool(path="/held", max_concurrency=1),
        "rest": build_tool(path="/status", max_output_bytes=100),
        "hasty": build_tool("hasty", "/status"),
        **{name: mcp_tool(name, agents=AGENTS) for name in ("fragile_mcp", "mcp", "silent")},
    }
    return registry(providers, tools)


@pytest.fixture(scope="module")
def gateway(entries, redis):
    with SplitGateway(entries, env={"REDIS_URL": redis.url}) as gateway:
        yield gateway


@pytest.fixture(params=[None, "REDIS_URL"], ids=["memory", "redis"])
def each_store(request, gateway):
    """New counters, in each store."""
    gateway.restart_dispatcher({"quotas": {"redis_url_env": request.param, "key_prefix": request.node.originalname}})
    eventually(lambda: gateway.call("hasty").reason != "gateway_unavailable")
    if request.param:
        # The same test has just used up the counters in memory, which the filter remembers for so long.
        time.sleep(QUOTA_HINT_SECONDS)


def list_reasons(client, tool, count, arguments=None):
    return [client.call(tool, arguments).reason for _ in range(count)]


@contextmanager
def hold_call(gateway, provider, tool):
    provider.on("/held", hang)
    with sent(gateway.client("other").request("tools/call", {"name": tool})):
        eventually(lambda: provider.calls("/held"))
        yield


@pytest.mark.usefixtures("each_store")
def test_invalid_calls_leave_a_providers_budget_untouched(gateway):
    assert list_reasons(gateway.client(), "metered", 5, {"extra": 1}) == ["invalid_arguments"] * 5
    assert list_reasons(gateway.client("other"), "metered", 4) == [None] * 3 + ["rate_limited"]


@pytest.mark.usefixtures("each_store")
def test_invalid_calls_use_up_a_shared_clients_limit_only_for_their_own_user(gateway):
    noisy, quiet = gateway.on_behalf_of("noisy"), gateway.on_behalf_of("quiet")
    assert list_reasons(noisy, "per_client", 4, {"extra": 1}) == ["invalid_arguments"] * 3 + ["rate_limited"]
    assert list_reasons(quiet, "per_client", 4) == [None] * 3 + ["rate_limited"]


@pytest.mark.usefixtures("each_store")
def test_calls_that_find_no_slot_or_no_provider_are_not_counted(gateway, provider, dead_port):
    with hold_call(gateway, provider, "single"):
        assert list_reasons(gateway.client(), "single", 3) == ["busy"] * 3
    provider.reset()
    assert list_reasons(gateway.client(), "dead", 4) == ["provider_unavailable"] * 4
    with Scripted(port=dead_port):
        for tool in ("single", "dead"):
            assert list_reasons(gateway.client(), tool, 4) == [None] * 3 + ["rate_limited"]


@pytest.mark.usefixtures("each_store")
def test_a_held_call_is_counted_when_it_runs(gateway):
    gateway.cli_output("approvals", "approve", held(gateway.call("destructive")))
    assert list_reasons(gateway.client(), "destructive", 2) == [None, "rate_limited"]


def test_an_approval_serves_only_the_url_that_was_approved(gateway, provider):
    def call_with(number):
        body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"release","arguments":{"id":NUMBER}}}'
        return Result(gateway.client(era=LEGACY).post(body.replace("NUMBER", number)).json()["result"])

    gateway.cli_output("approvals", "approve", held(call_with("1.1")))
    assert [call_with(number).reason for number in ("1.10", "1.1")] == ["approval_required", None]
    assert [request.path for request in provider.requests] == ["/releases/1.1"]


@pytest.mark.parametrize("tool", ["fragile", "fragile_mcp"])
def test_one_callers_failures_open_no_circuit_for_another(gateway, provider, tool):
    provider.on("/fragile/bad", Reply(status=503))
    provider.on("/fragile_mcp", mcp_server(lambda request: Reply(status=503) if b"bad" in request.body else DONE))
    noisy, quiet = gateway.on_behalf_of("noisy"), gateway.on_behalf_of("quiet")
    assert list_reasons(noisy, tool, 5, {"id": "bad"}) == ["provider_unavailable"] * 5
    assert "toolshed/retry_after_ms" in noisy.call(tool, {"id": "good"})["_meta"]
    assert quiet.call(tool, {"id": "good"}).ok


def test_a_caller_with_forty_slow_calls_leaves_another_its_share_of_four_slots(gateway, provider):
    is_over = Event()
    provider.on("/narrow", lambda request: (is_over.wait(0.6 if request.query else 0), Reply.json({}))[1])

    def keep_calling(client):
        while not is_over.is_set():
            client.call("narrow", {"slow": 1})

    clients = [gateway.connect(gateway.token()) for _ in range(40)]
    with ThreadPoolExecutor(len(clients)) as pool:
        try:
            for client in clients:
                pool.submit(keep_calling, client)
            eventually(lambda: gateway.audit(tool="narrow", outcome="busy"))
            assert list_reasons(gateway.client("other"), "narrow", 22) == [None] * 22
        finally:
            is_over.set()


def test_a_limit_holds_through_a_reload_that_lacks_its_tool(gateway, provider, entries):
    without = entries | {"tools": {name: tool for name, tool in entries["tools"].items() if name != "reloaded"}}
    with hold_call(gateway, provider, "reloaded"):
        for revision in (without, entries):
            gateway.write_registry(revision)
            eventually(lambda tools=revision["tools"]: ("reloaded" in gateway.list_tools()) == ("reloaded" in tools))
        assert gateway.call("reloaded").reason == "busy"


def test_a_call_that_waits_for_a_slot_does_not_run_once_its_grant_is_withdrawn(gateway, provider, entries):
    withdrawn = entries | {
        "tools": entries["tools"] | {"reloaded": entries["tools"]["reloaded"] | {"agents": ["other"]}}
    }
    with gateway.dispatcher_with({"quotas": {"slot_wait_ms": 60_000}}), ExitStack() as waiting:
        eventually(lambda: gateway.call("hasty").reason != "gateway_unavailable")
        with hold_call(gateway, provider, "reloaded"):
            call = waiting.enter_context(sent(gateway.client().request("tools/call", {"name": "reloaded"})))
            assert gateway.call("hasty").ok, "a later call has passed, so that one is in the queue"
            gateway.write_registry(withdrawn)
            eventually(lambda: "reloaded" not in gateway.list_tools())
        assert result_of(call).reason == "catalogue_changed"
        assert len(provider.calls("/held")) == 1
    gateway.write_registry(entries)


@pytest.mark.parametrize(
    ("tool", "path", "script", "reason", "status"),
    [
        ("metered", "/", Reply(), "invalid_arguments", "not_executed"),
        ("dead", "/", Reply(), "provider_unavailable", "not_executed"),
        ("silent", "/silent", hang, "provider_timeout", "not_executed"),
        ("mcp", "/mcp", mcp_server(lambda request: Reply(status=429)), "provider_unavailable", "not_executed"),
        ("mcp", "/mcp", mcp_server(lambda request: Reply(status=500)), "provider_unavailable", "unknown"),
        ("mcp", "/mcp", mcp_server(lambda request: Reply.sse([])), "invalid_output", "unknown"),
        ("mcp", "/mcp", mcp_server(lambda request: {"content": "text"}), "invalid_output", "executed"),
        ("hasty", "/status", hang, "provider_timeout", "unknown"),
        ("rest", "/status", hang_up, "provider_unavailable", "unknown"),
        ("rest", "/status", Reply(status=303), "provider_unavailable", "unknown"),
        ("rest", "/status", Reply.text("x" * 200), "output_too_large", "executed"),
    ],
)
def test_a_refusal_and_its_audit_event_say_whether_the_tool_ran(gateway, provider, tool, path, script, reason, status):
    provider.on(path, script)
    gateway.restart_dispatcher({"quotas": {"redis_url_env": None}})
    client = gateway.on_behalf_of("status")
    result = eventually(lambda: (it := client.call(tool, {"extra": 1})).reason != "gateway_unavailable" and it)
    assert (result.reason, result["_meta"]["toolshed/execution_status"]) == (reason, status)
    assert gateway.event(event_id=result.event_id)["execution_status"] == status
    assert ("may have run" in result.text) <= (status == "unknown")
