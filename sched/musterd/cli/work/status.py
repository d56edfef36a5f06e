"""musterd status"""

import time
from typing import Annotated

from msgspec.structs import asdict
from typer import Option

from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, open_project, print_json, print_listing, printable, with_connection
from musterd.db.connections import Connection
from musterd.files.faults import StorageFault, list_faults
from musterd.jobs.progress import Trouble, count_jobs, list_batches, list_troubles
from musterd.jobs.references import batches_to_show
from musterd.model.views import BatchStatus, Counts
from musterd.results.trust import CaughtHost, caught_hosts


def command(
    batch: BatchOption = None,
    owner: OwnerOption = None,
    limit: Annotated[int, Option(metavar="N", min=0, max=2**31, help="Batches to list; 0 for all.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Count the jobs in each state, and show the progress of the newest batches."""

    async def read(
        connection: Connection,
    ) -> tuple[Counts, list[BatchStatus], list[Trouble], list[StorageFault], list[CaughtHost]]:
        async with connection.transaction(isolation="repeatable_read", readonly=True):
            ids = None if batch is None else await batches_to_show(connection, batch, owner)
            return (
                await count_jobs(connection, ids, owner),
                await list_batches(connection, ids, owner, limit=limit or None),
                await list_troubles(connection),
                await list_faults(connection),
                await caught_hosts(connection, time.time()),
            )

    counts, batches, troubles, faults, caught = with_connection(open_project(), read)
    if as_json:
        print_json(
            {
                "jobs": counts,
                "batches": batches,
                "troubles": troubles,
                "storage_faults": faults,
                "caught_hosts": caught,
            }
        )
        return
    print("Jobs:", ", ".join(f"{count:,} {state}" for state, count in asdict(counts).items()), end="\n\n")
    rows = [
        {"batch": one.id, "name": one.name, "app": one.app, "owner": one.owner, "jobs": one.total}
        | asdict(one.jobs)
        | {"ended": f"{100 * one.ended // max(one.total, 1)}%"}
        for one in batches
    ]
    print_listing(rows, False, empty="No batches: submit one with `musterd submit`.")
    for fault in faults:
        print(f"\nCannot store uploads on {printable(fault.machine)}: {printable(fault.error)}.")
        print("Jobs with outputs are not sent until that ends. Hosts keep their uploads and try again.")
    for host in caught:
        print(f"\nHost {host.host} gave a wrong result, and had settled {host.unchecked:,} jobs unchecked.")
        print(f"See `musterd host unchecked {host.host}`. `musterd host recheck {host.host}` reruns them.")
    for trouble in troubles:
        print(f"\nCannot {trouble.step} {trouble.jobs:,} of {trouble.app}'s jobs: {printable(trouble.error)}")
