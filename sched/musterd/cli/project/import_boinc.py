"""musterd import-boinc"""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from musterd.cli.common import JsonOption, print_json, print_table, printable, progress, project_folder, run
from musterd.db.connections import connect
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.files.store import FileStore
from musterd.importer.boinc_database import BoincDatabase, open_boinc_database
from musterd.importer.folder import OldFolder
from musterd.importer.move import move_database, move_listed_apps
from musterd.importer.report import Report
from musterd.importer.transfer import Transfer
from musterd.importer.writer import ImportWriter, importing
from musterd.project.folder import SETTINGS_FILE, Project
from musterd.server.resources import sole_server


def command(
    old_folder: Annotated[Path, Argument(metavar="PROJECT_DIR", help="The folder that holds config.xml.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Read everything, and write nothing.")] = False,
    files_only: Annotated[bool, Option("--files-only", help="Do not connect to BOINC's database.")] = False,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="OPTION=VALUE", help="Override an option of config.xml.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Move a BOINC project into this project's folder, which is made if need be."""
    if not dry_run and project_folder().resolve().is_relative_to(old_folder.resolve()):
        raise MusterdError("the new project must lie outside the old: use `musterd -C NEW import-boinc OLD`")
    report = Report()
    folder = OldFolder(old_folder, overrides or (), report)
    with ExitStack() as stack:
        source = None
        if not files_only:
            if not folder.keys:
                keys = folder.config.folder_of("key_dir", "keys")
                raise MusterdError(
                    f"{keys} has no code_sign_public, which hosts insist on; give --set key_dir=DIR"
                )
            login = map(folder.config.text, ("db_host", "db_name", "db_user", "db_passwd"))
            source = stack.enter_context(open_boinc_database(*login))
        run(_move(source, folder, None, None, report) if dry_run else _import(source, folder, report))
    if as_json:
        lists = {"left": report.all_left(), "repaired": report.repaired}
        print_json({"imported": dict(report.imported), "settings": report.settings} | lists)
        return
    heading = "would import" if dry_run else "imported"
    print_table((heading, "count"), [("settings", len(report.settings)), *report.imported.items()])
    if report.repaired:
        print("\nRepaired or ignored in files:", *map(printable, report.repaired), sep="\n  ")
    print("\nNot carried over, or changed:", *map(printable, report.all_left() or ["nothing"]), sep="\n  ")


async def _import(source: BoincDatabase | None, folder: OldFolder, report: Report) -> None:
    here = project_folder()
    project = Project.open(here) if (here / SETTINGS_FILE).exists() else Project.create(here)
    with sole_server(project):
        async with (
            connect(project) as connection,
            importing(connection, time.time(), whole=bool(source)) as writer,
        ):
            await _move(source, folder, open_files(project), writer, report)
            folder.write_to(project)


async def _move(
    source: BoincDatabase | None,
    folder: OldFolder,
    files: FileStore | None,
    writer: ImportWriter | None,
    report: Report,
) -> None:
    if source is None:
        await move_listed_apps(folder, writer, report)
        return
    with progress("Reading rows") as advance:
        await move_database(source, folder, Transfer(folder.config, files, report), writer, report, advance)
