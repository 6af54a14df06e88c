"""Two replicas, one in each header mode, with the Redis, the firewall and the provider that they share."""

import contextlib
import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import AGENT, MODERN, Reply, Request, Scripted, SplitGateway, eventually, mcp_provider, mcp_tool, servers
from harness.client import Json
from harness.registry import registry, rest_provider, rest_tool
from harness.scripted_mcp import mcp_server, response, text_result
from harness.telemetry import TELEMETRY, metric

APPROVER_TOKEN = "approver-token-" + "7" * 32
FORBIDDEN_WORD = "xyzzy"
SLOTS = 24
# Long enough that calls are at the provider whenever a fault strikes.
WORK_SECONDS = 0.01


@dataclass
class Run:
    """A call, as the provider saw it."""

    tool: str
    serial: str
    event_id: str


class Cluster(ExitStack):
    def __init__(self, audit_folder: Path) -> None:
        super().__init__()
        self.audit_folder = audit_folder
        self.redis = servers.Redis()
        self.provider = Scripted(_work)
        self.firewall = Scripted(_inspect)
        self.replicas = [self._replica(number, held) for number, held in enumerate([True, False])]

    def start(self) -> None:
        self.enter_context(self.redis)
        for server in (self.provider, self.firewall):
            self.enter_context(server)
        for replica in self.replicas:
            self.enter_context(replica)

    def registry(self, revision: int = 0) -> Json:
        """Revisions differ in a write's contract and in the number of slots."""
        slots = SLOTS - revision % 2 * 8
        providers = {
            "rest": rest_provider(self.provider.url, max_concurrency=slots),
            "mcp": mcp_provider(f"{self.provider.url}/stream", max_concurrency=slots, shared_concurrency=True),
        }
        metered = {"risk": "write", "rate_limit": {"calls": 10_000_000, "per_seconds": 3600}}
        only_docs = {"agents": [AGENT], "allow": [{"field": "project", "equals": "docs"}]}
        tools = {
            "read": rest_tool("rest", "/read", "POST"),
            "write": rest_tool("rest", "/write", "POST", title=f"{revision}", agents=[], grants=[only_docs], **metered),
            "stream": mcp_tool("mcp", **metered),
            "destroy": rest_tool("rest", "/destroy", "POST", risk="destructive"),
            "ungranted": rest_tool("rest", "/ungranted", "POST", risk="write", agents=["other"]),
        }
        return registry(providers, tools)

    def runs(self) -> list[Run]:
        sent = ((request, _arguments(request)) for request in self.provider.requests)
        return [
            Run(request.path[1:], arguments["serial"], request.headers["X-Toolshed-Event-Id"])
            for request, arguments in sent
            if "serial" in arguments
        ]

    def read_audit_events(self) -> list[Json]:
        events = []
        for log in self.audit_folder.glob("*.jsonl"):
            for line in log.read_text().splitlines():
                # A full disk can cut a line short.
                with contextlib.suppress(json.JSONDecodeError):
                    events.append(json.loads(line))
        return events

    def recorded_as_started(self) -> set[str]:
        return {event["event_id"] for event in self.read_audit_events() if event["outcome"] == "started"}

    def check_that_no_slot_leaked(self) -> None:
        """The provider must see as many calls at once as there are slots, and then no more."""
        for replica in self.replicas:
            self._check_slots_of(replica)

    def _check_slots_of(self, replica: SplitGateway) -> None:
        eventually(lambda: metric(replica, "active_calls") == 0)
        assert self._most_at_once(replica, "read") == SLOTS
        # A killed replica's shared slots come back only when their leases end.
        eventually(lambda: self._most_at_once(replica, "stream") == SLOTS, 10)

    def _most_at_once(self, replica: SplitGateway, tool: str) -> int:
        arrived, release = [], threading.Event()

        def hold(request: Request) -> Reply:
            if "held" in _arguments(request):
                arrived.append(request)
                release.wait(30)
            return _work(request)

        self.provider.on(f"/{tool}", hold)
        with ThreadPoolExecutor(SLOTS + 1) as pool:
            client = replica.client()
            calls = [pool.submit(client.call, tool, {"held": True}) for _ in range(SLOTS + 1)]
            eventually(lambda: len(arrived) + sum(call.done() for call in calls) == len(calls))
            count = len(arrived)
            release.set()
        self.provider.scripts.clear()
        return count

    def _replica(self, number: int, hold_headers: bool) -> SplitGateway:
        settings = TELEMETRY | {
            "route": {"hold_headers": hold_headers},
            "audit": {"path": f"{self.audit_folder}/{number}.jsonl"},
            "quotas": {"redis_url_env": "REDIS_URL"},
            "firewall": {"url": self.firewall.url},
            "approvals": {"max_pending_per_agent": 10_000},
            "admin": {"approvers": {"approver": {"token_env": "APPROVER_TOKEN"}}},
        }
        return SplitGateway(self.registry(), settings, {"REDIS_URL": self.redis.url, "APPROVER_TOKEN": APPROVER_TOKEN})


def _arguments(request: Request) -> Json:
    body: Json = request.json if request.body else {}
    return dict(body.get("params", {}).get("arguments", {}) if request.path == "/stream" else body)


def _inspect(request: Request) -> Reply:
    return Reply.json({"decision": "block" if FORBIDDEN_WORD.encode() in request.body else "allow"})


def _work(request: Request) -> Reply:
    if request.path == "/stream":
        return mcp_server(lambda call: Reply.sse(_progress_and_result(call)), MODERN)(request)
    request.pause(WORK_SECONDS)
    return Reply.json({"done": True})


def _progress_and_result(request: Request) -> Iterator[Json]:
    if token := request.json["params"]["_meta"].get("progressToken"):
        yield {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": token, "progress": 1}}
    request.pause(WORK_SECONDS)
    yield response(request, text_result("done"))
