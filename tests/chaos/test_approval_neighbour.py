"""A neighbour that floods pending approvals, as one caller or as many users of one agent."""

import itertools

import pytest

from chaos.neighbour import compare_latency
from harness import AGENT, Client, registry, rest_provider, rest_tool
from harness.admin import admin_url, held
from harness.enforced import ENV, WITHOUT_REDIS, build_headers, connect_as, create_gateway, list_pending_ids

MAX_PENDING = 1000
FLOODING_AGENT = "flooder"


def flood(phase, url, agent, user_count):
    """Returns the number of calls that were refused because too many were pending."""
    refused_count = 0
    with Client(url) as client:

        def request_approval(number):
            client.http.headers.update(build_headers(f"user-{number % user_count}", agent))
            return client.call("restart", {"number": number, "padding": "x" * 1000}).reason

        numbers = itertools.count()
        # The measurement starts when the neighbour holds all that it can get.
        assert any(request_approval(next(numbers)) == "approval_unavailable" for _ in range(MAX_PENDING + 1))
        phase.report_started()
        for _ in phase.repeat():
            refused_count += request_approval(next(numbers)) == "approval_unavailable"
    return refused_count


@pytest.mark.parametrize("settings", [{}, WITHOUT_REDIS], ids=["redis", "memory"])
@pytest.mark.parametrize(("agent", "user_count"), [(AGENT, 1), (FLOODING_AGENT, 5000)], ids=["caller", "many-users"])
def test_a_flood_of_pending_approvals(scripted, redis, record_property, settings, agent, user_count):
    restart = rest_tool("rest", "/restart", "POST", risk="destructive", agents=[AGENT, FLOODING_AGENT])
    tools = registry({"rest": rest_provider(scripted.url)}, {"restart": restart})
    own_keys = {"quotas": {"key_prefix": agent, **settings.get("quotas", {})}}
    with create_gateway(tools, redis.url, own_keys) as gateway, Client(admin_url(gateway), ENV["LEAD"]) as approver:
        victim = connect_as(gateway, "victim")

        def run_approved_call():
            result = victim.call("restart")
            if result.reason != "approval_required":
                return False
            decision = approver.http.post(f"{approver.url}/api/approvals/{held(result)}/approve")
            return decision.is_success and victim.call("restart").ok

        comparison = compare_latency(run_approved_call, flood, gateway.url, agent, user_count, calls_per_phase=150)
        record_property("latency", comparison)
        comparison.assert_unharmed()
        assert all(comparison.abuse_results)
        assert len(list_pending_ids(gateway)) == (20 if user_count == 1 else MAX_PENDING * 4 // 5)
