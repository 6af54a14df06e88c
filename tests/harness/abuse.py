"""Clients that hold a gateway's resources: they stall uploads, leave replies unread or stay idle."""

import json
import select
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path

import h2.connection
import h2.events
import h2.settings
import httpx

from harness.client import Json
from harness.gateway import Gateway
from scripts.process import Process

TIMEOUT_SECONDS = 60
MAX_WINDOW_BYTES = 2**31 - 1


class DescriptorLimitedGateway(Gateway):
    """`toolshed up` under a hard limit of 1,024 file descriptors."""

    def spawn(self, *command: str | Path) -> Process:
        return super().spawn("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *command)


def build_body(method: str, params: Json | None = None) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}).encode()


@contextmanager
def open_connections(url: str, count: int, data: bytes = b"") -> Iterator[list[socket.socket]]:
    """Connections on each of which `data` has been written, unless it was answered first, and nothing read."""
    address = httpx.URL(url)
    with ExitStack() as stack:
        connections = []
        for _ in range(count):
            connection = stack.enter_context(socket.socket())
            connection.settimeout(TIMEOUT_SECONDS)
            # With a small window and small segments, the kernel takes little of a reply, as on a real network.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
            connection.connect((address.host, address.port))
            # Envoy closes the connection of a client that writes on after an early answer.
            with suppress(ConnectionError):
                connection.sendall(data)
            connections.append(connection)
        yield connections


def build_request(url: str, token: str, body: bytes, missing_bytes: int = 0) -> bytes:
    """An HTTP/1.1 request whose Content-Length promises `missing_bytes` more than `body` has."""
    address = httpx.URL(url)
    head = [
        f"POST {address.path} HTTP/1.1",
        f"Host: {address.netloc.decode()}",
        f"Authorization: Bearer {token}",
        "Content-Type: application/json",
        f"Content-Length: {len(body) + missing_bytes}",
    ]
    return "\r\n".join([*head, "", ""]).encode() + body


def count_readable(connections: list[socket.socket]) -> int:
    """How many of the connections have a reply to read, or have been closed."""
    return _count_events(connections, select.POLLIN)


def count_closed(connections: list[socket.socket]) -> int:
    return _count_events(connections, select.POLLRDHUP)


def _count_events(connections: list[socket.socket], event: int) -> int:
    poller = select.poll()
    for connection in connections:
        poller.register(connection, event)
    return len(poller.poll(0))


def read_response(connection: socket.socket) -> tuple[int, Json]:
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


class Http2Requests:
    """Copies of one request on an HTTP/2 connection, whose replies stay unread until `read_bodies`.

    With a `window_bytes` of 0, flow control holds the replies back. With a large one, only TCP does.
    """

    def __init__(self, connection: socket.socket, url: str, token: str, window_bytes: int = 0) -> None:
        address = httpx.URL(url)
        self._connection = connection
        self._headers = [
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", address.netloc.decode()),
            (":path", address.path),
            ("authorization", f"Bearer {token}"),
            ("content-type", "application/json"),
        ]
        self._bodies: dict[int, bytearray] = {}
        self._open_count = 0
        self.response_count = 0
        self._http2 = h2.connection.H2Connection()
        self._http2.initiate_connection()
        self._http2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window_bytes})
        self._http2.increment_flow_control_window(MAX_WINDOW_BYTES - self._http2.inbound_flow_control_window)

    def send(self, body: bytes, count: int) -> None:
        for _ in range(count):
            stream_id = self._http2.get_next_available_stream_id()
            self._http2.send_headers(stream_id, self._headers)
            self._http2.send_data(stream_id, body, end_stream=True)
            self._bodies[stream_id] = bytearray()
        self._open_count += count
        self._connection.sendall(self._http2.data_to_send())

    def wait_for_responses(self, count: int) -> None:
        """Reads until `count` replies have begun."""
        while self.response_count < count:
            self._receive_events()

    def read_bodies(self) -> list[bytearray]:
        self._http2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: MAX_WINDOW_BYTES})
        while self._open_count:
            self._receive_events()
        return list(self._bodies.values())

    def _receive_events(self) -> None:
        self._connection.sendall(self._http2.data_to_send())
        data = self._connection.recv(1 << 20)
        assert data, "the gateway closed the connection"
        for event in self._http2.receive_data(data):
            assert not isinstance(event, h2.events.StreamReset), event
            self.response_count += isinstance(event, h2.events.ResponseReceived)
            self._open_count -= isinstance(event, h2.events.StreamEnded)
            if isinstance(event, h2.events.DataReceived):
                self._bodies[event.stream_id] += event.data


@contextmanager
def connect_http2(url: str, token: str, window_bytes: int = 0) -> Iterator[Http2Requests]:
    address = httpx.URL(url)
    with socket.create_connection((address.host, address.port), TIMEOUT_SECONDS) as connection:
        yield Http2Requests(connection, url, token, window_bytes)
