"""Rules about paths and URLs hold in every spelling. The unit tests of `policy` have more spellings."""

import pytest

from harness import AGENT, Gateway, registry, rest_provider, rest_tool

RULES = {
    "deny_path": {"deny": [{"field": "value", "prefix": "/private/"}]},
    "deny_url": {"deny": [{"field": "value", "prefix": "https://bücher.example/admin/"}]},
    "deny_file": {"deny": [{"field": "value", "one_of": ["/etc/passwd", "/etc/shadow"]}]},
    "allow_path": {"allow": [{"field": "value", "prefix": "/data/"}]},
}
ORDINARY_VALUES = {
    "deny_path": ["/public/a", "/privateer/a", "/public//private/100% résumé%20.txt"],
    "deny_url": ["https://bücher.example/pages/admin/", "https://other.example/admin/"],
    "deny_file": ["/etc/hosts"],
    "allow_path": ["/data/a..b", "/data/a%20b"],
}
DENIED_VALUES = {
    "deny_path": ["//private/a", "/%70rivate/a", "/%2570rivate/a", "/./private/a", "\\Private\\a", "/\uff50rivate/a"],
    "deny_url": ["HTTPS://user@xn--bcher-kva.example.:443//%61dmin/a", "bücher.example/admin"],
    "deny_file": ["/etc//shadow", "/tmp/../etc/passwd", "file:///etc/passwd"],
    "allow_path": ["/data/%252e%252e/a", "/data/..;/a", "/data/\uff0e\uff0e/a", "//data/a"],
}


@pytest.fixture(scope="module")
def gateway(scripted):
    tools = {
        name: rest_tool("rest", "/run", "POST", agents=[], grants=[{"agents": [AGENT], **rules}])
        for name, rules in RULES.items()
    }
    with Gateway(registry({"rest": rest_provider(scripted.url)}, tools)) as gateway:
        yield gateway


@pytest.mark.parametrize("tool", RULES)
def test_only_ordinary_values_reach_the_provider_and_they_are_unchanged(gateway, provider, tool):
    for value in DENIED_VALUES[tool]:
        assert gateway.call(tool, {"value": value}).reason == "policy_denied", value
    for value in ORDINARY_VALUES[tool]:
        assert gateway.call(tool, {"value": value}).ok, value
    assert [request.json["value"] for request in provider.requests] == ORDINARY_VALUES[tool]


@pytest.mark.parametrize("segment", ["/é", "/a\\"])
def test_a_value_that_is_too_costly_to_normalize_is_denied(gateway, segment):
    result = gateway.call("deny_path", {"value": segment * 600_000})
    assert (result.reason, "too much to check" in result.text) == ("policy_denied", True)
