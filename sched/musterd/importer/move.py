"""The steps of an import, in order. Without a writer they only read, which is the dry run."""

from collections.abc import Callable
from itertools import chain

from musterd.importer.batches import Batches
from musterd.importer.boinc_database import BoincDatabase
from musterd.importer.catalog import list_unknown_classes, read_apps, read_versions
from musterd.importer.community import site_tables
from musterd.importer.folder import OldFolder
from musterd.importer.leftovers import list_unread_tables
from musterd.importer.people import People
from musterd.importer.report import Report
from musterd.importer.transfer import Transfer
from musterd.importer.work import Work
from musterd.importer.writer import ImportWriter

_OUR_TABLES = {
    "team": "team",
    "user": "account",
    "host": "host",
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
    people = People(source, adaptive, folder.terms, report)
    for table, records in chain(people.pages(), site_tables(source, report)):
        if writer:
            await writer.copy(table, records)
        progress(len(records))
    if writer:
        await writer.add_merged_hosts(people.successors)

    batches = Batches(source, apps, people.users, report)
    for table, records in batches.tables():
        if writer:
            await writer.copy(table, records)
    if writer:
        await writer.lift_limits(batches.owners)
    work = Work(source, folder, transfer, apps, versions, batches, report)
    for jobs in work.pages():
        downloads, new_versions = transfer.take_downloads(), work.plan_classes.take_versions()
        if writer:
            await writer.add_versions(new_versions)
            await writer.add_downloads(*downloads)
            await writer.add_jobs(jobs)
        progress(len(jobs))
    if writer:
        for old, ours in _OUR_TABLES.items():
            await writer.keep_ids_above(ours, source.last_id(old))
        await writer.keep_ids_above("app_version", work.plan_classes.last_id)
        await writer.keep_ids_above("batch", batches.last_id)
    list_unknown_classes(versions.values(), folder, report)
    list_unread_tables(source, report)
