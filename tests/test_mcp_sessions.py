"""A provider's era and session are found, kept and found again, and a call that may have run is never repeated."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import LEGACY, MODERN, Gateway, Reply, eventually, free_port, mcp_provider, mcp_tool, registry, servers
from harness.scripted import hang_up
from harness.scripted_mcp import mcp_server, response, text_result, tool_calls
from harness.stateful_mcp import DONE, Stateful

# A gateway remembers each provider, so every test takes one that it has not met.
NAMES = [f"provider{number}" for number in range(40)]
UNUSED = iter(NAMES)


@pytest.fixture(scope="module")
def port():
    """Where real servers come and go."""
    return free_port()


@pytest.fixture(scope="module")
def gateway(scripted, port):
    providers = {name: mcp_provider(f"{scripted.url}/{name}") for name in NAMES}
    providers["real"] = mcp_provider(f"http://127.0.0.1:{port}/mcp")
    providers |= {name: mcp_provider(f"{scripted.url}/shared", auth_env=name) for name in ("FIRST", "SECOND")}
    tools = {name: mcp_tool(name, remote_name="echo") for name in providers}
    env = {"FIRST": "the-first-credential", "SECOND": "the-second-credential"}
    with Gateway(registry(providers, tools), env=env) as gateway:
        yield gateway


@pytest.fixture
def name():
    return next(UNUSED)


def error(status, code, message, echoing_id=False):
    def script(request):
        id = request.json["id"] if echoing_id and request.body else None
        return Reply.json({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}, status)

    return script


def methods(provider, name):
    return [request.json.get("method") for request in provider.calls(f"/{name}") if request.body]


@pytest.mark.parametrize("revision", [MODERN, LEGACY, "2025-06-18", "2025-03-26"])
def test_a_providers_revision_is_probed_once_and_then_spoken(gateway, provider, name, revision):
    provider.on(f"/{name}", mcp_server(lambda request: DONE, revision))
    assert [gateway.call(name, era=era).text for era in (MODERN, LEGACY)] == ["done", "done"]
    handshake = [] if revision == MODERN else ["initialize", "notifications/initialized"]
    assert methods(provider, name) == ["server/discover", *handshake, "tools/call", "tools/call"]
    for call in tool_calls(provider.calls(f"/{name}")):
        assert call.headers["MCP-Protocol-Version"] == revision
        assert ("_meta" in call.json["params"]) == (call.headers["Mcp-Name"] == "echo") == (revision == MODERN)


@pytest.mark.parametrize("outage", [Reply(status=503), Reply(status=401), hang_up])
def test_an_outage_decides_nothing_about_the_era(gateway, provider, name, outage):
    provider.on(f"/{name}", outage)
    assert gateway.call(name).reason == "provider_unavailable"
    provider.on(f"/{name}", mcp_server(lambda request: DONE, MODERN))
    assert gateway.call(name).text == "done"
    assert "initialize" not in methods(provider, name)


def test_each_credential_has_its_own_session(gateway, provider):
    provider.on("/shared", server := Stateful())
    assert all(gateway.call(name).ok for name in ["FIRST", "SECOND"] * 2)
    pairs = {(call.headers["Authorization"], call.headers["Mcp-Session-Id"]) for call in server.ran}
    assert len(pairs) == len({session for _, session in pairs}) == 2


@pytest.mark.parametrize(
    "refuse",
    [
        lambda request: Reply(status=404),
        lambda request: Reply.text("Invalid session ID", 400),
        error(400, -32000, "Bad Request: No valid session ID provided"),
        error(400, -32000, "Bad Request: No valid session ID provided", echoing_id=True),
    ],
    ids=["404", "400-text", "400-json", "400-json-with-id"],
)
def test_an_expired_session_costs_one_handshake_however_many_calls_wait(gateway, provider, name, refuse):
    provider.on(f"/{name}", server := Stateful(refuse=refuse))
    assert gateway.call(name).ok
    server.sessions.clear()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: gateway.call(name)["content"][0]["text"], range(8)))
    assert (results, server.opened, len(server.ran)) == (["done"] * 8, 2, 9)


def test_a_session_that_ends_without_saying_so_costs_one_call(gateway, provider, name):
    provider.on(f"/{name}", server := Stateful(refuse=lambda request: Reply(status=400)))
    assert gateway.call(name).ok
    server.sessions.clear()
    assert [gateway.call(name).reason for _ in range(2)] == ["provider_unavailable", None]


def test_a_provider_that_forgets_every_session_is_tried_only_twice(gateway, provider, name):
    provider.on(f"/{name}", Stateful(lambda request: Reply(status=404)))
    assert gateway.call(name).reason == "provider_unavailable"
    assert methods(provider, name).count("tools/call") == 2


@pytest.mark.parametrize(
    "failure",
    [
        hang_up,
        lambda request: Reply(status=400),
        lambda request: Reply(status=500),
        lambda request: Reply(status=503),
        lambda request: Reply(status=404) if request.method == "GET" else Reply.sse([b"id: 1\ndata:\n\n"]),
        error(400, -32700, "Parse error"),
        error(400, -32602, "invalid session id", echoing_id=True),
        error(404, -32002, "No such ticket", echoing_id=True),
        error(200, -32000, "Session not found", echoing_id=True),
    ],
    ids=["hang-up", "400", "500", "503", "lost-stream", "catch-all", "tools-400", "tools-404", "tools-200"],
)
def test_a_call_that_may_have_run_is_not_sent_again_and_its_session_is_kept(gateway, provider, name, failure):
    provider.on(f"/{name}", server := Stateful(failure))
    assert not gateway.call(name).ok
    assert methods(provider, name).count("tools/call") == 1
    server.on_call = lambda request: DONE
    assert gateway.call(name).ok
    assert server.opened == 1


def test_a_modern_tools_own_400_is_not_sent_again(gateway, provider, name):
    provider.on(f"/{name}", mcp_server(error(400, -32602, "invalid session id", echoing_id=True), MODERN))
    assert "invalid session id" in gateway.call(name).text
    assert methods(provider, name).count("tools/call") == 1


def test_a_stream_that_closes_early_is_resumed_and_not_repeated(gateway, provider, name):
    def poll(request):
        streams = [[b"id: a\ndata:\n\n"], [], [b"id: b\ndata:\n\n"], [response(server.ran[0], DONE)]]
        return Reply.sse(streams[len(server.ran) - 1])

    provider.on(f"/{name}", server := Stateful(poll))
    assert gateway.call(name).text == "done"
    sent = [(request.method, request.headers["Last-Event-ID"]) for request in server.ran]
    assert sent == [("POST", None), ("GET", "a"), ("GET", "a"), ("GET", "b")]


def test_a_question_on_the_sessions_own_stream_is_answered_until_the_session_ends(gateway, provider, name):
    def ask(request):
        yield {"jsonrpc": "2.0", "id": "question", "method": "roots/list"}
        request.pause()

    def await_answer(request):
        answer = eventually(lambda: [sent.json for sent in provider.calls(f"/{name}") if b'"question"' in sent.body])
        return text_result(str(answer[0]["error"]["code"]))

    provider.on(f"/{name}", server := Stateful(await_answer))
    server.own_stream = lambda request: Reply.sse(ask(request))
    assert gateway.call(name).text == "-32601"
    (stream,) = [request for request in provider.calls(f"/{name}") if request.method == "GET"]
    server.sessions.clear()
    assert gateway.call(name).ok
    assert stream.disconnected.wait(20)


def test_a_call_whose_stream_is_lost_is_cancelled(gateway, provider, name):
    provider.on(f"/{name}", Stateful(lambda request: Reply.sse([])))
    assert gateway.call(name).reason == "invalid_output"
    eventually(lambda: "notifications/cancelled" in methods(provider, name))


@pytest.mark.parametrize(
    ("refuse", "outcomes"),
    [
        (error(400, -32022, "Unsupported protocol version", echoing_id=True), [True, True]),
        (error(400, -32602, "Missing io.modelcontextprotocol/protocolVersion", echoing_id=True), [True, True]),
        (error(400, -32602, "Invalid params", echoing_id=True), [False, True]),
    ],
    ids=["unsupported-version", "missing-meta", "no-cause-given"],
)
def test_a_provider_that_drops_the_legacy_era_is_followed(gateway, provider, name, refuse, outcomes):
    provider.on(f"/{name}", mcp_server(lambda request: DONE))
    assert gateway.call(name).ok
    modern = mcp_server(lambda request: DONE, MODERN)
    provider.on(f"/{name}", lambda request: (modern if request.headers["Mcp-Method"] else refuse)(request))
    assert [gateway.call(name).ok for _ in outcomes] == outcomes


def test_real_servers_of_different_eras_replace_one_another_and_no_call_fails(gateway, port):
    deployments = [
        servers.server_everything(port),
        servers.server_everything(port),
        servers.sdk_server("modern", port),
        servers.sdk_server("stateless", port),
        servers.sdk_server("stateful", port),
    ]
    for deployment in deployments:
        with deployment:
            result = gateway.call("real", {"message": "hello"})
            assert result.ok, result
            assert result["content"][0]["text"].endswith("hello")
