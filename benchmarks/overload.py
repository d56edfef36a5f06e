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
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from rig import TASKS_PER_RPC, Rig, scratch_rig

from musterd.server.resources import allow_many_connections
from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.load.crew import Crew, Stretch
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.tally import repeated_names, total

CALM_SHARE = 0.3
"""Of capacity: the load before and after."""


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
    """The workers' descriptors and megabytes, each second."""
    workers, samples, done = rig.processes()["worker"], [], threading.Event()

    def sample() -> None:
        while not done.wait(1):
            samples.append(
                (sum(w.num_fds() for w in workers), sum(w.memory_info().rss for w in workers) / 1e6)
            )

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def served_per_second(stretch: Stretch) -> float:
    counts = total(stretch.ticks).counts
    return (counts.rpcs - counts.refused - counts.empty) / stretch.seconds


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


def measure(rig: Rig, crew: Crew, url: str, options: argparse.Namespace) -> None:
    def run(pace: Pace, seconds: float, concurrency: int, rate: float = 0) -> Stretch:
        phase = Phase(pace=pace, seconds=seconds, concurrency=concurrency, rate=rate)
        return crew.run(phase, lambda stretch: None)

    calm = max(3, options.seconds / 8)
    run(Pace.WARM_UP, 120, 32)
    run(Pace.CLOSED, calm, 256)
    peak = max(served_per_second(run(Pace.CLOSED, calm, concurrency)) for concurrency in (64, 512))
    print(f"peak: {peak:,.0f} requests a second", flush=True)
    before = run(Pace.OPEN, calm, 1000, CALM_SHARE * peak)
    with slow_callers(url, options.slow_callers), sampling(rig) as samples:
        storm = run(Pace.OPEN, options.seconds, options.concurrency, options.factor * peak)
        began = time.monotonic() - (storm.seconds - options.seconds)
    pause = time.monotonic() - began
    after = run(Pace.OPEN, calm, 1000, CALM_SHARE * peak)

    counts, useful = total(storm.ticks).counts, served_per_second(storm)
    offered = (counts.rpcs + counts.errors) / storm.seconds
    print(
        f"made: {offered:,.0f} calls a second for {options.seconds:g} s, {offered / peak:.1f} times the peak"
    )
    print(f"served: {useful:,.0f} a second, {useful / peak:.0%} of the peak")
    print(f"turned away: {counts.refused:,}; without work: {counts.empty:,}; errors: {counts.errors:,}")
    descriptors, megabytes = zip(*samples, strict=True)
    print(f"open in the workers: median {statistics.median(descriptors):,.0f}, most {max(descriptors):,}")
    half = len(megabytes) // 2
    early, late = max(megabytes[:half]), max(megabytes[half:])
    print(f"their memory at most: {early:.0f} MB in the first half, {late:.0f} MB in the second")
    print(f"latency before: {latency(before)}; after: {latency(after)}")
    print(f"normal again {pause + seconds_until_normal(before, after):.1f} s after the overload")
    duplicates = sum(excess for _, excess in repeated_names(crew.ledgers()))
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
            with Crew(plan) as crew:
                measure(rig, crew, url, options)


if __name__ == "__main__":
    main()
