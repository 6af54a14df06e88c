"""`make chaos`: a caller with no grant floods refusals, and neither another caller nor the audit disk pays."""

import time

from chaos.neighbour import NoisyPhase, compare_latency
from harness import Client, Gateway, registry, rest_provider, rest_tool
from harness.gateway import count_calls

FLOODER = "flooder"
BURST_SIZE = 100
# One event of its own each second, and six counted ones every five.
MAX_EVENTS_PER_SECOND = 2.2


def flood_refusals(phase: NoisyPhase, url: str, token: str) -> int:
    """Alternates a tool that is not granted with unknown ones that all differ. Returns how many it sent."""
    call_count = 0
    with Client(url, token) as client:
        phase.report_started()
        for _ in phase.repeat():
            call_count += 1
            name = "read" if call_count % 2 else f"unknown_{call_count}"
            assert client.rpc("tools/call", {"name": name, "arguments": {}}).json()["error"]["code"] == -32602
    return call_count


def test_a_flood_of_refusals_costs_no_call_and_little_disk(provider, record_property):
    with Gateway(registry({"rest": rest_provider(provider.url)}, {"read": rest_tool("rest", "/read")})) as gateway:
        start = time.monotonic()
        token = gateway.token(FLOODER)
        comparison = compare_latency(lambda: gateway.call("read").ok, flood_refusals, gateway.url, token)
        seconds = time.monotonic() - start
    refusal_count, events = sum(comparison.abuse_results), gateway.audit(agent=FLOODER)
    record_property("latency", comparison)
    record_property("audit", f"{refusal_count} refusals in {seconds:.0f} s made {len(events)} events")
    comparison.assert_unharmed()
    assert count_calls(events) == refusal_count
    assert len(events) <= BURST_SIZE + MAX_EVENTS_PER_SECOND * (seconds + 5)
    assert refusal_count > 5 * len(events), "the flood was too weak to show anything"
