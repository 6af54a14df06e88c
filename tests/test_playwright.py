"""Playwright's real MCP server, which keeps a browser for each session, directly and through two replicas."""

import re
from contextlib import AsyncExitStack

import anyio
import pytest

from harness import Reply, SplitGateway, eventually, mcp_provider, mcp_tool, registry, servers
from harness.sdk_client import sdk_client

CALLERS = [(agent, user) for agent in ("agent", "other") for user in ("first", "second")]
TOOLS = ["browser_navigate", "browser_snapshot", "browser_evaluate"]
# The server ends a session 8 s after its client stops answering pings.
HEARTBEAT_SECONDS = 9


@pytest.fixture(scope="module")
def playwright():
    with servers.playwright_mcp() as url:
        yield url


@pytest.fixture(scope="module")
def replicas(playwright, redis):
    tools = {name: mcp_tool("browser", agents=["agent", "other"]) for name in TOOLS}
    entries = registry({"browser": mcp_provider(playwright, timeout_ms=120_000)}, tools)
    settings, env = {"quotas": {"redis_url_env": "REDIS_URL"}}, {"REDIS_URL": redis.url}
    with SplitGateway(entries, settings, env) as first, SplitGateway(entries, settings, env) as second:
        yield first, second


def serve_page(request):
    (name,) = request.query.get("name", ["nobody"])
    headers = {"Content-Type": "text/html", "Set-Cookie": f"{name}=signed-in"}
    return Reply(f"<title>{name}</title><h1>The page of {name}</h1>".encode(), headers=headers)


async def call(client, tool, **arguments):
    """The result's text, less the names of the server's own files, which hold a session's directory and the time."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return re.sub(r"\w+/\w+-\d{4}-\d\d-\d\dT[\d-]+Z", "FILE", "\n".join(block.text for block in result.content))


async def read_state(client):
    return [
        await call(client, "browser_snapshot"),
        await call(client, "browser_evaluate", function="() => document.cookie"),
    ]


async def run_script(clients, site):
    """Each caller looks, then opens its own page. Returns what each saw, with its state once all have done so."""
    seen = {}
    for (agent, user), (first, second) in clients.items():
        blank = await call(first, "browser_snapshot")
        seen[agent, user] = [blank, await call(second, "browser_navigate", url=f"{site}/page?name={agent}-{user}")]

    async def add_state(caller, client):
        seen[caller] += await read_state(client)

    async with anyio.create_task_group() as group:
        for caller, (first, _) in clients.items():
            group.start_soon(add_state, caller, first)
    return seen


@pytest.mark.anyio
async def test_each_caller_sees_what_its_own_direct_connection_shows(replicas, playwright, provider):
    provider.on("/page", serve_page)
    async with AsyncExitStack() as stack:
        direct = {caller: [await stack.enter_async_context(sdk_client(playwright, "none"))] * 2 for caller in CALLERS}
        expected = await run_script(direct, provider.url)
    for (agent, user), (blank, _, snapshot, cookie) in expected.items():
        assert "about:blank" in blank
        assert f"The page of {agent}-{user}" in snapshot
        assert f'"{agent}-{user}=signed-in"' in cookie

    async with AsyncExitStack() as stack:
        clients = {
            (agent, user): [
                await stack.enter_async_context(sdk_client(each.url, each.new_token("--user", user, agent=agent)))
                for each in replicas
            ]
            for agent, user in CALLERS
        }
        seen = await run_script(clients, provider.url)
        for replica in replicas:
            replica.dispatcher.kill()
        await anyio.sleep(HEARTBEAT_SECONDS)
        replicas[1].start_dispatcher()
        eventually(lambda: replicas[1].rpc("tools/call", {"name": "absent"}).json().get("error"))
        after_restart = {caller: await read_state(second) for caller, (_, second) in clients.items()}
    for caller, results in expected.items():
        # The snapshot and the cookie, once more.
        assert "\n".join(seen[caller] + after_restart[caller]) == "\n".join(results + results[2:])
