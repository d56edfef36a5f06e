"""Apps and their versions, with their ids."""

from collections.abc import Iterable

from musterd.errors import MusterdError
from musterd.importer import documents
from musterd.importer.boinc_database import BoincDatabase, Row
from musterd.importer.folder import OldFolder, app_of
from musterd.importer.report import Report
from musterd.importer.transfer import Transfer
from musterd.model.apps import App, AppVersion
from musterd.model.limits import check_version
from musterd.model.version_numbers import with_release

_APP_OPTIONS_LEFT = {
    "n_size_classes": "set size_classes for the whole project",
    "locality_scheduling": "jobs with sticky inputs always prefer the hosts that have them",
}


def read_apps(source: BoincDatabase, folder: OldFolder, report: Report) -> dict[int, App]:
    apps, rows = {}, source.rows("app")
    for row in rows:
        try:
            apps[row.id] = folder.complete(app_of(row))
        except MusterdError as error:
            report.leave_row("app", row.name, str(error))
        for column, why in _APP_OPTIONS_LEFT.items():
            if getattr(row, column, 0):
                report.leave(f"{column} of the app {row.name}", why)
    if len({row.weight for row in rows if not row.deprecated}) > 1:
        report.leave("the apps' weights", "share hosts with queues or fair share (docs/guides/queues.md)")
    return apps


def read_versions(
    source: BoincDatabase, apps: dict[int, App], transfer: Transfer, report: Report
) -> dict[int, AppVersion]:
    platforms = {row.id: row for row in source.rows("platform")}
    versions = {}
    for row in source.rows("app_version"):
        try:
            if row.appid not in apps or row.platformid not in platforms:
                raise MusterdError("its app or its platform is missing")
            check_version(version := _version(row, platforms[row.platformid], transfer))
            versions[row.id] = version
        except (MusterdError, ValueError) as error:
            report.leave_row("app version", row.id, str(error))
    return versions


def list_unknown_classes(versions: Iterable[AppVersion], folder: OldFolder, report: Report) -> None:
    """A project may have compiled classes of its own into its scheduler."""
    for name in sorted({version.plan_class for version in versions if not version.deprecated}):
        if not folder.plan_classes.has(name):
            report.leave(f"the plan class {name}", "it matches no host until plan_class_spec.xml defines it")


def _version(row: Row, platform: Row, transfer: Transfer) -> AppVersion:
    xml = row.xml_doc
    return AppVersion(
        id=row.id,
        app_id=row.appid,
        platform=platform.name,
        version_num=row.version_num,
        plan_class=row.plan_class,
        files=transfer.inputs(xml, is_program=True),
        api_version=documents.value(xml, "api_version"),
        beta=bool(getattr(row, "beta", 0)),
        deprecated=bool(row.deprecated or platform.deprecated),
        min_client_version=with_release(row.min_core_version),
        max_client_version=with_release(row.max_core_version),
        file_prefix=documents.value(xml, "file_prefix"),
        is_wrapper=documents.flag(xml, "is_wrapper"),
        needs_network=documents.flag(xml, "needs_network"),
        dont_throttle=documents.flag(xml, "dont_throttle"),
    )
