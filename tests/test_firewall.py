"""The firewall: every mode against every kind of failure, on arguments and on results."""

import json
from contextlib import closing, contextmanager, nullcontext
from threading import Event

import pytest

from harness import (
    Gateway,
    Reply,
    Scripted,
    eventually,
    mcp_provider,
    mcp_tool,
    registry,
    rest_provider,
    rest_tool,
)
from harness.client import messages
from harness.pki import Authority
from harness.scripted import hang, hang_up, raw
from harness.scripted_mcp import mcp_server, response, rpc_error, text_result

TOKEN = "firewall-token-8d2f41"
FORBIDDEN = "forbidden-fruit"
ALLOW = Reply.json({"decision": "allow"})
BLOCK = Reply.json({"decision": "block", "because": FORBIDDEN})
ALLOW_BYTES = b'{"decision":"allow"}'


def stall(request):
    def body():
        yield ALLOW_BYTES
        request.pause()

    return Reply(body())


# What the firewall does, and the verdict that is recorded.
FAILURES = {
    "block": (BLOCK, "blocked"),
    "unknown decision": (Reply.json({"decision": "review"}), "blocked"),
    "decision of another type": (Reply.json({"decision": True}), "blocked"),
    "no decision": (Reply.json({}), "unavailable"),
    "two decisions": (Reply.json(b'{"decision":"block","decision":"allow"}'), "unavailable"),
    "not JSON": (Reply.text("allow"), "unavailable"),
    "not UTF-8": (Reply.json(b'{"decision":"allow","note":"\xff"}'), "unavailable"),
    "empty": (Reply(), "unavailable"),
    "allow with 202": (Reply.json(ALLOW_BYTES, 202), "unavailable"),
    "allow with 500": (Reply.json(ALLOW_BYTES, 500), "unavailable"),
    "token refused": (Reply(status=401), "unavailable"),
    "redirect": (Reply(status=307, headers={"Location": "/allow"}), "unavailable"),
    "not HTTP": (raw(ALLOW_BYTES), "unavailable"),
    "cut short": (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n" + ALLOW_BYTES), "unavailable"),
    "hangs up": (hang_up, "unavailable"),
    "never answers": (hang, "unavailable"),
    "never finishes": (stall, "unavailable"),
    "down": (None, "unavailable"),
}


class Firewall:
    """A scripted firewall that can go away and come back on its port."""

    def __init__(self):
        self.server = Scripted(ALLOW).__enter__()
        self.url = f"{self.server.url}/inspect"

    def close(self):
        self.server.stop()

    def restart(self, tls=None):
        self.close()
        self.server = Scripted(ALLOW, tls, self.server.port).__enter__()

    def answer(self, direction, script):
        def inspect(request):
            chosen = script if request.json["direction"] == direction else ALLOW
            return chosen if isinstance(chosen, Reply) else chosen(request)

        self.server.on("/inspect", inspect)

    @contextmanager
    def down(self, direction, provider):
        """Goes away before the arguments are inspected, or once the provider has been called."""

        def stop_then_reply(request):
            self.server.stop()
            return Reply.json({"found": FORBIDDEN})

        if direction == "ingress":
            self.server.stop()
        else:
            provider.on("/tool", stop_then_reply)
        try:
            yield
        finally:
            self.restart()

    @property
    def seen(self):
        return [request.json for request in self.server.requests]


@pytest.fixture(scope="module")
def tools(scripted):
    providers = {"rest": rest_provider(scripted.url), "mcp": mcp_provider(f"{scripted.url}/mcp")}
    twice = {"calls": 2, "per_seconds": 3600}
    tools = {
        "tool": rest_tool("rest", "/tool", "POST", risk="write"),
        "mcp": mcp_tool("mcp"),
        **{name: rest_tool("rest", "/tool", "POST", rate_limit=twice) for name in ("ingress", "egress", "scarce")},
    }
    return registry(providers, tools)


@pytest.fixture(scope="module")
def service():
    with closing(Firewall()) as firewall:
        yield firewall


@pytest.fixture
def firewall(service):
    service.server.reset()
    return service


@pytest.fixture(scope="module")
def gateways(tools, service):
    """Starts each mode's gateway on first use."""
    started = {}

    def gateway(mode, hold_headers=True):
        if (mode, hold_headers) not in started:
            firewall = {"mode": mode, "url": service.url, "timeout_ms": 1000, "token_env": "FIREWALL_TOKEN"}
            settings = {"firewall": firewall, "route": {"hold_headers": hold_headers}}
            started[mode, hold_headers] = Gateway(tools, settings, {"FIREWALL_TOKEN": TOKEN}).__enter__()
        return started[mode, hold_headers]

    yield gateway
    for each in started.values():
        each.stop()


@pytest.fixture
def enforcing(gateways):
    return gateways("enforce")


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("direction", ["ingress", "egress"])
@pytest.mark.parametrize(
    ("mode", "hold_headers"), [("disabled", True), ("audit", True), ("enforce", True), ("enforce", False)]
)
def test_every_mode_against_every_failure(gateways, firewall, provider, mode, hold_headers, direction, failure):
    gateway, (script, verdict) = gateways(mode, hold_headers), FAILURES[failure]
    provider.on("/tool", Reply.json({"found": FORBIDDEN}))
    firewall.answer(direction, script or ALLOW)
    asked = firewall.server.requests
    with nullcontext() if script else firewall.down(direction, provider):
        result = gateway.call("tool")

    event = gateway.event(event_id=result.event_id)
    assert event.get(f"firewall_{direction}") == (None if mode == "disabled" else verdict)
    assert len(provider.requests) == (0 if (mode, direction) == ("enforce", "ingress") else 1)
    if mode == "enforce":
        assert result.reason == event["outcome"] == f"inspection_{verdict}"
        assert not result.ok
        assert FORBIDDEN not in json.dumps(result)
    else:
        assert result.structured == {"found": FORBIDDEN}
    if mode == "disabled":
        assert asked == []


def test_the_default_contract_with_its_token_and_a_scrubbed_result(enforcing, firewall, provider):
    provider.on("/tool", Reply.json({"password": "hunter2-hunter2", "state": "up"}))
    result = enforcing.call("tool", {"q": "é"})
    ingress, egress = firewall.seen
    call = {"version": 1, "event_id": result.event_id, "agent": "agent", "tool": "tool", "risk": "write"}
    assert ingress == {**call, "direction": "ingress", "content": {"q": "é"}}
    assert egress == {**call, "direction": "egress", "content": result}
    assert result.structured == {"password": "[REDACTED:toolshed]", "state": "up"}
    assert {request.headers["Authorization"] for request in firewall.server.requests} == {f"Bearer {TOKEN}"}
    assert "Authorization" not in provider.requests[0].headers
    assert TOKEN not in enforcing.log + json.dumps(enforcing.audit())


def test_a_missing_token_stops_the_start(tools, service):
    done = Gateway(tools, {"firewall": {"url": service.url, "token_env": "UNSET_FIREWALL_TOKEN"}}).cli("up")
    assert done.returncode == 2
    assert "UNSET_FIREWALL_TOKEN" in done.stderr


@pytest.mark.parametrize(
    ("tool", "script"),
    [
        ("tool", Reply.text(FORBIDDEN, 500)),
        ("mcp", mcp_server(lambda request: text_result(FORBIDDEN) | {"isError": True})),
        ("mcp", mcp_server(lambda request: rpc_error(request, -32000, FORBIDDEN))),
    ],
    ids=["http", "tool", "json-rpc"],
)
def test_a_providers_errors_are_inspected_too(enforcing, firewall, provider, tool, script):
    provider.on(f"/{tool}", script)
    firewall.answer("egress", BLOCK)
    result = enforcing.call(tool)
    assert result.reason == "inspection_blocked"
    assert FORBIDDEN in json.dumps(firewall.seen[-1])
    assert FORBIDDEN not in json.dumps(result) + enforcing.log + json.dumps(enforcing.audit())


@pytest.mark.parametrize("mode", ["audit", "enforce"])
def test_a_blocked_result_does_not_leak_through_progress(gateways, firewall, provider, era, mode):
    def stream(request):
        token = request.json["params"]["_meta"]["progressToken"]
        progress = {"progressToken": token, "progress": 1, "message": FORBIDDEN, "_meta": {"note": FORBIDDEN}}
        yield {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": FORBIDDEN}}
        yield {"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}
        relayed.wait(20)
        yield response(request, text_result(FORBIDDEN))

    relayed = Event()
    provider.on("/mcp", mcp_server(lambda request: Reply.sse(stream(request))))
    firewall.answer("egress", BLOCK)
    with gateways(mode).client(era=era).stream("tools/call", {"name": "mcp", "_meta": {"progressToken": 7}}) as reply:
        received = messages(reply)
        progress = next(received)
        relayed.set()
        (last,) = received
    assert progress["params"]["progress"] == 1
    assert [FORBIDDEN in json.dumps(message) for message in (progress, last)] == [mode == "audit"] * 2


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_a_blocked_call_spends_quota(enforcing, firewall, direction):
    firewall.answer(direction, BLOCK)
    assert [enforcing.call(direction).reason for _ in range(3)] == ["inspection_blocked"] * 2 + ["rate_limited"]


@pytest.mark.parametrize("hold_headers", [True, False])
def test_an_exhausted_agent_costs_the_firewall_nothing(gateways, firewall, hold_headers):
    gateway = gateways("enforce", hold_headers)
    assert [gateway.call("scarce").reason for _ in range(3)] == [None, None, "rate_limited"]
    firewall.server.reset()
    assert {gateway.call("scarce").reason for _ in range(20)} == {"rate_limited"}
    assert firewall.seen == []
    assert len(gateway.audit(tool="scarce", outcome="rate_limited")) == 21


def test_the_log_says_why_a_reply_holds_no_verdict(enforcing, firewall):
    firewall.answer("ingress", Reply.json({"verdict": FORBIDDEN}))
    assert enforcing.call("tool").reason == "inspection_unavailable"
    eventually(lambda: "no decision from the firewall at /inspect: the reply has no `decision`" in enforcing.log)
    assert FORBIDDEN not in enforcing.log


def test_a_dead_firewall_does_not_flood_the_log(gateways, firewall, provider):
    gateway = gateways("audit")
    before = gateway.log.count("\n")
    with firewall.down("ingress", provider):
        assert all(gateway.call("tool").ok for _ in range(50))
    assert gateway.log.count("\n") - before < 5


class TestOverHttps:
    """This gateway is patient, and only audits, so that the result is inspected whatever became of the arguments."""

    @pytest.fixture(scope="class")
    @classmethod
    def service(cls):
        with closing(Firewall()) as firewall:
            yield firewall

    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, tools, ca, service):
        identity = ca.issue("gateway")
        tls = {"ca_file": ca.certificate, "cert_file": identity.certificate, "key_file": identity.key}
        url = service.url.replace("http://127.0.0.1", "https://localhost")
        with Gateway(tools, {"firewall": {"mode": "audit", "url": url, "tls": tls, "timeout_ms": 30_000}}) as gateway:
            yield gateway

    @pytest.fixture
    def firewall(self, service, ca):
        service.restart(ca.server_context(clients=ca))
        return service

    def test_both_halves_verify_the_firewall_and_show_it_a_certificate(self, gateway, firewall, ca, provider):
        assert verdicts(gateway, gateway.call("tool")) == ("allowed", "allowed")
        for impostor in (Authority().server_context(), ca.server_context("elsewhere.test")):
            firewall.restart(impostor)
            assert verdicts(gateway, gateway.call("tool")) == ("unavailable", "unavailable")
            assert firewall.seen == []

    def test_large_contents_pass_a_firewall_that_echoes_them(self, gateway, firewall, provider):
        firewall.server.on("/inspect", lambda request: Reply.json({"decision": "allow", "echo": request.json}))
        provider.on("/tool", Reply.text("word " * 200_000))
        result = gateway.call("tool", {"text": "word " * 600_000})
        assert (len(result.text), verdicts(gateway, result)) == (1_000_000, ("allowed", "allowed"))
        assert len(firewall.seen[0]["content"]["text"]) == 3_000_000


def verdicts(gateway, result):
    event = gateway.event(event_id=result.event_id)
    return event["firewall_ingress"], event["firewall_egress"]
