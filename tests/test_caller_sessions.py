"""Each caller has its own upstream session, which follows it across replicas, restarts and new tokens."""

import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from harness import MODERN, Reply, SplitGateway, eventually, mcp_provider, mcp_tool, registry
from harness.scripted_mcp import mcp_server
from harness.stateful_mcp import DONE, Stateful, echo_session

CALLERS = [("agent", "first"), ("agent", "second"), ("other", "first"), ("other", None)]
PLAIN = ["isolated", "replicated", "racing", "restarted", "lost", "stalled", "stateless", "modern", "outage", "pinging"]


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("credential") / "token"
    path.write_text("the-first-token")
    return path


@pytest.fixture(scope="module")
def replicas(scripted, redis, token_file):
    options = {name: {} for name in PLAIN} | {
        "shared": {"sessions": "shared"},
        "rotating": {"auth_file": str(token_file)},
        "expiring": {"session_idle_seconds": 1},
        "slow": {"session_idle_seconds": 1},
        "bounded": {"max_sessions": 2},
    }
    providers = {name: mcp_provider(f"{scripted.url}/{name}", **keys) for name, keys in options.items()}
    entries = registry(providers, {name: mcp_tool(name, agents=["agent", "other"]) for name in providers})
    settings, env = {"quotas": {"redis_url_env": "REDIS_URL"}}, {"REDIS_URL": redis.url}
    with SplitGateway(entries, settings, env) as first, SplitGateway(entries, settings, env) as second:
        yield first, second


def connect(gateway, agent="agent", user="first"):
    return gateway.on_behalf_of(user, agent) if user else gateway.client(agent)


def get_session(client, tool):
    """The session that a call ran in, which must be reported as an ordinary result."""
    result = client.call(tool)
    assert result.ok, result
    assert "toolshed/session_reset" not in result["_meta"]
    return result.text


def wait_until_served(client, tool):
    """The first result from a restarted dispatcher."""
    return eventually(lambda: (result := client.call(tool)).reason != "gateway_unavailable" and result)


def serve(provider, name, on_call=echo_session):
    provider.on(f"/{name}", server := Stateful(on_call))
    return server


@pytest.mark.parametrize(("tool", "session_count"), [("isolated", len(CALLERS)), ("shared", 1)])
def test_callers_share_a_session_only_if_the_provider_opts_out(replicas, provider, tool, session_count):
    serve(provider, tool)
    clients = [connect(replicas[0], *caller) for caller in CALLERS]
    sessions = [get_session(client, tool) for client in clients]
    assert len(set(sessions)) == session_count
    assert [get_session(client, tool) for client in clients] == sessions


def test_a_session_follows_its_caller_to_another_replica_and_a_new_token(replicas, provider):
    server = serve(provider, "replicated")
    first, second = ([get_session(connect(each, *caller), "replicated") for caller in CALLERS] for each in replicas)
    assert first == second
    assert server.opened == len(CALLERS)


def test_first_calls_that_race_on_two_replicas_end_in_one_session(replicas, provider):
    server = serve(provider, "racing")
    server.on_initialize = lambda request: request.pause(0.3)
    clients = [connect(replica) for replica in replicas] * 4
    with ThreadPoolExecutor(len(clients)) as pool:
        sessions = set(pool.map(lambda client: get_session(client, "racing"), clients))
    assert len(sessions) == 1
    eventually(lambda: server.sessions == sessions)


@pytest.mark.parametrize("redis_url_env", ["REDIS_URL", None], ids=["redis", "state_dir"])
def test_a_session_survives_a_killed_gateway(replicas, provider, redis_url_env):
    server, gateway = serve(provider, "restarted"), replicas[0]
    with gateway.dispatcher_with({"quotas": {"redis_url_env": redis_url_env}}):
        client = connect(gateway)
        session = wait_until_served(client, "restarted").text
        gateway.restart_dispatcher()
        assert wait_until_served(client, "restarted").text == session
    assert (server.opened, server.sessions) == (1, {session})
    wait_until_served(client, "modern")


def test_a_restarted_gateway_answers_pings_before_any_call(replicas, provider):
    def send_ping(request):
        yield {"jsonrpc": "2.0", "id": "heartbeat", "method": "ping"}
        request.pause()

    server, client = serve(provider, "pinging"), connect(replicas[0])
    get_session(client, "pinging")
    server.own_stream = lambda request: Reply.sse(send_ping(request))
    replicas[0].restart_dispatcher()
    eventually(lambda: any(b'"heartbeat"' in request.body for request in provider.calls("/pinging")))
    wait_until_served(client, "modern")


def test_a_new_provider_token_keeps_the_session(replicas, provider, token_file):
    server, client = serve(provider, "rotating"), connect(replicas[0])
    session = get_session(client, "rotating")
    provider.on(
        "/rotating", lambda sent: server(sent) if "second" in sent.headers["Authorization"] else Reply(b"", 401)
    )
    assert [client.call("rotating").reason for _ in range(2)] == ["provider_unavailable"] * 2
    token_file.write_text("the-second-token")
    eventually(lambda: client.call("rotating").ok)
    assert get_session(client, "rotating") == session
    assert server.sessions == {session}


def test_a_lost_session_is_reported_once_and_only_to_its_caller(replicas, provider):
    server = serve(provider, "lost")
    clients, bystander = [connect(replica) for replica in replicas], connect(replicas[0], user="second")
    (lost,), kept = {get_session(client, "lost") for client in clients}, get_session(bystander, "lost")
    server.sessions.remove(lost)

    result = clients[0].call("lost")
    session, notice = (block["text"] for block in result["content"])
    assert result.ok
    assert result["_meta"]["toolshed/session_reset"] is True
    assert "new session" in notice
    assert [get_session(client, "lost") for client in clients] == [session, session]
    assert get_session(bystander, "lost") == kept


def test_an_idle_session_is_deleted_upstream_and_its_caller_is_told(replicas, provider):
    server = serve(provider, "expiring")
    get_session(connect(replicas[0]), "expiring")
    eventually(lambda: not server.sessions)
    assert connect(replicas[1]).call("expiring")["_meta"]["toolshed/session_reset"] is True


def test_a_session_with_a_call_in_flight_is_not_idle(replicas, provider):
    def run_slowly(request):
        request.pause(6)
        return DONE if request.headers["Mcp-Session-Id"] in server.sessions else Reply(status=500)

    server = serve(provider, "slow", run_slowly)
    assert connect(replicas[0]).call("slow").text == "done"


def test_the_least_recently_used_session_is_deleted_past_the_bound(replicas, provider):
    server = serve(provider, "bounded")
    clients = [connect(replicas[index % 2], user=f"user{index}") for index in range(3)]
    sessions = [get_session(client, "bounded") for client in clients]

    def use_all_but_the_second():
        assert [get_session(client, "bounded") for client in clients[::2]] == sessions[::2]
        return len(server.sessions) == 2

    eventually(use_all_but_the_second)
    assert server.sessions == set(sessions[::2])


def test_a_stalled_handshake_delays_no_other_caller(replicas, provider):
    server, stalled, release = serve(provider, "stalled"), Event(), Event()
    server.on_initialize = lambda request: stalled.is_set() or (stalled.set(), release.wait(60))
    first, second = connect(replicas[0]), connect(replicas[0], user="second")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(get_session, first, "stalled")
        try:
            assert stalled.wait(30)
            served = get_session(second, "stalled")
            assert not waiting.done()
        finally:
            release.set()
        assert waiting.result() != served


@pytest.mark.parametrize(("tool", "handshake_length"), [("stateless", 3), ("modern", 1)])
def test_a_stateless_provider_gets_one_handshake_for_all_callers(replicas, provider, tool, handshake_length):
    provider.on(f"/{tool}", mcp_server(lambda request: DONE, *[MODERN] * (tool == "modern")))
    assert all(connect(replicas[1], *caller).call(tool).ok for caller in CALLERS)
    assert len(provider.calls(f"/{tool}")) == handshake_length + len(CALLERS)


def test_calls_go_on_while_redis_is_frozen(replicas, provider, redis):
    serve(provider, "outage")
    known, new = connect(replicas[0]), connect(replicas[0], user="second")
    session = get_session(known, "outage")
    redis.process.child.send_signal(signal.SIGSTOP)
    try:
        assert get_session(known, "outage") == session
        result = new.call("outage")
    finally:
        redis.process.child.send_signal(signal.SIGCONT)
    assert result.ok
    assert result["_meta"]["toolshed/session_reset"] is True
    elsewhere = connect(replicas[1], user="second")
    eventually(lambda: elsewhere.call("outage")["content"][0] == result["content"][0])
