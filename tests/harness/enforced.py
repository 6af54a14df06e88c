"""A gateway behind an enforcer, where headers name any caller and the environment can be switched."""

from collections.abc import Mapping

import httpx

from harness.admin import admin_url
from harness.client import Client, Json
from harness.gateway import Gateway, SplitGateway, merged
from harness.registry import AGENT
from harness.scripted import Request
from scripts.process import eventually

# Named approvers. Each can also store their own personal credentials.
PEOPLE = ("lead", "first", "second")
SETTINGS: Json = {
    "environment": "production",
    "identity": {"mode": "trusted_headers", "secret_env": "ENFORCER", "user_header": "x-user"},
    "firewall": {"mode": "disabled"},
    "quotas": {"redis_url_env": "REDIS_URL"},
    "credentials": {"key_env": "KEY"},
    "admin": {"approvers": {name: {"token_env": name.upper()} for name in PEOPLE}},
}
WITHOUT_REDIS: Json = {"quotas": {"redis_url_env": None, "single_replica": True}}
ENV = {"ENFORCER": "e" * 32, "KEY": "A" * 43 + "=", **{name.upper(): name * 8 for name in PEOPLE}}


def create_gateway(registry: Json, redis_url: str, settings: Json | None = None) -> SplitGateway:
    return SplitGateway(registry, merged(SETTINGS, settings or {}), {**ENV, "REDIS_URL": redis_url})


def build_headers(user: str | None = None, agent: str = AGENT) -> Mapping[str, str]:
    return {"x-toolshed-enforcer-secret": ENV["ENFORCER"], "x-toolshed-agent": agent, "x-user": user or ""}


def connect_as(gateway: Gateway, user: str | None = None, agent: str = AGENT) -> Client:
    return gateway.connect(headers=build_headers(user, agent))


def wait_until_serving(gateway: Gateway) -> None:
    """Waits for the filter to follow a restarted dispatcher. The registry needs a tool named `ping`."""
    client = connect_as(gateway)
    eventually(lambda: client.rpc("tools/call", {"name": "ping"}).is_success and client.call("ping").ok)


def request_admin(gateway: Gateway, person: str, method: str, path: str, body: Json | None = None) -> httpx.Response:
    url, headers = f"{admin_url(gateway)}/api/{path}", {"Authorization": f"Bearer {ENV[person.upper()]}"}
    return httpx.request(method, url, headers=headers, json=body, verify=False, trust_env=False, timeout=60)


def decide(gateway: Gateway, approval_id: str, verb: str = "approve") -> int:
    return request_admin(gateway, "lead", "POST", f"approvals/{approval_id}/{verb}").status_code


def list_pending_ids(gateway: Gateway) -> list[str]:
    return [request["id"] for request in request_admin(gateway, "lead", "GET", "approvals").raise_for_status().json()]


def store_credential(gateway: Gateway, user: str, provider: str, value: str) -> int:
    return request_admin(gateway, user, "PUT", f"credentials/{provider}", {"value": value}).status_code


def revoke_credential(gateway: Gateway, user: str, provider: str) -> int:
    return request_admin(gateway, user, "DELETE", f"credentials/{provider}").status_code


def get_sent_credential(gateway: Gateway, user: str, tool: str, requests: list[Request]) -> str | None:
    """Calls `tool`, and returns the bearer token in the provider's `requests`, or None if the user has none."""
    result = connect_as(gateway, user).call(tool)
    if result.reason == "credential_unavailable" and "stored no credential" in result.text:
        return None
    assert result.ok, result
    return str(requests[-1].headers["Authorization"]).removeprefix("Bearer ")
