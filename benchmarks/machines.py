"""The share of claims that the database refuses when several servers draw on one deep queue at full speed."""

import shutil
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from prometheus_client.parser import text_string_to_metric_families
from rig import MUSTERD, Rig, load_test, options, scratch_rig, spread

from musterd.db.connections import database_dsn
from musterd.project.folder import Project


class Machine(Rig):
    """Another folder for the project of `first`, with its share of the users."""

    def __init__(self, first: Rig, number: int, of: int) -> None:
        folder = first.project.folder / f"machine{number}"
        shutil.copytree(first.project.keys_folder, folder / "keys")
        shutil.copy(first.project.folder / "musterd.toml", folder)
        self.project, self.key_file = Project.open(folder), folder / "account-keys.txt"
        self.key_file.write_text("\n".join(first.key_file.read_text().split()[number::of]))


def claims(urls: list[str], token: str) -> tuple[float, float]:
    """Granted and refused, so far."""
    totals = {"musterd_tasks_sent": 0.0, "musterd_claims_refused": 0.0}
    for url in urls:
        request = urllib.request.Request(f"{url}metrics", headers={"Authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request) as answer:
            for family in text_string_to_metric_families(answer.read().decode()):
                if family.name in totals:
                    totals[family.name] += family.samples[0].value
    granted, refused = totals.values()
    return granted, refused


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--machines", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=100_000, help="waiting as each run starts")
    flags = parser.parse_args()
    with scratch_rig() as rig, database_dsn(rig.project) as dsn, ExitStack() as stack:
        app = rig.add_app("shared", outputs=())
        command = [*MUSTERD, "-C", rig.project.folder, "token", "add", "benchmark"]
        token = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        machines = [Machine(rig, number, flags.machines) for number in range(flags.machines)]
        settings = {"database": dsn, "storage": rig.project.files_folder, "daily_result_quota": 0}
        urls = [stack.enter_context(machine.serving("--workers=1", **settings)) for machine in machines]
        shares, rates = [], []
        for _ in range(flags.runs):
            rig.submit(app, max(1, flags.jobs - rig.waiting()))
            time.sleep(1)
            before = claims(urls, token)
            with ThreadPoolExecutor(len(urls)) as threads:
                runs = [
                    threads.submit(load_test, url, machine.key_file, "steady", flags.seconds)
                    for url, machine in zip(urls, machines, strict=True)
                ]
            rates.append(sum(run.result().rate for run in runs))
            granted, refused = (now - then for now, then in zip(claims(urls, token), before, strict=True))
            shares.append(100 * refused / (granted + refused))
            print(f"{granted:,.0f} granted, {refused:,.0f} refused", flush=True)
        print(f"refused: {spread(shares, 2)} % of claims, at {spread(rates)} tasks a second")


if __name__ == "__main__":
    main()
