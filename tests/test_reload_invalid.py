"""A withdrawal of access takes effect even when another part of the same change cannot load."""

import copy
import itertools
import json

import pytest

from harness import AGENT, Gateway, RpcError, eventually, registry, rest_provider, rest_tool
from harness.telemetry import TELEMETRY, metric

OTHER_AGENT, NEW_AGENT = "other", "new"
AMOUNT_SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}}
revisions = itertools.count()


def build_amount_grants(maximum):
    return [{"agents": [AGENT], "allow": [{"field": "amount", "range": {"max": maximum}}]}]


def build_files(provider):
    billing_tools = {
        "untouched": rest_tool("billing", "/untouched"),
        "withdrawn": rest_tool("billing", "/withdrawn", agents=[OTHER_AGENT, AGENT]),
        "refund": rest_tool(
            "billing", "/refund", input_schema=AMOUNT_SCHEMA, agents=[], grants=build_amount_grants(100)
        ),
        "approved": rest_tool("billing", "/approved"),
    }
    return {
        "billing": registry({"billing": rest_provider(provider.url)}, billing_tools),
        "search": registry({"search": rest_provider(provider.url)}, {"find": rest_tool("search", "/find")}),
        "wiki": registry({"wiki": rest_provider(provider.url)}, {"page": rest_tool("wiki", "/page")}),
    }


def write_files(gateway, files):
    """Replaces the whole directory in one step. A file is a registry or its text."""
    directory = gateway.folder / f"revision-{next(revisions)}"
    directory.mkdir()
    for name, content in files.items():
        (directory / f"{name}.json").write_text(content if isinstance(content, str) else json.dumps(content))
    (gateway.folder / "next").symlink_to(directory.name)
    (gateway.folder / "next").replace(gateway.folder / "registry")


def get_outcome(gateway, tool, arguments=None, agent=AGENT):
    try:
        return gateway.call(tool, arguments, agent).reason or "ok"
    except RpcError as error:
        return error.code


@pytest.fixture(scope="module")
def gateway(scripted):
    gateway = Gateway({}, {"registry": "registry", **TELEMETRY})
    write_files(gateway, build_files(scripted))
    with gateway:
        yield gateway


@pytest.fixture
def files(gateway, provider):
    """The valid files, which are in force when the test starts."""
    files, marker = build_files(provider), f"marker_{next(revisions)}"
    files["billing"]["tools"][marker] = rest_tool("billing", "/marker")
    write_files(gateway, files)
    eventually(lambda: marker in gateway.list_tools() and metric(gateway, "registry_valid") == 1)
    return copy.deepcopy(files)


def add_invalid_entry(files):
    files["billing"]["tools"]["invalid"] = rest_tool("billing", "/invalid", risk="raed")
    return "tools.invalid.risk"


def add_typo_to_same_entry(files):
    files["billing"]["tools"]["withdrawn"]["descripton"] = "A typo."
    return "tools.withdrawn.descripton"


def add_trailing_comma(files):
    files["billing"] = json.dumps(files["billing"])[:-1] + ",}"
    return "billing.json:1: trailing comma"


def add_typo_to_other_file(files):
    files["search"]["providers"]["search"]["transport"] = "htp"
    return "providers.search.transport"


def truncate_other_file(files):
    files["search"] = json.dumps(files["search"])[:40]
    return "search.json:1"


def repeat_name_in_other_file(files):
    files["search"]["tools"]["untouched"] = rest_tool("search", "/find", agents=[NEW_AGENT])
    return "duplicate name"


@pytest.mark.parametrize(
    "add_mistake",
    [
        add_invalid_entry,
        add_typo_to_same_entry,
        add_trailing_comma,
        add_typo_to_other_file,
        truncate_other_file,
        repeat_name_in_other_file,
    ],
)
def test_an_invalid_change_restricts_access_and_never_widens_it(gateway, files, add_mistake):
    tools, log_length = files["billing"]["tools"], len(gateway.process.stderr)
    tools["withdrawn"]["agents"] = [OTHER_AGENT, NEW_AGENT]
    tools["refund"]["grants"] = build_amount_grants(10)
    tools["approved"]["approval"] = True
    tools["added"] = rest_tool("billing", "/added")
    del files["wiki"]
    expected_message = add_mistake(files)
    write_files(gateway, files)

    eventually(lambda: "page" not in gateway.list_tools())
    assert [get_outcome(gateway, tool) for tool in ("withdrawn", "page", "added")] == [-32602] * 3
    assert [get_outcome(gateway, "withdrawn", agent=agent) for agent in (OTHER_AGENT, NEW_AGENT)] == ["ok", -32602]
    assert [get_outcome(gateway, "refund", {"amount": amount}) for amount in (10, 11)] == ["ok", "policy_denied"]
    assert get_outcome(gateway, "approved") == "approval_required"
    assert [get_outcome(gateway, tool) for tool in ("untouched", "find")] == ["ok", "ok"]
    assert gateway.list_tools(NEW_AGENT).keys().isdisjoint(tools)

    eventually(lambda: metric(gateway, "registry_valid") == 0)
    eventually(lambda: expected_message in "".join(gateway.process.stderr[log_length:]))
    assert (gateway.cli("validate").returncode, gateway.cli("up").returncode) == (1, 2)


def test_a_file_that_is_removed_after_the_mistake_stops_its_tools_and_is_logged(gateway, files):
    truncate_other_file(files)
    write_files(gateway, files)
    eventually(lambda: metric(gateway, "registry_valid") == 0)
    log_length = len(gateway.process.stderr)
    (gateway.folder / "registry/wiki.json").unlink()
    eventually(lambda: get_outcome(gateway, "page") == -32602)
    eventually(lambda: 'withdrawn_tools="page"' in "".join(gateway.process.stderr[log_length:]))
    assert get_outcome(gateway, "find") == "ok"


def test_removing_the_last_file_stops_its_tools(gateway, files):
    write_files(gateway, {})
    eventually(lambda: get_outcome(gateway, "untouched") == -32602)


@pytest.mark.parametrize(
    ("provider_keys", "expected_message"),
    [
        ({"auth_env": "UNSET_VARIABLE"}, "UNSET_VARIABLE is not set"),
        ({"tls": {"ca_file": "absent.pem"}}, "absent.pem"),
    ],
)
def test_only_a_provider_that_cannot_be_set_up_is_unavailable(
    gateway, files, provider, provider_keys, expected_message
):
    files["wiki"]["providers"]["wiki"] |= provider_keys
    files["billing"]["tools"]["withdrawn"]["agents"] = [NEW_AGENT]
    write_files(gateway, files)

    eventually(lambda: "withdrawn" not in gateway.list_tools())
    assert [get_outcome(gateway, "withdrawn", agent=agent) for agent in (AGENT, NEW_AGENT)] == [-32602, "ok"]
    assert [get_outcome(gateway, "page", agent=agent) for agent in (AGENT, NEW_AGENT)] == [
        "provider_unavailable",
        -32602,
    ]
    assert (get_outcome(gateway, "find"), provider.calls("/page")) == ("ok", [])
    eventually(lambda: metric(gateway, "registry_valid") == 0 and expected_message in gateway.log)
    assert gateway.cli("up").returncode == 2


def test_a_provider_recovers_when_its_file_appears_though_another_has_none(gateway, files, provider):
    credential_file = gateway.folder / "late-credential"
    files["wiki"]["providers"]["wiki"]["auth_file"] = str(credential_file)
    files["search"]["providers"]["search"]["auth_env"] = "UNSET_VARIABLE"
    write_files(gateway, files)
    eventually(lambda: get_outcome(gateway, "page") == "provider_unavailable")
    credential_file.write_text("a-credential-that-came-late")
    eventually(lambda: get_outcome(gateway, "page") == "ok")
    assert provider.calls("/page")[-1].headers["Authorization"] == "Bearer a-credential-that-came-late"
    assert (get_outcome(gateway, "find"), metric(gateway, "registry_valid")) == ("provider_unavailable", 0)
