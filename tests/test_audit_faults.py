"""The audit log under a flood of refusals, a stalled volume and a slow sync."""

import fcntl
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import Reply, SplitGateway, eventually, registry, rest_provider, rest_tool
from harness.gateway import count_calls
from harness.laptop import Laptop
from harness.telemetry import TELEMETRY, held_call, metric, probe

BURST_SIZE = 100
WRITE_TIMEOUT_SECONDS = 2
FLOODER = "flooder"


@pytest.fixture(scope="module")
def shared_gateway(scripted):
    tools = {
        "read": rest_tool("rest", "/read"),
        "write": rest_tool("rest", "/write", "POST", risk="write"),
        "item": rest_tool("rest", "/items/{id}", agents=[FLOODER]),
        "small": rest_tool("rest", "/small", agents=[FLOODER], max_output_bytes=1),
    }
    with SplitGateway(registry({"rest": rest_provider(scripted.url)}, tools), TELEMETRY) as gateway:
        yield gateway


@pytest.fixture
def gateway(shared_gateway, request):
    """A new dispatcher, with an audit log of its own."""
    shared_gateway.restart_dispatcher({"audit": {"path": f"{request.node.name}.jsonl"}})
    eventually(lambda: shared_gateway.call("read").ok)
    return shared_gateway


def get_log_path(gateway):
    return gateway.folder / gateway.settings["audit"]["path"]


def flood(gateway, call_count):
    """A third each: unknown tools that all differ, a tool that is not granted, and invalid arguments."""
    for index in range(call_count):
        name = [f"unknown_{index}", "read", "item"][index % 3]
        gateway.rpc("tools/call", {"name": name, "arguments": {}}, FLOODER)


def test_a_flood_of_varied_refusals_is_counted_exactly_and_flushed_at_shutdown(gateway, provider):
    start = time.monotonic()
    flood(gateway, 900)
    seconds = time.monotonic() - start
    gateway.rpc("tools/call", {"name": "typo", "arguments": {}})
    assert "count" not in gateway.audit(tool="typo")[0], "another caller's refusal has its own event"
    provider.on("/small", Reply.text("too large"))
    withheld = [gateway.call("small", agent=FLOODER) for _ in range(5)]
    assert [event["event_id"] for event in gateway.audit(tool="small")] == [result.event_id for result in withheld]
    assert metric(gateway, "calls_total", outcome="not_granted") == 300

    assert gateway.dispatcher.stop() == 0
    for outcome in ("unknown_tool", "not_granted", "invalid_arguments"):
        assert count_calls(gateway.audit(agent=FLOODER, outcome=outcome)) == 300
    assert count_calls(gateway.audit(agent=FLOODER, tool="read", provider="rest")) == 300
    events = gateway.audit(agent=FLOODER, execution_status="not_executed")
    assert not any("count" in event for event in events[:BURST_SIZE])
    # One more event each second, and seven counted ones every five.
    assert len(events) <= BURST_SIZE + 3 * seconds + 20


def test_counts_are_written_while_the_gateway_runs(gateway):
    flood(gateway, 300)
    eventually(lambda: count_calls(gateway.audit(agent=FLOODER)) == 300)
    counted = gateway.audit(tool="(other)")[0]
    assert counted["first_time"] < counted["time"]
    assert (counted["agent"], counted["outcome"]) == (FLOODER, "unknown_tool")


def test_toolshed_run_counts_repeated_refusals_and_flushes_them_at_exit():
    laptop = Laptop()
    laptop.trust({"deny_hosts": ["127.0.0.2"]})
    with laptop.run() as agent:
        done = agent.execute("curl", "--silent", "http://127.0.0.2/[1-500]")
        assert done.stdout.count("refused by the profile") == 500
        agent.process.communicate()
    events = laptop.audit(outcome="egress_blocked", host="127.0.0.2")
    assert count_calls(events) == 500
    assert len(events) < 2 * BURST_SIZE


def check_calls_are_refused_in_time(gateway, provider):
    """Returns the event id of a call that ran, and whose result was withheld."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(gateway.connect(gateway.token()).call, "read")
        eventually(lambda: provider.calls("/read") or pending.done())
        assert probe(gateway, "/livez") == 200
        withheld = pending.result()
    assert (withheld.reason, withheld["_meta"]["toolshed/execution_status"]) == ("audit_unavailable", "executed")
    assert metric(gateway, "audit_failing") == 1

    start = time.monotonic()
    refused = gateway.call("write")
    assert time.monotonic() - start < 2 * WRITE_TIMEOUT_SECONDS
    assert (refused.reason, refused["_meta"]["toolshed/execution_status"]) == ("audit_unavailable", "not_executed")
    assert provider.calls("/write") == []
    return withheld.event_id


@contextmanager
def stall_file(path):
    """Rotates `path` to a file with a lease on it, so that the system blocks whoever opens it."""
    path.rename(path.with_suffix(".1"))
    with path.open("w") as file:
        # The holder is notified by a signal, and this one is ignored by default.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


def test_a_stalled_file_refuses_calls_in_time_and_ends_with_the_true_outcomes(gateway, provider):
    provider.requests.clear()
    with stall_file(get_log_path(gateway)):
        withheld_id = check_calls_are_refused_in_time(gateway, provider)
    eventually(lambda: gateway.call("read").ok)
    last_event = gateway.audit(event_id=withheld_id)[-1]
    assert (last_event["outcome"], last_event["execution_status"]) == ("audit_unavailable", "executed")
    assert [event["outcome"] for event in gateway.audit(tool="write")] == ["audit_unavailable"]
    assert metric(gateway, "audit_failing") == 0


def test_a_full_pipe_never_gets_ok_for_a_withheld_result(gateway, provider):
    os.mkfifo(gateway.folder / "pipe")
    with os.fdopen(os.open(gateway.folder / "pipe", os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        gateway.restart_dispatcher({"audit": {"path": "pipe"}})
        eventually(lambda: gateway.call("read").ok)
        provider.requests.clear()
        with suppress(BlockingIOError):
            while True:
                os.write(pipe.fileno(), b"\n")
        withheld_id = check_calls_are_refused_in_time(gateway, provider)

        text = pipe.read()
        eventually(lambda: gateway.call("read").ok)
        events = [json.loads(line) for line in (text + pipe.read()).splitlines() if line]
    assert [event["outcome"] for event in events if event["event_id"] == withheld_id] == ["audit_unavailable"]


def test_the_event_right_after_the_file_is_deleted_is_in_a_new_file(gateway):
    get_log_path(gateway).unlink()
    event_id = gateway.call("read").event_id
    assert [event["event_id"] for event in gateway.audit()] == [event_id]


def test_events_wait_for_a_log_that_cannot_be_opened(gateway, provider):
    path = get_log_path(gateway)
    with held_call(gateway, provider, "write") as call:
        path.rename(path.with_suffix(".1"))
        path.mkdir()
        withheld = call.finish()
    assert withheld.reason == "audit_unavailable"
    flood(gateway, 150)
    path.rmdir()
    eventually(lambda: path.exists() and count_calls(gateway.audit(agent=FLOODER)) == 150)
    assert [event["outcome"] for event in gateway.audit(event_id=withheld.event_id)] == ["audit_unavailable"]


def test_writes_wait_for_a_shared_sync_and_reads_do_not(gateway, provider, tmp_path, monkeypatch):
    library, sync_log, hold_file = tmp_path / "hold_sync.so", tmp_path / "syncs", tmp_path / "hold"
    source = Path(__file__).parent / "harness/hold_sync.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-w", "-o", library, source], check=True)
    clients = [gateway.connect(gateway.token()) for _ in range(8)]
    preload = {"LD_PRELOAD": str(library), "SYNC_LOG": str(sync_log), "SYNC_HOLD": str(hold_file)}
    monkeypatch.setattr(gateway, "env", gateway.env | preload)
    gateway.restart_dispatcher()
    eventually(lambda: gateway.call("read").ok)
    sync_log.write_text("")

    hold_file.touch()
    with ThreadPoolExecutor(len(clients)) as pool:
        try:
            writes = [pool.submit(client.call, "write") for client in clients]
            eventually(lambda: len(gateway.audit(outcome="started")) == len(clients))
            assert gateway.call("read").ok
            assert provider.calls("/write") == []
        finally:
            hold_file.unlink()
    assert [write.result().reason for write in writes] == [None] * len(clients)
    assert len(sync_log.read_text()) in {1, 2}
