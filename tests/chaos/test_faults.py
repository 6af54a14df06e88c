"""`make chaos`: each fault strikes under load, and the provider's count must then add up."""

import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from chaos.cluster import Cluster
from chaos.traffic import MIX, Traffic
from harness import eventually
from harness.unread import sent

RECOVERY_SECONDS = 2
OUTAGE_SECONDS = 2
LOST_DISPATCHER = {"gateway_unavailable", "unavailable_before_the_body", "cut_after_it_began"}


@pytest.fixture(scope="module")
def audit_folder(tmp_path_factory):
    """For root, a small disk of its own."""
    folder = tmp_path_factory.mktemp("audit")
    with ExitStack() as stack:
        if os.geteuid() == 0:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
            stack.callback(subprocess.run, ["umount", folder], check=True)
        yield folder


@pytest.fixture(scope="module")
def cluster(audit_folder):
    with Cluster(audit_folder) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def survives(cluster, record_property):
    """Surrounds a fault and its repair. Calls may fail meanwhile, but only with one of `outcomes`."""

    @contextmanager
    def under_load(*outcomes):
        with Traffic(cluster) as traffic:
            time.sleep(1)
            yield traffic
            repaired = time.monotonic()
            time.sleep(RECOVERY_SECONDS + 1)
        ran = traffic.settle_accounts()
        failures = Counter(attempt.outcome for attempt in traffic.failures())
        recovery = max([0, *(attempt.began - repaired for attempt in traffic.failures())])
        record_property("calls", f"{len(traffic.attempts)} sent, {ran} ran, back in {recovery:.2f} s, {dict(failures)}")
        assert failures, "the fault was not felt"
        assert failures.keys() <= set(outcomes)
        assert recovery < RECOVERY_SECONDS
        served = [attempt for attempt in traffic.attempts if attempt.began > repaired and attempt.outcome == "ok"]
        assert {attempt.replica for attempt in served} == set(cluster.replicas)
        cluster.check_that_no_slot_leaked()

    return under_load


def failing_replicas(traffic, *outcomes):
    return {attempt.replica for attempt in traffic.failures() if not outcomes or attempt.outcome in outcomes}


def test_the_dispatchers_are_killed(cluster, survives):
    with survives(*LOST_DISPATCHER) as traffic:
        for replica in cluster.replicas:
            replica.dispatcher.kill()
        time.sleep(OUTAGE_SECONDS)
        for replica in cluster.replicas:
            replica.start_dispatcher()
    _, sends_headers_early = cluster.replicas
    assert failing_replicas(traffic, "unavailable_before_the_body") <= {sends_headers_early}


def test_a_replica_is_killed(cluster, survives):
    victim = cluster.replicas[0]
    with survives("disconnected", "not_ready", "cut_after_it_began") as traffic:
        victim.envoy.kill()
        victim.dispatcher.kill()
        victim.start()
    assert failing_replicas(traffic) == {victim}


def test_redis_is_killed(cluster, survives):
    with survives("quota_unavailable", "approval_unavailable"):
        cluster.redis.process.kill()
        time.sleep(OUTAGE_SECONDS)
        cluster.redis.start()


def test_redis_hangs_and_then_runs_what_it_was_sent(cluster, survives):
    with survives("quota_unavailable", "approval_unavailable"):
        cluster.redis.process.child.send_signal(signal.SIGSTOP)
        time.sleep(OUTAGE_SECONDS)
        cluster.redis.process.child.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("part", "outcome"), [("firewall", "inspection_unavailable"), ("provider", "provider_unavailable")]
)
def test_a_service_drops_its_connections_and_its_port(cluster, survives, part, outcome):
    with survives(outcome):
        getattr(cluster, part).stop()
        time.sleep(OUTAGE_SECONDS)
        getattr(cluster, part).start_again()


def test_the_registry_is_reloaded_100_times(cluster, survives):
    def reloads():
        return [replica.dispatcher.output.count("reloaded the registry") for replica in cluster.replicas]

    with survives("catalogue_changed") as traffic:
        for revision in range(1, 101):
            expected = [count + 1 for count in reloads()]
            for replica in cluster.replicas:
                replica.write_registry(cluster.registry(revision))
            eventually(lambda expected=expected: reloads() == expected)
    assert {attempt.kind.tool for attempt in traffic.failures()} == {"write"}


@contextmanager
def full_disk(cluster):
    ballast = cluster.audit_folder / "ballast"
    with pytest.raises(OSError, match="No space left"):
        ballast.write_bytes(bytes(64 << 20))
    yield
    ballast.unlink()


@contextmanager
def file_size_limit(cluster):
    pids = [replica.dispatcher.child.pid for replica in cluster.replicas]
    smallest = min(log.stat().st_size for log in cluster.audit_folder.glob("*.jsonl"))
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (smallest + 10_000, hard))
    yield
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.parametrize("no_room", [file_size_limit, full_disk] if os.geteuid() == 0 else [file_size_limit])
def test_the_audit_log_has_no_room(cluster, survives, no_room):
    with survives("audit_unavailable") as traffic, no_room(cluster):
        time.sleep(OUTAGE_SECONDS)
    # Events wait for the log to recover, and a call that ran is never aggregated.
    last_outcomes = {event["event_id"]: event["outcome"] for event in cluster.read_audit_events()}
    withheld_ids = {attempt.result.event_id for attempt in traffic.failures()}
    withheld_ids &= {run.event_id for run in cluster.runs()}
    assert withheld_ids, "no result was withheld"
    assert {last_outcomes.get(event_id) for event_id in withheld_ids} == {"audit_unavailable"}


def test_clients_disconnect_in_a_storm(cluster, survives):
    """Each hangs up at another moment of its call."""
    chance = random.Random(1)
    with survives("abandoned", "busy") as traffic:
        for _ in range(100):
            with ExitStack() as burst:
                for replica in cluster.replicas * 10:
                    _, params = traffic.begin(chance.choice(MIX), replica)
                    burst.enter_context(sent(replica.client().request("tools/call", params)))
                time.sleep(chance.uniform(0, 0.02))
    abandoned = {attempt.serial for attempt in traffic.failures() if attempt.outcome == "abandoned"}
    assert abandoned & {run.serial for run in cluster.runs()}, "none got as far as the provider"
