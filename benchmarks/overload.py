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

import psutil
from msgspec.structs import replace
from rig import TASKS_PER_RPC, Rig, scratch_rig

from musterd.server.resources import allow_many_connections
from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.load.crew import Crew, Stretch
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.tally import repeated_names, total

CALM_SHARE = 0.3
"""Of capacity: the load before and after."""
LATECOMERS = 500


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
def sampling(rig: Rig) -> Iterator[list[tuple[int, int, float]]]:
    """Each second: the tester's descriptors, the workers', and the workers' megabytes."""
    workers, samples, done = rig.processes()["worker"], [], threading.Event()
    testers = [psutil.Process(), *(p for p in psutil.Process().children() if p.pid != rig.server.pid)]

    def sample() -> None:
        while not done.wait(1):
            ours, theirs = (sum(each.num_fds() for each in group) for group in (testers, workers))
            samples.append((ours, theirs, sum(worker.memory_info().rss for worker in workers) / 1e6))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def per_second(stretch: Stretch) -> tuple[float, float]:
    """Calls served, and calls turned away, until the phase's time was up."""
    ticks = stretch.ticks[: int(stretch.phase.seconds / stretch.phase.tick)]
    counts, seconds = total(ticks).counts, len(ticks) * stretch.phase.tick
    return (counts.rpcs - counts.refused - counts.empty) / seconds, counts.refused / seconds


def seconds_until_normal(before: Stretch, after: Stretch) -> float:
    """The end of the last tick with a refusal, or with a median above the p99 of before."""
    bound = total(before.ticks).latencies.percentile_ms(99)
    bad = [
        number
        for number, tick in enumerate(after.ticks, 1)
        if tick.counts.refused or tick.counts.errors or (tick.latencies.percentile_ms(50) or 0) > bound
    ]
    return max(bad, default=0) * after.phase.tick


def latency(stretch: Stretch) -> str:
    latencies = total(stretch.ticks).latencies
    return f"median {latencies.percentile_ms(50)} ms, p99 {latencies.percentile_ms(99)} ms"


def run(crew: Crew, pace: Pace, seconds: float, concurrency: int, rate: float = 0) -> Stretch:
    return crew.run(Phase(pace=pace, seconds=seconds, concurrency=concurrency, rate=rate), lambda _: None)


def measure(rig: Rig, crowd: Crew, latecomers: Crew, url: str, options: argparse.Namespace) -> None:
    """The latecomers begin at the instant that the overload ends, while its last calls are still waiting."""
    calm = max(3, options.seconds / 8)
    for crew in (crowd, latecomers):
        run(crew, Pace.WARM_UP, 120, 32)
    run(crowd, Pace.CLOSED, calm, 256)
    peak = max(per_second(run(crowd, Pace.CLOSED, calm, concurrency))[0] for concurrency in (64, 512))
    print(f"peak: {peak:,.0f} requests a second", flush=True)
    before = run(latecomers, Pace.OPEN, calm, LATECOMERS, CALM_SHARE * peak)
    with slow_callers(url, options.slow_callers), ThreadPoolExecutor(1) as thread:
        with sampling(rig) as samples:
            storming = thread.submit(
                run, crowd, Pace.OPEN, options.seconds, options.concurrency, options.factor * peak
            )
            time.sleep(options.seconds)
        after = run(latecomers, Pace.OPEN, max(calm, 8), LATECOMERS, CALM_SHARE * peak)
    storm = storming.result()

    counts, (useful, refused) = total(storm.ticks).counts, per_second(storm)
    print(f"due: {options.factor * peak:,.0f} calls a second for {options.seconds:g} s")
    print(f"served: {useful:,.0f} a second, {useful / peak:.0%} of the peak")
    print(f"told to come later: {refused:,.0f} a second")
    print(f"never made, as {options.concurrency:,} were under way or the tester was busy: {counts.unsent:,}")
    print(f"without work: {counts.empty:,}; failed or timed out: {counts.errors:,}")
    ours, descriptors, megabytes = zip(*samples, strict=True)
    print(f"open in the workers: median {statistics.median(descriptors):,.0f}, most {max(descriptors):,}")
    print(f"open in the tester: median {statistics.median(ours):,.0f}")
    half = len(megabytes) // 2
    early, late = max(megabytes[:half]), max(megabytes[half:])
    print(f"their memory at most: {early:.0f} MB in the first half, {late:.0f} MB in the second")
    print(f"latency before: {latency(before)}; after: {latency(after)}")
    recovery = seconds_until_normal(before, after)
    verdict = "normal again" if recovery < after.phase.seconds else "still not normal"
    print(f"{verdict} {min(recovery, after.phase.seconds):.1f} s after the overload")
    duplicates = sum(excess for _, excess in repeated_names(crowd.ledgers() + latecomers.ledgers()))
    print(f"duplicate tasks: {duplicates}; missing acknowledgements: {counts.missing_acks}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--factor", type=float, default=5)
    parser.add_argument("--workload", choices=["steady", "bulk"], default="steady")
    parser.add_argument("--concurrency", type=int, default=7000, help="the most calls under way")
    parser.add_argument("--slow-callers", type=int, default=6000, help="connections held open besides")
    parser.add_argument("--jobs", type=int, help="default: enough for one core")
    options = parser.parse_args()
    allow_many_connections()
    cores = sorted(os.sched_getaffinity(0))
    ours, theirs = cores[: len(cores) // 2] or cores, cores[len(cores) // 2 :]
    os.sched_setaffinity(0, ours)
    with scratch_rig() as rig:
        per_second = 5000 if TASKS_PER_RPC[options.workload] == 1 else 12_000
        rig.submit(
            rig.add_app("app", outputs=()), options.jobs or int(per_second * (1.5 * options.seconds + 10))
        )
        with rig.serving("--workers", str(max(1, len(ours) // 2)), daily_result_quota=0) as url:
            os.sched_setaffinity(0, theirs)
            plan = Plan(
                url=url,
                keys=tuple(rig.key_file.read_text().split()),
                fleet=load_fleet("uniform"),
                hosts=options.concurrency + 1000,
                workload=Workload(options.workload),
                processes=len(theirs),
            )
            with Crew(plan) as crowd, Crew(replace(plan, hosts=LATECOMERS)) as latecomers:
                measure(rig, crowd, latecomers, url, options)


if __name__ == "__main__":
    main()
