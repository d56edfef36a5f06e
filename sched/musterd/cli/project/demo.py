"""musterd demo"""

import signal
import time
from contextlib import ExitStack
from math import isnan
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress

from musterd.errors import MusterdError
from musterd.synthetic.demo import USERS, DemoProject, demo_project, serving
from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.load.plan import Pace, Phase, Plan
from musterd.synthetic.load.shard_pool import ShardPool
from musterd.synthetic.load.tally import Tally, repeated_names, total

JOBS, HOSTS, CONCURRENCY = 5000, 500, 64
TIMEOUT = 120.0
"""Seconds that the jobs may take before the demo gives up."""

_NEXT_STEPS = """
[bold]To watch it in a browser, or to attach a client to it:[/]

    musterd demo --seconds 300

[bold]To run your own program on a real BOINC client:[/]

    musterd init myproject && cd myproject
    musterd app add myapp /path/to/program --output stdout
    musterd submit myapp --count 100 --report-immediately
    KEY=$(musterd user add you@example.org)
    musterd serve &
    boinccmd --project_attach http://127.0.0.1:8000/ $KEY
"""


def command(
    seconds: Annotated[
        float, typer.Option(metavar="S", min=0, max=3600, help="Keep the jobs coming for so long.")
    ] = 0,
) -> None:
    """Watch synthetic hosts work through jobs on a temporary server."""
    if isnan(seconds):
        raise MusterdError("--seconds must be a number")
    for stop in signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.default_int_handler)  # so that they clean up as Ctrl-C does
    console = Console(highlight=False, soft_wrap=True)
    with ExitStack() as stack:
        with console.status("Starting PostgreSQL"):
            demo = stack.enter_context(demo_project())
            demo.submit(JOBS)
        console.print(f"[green]*[/] Made a temporary project: one app, {USERS} users, {JOBS:,} jobs")
        with console.status("Starting the server"):
            url = stack.enter_context(serving(demo.project.folder)).url
        console.print(f"[green]*[/] Serving it at [cyan]{url}[/]")
        console.print(f"  Watch it in the console: [cyan]{url}console/#token={demo.add_token()}[/]")
        if seconds:
            console.print(f"  A real client can join in: boinccmd --project_attach {url} {demo.keys[0]}")
        plan = Plan(url=url, keys=demo.keys, fleet=load_fleet("uniform"), hosts=HOSTS)
        _work(demo, stack.enter_context(ShardPool(plan)), seconds, console)
        with console.status("Cleaning up"):
            stack.close()
    console.print("[green]*[/] Stopped the server and removed the project")
    console.print(_NEXT_STEPS)


def _work(demo: DemoProject, shard_pool: ShardPool, seconds: float, console: Console) -> None:
    columns = "  {task.description:<9}", BarColumn(), "{task.completed:>6,} of {task.total:,}"
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        sent, reported, validated = (
            bars.add_task(name, total=JOBS) for name in ("sent", "reported", "validated")
        )
        tally, jobs, done, start = Tally(), JOBS, 0, time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds + TIMEOUT:
            counts = demo.counts()
            done = counts.done
            for bar, count in (sent, tally.counts.tasks), (reported, tally.counts.acked), (validated, done):
                bars.update(bar, completed=count, total=jobs)
            if elapsed < seconds and counts.waiting < JOBS:
                demo.submit(JOBS)
                jobs += JOBS
            time_is_up = 0 < seconds <= elapsed and tally.counts.tasks
            if (counts.waiting or elapsed < seconds) and not time_is_up:
                phase = Phase(
                    pace=Pace.CLOSED, seconds=0.2, concurrency=CONCURRENCY, max_tasks=counts.waiting
                )
                tally.add(total(shard_pool.run(phase).ticks))
            elif tally.counts.acked < tally.counts.tasks:
                phase = Phase(pace=Pace.WIND_DOWN, seconds=1, concurrency=CONCURRENCY)
                tally.add(total(shard_pool.run(phase).ticks))
            elif done >= tally.counts.acked:
                break
            else:
                time.sleep(0.02)
    if (
        tally.counts.errors
        or not 0 < tally.counts.tasks <= done
        or any(repeated_names(shard_pool.registries()))
    ):
        notes = "; ".join(tally.notes) or "no error was reported"
        raise MusterdError(f"the demo went wrong, with {done:,} of {jobs:,} jobs done: {notes}")
    console.print(
        f"[green]*[/] {HOSTS} synthetic hosts finished {done:,} jobs in {elapsed:.1f} s:"
        f" [bold green]{done / elapsed:,.0f} jobs a second[/]\n"
        f"  Each was sent, reported, validated and credited. {tally.counts.rpcs:,} requests,"
        f" median {tally.latencies.percentile_ms(50):g} ms, no errors."
    )
