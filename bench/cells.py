"""Which work is put on which contender."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from bench import workloads
from bench.contenders import Contender, Stage
from bench.measure import Cell, load
from harness.client import Json
from harness.servers import Redis

SMALL = 250
BASELINE_WORKLOADS: dict[str, Callable[[], list[workloads.Request]]] = {
    "small call": partial(workloads.calls, SMALL),
    "call in a session": partial(workloads.calls, SMALL, "session"),
    "small REST call": partial(workloads.calls, SMALL, "rest"),
    "64 KiB call": partial(workloads.calls, 64 << 10),
    "list": partial(workloads.listing, 55),
}


def cells(stage: Stage, wanted: list[str], baseline: Path | None) -> Iterator[Cell]:
    """Starts only the contenders that the wanted groups need."""
    toolshed = cache(stage.toolshed_with_every_kind_of_provider)
    floor = cache(lambda: stage.floor(toolshed()))
    peers = cache(lambda count: [stage.mcp_proxy(count), stage.mcp_router(count)])
    small = workloads.calls(SMALL)

    if baseline:
        pair = [stage.start_baseline(baseline), toolshed()]
        for work, build_requests in BASELINE_WORKLOADS.items():
            yield from (Cell(f"{work}, beside the baseline", each, build_requests()) for each in pair)
    if "calls" in wanted:
        for work, size in (("small call", SMALL), ("64 KiB call", 64 << 10), ("1 MiB call", 1 << 20)):
            requests = workloads.calls(size)
            yield from (Cell(work, each, requests) for each in (floor(), *peers(50), toolshed()))
        yield Cell("small REST call", toolshed(), workloads.calls(SMALL, "rest"))
        yield from (Cell("one connection", each, small, connections=1) for each in (floor(), *peers(50), toolshed()))
    if "lists" in wanted:
        for count in (50, 1000):
            ours = stage.toolshed("toolshed", count)
            yield from (Cell(f"list of {count}", each, workloads.listing(count)) for each in (*peers(count), ours))
    if "scale" in wanted:
        large = stage.toolshed("toolshed", 10_000)
        yield Cell("call among 10,000 tools", large, small)
        yield Cell("search of 10,000 tools", large, workloads.searches(stage.catalogues[10_000]))
        reloading = partial(_reloading, large, stage.registry(10_000))
        yield Cell("call during a reload", large, small, disturbance=reloading, min_seconds=6)
    if "options" in wanted:
        redis = stage.enter_context(Redis())
        options: dict[str, Json] = {
            "Redis quotas": {"quotas": {"redis_url_env": "REDIS_URL"}},
            "second header mode": {"route": {"hold_headers": False}},
            "firewall on": {"firewall": {"url": f"{stage.provider}/inspect"}},
        }
        for work, settings in options.items():
            yield Cell(work, stage.toolshed("toolshed", settings=settings, REDIS_URL=redis.url), small)
        yield Cell("SSE provider", toolshed(), workloads.calls(SMALL, "sse"))
        yield Cell("provider with sessions", toolshed(), workloads.calls(SMALL, "session"))
        yield Cell("TLS provider", toolshed(), workloads.calls(SMALL, "tls"))
        quiet = Cell("quiet neighbour", toolshed(), small)
        yield quiet
        yield Cell("hung neighbour", toolshed(), small, disturbance=partial(_saturating, quiet))


@contextmanager
def _reloading(contender: Contender, registry: Json) -> Iterator[None]:
    """Changes the registry as the load starts, and checks afterwards that the change went live."""
    is_live = contender.revise(registry)
    yield
    if not is_live():
        raise TimeoutError("The reload did not finish within the round; make the rounds longer.")


@contextmanager
def _saturating(quiet: Cell) -> Iterator[None]:
    """Keeps four times as many calls on the hung provider as its bulkhead admits."""
    params = workloads.calls(SMALL, "hung")[0].params
    sample = {
        "members": workloads.compact({"method": "tools/call", "params": params})[1:-1],
        "expect": "",
        "min_bytes": 0,
    }
    with load(quiet.plan | {"requests": [sample], "connections": 128, "seconds": 60}):
        time.sleep(0.5)
        yield
