"""Connections that nobody uses cannot keep callers out, even when they outnumber Envoy's file descriptors."""

import pytest

from harness import eventually, registry, rest_provider, rest_tool, usage
from harness.abuse import DescriptorLimitedGateway, count_closed, open_connections

CONNECTION_COUNT = 1100


@pytest.fixture(scope="module")
def gateway(scripted):
    usage.allow_many_files()
    tools = registry({"rest": rest_provider(scripted.url)}, {"tool": rest_tool("rest", "/tool")})
    with DescriptorLimitedGateway(tools) as gateway:
        yield gateway


@pytest.mark.parametrize(
    "greeting",
    [b"", b"GET /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"],
    ids=["silent", "after-a-401", "http2"],
)
def test_idle_connections_are_closed_and_a_new_caller_is_served(gateway, greeting):
    token = gateway.token()
    with open_connections(gateway.url, CONNECTION_COUNT, greeting) as idle:
        assert gateway.connect(token).call("tool").ok
        eventually(lambda: count_closed(idle) > CONNECTION_COUNT / 2)
