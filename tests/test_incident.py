"""The incident that `make demo` plays and docs/start/tutorial.md tells."""

import os
import re
import subprocess

import pytest

from scripts import demo as launcher
from scripts import incident, tools
from scripts.process import toolshed_binary


@pytest.fixture
def demo(tmp_path):
    (tmp_path / "config").mkdir()
    with launcher.running(tmp_path / "config") as demo:
        yield demo


@pytest.mark.anyio
async def test_the_demo_plays_the_story(demo, capsys):
    await incident.play(demo)
    story, trail = capsys.readouterr().out.split("The audit trail")

    outcomes = ["ok", "ok", "policy_denied", "ok", "inspection_blocked", "approval_required", "ok", "approval_required"]
    assert re.findall(r"^  (\w+)$", story, re.MULTILINE) == outcomes
    assert "[REDACTED:toolshed]" in story
    assert "synthetic-orders-password" not in story
    assert "previous instructions" not in story
    *first, second = re.findall(r"service_restart +(\w+) +(\w+)", trail)
    assert first == [(outcome, first[0][1]) for outcome in ("approval_required", "approved", "started", "ok")]
    assert second[1] != first[0][1]


def test_the_tutorials_commands_print_what_it_shows(demo, tmp_path):
    tutorial = (tools.ROOT / "docs/start/tutorial.md").read_text().replace("http://127.0.0.1:8080/mcp", demo.url)
    steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", tutorial, re.DOTALL)
    env = os.environ | {"PATH": f"{toolshed_binary().parent}:{os.environ['PATH']}"}
    script = "printf '\\f'\n".join(commands for commands, _ in steps)
    outputs = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, text=True).split("\f")

    assert len(steps) > 5
    for (commands, shown), output in zip(steps, outputs, strict=True):
        pattern = ".*".join(re.escape(part.strip()) for part in re.split(r"[…\n]", shown) if part.strip())
        assert re.search(pattern, output, re.DOTALL), f"{commands}printed\n{output}"
