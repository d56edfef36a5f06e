"""The part of `musterd simulate` that replays a trace."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import asdict

from musterd.cli.common import print_json, print_table, progress, project_folder, settings_or_defaults
from musterd.cli.synthetic.side_by_side import print_side_by_side
from musterd.project.queue_policy import load_policy
from musterd.synthetic.replay import Replay, Summary, summarise
from musterd.synthetic.swf import read_trace

_OWNERS_SHOWN = 10


def replay_trace(path: Path, cpus: int, starts: Path | None, overrides: list[str], as_json: bool) -> None:
    """Uses whichever of musterd.toml and PBS's files the folder holds."""
    settings = settings_or_defaults(overrides)
    trace = read_trace(path)
    replay = Replay(trace, cpus, load_policy(project_folder(), settings.queues, trace.zone))
    with progress("Replaying", len(trace.jobs)) as advance:
        replay.run(advance)
    if starts:
        rows = (
            f"{trace.jobs[index].number},{start:.15g}\n" for index, start in sorted(replay.starts.items())
        )
        starts.write_text("job,start\n" + "".join(rows))
    (print_json if as_json else _print_summary)(summarise(replay))


def compare_replays(
    path: Path, cpus: int, overrides: list[str], columns: list[tuple[str, ...]], as_json: bool
) -> None:
    # All settings are read first, so that a mistake in the last costs no replay.
    settings = [settings_or_defaults([*overrides, *column]) for column in columns]
    trace = read_trace(path)
    policies = [load_policy(project_folder(), each.queues, trace.zone) for each in settings]
    summaries = []
    with progress("Replaying", len(columns) * len(trace.jobs)) as advance:
        for policy in policies:
            replay = Replay(trace, cpus, policy)
            replay.run(advance)
            summaries.append(summarise(replay))
    if as_json:
        print_json([{"settings": c, **asdict(s)} for c, s in zip(columns, summaries, strict=True)])
    else:
        print(f"{len(trace.jobs)} jobs on {cpus} CPUs; {trace.skipped} more rows skipped\n")
        print_side_by_side(columns, map(_figures, summaries))


def _figures(summary: Summary) -> Iterator[tuple[str, object]]:
    yield "started", summary.started
    yield "too big to run", summary.failed
    yield "never started", summary.never_started
    yield "mean wait (s)", round(summary.mean_wait)
    yield "median wait (s)", round(summary.median_wait)
    yield "95% wait (s)", round(summary.p95_wait)
    yield "longest wait (s)", round(summary.max_wait)
    yield "bounded slowdown", round(summary.mean_slowdown, 2)
    yield "utilisation (%)", round(100 * summary.utilisation, 1)


def _print_summary(summary: Summary) -> None:
    print(
        f"{summary.jobs} jobs: {summary.started} started, {summary.failed} too big to run, "
        f"{summary.never_started} never started; {summary.skipped} more rows skipped\n"
    )
    waits = (summary.mean_wait, summary.median_wait, summary.p95_wait, summary.max_wait)
    print_table(
        ("mean wait (s)", "median", "95%", "longest", "bounded slowdown", "utilisation (%)"),
        [(*map(round, waits), round(summary.mean_slowdown, 2), round(100 * summary.utilisation, 1))],
    )
    print()
    print_table(
        ("user", "jobs", "share (%)", "used (%)", "mean wait (s)"),
        (
            (
                each.owner,
                each.jobs,
                round(100 * each.share, 1),
                round(100 * each.used, 1),
                round(each.mean_wait),
            )
            for each in summary.shares[:_OWNERS_SHOWN]
        ),
    )
    if len(summary.shares) > _OWNERS_SHOWN:
        print(f"and {len(summary.shares) - _OWNERS_SHOWN} more users, whom --json lists")
