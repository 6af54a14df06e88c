"""A bare MCP client of either era, which shows tests exactly what is on the wire."""

import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import httpx

Json = dict[str, Any]

MODERN = "2026-07-28"
LEGACY = "2025-11-25"


class RpcError(Exception):
    """The reply was a JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        super().__init__(error)
        self.code: int = error["code"]
        self.message: str = error["message"]


class Result(Json):
    """The result of a `tools/call`."""

    @property
    def ok(self) -> bool:
        return not self.get("isError", False)

    @property
    def reason(self) -> Any:
        """Why Toolshed refused the call, or None."""
        return self["_meta"].get("toolshed/reason")

    @property
    def event_id(self) -> Any:
        return self["_meta"]["toolshed/event_id"]

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self["content"] if block["type"] == "text")

    @property
    def structured(self) -> Any:
        assert "structuredContent" in self, self
        return self["structuredContent"]


class Client:
    def __init__(
        self,
        url: str,
        token: str | None = None,
        era: str = MODERN,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        http2: bool = False,
    ) -> None:
        self.url = url
        self.era = era
        standing = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        standing |= {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(
            headers=standing | dict(headers or {}),
            verify=tls or False,
            http1=not http2,
            http2=http2,
            timeout=60,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def call(self, tool: str, arguments: Json | None = None, **meta: Any) -> Result:
        return Result(self.result("tools/call", {"name": tool, "arguments": arguments or {}, "_meta": meta}))

    def call_with_text(self, tool: str, arguments: str) -> Result:
        """A legacy call whose `arguments` are sent in exactly this spelling."""
        params = f'{{"name":{json.dumps(tool)},"arguments":{arguments}}}'
        return Result(self.post(f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}').json()["result"])

    def list_tools(self) -> dict[str, Json]:
        """Every page of the list, by tool name."""
        pages = [self.result("tools/list")]
        while "nextCursor" in pages[-1]:
            pages.append(self.result("tools/list", {"cursor": pages[-1]["nextCursor"]}))
        return {tool["name"]: tool for page in pages for tool in page["tools"]}

    def result(self, method: str, params: Json | None = None) -> Any:
        response = self.rpc(method, params)
        assert response.status_code == 200, f"{response.status_code} {response.text}"
        *_, reply = messages(response)
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def rpc(self, method: str, params: Json | None = None, headers: Mapping[str, str] | None = None) -> httpx.Response:
        return self.http.send(self.request(method, params, headers))

    @contextmanager
    def stream(self, method: str, params: Json | None = None) -> Iterator[httpx.Response]:
        """A reply to read with `messages` as it arrives. Leaving the block disconnects."""
        response = self.http.send(self.request(method, params), stream=True)
        try:
            yield response
        finally:
            response.close()

    def post(self, body: str | bytes, headers: Any = None) -> httpx.Response:
        """Sends a body as it is, with no MCP headers but those given."""
        return self.http.post(self.url, content=body, headers=headers)

    def request(
        self, method: str, params: Json | None = None, headers: Mapping[str, str] | None = None
    ) -> httpx.Request:
        params = dict(params or {})
        meta = params.pop("_meta", {})
        mirrored = {"MCP-Protocol-Version": self.era}
        if self.era == MODERN:
            meta = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": {},
                **meta,
            }
            mirrored |= {"Mcp-Method": method} | ({"Mcp-Name": params["name"]} if "name" in params else {})
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | ({"_meta": meta} if meta else {})}
        return self.http.build_request("POST", self.url, json=message, headers=mirrored | dict(headers or {}))


def messages(response: httpx.Response) -> Iterator[Json]:
    """The JSON-RPC messages of a JSON or SSE reply. Toolshed puts each event's data on one line."""
    if response.headers.get("Content-Type", "").startswith("text/event-stream"):
        yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
    else:
        yield json.loads(response.read())
