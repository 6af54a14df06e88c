"""Signals, a blocked standard error, a frozen Envoy and idle connections cost no call."""

import fcntl
import os
import pty
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest

from harness import Gateway, SplitGateway, eventually, free_port, registry, rest_provider, rest_tool
from harness.telemetry import get, held_call, metric, probe
from scripts.process import START_SECONDS, toolshed_binary

SOFT_DESCRIPTOR_LIMIT, HARD_DESCRIPTOR_LIMIT = 100, 256


def build_registry(provider):
    tools = {name: rest_tool("rest", f"/{name}") for name in ("quick", "slow")}
    return registry({"rest": rest_provider(provider.url)}, tools)


class BlockedStderrGateway(Gateway):
    """`toolshed up` with few descriptors, and a full pipe as its standard error."""

    def __init__(self, provider):
        self.telemetry_port = free_port()
        super().__init__(build_registry(provider), {"telemetry": {"listen": f"127.0.0.1:{self.telemetry_port}"}})

    def start(self):
        self.stderr_path = self.folder / "stderr"
        os.mkfifo(self.stderr_path)
        self.stderr_pipe = os.open(self.stderr_path, os.O_RDWR | os.O_NONBLOCK)
        self._running.callback(os.close, self.stderr_pipe)
        self.fill_stderr()
        limits = f"ulimit -Sn {SOFT_DESCRIPTOR_LIMIT}; ulimit -Hn {HARD_DESCRIPTOR_LIMIT}"
        script = f'{limits}; exec "$0" up --config "$1" 2>"$2"'
        self.process = self.spawn("sh", "-c", script, toolshed_binary(), self.config, self.stderr_path)
        self.url = self.process.ready()

    def listener(self, purpose):
        return f"http://127.0.0.1:{self.telemetry_port}"

    def fill_stderr(self):
        with pytest.raises(BlockingIOError):  # noqa: PT012
            while True:
                os.write(self.stderr_pipe, b"\n")

    def read_stderr(self):
        try:
            return os.read(self.stderr_pipe, fcntl.fcntl(self.stderr_pipe, fcntl.F_GETPIPE_SZ)).decode()
        except BlockingIOError:
            return ""

    def find_envoy(self):
        return psutil.Process(self.process.child.pid).children(recursive=True)[-1]


@pytest.fixture(scope="module")
def gateway(scripted):
    with BlockedStderrGateway(scripted) as gateway:
        yield gateway


@contextmanager
def freeze(process_id):
    os.kill(process_id, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process_id, signal.SIGCONT)


def test_a_full_standard_error_drops_and_counts_lines_and_blocks_neither_half(gateway, provider):
    # The filter logs a missing token from Envoy's one worker thread.
    assert gateway.connect("not-a-token").rpc("tools/list").status_code == 401
    # The dispatcher logs one line for each unknown key.
    gateway.write_registry(build_registry(provider) | {f"unknown_{index}": 0 for index in range(2000)})
    eventually(lambda: metric(gateway, "dropped_log_lines_total"))
    assert gateway.call("quick").ok

    chunks = []
    eventually(lambda: chunks.append(gateway.read_stderr()) or "unknown_" in "".join(chunks))
    assert "[warning][wasm]" in "".join(chunks), "Envoy's lines are forwarded"
    gateway.write_registry(build_registry(provider))
    eventually(lambda: "valid again" in gateway.read_stderr())
    gateway.fill_stderr()


def test_the_soft_descriptor_limit_is_raised_for_both_halves(gateway):
    for process_id in (gateway.process.child.pid, gateway.find_envoy().pid):
        assert resource.prlimit(process_id, resource.RLIMIT_NOFILE) == (HARD_DESCRIPTOR_LIMIT,) * 2


@pytest.mark.parametrize("first_bytes", [b"", b"GET /"], ids=["silent", "stalled"])
def test_idle_telemetry_connections_starve_neither_calls_nor_probes(gateway, provider, first_bytes):
    with ExitStack() as connections:
        for _ in range(2 * HARD_DESCRIPTOR_LIMIT):
            connection = socket.create_connection(("127.0.0.1", gateway.telemetry_port), 30)
            connections.enter_context(connection).sendall(first_bytes)
        assert probe(gateway, "/livez") == 200
        assert psutil.Process(gateway.process.child.pid).num_fds() < HARD_DESCRIPTOR_LIMIT * 3 / 4
        with held_call(gateway, provider, "slow") as call:
            assert gateway.call("quick").ok
            assert call.finish().ok


def test_readiness_fails_while_envoy_is_frozen(gateway):
    with freeze(gateway.find_envoy().pid):
        eventually(lambda: probe(gateway, "/readyz") == 503)
        assert (probe(gateway, "/livez"), metric(gateway, "ready")) == (200, 0)
    eventually(lambda: probe(gateway, "/readyz") == 200)


def test_sighup_without_a_terminal_changes_nothing(gateway, provider):
    with held_call(gateway, provider, "slow") as call:
        gateway.process.child.send_signal(signal.SIGHUP)
        assert gateway.call("quick").ok
        result = call.finish()
    assert gateway.event(event_id=result.event_id)["outcome"] == "ok"
    assert gateway.process.child.poll() is None


def test_sigterm_ends_the_process_though_standard_error_is_full(gateway):
    assert gateway.process.stop() == 0
    assert gateway.process.stdout == [f"ready {gateway.url}\n"]


@pytest.fixture(scope="module")
def split_gateway(scripted):
    settings = {"telemetry": {"listen": f"127.0.0.1:{free_port()}"}}
    with SplitGateway(build_registry(scripted), settings) as gateway:
        yield gateway


def test_a_sidecar_is_unready_while_its_envoy_is_frozen(split_gateway):
    with freeze(split_gateway.envoy.child.pid):
        eventually(lambda: probe(split_gateway, "/readyz") == 503)
        split_gateway.restart_dispatcher()
        assert probe(split_gateway, "/readyz") == 200, "no filter has connected yet"
    eventually(lambda: split_gateway.call("quick").ok)


def test_silent_connections_to_the_link_and_the_admin_listener_cost_no_call(split_gateway):
    split_gateway.restart_dispatcher()
    resource.prlimit(split_gateway.dispatcher.child.pid, resource.RLIMIT_NOFILE, (HARD_DESCRIPTOR_LIMIT,) * 2)
    admin_url = split_gateway.listener("administration")
    with ExitStack() as connections:
        for url in (f"http://{split_gateway.settings['dispatcher']['listen']}", admin_url):
            for _ in range(HARD_DESCRIPTOR_LIMIT + 10):
                connections.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30))
        assert get(admin_url).status_code == 200
        assert split_gateway.call("quick").ok


def test_closing_the_terminal_lets_calls_finish_and_then_stops(split_gateway, provider):
    def get_readiness():
        try:
            return get(f"http://{split_gateway.settings['telemetry']['listen']}/readyz").status_code
        except httpx.TransportError:
            return None

    split_gateway.dispatcher.kill()
    controller, terminal = pty.openpty()
    command = [toolshed_binary(), "dispatcher", "--config", split_gateway.config]
    environment = os.environ | split_gateway.env
    with subprocess.Popen(command, env=environment, preexec_fn=lambda: os.login_tty(terminal)) as dispatcher:
        try:
            os.close(terminal)
            eventually(lambda: get_readiness() == 200 and split_gateway.call("quick").ok)
            with held_call(split_gateway, provider, "slow") as call:
                os.close(controller)
                eventually(lambda: get_readiness() == 503)
                result = call.finish()
            assert dispatcher.wait(START_SECONDS) == 0
        finally:
            dispatcher.kill()
    assert split_gateway.event(event_id=result.event_id)["outcome"] == "ok"
