"""Users, clients and groups, in tokens shaped like those of real identity providers."""

import pytest

from harness import AGENT, Gateway, Reply, RpcError, SplitGateway, registry, rest_provider, rest_tool
from harness.admin import ask, cli_as, held

ENTRA_ISSUER = "https://login.microsoftonline.com/tenant/v2.0"
CLIENT_CLAIMS = {
    "RFC 9068, Cognito": {"sub": AGENT},
    "Okta": {"sub": "okta-client", "cid": "okta-client"},
    "Auth0": {"sub": f"{AGENT}@clients"},
    "Auth0 grant type": {"sub": "client", "gty": "client-credentials"},
    "Entra ID": {"sub": "principal", "oid": "principal"},
    "Entra ID idtyp": {"sub": "other", "oid": "principal", "idtyp": "app"},
    "Keycloak": {"sub": "account", "azp": "My-Bot", "preferred_username": "service-account-my-bot"},
    "Keycloak without profile": {"sub": "account", "clientHost": "127.0.0.1"},
    "no subject": {"sub": None},
}
USER_CLAIMS = {
    "Entra ID": {"sub": "pairwise", "scp": "tools"},
    "Azure AD B2C": {"sub": "person", "scp": "tools"},
    "Auth0": {"sub": "auth0|1", "gty": "password"},
    "Keycloak": {"sub": "id", "azp": "bot", "preferred_username": "service-account-bot", "sid": "login"},
}
OVERAGE_CLAIMS = {
    "distributed": {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "https://a.example"}}},
    "hasgroups": {"hasgroups": True},
}


@pytest.fixture(scope="module")
def tools(scripted):
    deny = {"groups": ["contractors"], "deny": [{"field": "env", "equals": "prod"}]}
    entries = {
        "plain": rest_tool("rest", "/", grants=[{"groups": ["sre"]}]),
        "by_group": rest_tool("rest", "/", agents=[], grants=[{"groups": ["sre"]}]),
        "deploy": rest_tool("rest", "/deploy", "POST", grants=[deny]),
        "restart": rest_tool("rest", "/restart", "POST", risk="destructive"),
    }
    return registry({"rest": rest_provider(scripted.url)}, entries)


@pytest.fixture(scope="module")
def settings(issuer):
    keys = {"issuer": issuer.url, "jwks_url": issuer.jwks_url}
    return {
        "identity": {"mode": "jwt", "audience": issuer.audience, "user_claim": "oid", **keys},
        "admin": {"jwt": {"audience": "admin", "approver_group": "approvers", **keys}},
    }


@pytest.fixture(scope="module")
def gateway(tools, settings):
    with SplitGateway(tools, settings) as gateway:
        yield gateway


def get_recorded_user(gateway, token):
    result = gateway.connect(token).call("plain")
    assert result.ok
    return gateway.event(event_id=result.event_id)["user"]


def create_admin_token(issuer, **claims):
    return issuer.token(**{"aud": "admin", "groups": ["approvers"], **claims})


@pytest.mark.parametrize("claims", CLIENT_CLAIMS.values(), ids=CLIENT_CLAIMS)
def test_a_client_credentials_token_has_no_user_and_is_no_approver(gateway, issuer, claims):
    assert get_recorded_user(gateway, issuer.token(**claims)) is None
    admin_token = create_admin_token(issuer, **{"oid": "principal"} | claims) if claims["sub"] else issuer.token()
    assert ask(gateway, admin_token, "GET", "/api/approvals").status_code == 401


@pytest.mark.parametrize("claims", USER_CLAIMS.values(), ids=USER_CLAIMS)
def test_a_users_token_keeps_its_user(gateway, issuer, claims):
    assert get_recorded_user(gateway, issuer.token(oid="person", **claims)) == "person"


@pytest.mark.parametrize("value", [None, 7, ""])
def test_a_users_token_without_the_user_claim_is_refused(gateway, issuer, value):
    assert gateway.connect(issuer.token(oid=value)).rpc("tools/list").status_code == 401
    assert ask(gateway, create_admin_token(issuer, oid=value), "GET", "/api/approvals").status_code == 401


def test_self_approval_is_refused_although_sub_differs_by_audience(gateway, issuer):
    client = gateway.connect(issuer.token(sub="for-agents", oid="person"))
    approval_id = held(client.call("restart"))
    own = cli_as(
        create_admin_token(issuer, sub="for-admin", oid="person"), gateway, "approvals", "approve", approval_id
    )
    assert (own.returncode, "own behalf" in own.stderr) == (1, True)
    colleague = create_admin_token(issuer, oid="colleague")
    assert cli_as(colleague, gateway, "approvals", "approve", approval_id).returncode == 0
    assert gateway.event(event_id=client.call("restart").event_id, outcome="ok")["approver"] == "colleague"


@pytest.mark.parametrize(
    ("identity", "admin_jwt", "is_valid"),
    [
        ({}, {"issuer": ENTRA_ISSUER}, True),
        ({"user_claim": None}, {"issuer": ENTRA_ISSUER}, False),
        ({"user_claim": None}, {"user_claim": "oid"}, False),
        ({"user_claim": None}, {}, True),
    ],
)
def test_settings_that_would_allow_self_approval_are_invalid(tools, settings, identity, admin_jwt, is_valid):
    gateway = Gateway(tools, settings)
    gateway.write_settings({"identity": identity, "admin": {"jwt": admin_jwt}})
    done = gateway.cli("validate")
    assert (done.returncode == 0, "user_claim" not in done.stdout + done.stderr) == (is_valid, is_valid)


@pytest.mark.parametrize("marker", OVERAGE_CLAIMS.values(), ids=OVERAGE_CLAIMS)
def test_a_groups_overage_is_refused_only_where_groups_decide(gateway, provider, issuer, marker):
    client = gateway.connect(issuer.token(oid="person", **marker))
    denied = client.call("deploy", {"env": "prod"})
    assert (denied.reason, "groups" in denied.text, provider.requests) == ("policy_denied", True, [])
    with pytest.raises(RpcError, match="-32602"):
        client.call("by_group")
    assert client.call("plain").ok
    assert gateway.connect(issuer.token(oid="person")).call("deploy", {"env": "prod"}).ok
    gateway.envoy.wait_for_line("groups overage marker")

    refused = ask(gateway, create_admin_token(issuer, oid="person", groups=None, **marker), "GET", "/api/approvals")
    assert (refused.status_code, "overage" in refused.text) == (403, True)


def test_a_groups_overage_never_reaches_opa(tools, settings, provider, issuer):
    provider.on("/decision", Reply.json({"result": True}))
    with Gateway(tools, settings | {"opa": {"url": f"{provider.url}/decision", "timeout_ms": 20_000}}) as gateway:
        for marker in OVERAGE_CLAIMS.values():
            client = gateway.connect(issuer.token(oid="person", **marker))
            assert client.rpc("tools/call", {"name": "plain"}).status_code == 401
        assert provider.requests == []
        assert gateway.connect(issuer.token(oid="person")).call("plain").ok
