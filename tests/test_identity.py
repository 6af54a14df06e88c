"""Each identity mode admits whom it should, and an unverified caller gets 401."""

import time

import httpx
import jwt
import pytest

from harness import LEGACY, Gateway, RpcError, registry, rest_provider, rest_tool
from harness.issuer import Issuer
from harness.pki import Authority

WORKLOAD = "spiffe://example.org/agent"
ENFORCER = "spiffe://example.org/enforcer"
SECRET = "enforcer-secret-0123456789abcdef0123456789"
PING = '{"jsonrpc":"2.0","id":1,"method":"ping"}'


@pytest.fixture(scope="module")
def tools(scripted):
    return registry({"rest": rest_provider(scripted.url)}, {"tool": rest_tool("rest", "/", agents=["agent", WORKLOAD])})


@pytest.fixture(scope="module")
def tls(ca):
    issued = ca.issue("127.0.0.1")
    return {"cert_file": issued.certificate, "key_file": issued.key, "client_ca_file": ca.certificate}


def recorded_caller(gateway, client):
    result = client.call("tool")
    assert result.ok
    event = gateway.event(event_id=result.event_id)
    return event["agent"], event.get("user")


def assert_unverified(client):
    assert client.rpc("tools/list").status_code == 401
    assert client.rpc("tools/call", {"name": "tool"}).status_code == 401


class TestLocal:
    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, tools, header_mode):
        with Gateway(tools, header_mode) as gateway:
            yield gateway

    def test_a_token_names_the_agent(self, gateway):
        assert recorded_caller(gateway, gateway.client()) == ("agent", None)

    @pytest.mark.parametrize("token", [None, "nonsense"])
    def test_no_valid_token(self, gateway, token):
        assert_unverified(gateway.connect(token, headers={"x-toolshed-agent": "agent"}))

    def test_a_token_from_another_installation(self, gateway, tools):
        assert_unverified(gateway.connect(Gateway(tools).token()))

    def test_the_scheme_may_be_in_lower_case(self, gateway):
        assert gateway.connect(headers={"authorization": f"bearer {gateway.token()}"}).list_tools()

    def test_a_token_in_the_url(self, gateway):
        client = gateway.connect()
        client.url += f"?access_token={gateway.token()}"
        assert_unverified(client)

    def test_only_the_owner_can_read_the_signing_key(self, gateway):
        state = gateway.folder / "state"
        assert [path.name for path in state.iterdir() if path.stat().st_mode & 0o077] == []


class TestJwt:
    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, tools, issuer):
        identity = {"mode": "jwt", "issuer": issuer.url, "audience": issuer.audience, "jwks_url": issuer.jwks_url}
        with Gateway(tools, {"identity": identity | {"agent_claim": "azp"}}) as gateway:
            yield gateway

    def test_the_chosen_claim_names_the_agent_and_sub_the_user(self, gateway, issuer):
        for user in ("user-1", "user-2"):
            client = gateway.connect(issuer.token("ignored", azp="agent", sub=user))
            assert recorded_caller(gateway, client) == ("agent", user)

    def test_a_verified_stranger_is_granted_nothing(self, gateway, issuer):
        with pytest.raises(RpcError, match="-32602"):
            gateway.connect(issuer.token("agent", azp="stranger")).call("tool")

    @pytest.mark.parametrize(
        "claims",
        [
            {"iss": "https://elsewhere.example"},
            {"aud": "another-service"},
            {"aud": None},
            {"exp": 1},
            {"nbf": 2**33},
            {"azp": None},
            {"azp": ""},
            {"azp": ["agent"]},
        ],
        ids=str,
    )
    def test_wrong_claims(self, gateway, issuer, claims):
        assert_unverified(gateway.connect(issuer.token(**{"azp": "agent", **claims})))

    def test_a_token_signed_by_another_key(self, gateway, issuer):
        with Issuer() as impostor:
            assert_unverified(gateway.connect(impostor.token(azp="agent", iss=issuer.url)))

    def test_an_unsigned_token(self, gateway, issuer):
        claims = {"iss": issuer.url, "aud": issuer.audience, "azp": "agent", "exp": int(time.time()) + 600}
        assert_unverified(gateway.connect(jwt.encode(claims, None, "none")))


class TestMtls:
    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, tools, tls):
        with Gateway(tools, {"identity": {"mode": "mtls", "trust_domain": "example.org"}, "tls": tls}) as gateway:
            yield gateway

    def test_the_spiffe_id_is_the_agent(self, gateway, ca):
        client = gateway.connect(tls=ca.client_context(ca.issue(WORKLOAD)))
        assert recorded_caller(gateway, client) == (WORKLOAD, None)

    @pytest.mark.parametrize("name", ["agent", "https://example.org/agent", "spiffe://example.org.evil.example/agent"])
    def test_a_certificate_with_no_id_in_the_trust_domain(self, gateway, ca, name):
        claimed = {"x-forwarded-client-cert": f"URI={WORKLOAD}"}
        assert_unverified(gateway.connect(tls=ca.client_context(ca.issue(name)), headers=claimed))

    def test_no_certificate_or_a_foreign_one_fails_the_handshake(self, gateway, ca):
        foreign = Authority()
        for identity in (None, foreign.issue(WORKLOAD)):
            with pytest.raises(httpx.TransportError):
                gateway.connect(tls=ca.client_context(identity)).rpc("tools/list")


class TestHeadersProvedBySecret:
    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, tools):
        identity = {"mode": "trusted_headers", "secret_env": "ENFORCER_SECRET", "user_header": "x-user"}
        with Gateway(tools, {"identity": identity}, {"ENFORCER_SECRET": SECRET}) as gateway:
            yield gateway

    @pytest.fixture
    def headers(self):
        return {"x-toolshed-enforcer-secret": SECRET, "x-toolshed-agent": "agent", "x-user": "user-1"}

    def test_the_headers_name_agent_and_user(self, gateway, headers):
        assert recorded_caller(gateway, gateway.connect(headers=headers)) == ("agent", "user-1")
        assert SECRET not in gateway.log

    @pytest.mark.parametrize("missing", ["x-toolshed-enforcer-secret", "x-toolshed-agent"])
    def test_a_missing_header(self, gateway, headers, missing):
        del headers[missing]
        assert_unverified(gateway.connect(headers=headers))

    @pytest.mark.parametrize("secret", ["", SECRET[:-1], SECRET + "0"])
    def test_a_wrong_secret(self, gateway, headers, secret):
        assert_unverified(gateway.connect(headers=headers | {"x-toolshed-enforcer-secret": secret}))

    @pytest.mark.parametrize("repeated", ["x-toolshed-agent", "x-user"])
    def test_a_repeated_header(self, gateway, headers, repeated):
        client = gateway.connect(era=LEGACY)
        assert client.post(PING, [*headers.items()]).status_code == 200
        assert client.post(PING, [*headers.items(), (repeated, "other")]).status_code == 401

    def test_a_header_that_is_not_utf8_is_refused_and_harms_nothing(self, gateway, headers):
        assert gateway.connect().post(PING, headers | {"x-toolshed-agent": b"\xff\xfe"}).status_code == 401
        assert gateway.connect(headers=headers).call("tool").ok


class TestHeadersProvedByCertificate:
    @pytest.fixture(scope="class")
    @classmethod
    def gateway(cls, tools, tls):
        with Gateway(tools, {"identity": {"mode": "trusted_headers", "enforcer_uri": ENFORCER}, "tls": tls}) as gateway:
            yield gateway

    def test_the_enforcer_names_the_agent_but_no_user_header_is_assumed(self, gateway, ca):
        headers = {"x-toolshed-agent": "agent", "x-toolshed-user": "user-1"}
        client = gateway.connect(tls=ca.client_context(ca.issue(ENFORCER)), headers=headers)
        assert recorded_caller(gateway, client) == ("agent", None)

    def test_another_workload_of_the_same_authority(self, gateway, ca):
        headers = {"x-toolshed-agent": "agent"}
        assert_unverified(gateway.connect(tls=ca.client_context(ca.issue(WORKLOAD)), headers=headers))
