"""musterd submit"""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from musterd.apps.catalog import find_offer
from musterd.cli.common import JsonOption, open_project, print_json, progress, server_url, with_connection
from musterd.cli.remote_submit import Submitted, submit_to_server
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.local_inputs import LocalInputs, local_inputs
from musterd.files.open import open_files
from musterd.graphs.submit import Parents, submit_stage
from musterd.jobs.job_lists import read_field, read_job_list
from musterd.jobs.references import find_batches
from musterd.jobs.submit import Batch, copies
from musterd.model.api import CreatedWork, Submission
from musterd.model.jobs import InputFile, NewJob
from musterd.model.submission import OPTION_NAMES, JobEntry, JobMaker
from musterd.project.folder import Project


def _shared_entry(flags: dict[str, Any]) -> JobEntry:
    fields = {name: flags[name] for name in OPTION_NAMES if flags[name] is not None and flags[name] != ()}
    fields |= {name: read_field(name, value) for name, value in fields.items() if isinstance(value, str)}
    fields |= {name: tuple(value) or None for name, value in fields.items() if isinstance(value, list)}
    return JobEntry(args=flags["args"], **fields)


def _store_inputs(local: LocalInputs, paths: list[Path]) -> list[InputFile]:
    inputs = []
    with progress("Storing inputs", len(paths)) as advance:
        for path in paths:
            inputs.append(local.add_any(str(path)))
            advance(1)
    return inputs


def _read_list(job_list: Path) -> Iterator[tuple[str, JobEntry]]:
    piped = job_list == Path("-")
    with open(sys.stdin.fileno() if piped else job_list, "rb") as file:
        yield from read_job_list(file, "standard input" if piped else str(job_list))


def _listed_jobs(job_list: Path, maker: JobMaker, local: LocalInputs) -> Iterator[NewJob]:
    add_input = partial(local.add_any, folder=str(job_list.parent))
    return (maker.job(entry, origin, add_input) for origin, entry in _read_list(job_list))


async def _batch_ids(connection: Connection, references: list[str] | None, owner: str) -> list[int]:
    return [found for each in references or () for found in await find_batches(connection, each, owner)]


def announce(batch: Batch | Submitted | CreatedWork) -> None:
    print(f"Submitted {batch.jobs:,} job{'s' * (batch.jobs > 1)} as batch {batch.id}, {batch.name}.")


def command(
    context: typer.Context,
    app: Annotated[str, Argument(metavar="APP", help="The app that runs the jobs.")],
    paths: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Inputs of every job. Also folders.")
    ] = None,
    count: Annotated[int | None, Option(metavar="N", help="How many jobs. Default: 1.")] = None,
    job_list: Annotated[
        Path | None, Option("--from", metavar="JOBS.csv", help="A job a row: CSV or JSON Lines, - for stdin.")
    ] = None,
    name: Annotated[str, Option(help="The batch's name; its jobs are NAME_0, NAME_1 and so on.")] = "",
    args: Annotated[str, Option(metavar="TEXT", help="The program's arguments.")] = "",
    after: Annotated[list[str] | None, Option(metavar="B", help="Wait until this batch is done.")] = None,
    each: Annotated[
        list[str] | None, Option(metavar="B", help="A job for each of this batch's, with its outputs.")
    ] = None,
    gather: Annotated[
        list[str] | None, Option(metavar="B", help="Wait for this batch, and get its outputs as JOB/FILE.")
    ] = None,
    even_if_failed: Annotated[
        bool, Option("--even-if-failed", help="--after and --gather wait only until all jobs have ended.")
    ] = False,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="FILE", help="In place of the app's.")
    ] = None,
    fpops: Annotated[str | None, Option(metavar="F", help="Estimated operations. Default: 1e12.")] = None,
    fpops_bound: Annotated[str | None, Option(metavar="F", help="Stop a task after this many.")] = None,
    memory: Annotated[str | None, Option(metavar="BYTES", help="Default: 250MB.")] = None,
    disk: Annotated[str | None, Option(metavar="BYTES", help="Default: 500MB, more for big inputs.")] = None,
    bandwidth: Annotated[str | None, Option(metavar="BYTES", help="The least a host loads a second.")] = None,
    deadline: Annotated[str | None, Option(metavar="SECONDS", help="From sending. Default: 7d.")] = None,
    quorum: Annotated[int | None, Option(metavar="Q", help="Results to compare. Default: by trust.")] = None,
    replicas: Annotated[int | None, Option(metavar="N", help="Tasks at first. Default: the quorum.")] = None,
    max_errors: Annotated[int | None, Option(metavar="N", help="More fail the job. Default: 3.")] = None,
    max_tasks: Annotated[int | None, Option(metavar="N", help="Default: replicas + 9.")] = None,
    max_successes: Annotated[int | None, Option(metavar="N", help="Default: replicas + 5.")] = None,
    credit: Annotated[str | None, Option(metavar="C", help="Default: by the app's scheme.")] = None,
    priority: Annotated[int | None, Option(metavar="P", help="Higher goes first. Default: 0.")] = None,
    queue: Annotated[str | None, Option(metavar="Q", help="Default: default.")] = None,
    owner: Annotated[
        str | None,
        Option(metavar="O", help="Whose share the jobs use. Default: the token's owner, or operator."),
    ] = None,
    ncpus: Annotated[int | None, Option(metavar="N", help="CPUs, in a cluster queue.")] = None,
    walltime: Annotated[str | None, Option(metavar="SECONDS", help="Stop a task after this long.")] = None,
    nodes: Annotated[int | None, Option(metavar="1", help="A whole node, in a cluster queue.")] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="This node of a cluster queue.")] = None,
    version: Annotated[str | None, Option(metavar="V", help="Run with this app version only.")] = None,
    size_class: Annotated[int | None, Option(metavar="N", help="0 suits the slowest hosts.")] = None,
    keywords: Annotated[str | None, Option(metavar="IDS", help="Keyword numbers, such as 1,4.")] = None,
    sticky: Annotated[list[str] | None, Option(metavar="PATTERN", help="Inputs that hosts keep.")] = None,
    target: Annotated[str | None, Option(metavar="WHO", help="host:ID, user:ID or team:ID.")] = None,
    broadcast: Annotated[bool | None, Option("--broadcast", help="Once on every host of the target.")] = None,
    report_immediately: Annotated[bool | None, Option("--report-immediately", help="As a task ends.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Submit a batch of jobs, all or none."""
    if job_list and count is not None:
        raise MusterdError("give --count or --from, not both")
    if count is None and not (job_list or each):
        count = 1
    shared, parents = _shared_entry(context.params), (after, each, gather)

    async def store(project: Project, owner: str, connection: Connection) -> Batch:
        files = open_files(project)
        async with local_inputs(connection, files, time.time()) as local:
            found = await find_offer(connection, app)
            maker = JobMaker(found, owner, shared, _store_inputs(local, paths or []), name)
            after_ids, each_ids, gather_ids = [await _batch_ids(connection, b, owner) for b in parents]
            alike = None if count is None else copies(count)
            with progress("Submitting", None if job_list or each else count) as advance:
                return await submit_stage(
                    connection,
                    maker,
                    _listed_jobs(job_list, maker, local) if job_list else alike,
                    Parents(after_ids, each_ids, gather_ids, even_if_failed),
                    now=time.time(),
                    name=name,
                    files=files,
                    database_folder=project.database_folder,
                    progress=advance,
                )

    batch: Batch | Submitted
    if (url := server_url()) is None:
        project = open_project()
        batch = with_connection(project, partial(store, project, "operator" if owner is None else owner))
    else:
        first = Submission(
            app=app, name=name, owner=owner, shared=shared, count=count, even_if_failed=even_if_failed
        )
        listed = _read_list(job_list) if job_list else ()
        batch = submit_to_server(url, first, parents, paths or [], listed, (job_list or Path()).parent)
    if as_json:
        print_json({"id": batch.id, "name": batch.name, "jobs": batch.jobs})
    else:
        announce(batch)
