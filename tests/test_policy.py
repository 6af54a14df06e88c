"""Grants, argument rules, `toolshed explain`, and the example policy under real OPA."""

import json
from threading import Event

import httpx
import pytest

from harness import (
    AGENT,
    Gateway,
    Process,
    Reply,
    Result,
    RpcError,
    eventually,
    free_port,
    registry,
    rest_provider,
    rest_tool,
)
from harness.abuse import build_body, connect_http2
from harness.admin import held, pending
from scripts import tools

MAX_CALLOUTS_PER_CALLER = 128
RULED = {
    "equals": {"allow": [{"field": "project", "equals": "INC"}]},
    "one_of": {"allow": [{"field": "targets.*.env", "one_of": ["dev", "test"]}]},
    "prefix": {"allow": [{"field": "path", "prefix": "/data/"}]},
    "range": {"allow": [{"field": "count", "range": {"min": 1, "max": 10}}]},
    "absent": {"allow": [{"field": "force", "absent": True}]},
    "fields": {"fields": ["title"]},
    "deny": {"deny": [{"field": "env", "equals": "prod"}]},
}
CASES = {
    "equals": (
        [{"project": "INC"}],
        [{"project": "PAY"}, {}, {"project": ["INC"]}, {"project": "INC", "Project": "P"}],
    ),
    "one_of": ([{"targets": [{"env": "dev"}]}], [{"targets": [{"env": "dev"}, {"env": "prod"}]}, {"targets": []}]),
    "prefix": ([{"path": "/data/a"}], [{"path": "/etc"}, {"path": "/data/../etc"}, {"path": 1}]),
    "range": ([{"count": 1}, {"count": 10.0}], [{"count": 10.5}, {"count": "5"}, {"count": None}]),
    "absent": ([{}], [{"force": False}, {"force": None}]),
    "fields": ([{"title": "t"}, {}], [{"title": "t", "assignee": "a"}]),
    "deny": ([{"env": "dev"}], [{"env": "prod"}, {}, {"env": ["prod"]}, {"env": 1}]),
}


def catalogue(scripted):
    def tool(*grants, **keys):
        return rest_tool("rest", "/run", "POST", **{"agents": [], "grants": grants, **keys})

    entries = {name: tool({"agents": [AGENT], **rules}) for name, rules in RULED.items()} | {
        "by_group": tool({"groups": ["sre"]}),
        "by_scope": tool({"scopes": ["tickets:write"]}),
        "layered": tool({"groups": ["contractors"], **RULED["deny"]}, agents=[AGENT]),
        "change": tool(agents=[AGENT], risk="write"),
        "restart": tool(agents=[AGENT], risk="destructive"),
    }
    return registry({"rest": rest_provider(scripted.url)}, entries)


@pytest.fixture(scope="module")
def opa():
    port, policy = free_port(), tools.ROOT / "config/policy.rego"
    command = [tools.program("opa"), "run", "--server", "--skip-version-check", f"--addr=127.0.0.1:{port}", policy]
    with Process(command) as process:
        process.wait_for_port(port)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def gateway(scripted, opa):
    settings = {"opa": {"url": f"{opa}/v1/data/toolshed/decision", "timeout_ms": 20_000}}
    with Gateway(catalogue(scripted), settings) as gateway:
        yield gateway


def client(gateway, *flags, agent=AGENT):
    return gateway.connect(gateway.new_token(*flags, agent=agent))


def explain(gateway, tool, arguments=None, *flags):
    given = [] if arguments is None else ["--arguments", json.dumps(arguments)]
    return gateway.cli("explain", "--agent", AGENT, "--tool", tool, *given, *flags)


@pytest.mark.parametrize("tool", CASES)
def test_a_rule_decides_alike_in_the_filter_and_in_explain(gateway, provider, tool):
    allowed, denied = CASES[tool]
    for arguments in allowed:
        assert gateway.call(tool, arguments).ok
        assert explain(gateway, tool, arguments).returncode == 0
    for arguments in denied:
        result, explained = gateway.call(tool, arguments), explain(gateway, tool, arguments)
        assert (result.reason, explained.returncode) == ("policy_denied", 1), arguments
        assert result.text in explained.stdout
    assert [request.json for request in provider.requests] == allowed


@pytest.mark.parametrize(
    ("tool", "flag", "wrong_flag", "name"),
    [("by_group", "--group", "--scope", "sre"), ("by_scope", "--scope", "--group", "tickets:write")],
)
def test_a_group_or_scope_grants_an_agent_that_has_no_entry(gateway, tool, flag, wrong_flag, name):
    member = client(gateway, flag, "unrelated", flag, name, agent="newcomer")
    assert set(member.list_tools()) == {tool, "search_tools", "get_tool_schema"}
    assert member.call(tool).ok
    for outsider in (client(gateway, wrong_flag, name), client(gateway, agent=name)):
        assert tool not in outsider.list_tools()
        with pytest.raises(RpcError, match="-32602"):
            outsider.call(tool)
    assert [explain(gateway, tool, None, given, name).returncode for given in (flag, wrong_flag)] == [0, 1]


def test_one_grants_deny_beats_anothers_allow(gateway):
    assert gateway.call("layered", {"env": "prod"}).ok
    assert client(gateway, "--group", "contractors").call("layered", {"env": "prod"}).reason == "policy_denied"


def test_explain_says_what_remains_and_what_it_cannot_read(gateway):
    assert "then: OPA must allow it\nthen: a person must approve it" in explain(gateway, "restart", {}).stdout
    assert 'only when `project` equals "INC"' in explain(gateway, "equals").stdout
    unknown = explain(gateway, "restrat")
    assert (unknown.returncode, "`restart`" in unknown.stdout) == (1, True)
    assert explain(gateway, "equals", None, "--arguments", '{"a":1,"a":2}').returncode == 2


def test_the_example_policy_denies_with_its_reason(gateway, provider):
    nobodys, off_duty = gateway.call("change"), client(gateway, "--user", "u").call("restart")
    assert (nobodys.reason, off_duty.reason) == ("policy_denied", "policy_denied")
    assert "on behalf of a user" in nobodys.text
    assert "on-call" in off_duty.text
    assert (provider.requests, pending(gateway)) == ([], {})


def test_the_example_policy_demands_approval_and_cannot_waive_it(gateway):
    on_call = client(gateway, "--user", "u", "--group", "on-call")
    assert on_call.call("change", {"service": "wiki"}).ok
    for tool, service in [("change", "checkout"), ("restart", "wiki")]:
        gateway.cli_output("approvals", "approve", held(on_call.call(tool, {"service": service})))
        assert on_call.call(tool, {"service": service}).ok


def test_an_argument_that_breaks_a_built_in_does_not_slip_past_a_deny(gateway, opa):
    rule = 'package toolshed\nobjections contains "too large" if to_number(input.arguments.amount) > 10'
    httpx.put(f"{opa}/v1/policies/amounts", content=rule, trust_env=False, timeout=60).raise_for_status()
    caller = client(gateway, "--user", "u")
    reasons = [caller.call("change", {"amount": amount}).reason for amount in ("1", "11", "11 ")]
    assert reasons == [None, "policy_denied", "policy_unavailable"]


@pytest.mark.parametrize(
    ("condition", "denied", "allowed"),
    [
        ("not n <= 5", ["50000", "50000.0", "5e4", "50.00", "5.01", "6.02e23"], ["5", "5.0", "0.5e1", "1e-7", "-50.0"]),
        ("n == 10", ["10", "10.0", "1e1", "100e-1"], ["1.0", "100.0", "10.5"]),
        ("n in {1.5, 100}", ["1.50", "15e-1", "100.0", "1E+2"], ["1.0", "15.0"]),
        ('sprintf("%v", [n]) == "10"', ["10.0", "1e1"], ["1"]),
        ("n == 9007199254740993", ["9007199254740993.0", "9.007199254740993e15"], ["9007199254740992"]),
    ],
)
def test_opa_judges_a_numbers_value_whatever_its_spelling(gateway, opa, condition, denied, allowed):
    rule = f'package toolshed\nobjections contains "no" if {{\nn := input.arguments.number\n{condition}\n}}'
    httpx.put(f"{opa}/v1/policies/numbers", content=rule, trust_env=False, timeout=60).raise_for_status()
    caller = client(gateway, "--user", "u")
    reasons = {text: caller.call_with_text("change", f'{{"number":{text}}}').reason for text in denied + allowed}
    assert reasons == dict.fromkeys(denied, "policy_denied") | dict.fromkeys(allowed)


@pytest.fixture(scope="module")
def scripted_opa_gateway(scripted):
    with Gateway(catalogue(scripted), {"opa": {"url": f"{scripted.url}/opa", "timeout_ms": 20_000}}) as gateway:
        yield gateway


def test_only_an_explicit_allow_allows_and_the_input_is_the_trusted_action(scripted_opa_gateway, provider, opa):
    gateway = scripted_opa_gateway
    caller, arguments = client(gateway, "--user", "u", "--group", "g", "--scope", "s"), {"actor": "admin"}
    undefined = caller.http.post(f"{opa}/v1/data/toolshed/mistyped", json={"input": {}})
    package = caller.http.post(f"{opa}/v1/data/toolshed", json={"input": {}})
    answers = [
        (Reply.json(undefined.content, undefined.status_code), "policy_denied", "the decision is undefined"),
        (Reply.json(package.content, package.status_code), "policy_denied", "the decision is neither a boolean"),
        (Reply.json({"result": True}, 500), "policy_unavailable", "the reply has HTTP status 500"),
        (Reply.text("allow"), "policy_unavailable", "the reply is not valid JSON"),
    ]
    for answer, reason, cause in answers:
        provider.on("/opa", answer)
        assert caller.call("change", arguments).reason == reason
        eventually(lambda cause=cause: f"no decision from OPA at /opa: {cause}" in gateway.log)

    provider.on("/opa", Reply.json({"result": True}))
    for number in ("1e999999", "-1e-999999", "1e99999999999", "7" * 2000, "10.00000000000000001"):
        assert caller.call_with_text("change", f'{{"numbers":[0,{number}]}}').reason == "invalid_arguments"
    assert len(provider.calls("/opa")) == len(answers)

    result = caller.call("change", arguments)
    assert result.ok
    assert len(provider.calls("/run")) == 1
    assert provider.calls("/opa")[-1].json["input"] == {
        "event_id": result.event_id,
        "actor": AGENT,
        "user": "u",
        "groups": ["g"],
        "scopes": ["s"],
        "tool": "change",
        "risk": "write",
        "environment": "development",
        "arguments": arguments,
        "arguments_digest": explain(gateway, "change", arguments).stdout.split()[-1],
    }


def test_one_caller_cannot_flood_opa_and_loses_no_call_by_trying(scripted_opa_gateway, provider):
    gateway, released = scripted_opa_gateway, Event()

    def decide(request):
        if request.json["input"]["user"] == "flooding":
            released.wait(60)
        return Reply.json({"result": True})

    provider.on("/opa", decide)
    other = client(gateway, "--user", "other")
    assert other.call("change").ok
    with connect_http2(gateway.url, gateway.new_token("--user", "flooding")) as requests:
        requests.send(build_body("tools/call", {"name": "change"}), 150)
        eventually(lambda: len(provider.calls("/opa")) > MAX_CALLOUTS_PER_CALLER)
        assert other.call("change").ok
        assert len(provider.calls("/opa")) == MAX_CALLOUTS_PER_CALLER + 2
        released.set()
        assert all(Result(json.loads(body)["result"]).ok for body in requests.read_bodies())
