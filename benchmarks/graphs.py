"""How long a job graph takes to submit, and how fast it runs beside independent jobs.

python benchmarks/graphs.py submit [--jobs 1000000]
python benchmarks/graphs.py run [--jobs 1000000]

`run` gives every task a 1 kB input of its own and a 1 kB output. Half the graph's jobs take that input from
the other half, by `each`. With --second-priority 1 they run as soon as they can, so both stages run at once.
With 0 the first stage runs alone at first, and each of its tasks releases a job.
"""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from rig import MUSTERD, Rig, json_of, options, scratch_rig, spread

from musterd import Client, Job, JobOutput

SMALL = {"credit": 1, "fpops": 1e11, "memory": 1e7, "disk": 1e7}
WARM_UP_SECONDS = 4
BEHIND = """
SELECT coalesce(max(positions - position), 0) FROM followed_batch JOIN batch_progress USING (batch_id)
"""

parser = options(__doc__)
parser.add_argument("what", choices=("submit", "run"))
parser.add_argument("--jobs", type=int, default=1_000_000)
parser.add_argument("--second-priority", type=int, default=1)
arguments = parser.parse_args()
half = arguments.jobs // 2


def by_each(client: Client) -> None:
    first = client.submit("app", half, shared=Job(**SMALL))
    second = client.submit("app", each=first, shared=Job(**SMALL))
    client.submit("app", after=second, shared=Job(**SMALL))


def by_outputs(client: Client) -> None:
    """Each job of the second half takes the outputs of two neighbours in the first."""
    client.submit("app", half, shared=Job(**SMALL), name="a")
    jobs = (
        Job(
            inputs={
                "left": JobOutput(f"a_{n}", "out.txt"),
                "right": JobOutput(f"a_{(n + 1) % half}", "out.txt"),
            }
        )
        for n in range(half)
    )
    client.submit("app", jobs, shared=Job(**SMALL))


def time_submission(build) -> float:
    with scratch_rig() as rig:
        rig.add_app("app")
        with rig.serving() as url, Client(url, rig.new_token()) as client:
            began = time.monotonic()
            build(client)
            return time.monotonic() - began


def with_inputs(count: int):
    return (Job(inputs={"in": secrets.token_hex(512).encode()}) for _ in range(count))


def count(rig: Rig, query: str) -> float:
    return rig.run(lambda connection: connection.fetchval(query))


def prepare(rig: Rig, is_graph: bool) -> None:
    rig.add_app("app")
    with rig.serving() as url, Client(url, rig.new_token()) as client:
        first = client.submit("app", with_inputs(half), shared=Job(**SMALL))
        if is_graph:
            client.submit("app", each=first, shared=Job(priority=arguments.second_priority, **SMALL))
        else:
            client.submit("app", with_inputs(half), shared=Job(**SMALL))
    count(rig, "VACUUM ANALYZE")


def load(rig: Rig, url: str, seconds: float) -> dict:
    flags = ["--hosts=256", "--concurrency=128", f"--seconds={seconds}", "--workload=files", "--json"]
    flags.append("--distinct-outputs")  # equal ones would be stored as one input
    return json_of([*MUSTERD, "loadtest", url, f"--key-file={rig.key_file}", *flags])


def measure(rig: Rig) -> dict[str, float]:
    def read() -> dict[str, float]:
        return {"jobs": count(rig, "SELECT sum(total_credit) FROM account")} | rig.cpu_seconds()

    with rig.serving() as url, ThreadPoolExecutor() as threads:
        idle = read()["jobs"]
        running = threads.submit(load, rig, url, WARM_UP_SECONDS + arguments.seconds)
        while read()["jobs"] == idle and not running.done():
            time.sleep(0.3)
        time.sleep(1)
        before, began = read(), time.monotonic()
        time.sleep(arguments.seconds)
        after, seconds = read(), time.monotonic() - began
        behind = count(rig, BEHIND)
        empty = running.result()["empty"]
    jobs = after.pop("jobs") - before["jobs"]
    cpu = {f"µs a job, {role}": 1e6 * (used - before[role]) / jobs for role, used in after.items()}
    figures = {"jobs a second": jobs / seconds, "empty replies": empty, "parents not yet followed": behind}
    return figures | cpu | {"µs a job in all": sum(cpu.values())}


def compare_rates() -> None:
    with ExitStack() as stack:
        rigs = {side: stack.enter_context(scratch_rig()) for side in ("graph", "independent")}
        for side, rig in rigs.items():
            prepare(rig, side == "graph")
        runs = [{side: measure(rig) for side, rig in rigs.items()} for _ in range(arguments.runs)]
    for side in rigs:
        for figure in runs[0][side]:
            print(f"{side}, {figure}: {spread([run[side][figure] for run in runs])}")
    ratios = [run["graph"]["jobs a second"] / run["independent"]["jobs a second"] for run in runs]
    print(f"the graph's rate over the other's: {spread(ratios, 2)}")


if arguments.what == "submit":
    for build in by_each, by_outputs:
        print(f"{build.__name__}: {spread([time_submission(build) for _ in range(arguments.runs)], 1)} s")
else:
    compare_rates()
