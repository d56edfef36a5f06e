"""Runs several simulations at once, one process each."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from multiprocessing.queues import SimpleQueue

from musterd.errors import MusterdError
from musterd.synthetic.sim.simulation import Scenario, Summary, simulate

_hours: "SimpleQueue[float]"


def _start_worker(hours: "SimpleQueue[float]") -> None:
    global _hours
    _hours = hours
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _simulate(scenario: Scenario) -> Summary:
    return simulate(scenario, _hours.put)


def simulate_all(
    scenarios: Sequence[Scenario], advance: Callable[[float], object] = lambda hours: None
) -> list[Summary]:
    """`advance` is called for each simulated hour of each."""
    processes = min(len(scenarios), os.cpu_count() or 1)
    if processes == 1:
        return [simulate(scenario, advance) for scenario in scenarios]
    context = multiprocessing.get_context("fork")
    hours: SimpleQueue[float] = context.SimpleQueue()
    with context.Pool(processes, _start_worker, (hours,)) as pool:
        workers = multiprocessing.active_children()
        summaries = pool.map_async(_simulate, scenarios, chunksize=1)
        while not summaries.ready():
            if not all(worker.is_alive() for worker in workers):
                raise MusterdError("a simulation has died; it may have run out of memory")
            summaries.wait(0.1)
            while not hours.empty():
                advance(hours.get())
        return summaries.get()
