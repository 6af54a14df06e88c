"""The gateways that are measured, each in front of the same echo provider."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import httpx
import psutil
import tomli_w

from bench import cores, workloads
from harness.client import Json
from harness.gateway import Gateway, merged
from harness.pki import Authority
from harness.registry import AGENT, mcp_provider, mcp_tool, registry, rest_provider
from scripts import tools
from scripts.process import Process, free_port

BENCH_BINARY = tools.ROOT / "target/release/toolshed-bench"
# Counted on every call, and never reached.
QUOTA: Json = {"calls": 4_000_000_000, "per_seconds": 60}
EXTENSIONS = "type.googleapis.com/envoy.extensions"


@dataclass
class Contender:
    name: str
    url: str
    process: Process
    headers: dict[str, str] = field(default_factory=dict)
    tool_prefix: str = ""
    gateway: Gateway | None = None
    seconds_to_ready: float = 0

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.child.pid)
        return [root, *root.children(recursive=True)]

    def revise(self, registry: Json) -> Callable[[], bool]:
        """Changes one of Toolshed's tools, and gives a test of whether agents see the change."""
        gateway, name, mark = self.gateway, next(iter(registry["tools"])), f"Revision {time.monotonic_ns()}"
        assert gateway
        registry["tools"][name]["description"] = mark
        gateway.write_registry(registry)
        return lambda: bool(gateway.call("get_tool_schema", {"name": name}).structured["description"] == mark)


class Stage(ExitStack):
    """Starts contenders, and stops them all at the end of its `with` block."""

    def __init__(self, data: Path | None) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.catalogues = {count: workloads.catalogue(count, data) for count in (50, 1000, 10_000)}
        lists = self.folder / "lists"
        lists.mkdir()
        for count, listed in self.catalogues.items():
            (lists / f"{count}.json").write_text(workloads.compact(listed))
        self.provider = self.beside(Process([BENCH_BINARY, "provider", lists])).ready()
        self.authority = Authority()

    def beside(self, process: Process) -> Process:
        """Keeps a process that is not being measured."""
        cores.move(process.child.pid, cores.OTHERS)
        return self.enter_context(process)

    def toolshed(self, name: str, count: int = 50, settings: Json | None = None, **env: str) -> Contender:
        """With JWT, schemas, quotas, redaction and audit on."""
        limits = {"limits": {"max_tools": count + 10}}
        gateway = Gateway(self.registry(count), merged(limits, settings or {}), {"ECHO_TOKEN": "echo-" * 8, **env})
        started = time.monotonic()
        with cores.running_on(cores.MEASURED):
            self.enter_context(gateway)
        seconds = time.monotonic() - started
        headers = {"authorization": f"Bearer {gateway.token()}"}
        return Contender(name, gateway.url, gateway.process, headers, gateway=gateway, seconds_to_ready=seconds)

    def registry(self, count: int) -> Json:
        entries = {
            tool["name"]: mcp_tool(
                "mcp",
                description=tool["description"],
                input_schema=tool["inputSchema"],
                agents=[AGENT, *(f"agent-{(number + step) % 999}" for step in range(0, 30, 10) if count > 1000)],
                rate_limit=QUOTA,
                max_output_bytes=4 << 20,
            )
            for number, tool in enumerate(self.catalogues[count])
        }
        providers = {"mcp": mcp_provider(f"{self.provider}/mcp/{count}", auth_env="ECHO_TOKEN")}
        return registry(providers, entries)

    def toolshed_with_every_kind_of_provider(self, name: str = "toolshed") -> Contender:
        contender = self.toolshed(name)
        assert contender.gateway
        echo = self.registry(50)["tools"][workloads.TOOL]
        credential: Json = {"auth_env": "ECHO_TOKEN"}
        providers = {
            "rest": rest_provider(self.provider, **credential),
            "sse": mcp_provider(f"{self.provider}/sse/50", **credential),
            "session": mcp_provider(f"{self.provider}/session/50", **credential),
            "tls": mcp_provider(f"{self._tls_front()}/mcp/50", tls={"ca_file": self.authority.certificate}),
            "hung": rest_provider(self.provider, max_concurrency=32, timeout_ms=5000),
        }
        paths = {"rest": "/rest", "hung": "/hang"}
        bindings = {name: {"http": {"method": "POST", "path": path}} for name, path in paths.items()}
        entries = {name: echo | {"provider": name} | bindings.get(name, {}) for name in providers}
        contender.gateway.write_registry(merged(self.registry(50), {"providers": providers, "tools": entries}))
        contender.process.wait_until(lambda: "hung" in contender.gateway.list_tools() if contender.gateway else None)
        return contender

    def start_baseline(self, binary: Path) -> Contender:
        """Another build of Toolshed, configured in the same way."""
        with mock.patch.dict(os.environ, TOOLSHED_BIN=str(binary.resolve())):
            return self.toolshed_with_every_kind_of_provider("baseline")

    def floor(self, toolshed: Contender) -> Contender:
        """Toolshed's own Envoy configuration, JWT check included, with no filter and the provider behind it."""
        assert toolshed.gateway
        printed = toolshed.gateway.cli_output("envoy-config", "--module", self.folder / "unused.wasm", "--json")
        listener = json.loads(printed)["static_resources"]["listeners"][0]
        manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
        jwt, _, router = manager["http_filters"]
        (name, provider), *_ = jwt["typed_config"]["providers"].items()
        # Only the filter needs these.
        for key in ("payload_in_metadata", "failed_status_in_metadata", "forward"):
            del provider[key]
        jwt["typed_config"]["rules"][0]["requires"] = {"provider_name": name}
        url, process = self._envoy([jwt, router], manager)
        return Contender("floor", f"{url}/mcp/50", process, dict(toolshed.headers))

    def mcp_router(self, count: int) -> Contender:
        backend = {"name": "echo", "mcp_cluster": {"cluster": "provider", "path": f"/mcp/{count}", "timeout": "30s"}}
        filters = [
            _filter("mcp", "Mcp", max_request_body_size=4 << 20),
            _filter("mcp_router", "McpRouter", servers=[backend]),
        ]
        url, process = self._envoy(filters)
        return Contender("mcp_router", f"{url}/mcp", process)

    def mcp_proxy(self, count: int) -> Contender:
        port, file = free_port(), self.folder / f"proxy-{count}.toml"
        settings = {
            "proxy": {"name": "bench", "separator": "_", "listen": {"host": "127.0.0.1", "port": port}},
            "backends": [{"name": "echo", "transport": "http", "url": f"{self.provider}/mcp/{count}"}],
            "observability": {"audit": False, "log_level": "error"},
        }
        file.write_text(tomli_w.dumps(settings))
        with cores.running_on(cores.MEASURED):
            process = self.enter_context(Process([tools.program("mcp-proxy"), "--config", file]))
        process.wait_for_port(port)
        return Contender("mcp-proxy", f"http://127.0.0.1:{port}/", process, tool_prefix="echo_")

    def _tls_front(self) -> str:
        issued = self.authority.issue("127.0.0.1")
        pair = {"certificate_chain": {"filename": issued.certificate}, "private_key": {"filename": issued.key}}
        kind = f"{EXTENSIONS}.transport_sockets.tls.v3.DownstreamTlsContext"
        socket = {"name": "tls", "typed_config": {"@type": kind, "common_tls_context": {"tls_certificates": [pair]}}}
        url, process = self._envoy([_filter("router", "Router")], chain={"transport_socket": socket})
        cores.move(process.child.pid, cores.OTHERS)
        return url.replace("http:", "https:")

    def _envoy(
        self, filters: list[Json], manager: Json | None = None, chain: Json | None = None
    ) -> tuple[str, Process]:
        port = free_port()
        route = {"match": {"prefix": "/"}, "route": {"cluster": "provider", "timeout": "0s"}}
        kind = f"{EXTENSIONS}.filters.network.http_connection_manager.v3.HttpConnectionManager"
        manager = (manager or {"@type": kind, "stat_prefix": "bench"}) | {
            "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
            "http_filters": filters,
        }
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": _loopback(httpx.URL(self.provider).port)}}]}]
        roomy = {"per_connection_buffer_limit_bytes": 8 << 20}
        chains = [{"filters": [{"name": "http", "typed_config": manager}], **(chain or {})}]
        resources = {
            "listeners": [{"address": _loopback(port), "filter_chains": chains, **roomy}],
            "clusters": [
                {"name": "provider", "load_assignment": {"cluster_name": "p", "endpoints": endpoints}, **roomy}
            ],
        }
        file = self.folder / f"envoy-{port}.json"
        file.write_text(json.dumps({"static_resources": resources}))
        flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "error"]
        with cores.running_on(cores.MEASURED):
            process = self.enter_context(Process([tools.envoy(), "-c", file, *flags]))
        process.wait_for_port(port)
        return f"http://127.0.0.1:{port}", process


def _filter(name: str, kind: str, **config: object) -> Json:
    typed = {"@type": f"{EXTENSIONS}.filters.http.{name}.v3.{kind}", **config}
    return {"name": f"envoy.filters.http.{name}", "typed_config": typed}


def _loopback(port: int | None) -> Json:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}
