"""Jobs submitted, sent, reported, validated and credited under `bulk`, from an empty database.

python benchmarks/whole_life.py [--seconds 600] [--runs 5]

Jobs are submitted as they are used. They have no output file, since the hosts transfer none.
"""

import math
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from rig import Rig, Run, load_test, options, scratch_rig, spread

from musterd.model.apps import App

PERIODS = 10
BATCH = 25_000
LOW_WATER = 50_000
SPARE_SECONDS = 5
"""The load goes on a little longer, so that the last period is whole."""

_STATE = """
SELECT (SELECT coalesce(sum(done), 0)::bigint FROM batch_progress),
       (SELECT count(*) FROM ended_task) + (SELECT count(*) FROM chore)
"""
_CREDIT = """
SELECT (SELECT sum(total_credit) FROM account), sum(credit::float8), count(*) FILTER (WHERE credit > 0),
       (SELECT sum(done) FROM batch_progress)
FROM task
"""

parser = options(__doc__, seconds=600)
arguments = parser.parse_args()


@dataclass
class Period:
    rate: float
    backlog: int
    """The most reports and work items that waited for the backend."""
    megabytes: dict[str, float]


def feed_and_watch(rig: Rig, app: App, load: Future[Run]) -> list[Period]:
    submitted, marks, periods, worst = LOW_WATER, [], [], 0
    while len(periods) < PERIODS:
        if load.done():
            sys.exit(f"the load ended after {len(periods)} periods: {load.result()}")
        done, backlog = rig.run(lambda connection: connection.fetchrow(_STATE))
        now, worst = time.monotonic(), max(worst, backlog)
        if done and not marks:
            marks.append((now, done))
        elif marks and now - marks[0][0] >= len(marks) * arguments.seconds / PERIODS:
            period = Period((done - marks[-1][1]) / (now - marks[-1][0]), worst, rig.megabytes())
            memory = ", ".join(f"{role} {size:.0f}" for role, size in period.megabytes.items())
            print(f"  {period.rate:,.0f} jobs a second, backlog at most {worst:,}; MB: {memory}", flush=True)
            periods.append(period)
            marks.append((now, done))
            worst = 0
        if submitted - done < LOW_WATER + BATCH + backlog:
            rig.submit(app, BATCH)
            submitted += BATCH
        else:
            time.sleep(0.5)
    return periods


def check_credit(rig: Rig) -> None:
    of_users, of_tasks, credited, done = rig.run(lambda connection: connection.fetchrow(_CREDIT))
    print(f"  {done:,} jobs done, {credited:,} tasks credited, {rig.vacuums()} vacuums of open_job")
    if credited != done or not math.isclose(of_users, of_tasks, rel_tol=1e-4):
        sys.exit(f"users have {of_users} of credit, and their tasks {of_tasks}")


def one_run() -> list[Period]:
    with scratch_rig() as rig, rig.serving() as url, ThreadPoolExecutor() as threads:
        app = rig.add_app("app", outputs=())
        rig.submit(app, LOW_WATER)
        seconds = arguments.seconds + SPARE_SECONDS
        load = threads.submit(load_test, url, rig.key_file, "bulk", seconds, "--concurrency=256")
        periods = feed_and_watch(rig, app, load)
        print(f"  empty replies: {load.result().empty_share:.2%}")
        print("  CPU seconds:", ", ".join(f"{role} {used:.0f}" for role, used in rig.cpu_seconds().items()))
        check_credit(rig)
        return periods


runs = [one_run() for _ in range(arguments.runs)]
print(f"{spread([sum(period.rate for period in run) / PERIODS for run in runs])} jobs a second")
print(f"the last period's rate over the second's: {spread([run[-1].rate / run[1].rate for run in runs], 2)}")
for name, index in ("second", 1), ("last", -1):
    print(f"in the {name} period: backlog at most {spread([run[index].backlog for run in runs])}")
    for role in runs[0][index].megabytes:
        print(f"  {role}: {spread([run[index].megabytes[role] for run in runs])} MB")
