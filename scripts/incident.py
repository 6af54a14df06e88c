"""Plays an incident through the demo's gateway, with the official MCP client. `make demo` starts here."""

import asyncio
import json
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

from mcp import Client
from mcp.types import CallToolResult, TextContent

from harness.sdk_client import sdk_client
from scripts.demo import AGENT, Demo, running
from scripts.process import StartError

USER = "on-call-engineer"
BOLD, DIM, RED, GREEN, YELLOW = 1, 2, 31, 32, 33


def main() -> None:
    print("Starting Toolshed, two providers and a firewall. Envoy takes a few seconds to load the filter.", flush=True)
    try:
        with tempfile.TemporaryDirectory() as scratch, running(Path(scratch)) as demo:
            asyncio.run(play(demo))
    except StartError as error:
        sys.exit(str(error))
    print("\nTo do the same by hand, follow docs/start/tutorial.md.")


async def play(demo: Demo) -> None:
    async with sdk_client(demo.url, demo.cli("token", "--agent", AGENT, "--user", USER)) as agent:
        scene("Checkout is failing. The agent searches the tools that it is granted.")
        await call(agent, "search_tools", query="security findings", limit=1)

        scene("It reads the findings. The password in them never reaches it.")
        await call(agent, "security_findings", service="checkout")

        scene("It files a ticket in another team's project, and a rule refuses.")
        await call(agent, "ticket_create", project="PAY", title="Checkout fails one payment in five")

        scene("It files the ticket in its own project.")
        await call(agent, "ticket_create", project="INC", title="Checkout fails one payment in five")

        scene("Another finding carries a prompt injection, and the firewall withholds it.")
        await call(agent, "security_findings", service="wiki")

        scene("It asks to restart checkout. That is destructive, so the call is held.")
        held = await call(agent, "service_restart", service="checkout")

        scene("A person reads the exact call, and approves it.")
        command(demo, "approvals", "list")
        command(demo, "approvals", "approve", (held.meta or {})["toolshed/approval_id"])

        scene("The agent repeats the call. It runs once; a second restart would need a new approval.")
        await call(agent, "service_restart", service="checkout")
        await call(agent, "service_restart", service="checkout")

    scene("The audit trail ties it together, and holds no arguments or results.")
    for event in map(json.loads, demo.config.with_name("audit.jsonl").read_text().splitlines()):
        approval = " by ".join(event[key] for key in ("approval_id", "approver") if key in event)
        print(f"  {event['tool']:<19}{event['outcome']:<20}{approval}".rstrip())


async def call(agent: Client, tool: str, **arguments: Any) -> CallToolResult:
    print(f"  {styled('agent >', DIM)} {tool} {json.dumps(arguments)}")
    result = await agent.call_tool(tool, arguments)
    outcome = (result.meta or {}).get("toolshed/reason", "tool_error" if result.is_error else "ok")
    text = " ".join(block.text for block in result.content if isinstance(block, TextContent))
    print(f"  {styled(outcome, {'ok': GREEN, 'approval_required': YELLOW}.get(outcome, RED))}")
    print(textwrap.fill(text, 110, initial_indent="    ", subsequent_indent="    ", break_long_words=False))
    return result


def command(demo: Demo, *arguments: str) -> None:
    print(f"  {styled('person $', DIM)} toolshed {' '.join(arguments)}")
    print(textwrap.indent(demo.cli(*arguments), "    "))


def scene(caption: str) -> None:
    print(f"\n{styled(caption, BOLD)}", flush=True)


def styled(text: str, code: int) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if sys.stdout.isatty() else text


if __name__ == "__main__":
    main()
