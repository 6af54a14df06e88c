"""What a provider is sent: arguments in their slots, its own credential, and nothing of the caller's."""

from urllib.parse import unquote

import pytest

from harness import LEGACY, MODERN, Gateway, Reply, Scripted, mcp_provider, mcp_tool, registry, rest_provider, rest_tool
from harness.admin import held
from harness.scripted_mcp import mcp_server, text_result

CREDENTIALS = {"REST_TOKEN": "rest-0123456789", "KEY_TOKEN": "key-0123456789", "MCP_TOKEN": "mcp-0123456789"}
ANY_ID = {"type": "object", "properties": {"id": {}, "limit": {}}}
BY_ID = {"method": "PUT", "path": "/items/{id}", "query": ["limit"]}
MIRRORED_ID = {"type": "object", "properties": {"id": {"type": "integer", "x-mcp-header": "Id"}}}


@pytest.fixture(scope="module")
def bystander():
    """A server that nothing should ever reach."""
    with Scripted() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(scripted, bystander):
    providers = {
        "open": rest_provider(f"{scripted.url}/api"),
        "bearer": rest_provider(scripted.url, auth_env="REST_TOKEN"),
        "keyed": rest_provider(
            scripted.url, auth_env="KEY_TOKEN", auth_header="X-API-Key", auth_template="key={value}"
        ),
        "mcp": mcp_provider(f"{scripted.url}/mcp", auth_env="MCP_TOKEN"),
        "modern": mcp_provider(f"{scripted.url}/modern"),
        "outside": rest_provider(scripted.url, network_scope="external"),
    }
    tools = {
        "read": rest_tool("open", "/items/{item}/detail"),
        "update": rest_tool("open", "/items/{item}", "PUT", risk="write"),
        **{name: rest_tool(name, "/called") for name in ("open", "bearer", "keyed", "outside")},
        "mcp": mcp_tool("mcp", remote_name="remote"),
        "mirrored": mcp_tool("modern", input_schema=MIRRORED_ID),
        "by_id": rest_tool("open", "/items/{id}", "PUT", input_schema=ANY_ID, http=BY_ID),
        "delete": rest_tool("open", "/items/{id}", "DELETE", input_schema=ANY_ID, risk="destructive"),
    }
    names = ["http_proxy", "https_proxy", "all_proxy"]
    proxies = dict.fromkeys(names + [name.upper() for name in names], bystander.url) | {"NO_PROXY": "", "no_proxy": ""}
    with Gateway(registry(providers, tools), {"egress": {"mode": "direct"}}, CREDENTIALS | proxies) as gateway:
        yield gateway


@pytest.fixture
def provider(provider):
    provider.on("/mcp", mcp_server(lambda request: text_result("done")))
    return provider


def test_a_get_takes_its_arguments_in_the_path_and_query(gateway, provider):
    assert gateway.call("read", {"item": "a1", "limit": 5, "open": True, "tag": ["x", "y"]}).ok
    [request] = provider.requests
    assert (request.method, request.path, request.body) == ("GET", "/api/items/a1/detail", b"")
    assert request.query == {"limit": ["5"], "open": ["true"], "tag": ["x", "y"]}


def test_a_put_takes_the_rest_of_its_arguments_as_a_json_body(gateway, provider):
    assert gateway.call("update", {"item": "a1", "title": "né", "owner": {"id": 7}}).ok
    [request] = provider.requests
    assert (request.method, request.target) == ("PUT", "/api/items/a1")
    assert request.headers["Content-Type"] == "application/json"
    assert request.json == {"title": "né", "owner": {"id": 7}}


@pytest.mark.parametrize("item", ["a b", "né", "a?admin=1", "a#b", "a&b=c", "100%", "{item}", "a@b:80", "v1.2"])
def test_a_path_argument_stays_one_segment(gateway, provider, item):
    assert gateway.call("read", {"item": item}).ok
    [request] = provider.requests
    assert [unquote(segment) for segment in request.path.split("/")] == ["", "api", "items", item, "detail"]
    assert request.query == {}


@pytest.mark.parametrize("item", ["a/b", "../admin", "a\\b", "%2e%2e", "..%2fadmin", "//elsewhere", "a\r\nX-Admin: 1"])
def test_a_path_argument_that_looks_like_a_way_out_stays_data_or_is_refused(gateway, provider, item):
    result = gateway.call("read", {"item": item})
    sent = [[unquote(segment) for segment in request.path.split("/")] for request in provider.requests]
    assert (result.reason, sent) in [("invalid_arguments", []), (None, [["", "api", "items", item, "detail"]])]


@pytest.mark.parametrize("item", ["", ".", ".."])
def test_a_path_argument_that_no_encoding_can_keep_in_place_is_refused(gateway, provider, item):
    assert gateway.call("read", {"item": item}).reason == "invalid_arguments"
    assert provider.requests == []


@pytest.mark.parametrize(
    ("sent", "in_url", "in_json"),
    [
        ("1e1", "10", "10"),
        ("0.1E+2", "10", "10"),
        ("10.0", "10", "10.0"),
        ("9007199254740993.0", "9007199254740993", "9007199254740993"),
        ("15e-1", "1.5", "15e-1"),
        ("1e-7", "0.0000001", "1e-7"),
        ("1.10", "1.10", "1.10"),
        ("12345678901234567890123", "12345678901234567890123", "12345678901234567890123"),
    ],
)
def test_a_number_arrives_in_a_spelling_that_cannot_be_misread(gateway, provider, sent, in_url, in_json):
    client = gateway.client(era=LEGACY)
    assert client.call_with_text("by_id", f'{{"id":{sent},"limit":[{sent}],"more":[{sent}]}}').ok
    [request] = provider.requests
    assert (request.target, request.body.decode()) == (f"/api/items/{in_url}?limit={in_url}", f'{{"more":[{in_json}]}}')
    assert client.call_with_text("call_tool", f'{{"name":"mcp","arguments":{{"id":{sent}}}}}').ok
    assert f'{{"id":{in_json}}}' in provider.requests[-1].body.decode()


@pytest.mark.parametrize("sent", ["1e1", "10.0"])
def test_an_approval_runs_the_approved_integer_under_any_spelling(gateway, provider, sent):
    client = gateway.client(era=LEGACY)
    gateway.cli_output("approvals", "approve", held(client.call("delete", {"id": 10})))
    assert client.call_with_text("delete", f'{{"id":{sent}}}').ok
    assert [request.target for request in provider.requests] == ["/api/items/10"]


@pytest.mark.parametrize("sent", ["1e1", "10.0"])
def test_a_mirrored_integer_is_sent_in_plain_digits(gateway, provider, sent):
    provider.on("/modern", mcp_server(lambda request: text_result("done"), MODERN))
    assert gateway.client(era=LEGACY).call_with_text("mirrored", f'{{"id":{sent}}}').ok
    assert provider.requests[-1].headers["Mcp-Param-Id"] == "10"


def test_a_number_that_a_url_cannot_hold_is_refused(gateway, provider):
    assert gateway.client(era=LEGACY).call_with_text("by_id", '{"id":1e999999}').reason == "invalid_arguments"
    assert provider.requests == []


def test_a_query_argument_cannot_add_another(gateway, provider):
    assert gateway.call("read", {"item": "a", "q": "x&admin=1#y+z", "a=b&c": "d"}).ok
    assert provider.requests[0].query == {"q": ["x&admin=1#y+z"], "a=b&c": ["d"]}


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("open", {}),
        ("bearer", {"authorization": "Bearer rest-0123456789"}),
        ("keyed", {"x-api-key": "key=key-0123456789"}),
        ("mcp", {"authorization": "Bearer mcp-0123456789"}),
    ],
)
def test_a_provider_gets_its_own_credential_and_nothing_of_the_callers(gateway, provider, tool, expected):
    headers = {"Cookie": "from-agent", "X-API-Key": "from-agent", "X-Forwarded-Host": "from-agent"}
    assert gateway.connect(gateway.token(), headers=headers).call(tool, note="from-agent").ok
    assert provider.requests
    for request in provider.requests:
        sent = {name.lower(): value for name, value in request.headers.items()}
        assert {name: sent[name] for name in sent.keys() & {"authorization", "x-api-key"}} == expected
        everything = f"{request.target}{sent}{request.body}"
        assert gateway.token() not in everything
        assert "from-agent" not in everything


def test_an_mcp_provider_is_called_by_the_remote_name(gateway, provider):
    assert gateway.call("mcp", {"a": 1}).text == "done"
    params = provider.requests[-1].json["params"]
    assert (params["name"], params["arguments"]) == ("remote", {"a": 1})


@pytest.mark.parametrize("tool", ["bearer", "mcp"])
@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(gateway, provider, bystander, tool, status):
    redirect = Reply(status=status, headers={"Location": bystander.url})
    provider.on("/called", redirect)
    provider.on("/mcp", mcp_server(lambda request: redirect))
    result = gateway.call(tool)
    assert not result.ok
    assert bystander.url not in str(result)
    assert bystander.requests == []


@pytest.mark.parametrize("tool", ["open", "outside", "mcp"])
def test_proxies_in_the_environment_are_ignored(gateway, provider, bystander, tool):
    assert gateway.call(tool).ok
    assert provider.requests
    assert bystander.requests == []


def test_connections_are_reused(gateway, provider):
    assert all(gateway.call("open").ok for _ in range(20))
    assert len({request.peer for request in provider.requests}) <= 2


def test_cookies_are_not_kept_from_one_call_for_the_next(gateway, provider):
    provider.on("/api/called", Reply.json({}, headers={"Set-Cookie": "session=first"}))
    assert all(gateway.call("open").ok for _ in range(2))
    assert "Cookie" not in provider.requests[1].headers
