"""What release 0.1.0 (commit 4ceb3cf) stored in Redis and in `state_dir`. To capture it again:

TOOLSHED_BIN=OLD_BINARY PYTHONPATH=.:tests .tools/python/bin/python -m harness.released_state
"""

import json
import shutil
from pathlib import Path
from typing import Any

from redis import Redis

from harness import servers
from harness.admin import held
from harness.client import Json
from harness.enforced import WITHOUT_REDIS, connect_as, create_gateway, decide, store_credential, wait_until_serving
from harness.gateway import Gateway
from harness.registry import mcp_provider, mcp_tool, registry, rest_provider, rest_tool
from harness.scripted import Scripted

FIXTURE = Path(__file__).parents[1] / "fixtures/state-0.1.0.json"
# An approval is bound to its provider's endpoint, so the port is fixed.
PROVIDER_PORT = 10_943
# The stored expiry times must never pass.
CENTURY_SECONDS = 100 * 365 * 86_400
QUOTA_LIMIT = 3
# Development uses the key that it creates in `state_dir`.
ENVIRONMENTS: dict[str, Json] = {"production": {}, "development": {"environment": "development", "credentials": None}}
# A user's credential has one name in both environments, so each has its own user.
USERS = {"production": "first", "development": "second"}


def build_registry(wiki_url: str | None = None) -> Json:
    url, rate = f"http://127.0.0.1:{PROVIDER_PORT}", {"calls": QUOTA_LIMIT, "per_seconds": CENTURY_SECONDS}
    providers = {
        "rest": rest_provider(url, auth_env="ENFORCER", headers={"x-version": "2"}),
        "mcp": mcp_provider(f"{url}/mcp"),
        "wiki": rest_provider(wiki_url or url, auth_personal=True),
    }
    grants = [{"groups": ["sre"], "deny": [{"field": "case", "prefix": "/private/"}]}]
    tools = {
        "ping": rest_tool("rest", "/ping"),
        "restart": rest_tool("rest", "/restart", "POST", risk="destructive", grants=grants),
        "wipe": mcp_tool("mcp", risk="destructive"),
        "read": rest_tool("wiki", "/read"),
        **{f"metered_{name}": rest_tool("rest", "/metered", rate_limit=rate) for name in ENVIRONMENTS},
    }
    return registry(providers, tools)


def restore_state(stored: Json, redis_url: str, state_dir: Path) -> None:
    """Replaces the contents of Redis and of `state_dir`."""
    shutil.rmtree(state_dir, ignore_errors=True)
    for name, content in stored["files"].items():
        (state_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (state_dir / name).write_bytes(bytes.fromhex(content))
    with Redis.from_url(redis_url) as client:
        client.flushall()
        for name, key in stored["keys"].items():
            if key["type"] == "string":
                client.set(name, bytes.fromhex(key["value"]))
            elif key["type"] == "hash":
                client.hset(name, mapping=key["value"])
            else:
                client.zadd(name, key["value"])
            if key["ttl_ms"] > 0:
                client.pexpire(name, key["ttl_ms"])


def _dump_key(client: Any, name: bytes) -> Json:
    key_type = client.type(name).decode()
    if key_type == "string":
        value = client.get(name).hex()
    elif key_type == "hash":
        value = {field.decode(): text.decode() for field, text in client.hgetall(name).items()}
    else:
        value = {member.decode(): score for member, score in client.zrange(name, 0, -1, withscores=True)}
    return {"type": key_type, "ttl_ms": client.pttl(name), "value": value}


def _create_redis_state(gateway: Gateway, environment: str) -> Json:
    """Returns the ids of the requests for approval."""
    wait_until_serving(gateway)
    client = connect_as(gateway, USERS[environment])
    assert all(client.call(f"metered_{environment}").ok for _ in range(QUOTA_LIMIT - 1))
    assert store_credential(gateway, USERS[environment], "wiki", f"{environment}-in-redis") == 200
    ids = {case: held(client.call("restart", {"case": case, "n": 1.5})) for case in ("pending", "approve", "deny")}
    ids["approve_mcp"] = held(client.call("wipe"))
    assert {decide(gateway, ids["approve"]), decide(gateway, ids["approve_mcp"])} == {200}
    assert decide(gateway, ids["deny"], "deny") == 200
    return ids


def capture_state() -> Json:
    approval_ids = {}
    long_lived = {"approvals": {"ttl_seconds": CENTURY_SECONDS}}
    with (
        servers.Redis() as redis,
        Scripted(port=PROVIDER_PORT),
        create_gateway(build_registry(), redis.url, long_lived) as gateway,
    ):
        for environment, settings in ENVIRONMENTS.items():
            with gateway.dispatcher_with(settings):
                approval_ids[environment] = _create_redis_state(gateway, environment)
            with gateway.dispatcher_with(settings | WITHOUT_REDIS):
                assert store_credential(gateway, USERS[environment], "wiki", f"{environment}-in-state_dir") == 200
        state_dir = gateway.folder / "state"
        Gateway(registry({}, {}), {"state_dir": str(state_dir)}).token()
        paths = sorted(path for path in state_dir.rglob("*") if path.is_file() and not path.name.startswith("admin-"))
        files = {str(path.relative_to(state_dir)): path.read_bytes().hex() for path in paths}
        client: Any = Redis.from_url(redis.url)
        keys = {name.decode(): _dump_key(client, name) for name in sorted(client.keys())}
    return {"approval_ids": approval_ids, "files": files, "keys": keys}


if __name__ == "__main__":
    FIXTURE.write_text(json.dumps(capture_state(), indent=2) + "\n")
