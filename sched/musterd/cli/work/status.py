"""musterd status"""

import time
from typing import Annotated

from msgspec.structs import asdict, astuple
from typer import Option

from musterd.cli.access import ask
from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, print_json, print_listing, printable
from musterd.model import routes
from musterd.model.durations import duration
from musterd.model.views import BatchStatus


def _forecast(batch: BatchStatus, now: float) -> str | None:
    if batch.ends_after is None or batch.ends_by is None:
        return None
    return f"{duration(batch.ends_after - now)} to {duration(batch.ends_by - now)}"


def command(
    batch: BatchOption = None,
    owner: OwnerOption = None,
    limit: Annotated[int, Option(metavar="N", min=0, max=2**31, help="Batches to list; 0 for all.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Count the jobs in each state, and show the progress and the likely end of the newest batches."""
    status = ask(routes.STATUS, routes.StatusRequest(batch=batch, owner=owner, limit=limit or 2**31))
    if as_json:
        print_json(status)
        return
    counts, batches, failures, faults, caught = astuple(status)
    print("Jobs:", ", ".join(f"{count:,} {state}" for state, count in asdict(counts).items()), end="\n\n")
    rows = [
        {"batch": one.id, "name": one.name, "app": one.app, "owner": one.owner, "jobs": one.total}
        | asdict(one.jobs)
        | {"ended": f"{100 * one.ended // max(one.total, 1)}%", "ends in": _forecast(one, time.time())}
        for one in batches
    ]
    print_listing(rows, False, empty="No batches: submit one with `musterd submit`.")
    for fault in faults:
        print(f"\nCannot store uploads on {printable(fault.machine)}: {printable(fault.error)}.")
        print("Jobs with outputs are not sent until that ends. Hosts keep their uploads and try again.")
    for host in caught:
        print(f"\nHost {host.host} gave a wrong result, and had settled {host.unchecked:,} jobs unchecked.")
        print(f"See `musterd host unchecked {host.host}`. `musterd host recheck {host.host}` reruns them.")
    for failure in failures:
        print(f"\nCannot {failure.step} {failure.jobs:,} of {failure.app}'s jobs: {printable(failure.error)}")
