"""`make chaos`: a noisy neighbour against the circuit breaker, a shared budget, slots and sessions."""

import asyncio
import threading
from collections import Counter

import httpx
import pytest
from neighbour import compare_latency

from harness import Client, Reply, SplitGateway, mcp_provider, mcp_tool, registry, rest_provider, rest_tool
from harness.scripted import hang
from harness.stateful_mcp import Stateful

AGENTS = ["agent", "abuser"]
# About 200 calls a second. At full speed the neighbour's own client would take one of two cores.
INTERVAL_SECONDS = 0.005
# The well-behaved caller makes 4,500 calls in a comparison, and the neighbour more than 500.
BUDGET = {"calls": 5000, "per_seconds": 3600}


@pytest.fixture(scope="module")
def gateway(scripted, redis):
    providers = {
        "fragile": rest_provider(scripted.url),
        "metered": rest_provider(scripted.url, budget=BUDGET),
        "narrow": rest_provider(scripted.url, max_concurrency=4),
        "shared": rest_provider(scripted.url, max_concurrency=4, shared_concurrency=True),
    }
    tools = {name: rest_tool(name, "/items/{id}", agents=AGENTS) for name in providers}
    providers["stateful"] = mcp_provider(f"{scripted.url}/mcp", timeout_ms=1000)
    tools["stateful"] = mcp_tool("stateful", agents=AGENTS)
    settings = {"quotas": {"redis_url_env": "REDIS_URL"}}
    with SplitGateway(registry(providers, tools), settings, {"REDIS_URL": redis.url}) as gateway:
        yield gateway


def repeat_call(phase, url, token, tool, arguments):
    with Client(url, token) as client:
        phase.report_started()
        return Counter(client.call(tool, arguments).reason for _ in phase.repeat(INTERVAL_SECONDS))


def keep_calls_in_flight(phase, url, token, tool, arguments):
    """Keeps 40 calls going. They start at intervals, as those of independent tasks would."""
    with Client(url, token) as client:
        request = client.request("tools/call", {"name": tool, "arguments": arguments})
    reasons = Counter()

    async def keep_calling(delay_seconds):
        async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as http:
            await asyncio.sleep(delay_seconds)
            while not phase.wait_until_over(0):
                reasons[(await http.send(request)).json()["result"]["_meta"].get("toolshed/reason")] += 1

    async def run():
        calls = asyncio.gather(*(keep_calling(index / 160) for index in range(40)))
        await asyncio.sleep(0.5)
        phase.report_started()
        await calls

    asyncio.run(run())
    return reasons


def check_neighbour(gateway, record_property, abuse, tool, arguments, expected_reason):
    victim, token = gateway.client(), gateway.token("abuser")
    comparison = compare_latency(lambda: victim.call(tool, {"id": "ok"}).ok, abuse, gateway.url, token, tool, arguments)
    reasons = sum(comparison.abuse_results, Counter())
    record_property("latency", f"{comparison}; the neighbour got {dict(reasons)}")
    comparison.assert_unharmed()
    assert all(phase[expected_reason] for phase in comparison.abuse_results)
    return reasons


def test_a_neighbour_whose_arguments_get_503(gateway, provider, record_property):
    provider.on("/items/bad", Reply(status=503))
    check_neighbour(gateway, record_property, repeat_call, "fragile", {"id": "bad"}, "provider_unavailable")


def test_a_neighbour_that_sends_invalid_calls_to_a_shared_budget(gateway, provider, record_property):
    reasons = check_neighbour(gateway, record_property, repeat_call, "metered", {"id": 1}, "invalid_arguments")
    assert reasons.total() + len(provider.calls("/items/ok")) > BUDGET["calls"]


@pytest.mark.parametrize("tool", ["narrow", "shared"])
def test_a_neighbour_that_keeps_40_calls_going_against_4_slots(gateway, provider, record_property, tool):
    provider.on("/items/slow", lambda request: (request.pause(0.4), Reply.json({}))[1])
    check_neighbour(gateway, record_property, keep_calls_in_flight, tool, {"id": "slow"}, "busy")


def test_a_neighbour_whose_handshakes_stall(gateway, provider, record_property):
    provider.on("/mcp", server := Stateful())
    first_handshake = threading.Lock()
    server.on_initialize = lambda request: first_handshake.acquire(blocking=False) or hang(request)
    check_neighbour(gateway, record_property, keep_calls_in_flight, "stateful", {}, "provider_timeout")
