"""How the `steady` rate holds up, each case in turn with its baseline. The backend is off.

python benchmarks/scale.py [slots] [queue] [mixed]
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from rig import LINUX, Rig, Run, interleave, load_test, options, scratch_rig, spread

from musterd.db.connections import Connection

MOST_TASKS_PER_SECOND = 6000
PLATFORMS = (LINUX, "windows_x86_64", "arm64-apple-darwin", "aarch64-unknown-linux-gnu")
GPU_CLASSES = ("cuda", "opencl_ati", "opencl_intel_gpu", "opencl_apple_gpu")

# Copies of the first host that registered, as registering a million takes too long.
_MORE_HOSTS = """
WITH new AS (
    INSERT INTO host (user_id, created_at)
    SELECT 1 + n % (SELECT count(*) FROM account), 0 FROM generate_series(1, $1::integer) n
    RETURNING id, user_id
), state AS (INSERT INTO host_state (host_id) SELECT id FROM new)
INSERT INTO host_description (host_id, user_id, host_cpid, likeness, fpops, request)
SELECT id, new.user_id, md5(id::text), id, fpops, request FROM new, host_description WHERE host_id = 1
"""

parser = options(__doc__)
parser.add_argument("cases", nargs="*", default=["slots", "queue", "mixed"])
parser.add_argument("--jobs", type=int, default=10_000_000, help="waiting, in the large `queue` case")
parser.add_argument("--known-hosts", type=int, default=1_000_000, help="likewise")
arguments = parser.parse_args()
ENOUGH = int(arguments.runs * (arguments.seconds + 2) * MOST_TASKS_PER_SECOND)


def steady(rig: Rig, *flags: str, then: Callable[[], None] = lambda: None, **settings: object) -> Run:
    with rig.serving("--no-backend", **settings) as url:
        run = load_test(url, rig.key_file, "steady", arguments.seconds, *flags)
        then()
    return run


def slots(stack: ExitStack) -> None:
    rig = stack.enter_context(scratch_rig())
    rig.submit(rig.add_app("app"), 2 * ENOUGH + 100_000)
    memory = []

    def weigh() -> None:
        memory.append(sum(size for role, size in rig.megabytes().items() if role != "PostgreSQL"))

    sides = {
        "100,000 slots": partial(steady, rig, shmem_work_items=100_000, then=weigh),
        "2,000 slots": partial(steady, rig, shmem_work_items=2000),
    }
    interleave(sides, arguments.runs)
    with rig.serving(shmem_work_items=100_000) as url:
        load_test(url, rig.key_file, "steady", arguments.seconds)
        weigh()
    print(f"PSS with 100,000 slots: {spread(memory[:-1])} MB; {memory[-1]:.0f} MB with the backend")


def queue(stack: ExitStack) -> None:
    sides, both = {}, []
    for part in 1, 10:
        jobs, hosts = arguments.jobs // part, arguments.known_hosts // part
        rig = stack.enter_context(scratch_rig())
        rig.submit(rig.add_app("app"), jobs)
        with rig.serving("--no-backend") as url:
            load_test(url, rig.key_file, "idle", 0.1, "--hosts=1")
        rig.run(partial(add_hosts, count=hosts))
        sides[f"{jobs:,} jobs and {hosts:,} hosts"] = partial(steady, rig)
        both.append((rig, rig.vacuums()))
    interleave(sides, arguments.runs)
    print("vacuums of open_job meanwhile:", " and ".join(str(rig.vacuums() - before) for rig, before in both))


async def add_hosts(connection: Connection, count: int) -> None:
    await connection.execute(_MORE_HOSTS, count)
    await connection.execute("VACUUM ANALYZE")
    await connection.execute("CHECKPOINT")


def mixed(stack: ExitStack) -> None:
    plain, varied = stack.enter_context(scratch_rig()), stack.enter_context(scratch_rig())
    plain.submit(plain.add_app("app"), ENOUGH)
    for n in range(8):
        classes = ["", GPU_CLASSES[n // 2]] if n % 2 else [""]
        app = varied.add_app(
            f"app{n}", [(p, c) for p in PLATFORMS for c in classes], hr_type=2 if n % 4 else 1
        )
        varied.submit(app, ENOUGH // 8, quorum=2, replicas=2, owner=f"owner{n % 4}")
    sides = {
        "mixed fleet": partial(steady, varied, "--fleet=mixed", fair_share="true"),
        "uniform fleet": partial(steady, plain),
    }
    varied_runs, plain_runs = interleave(sides, arguments.runs).values()
    by_requests = [a.rpc_per_s / b.rpc_per_s for a, b in zip(varied_runs, plain_runs, strict=True)]
    print(f"the ratio by requests, as some get several tasks: {spread(by_requests, 2)}")


for case in arguments.cases:
    with ExitStack() as rigs:
        {"slots": slots, "queue": queue, "mixed": mixed}[case](rigs)
