"""What the `hostile` fleet does to one batch of good jobs: the table in docs/guides/simulation.md.

python benchmarks/hostile.py [--jobs 10000] [--hosts 500] [--seeds 5] [--vouched 0] [--fleet hostile]
                             [--only simulator|server] [--json]

The settings are the defaults, the jobs name no quorum, and each host has a stranger's account.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import asdict, dataclass

from msgspec.structs import replace
from rig import MUSTERD, Rig, scratch_rig

from musterd.accounts.users import create_account
from musterd.db.connections import Connection
from musterd.jobs.progress import count_jobs
from musterd.synthetic.fleet import Fleet, honest_hosts, load_fleet
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.shard_pool import ShardPool
from musterd.synthetic.offers import Output
from musterd.synthetic.sim.simulation import Scenario, simulate
from musterd.synthetic.sim.work import REFERENCE_FLOPS, one_batch

SIMULATED_DAYS = 365
RIGHT_ANSWER = b"".join(Output().chunks())


@dataclass
class Figures:
    done: int
    failed: int
    wrong: int
    tasks: int
    took: str


def in_simulator(fleet: Fleet, arguments: argparse.Namespace) -> Figures:
    scene = fleet, one_batch(arguments.jobs), arguments.hosts, SIMULATED_DAYS, fleet.seed
    found = simulate(Scenario(*scene, vouched=arguments.vouched, until_ended=True))
    return Figures(
        found.jobs_done, found.jobs_failed, found.wrong_answers, found.tasks, f"{found.days:.1f} days"
    )


def on_server(fleet: Fleet, arguments: argparse.Namespace) -> Figures:
    with scratch_rig() as rig:
        keys = rig.run(lambda connection: sign_up(connection, arguments.hosts))
        for serial in honest_hosts(fleet.machines(arguments.hosts), arguments.vouched):
            musterd(rig, "user", "trust", f"host{serial}@example.org")
        rig.add_app("app", [(platform, "") for platform in platforms(fleet, arguments.hosts)])
        # A job takes a second, so that its deadline can pass while we watch.
        sizes = f"--count={arguments.jobs}", f"--fpops={REFERENCE_FLOPS}", f"--deadline={arguments.deadline}"
        musterd(rig, "submit", "app", *sizes)
        with rig.serving() as url:
            plan = Plan(
                url=url,
                keys=keys,
                fleet=fleet,
                hosts=arguments.hosts,
                workload=Workload.FLEET,
                transfers=True,
            )
            seconds = play(rig, plan, arguments.seconds)
        return read_figures(rig, f"{seconds:.0f} s")


async def sign_up(connection: Connection, count: int) -> tuple[str, ...]:
    async with connection.transaction():
        made = [
            await create_account(connection, f"host{n}@example.org", now=time.time()) for n in range(count)
        ]
    return tuple(account.authenticator for account in made)


def platforms(fleet: Fleet, hosts: int) -> list[str]:
    return sorted({machine.platforms[0] for machine in fleet.machines(hosts)})


def play(rig: Rig, plan: Plan, most_seconds: float) -> float:
    """Lets the hosts call until every job has ended. Returns how long that took."""
    start = time.monotonic()
    with ShardPool(plan) as shard_pool:
        while time.monotonic() - start < most_seconds:
            shard_pool.run(Phase(pace=Pace.CLOSED, seconds=1, concurrency=32))
            counts = rig.run(count_jobs)
            if not counts.waiting + counts.running:
                break
    return time.monotonic() - start


def read_figures(rig: Rig, took: str) -> Figures:
    jobs = json.loads(musterd(rig, "jobs", "--limit=0", "--json"))
    folder = rig.project.folder / "fetched"
    musterd(rig, "fetch", str(folder))
    answers = [(folder / job["name"] / "out.txt").read_bytes() for job in jobs if job["state"] == "done"]
    return Figures(
        done=len(answers),
        failed=sum(job["state"] == "failed" for job in jobs),
        wrong=sum(answer != RIGHT_ANSWER for answer in answers),
        tasks=sum(job["tasks"] for job in jobs),
        took=took,
    )


def musterd(rig: Rig, *words: str) -> str:
    result = subprocess.run([*MUSTERD, "-C", str(rig.project.folder), *words], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def main() -> None:
    places = {"simulator": in_simulator, "server": on_server}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--hosts", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=5, help="each draws a fleet of its own")
    parser.add_argument("--vouched", type=int, default=0, help="sound hosts that the operator vouches for")
    parser.add_argument("--fleet", default="hostile")
    parser.add_argument("--only", choices=places)
    parser.add_argument("--deadline", type=float, default=30, help="seconds, on the server")
    parser.add_argument("--seconds", type=float, default=900, help="the longest run on the server")
    parser.add_argument("--json", action="store_true", help="an object a line, in place of the table")
    arguments = parser.parse_args()
    if not arguments.json:
        print("| Where | Seed | Not ended | Failed | Wrong answers | Tasks for each job | Took |")
        print("|---" * 7 + "|")
    for place in [arguments.only] if arguments.only else places:
        for seed in range(1, arguments.seeds + 1):
            found = places[place](replace(load_fleet(arguments.fleet), seed=seed), arguments)
            counts = arguments.jobs - found.done - found.failed, found.failed, found.wrong
            cells = place, seed, *counts, f"{found.tasks / arguments.jobs:.2f}", found.took
            row = f"| {' | '.join(map(str, cells))} |"
            print(json.dumps(asdict(found)) if arguments.json else row, flush=True)


if __name__ == "__main__":
    main()
