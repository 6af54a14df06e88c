"""Noisy neighbours of an Envoy worker. A well-behaved caller loses no call, and keeps its p99 within twice."""

import select
from collections import Counter

import pytest

from chaos.neighbour import compare_latency
from harness import Gateway, Reply, Scripted, registry, rest_provider, rest_tool, usage
from harness.abuse import (
    DescriptorLimitedGateway,
    build_body,
    build_request,
    connect_http2,
    count_closed,
    count_readable,
    open_connections,
    read_response,
)

NEIGHBOUR, VICTIM = "neighbour", "victim"
CONCURRENCY = 4
# Each is the tool that is called, and arguments that are costly in one step of the filter.
COSTLY_CALLS = {
    "schema": ("unique", lambda: {"ids": [*range(500_000), 0]}),
    "valid-schema": ("unique", lambda: {"ids": [[number] for number in range(400_000)]}),
    "pattern": ("patterned", lambda: {"names": ["a" * 40] * 200}),
    "rules": ("ruled", lambda: {"ids": [0] * 5000}),
    "parsing": ("no_such_tool", lambda: {"ids": [[[0]]] * 500_000}),
}


def build_registry(provider_url):
    def build_tool(**keys):
        return rest_tool("rest", "/small", "POST", **{"agents": [NEIGHBOUR], **keys})

    def build_schema(**properties):
        return {"type": "object", "properties": properties}

    rule = {"agents": [NEIGHBOUR], "deny": [{"field": "ids.*", "one_of": list(range(1, 200))}]}
    tools = {
        "small": build_tool(agents=[VICTIM]),
        "unique": build_tool(input_schema=build_schema(ids={"uniqueItems": True})),
        "patterned": build_tool(input_schema=build_schema(names={"items": {"not": {"pattern": r"^(a+)+\1b"}}})),
        "ruled": build_tool(agents=[], grants=[rule]),
        "large": rest_tool("rest", "/large", agents=[NEIGHBOUR], max_output_bytes=4 << 20),
    }
    # A list of 2 MB.
    padded = {"type": "object", "description": "word " * 2000}
    tools |= {f"listed_{number}": build_tool(input_schema=padded) for number in range(200)}
    return registry({"rest": rest_provider(provider_url)}, tools)


@pytest.fixture(scope="module")
def provider():
    with Scripted(Reply.json({})) as server:
        server.on("/large", Reply.text(" " * 2_000_000))
        usage.allow_many_files()
        yield server


@pytest.fixture(scope="module")
def gateway(provider):
    with Gateway(build_registry(provider.url)) as gateway:
        yield gateway


@pytest.fixture
def measure(request, provider, record_property):
    """Checks that a neighbour, which is a new caller in each test, leaves the victim unharmed."""

    def measure(gateway, abuse, *arguments, **options):
        victim, token = gateway.client(VICTIM), gateway.new_token("--user", request.node.name, agent=NEIGHBOUR)
        comparison = compare_latency(lambda: victim.call("small").ok, abuse, gateway.url, token, *arguments, **options)
        provider.requests.clear()
        record_property("latency", str(comparison))
        comparison.assert_unharmed()
        return comparison.abuse_results

    return measure


def send_costly_calls(phase, url, token, kind):
    """Keeps `CONCURRENCY` calls under way, and returns how many got each HTTP status."""
    tool, build_arguments = COSTLY_CALLS[kind]
    request = build_request(url, token, build_body("tools/call", {"name": tool, "arguments": build_arguments()}))
    statuses = Counter()
    with open_connections(url, CONCURRENCY) as connections:
        phase.report_started()
        for connection in connections:
            connection.sendall(request)
        for _ in phase.repeat(0.002):
            for connection in select.select(connections, [], [], 0)[0]:
                statuses[read_response(connection)[0]] += 1
                connection.sendall(request)
    return statuses


@pytest.mark.parametrize("kind", COSTLY_CALLS)
def test_costly_validation(gateway, measure, kind):
    # Phases are long, since the neighbour is served once in 8 seconds.
    statuses = sum(measure(gateway, send_costly_calls, kind, round_count=5, calls_per_phase=800), Counter())
    assert statuses[200] >= 3
    assert statuses.keys() <= {200, 429}


def stall_uploads(phase, url, token):
    """Returns how many of the uploads were refused."""
    with open_connections(url, 40, build_request(url, token, b" " * 4_000_000, missing_bytes=1)) as stalled:
        phase.report_started()
        phase.wait_until_over()
        return count_readable(stalled)


def test_stalled_uploads(gateway, measure):
    assert all(0 < refused_count < 40 for refused_count in measure(gateway, stall_uploads))


def leave_replies_unread(phase, url, token, body, count):
    with connect_http2(url, token) as requests:
        requests.send(body, count)
        # The replies have then been made, or are waiting, and the neighbour costs only memory.
        requests.wait_for_responses(min(count, 30) if b"tools/list" in body else count)
        phase.report_started()
        phase.wait_until_over()
        return requests.response_count


@pytest.mark.parametrize(
    ("body", "count"),
    [(build_body("tools/list"), 500), (build_body("tools/call", {"name": "large"}), 80)],
    ids=["lists", "results"],
)
def test_unread_replies(gateway, measure, body, count):
    assert all(measure(gateway, leave_replies_unread, body, count))


def hold_idle_connections(phase, url, _token):
    """Returns how many of the connections Envoy closed."""
    with open_connections(url, 1100) as connections:
        phase.report_started()
        phase.wait_until_over()
        return count_closed(connections)


def test_idle_connections(provider, measure):
    with DescriptorLimitedGateway(build_registry(provider.url)) as gateway:
        assert all(measure(gateway, hold_idle_connections))
