"""Real third-party servers, on loopback."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from harness.pki import Authority
from scripts import tools
from scripts.process import Process, free_port


def node(script: str | Path, *arguments: str) -> list[str | Path]:
    """The command for a script under tests/node, with every listener held to loopback."""
    tools.ensure("node-packages")
    return [
        tools.program("node"),
        "--import",
        tools.NODE_PROJECT / "loopback.js",
        tools.NODE_PROJECT / script,
        *arguments,
    ]


@contextmanager
def server_everything(port: int | None = None) -> Iterator[str]:
    """The reference server: legacy, stateful, SSE. Yields its URL."""
    port = port or free_port()
    # It has a tool that returns its environment, so it inherits none.
    command = ["env", "-i", f"PORT={port}", *node("node_modules/.bin/mcp-server-everything", "streamableHttp")]
    with Process(command) as process:
        process.wait_for_port(port)
        yield f"http://127.0.0.1:{port}/mcp"


@contextmanager
def playwright_mcp() -> Iterator[str]:
    """Playwright's server, with a browser context for each session. Yields its URL."""
    port, script = free_port(), tools.ensure("playwright-mcp") / "node_modules/.bin/playwright-mcp"
    with tempfile.TemporaryDirectory(prefix="playwright-") as directory:
        flags = ["--isolated", "--headless", f"--executable-path={tools.program('chromium')}"]
        flags += ["--host=127.0.0.1", f"--port={port}", f"--allowed-hosts=127.0.0.1:{port}"]
        # Chromium's sandbox cannot start as root.
        flags += [f"--output-dir={directory}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        with Process(node(script, *flags)) as process:
            process.wait_for_port(port)
            yield f"http://127.0.0.1:{port}/mcp"


@contextmanager
def sdk_server(kind: Literal["modern", "stateful", "stateless"], port: int = 0) -> Iterator[str]:
    """The tools add, echo and count. `stateful` (SSE) and `stateless` (JSON) are legacy only. Yields its URL."""
    command = [sys.executable, str(Path(__file__).with_name("sdk_server.py")), kind, str(port)]
    with Process(command, {"PYTHONSAFEPATH": "1"}) as process:
        yield process.ready()


@contextmanager
def tinyproxy(port: int, *directives: str) -> Iterator[Process]:
    with tempfile.NamedTemporaryFile("w", prefix="tinyproxy-") as config:
        print(f"Port {port}", "Listen 127.0.0.1", "MaxClients 50", *directives, sep="\n", file=config, flush=True)
        with Process(["stdbuf", "-oL", tools.program("tinyproxy"), "-d", "-c", config.name]) as process:
            process.wait_for_port(port)
            yield process
            # It would wait for its idle tunnels to close.
            process.kill()


class Redis:
    """Runs inside a `with` block, where it can be stopped and started again on the same port."""

    process: Process

    def __init__(self, password: str | None = None, tls: Authority | None = None) -> None:
        self.port = free_port()
        self.url = f"{'rediss' if tls else 'redis'}://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="redis-")
        self.options = {"bind": "127.0.0.1", "port": self.port, "save": "", "dir": self._folder.name}
        if password:
            self.options["requirepass"] = password
        if tls:
            issued = tls.issue("127.0.0.1", "localhost")
            self.options |= {"port": 0, "tls-port": self.port, "tls-auth-clients": "no"}
            self.options |= {"tls-cert-file": issued.certificate, "tls-key-file": issued.key}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        flags = [word for name, value in self.options.items() for word in (f"--{name}", str(value))]
        self.process = Process([tools.program("redis-server"), *flags])
        self.process.wait_for_line("Ready to accept connections")

    def stop(self) -> None:
        self.process.stop()
