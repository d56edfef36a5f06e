"""The steps of an import, in order. Without a writer they only read, which is the dry run."""

from collections.abc import Callable

from musterd.importer.boinc_database import BoincDatabase
from musterd.importer.catalog import read_apps, read_versions
from musterd.importer.folder import OldFolder
from musterd.importer.people import People
from musterd.importer.report import Report
from musterd.importer.transfer import Transfer
from musterd.importer.work import Work
from musterd.importer.writer import ImportWriter

_OUR_TABLES = {
    "team": "team",
    "user": "account",
    "host": "host",
    "app_version": "app_version",
    "workunit": "job",
}


async def move_listed_apps(folder: OldFolder, writer: ImportWriter | None, report: Report) -> None:
    apps = folder.listed_apps()
    report.imported["apps"] = len(apps)
    if writer:
        await writer.add_apps(apps)


async def move_database(
    source: BoincDatabase,
    folder: OldFolder,
    transfer: Transfer,
    writer: ImportWriter | None,
    report: Report,
    progress: Callable[[int], object],
) -> None:
    apps = read_apps(source, folder, report)
    versions = read_versions(source, apps, transfer, report)
    report.imported.update({"apps": len(apps), "app versions": len(versions)})
    if writer:
        await writer.add_apps(apps.values())
        await writer.add_versions(versions.values())
        await writer.add_downloads(*transfer.take_downloads())

    adaptive = {number: apps[one.app_id].handling.adaptive_quorum > 1 for number, one in versions.items()}
    people = People(source, adaptive, report)
    for table, records in people.pages():
        if writer:
            await writer.copy(table, records)
        progress(len(records))
    if writer:
        await writer.add_merged_hosts(people.successors)

    for jobs in Work(source, folder, transfer, apps, versions, report).pages():
        downloads = transfer.take_downloads()
        if writer:
            await writer.add_downloads(*downloads)
            await writer.add_jobs(jobs)
        progress(len(jobs))
    if writer:
        for old, ours in _OUR_TABLES.items():
            await writer.keep_ids_above(ours, source.last_id(old))
