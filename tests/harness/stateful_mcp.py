"""A script that makes a `Scripted` server a legacy MCP provider with sessions."""

import secrets
from collections.abc import Callable

from harness.client import Json
from harness.scripted import Handler, Reply, Request
from harness.scripted_mcp import OnCall, mcp_server, text_result

DONE = text_result("done")


class Stateful:
    """Runs a call only within a session that it issued. `refuse` answers all other requests."""

    def __init__(
        self, on_call: OnCall = lambda request: DONE, refuse: Handler = lambda request: Reply(status=404)
    ) -> None:
        self.on_call, self.refuse = on_call, refuse
        self.sessions: set[str] = set()
        self.opened = 0
        self.ran: list[Request] = []
        self.own_stream: Handler = lambda request: Reply(status=405)
        self.on_initialize: Callable[[Request], object] = lambda request: None

    def __call__(self, request: Request) -> Reply:
        if request.body and request.json.get("method") == "initialize":
            self.on_initialize(request)
            session = secrets.token_hex(8)
            self.sessions.add(session)
            self.opened += 1
            reply = mcp_server(self.run)(request)
            return Reply(reply.body, headers={**reply.headers, "Mcp-Session-Id": session})
        if request.headers["Mcp-Session-Id"] not in self.sessions:
            return self.refuse(request)
        if request.method == "DELETE":
            self.sessions.discard(request.headers["Mcp-Session-Id"])
            return Reply()
        if request.method == "GET" and "Last-Event-ID" not in request.headers:
            return self.own_stream(request)
        if request.method == "GET" and isinstance(resumed := self.run(request), Reply):
            return resumed
        return mcp_server(self.run)(request)

    def run(self, request: Request) -> Reply | Json:
        self.ran.append(request)
        return self.on_call(request)


def echo_session(request: Request) -> Json:
    """A tool whose result is the id of the session that it ran in."""
    return text_result(request.headers["Mcp-Session-Id"])
