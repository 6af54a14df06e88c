"""One caller cannot exhaust an Envoy worker's time or memory for the others. Each test has callers of its own."""

import json
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

import pytest

from harness import (
    AGENT,
    LEGACY,
    Reply,
    Result,
    SplitGateway,
    eventually,
    registry,
    rest_provider,
    rest_tool,
    usage,
)
from harness.abuse import (
    MAX_WINDOW_BYTES,
    build_body,
    build_request,
    connect_http2,
    count_readable,
    open_connections,
    read_response,
)

EXECUTION_STATUS = "toolshed/execution_status"
# What the manual states that one caller's unread replies can take of a worker.
UNREAD_BUDGET_MB = 200
LISTED_TOOL_COUNT = 200
LARGE_TEXT = "x" * 4_000_000
# Three times the allowance for its size, even on a fast machine, and it fits the schema.
COSTLY_ARGUMENTS = {"ids": [[number] for number in range(400_000)]}


@pytest.fixture(scope="module")
def gateway(header_mode, scripted):
    unique = {"type": "object", "properties": {"ids": {"uniqueItems": True}}}
    tools = {
        "small": rest_tool("rest", "/small", "POST"),
        "large": rest_tool("rest", "/large", max_output_bytes=4 << 20),
        "unique": rest_tool("rest", "/small", "POST", input_schema=unique),
        "limited": rest_tool("limited", "/small", "POST"),
        "also_limited": rest_tool("limited", "/small", "POST"),
        "ungranted": rest_tool("rest", "/small", agents=["nobody"]),
    }
    # A list of 2 MB.
    schema = {"type": "object", "description": "word " * 2000}
    tools |= {f"listed_{n}": rest_tool("rest", "/small", input_schema=schema) for n in range(LISTED_TOOL_COUNT)}
    daily_budget = {"calls": 1, "per_seconds": 86_400}
    providers = {
        "rest": rest_provider(scripted.url, timeout_ms=120_000),
        "limited": rest_provider(scripted.url, budget=daily_budget),
    }
    usage.allow_many_files()
    with SplitGateway(registry(providers, tools), header_mode) as gateway:
        yield gateway


@pytest.fixture
def provider(provider):
    provider.on("/small", Reply.json({}))
    return provider


def create_token(gateway, agent=AGENT):
    return gateway.new_token("--user", uuid.uuid4().hex, agent=agent)


def create_client(gateway):
    return gateway.connect(create_token(gateway), era=LEGACY)


def assert_others_are_served(gateway, provider):
    client = create_client(gateway)
    provider.on("/large", Reply.text(" " * 1_000_000))
    assert client.call("small", {"text": LARGE_TEXT}).ok
    assert client.call("large").ok
    assert len(client.list_tools()) > LISTED_TOOL_COUNT


@pytest.fixture
def measure_growth(gateway, record_property):
    """Returns by how many MB Envoy's peak has passed its size at the start of the test."""
    usage.reset_peak_memory(gateway.envoy)
    before = usage.memory_mb(gateway.envoy)

    def measure_growth():
        growth = usage.peak_memory_mb(gateway.envoy) - before
        record_property("growth", f"{growth:.0f} MB")
        return growth

    return measure_growth


class TestCpuTime:
    def test_a_costly_callers_requests_wait_and_others_do_not(self, gateway, provider):
        costly, other = create_client(gateway), create_client(gateway)
        assert other.call("small").ok

        def is_delayed():
            assert costly.call("unique", COSTLY_ARGUMENTS).reason in (None, "invalid_arguments")
            return f"delaying requests of agent `{AGENT}`" in gateway.envoy.output

        eventually(is_delayed)
        with ThreadPoolExecutor() as pool:
            costly.call("unique", COSTLY_ARGUMENTS)
            delayed = pool.submit(costly.call, "small")
            assert all(other.call("small").ok for _ in range(10))
            assert not delayed.done()
            assert delayed.result().ok

    def test_large_ordinary_calls_are_all_served(self, gateway, provider):
        client, other = create_client(gateway), create_client(gateway)
        assert other.call("small").ok
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(lambda _: client.call("small", {"text": LARGE_TEXT}).ok, range(16)))

    def test_a_caller_that_is_out_of_quota_is_refused_before_validation(self, gateway, provider):
        client = create_client(gateway)
        eventually(lambda: client.call("limited").reason == "rate_limited")
        # The provider's budget is spent for the second tool too, which this caller has not tried.
        for tool in ("limited", "also_limited"):
            result = client.call(tool, {"text": LARGE_TEXT})
            assert (result.reason, result["_meta"]["toolshed/retry_after_ms"] > 80_000_000) == ("rate_limited", True)
            # The arguments are valid, so the dispatcher would have received them had the filter checked them.
            assert gateway.event(event_id=result.event_id).get("request_bytes", 0) == 0
        assert client.call("small", {"text": LARGE_TEXT}).ok

    def test_a_raised_limit_takes_effect_within_seconds(self, gateway, provider):
        client = create_client(gateway)
        daily_limit = {"quotas": {"per_user": {"calls": 1, "per_seconds": 86_400}}}
        with gateway.dispatcher_with(daily_limit):
            eventually(lambda: call_or_none(client, "small") == "rate_limited")
        eventually(lambda: call_or_none(client, "small") == "ok", seconds=15)


def call_or_none(client, tool):
    """The call's reason or "ok", or None while Envoy has no connection to the dispatcher."""
    reply = client.rpc("tools/call", {"name": tool}).json()
    return (Result(reply["result"]).reason or "ok") if "result" in reply else None


class TestUploads:
    @pytest.mark.parametrize(("count", "size"), [(40, 4_000_000), (2000, 60_000)], ids=["large", "small"])
    def test_stalled_uploads_are_refused_only_to_their_own_caller(self, gateway, provider, count, size):
        request = build_request(gateway.url, create_token(gateway, "stranger"), b" " * size, missing_bytes=1)
        with open_connections(gateway.url, count, request) as stalled:
            assert eventually(lambda: count_readable(stalled)) < count / 2
            assert_others_are_served(gateway, provider)


class TestUnreadReplies:
    LIST = build_body("tools/list")
    CALL = build_body("tools/call", {"name": "large"})

    @pytest.mark.parametrize("window_bytes", [0, MAX_WINDOW_BYTES], ids=["flow-control", "tcp"])
    def test_unread_lists_on_one_http2_connection(self, gateway, provider, measure_growth, window_bytes):
        with connect_http2(gateway.url, create_token(gateway), window_bytes) as requests:
            requests.send(self.LIST, 500)
            requests.wait_for_responses(1)
            time.sleep(1)
            assert_others_are_served(gateway, provider)
            assert measure_growth() < UNREAD_BUDGET_MB

    def test_unread_lists_on_many_http1_connections(self, gateway, provider, measure_growth):
        with open_connections(gateway.url, 300, build_request(gateway.url, create_token(gateway), self.LIST)) as unread:
            eventually(lambda: count_readable(unread) >= 60)
            assert_others_are_served(gateway, provider)
            assert measure_growth() < UNREAD_BUDGET_MB

    def test_a_caller_that_reads_gets_every_list_whole(self, gateway):
        token = create_token(gateway)
        expected = gateway.connect(token).post(self.LIST).content
        with connect_http2(gateway.url, token) as requests:
            requests.send(self.LIST, 80)
            assert [body == expected for body in requests.read_bodies()] == [True] * 80
        assert gateway.connect(token).post(self.LIST).content == expected

    def test_unread_results_leave_room_for_other_callers(self, gateway, provider):
        provider.on("/large", Reply.text(" " * 1_000_000))
        with gateway.dispatcher_with({"results": {"max_unread_bytes": 8_500_000}}):
            eventually(lambda: call_or_none(gateway.client(), "small") == "ok")
            with connect_http2(gateway.url, create_token(gateway)) as requests:
                requests.send(self.CALL, 20)
                requests.wait_for_responses(20)
                assert create_client(gateway).call("large").ok
                assert_some_are_withheld(requests.read_bodies())
        eventually(lambda: call_or_none(gateway.client(), "small") == "ok")

    def test_results_that_fit_envoys_buffers_are_bounded_too(self, gateway, provider, measure_growth):
        """The dispatcher has sent all of such a result, and cannot tell that it is unread."""
        count, permits = 400, Semaphore(0)
        provider.on("/large", lambda request: permits.acquire(timeout=120) and Reply.text(" " * 400_000))
        with connect_http2(gateway.url, create_token(gateway)) as requests:
            requests.send(self.CALL, count)
            eventually(lambda: len(provider.calls("/large")) == count)
            for released in range(10, count + 1, 10):
                permits.release(10)
                requests.wait_for_responses(released)
            assert measure_growth() < UNREAD_BUDGET_MB
            assert_some_are_withheld(requests.read_bodies())


def assert_some_are_withheld(bodies):
    results = [Result(json.loads(body)["result"]) for body in bodies]
    outcomes = {(result.reason, result["_meta"].get(EXECUTION_STATUS)) for result in results}
    assert outcomes == {(None, None), ("busy", "executed")}


class TestExecutionStatus:
    def test_an_ungranted_tool_and_an_unknown_one_get_the_same_error(self, gateway, era):
        replies = [gateway.rpc("tools/call", {"name": name}, era=era).text for name in ("ungranted", "imaginary")]
        assert replies[0].replace("ungranted", "imaginary") == replies[1]
        assert json.loads(replies[0])["error"]["data"] == {"_meta": {EXECUTION_STATUS: "not_executed"}}

    def test_every_http_refusal_says_that_nothing_ran(self, gateway):
        client, body = create_client(gateway), build_body("tools/call", {"name": "small"})
        responses = [
            client.post(b"{"),
            gateway.connect().post(body),
            client.post(body, {"Origin": "https://elsewhere.example"}),
            client.post(body, {"Content-Type": "text/plain"}),
            gateway.client().rpc("tools/call", {"name": "small"}, {"Mcp-Name": "large"}),
        ]
        replies = [(response.status_code, response.json()) for response in responses]
        too_large = build_request(gateway.url, gateway.token(), b"", missing_bytes=5 << 20)
        with open_connections(gateway.url, 1, too_large) as (connection,):
            replies.append(read_response(connection))
        assert [status for status, _ in replies] == [400, 401, 403, 415, 400, 413]
        assert {reply["error"]["data"]["_meta"][EXECUTION_STATUS] for _, reply in replies} == {"not_executed"}

    def test_calls_to_a_frozen_dispatcher_end_promptly(self, gateway, provider):
        client = create_client(gateway)
        assert client.call("small").ok
        gateway.dispatcher.child.send_signal(signal.SIGSTOP)
        try:
            started_at = time.monotonic()
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(client.call, ["small", "ungranted", "imaginary"]))
            assert time.monotonic() - started_at < 15
        finally:
            gateway.dispatcher.child.send_signal(signal.SIGCONT)
        assert {result.reason for result in results} == {"gateway_unavailable"}
        assert [result["_meta"].get(EXECUTION_STATUS) for result in results] == [
            "unknown",
            "not_executed",
            "not_executed",
        ]
        eventually(lambda: call_or_none(client, "small") == "ok")
