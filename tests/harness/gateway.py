"""Toolshed under test: real Envoy and the real dispatcher, configured from dicts."""

import json
import os
import secrets
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import httpx
import tomli_w

from harness.client import MODERN, Client, Json, Result
from harness.registry import AGENT
from scripts import tools
from scripts.process import Process, eventually, free_port, toolshed_binary

DEFAULT_SETTINGS: Json = {
    "environment": "development",
    "listen": "127.0.0.1:0",
    "workers": 1,
    "registry": "tool-registry.json",
    "state_dir": "state",
    "identity": {"mode": "local"},
    "audit": {"path": "audit.jsonl"},
}


class Gateway:
    """`toolshed up`, running inside a `with` block. Its files and `cli` also work outside one.

    `settings` is merged into the defaults, table by table; None removes a key.
    """

    url: str
    process: Process

    def __init__(self, registry: Json, settings: Json | None = None, env: Mapping[str, str] | None = None) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="toolshed-")
        self._running = ExitStack()
        self._tokens: dict[str, str] = {}
        self._clients: dict[tuple[str, str], Client] = {}
        self.folder = Path(self._temporary.name)
        self.config = self.folder / "toolshed.toml"
        self.env = {"TOOLSHED_ENVOY": tools.envoy(), **(env or {})}
        self.settings = DEFAULT_SETTINGS
        self.write_settings(settings or {})
        self.write_registry(registry)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.process = self.spawn(toolshed_binary(), "up", "--config", self.config)
        self.url = self.process.ready()

    def stop(self) -> None:
        self._running.close()
        self._clients.clear()

    def spawn(self, *command: str | Path) -> Process:
        return self._running.enter_context(Process(command, self.env))

    def write_settings(self, changes: Json) -> None:
        self.settings = merged(self.settings, changes)
        self.config.write_text(tomli_w.dumps(self.settings))

    def write_registry(self, registry: Json) -> None:
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(registry, indent=2))
        draft.replace(self.folder / "tool-registry.json")

    def cli(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return toolshed(*arguments, "--config", self.config, env=self.env)

    def cli_output(self, *arguments: str | Path) -> str:
        """What a command that must succeed prints."""
        done = self.cli(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def token(self, agent: str = AGENT) -> str:
        if agent not in self._tokens:
            self._tokens[agent] = self.new_token(agent=agent)
        return self._tokens[agent]

    def new_token(self, *flags: str, agent: str = AGENT) -> str:
        return self.cli_output("token", "--agent", agent, *flags).strip()

    def on_behalf_of(self, user: str, agent: str = AGENT) -> Client:
        return self.connect(self.new_token("--user", user, agent=agent))

    def client(self, agent: str = AGENT, era: str = MODERN) -> Client:
        """A client with a local token, kept from one call to the next."""
        if (agent, era) not in self._clients:
            self._clients[agent, era] = self.connect(self.token(agent), era=era)
        return self._clients[agent, era]

    def connect(self, token: str | None = None, **options: Any) -> Client:
        """A new client, with any token or none, and any of `Client`'s options."""
        return self._running.enter_context(Client(self.url, token, **options))

    def call(self, tool: str, arguments: Json | None = None, agent: str = AGENT, era: str = MODERN) -> Result:
        return self.client(agent, era).call(tool, arguments)

    def list_tools(self, agent: str = AGENT, era: str = MODERN) -> dict[str, Json]:
        return self.client(agent, era).list_tools()

    def rpc(self, method: str, params: Json | None = None, agent: str = AGENT, era: str = MODERN) -> httpx.Response:
        return self.client(agent, era).rpc(method, params)

    @property
    def log(self) -> str:
        """All that Envoy and the dispatcher have printed."""
        return self.process.output

    def listener(self, purpose: str) -> str:
        """The URL that the dispatcher announces for `administration` or `telemetry`."""
        return self.process.wait_for_line(rf"{purpose} at (\S+)")[1]

    def audit(self, **fields: Any) -> list[Json]:
        """The audit events so far that have these fields."""
        *lines, _unfinished = (self.folder / self.settings["audit"]["path"]).read_text().split("\n")
        return [event for event in map(json.loads, lines) if fields.items() <= event.items()]

    def event(self, **fields: Any) -> Json:
        """Waits for an audit event with these fields, and returns the latest."""
        return eventually(lambda: self.audit(**fields))[-1]


class SplitGateway(Gateway):
    """Envoy and the dispatcher as separate processes. `patch` may edit Envoy's bootstrap in place.

    With `wait_for_catalogue` off, it is taken as started once Envoy's workers are.
    """

    dispatcher: Process
    envoy: Process

    def __init__(
        self,
        registry: Json,
        settings: Json | None = None,
        env: Mapping[str, str] | None = None,
        patch: Callable[[Json], object] = lambda bootstrap: None,
        wait_for_catalogue: bool = True,
    ) -> None:
        addresses = {"listen": f"127.0.0.1:{free_port()}", "dispatcher": {"listen": f"127.0.0.1:{free_port()}"}}
        secret = {"TOOLSHED_FILTER_SECRET": secrets.token_hex(32)}
        super().__init__(registry, merged(addresses, settings or {}), {**secret, **(env or {})})
        self.url = f"http://{self.settings['listen']}/mcp"
        self._patch = patch
        self._wait_for_catalogue = wait_for_catalogue

    def start(self) -> None:
        self.start_dispatcher()
        self.start_envoy()

    def start_dispatcher(self) -> None:
        self.process = self.dispatcher = self.spawn(toolshed_binary(), "dispatcher", "--config", self.config)
        self.dispatcher.ready()

    def restart_dispatcher(self, changes: Json | None = None) -> None:
        """With these changes to its settings. It takes milliseconds, where a new Envoy takes seconds."""
        self.dispatcher.kill()
        self.write_settings(changes or {})
        self.start_dispatcher()

    @contextmanager
    def dispatcher_with(self, changes: Json) -> Iterator[None]:
        """Other settings, for the length of the block. Envoy must have no use for them."""
        usual = self.settings
        try:
            self.restart_dispatcher(changes)
            yield
        finally:
            self.settings = usual
            self.restart_dispatcher()

    @contextmanager
    def dispatcher_alone(self) -> Iterator[Self]:
        try:
            self.start_dispatcher()
            yield self
        finally:
            self.stop()

    def start_envoy(self) -> None:
        bootstrap = json.loads(self.cli_output("envoy-config", "--module", self.folder / "filter.wasm", "--json"))
        self._patch(bootstrap)
        file = self.folder / "envoy.json"
        file.write_text(json.dumps(bootstrap))
        flags = ["--concurrency", f"{self.settings['workers']}", "--disable-hot-restart"]
        # Envoy would hold an access log's lines for ten seconds.
        flags += ["--file-flush-interval-msec", "100"]
        self.envoy = self.spawn(self.env["TOOLSHED_ENVOY"], "-c", file, *flags)
        self.envoy.wait_for_line("starting workers")
        self.envoy.wait_for_port(httpx.URL(self.url).port or 0)
        if self._wait_for_catalogue:
            self.envoy.wait_until(self.is_ready)

    def is_ready(self) -> bool:
        with Client(self.url) as client:
            return client.http.get(f"{self.url}/ready").status_code == 200

    @property
    def log(self) -> str:
        return self.envoy.output + self.dispatcher.output


def toolshed(
    *arguments: str | Path, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. `options` go to `subprocess.run`."""
    command = [toolshed_binary(), *arguments]
    return subprocess.run(
        command, env={**os.environ, **(env or {})}, capture_output=True, text=True, timeout=120, **options
    )


def merged(base: Json, changes: Json) -> Json:
    combined = {
        key: merged(base.get(key, {}), value) if isinstance(value, dict) else value for key, value in changes.items()
    }
    return {key: value for key, value in (base | combined).items() if value is not None}


def count_calls(events: Iterable[Json]) -> int:
    """How many calls these final audit events stand for, since repeated refusals share an event."""
    return sum(event.get("count", 1) for event in events)
