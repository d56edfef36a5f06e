"""Fair share on a live server.

python benchmarks/fair_share.py [late] [rate] [--jobs 1000000] [--owners 1000] [--driver FILE]

late: the part of the tasks that goes to an owner who submits 1,000 jobs behind another's million, from
      3 seconds after its submission until they run out. The load is paced, so that they last that long.
rate: `steady` over many owners, with fair share and without, and the backend off.
"""

import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rig import HOSTS, Rig, Run, drive, interleave, load_test, options, scratch_rig

from musterd.db.connections import Connection
from musterd.jobs.submit import copies, submit
from musterd.model.jobs import JobSpec

LATE_JOBS = 1000
PACE = 150
MOST_TASKS_PER_SECOND = 8000
_SENT = """
SELECT sent_at, owner FROM (
    SELECT job_id, sent_at FROM running_task UNION SELECT job_id, sent_at FROM ended_task
    UNION SELECT job_id, sent_at FROM task
) sent JOIN job ON job.id = job_id JOIN batch ON batch.id = batch_id
WHERE sent_at >= $1 ORDER BY sent_at
"""

parser = options(__doc__)
parser.add_argument("measures", nargs="*", default=["late", "rate"])
parser.add_argument("--jobs", type=int, default=1_000_000, help="of the early owner")
parser.add_argument("--owners", type=int, default=1000)
parser.add_argument("--driver", type=Path, help="for rate: an independent load driver")
arguments = parser.parse_args()


def late_part(rig: Rig, url: str, submit_late: partial[None], owner: str) -> str:
    with ThreadPoolExecutor() as threads:
        load = threads.submit(load_test, url, rig.key_file, "steady", 25, f"--rate={PACE}", "--hosts=200")
        time.sleep(8)
        submit_late(owner=owner)
        since = time.time() + 3
        load.result()
    owners = [row["owner"] for row in rig.run(lambda connection: connection.fetch(_SENT, since))]
    while owners and owners[-1] != owner:
        owners.pop()
    return f"{owners.count(owner) / len(owners):.1%} of {len(owners)} tasks"


def late() -> None:
    with scratch_rig() as rig:
        (rig.project.folder / "resource_group").write_text(
            "early 1 root 1\nequal 2 root 1\ntriple 3 root 3\n"
        )
        app = rig.add_app("app", outputs=())
        rig.submit(app, arguments.jobs, owner="early")
        with rig.serving(fair_share="true") as url:
            for owner, shares in (("equal", "1 to 1"), ("triple", "3 to 1")):
                part = late_part(rig, url, partial(rig.submit, app, LATE_JOBS), owner)
                print(f"late owner, shares {shares}: {part}", flush=True)


def rate() -> None:
    with scratch_rig() as rig:
        app = rig.add_app("app")
        each = int(arguments.seconds * MOST_TASKS_PER_SECOND + HOSTS) // arguments.owners + 20

        async def top_up(connection: Connection) -> None:
            counts = "SELECT owner, count(*) FROM open_job JOIN line ON line.id = line_id WHERE unsent > 0"
            waiting = dict(await connection.fetch(f"{counts} GROUP BY owner"))
            for owner in map("owner{}".format, range(arguments.owners)):
                if (missing := each - waiting.get(owner, 0)) > 0:
                    spec = JobSpec(
                        app_id=app.id,
                        owner=owner,
                        inputs=(rig.input,),
                        outputs=app.outputs,
                        fpops=1e11,
                        memory=1e7,
                        disk=1e7,
                    )
                    await submit(connection, spec, copies(missing), now=time.time())

        def side(fair_share: str) -> Run:
            rig.run(top_up)
            with rig.serving("--no-backend", fair_share=fair_share) as url:
                before = rig.cpu_seconds()
                load = (url, rig.key_file, "steady", arguments.seconds)
                if arguments.driver:
                    run = drive(
                        arguments.driver, *load, rig.project.folder / "hosts.json", "--concurrency=128"
                    )
                else:
                    run = load_test(*load, "--concurrency=128")
                for role, seconds in rig.cpu_seconds().items():
                    cpu[fair_share][role].append(1e6 * (seconds - before[role]) / run.details["rpcs"])
                return run

        cpu: dict[str, dict[str, list[float]]] = {"true": defaultdict(list), "false": defaultdict(list)}
        interleave({f"steady, fair_share={on}": partial(side, on) for on in cpu}, arguments.runs)
        for on, costs in cpu.items():
            by_role = ", ".join(f"{role} {statistics.median(each):.0f}" for role, each in costs.items())
            print(f"  µs of CPU a request, fair_share={on}: {by_role}")


for name in arguments.measures:
    {"late": late, "rate": rate}[name]()
