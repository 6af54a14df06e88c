"""Provider credentials beyond a variable: files, OAuth tokens, and each user's own."""

import base64
import itertools
import json
import os
import pty
import secrets
import subprocess
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, quote_plus

import pytest
from redis import Redis

from harness import (
    Gateway,
    Reply,
    Scripted,
    SplitGateway,
    StartError,
    eventually,
    mcp_provider,
    mcp_tool,
    registry,
    rest_provider,
    rest_tool,
    toolshed,
)
from harness.admin import ask, cli_as
from harness.scripted_mcp import mcp_server, text_result, tool_calls
from scripts.process import toolshed_binary

CLIENT_SECRET = "sesame: seeds & 100% more"
REDACTED = "[REDACTED:toolshed]"
AUTH_FILE_GRACE_SECONDS = 3
NUMBERS = itertools.count()


def issue(request, **keys):
    return Reply.json({"access_token": f"issued-{next(NUMBERS):06}", "token_type": "Bearer", "expires_in": 600} | keys)


def form(request):
    return dict(parse_qsl(request.body.decode()))


def sent(requests):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in requests]


def with_sessions(request):
    reply = mcp_server(lambda call: text_result("done"))(request)
    if request.body and request.json.get("method") == "initialize":
        reply.headers = {**reply.headers, "Mcp-Session-Id": secrets.token_hex(8)}
    return reply


@pytest.fixture(scope="module")
def authority():
    with Scripted(default=issue) as server:
        yield server


@pytest.fixture(autouse=True)
def _forget_token_requests(authority):
    authority.reset()


@pytest.fixture(scope="module")
def gateway(scripted, authority):
    def oauth(grant, **keys):
        client = {"client_id": "tool shed", "client_secret_env": "CLIENT_SECRET"}
        return {"grant": grant, "token_url": f"{authority.url}/token", **client, **keys}

    rest = {
        "file": {"auth_file": "token.txt"},
        "machine": {"auth_oauth": oauth("client_credentials", scope="read write")},
        "fenced": {"auth_oauth": oauth("client_credentials"), "network_scope": "external"},
        "exchange": {"auth_oauth": oauth("token_exchange", audience="tracker")},
        "personal": {"auth_personal": True},
    }
    mcp = {"exchange_mcp": rest["exchange"], "personal_mcp": rest["personal"]}
    providers = {name: rest_provider(scripted.url, **keys) for name, keys in rest.items()}
    providers |= {name: mcp_provider(f"{scripted.url}/mcp", **keys) for name, keys in mcp.items()}
    tools = {name: rest_tool(name, "/run") if name in rest else mcp_tool(name) for name in providers}
    gateway = Gateway(registry(providers, tools), {"egress": {"mode": "blocked"}}, {"CLIENT_SECRET": CLIENT_SECRET})
    (gateway.folder / "token.txt").write_text("first-file-token\n")
    with gateway:
        yield gateway


def store(gateway, provider, user, value):
    return toolshed("credentials", "set", provider, "--user", user, "--config", gateway.config, input=value)


def test_a_rotated_file_is_read_again(gateway, provider):
    gateway.call("file")
    (gateway.folder / "token.txt").write_bytes("\ufeffsecond-file-token\r\n".encode())
    eventually(lambda: gateway.call("file").ok and sent(provider.calls("/run"))[-1] == "second-file-token")
    assert sent(provider.calls("/run"))[0] == "first-file-token"


def test_a_deleted_or_emptied_file_is_refused_after_a_grace_period(gateway, provider):
    file = gateway.folder / "token.txt"
    file.unlink()
    assert gateway.call("file").ok
    eventually(lambda: gateway.call("file").reason == "credential_unavailable")
    file.write_text("restored-file-token")
    eventually(lambda: gateway.call("file").ok)
    assert sent(provider.calls("/run"))[-1] == "restored-file-token"

    # The grace period also passes while no call is made.
    file.write_text("\n")
    gateway.process.wait_for_line("token.txt is unusable")
    time.sleep(AUTH_FILE_GRACE_SECONDS + 0.1)
    assert gateway.call("file").reason == "credential_unavailable"
    file.write_text("last-file-token")
    eventually(lambda: gateway.call("file").ok)


def test_one_token_is_fetched_however_many_calls_wait(gateway, provider, authority):
    def slowly(request):
        request.pause(0.3)
        return issue(request)

    authority.on("/token", slowly)
    clients = [gateway.connect(gateway.token()) for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(lambda client: client.call("machine").ok, clients))
    [request] = authority.requests
    assert form(request) == {"grant_type": "client_credentials", "scope": "read write"}
    login = base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
    assert login == f"tool+shed:{quote_plus(CLIENT_SECRET)}"
    assert len(set(sent(provider.calls("/run")))) == 1


def test_tokens_are_fetched_by_the_providers_egress_rules(gateway, authority):
    assert gateway.call("fenced").reason == "egress_blocked"
    assert authority.requests == []


def test_each_users_token_is_exchanged_once(gateway, provider, authority):
    tokens = [gateway.new_token("--user", user) for user in ("first", "second")]
    for token in tokens * 2:
        assert gateway.connect(token).call("exchange").ok
    constant = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "audience": "tracker",
    }
    assert [form(request) for request in authority.requests] == [constant | {"subject_token": t} for t in tokens]
    first, second, *again = sent(provider.calls("/run"))
    assert (again, first != second) == ([first, second], True)
    assert gateway.call("exchange").reason == "credential_unavailable"


def test_a_token_is_renewed_when_it_expires(gateway, provider, authority):
    authority.on("/token", lambda request: issue(request, expires_in=1))
    client = gateway.on_behalf_of("brief")
    eventually(lambda: client.call("exchange").ok and len(set(sent(provider.calls("/run")))) == 2)


@pytest.mark.parametrize(("tool", "path"), [("exchange", "/run"), ("exchange_mcp", "/mcp")])
def test_a_401_drops_the_token_and_does_not_repeat_the_call(gateway, provider, authority, tool, path):
    client = gateway.on_behalf_of("rejected")
    provider.on("/mcp", with_sessions)
    assert client.call(tool).ok
    working = provider.scripts.copy()
    provider.on(path, Reply.json({}, 401))
    assert not client.call(tool).ok
    assert len(authority.requests) == 1
    provider.scripts = working
    assert client.call(tool).ok
    assert len(authority.requests) == 2


def test_a_refusal_by_the_authority_is_told_in_our_words_and_passes(gateway, provider, authority):
    client = gateway.on_behalf_of("refused")
    authority.on("/token", Reply.json({"error": "invalid_grant", "error_description": CLIENT_SECRET}, 400))
    result = client.call("exchange")
    assert (result.reason, provider.calls("/run")) == ("credential_unavailable", [])
    assert "sesame" not in json.dumps(result) + gateway.log
    authority.reset()
    eventually(lambda: client.call("exchange").ok)


def test_the_token_the_client_secret_and_the_subject_token_are_redacted(gateway, provider):
    subject = gateway.new_token("--user", "echoed")
    provider.on("/run", lambda request: Reply.json({"seen": [*sent([request]), CLIENT_SECRET, subject]}))
    assert gateway.connect(subject).call("exchange").structured == {"seen": [REDACTED] * 3}


@pytest.mark.parametrize("tool", ["exchange_mcp", "personal_mcp"])
def test_two_users_never_share_an_upstream_session(gateway, provider, tool):
    provider.on("/mcp", with_sessions)
    for user in ("left", "right"):
        assert store(gateway, "personal_mcp", user, "the-very-same-value").returncode == 0
    for user in ("left", "right") * 2:
        assert gateway.on_behalf_of(user).call(tool).ok
    left, right, *again = [request.headers["Mcp-Session-Id"] for request in tool_calls(provider.requests)]
    assert (again, left != right) == ([left, right], True)


def test_a_personal_credential_serves_its_user_alone_until_revoked(gateway, provider):
    owner, other = (gateway.on_behalf_of(user) for user in ("owner", "other"))
    assert "toolshed credentials set personal" in owner.call("personal").text
    provider.on("/run", lambda request: Reply.json({"seen": sent([request])}))
    for value in ("owners-old-value", "owners-new-value"):
        assert store(gateway, "personal", "owner", f"\ufeff{value}\r\n").returncode == 0
        assert owner.call("personal").structured == {"seen": [REDACTED]}
    assert {other.call("personal").reason, gateway.call("personal").reason} == {"credential_unavailable"}
    files = [file for file in gateway.folder.rglob("*") if file.is_file()]
    assert b"owners-" not in b"".join(file.read_bytes() for file in files) + gateway.log.encode()

    assert [gateway.cli("credentials", "revoke", "personal", "--user", "owner").returncode for _ in "12"] == [0, 1]
    assert owner.call("personal").reason == "credential_unavailable"
    assert sent(provider.calls("/run")) == ["owners-old-value", "owners-new-value"]
    assert gateway.audit(outcome="credential_revoked", user="owner", provider="personal")


def test_an_unusable_credential_is_refused_as_it_is_stored(gateway):
    cases = [("personal", ""), ("personal", "two\nlines"), ("personal", "x" * 20_000), ("machine", "value")]
    assert [store(gateway, provider, "u", value).returncode for provider, value in cases] == [1] * 4


def test_the_prompt_does_not_show_what_is_typed(gateway, provider):
    ours, theirs = pty.openpty()
    command = [toolshed_binary(), "credentials", "set", "personal", "--user", "typist", "--config", gateway.config]
    with (
        subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs)) as typing,
        os.fdopen(ours, "r+b", 0) as terminal,
    ):
        eventually(lambda: not termios.tcgetattr(ours)[3] & termios.ECHO)
        terminal.write(b"typed-in-secret\n")
        assert typing.wait(60) == 0
        screen = terminal.read(4096)
    os.close(theirs)
    assert (b"Credential for personal" in screen, b"typed-in-secret" in screen) == (True, False)
    assert gateway.on_behalf_of("typist").call("personal").ok
    assert sent(provider.calls("/run")) == ["typed-in-secret"]


def new_key():
    return base64.b64encode(secrets.token_bytes(32)).decode()


@pytest.fixture(scope="module")
def production(scripted, issuer, redis):
    keys = {"issuer": issuer.url, "jwks_url": issuer.jwks_url}
    settings = {
        "environment": "production",
        "identity": {"mode": "jwt", "audience": issuer.audience, **keys},
        "firewall": {"mode": "disabled"},
        "quotas": {"single_replica": True},
        "admin": {"jwt": {"audience": "admin", "approver_group": "approvers", **keys}},
        "credentials": {"key_env": "KEY", "previous_key_env": "OLD_KEY"},
    }
    tools = registry({"wiki": rest_provider(scripted.url, auth_personal=True)}, {"read": rest_tool("wiki", "/run")})
    with SplitGateway(tools, settings, {"KEY": new_key(), "OLD_KEY": new_key(), "REDIS_URL": redis.url}) as gateway:
        yield gateway


@pytest.mark.parametrize("shelf", ["files", "redis"])
def test_in_production_the_user_is_verified_and_it_survives_a_restart(production, provider, issuer, redis, shelf):
    gateway, in_redis = production, {"quotas": {"single_replica": None, "redis_url_env": "REDIS_URL"}}
    with gateway.dispatcher_with(in_redis if shelf == "redis" else {}):
        value = f"lasting-in-{shelf}"
        own, agents = issuer.token(None, aud="admin", sub="owner"), issuer.token(sub="owner")
        both = issuer.token(sub="owner", aud=["admin", issuer.audience])
        attempts = [(own, ["--user", "victim"]), (agents, []), (both, []), (own, [])]
        codes = [
            cli_as(token, gateway, "credentials", "set", "wiki", *flags, input=value).returncode
            for token, flags in attempts
        ]
        assert codes == [1, 2, 2, 0]
        assert not ask(gateway, own, "GET", "/api/credentials/wiki").is_success
        if shelf == "redis":
            with Redis.from_url(redis.url) as stored:
                [record] = stored.mget(stored.keys("*credential*"))
            assert value.encode() not in record

        gateway.env |= {"KEY": new_key(), "OLD_KEY": gateway.env["KEY"]}
        gateway.restart_dispatcher()
        eventually(lambda: gateway.connect(agents).call("read").ok)
        assert sent(provider.calls("/run")) == [value]

        gateway.dispatcher.stop()
        gateway.write_settings({"credentials": None})
        assert gateway.cli("validate").returncode == 1
        with pytest.raises(StartError, match=r"credentials\.key_env"):
            gateway.start_dispatcher()
