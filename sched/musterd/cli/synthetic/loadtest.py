"""musterd loadtest"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Annotated

import typer

from musterd.cli.common import JsonOption, print_json, printable
from musterd.errors import MusterdError
from musterd.synthetic.fleet import PRESETS, load_fleet
from musterd.synthetic.load import report
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.session import LoadResult, load_test
from musterd.synthetic.load.shard_pool import PhaseResult, Watcher
from musterd.synthetic.load.tally import total
from musterd.text_files import read_text

MAX_KEY_FILE_BYTES = 64 * 2**20
CLOSED_CONCURRENCY, OPEN_CONCURRENCY = 64, 10_000
FIRST_RAMP_RATE = 100.0


def command(
    url: Annotated[str, typer.Argument(metavar="URL", help="The project's master URL.")],
    key: Annotated[list[str] | None, typer.Option(help="An account key. May be repeated.")] = None,
    key_file: Annotated[Path | None, typer.Option(help="A file with one account key a line.")] = None,
    hosts: Annotated[int, typer.Option(min=1, max=10**7, help="How many hosts.")] = 1000,
    seconds: Annotated[float, typer.Option(min=0.1, max=86400, help="How long to measure.")] = 10,
    workload: Annotated[
        Workload,
        typer.Option(
            case_sensitive=False,
            help="Tasks a call: 1 (steady), 10 (bulk), 10 with their files (files), none (idle), "
            "or what a client wants (fleet).",
        ),
    ] = Workload.STEADY,
    fleet: Annotated[str, typer.Option(help=f"A fleet file, or one of {', '.join(PRESETS)}.")] = "uniform",
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**5, help="The most calls at once. Default: 64; 10,000 unless a closed loop."
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.01, max=10**6, help="Open loop: start so many calls a second.")
    ] = None,
    ramp: Annotated[
        float | None,
        typer.Option(metavar="MS", min=0.01, help="Find the highest rate whose p99 latency is within MS."),
    ] = None,
    stampede: Annotated[bool, typer.Option("--stampede", help="All hosts call as after an outage.")] = False,
    speedup: Annotated[float, typer.Option(min=1, help="Shorten a stampede's back-offs by this factor.")] = 1,
    transfers: Annotated[bool, typer.Option("--transfers", help="Download and upload files too.")] = False,
    output_bytes: Annotated[
        int | None,
        typer.Option(min=0, max=2**32, help="The size of each output. Default: 16; 1,024 for files."),
    ] = None,
    distinct_outputs: Annotated[
        bool, typer.Option("--distinct-outputs", help="With files: each job writes other bytes.")
    ] = False,
    close: Annotated[
        bool, typer.Option("--close", help="With files: a new connection for every transfer.")
    ] = False,
    processes: Annotated[int, typer.Option(min=1, max=256, help="Spread the hosts over so many.")] = 1,
    timeout: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds until a call fails.")] = 30,
    allow_remote: Annotated[
        bool, typer.Option("--allow-remote", help="Allow addresses other than loopback.")
    ] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report with plots.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Load a BOINC project with synthetic hosts. They report made-up results, so use a test project."""
    numbers = {"seconds": seconds, "rate": rate, "ramp": ramp, "speedup": speedup, "timeout": timeout}
    for name, number in numbers.items():
        if not isfinite(number or 0):
            raise MusterdError(f"--{name} must be a number, not {number}")
    if ramp and stampede:
        raise MusterdError("--ramp and --stampede are different tests: choose one")
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise MusterdError(f"--html: {html} must be a file in a folder that exists")
    with_files = workload is Workload.FILES
    if distinct_outputs and not with_files:
        raise MusterdError("--distinct-outputs needs --workload files")
    plan = Plan(
        url=url if "://" in url else f"http://{url}",
        keys=_keys(key or [], key_file),
        fleet=load_fleet(fleet),
        hosts=hosts,
        workload=workload,
        transfers=transfers or with_files,
        keep_alive=with_files and not close,
        output_bytes=(1024 if with_files else 16) if output_bytes is None else output_bytes,
        distinct_outputs=distinct_outputs,
        processes=processes,
        timeout=timeout,
        allow_remote=allow_remote,
    )
    pace = Pace.STAMPEDE if stampede else Pace.OPEN if rate or ramp else Pace.CLOSED
    phase = Phase(
        pace=pace,
        seconds=seconds,
        concurrency=concurrency or (CLOSED_CONCURRENCY if pace is Pace.CLOSED else OPEN_CONCURRENCY),
        rate=rate or (FIRST_RAMP_RATE if ramp else 0.0),
        speedup=speedup,
    )
    with _live_progress(hosts) as watch:
        findings = load_test(plan, phase, ramp, watch)
    if as_json:
        print_json(findings)
    else:
        _print_summary(findings)
    if html:
        html.write_text(report.render_html(findings), encoding="utf-8")
    if any(findings.faults.values()):
        raise typer.Exit(1)


def _keys(given: list[str], path: Path | None) -> tuple[str, ...]:
    keys = [("--key", key.strip()) for key in given]
    if path:
        lines = enumerate(read_text(path, MAX_KEY_FILE_BYTES).splitlines(), 1)
        keys += [(f"{path}:{n}", key) for n, line in lines if (key := line.partition("#")[0].strip())]
    if not keys:
        raise MusterdError("give an account key with --key; `musterd user add EMAIL` prints one")
    for place, key in keys:
        if not re.fullmatch(r"\w{1,255}", key, re.ASCII):
            raise MusterdError(f"{place}: an account key is one word of letters, digits and _")
    return tuple(key for _, key in keys)


@contextmanager
def _live_progress(hosts: int) -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield lambda stretch: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description:>9}", BarColumn(), "{task.fields[figures]}"
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", figures="")

        def show(stretch: PhaseResult) -> None:
            phase, recent = stretch.phase, total(stretch.ticks[-4:])
            counts = total(stretch.ticks).counts
            timed = phase.pace in (Pace.CLOSED, Pace.OPEN)
            rate = recent.counts.rpcs / min(4 * phase.tick, stretch.seconds)
            p99 = recent.latencies.percentile_ms(99) or 0
            figures = f"{rate:,.0f} requests/s  p99 {p99:,g} ms  {counts.errors:,} errors"
            done = stretch.seconds / phase.seconds if timed else (counts.rpcs - counts.refused) / hosts
            bar.update(task, description=phase.pace, completed=done, total=1, figures=figures, refresh=True)

        yield show


def _print_summary(findings: LoadResult) -> None:
    print(f"{printable(findings.url)}: {report.description(findings)}\n")
    counts = [(f"{count:,}", name) for name, count in report.totals(findings).items()]
    notes = [(f"{count:,}", printable(text)) for text, count in findings.notes.items()]
    for lines in filter(None, (report.headline(findings), counts, notes)):
        for figure, meaning in lines:
            print(f"{figure:>12}  {meaning}")
        print()
    print(report.verdict(findings))
