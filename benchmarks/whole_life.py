"""Jobs submitted, sent, reported, validated and credited under `bulk`, from an empty database.

python benchmarks/whole_life.py [--seconds 600] [--runs 1]

Jobs are submitted as they are used. They have no output file, since the hosts transfer none.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from rig import Rig, load_test, options, scratch_rig, spread

PERIODS = 10
BATCH = 25_000
LOW_WATER = 50_000
_STATE = """
SELECT (SELECT coalesce(sum(done), 0)::bigint FROM batch_progress) AS done,
       (SELECT count(*) FROM ended_task) + (SELECT count(*) FROM chore) AS backlog,
       (SELECT autovacuum_count FROM pg_stat_user_tables WHERE relname = 'open_job') AS vacuums
"""

parser = options(__doc__, seconds=600)
arguments = parser.parse_args()


def megabytes(rig: Rig) -> float:
    ours = [p for role, processes in rig.processes().items() if role != "PostgreSQL" for p in processes]
    return sum(process.memory_full_info().pss for process in ours) / 2**20


def one_run() -> list[float]:
    """The rate in each period."""
    with scratch_rig() as rig, rig.serving() as url, ThreadPoolExecutor() as threads:
        app = rig.add_app("app", outputs=())
        rig.submit(app, LOW_WATER)
        # The tester gets a little longer, as it registers its hosts first.
        load = threads.submit(
            load_test, url, rig.key_file, "bulk", arguments.seconds + 1, "--concurrency=128"
        )
        submitted, marks, rates = LOW_WATER, [], []
        while len(rates) < PERIODS and not load.done():
            done, backlog, vacuums = rig.run(lambda connection: connection.fetchrow(_STATE))
            now = time.monotonic()
            if done and not marks:
                marks.append((now, done))
            elif marks and now - marks[0][0] >= len(marks) * arguments.seconds / PERIODS:
                rates.append((done - marks[-1][1]) / (now - marks[-1][0]))
                marks.append((now, done))
                state = f"backlog {backlog:,}, {megabytes(rig):.0f} MB, {vacuums} vacuums"
                print(f"  period {len(rates)}: {rates[-1]:,.0f} jobs a second, {state}", flush=True)
            if submitted - done < LOW_WATER + BATCH + backlog:
                rig.submit(app, BATCH)
                submitted += BATCH
            else:
                time.sleep(0.5)
        load.result()
        print("  CPU seconds:", ", ".join(f"{role} {used:.0f}" for role, used in rig.cpu_seconds().items()))
        return rates


runs = [one_run() for _ in range(arguments.runs)]
print(f"{spread([sum(rates) / len(rates) for rates in runs])} jobs a second")
print(f"the last period's rate over the second's: {spread([rates[-1] / rates[1] for rates in runs], 2)}")
