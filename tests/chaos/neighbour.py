"""Measures what one abusive caller, the noisy neighbour, costs a well-behaved caller.

def flood(phase: NoisyPhase, url: str, token: str) -> int:
    with Client(url, token) as client:
        phase.report_started()
        return sum(1 for _ in phase.repeat() if client.call("tool").reason == "rate_limited")

comparison = compare_latency(lambda: victim.call("tool").ok, flood, gateway.url, gateway.token("abuser"))
record_property("latency", comparison)
comparison.assert_unharmed()
assert all(comparison.abuse_results)
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

MAX_P99_RATIO = 2
ROUND_COUNT = 7
CALLS_PER_PHASE = 300
CALL_INTERVAL_SECONDS = 0.003
# Lets the gateway finish with the neighbour's closed connections before a quiet phase is measured.
SETTLE_SECONDS = 0.3
TIMEOUT_SECONDS = 90
# A real neighbour runs on another machine, so its client should not compete for the gateway's cores.
NEIGHBOUR_NICENESS = 10


class NoisyPhase:
    """The abuser's end of one noisy phase."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._deadline = time.monotonic() + TIMEOUT_SECONDS

    def report_started(self) -> None:
        """Starts the measurement. Call it exactly once, when the abuse is under way."""
        self._pipe.send("started")

    def wait_until_over(self, seconds: float = TIMEOUT_SECONDS) -> bool:
        """Returns whether the phase ended within `seconds`."""
        return self._pipe.poll(seconds) or time.monotonic() > self._deadline

    def repeat(self, interval_seconds: float = 0) -> Iterator[None]:
        """Yields once, and then every `interval_seconds` until the phase ends."""
        yield
        while not self.wait_until_over(interval_seconds):
            yield


@dataclass
class Comparison:
    """Latencies are in seconds, with one list for each phase."""

    quiet: list[list[float]] = field(default_factory=list)
    noisy: list[list[float]] = field(default_factory=list)
    lost_call_count: int = 0
    # What the abuser returned from each noisy phase, so that a test can check that the abuse took place.
    abuse_results: list[Any] = field(default_factory=list)

    @property
    def p99_ratio(self) -> float:
        return compute_p99(self.noisy) / compute_p99(self.quiet)

    def assert_unharmed(self) -> None:
        assert self.lost_call_count == 0, str(self)
        assert self.p99_ratio <= MAX_P99_RATIO, str(self)

    def __str__(self) -> str:
        quiet_ms, noisy_ms = compute_p99(self.quiet) * 1000, compute_p99(self.noisy) * 1000
        slowest_ms = max(map(max, self.noisy)) * 1000
        call_count = sum(map(len, self.quiet + self.noisy))
        return (
            f"p99 {quiet_ms:.1f} ms quiet, {noisy_ms:.1f} ms noisy ({self.p99_ratio:.2f} times); "
            f"slowest noisy call {slowest_ms:.0f} ms; {self.lost_call_count} of {call_count} calls lost"
        )


def compute_p99(phases: list[list[float]]) -> float:
    """The median of the phases' 99th percentiles, so that unrelated load during one phase decides nothing."""
    return statistics.median(statistics.quantiles(latencies, n=100)[-1] for latencies in phases)


def compare_latency(
    call: Callable[[], bool],
    abuse: Callable[..., object],
    *abuse_arguments: object,
    round_count: int = ROUND_COUNT,
    calls_per_phase: int = CALLS_PER_PHASE,
) -> Comparison:
    """Times `call`, which returns whether it was served, in alternating quiet and noisy phases.

    For each noisy phase, `abuse(phase, *abuse_arguments)` runs in another process. It must be a module-level
    function, and its arguments and result must be picklable.
    """
    comparison = Comparison()

    def measure_phase() -> list[float]:
        latencies = []
        for _ in range(calls_per_phase):
            time.sleep(CALL_INTERVAL_SECONDS)
            start = time.perf_counter()
            comparison.lost_call_count += not call()
            latencies.append(time.perf_counter() - start)
        return latencies

    with _spawn_neighbour(abuse, abuse_arguments) as pipe:
        # Warms connections, sessions and compiled schemas.
        measure_phase()
        for _ in range(round_count):
            time.sleep(SETTLE_SECONDS)
            comparison.quiet.append(measure_phase())
            pipe.send("start")
            assert _receive_message(pipe) == "started", "the abuser did not call report_started"
            comparison.noisy.append(measure_phase())
            pipe.send("stop")
            comparison.abuse_results.append(_receive_message(pipe))
    return comparison


@contextmanager
def _spawn_neighbour(abuse: Callable[..., object], arguments: tuple[object, ...]) -> Iterator[Connection]:
    # The test process has threads, so it cannot be forked.
    context = multiprocessing.get_context("spawn")
    pipe, child_pipe = context.Pipe()
    process = context.Process(target=_run_neighbour, args=(child_pipe, abuse, arguments), daemon=True)
    process.start()
    child_pipe.close()
    try:
        assert _receive_message(pipe) == "ready"
        yield pipe
    finally:
        process.kill()
        process.join()
        pipe.close()


def _run_neighbour(pipe: Connection, abuse: Callable[..., object], arguments: tuple[object, ...]) -> None:
    os.nice(NEIGHBOUR_NICENESS)
    pipe.send("ready")
    while pipe.recv() == "start":
        result = abuse(NoisyPhase(pipe), *arguments)
        assert pipe.recv() == "stop"
        pipe.send(result)


def _receive_message(pipe: Connection) -> Any:
    """Raises EOFError if the abuser has failed; its traceback is then on standard error."""
    if not pipe.poll(TIMEOUT_SECONDS):
        raise TimeoutError(f"The neighbour's process sent nothing for {TIMEOUT_SECONDS} s.")
    return pipe.recv()
