"""`make soak`: memory over a million calls, cost at ten times the size, 5,000 calls in flight, and 10,000 sessions."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

import pytest

from bench.contenders import BENCH_BINARY, QUOTA
from bench.measure import HEADERS, load
from harness import (
    AGENT,
    Process,
    Reply,
    SplitGateway,
    eventually,
    mcp_provider,
    mcp_tool,
    registry,
    rest_provider,
    rest_tool,
    usage,
)
from harness.unread import result_of, sent

SERVED = "untrusted_tool_output"
FLAT_WITHIN_MB = 5
# Ten times the size may cost this much more than ten times as much, as caches hold less of it.
TOLERANCE = 1.5
# Allocators take memory from the system in steps.
MEMORY_STEP_MB = 2
ROWS = {
    "type": "object",
    "properties": {"rows": {"items": {"properties": {"id": {"type": "integer"}, "owner": {"pattern": "^[a-z]+ "}}}}},
}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    lists = tmp_path_factory.mktemp("lists")
    (lists / "none.json").write_text("[]")
    with Process([BENCH_BINARY, "provider", lists]) as process:
        yield process.ready()


def request(method, params, expect):
    return {"members": json.dumps({"method": method, "params": params})[1:-1], "expect": expect, "min_bytes": 0}


def call(tool, arguments=None, expect=SERVED, **meta):
    return request("tools/call", {"name": tool, "arguments": arguments or {}, "_meta": meta}, expect)


def run(gateway, requests, seconds, connections, agent=AGENT):
    """The load's report, which counts the answers that were right and wrong."""
    port, headers = int(gateway.settings["listen"].split(":")[1]), {"authorization": f"Bearer {gateway.token(agent)}"}
    plan = {"port": port, "path": "/mcp", "headers": HEADERS | headers, "requests": requests}
    with load(plan | {"seconds": seconds, "connections": connections}) as process:
        return json.loads(process.communicate()[0])


def halves(gateway):
    return {"Envoy": gateway.envoy, "dispatcher": gateway.dispatcher}


@pytest.mark.timeout(1800)
def test_memory_is_flat_over_a_million_mixed_calls(echo, redis, record_property):
    providers = {
        "rest": rest_provider(echo),
        "json": mcp_provider(f"{echo}/mcp/none"),
        "sse": mcp_provider(f"{echo}/sse/none"),
    }
    only_docs = {"agents": [AGENT], "allow": [{"field": "project", "equals": "docs"}]}
    tools = {
        "read": rest_tool("rest", "/rest", "POST", input_schema=ROWS),
        "write": mcp_tool("json", risk="write", rate_limit=QUOTA, agents=[], grants=[only_docs]),
        "stream": mcp_tool("sse"),
        "scarce": mcp_tool("json", rate_limit={"calls": 1, "per_seconds": 1}),
    }
    mix = [
        call("read", rows(2000)),
        call("read", {"password": "correct horse battery"}, "REDACTED"),
        call("read", {"rows": [{"id": "one"}]}, "invalid_arguments"),
        call("write", {"project": "docs"}),
        call("write", {"project": "payroll"}, "policy_denied"),
        call("stream", progressToken=1),
        call("scarce", expect="toolshed/event_id"),
        call("unknown", expect="-32602"),
        call("search_tools", {"query": "write"}, "write"),
    ]
    settings = {"firewall": {"url": f"{echo}/inspect"}, "quotas": {"redis_url_env": "REDIS_URL"}}
    with SplitGateway(registry(providers, tools), settings, {"REDIS_URL": redis.url}) as gateway:
        calls, wrong, samples = 0, 0, []
        while calls + wrong < 1_000_000:
            report = run(gateway, mix, seconds=3, connections=32)
            calls, wrong = calls + report["right"], wrong + report["wrong"]
            samples.append({name: usage.memory_mb(process) for name, process in halves(gateway).items()})
    fifth = len(samples) // 5
    for name in samples[0]:
        early, late = (median(each[name] for each in part) for part in (samples[1 : fifth + 1], samples[-fifth:]))
        record_property(name, f"{early:.1f} MB in the first fifth of {calls} calls, {late:.1f} MB in the last")
        assert late - early < FLAT_WITHIN_MB
    assert wrong == 0, gateway.dispatcher.output


def rows(size):
    return {"rows": [{"id": number, "owner": "team blue"} for number in range(size // 36)]}


def with_arguments(size):
    """The firewall's path takes any body, and answers in a few bytes."""
    return {"tool": rest_tool("rest", "/inspect", "POST", input_schema=ROWS)}, [call("tool", rows(size))]


def with_results(size):
    tool = rest_tool("rest", "/rest", "POST", output_schema=ROWS, max_output_bytes=16 << 20)
    return {"tool": tool}, [call("tool", rows(size))]


def with_tools(count, agents=1):
    names = [AGENT, *(f"agent-{number}" for number in range(1, agents))]
    tools = {
        f"tool_{number}": rest_tool("rest", "/rest", "POST", description=f"Reads table {number}.", input_schema=ROWS)
        | {"agents": names}
        for number in range(count)
    }
    search = call("search_tools", {"query": "read a table"}, "tool_")
    return tools, [call("tool_1"), search, request("tools/list", {}, "tool_1")]


def cost(echo, tools, requests):
    """The CPU time of starting and of a request, and each half's peak memory."""
    # The unused parts of huge pages would hide all that the smaller size takes.
    small_pages = {"MIMALLOC_ALLOW_THP": "0"}
    with SplitGateway(registry({"rest": rest_provider(echo)}, tools), env=small_pages) as gateway:
        processes = halves(gateway)
        start = usage.cpu_seconds(gateway.dispatcher)
        # Compiling the filter takes more than Envoy keeps.
        usage.reset_peak_memory(gateway.envoy)
        run(gateway, requests, seconds=1, connections=1)
        before = usage.cpu_seconds(*processes.values())
        report = run(gateway, requests, seconds=4, connections=1)
        assert report["wrong"] == 0
        each = (usage.cpu_seconds(*processes.values()) - before) / report["right"]
        memory = {f"{name} MB": usage.peak_memory_mb(process) for name, process in processes.items()}
        return {"load ms": start * 1000, "request ms": each * 1000} | memory


@pytest.fixture(scope="module")
def least(echo):
    return cost(echo, *with_tools(2))


@pytest.mark.parametrize(
    ("work", "size"),
    [
        (with_arguments, 300_000),
        (with_results, 300_000),
        (with_tools, 1000),
        (lambda agents: with_tools(200, agents), 100),
    ],
    ids=["arguments", "results", "tools", "agents"],
)
def test_cost_grows_at_most_in_proportion(echo, least, work, size, record_property):
    small, large = cost(echo, *work(size)), cost(echo, *work(10 * size))
    record_property(f"{size} to {10 * size}", ", ".join(f"{key} {small[key]:.2f} to {large[key]:.2f}" for key in small))
    for key in ("load ms", "request ms"):
        assert large[key] <= 10 * TOLERANCE * small[key], key
    for key in ("Envoy MB", "dispatcher MB"):
        assert large[key] - least[key] <= 10 * TOLERANCE * max(small[key] - least[key], MEMORY_STEP_MB), key


def test_5000_slow_calls_can_be_in_flight(header_mode, echo, provider, record_property):
    usage.allow_many_files()
    release = threading.Event()
    provider.on("/slow", lambda request: release.wait(200) and Reply.json({}))
    tools = registry({"rest": rest_provider(provider.url, timeout_ms=200_000)}, {"slow": rest_tool("rest", "/slow")})
    settings = header_mode | {"firewall": {"url": f"{echo}/inspect", "timeout_ms": 30_000}}
    with SplitGateway(tools, settings) as gateway, ExitStack() as stack:
        stack.callback(release.set)
        slow, connections = gateway.client().request("tools/call", {"name": "slow"}), []
        while len(connections) < 5000:
            # In batches that the provider's listen queue can take.
            connections.extend(stack.enter_context(sent(slow)) for _ in range(500))
            eventually(lambda: len(provider.requests) == len(connections), 60)
        for name, process in halves(gateway).items():
            record_property(name, f"{usage.memory_mb(process):.0f} MB")
        assert "slow" in gateway.list_tools()
        release.set()
        assert sum(result_of(connection).ok for connection in connections) == 5000


@pytest.mark.parametrize("quotas", [{}, {"redis_url_env": "REDIS_URL"}], ids=["state_dir", "redis"])
def test_10000_callers_of_a_stateful_provider_add_at_most_50_mb(quotas, echo, redis, record_property):
    tools = registry({"stateful": mcp_provider(f"{echo}/session/none")}, {"tool": mcp_tool("stateful")})
    identity = {"mode": "trusted_headers", "secret_env": "ENFORCER", "user_header": "x-user"}
    env = {"REDIS_URL": redis.url, "ENFORCER": "the-enforcers-own-secret"}
    with SplitGateway(tools, {"identity": identity, "quotas": quotas}, env) as gateway:
        client = gateway.connect(headers={"x-toolshed-enforcer-secret": env["ENFORCER"], "x-toolshed-agent": AGENT})

        def call_as(number):
            meta = client.rpc("tools/call", {"name": "tool"}, {"x-user": f"user{number}"}).json()["result"]["_meta"]
            return "toolshed/trust" in meta and "toolshed/session_reset" not in meta

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(call_as, [0] * 500))
            before = usage.memory_mb(gateway.dispatcher)
            assert all(pool.map(call_as, [*range(10_000)] * 2))
        added = usage.peak_memory_mb(gateway.dispatcher) - before
        if not quotas:
            assert len(list(gateway.folder.glob("state/sessions/*/*"))) == 10_000
    record_property("dispatcher", f"{added:.1f} MB more at the peak")
    assert added <= 50
