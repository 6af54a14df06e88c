"""How `toolshed up` ends."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from harness import Gateway, Reply, Scripted, eventually, registry, rest_provider, rest_tool
from harness.client import messages
from harness.laptop import Laptop
from harness.telemetry import TELEMETRY, held_call, probe
from scripts import tools
from scripts.process import is_listening, toolshed_binary

LARGE = "word " * 2_000_000


def gateway_for(provider, **settings):
    entries = {
        name: rest_tool("rest", f"/{name}", max_output_bytes=16 << 20) for name in ("slow", "working", "quick", "large")
    }
    return Gateway(registry({"rest": rest_provider(provider.url)}, entries), {**TELEMETRY, **settings})


def belongings(gateway):
    """The processes under `toolshed up`, and its private folder."""
    processes = psutil.Process(gateway.process.child.pid).children(recursive=True)
    folder = Path(processes[-1].cmdline()[-1]).parent
    assert (folder / "filter.wasm").exists()
    return processes, folder


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def are_gone(processes, folder):
    return all(map(has_ended, processes)) and not folder.exists()


def test_sigterm_fails_readiness_then_closes_the_port_then_lets_calls_finish(provider):
    provider.on("/large", Reply.text(LARGE))
    with (
        Scripted(Reply.json({"decision": "allow"})) as firewall,
        gateway_for(
            provider,
            dispatcher={"drain_delay_seconds": 3, "drain_seconds": 200},
            firewall={"url": f"{firewall.url}/slow", "timeout_ms": 100_000},
        ) as gateway,
    ):
        owned = belongings(gateway)
        assert probe(gateway, "/readyz") == 200
        with (
            gateway.client().stream("tools/call", {"name": "large", "arguments": {}}) as unread,
            held_call(gateway, provider, "working") as working,
            # Held by the firewall: the dispatcher has yet to hear of this one.
            held_call(gateway, firewall, "slow", Reply.json({"decision": "allow"})) as judged,
        ):
            # As systemd does by default, to every process of the service.
            for process in [*owned[0], gateway.process.child]:
                process.terminate()
            eventually(lambda: probe(gateway, "/readyz") == 503)
            assert "quick" in gateway.connect(gateway.token()).list_tools()

            eventually(lambda: not is_listening(httpx.URL(gateway.url).port))
            assert probe(gateway, "/livez") == 200
            assert judged.finish().ok
            assert working.finish().structured == {"done": True}
            with pytest.raises(subprocess.TimeoutExpired):
                gateway.process.child.wait(1)
            [reply] = messages(unread)
            assert reply["result"]["content"][0]["text"] == LARGE

        assert gateway.process.child.wait(60) == 0
        assert [event["outcome"] for event in gateway.audit()] == ["ok"] * 3
        assert are_gone(*owned)


def test_a_call_that_is_cut_off_at_the_deadline_is_answered_and_recorded(provider):
    with (
        gateway_for(provider, dispatcher={"drain_seconds": 1}) as gateway,
        held_call(gateway, provider, "slow") as call,
    ):
        gateway.process.child.terminate()
        result = call.future.result()
        assert result.reason == "gateway_unavailable"
        assert "shut down" in result.text
        assert gateway.process.child.wait(60) == 0
        assert [event["outcome"] for event in gateway.audit(event_id=result.event_id)] == ["gateway_unavailable"]


def test_sigkill_leaves_no_process_and_no_folder(provider):
    with gateway_for(provider) as gateway:
        owned = belongings(gateway)
        gateway.process.kill()
        eventually(lambda: are_gone(*owned))
        eventually(lambda: not is_listening(httpx.URL(gateway.url).port))


def wait_for_envoy(process_id):
    """Gives the descendants of a `toolshed` process, as soon as Envoy is the last of them."""

    def find_descendants():
        descendants = psutil.Process(process_id).children(recursive=True)
        return descendants if descendants and descendants[-1].name() == "envoy" else None

    return eventually(find_descendants)


def test_envoy_stops_when_every_other_process_is_killed(provider):
    gateway = gateway_for(provider)
    with gateway.spawn(toolshed_binary(), "up", "--config", gateway.config) as process:
        *helpers, envoy = wait_for_envoy(process.child.pid)
        run_directory = Path(envoy.cmdline()[-1]).parent
        for helper in helpers:
            helper.kill()
        process.kill()
        eventually(lambda: has_ended(envoy))
    shutil.rmtree(run_directory)


def test_envoy_under_a_launcher_stops_when_toolshed_run_is_killed(tmp_path):
    launcher = tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\n{shlex.quote(str(tools.envoy()))} "$@"\nexit\n')
    launcher.chmod(0o700)
    laptop = Laptop({"TOOLSHED_ENVOY": str(launcher)})
    laptop.trust("")
    with laptop.spawn("run", "--profile", "coding", "--", sys.executable, "-c", "") as process:
        try:
            descendants = wait_for_envoy(process.pid)
            assert "toolshed" not in [descendant.name() for descendant in descendants]
            run_directory = Path(descendants[-1].cmdline()[-1]).parent
        finally:
            process.kill()
    eventually(lambda: are_gone(descendants, run_directory))
