"""Approvals and personal credentials in a Redis that is shared, slow, restored or replaced."""

import base64
import secrets
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from redis import Redis

from harness import (
    AGENT,
    Reply,
    Scripted,
    eventually,
    mcp_provider,
    mcp_tool,
    registry,
    rest_provider,
    rest_tool,
    servers,
)
from harness.admin import ask, held
from harness.enforced import (
    WITHOUT_REDIS,
    connect_as,
    create_gateway,
    decide,
    get_sent_credential,
    list_pending_ids,
    request_admin,
    revoke_credential,
    store_credential,
    wait_until_serving,
)
from harness.scripted_mcp import mcp_server, text_result

STORES = {"redis": {}, "local": WITHOUT_REDIS}
AGENTS = [AGENT, "other"]

each_store = pytest.mark.parametrize("store", STORES)


def build_registry(url, personal_url=None, credential=None, **restart_keys):
    providers = {
        "rest": rest_provider(url),
        "guarded": rest_provider(url, **credential or {"auth_file": "token.txt"}),
        "strict": rest_provider(url, max_concurrency=1, shared_concurrency=True),
        "wiki": rest_provider(personal_url or url, auth_personal=True),
        "notes": mcp_provider(f"{personal_url or url}/mcp", auth_personal=True),
    }
    tools = {
        "ping": rest_tool("rest", "/ping", rate_limit={"calls": 1_000_000, "per_seconds": 3600}),
        "metered": rest_tool("rest", "/metered", agents=AGENTS, rate_limit={"calls": 1, "per_seconds": 3600}),
        "strict": rest_tool("strict", "/strict"),
        "restart": rest_tool("guarded", "/restart", "POST", risk="destructive", agents=AGENTS, **restart_keys),
        "read": rest_tool("wiki", "/read"),
        "read_notes": mcp_tool("notes"),
    }
    return registry(providers, tools)


@pytest.fixture(scope="module")
def replicas(scripted, redis):
    one, other = (create_gateway(build_registry(scripted.url), redis.url) for _ in range(2))
    for replica in (one, other):
        (replica.folder / "token.txt").write_text("file-value")
    with one, other:
        yield one, other


@pytest.fixture(autouse=True)
def _reset_replicas(replicas, provider, redis):
    with Redis.from_url(redis.url) as client:
        client.flushall()
    for replica in replicas:
        replica.write_registry(build_registry(provider.url))
        replica.restart_dispatcher()
    for replica in replicas:
        wait_until_serving(replica)


@contextmanager
def use_settings(gateway, changes):
    with gateway.dispatcher_with(changes):
        wait_until_serving(gateway)
        yield


def reload_registry(gateway, entries):
    """Waits for the filter too, which learns of the change by a new tool."""
    marker = f"marker_{secrets.token_hex(4)}"
    gateway.write_registry(entries | {"tools": entries["tools"] | {marker: rest_tool("rest", "/")}})
    client = connect_as(gateway)
    eventually(lambda: marker in client.list_tools())


def create_approval(gateway, arguments):
    approval_id = held(connect_as(gateway).call("restart", arguments))
    assert decide(gateway, approval_id) == 200
    return approval_id


def test_environments_do_not_share_approvals_or_credentials(replicas, provider):
    production, development = replicas
    with use_settings(development, {"environment": "development"}):
        ids = [held(connect_as(gateway).call("restart")) for gateway in replicas]
        assert [list_pending_ids(gateway) for gateway in replicas] == [[each] for each in ids]
        assert [decide(development, ids[0]), decide(production, ids[1], "deny")] == [404, 404]

        assert store_credential(production, "first", "wiki", "production-value") == 200
        assert get_sent_credential(development, "first", "read", provider.requests) is None
        assert revoke_credential(development, "first", "wiki") == 404
        assert store_credential(development, "first", "wiki", "development-value") == 200
        assert get_sent_credential(development, "first", "read", provider.requests) == "development-value"
        assert revoke_credential(development, "first", "wiki") == 200
        assert get_sent_credential(production, "first", "read", provider.requests) == "production-value"


def test_environments_do_not_share_quotas_or_slots(replicas, provider):
    production, development = replicas
    release = threading.Event()
    provider.on("/strict", lambda request: Reply.json({"released": release.wait(60)}))
    with use_settings(development, {"environment": "development"}), ThreadPoolExecutor() as pool:
        reasons = [connect_as(gateway).call("metered").reason for gateway in replicas * 2]
        assert reasons == [None, None, "rate_limited", "rate_limited"]
        calls = [pool.submit(connect_as(gateway).call, "strict") for gateway in (production, development)]
        eventually(lambda: len(provider.calls("/strict")) == 2 or any(call.done() for call in calls))
        release.set()
        assert [call.result().reason for call in calls] == [None, None]


def test_production_does_not_inherit_the_counters_of_development(replicas, redis):
    production, development = replicas
    for gateway in replicas:
        gateway.dispatcher.kill()
    with Redis.from_url(redis.url) as client:
        client.flushall()
        with use_settings(development, {"environment": "development"}):
            assert connect_as(development, agent="other").call("metered").ok
            assert client.get("{toolshed}:quota:call:metered:other") == b"1"
            production.start_dispatcher()
            wait_until_serving(production)
            assert connect_as(production, agent="other").call("metered").ok
            assert client.get("{toolshed}:development:quota:call:metered:other") == b"1"


@contextmanager
def pause_writes(redis):
    with Redis.from_url(redis.url) as client:
        client.client_pause(900, all=False)
    yield


def test_changes_during_a_pause_of_writes_take_effect_and_are_recorded(replicas, provider, redis):
    gateway, other = replicas
    for verb, outcome, reason in [("approve", "approved", None), ("deny", "denied", "approval_denied")]:
        approval_id = held(connect_as(gateway).call("restart", {"case": verb}))
        with pause_writes(redis):
            assert decide(gateway, approval_id, verb) == 200
        assert len(gateway.audit(approval_id=approval_id, outcome=outcome)) == 1
        wait_until_serving(other)
        assert connect_as(other).call("restart", {"case": verb}).reason == reason

    event_count = len(gateway.audit(provider="wiki"))
    with pause_writes(redis):
        assert store_credential(gateway, "first", "wiki", "stored-in-a-pause") == 200
    assert get_sent_credential(other, "first", "read", provider.requests) == "stored-in-a-pause"
    with pause_writes(redis):
        assert revoke_credential(gateway, "first", "wiki") == 200
    assert get_sent_credential(other, "first", "read", provider.requests) is None
    outcomes = [event["outcome"] for event in gateway.audit(provider="wiki")[event_count:]]
    assert outcomes == ["credential_set", "credential_revoked"]


def test_changes_that_fail_during_a_long_freeze_never_take_effect(replicas, provider, redis):
    gateway, _ = replicas
    approval_id = held(connect_as(gateway).call("restart"))
    assert store_credential(gateway, "first", "wiki", "kept") == 200
    redis.process.child.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor() as pool:
            attempts = [
                pool.submit(decide, gateway, approval_id),
                pool.submit(revoke_credential, gateway, "first", "wiki"),
                pool.submit(store_credential, gateway, "second", "wiki", "never-stored"),
            ]
        assert [attempt.result() for attempt in attempts] == [503] * 3
    finally:
        redis.process.child.send_signal(signal.SIGCONT)
    wait_until_serving(gateway)
    assert held(connect_as(gateway).call("restart")) == approval_id
    values = [get_sent_credential(gateway, user, "read", provider.requests) for user in ("first", "second")]
    assert values == ["kept", None]
    assert decide(gateway, approval_id) == 200


def test_of_concurrent_decisions_one_is_recorded(replicas):
    approval_id = held(connect_as(replicas[0]).call("restart"))
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(decide, replicas * 4, [approval_id] * 8, ["approve", "deny"] * 4)
    assert sorted(statuses) == [200] + [409] * 7
    assert sum(len(replica.audit(approval_id=approval_id, approver="lead")) for replica in replicas) == 1


@each_store
def test_a_change_that_cannot_be_recorded_changes_nothing(replicas, provider, store):
    gateway, _ = replicas
    with use_settings(gateway, STORES[store]):
        assert store_credential(gateway, "first", "wiki", "kept") == 200
        with gateway.dispatcher_with({"audit": {"path": "/dev/full"}}):
            for method in ("PUT", "DELETE"):
                refused = request_admin(gateway, "first", method, "credentials/wiki", {"value": "unrecorded"})
                assert (refused.status_code, "audit log" in refused.text) == (503, True)
        wait_until_serving(gateway)
        assert get_sent_credential(gateway, "first", "read", provider.requests) == "kept"


@contextmanager
def restore_snapshot(redis):
    with Redis.from_url(redis.url) as client:
        client.save()
    yield
    redis.process.kill()
    redis.start()


@contextmanager
def fail_over_to_a_stale_replica(redis):
    """The primary becomes a copy of a replica that stopped following it, and is then promoted again."""
    with servers.Redis() as standby, Redis.from_url(redis.url) as primary, Redis.from_url(standby.url) as follower:

        def copy_data(source, source_port, destination):
            source.config_set("repl-diskless-sync-delay", 0)
            destination.replicaof("127.0.0.1", source_port)
            eventually(lambda: destination.info("replication")["master_link_status"] == "up")
            destination.replicaof("NO", "ONE")

        copy_data(primary, redis.port, follower)
        yield
        copy_data(follower, standby.port, primary)
        primary.client_kill_filter(_type="normal", skipme=True)


@pytest.mark.parametrize("roll_back", [restore_snapshot, fail_over_to_a_stale_replica])
@pytest.mark.parametrize("restarts_gateways", [False, True])
def test_a_rollback_revives_no_approval_or_credential(replicas, provider, redis, roll_back, restarts_gateways):
    one, other = replicas
    approval_id = create_approval(one, {})
    for user in ("first", "second", "lead"):
        assert store_credential(one, user, "wiki", f"{user}-value") == 200
    with roll_back(redis):
        assert connect_as(one).call("restart").ok
        assert revoke_credential(one, "first", "wiki") == 200
        assert store_credential(one, "second", "wiki", "replacement") == 200
        if restarts_gateways:
            one.dispatcher.kill()
            other.dispatcher.kill()
    for replica in replicas:
        if restarts_gateways:
            replica.start_dispatcher()
        wait_until_serving(replica)

    for replica in (other, one):
        assert held(connect_as(replica).call("restart")) != approval_id
        values = [get_sent_credential(replica, user, "read", provider.requests) for user in ("first", "second", "lead")]
        assert values == [None, None, "lead-value"]
    assert len(provider.calls("/restart")) == 1
    assert store_credential(other, "first", "wiki", "stored-again") == 200
    assert get_sent_credential(one, "first", "read", provider.requests) == "stored-again"


def test_a_used_approval_stays_used_when_no_replica_remembers_it(replicas, provider, redis):
    one, other = replicas
    approval_id, pending_id = create_approval(one, {}), held(connect_as(one).call("restart", {"case": "pending"}))
    other.dispatcher.kill()
    with restore_snapshot(redis):
        assert connect_as(one).call("restart").ok
        one.dispatcher.kill()
    other.start_dispatcher()
    wait_until_serving(other)
    assert decide(other, pending_id) == 200
    assert connect_as(other).call("restart", {"case": "pending"}).ok
    assert held(connect_as(other).call("restart")) != approval_id


def test_approvals_work_for_a_redis_user_who_may_not_run_info(replicas, redis):
    with Redis.from_url(redis.url) as client:
        client.execute_command("ACL SETUSER default -info")
        try:
            approval_id = create_approval(replicas[0], {})
            assert connect_as(replicas[1]).call("restart").ok
            assert held(connect_as(replicas[0]).call("restart")) != approval_id
        finally:
            client.execute_command("ACL SETUSER default +info")


@each_store
def test_an_approval_survives_new_grants_and_a_rotation_but_no_other_credential(replicas, provider, store):
    gateway, _ = replicas
    oauth = {"grant": "client_credentials", "token_url": provider.url, "client_id": "a", "client_secret_env": "KEY"}
    other_credentials = [
        {"auth_file": "token.txt", "auth_header": "x-api-key"},
        {"auth_env": "FIRST"},
        {"auth_env": "SECOND"},
        {"auth_oauth": oauth},
        {"auth_oauth": oauth | {"client_id": "b"}},
        {"auth_personal": True},
    ]
    with use_settings(gateway, STORES[store]):
        client = connect_as(gateway)
        approval_id = held(client.call("restart"))
        (gateway.folder / "token.txt").write_text(f"rotated-in-{store}")
        reload_registry(gateway, build_registry(provider.url, grants=[{"groups": ["sre"]}]))
        assert decide(gateway, approval_id) == 200
        assert client.call("restart").ok

        for credential in other_credentials:
            approval_id = create_approval(gateway, {})
            reload_registry(gateway, build_registry(provider.url, credential=credential))
            assert held(client.call("restart")) != approval_id
        assert len(provider.calls("/restart")) == 1


@each_store
def test_one_agents_users_leave_room_for_other_users_and_agents(replicas, store):
    gateway, _ = replicas
    with use_settings(gateway, STORES[store] | {"approvals": {"max_pending": 60}}):

        def count_held_calls(user, attempt_count, agent=AGENT):
            client = connect_as(gateway, user, agent)
            reasons = [client.call("restart", {"n": n}).reason for n in range(attempt_count)]
            assert set(reasons) <= {"approval_required", "approval_unavailable"}
            return reasons.count("approval_required")

        assert [count_held_calls(user, 21) for user in ("a", "b", "c", "d")] == [20, 10, 1, 1]
        assert sum(count_held_calls(f"user-{number}", 1) for number in range(30)) == 16
        assert count_held_calls("e", 5, agent="other") == 5


@each_store
def test_a_personal_credential_goes_only_to_its_origin(replicas, provider, store):
    gateway, _ = replicas
    tools = {"wiki": "read", "notes": "read_notes"}
    with use_settings(gateway, STORES[store]), Scripted() as moved:
        for server in (provider, moved):
            for path in ("/mcp", "/v2/mcp"):
                server.on(path, mcp_server(lambda call: text_result("done")))
        assert {store_credential(gateway, "first", name, "old-origin") for name in tools} == {200}
        reload_registry(gateway, build_registry(provider.url, personal_url=f"{provider.url}/v2"))
        for tool in tools.values():
            assert get_sent_credential(gateway, "first", tool, provider.requests) == "old-origin"
        reload_registry(gateway, build_registry(provider.url, personal_url=moved.url))
        for name, tool in tools.items():
            assert get_sent_credential(gateway, "first", tool, moved.requests) is None
            assert store_credential(gateway, "first", name, "new-origin") == 200
            assert get_sent_credential(gateway, "first", tool, moved.requests) == "new-origin"
        assert {request.headers["Authorization"] for request in moved.requests} == {"Bearer new-origin"}


@each_store
def test_a_key_rotation_reencrypts_credentials_that_are_not_used(replicas, provider, store):
    gateway, _ = replicas
    gateway.env["NEW_KEY"] = base64.b64encode(secrets.token_bytes(32)).decode()
    with gateway.dispatcher_with(STORES[store]):
        assert {store_credential(gateway, user, "wiki", f"{user}-value") for user in ("first", "second")} == {200}
        gateway.restart_dispatcher({"credentials": {"key_env": "NEW_KEY", "previous_key_env": "KEY"}})
        gateway.dispatcher.wait_for_line("re-encrypted every personal credential")
        gateway.restart_dispatcher({"credentials": {"previous_key_env": None}})
        wait_until_serving(gateway)
        for user in ("first", "second"):
            assert get_sent_credential(gateway, user, "read", provider.requests) == f"{user}-value"


def test_in_production_the_operator_can_deny_but_not_approve(replicas):
    gateway, _ = replicas
    with use_settings(gateway, {"admin": None}):
        approval_id = held(connect_as(gateway).call("restart"))
        refused = gateway.cli("approvals", "approve", approval_id)
        assert (refused.returncode, "[admin.approvers]" in refused.stderr) == (1, True)
        code = gateway.cli_output("console").strip().split("#code=")[1]
        session = ask(gateway, code, "POST", "/api/sessions").json()["token"]
        assert ask(gateway, session, "POST", f"/api/approvals/{approval_id}/approve").status_code == 403
        gateway.cli_output("approvals", "deny", approval_id)
        assert connect_as(gateway).call("restart").reason == "approval_denied"
        assert "no call can be approved" in gateway.log
