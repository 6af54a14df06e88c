"""`--remote`: a profile on a laptop, and the credentials in a deployed Toolshed."""

import base64
import json

import pytest

from harness import AGENT, Gateway, RpcError, Scripted, mcp_provider, mcp_tool, registry, toolshed
from harness.laptop import Laptop, in_front_of, sdk_agents
from harness.listing import paged_listing
from harness.scripted_mcp import tool_calls

GATEWAY_KEY = "held-by-the-gateway"
LOCAL_KEY = "left-on-the-laptop"


@pytest.fixture(scope="module")
def https(ca, modern_server):
    with Scripted(tls=ca.server_context()) as server:
        server.on("/mcp", in_front_of(modern_server))
        server.on("/wiki", paged_listing(["add"]))
        yield server


@pytest.fixture(scope="module")
def gateway(ca, https):
    tls = {"ca_file": ca.certificate}
    providers = {
        "tracker": mcp_provider(f"{https.url}/mcp", auth_env="GATEWAY_KEY", tls=tls),
        "mine": mcp_provider(f"{https.url}/mcp", auth_personal=True, tls=tls),
        "wiki": mcp_provider(f"{https.url}/wiki", tls=tls),
    }
    tools = {
        "tracker_add": mcp_tool("tracker", remote_name="add"),
        "tracker_echo": mcp_tool("tracker", remote_name="echo"),
        "tracker_count": mcp_tool("tracker", remote_name="count", agents=["someone-else"]),
        "my_add": mcp_tool("mine", remote_name="add"),
        "add": mcp_tool("wiki"),
    }
    with Gateway(registry(providers, tools), env={"GATEWAY_KEY": GATEWAY_KEY}) as gateway:
        yield gateway


def profile(https, section="secrets"):
    tracker = {"url": f"{https.url}/mcp", "binding": "KEY", "allow_tools": ["add", "count"]}
    return {section: {"KEY": {"hosts": ["127.0.0.1"]}}, "mcp_servers": {"tracker": tracker}}


def logged_in(gateway, https):
    laptop = Laptop({"KEY": LOCAL_KEY, "COPY": gateway.token()})
    laptop.trust(profile(https))
    done = laptop.cli("login", "--url", gateway.url, input=f"{gateway.token()}\n")
    assert done.returncode == 0, done.stderr
    return laptop


@pytest.fixture
def laptop(gateway, https):
    https.requests.clear()
    return logged_in(gateway, https)


@pytest.fixture(scope="module")
def running(gateway, https):
    laptop = logged_in(gateway, https)
    with laptop.run("--remote") as agent:
        yield agent
    assert laptop.audit(server="tracker", tool="add", binding="KEY", host="127.0.0.1")
    assert gateway.token() not in laptop.audit_text


@pytest.fixture
def agent(running, https):
    https.requests.clear()
    return running


@pytest.mark.parametrize("sdk", ["python", "typescript"])
def test_an_unmodified_sdk_gets_what_both_the_profile_and_the_registry_allow(agent, https, sdk):
    done = agent.execute(*sdk_agents()[sdk], f"{https.url}/mcp")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"tools": ["add"], "add": {"result": 5}, "echo": -32602}
    [call] = tool_calls(https.requests)
    assert (call.path, call.headers["Authorization"]) == ("/mcp", f"Bearer {GATEWAY_KEY}")


def test_curl_is_held_to_the_profile_by_the_gateway(agent, https, gateway):
    url = f"{https.url}/mcp"
    added = agent.rpc(url, "tools/call", {"name": "add", "arguments": {"a": 2, "b": 3}}).json["result"]
    assert added["structuredContent"] == {"result": 5}
    assert gateway.event(event_id=added["_meta"]["toolshed/event_id"])["tool"] == "tracker_add"
    for tool in "echo", "count", "tracker_add", "search_tools", "call_tool":
        refused = agent.call(url, tool, "-H", "x-toolshed-profile;").json["error"]
        data = {"_meta": {"toolshed/execution_status": "not_executed"}}
        assert refused == {"code": -32602, "message": f"Unknown tool: {tool}", "data": data}
    assert gateway.event(tool="tracker_echo", outcome="profile_denied")["agent"] == AGENT
    assert agent.curl(url).status == 405
    assert len(tool_calls(https.requests)) == 1


def test_the_agent_has_neither_the_token_nor_a_local_secret(agent, https, gateway):
    assert not [name for name, value in agent.env.items() if value in (gateway.token(), LOCAL_KEY)]
    answer = agent.curl(f"{https.url}/api", "-H", f"Authorization: Bearer {agent.env['KEY']}")
    assert (answer.status, https.requests) == (403, [])


def test_tools_and_verify_ask_only_the_gateway(laptop, https):
    listed = json.loads(laptop.mcp("tools", "--remote", "--json").stdout)["tools"]
    assert [(tool["name"], tool["allowed"]) for tool in listed] == [("add", True), ("echo", False)]
    done = laptop.mcp("verify", "--remote")
    assert (done.returncode, done.stdout, https.requests) == (1, "tracker: missing count\n", [])


def test_the_gateway_enforces_the_credential_rules_itself(gateway, https):
    def client(host):
        server = {"is_https": True, "host": "127.0.0.1", "port": https.port, "path": "/mcp"}
        rules = [{"effect": "allow", "hosts": [host]}]
        sent = {"server": server, "is_personal": False, "rules": rules, "tools": {"allow": ["*"], "deny": []}}
        header = base64.urlsafe_b64encode(json.dumps(sent).encode()).decode().rstrip("=")
        return gateway.connect(gateway.token(), headers={"x-toolshed-profile": header})

    assert list(client("127.0.0.1").list_tools()) == ["add", "echo"]
    assert not client("localhost").list_tools()
    with pytest.raises(RpcError, match="Unknown tool"):
        client("localhost").call("add", {"a": 1, "b": 1})
    assert client("not a host").rpc("tools/list").status_code == 400


def test_a_personal_credential_needs_remote_and_is_resolved_there(laptop, https, gateway):
    laptop.trust(profile(https, "personal_credentials"))
    for done in laptop.mcp("tools"), laptop.cli("run", "--profile", "coding", "--", "true"):
        assert done.returncode == 2
        assert "--remote" in done.stderr
    assert not https.requests
    laptop.env["TOOLSHED_TOKEN"] = gateway.new_token("--user", "me")
    with laptop.run("--remote") as agent:
        url, call = f"{https.url}/mcp", {"name": "add", "arguments": {"a": 2, "b": 3}}
        assert agent.rpc(url, "tools/call", call).json["result"]["_meta"]["toolshed/reason"] == "credential_unavailable"
        toolshed("credentials", "set", "mine", "--user", "me", "--config", gateway.config, input="my-own-key")
        assert agent.rpc(url, "tools/call", call).json["result"]["structuredContent"] == {"result": 5}
    assert {request.headers["Authorization"] for request in https.requests} == {"Bearer my-own-key"}


def test_the_login_is_private_and_goes_only_to_its_own_gateway(laptop, gateway):
    assert (laptop.home / ".config/toolshed/login.json").stat().st_mode & 0o077 == 0
    assert laptop.cli("login", "--url", gateway.url, input="wrong").returncode == 1
    assert laptop.mcp("tools", "--remote").returncode == 0
    with Scripted() as other:
        assert laptop.mcp("tools", "--remote", env={"TOOLSHED_URL": other.url}).returncode == 2
        assert not other.requests
    laptop.cli("logout")
    assert "toolshed login" in laptop.mcp("tools", "--remote").stderr
    given = {"TOOLSHED_URL": gateway.url.removesuffix("/mcp"), "TOOLSHED_TOKEN": gateway.token()}
    assert laptop.mcp("tools", "--remote", env=given).returncode == 0


def test_a_refused_token_is_not_the_agents_to_replace(laptop, https):
    laptop.env["TOOLSHED_TOKEN"] = "no-longer-valid"
    with laptop.run("--remote") as agent:
        answer = agent.call(f"{https.url}/mcp", "add")
        assert "warning: server `tracker`" in agent.process.communicate()[1]
    assert answer.status == 502
    assert "toolshed login" in answer.text
    assert "www-authenticate" not in answer.headers
