"""musterd simulate"""

from collections.abc import Iterator
from datetime import UTC
from itertools import product
from math import ceil, isnan, prod
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from musterd.cli.common import (
    JsonOption,
    SetOption,
    print_json,
    progress,
    project_folder,
    settings_or_defaults,
)
from musterd.cli.synthetic.side_by_side import print_side_by_side
from musterd.cli.synthetic.swf_replay import compare_replays, replay_trace
from musterd.clock import DAY
from musterd.errors import MusterdError
from musterd.project.queue_policy import load_policy
from musterd.synthetic.fleet import PRESETS, load_fleet
from musterd.synthetic.sim.comparison import simulate_all
from musterd.synthetic.sim.simulation import Scenario, Summary
from musterd.synthetic.sim.work import MAX_JOBS, load_work, one_batch

MAX_COLUMNS = 32
DAYS, DAYS_FOR_A_BATCH = 7, 365


def command(
    fleet: Annotated[str, typer.Option(help=f"A fleet file, or one of {', '.join(PRESETS)}.")] = "volunteers",
    work: Annotated[Path | None, typer.Option(metavar="FILE", help="The batches. Default: a mix.")] = None,
    hosts: Annotated[int, typer.Option(min=1, max=10**6, help="How many hosts.")] = 500,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_JOBS, help="Instead of --work, one batch, run until its jobs have ended."
        ),
    ] = None,
    vouched: Annotated[int, typer.Option(min=0, help="Vouch for the accounts of so many sound hosts.")] = 0,
    days: Annotated[
        float | None,
        typer.Option(
            min=0.01, max=3650, help="How long, in virtual time. Default: 7; with --jobs, up to 365."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same simulation.")] = 1,
    overrides: SetOption = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Try each value of a setting. Repeat it for every combination."),
    ] = None,
    swf: Annotated[
        Path | None,
        typer.Option(metavar="TRACE", help="Instead of a fleet, replay a Standard Workload Format trace."),
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="The CPUs of the node that runs the trace.")
    ] = None,
    starts: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write the start of each of the trace's jobs.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Try settings in virtual time, on a synthetic fleet or on a cluster's trace."""
    if swf:
        if not cpus:
            raise MusterdError("--swf needs --cpus, the size of the node that runs the trace")
        for flag, value in ("--work", work), ("--jobs", jobs), ("--vouched", vouched):
            if value:
                raise MusterdError(f"{flag} is for a fleet, and --swf replays a trace: choose one")
        if compare and starts:
            raise MusterdError("--starts is for one replay, and --compare makes several: use --set instead")
        if compare:
            compare_replays(swf, cpus, overrides or [], _columns(compare), as_json)
        else:
            replay_trace(swf, cpus, starts, overrides or [], as_json)
        return
    if cpus or starts:
        raise MusterdError("--cpus and --starts are for a trace: name one with --swf")
    if work and jobs:
        raise MusterdError("--work and --jobs both say what to submit: choose one")
    days = days or (DAYS_FOR_A_BATCH if jobs else DAYS)
    if isnan(days):
        raise MusterdError("--days must be a number")
    chosen_fleet, chosen_work = load_fleet(fleet), one_batch(jobs) if jobs else load_work(work)
    chosen_work.check_size(hosts, days * DAY)
    columns, scenarios = _columns(compare or []), []
    for column in columns:
        settings = settings_or_defaults([*(overrides or ()), *column])
        policy = load_policy(project_folder(), settings.queues, UTC)
        scenarios.append(
            Scenario(chosen_fleet, chosen_work, hosts, days, seed, settings, policy, vouched, bool(jobs))
        )
    with progress("Simulating hours", len(scenarios) * ceil(24 * days)) as advance:
        summaries = simulate_all(scenarios, advance)
    if as_json:
        print_json([{"settings": c, **asdict(s)} for c, s in zip(columns, summaries, strict=True)])
    else:
        print(f"{hosts:,} hosts for {max(summary.days for summary in summaries):g} days, seed {seed}\n")
        print_side_by_side(columns, map(_figures, summaries))


def _columns(comparisons: list[str]) -> list[tuple[str, ...]]:
    choices = []
    for comparison in comparisons:
        key, equals, values = comparison.partition("=")
        if not equals:
            raise MusterdError(f"--compare {comparison}: give the values, as in policy=score,array")
        choices.append([f"{key.strip()}={value.strip()}" for value in values.split(",")])
    if (count := prod(map(len, choices))) > MAX_COLUMNS:
        raise MusterdError(f"--compare makes {count} simulations, and the limit is {MAX_COLUMNS}")
    return list(product(*choices))


def _figures(summary: Summary) -> Iterator[tuple[str, object]]:
    yield "jobs submitted", summary.jobs
    yield "jobs done", summary.jobs_done
    yield "jobs failed", summary.jobs_failed
    yield "wrong answers accepted", summary.wrong_answers
    yield "mean hours to a job's answer", summary.job_hours
    yield "requests", summary.requests
    yield "tasks sent", summary.tasks
    yield "tasks sent for each job", summary.tasks_per_job
    yield "deadline misses, %", summary.deadline_miss_percent
    yield "deadline misses of vanished hosts, %", summary.vanished_miss_percent
    yield "wasted tasks, %", summary.wasted_task_percent
    yield "CPU idle, %", summary.cpu_idle_percent
    yield "GPU idle, %", summary.gpu_idle_percent
    yield (
        "forecasts that held",
        f"{summary.forecasts_held}/{summary.forecasts}" if summary.forecasts else None,
    )
    for stream in summary.streams:
        for goal, hours, batches in (
            ("90%", stream.hours_to_90_percent, stream.batches_at_90_percent),
            ("all", stream.hours_to_finish, stream.batches_finished),
        ):
            reached = f"{hours:g} ({batches}/{stream.batches})" if batches else None
            yield f"{stream.app}: hours to {goal} of a batch", reached
    for owner, percent in summary.share_percent.items():
        yield f"share of {owner}, %", percent
