"""The CPU time of one scheduler request as it grows tenfold, in the worker and the database together.

Each shape is a way to be large. The reported and held tasks are real ones of the calling host. The figures
include the database's background work, about a millisecond. Linux only.
"""

import argparse
import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
from rig import Rig, scratch_rig, spread

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from musterd.boinc.request import QueuedTask, ReportedFile, Trickle
from tests.support.scheduler import Host, report

SIZES = (10, 100, 1000, 10_000)


async def hold(host: Host, count: int) -> list[str]:
    while len(host.held) < count:
        await host.call(64, cpu_req_secs=min(count - len(host.held), 1000))
    return list(host.held)


async def reports(host: Host, count: int) -> bytes:
    names = (await hold(host, count))[:count]
    body = host.body(0, [report(name, stderr="A line of output.\n" * 20) for name in names])
    for name in names:
        del host.held[name]
    return body


async def held_tasks(host: Host, count: int) -> bytes:
    await hold(host, count)
    return host.body()


async def unknown_reports(host: Host, count: int) -> bytes:
    return host.body(0, [f"app_{n}_7" for n in range(count)])


async def queued_tasks(host: Host, count: int) -> bytes:
    return host.body(workload=(QueuedTask(2e9, 100.0, 1.0),) * count)


async def sticky_files(host: Host, count: int) -> bytes:
    return host.body(sticky_files=tuple(ReportedFile(f"file_{n}", 1e6) for n in range(count)))


async def trickles(host: Host, count: int) -> bytes:
    task, when = (await hold(host, 1))[0], float(host.request.rpc_seqno)
    return host.body(trickles=tuple(Trickle(task, when, "step", str(n)) for n in range(count)))


async def unknown_elements(host: Host, count: int) -> bytes:
    padding = b"<extra>\n" * 10 * count + b"</extra>\n" * 10 * count
    return host.body().replace(b"</scheduler_request>", padding + b"</scheduler_request>")


Shape = Callable[[Host, int], Awaitable[bytes]]
SHAPES = (reports, held_tasks, unknown_reports, queued_tasks, sticky_files, trickles, unknown_elements)


def cpu_nanoseconds(rig: Rig) -> dict[int, int]:
    """Of each process that serves requests. psutil counts only whole clock ticks."""
    processes, found = rig.processes(), {}
    for process in processes["worker"] + processes["PostgreSQL"]:
        with suppress(OSError, psutil.Error):
            if "autovacuum" not in str(process.cmdline()):
                found[process.pid] = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0])
    return found


async def measure(rig: Rig, url: str, runs: int, sizes: list[int], only: str) -> None:
    async with aiohttp.ClientSession() as session:

        async def post(body: bytes) -> bytes:
            async with session.post(url + "cgi", data=body) as response:
                return await response.read()

        for shape, key in zip(SHAPES, rig.key_file.read_text().split(), strict=False):
            if only not in shape.__name__:
                continue
            host = Host(post, key, {"p_ncpus": 64})
            await host.call()
            print(shape.__name__.replace("_", " "))
            earlier = None
            for size in sizes:
                costs = []
                for _ in range(runs):
                    body = await shape(host, size)
                    host.request.rpc_seqno += 1
                    before = cpu_nanoseconds(rig)
                    assert b"<userid>" in await post(body)
                    after = cpu_nanoseconds(rig)
                    costs.append(sum(after[pid] - before[pid] for pid in after.keys() & before) / 1e6)
                cost = sorted(costs)[runs // 2]
                growth = f", {cost / earlier:.1f} times the last" if earlier else ""
                print(f"  {size:6}: {len(body):10,} bytes, {spread(costs, 1)} ms{growth}", flush=True)
                earlier = cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--only", default="", help="Part of a shape's name, such as held.")
    options = parser.parse_args()
    runs, sizes = options.runs, options.sizes
    with scratch_rig() as rig:
        rig.submit(rig.add_app("app", outputs=()), sum(sizes) * (runs + 2), fpops=1e9, disk=1e3)
        settings = {"daily_result_quota": 0, "max_wus_to_send": 1000}
        with rig.serving("--workers", "1", "--no-backend", **settings) as url:
            asyncio.run(measure(rig, url, runs, sizes, options.only))


if __name__ == "__main__":
    main()
