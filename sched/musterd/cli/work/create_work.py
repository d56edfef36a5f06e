"""musterd create-work"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from musterd.apps.catalog import find_offer
from musterd.boinc.create_work import Templates, Work, WorkMaker, parse_work
from musterd.cli.common import choose_project, open_project, printable, progress, with_connection
from musterd.cli.work.submit import announce
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.local_inputs import local_inputs
from musterd.files.open import open_files
from musterd.jobs.submit import Batch, submit
from musterd.model.arguments import split_args
from musterd.model.jobs import InputFile, JobSpec, NewJob
from musterd.model.limits import check_job, check_spec
from musterd.project.folder import STAGED_FOLDER
from musterd.text_files import read_lines


class _RawWords(TyperGroup):
    """create_work's flags take one dash or two, and their order among the files matters."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        super().parse_args(ctx, args if args in (["--help"], ["-h"]) else [])
        ctx.args = args
        return args


command = typer.Typer(cls=_RawWords, subcommand_metavar="[FILE]...", rich_markup_mode=None)


def _piped_jobs(work: Work, make: Callable[[Work, str, str], NewJob], needs_files: bool) -> Iterator[NewJob]:
    """As in BOINC, an empty line is a job, unless a job needs files that the command does not give."""
    base = work.flags.get("wu_name")
    with open(sys.stdin.fileno(), "rb", closefd=False) as file:
        for index, line in enumerate(read_lines(file, "standard input")):
            if needs_files and not line.strip():
                continue
            origin = f"standard input, line {index + 1}"
            try:
                own = parse_work(split_args(line), work)
                job = make(own, own.flags.get("wu_name", f"{base}_{index}" if base else ""), origin)
                if job.spec and "continue_on_error" in work.flags:
                    check_spec(job.spec)
                    check_job(job, job.spec)
            except MusterdError as error:
                if "continue_on_error" not in work.flags:
                    raise MusterdError(f"{origin}: {error}") from None
                print(f"musterd: skipped {origin}: {printable(str(error))}", file=sys.stderr)
            else:
                yield job


@command.callback(invoke_without_command=True)
def create_work(context: typer.Context) -> None:
    """Submit jobs with the flags and templates of BOINC's create_work.

    \b
    musterd create-work --appname NAME [FLAG]... [FILE]...
      --stdin, --continue_on_error: a job a line, with its own files and flags
      --wu_name, --wu_template, --result_template, --command_line, --batch
      --remote_file URL NBYTES MD5
      --rsc_fpops_est, --rsc_fpops_bound, --rsc_memory_bound, --rsc_disk_bound
      --rsc_bandwidth_bound, --delay_bound, --priority, --credit
      --min_quorum, --target_nresults, --max_error_results
      --max_total_results, --max_success_results
      --size_class, --keywords, --app_version_num, --hr_class, --sub_appname
      --target_host, --target_user, --target_team
      --broadcast, --broadcast_user, --broadcast_team
      --config_dir, --verbose, --queue, --owner
    """
    work = parse_work(context.args)
    if work.flags.keys() & {"help", "h"}:
        print(context.get_help())
        return
    if "appname" not in work.flags:
        raise MusterdError("give --appname NAME; `musterd create-work --help` lists the other flags")
    if "config_dir" in work.flags:
        choose_project(Path(work.flags["config_dir"]))
    project = open_project()
    files, owner = open_files(project), work.flags.get("owner", "operator")
    piped, job_name = "stdin" in work.flags, work.flags.get("wu_name", "")
    name = f"batch_{work.flags['batch']}" if "batch" in work.flags else ""

    async def store(connection: Connection) -> Batch:
        async with local_inputs(connection, files, time.time()) as local:
            offer = await find_offer(connection, work.flags["appname"])
            templates = Templates(offer.app, Path(), project.folder)
            staged = str(project.folder / STAGED_FOLDER)

            def add_input(path: str) -> InputFile:
                is_staged = not os.path.exists(path) and os.path.exists(os.path.join(staged, path))
                return local.add(path, staged if is_staged else "")

            def make(one: Work, name: str, origin: str = "") -> NewJob:
                inputs = templates.input(one.flags.get("wu_template"))
                job = maker.job(one, inputs, templates.output(one.flags.get("result_template")), name, origin)
                while templates.notes:
                    print(f"musterd: {printable(templates.notes.pop(0))}", file=sys.stderr)
                return job

            maker = WorkMaker(offer, owner, add_input, project.settings.dispatch.homogeneous_redundancy)
            if piped:
                template = templates.input(work.flags.get("wu_template"))
                jobs = _piped_jobs(work, make, not template or template.files_wanted != len(work.files))
            else:
                jobs = iter([make(work, job_name)])
            with progress("Submitting") as advance:
                spec = JobSpec(app_id=offer.app.id, owner=owner)
                return await submit(
                    connection,
                    spec,
                    jobs,
                    now=time.time(),
                    name=name,
                    files=files,
                    database_folder=project.database_folder,
                    progress=advance,
                )

    batch = with_connection(project, store)
    if piped:
        announce(batch)
    elif not job_name:
        print("workunit name:", batch.first_name)
    if "verbose" in work.flags and not piped:
        print(f"created workunit; name {batch.first_name}, ID {batch.first_job}", file=sys.stderr)
