"""musterd create-work"""

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from musterd.apps.catalog import find_offer
from musterd.boinc.create_work import Templates, Work, WorkMaker, make_jobs, parse_work
from musterd.cli.common import choose_project, open_project, printable, progress, server_url, with_connection
from musterd.cli.work.submit import announce
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.local_inputs import local_inputs
from musterd.files.open import open_files
from musterd.jobs.submit import Batch, submit
from musterd.model.api import CreatedWork
from musterd.model.jobs import InputFile, JobSpec
from musterd.project.folder import STAGED_FOLDER, Project
from musterd.text_files import read_lines


class _RawWords(TyperGroup):
    """create_work's flags take one dash or two, and their order among the files matters."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        super().parse_args(ctx, args if args in (["--help"], ["-h"]) else [])
        ctx.args = args
        return args


command = typer.Typer(cls=_RawWords, subcommand_metavar="[FILE]...", rich_markup_mode=None)


def _piped_lines(work: Work) -> Iterator[str]:
    if "stdin" in work.flags:
        with open(sys.stdin.fileno(), "rb", closefd=False) as file:
            yield from read_lines(file, "standard input")


def _note(text: str) -> None:
    print(f"musterd: {printable(text)}", file=sys.stderr)


async def _store(project: Project, work: Work, connection: Connection) -> Batch:
    files, owner = open_files(project), work.flags.get("owner", "operator")
    staged = str(project.folder / STAGED_FOLDER)
    async with local_inputs(connection, files, time.time()) as local:

        def add_input(path: str) -> InputFile:
            is_staged = not os.path.exists(path) and os.path.exists(os.path.join(staged, path))
            return local.add(path, staged if is_staged else "")

        offer = await find_offer(connection, work.flags["appname"])
        maker = WorkMaker(offer, owner, add_input, project.settings.dispatch.homogeneous_redundancy)
        with progress("Submitting") as advance:
            return await submit(
                connection,
                JobSpec(app_id=offer.app.id, owner=owner),
                make_jobs(
                    work, _piped_lines(work), Templates(offer.app, Path(), project.folder), maker, _note
                ),
                now=time.time(),
                name=work.batch_name,
                files=files,
                database_folder=project.database_folder,
                progress=advance,
            )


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
    batch: Batch | CreatedWork
    if (url := server_url()) is None:
        if "config_dir" in work.flags:
            choose_project(Path(work.flags["config_dir"]))
        project = open_project()
        batch = with_connection(project, partial(_store, project, work))
    elif "config_dir" in work.flags:
        raise MusterdError("give --config_dir for a project on this machine or --server, not both")
    else:
        from musterd.cli.remote_create_work import create_work_on_server

        batch = create_work_on_server(url, context.args, work, _piped_lines(work))
        for text in batch.notes:
            _note(text)
    piped, job_name = "stdin" in work.flags, work.flags.get("wu_name", "")
    if piped:
        announce(batch)
    elif not job_name:
        print("workunit name:", batch.first_name)
    if "verbose" in work.flags and not piped:
        print(f"created workunit; name {batch.first_name}, ID {batch.first_job}", file=sys.stderr)
