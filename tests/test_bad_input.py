"""The worst that an agent or a provider can send, in both header modes.

Each test runs under a cap on the gateway's CPU time and memory, while another agent's calls go on.
"""

import copy
import gzip
import itertools
import json
import random
import resource
import select
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import h2.connection
import h2.events
import httpx
import pytest

from harness import (
    AGENT,
    LEGACY,
    Reply,
    Result,
    SplitGateway,
    eventually,
    free_port,
    mcp_provider,
    mcp_tool,
    registry,
    rest_provider,
    rest_tool,
    usage,
)
from harness.bootstrap import connection_manager, loopback, main_listener
from harness.client import messages
from harness.scripted_mcp import mcp_server

CPU_CAP_SECONDS = 2
MEMORY_CAP_MB = 600
LONGEST_ERROR_BYTES = 2500
WRITE_TIMEOUT_SECONDS = 3
# More than Envoy and the kernel hold for a client.
UNREAD_BYTES = 12 << 20
# Just under the limit on a request.
ROOM = (4 << 20) - 1000


def filled(element, room=ROOM):
    return f"[{','.join([element] * (room // (len(element) + 1)))}]"


def many_keys():
    return "{" + ",".join(f'"é{number:06}":0' for number in range(ROOM // 13)) + "}"


def nested(depth, heart):
    return "[" * depth + heart + "]" * depth


def scrambled_text():
    return json.dumps(random.Random(1).randbytes(ROOM).translate(b"ab" * 128).decode())


SELF = {"$ref": "#/properties/value"}
NAMES = [f"name_{number}" for number in range(300)]
# The schema of an argument, and a value that is as costly as can be under it. None is valid.
COSTLY = {
    "backtracking": ({"items": {"pattern": r"^(a+)+\1b"}}, lambda: filled(f'"{"a" * 40}"')),
    "large_automaton": ({"pattern": "a[ab]{500}c"}, scrambled_text),
    "unicode_patterns": (
        {"allOf": [{"pattern": rf"^\p{{L}}[\p{{L}}\p{{N}}]{{0,{100 + n}}}$"} for n in range(60)], "not": {}},
        lambda: '"a"',
    ),
    "key_patterns": ({"patternProperties": {"a[ab]{500}c": {}}}, lambda: f"{{{scrambled_text()}:0}}"),
    "unique_items": ({"uniqueItems": True}, lambda: str([*range(500_000), 0])),
    "nested_unique_items": (
        {"uniqueItems": True, "items": SELF, "type": "array"},
        lambda: "[[]," * 50 + str(list(range(500_000))) + "]" * 50,
    ),
    "optional_list": ({"anyOf": [{"items": {"type": "string"}}, {"type": "null"}]}, lambda: filled("0")),
    "recursive_any_of": (
        {"anyOf": [{"type": "array", "items": SELF, "minItems": n} for n in range(3)]},
        lambda: nested(55, filled("0")),
    ),
    "enum": ({"enum": [[name] for name in NAMES]}, lambda: filled("0")),
    "required": ({"anyOf": [{"required": [name]} for name in NAMES]}, many_keys),
    "case_check": ({"properties": dict.fromkeys(NAMES, True)}, lambda: many_keys()[:-1] + ',"NAME_1":0}'),
}
RULES = {
    "agents": [AGENT],
    "deny": [{"field": "value.*", "one_of": list(range(1, 200))}, {"field": "value.0", "equals": 0}],
}


@pytest.fixture(scope="module")
def hasty_port():
    """A second listener that waits only briefly for a body, so that no other test has to race that."""
    return free_port()


@pytest.fixture(scope="module")
def gateway(header_mode, scripted, hasty_port):
    def add_hasty_listener(bootstrap):
        hasty = copy.deepcopy(main_listener(bootstrap)) | {"name": "hasty", "address": loopback(hasty_port)}
        assert connection_manager(hasty)["request_timeout"] == "30s"
        connection_manager(hasty)["request_timeout"] = "1s"
        bootstrap["static_resources"]["listeners"].append(hasty)

    providers = {
        "rest": rest_provider(scripted.url),
        "mcp": mcp_provider(f"{scripted.url}/mcp"),
        "brief_rest": rest_provider(scripted.url, timeout_ms=500),
        "brief_mcp": mcp_provider(f"{scripted.url}/mcp", timeout_ms=500),
    }
    tools = {
        "bystander": rest_tool("rest", "/bystander", agents=["other"]),
        "anything": rest_tool("rest", "/tool", "POST"),
        "ruled": rest_tool("rest", "/tool", "POST", agents=[], grants=[RULES]),
        "large": rest_tool("rest", "/large", max_output_bytes=16 << 20),
        "rest": rest_tool("rest", "/tool"),
        "mcp": mcp_tool("mcp"),
        "brief_rest": rest_tool("brief_rest", "/tool"),
        "brief_mcp": mcp_tool("brief_mcp"),
    }
    for name, (schema, _) in COSTLY.items():
        tools[name] = rest_tool(
            "rest", "/tool", "POST", input_schema={"type": "object", "properties": {"value": schema}}
        )
    settings = header_mode | {
        "results": {"max_unread_bytes": UNREAD_BYTES + (256 << 10), "write_timeout_ms": WRITE_TIMEOUT_SECONDS * 1000}
    }
    with SplitGateway(registry(providers, tools), settings, patch=add_hasty_listener) as gateway:
        gateway.envoy.wait_for_port(hasty_port)
        eventually(lambda: status_of(gateway, call_text("nothing"), port=hasty_port) == 200)
        for process in (gateway.envoy, gateway.dispatcher):
            # Spares the machine if a test fails.
            resource.prlimit(process.child.pid, resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        yield gateway


@pytest.fixture(autouse=True)
def within_caps(gateway, provider, record_property):
    halves = gateway.envoy, gateway.dispatcher
    for half in halves:
        usage.reset_peak_memory(half)
    before = usage.cpu_seconds(*halves)
    with other_calls_going_on(gateway):
        yield
    spent, peak = usage.cpu_seconds(*halves) - before, max(map(usage.peak_memory_mb, halves))
    record_property("used", f"{spent:.2f} s of CPU, {peak:.0f} MB")
    assert spent < CPU_CAP_SECONDS
    assert peak < MEMORY_CAP_MB
    assert "Function: proxy_on" not in gateway.envoy.output, "the filter trapped"


@contextmanager
def other_calls_going_on(gateway):
    client, done = gateway.client("other"), threading.Event()

    def keep_calling():
        results = [client.call("bystander")]
        while not done.wait(0.1):
            results.append(client.call("bystander"))
        return [*results, client.call("bystander")]

    with ThreadPoolExecutor() as pool:
        results = pool.submit(keep_calling)
        try:
            yield
        finally:
            done.set()
    assert [result for result in results.result() if not result.ok] == []


def call_text(tool, value="0"):
    params = f'{{"name":"{tool}","arguments":{{"value":{value}}}}}'
    return f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'.encode()


def post(gateway, body, headers=None):
    """As a new caller, since one whose earlier requests were costly would have to wait."""
    response = gateway.connect(gateway.new_token("--user", uuid.uuid4().hex), era=LEGACY).post(body, headers)
    assert len(response.content) < LONGEST_ERROR_BYTES
    return response


@contextmanager
def begun(gateway, body, missing_bytes=0, extra_header=b"Accept: */*", query=b"", port=None):
    """A connection on which a request has been written byte for byte, and nothing read."""
    url = httpx.URL(gateway.url)
    head = [
        b"POST /mcp%b HTTP/1.1" % query,
        b"Host: " + url.netloc,
        b"Authorization: Bearer " + gateway.token().encode(),
        b"Content-Type: application/json",
        b"Content-Length: %d" % (len(body) + missing_bytes),
        extra_header,
    ]
    with socket.socket() as connection:
        connection.settimeout(30)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((url.host, port or url.port))
        unsent = memoryview(b"\r\n".join([*head, b"", body]))
        # Envoy stops reading after an early answer, and resets a client that writes on.
        while unsent and not select.select([connection], [connection], [], 30)[0]:
            unsent = unsent[connection.send(unsent) :]
        yield connection


@contextmanager
def unfinished(gateway, body, count, port=None):
    with ExitStack() as stack:
        yield [stack.enter_context(begun(gateway, body, missing_bytes=1, port=port)) for _ in range(count)]


def status_on(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status


def status_of(gateway, body, **options):
    with begun(gateway, body, **options) as connection:
        return status_on(connection)


class TestRequests:
    @pytest.mark.parametrize("tool", COSTLY)
    def test_a_costly_argument_is_refused(self, gateway, provider, tool):
        response = post(gateway, call_text(tool, COSTLY[tool][1]()))
        assert Result(response.json()["result"]).reason == "invalid_arguments"
        assert provider.calls("/tool") == []

    @pytest.mark.parametrize("value", [lambda: filled("0"), lambda: f"[0.{'1' * ROOM}]"], ids=["many", "long"])
    def test_rules_over_huge_arguments_are_not_skipped(self, gateway, provider, value):
        assert Result(post(gateway, call_text("ruled", value())).json()["result"]).reason == "policy_denied"
        assert provider.calls("/tool") == []

    def test_the_most_values_that_fit_are_served(self, gateway, provider):
        provider.on("/tool", Reply.json({}))
        assert Result(post(gateway, call_text("anything", filled(nested(50, "0")))).json()["result"]).ok

    @pytest.mark.parametrize(
        ("body", "status", "code"),
        [
            pytest.param(lambda: b"[" * ROOM, 400, -32600, id="deep"),
            pytest.param(lambda: call_text("anything", filled('{"a":0,"a":0}')), 400, -32600, id="repeated-keys"),
            pytest.param(lambda: b'{"%b":0,"%b":0}' % ((b"k" * 2_000_000,) * 2), 400, -32600, id="repeated-long-key"),
            pytest.param(lambda: call_text("anything", f'"{"x" * ROOM}') + b"\xff", 400, -32700, id="not-utf-8"),
            pytest.param(lambda: call_text("anything", r'"\ud800"'), 400, -32700, id="half-a-character"),
            pytest.param(lambda: call_text("n" * ROOM), 200, -32602, id="long-name"),
            pytest.param(
                lambda: b'{"jsonrpc":"2.0","id":1,"method":"%b"}' % (b"m" * ROOM), 200, -32601, id="long-method"
            ),
            pytest.param(
                lambda: b'{"jsonrpc":"2.0","id":"%b","method":"ping"}' % (b"i" * ROOM), 400, -32600, id="long-id"
            ),
            pytest.param(lambda: iter([]), 400, -32700, id="no-chunks"),
        ],
    )
    def test_a_malformed_body_gets_a_short_error(self, gateway, provider, body, status, code):
        response = post(gateway, body())
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
        assert provider.calls("/tool") == []

    def test_a_compressed_request_is_refused_unread(self, gateway):
        assert post(gateway, gzip.compress(call_text("anything")), {"Content-Encoding": "gzip"}).status_code == 415

    @pytest.mark.parametrize(
        ("header", "status"),
        [
            ("Accept", 200),
            ("Traceparent", 200),
            ("X-Request-Id", 200),
            ("X-Other", 200),
            ("Origin", 403),
            ("Content-Encoding", 415),
            ("MCP-Protocol-Version", 400),
        ],
    )
    def test_a_header_that_is_not_utf_8_is_ignored_only_if_it_decides_nothing(self, gateway, header, status):
        assert status_of(gateway, call_text("anything"), extra_header=header.encode() + b": \xff\xfe") == status

    def test_a_query_that_is_not_utf_8_does_not_lead_past_the_filter(self, gateway):
        assert status_of(gateway, b"not JSON", query=b"?\xff") == 400

    def test_a_request_with_trailers_is_refused(self, gateway, provider):
        url = httpx.URL(gateway.url)
        headers = {":method": "POST", ":scheme": "http", ":authority": url.netloc, ":path": url.path}
        headers |= {"authorization": f"Bearer {gateway.token()}", "content-type": "application/json"}
        http2 = h2.connection.H2Connection()
        http2.initiate_connection()
        http2.send_headers(1, list(headers.items()))
        http2.send_data(1, call_text("anything"))
        http2.send_headers(1, [("x-trailer", "1")], end_stream=True)
        with socket.create_connection((url.host, url.port), timeout=20) as connection:
            connection.sendall(http2.data_to_send())
            events = (event for data in iter(lambda: connection.recv(65536), b"") for event in http2.receive_data(data))
            response = next(event for event in events if isinstance(event, h2.events.ResponseReceived))
        assert dict(response.headers)[b":status"] == b"400"
        assert provider.calls("/tool") == []

    def test_slow_bodies_time_out(self, gateway, provider, hasty_port):
        with unfinished(gateway, call_text("anything"), 300, hasty_port) as slow:
            assert {status_on(connection) for connection in slow} == {408}
        assert provider.calls("/tool") == []

    def test_slow_large_bodies_share_a_bounded_room(self, gateway):
        body = call_text("nothing", f'"{"x" * ROOM}"')
        with unfinished(gateway, body, 40) as slow:
            refused = eventually(lambda: select.select(slow, [], [], 0)[0])
            assert {status_on(connection) for connection in refused} == {503}
            assert len(refused) < len(slow)
        eventually(lambda: status_of(gateway, body) == 200)

    def test_large_bodies_that_time_out_give_their_room_back(self, gateway, hasty_port):
        body = call_text("nothing", f'"{"x" * ROOM}"')
        with unfinished(gateway, body, 40, hasty_port) as slow:
            assert {status_on(connection) for connection in slow} - {503} == {408}
            eventually(lambda: status_of(gateway, body, port=hasty_port) == 200)

    def test_strangers_cannot_flood_the_log(self, gateway):
        strangers, before = [gateway.connect(), gateway.connect("not.a.token")], gateway.log.count("\n")
        assert {stranger.rpc("ping").status_code for stranger in strangers for _ in range(200)} == {401}
        assert gateway.log.count("\n") - before < 20


def dripping(request, piece):
    while True:
        yield piece
        request.pause(0.02)


def progress(request):
    token = request.json["params"]["_meta"]["progressToken"]
    for position in itertools.count(1):
        params = {"progressToken": token, "progress": position, "message": "x" * 400}
        yield {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}


JSON = {"Content-Type": "application/json"}
BAD_REPLIES = {
    "dripping": (lambda request: Reply(dripping(request, b" "), headers=JSON), "provider_timeout"),
    "dripping-comments": (lambda request: Reply.sse(dripping(request, b": wait\n\n")), "provider_timeout"),
    "endless-line": (lambda request: Reply.sse(itertools.repeat(b"data" * 10_000)), "output_too_large"),
    "bomb": (
        lambda request: Reply.json(BOMB, headers={"Content-Encoding": "gzip"}),
        "output_too_large",
    ),
    "deep": (lambda request: Reply.json(b"[" * 1_000_000), "invalid_output"),
    "not-utf-8": (lambda request: Reply.json(b'"\xff"'), "invalid_output"),
}
# A gibibyte of blanks.
BOMB = gzip.compress(b" " * (16 << 20)) * 64


class TestReplies:
    @pytest.mark.parametrize("tool", ["rest", "mcp"])
    @pytest.mark.parametrize("kind", BAD_REPLIES)
    def test_a_bad_reply_is_refused(self, gateway, provider, tool, kind):
        script, reason = BAD_REPLIES[kind]
        provider.on("/tool", script)
        provider.on("/mcp", mcp_server(script))
        assert gateway.call(f"brief_{tool}" if reason == "provider_timeout" else tool).reason == reason

    def test_a_flood_of_progress_ends_at_the_timeout(self, gateway, provider):
        provider.on("/mcp", mcp_server(lambda request: Reply.sse(progress(request))))

        def was_flooded():
            *notes, last = messages(gateway.rpc("tools/call", {"name": "brief_mcp", "_meta": {"progressToken": 1}}))
            assert Result(last["result"]).reason == "provider_timeout"
            return notes

        # On a busy machine, the time can run out before the flood begins.
        eventually(was_flooded)

    def test_a_client_that_never_reads_loses_its_result(self, gateway, provider):
        provider.on("/large", Reply.text(" " * UNREAD_BYTES))
        with begun(gateway, call_text("large")) as deaf:
            assert select.select([deaf], [], [], 30)[0]
            # Too large for the room that is left, yet quick, as it must be refused before the first is dropped.
            provider.on("/large", Reply.text(" " * (512 << 10)))
            assert gateway.call("large").reason == "busy"
            # Polling all the while would count against the cap.
            time.sleep(WRITE_TIMEOUT_SECONDS)
            eventually(lambda: gateway.call("large").ok)
