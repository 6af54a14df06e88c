"""Approvals in production: two replicas on one Redis, named approvers, and an enforcer in front."""

import json
import re
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import AGENT, Gateway, eventually, free_port, registry, rest_provider, rest_tool, toolshed
from harness.admin import admin_url, ask, cli_as, held
from harness.issuer import Issuer
from scripts import tools

LEAD_TOKEN, ENFORCER_SECRET = secrets.token_hex(16), secrets.token_hex(16)


def tools_at(scripted, **keys):
    restart = rest_tool("rest", "/restart", "POST", risk="destructive", **keys)
    return registry({"rest": rest_provider(scripted.url)}, {"restart": restart})


@pytest.fixture(scope="module")
def replicas(scripted, redis, issuer):
    def replica():
        jwt = {"issuer": issuer.url, "audience": "admin", "jwks_url": issuer.jwks_url, "approver_group": "approvers"}
        headers = {"secret_env": "ENFORCER", "user_header": "x-user", "approval_header": "x-approved"}
        settings = {
            "environment": "production",
            # Nothing can be made under a file, even by root.
            "state_dir": "toolshed.toml/state",
            "identity": {"mode": "trusted_headers", **headers},
            "firewall": {"mode": "disabled"},
            "quotas": {"redis_url_env": "REDIS_URL"},
            "admin": {"listen": f"127.0.0.1:{free_port()}", "approvers": {"lead": {"token_env": "LEAD"}}, "jwt": jwt},
        }
        env = {"REDIS_URL": redis.url, "LEAD": LEAD_TOKEN, "ENFORCER": ENFORCER_SECRET}
        return Gateway(tools_at(scripted), settings, env)

    with replica() as one, replica() as other:
        yield one, other


def agent(gateway, user="owner", **headers):
    vouched = {"x-toolshed-enforcer-secret": ENFORCER_SECRET, "x-toolshed-agent": AGENT, "x-user": user}
    return gateway.connect(headers=vouched | {f"x-{name}": value for name, value in headers.items()})


def person(issuer, **claims):
    return issuer.token(None, **{"aud": "admin", "sub": "member", "groups": ["approvers"], **claims})


def test_an_approval_works_exactly_once_across_replicas(replicas, provider):
    one, other = replicas
    id = held(agent(one).call("restart", {"case": "race"}))
    assert held(agent(other).call("restart", {"case": "race"})) == id
    assert cli_as(LEAD_TOKEN, other, "approvals", "approve", id).returncode == 0
    assert other.event(approval_id=id, outcome="approved")["approver"] == "lead"

    with ThreadPoolExecutor(16) as pool:
        clients = [agent(gateway) for gateway in replicas * 8]
        results = list(pool.map(lambda client: client.call("restart", {"case": "race"}), clients))
    assert sum(result.ok for result in results) == len(provider.requests) == 1
    assert len({held(result) for result in results if not result.ok} - {id}) == 1


def test_the_identity_providers_group_approves_and_no_other_token_does(replicas, issuer):
    gateway, _ = replicas
    id = held(agent(gateway).call("restart", {"case": "group"}))
    with Issuer() as stranger:
        forged = person(stranger, iss=issuer.url)
    refused = [
        (person(issuer, groups=["staff"]), 403),
        (person(issuer, sub="Owner"), 403),
        (person(issuer, aud="toolshed"), 401),
        (person(issuer, aud=None), 401),
        (person(issuer, iss="https://other.example"), 401),
        (person(issuer, exp=int(time.time()) - 600), 401),
        (person(issuer, nbf=int(time.time()) + 600), 401),
        (person(issuer, exp=None), 401),
        (forged, 401),
        (ENFORCER_SECRET, 401),
    ]
    path = f"/api/approvals/{id}/approve"
    assert [ask(gateway, token, "POST", path).status_code for token, _ in refused] == [code for _, code in refused]
    assert cli_as(person(issuer, groups=None), gateway, "approvals", "list").returncode == 1

    env = {"TOOLSHED_ADMIN_TOKEN": person(issuer)}
    assert toolshed("approvals", "approve", id, "--url", admin_url(gateway), env=env).returncode == 0
    ran = agent(gateway).call("restart", {"case": "group"})
    assert gateway.event(event_id=ran.event_id, outcome="ok")["approver"] == "member"


def test_a_rotated_signing_key_is_picked_up(replicas, issuer):
    gateway, _ = replicas
    before = person(issuer)
    assert ask(gateway, before, "GET", "/api/approvals").is_success
    issuer.rotate()
    eventually(lambda: ask(gateway, person(issuer), "GET", "/api/approvals").is_success)
    assert ask(gateway, before, "GET", "/api/approvals").status_code == 401


def test_a_command_without_a_token_says_where_to_put_one(replicas):
    refused = replicas[0].cli("approvals", "list")
    assert (refused.returncode, "TOOLSHED_ADMIN_TOKEN" in refused.stderr) == (2, True)


def documented_digest(arguments):
    [program] = re.findall(r"```python\n(.*?)```", (tools.ROOT / "docs/guides/approvals.md").read_text(), re.DOTALL)
    return subprocess.check_output([sys.executable, "-c", program], input=json.dumps(arguments), text=True).strip()


def test_an_enforcers_digest_is_accepted_only_for_its_own_arguments(replicas, provider):
    gateway, _ = replicas
    example = {"service": "checkout", "replicas": 10}
    assert documented_digest(example) in (tools.ROOT / "docs/guides/approvals.md").read_text()
    awkward = {"\U0001f600": [1.5, -0.0, 1e-7, 10**40 + 1, None, True], "\uffff": {"b": '"\\/\n\x1f\x7fé', "a": []}}
    for arguments in (example, awkward):
        client = agent(gateway, approved=documented_digest(arguments))
        ran = client.call("restart", arguments)
        assert gateway.event(event_id=ran.event_id, outcome="ok")["approver"] == "(enforcer)"
        assert client.call("restart", arguments | {"replicas": 11}).reason == "approval_denied"
    assert len(provider.requests) == 2


def test_a_changed_contract_voids_an_approval(replicas, scripted, provider):
    gateway, _ = replicas
    client = agent(gateway)
    id = held(client.call("restart", {"case": "changed"}))
    assert cli_as(LEAD_TOKEN, gateway, "approvals", "approve", id).returncode == 0
    gateway.write_registry(tools_at(scripted, description="Now it also wipes the disk."))
    eventually(lambda: "wipes" in client.list_tools()["restart"]["description"])
    assert held(client.call("restart", {"case": "changed"})) != id
    assert provider.requests == []
