"""Useful throughput at several times capacity with 10,000 connections open, and the recovery afterwards.

The server and its database get half of the cores and the load tester the rest, as if on another machine.
Calls are due at a fixed rate whatever the replies say, which is harsher than clients, who wait when told to.
"""

import argparse
import os
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from msgspec.structs import replace
from rig import Rig, options, scratch_rig, spread

from musterd.server.resources import allow_many_connections
from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.shard_pool import PhaseResult, ShardPool
from musterd.synthetic.load.tally import repeated_names, total

CALM_SHARE = 0.3
"""Of capacity: the load before and after."""
LATECOMERS = 500
AFTERMATH_SECONDS = 8
JOBS_A_SECOND = {"steady": 3000, "bulk": 10_000}
"""More than one core gets through."""


@contextmanager
def slow_callers(url: str, count: int) -> Iterator[None]:
    """Connections that have sent half of a request."""
    address = urlsplit(url).hostname, urlsplit(url).port
    with ExitStack() as stack:
        for _ in range(count):
            caller = stack.enter_context(socket.create_connection(address))
            caller.sendall(b"POST /cgi HTTP/1.1\r\nContent-Length: 8000\r\n\r\n" + bytes(4000))
        yield


@contextmanager
def sampling(rig: Rig) -> Iterator[list[tuple[int, float]]]:
    """Each second: the workers' descriptors and megabytes."""
    workers, samples, done = rig.processes()["worker"], [], threading.Event()

    def sample() -> None:
        while not done.wait(1):
            descriptors = sum(worker.num_fds() for worker in workers)
            samples.append((descriptors, sum(worker.memory_info().rss for worker in workers) / 1e6))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def per_second(stretch: PhaseResult) -> tuple[float, float]:
    """Calls served, and calls turned away, until the phase's time was up."""
    ticks = stretch.ticks[: int(stretch.phase.seconds / stretch.phase.tick)]
    counts, seconds = total(ticks).counts, len(ticks) * stretch.phase.tick
    return (counts.rpcs - counts.refused - counts.empty) / seconds, counts.refused / seconds


def seconds_until_normal(before: PhaseResult, after: PhaseResult) -> float:
    """The end of the last tick with a refusal, or with a median above the p99 of before."""
    bound = total(before.ticks).latencies.percentile_ms(99)
    bad = [
        number
        for number, tick in enumerate(after.ticks, 1)
        if tick.counts.refused or tick.counts.errors or (tick.latencies.percentile_ms(50) or 0) > bound
    ]
    return max(bad, default=0) * after.phase.tick


def run(shard_pool: ShardPool, pace: Pace, seconds: float, concurrency: int, rate: float = 0) -> PhaseResult:
    return shard_pool.run(
        Phase(pace=pace, seconds=seconds, concurrency=concurrency, rate=rate), lambda _: None
    )


def measure(
    rig: Rig, crowd: ShardPool, latecomers: ShardPool, url: str, arguments: argparse.Namespace
) -> dict[str, float]:
    """The latecomers begin at the instant that the overload ends, while its last calls are still waiting."""
    calm = max(3, arguments.seconds / 12)
    for shard_pool in (crowd, latecomers):
        run(shard_pool, Pace.WARM_UP, 120, 128)
    run(crowd, Pace.CLOSED, calm, 256)
    peak = max(per_second(run(crowd, Pace.CLOSED, calm, concurrency))[0] for concurrency in (128, 512))
    before = run(latecomers, Pace.OPEN, calm, LATECOMERS, CALM_SHARE * peak)
    with slow_callers(url, arguments.slow_callers), ThreadPoolExecutor(1) as thread:
        with sampling(rig) as samples:
            storming = thread.submit(
                run, crowd, Pace.OPEN, arguments.seconds, arguments.concurrency, arguments.factor * peak
            )
            time.sleep(arguments.seconds)
        after = run(latecomers, Pace.OPEN, AFTERMATH_SECONDS, LATECOMERS, CALM_SHARE * peak)
    storm = storming.result()

    counts, (useful, refused) = total(storm.ticks).counts, per_second(storm)
    descriptors, megabytes = zip(*samples, strict=True)
    half = len(megabytes) // 2
    duplicates = sum(excess for _, excess in repeated_names(crowd.registries() + latecomers.registries()))
    return {
        "peak, requests a second": peak,
        "calls that the tester made, over the peak": (counts.rpcs + counts.errors) / arguments.seconds / peak,
        "served, over the peak": useful / peak,
        "told to come later, a second": refused,
        "failed or timed out": counts.errors,
        "replies without work": counts.empty,
        "duplicate tasks and missing acknowledgements": duplicates + counts.missing_acks,
        "connections open in the workers, median": statistics.median(descriptors),
        "their MB at most, first half": max(megabytes[:half]),
        "their MB at most, second half": max(megabytes[half:]),
        f"seconds until latency was normal, of {AFTERMATH_SECONDS} watched": seconds_until_normal(
            before, after
        ),
    }


def one_run(arguments: argparse.Namespace, cores: list[int]) -> dict[str, float]:
    ours, theirs = cores[: len(cores) // 2] or cores, cores[len(cores) // 2 :]
    os.sched_setaffinity(0, ours)
    with scratch_rig() as rig:
        enough = JOBS_A_SECOND[arguments.workload] * len(ours) * (1.25 * arguments.seconds + 20)
        rig.submit(rig.add_app("app", outputs=()), int(enough))
        with rig.serving("--workers", str(max(1, len(ours) // 2)), daily_result_quota=0) as url:
            os.sched_setaffinity(0, theirs)
            plan = Plan(
                url=url,
                keys=tuple(rig.key_file.read_text().split()),
                fleet=load_fleet("uniform"),
                hosts=arguments.concurrency + 1000,
                workload=Workload(arguments.workload),
                processes=len(theirs),
            )
            with ShardPool(plan) as crowd, ShardPool(replace(plan, hosts=LATECOMERS)) as latecomers:
                return measure(rig, crowd, latecomers, url, arguments)


def main() -> None:
    parser = options(__doc__, seconds=60)
    parser.add_argument("--factor", type=float, default=5)
    parser.add_argument("--workload", choices=list(JOBS_A_SECOND), default="bulk")
    parser.add_argument("--concurrency", type=int, default=7000, help="the most calls under way")
    parser.add_argument("--slow-callers", type=int, default=10_000, help="connections held open besides")
    arguments, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    allow_many_connections()
    runs = [one_run(arguments, cores) for _ in range(arguments.runs)]
    for figure in runs[0]:
        values = [each[figure] for each in runs]
        print(f"{figure}: {spread(values, 2 if 0 < max(values) < 10 else 0)}")


if __name__ == "__main__":
    main()
