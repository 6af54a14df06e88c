"""What release 0.1.0 stored in Redis and in `state_dir` still opens, in both environments."""

import json
from contextlib import suppress

import jwt
import pytest
from redis import Redis

from harness import Gateway, Scripted, eventually, registry
from harness.admin import held
from harness.enforced import (
    WITHOUT_REDIS,
    connect_as,
    create_gateway,
    decide,
    get_sent_credential,
    list_pending_ids,
    revoke_credential,
    store_credential,
    wait_until_serving,
)
from harness.released_state import ENVIRONMENTS, FIXTURE, PROVIDER_PORT, USERS, build_registry, restore_state
from harness.scripted_mcp import mcp_server, text_result

STORED = json.loads(FIXTURE.read_text())
STORES = {"redis": {}, "state_dir": WITHOUT_REDIS}

each_environment = pytest.mark.parametrize("environment", ENVIRONMENTS)
each_store = pytest.mark.parametrize("store", STORES)


@pytest.fixture(scope="module")
def scripted():
    def bind_port():
        # Another run of this module may hold the port.
        with suppress(OSError):
            return Scripted(port=PROVIDER_PORT)
        return None

    with eventually(bind_port, 200) as server:
        yield server


@pytest.fixture(scope="module")
def gateway(scripted, redis):
    with create_gateway(build_registry(), redis.url) as gateway:
        yield gateway


@pytest.fixture
def start(gateway, redis):
    """Restores the stored state. Returns a function that starts the dispatcher on it."""
    base_settings = gateway.settings
    gateway.dispatcher.kill()
    gateway.write_registry(build_registry())
    restore_state(STORED, redis.url, gateway.folder / "state")

    def start_dispatcher(environment, store="redis", **settings):
        gateway.settings = base_settings
        gateway.restart_dispatcher(ENVIRONMENTS[environment] | STORES[store] | settings)
        wait_until_serving(gateway)

    yield start_dispatcher
    gateway.settings = base_settings


@each_environment
def test_approvals_are_listed_decided_and_used_once(gateway, provider, start, environment):
    provider.on("/mcp", mcp_server(lambda call: text_result("done")))
    start(environment)
    ids, client = STORED["approval_ids"][environment], connect_as(gateway, USERS[environment])
    [foreign_ids] = [ids for name, ids in STORED["approval_ids"].items() if name != environment]
    assert list_pending_ids(gateway) == [ids["pending"]]
    assert decide(gateway, foreign_ids["pending"]) == 404
    assert held(client.call("restart", {"case": "pending", "n": 1.5})) == ids["pending"]
    assert client.call("restart", {"case": "deny", "n": 1.5}).reason == "approval_denied"
    assert decide(gateway, ids["pending"]) == 200
    assert list_pending_ids(gateway) == []
    for case in ("pending", "approve"):
        assert client.call("restart", {"case": case, "n": 1.5}).ok
        assert held(client.call("restart", {"case": case, "n": 1.5})) != ids[case]
    assert client.call("wipe").ok
    assert len(provider.calls("/restart")) == 2


def test_an_approval_is_void_once_its_provider_has_another_credential(gateway, provider, start):
    start("production")
    changed = build_registry()
    changed["providers"]["rest"]["auth_env"] = "LEAD"
    gateway.write_registry(changed)
    gateway.dispatcher.wait_for_line("reloaded the registry")
    held(connect_as(gateway, USERS["production"]).call("restart", {"case": "approve", "n": 1.5}))
    assert provider.calls("/restart") == []


def test_a_used_approval_stays_used_when_its_record_is_restored(gateway, provider, start, redis, tmp_path):
    start("production")
    client, arguments = connect_as(gateway, USERS["production"]), {"case": "approve", "n": 1.5}
    assert client.call("restart", arguments).ok
    restore_state(STORED, redis.url, tmp_path)
    start("production")
    held(client.call("restart", arguments))


@each_environment
def test_a_quota_counter_continues(gateway, start, environment):
    start(environment)
    client = connect_as(gateway, USERS[environment])
    assert [client.call(f"metered_{environment}").reason for _ in range(2)] == [None, "rate_limited"]


def test_production_keeps_its_counters_when_development_is_upgraded_first(start, redis):
    start("development")
    start("production")
    with Redis.from_url(redis.url) as stored:
        assert stored.get("{toolshed}:quota:call:metered_production:agent") == b"2"


@each_store
@each_environment
def test_a_credential_opens_for_its_origin_until_revoked(gateway, provider, start, environment, store):
    user = USERS[environment]
    start(environment, store)
    with Scripted() as moved:
        gateway.write_registry(build_registry(moved.url))
        start(environment, store)
        assert get_sent_credential(gateway, user, "read", moved.requests) is None
        assert moved.requests == []
    gateway.write_registry(build_registry())
    start(environment, store)
    assert get_sent_credential(gateway, user, "read", provider.requests) == f"{environment}-in-{store}"
    assert [revoke_credential(gateway, user, "wiki") for _ in range(2)] == [200, 404]
    start(environment, store)
    assert get_sent_credential(gateway, user, "read", provider.requests) is None


@each_store
def test_with_one_key_a_credential_opens_in_both_environments_independently(gateway, provider, start, store):
    user, expected = USERS["production"], f"production-in-{store}"
    start("development", store, credentials={"key_env": "KEY"})
    assert get_sent_credential(gateway, user, "read", provider.requests) == expected
    assert store_credential(gateway, user, "wiki", "development-only") == 200
    assert revoke_credential(gateway, user, "wiki") == 200
    start("development", store, credentials={"key_env": "KEY"})
    assert get_sent_credential(gateway, user, "read", provider.requests) is None
    start("production", store)
    assert get_sent_credential(gateway, user, "read", provider.requests) == expected


@each_store
@each_environment
def test_a_credential_survives_a_key_rotation_without_being_used(gateway, provider, start, environment, store):
    gateway.env["NEW_KEY"] = "B" * 42 + "A="
    previous = {"previous_key_env": "KEY"} if environment == "production" else {}
    start(environment, store, credentials={"key_env": "NEW_KEY", **previous})
    gateway.dispatcher.wait_for_line("re-encrypted every personal credential")
    (gateway.folder / "state/credentials.key").unlink()
    start(environment, store, credentials={"key_env": "NEW_KEY"})
    assert get_sent_credential(gateway, USERS[environment], "read", provider.requests) == f"{environment}-in-{store}"


def test_the_local_signing_key_is_kept(redis, tmp_path):
    restore_state(STORED, redis.url, tmp_path)
    [key] = json.loads(bytes.fromhex(STORED["files"]["jwks.json"]))["keys"]
    token = Gateway(registry({}, {}), {"state_dir": str(tmp_path)}).token()
    assert jwt.decode(token, jwt.PyJWK(key), audience="toolshed")["client_id"] == "agent"
