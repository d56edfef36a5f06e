"""musterd fetch"""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict
from typer import Argument, Option

from musterd.cli.access import LocalAccess, open_access
from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, print_json, printable, progress
from musterd.cli.stored_outputs import StoredOutputs
from musterd.client.fetching import Fetcher, Source
from musterd.client.server_outputs import ServerOutputs
from musterd.errors import MusterdError
from musterd.model.routes import FetchRequest, JobRequest

_LISTED = 20


def command(
    destination: Annotated[Path, Argument(metavar="DEST", help="Gets a folder for each job.")],
    batch: BatchOption = None,
    owner: OwnerOption = None,
    new: Annotated[bool, Option("--new", help="Only what has not been fetched before, to anywhere.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files in DEST that differ.")] = False,
    replicas: Annotated[
        str | None, Option(metavar="JOB", help="Instead, the outputs of each of this job's tasks.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the outputs of finished jobs to DEST/<job>/<file>. Run it as often as you like."""
    if replicas is not None and (batch is not None or new):
        raise MusterdError("--replicas takes one job; leave out --batch and --new")
    with open_access() as access:
        source: Source[Any] = (
            StoredOutputs(access) if isinstance(access, LocalAccess) else ServerOutputs(access)
        )
        fetcher = Fetcher(access, source, destination, overwrite=overwrite)
        if replicas is None:
            fetched = fetcher.fetch(
                FetchRequest(batch=batch, owner=owner, new=new), partial(progress, "Fetching")
            )
        else:
            fetched = fetcher.fetch_replicas(JobRequest(job=replicas, owner=owner))
    if as_json:
        print_json(asdict(fetched) | {"missing": len(fetched.missing)})
    else:
        print(f"Finished jobs: {fetched.jobs:,}. Files copied to {destination}: {fetched.copied:,}.")
        for path in fetched.conflicts[:_LISTED]:
            print(f"Differs, and was left as it is: {printable(path)}")
    fetched.check()
