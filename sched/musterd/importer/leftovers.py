"""Lists the files and tables of a BOINC project that an import does not take."""

from collections.abc import Collection
from pathlib import Path

from musterd.importer.boinc_database import BoincDatabase
from musterd.importer.report import Report

_READ = {"config.xml", "config_aux.xml", "project.xml", "keys", "terms_of_use.txt", "file_delete_regex"}
_REASONS = {
    "apps": "versions come from the database; `musterd app add NAME FOLDER` takes these folders too",
    "buda_apps": "unfinished workunits keep their files; make each Docker app an app with `musterd app add`",
    "cgi-bin": "musterd is the scheduler and the upload handler",
    "download": "only the files that a version, an unfinished workunit or a template names are copied",
    "gui_urls.xml": "hosts get links to musterd's own pages",
    "html": "musterd has its own pages, and no forums or profiles",
    "project_files.xml": "musterd sends no icons or slide shows",
    "upload": "only the outputs of imported workunits are copied",
}
_READ_TABLES = {
    *("platform", "app", "app_version", "assignment", "workunit", "result"),
    *("batch", "user_submit", "user_submit_app"),
    *("user", "team", "host", "host_app_version", "consent", "consent_type", "user_deleted", "host_deleted"),
}


def list_unread_files(folder: Path, copied: Collection[Path], report: Report) -> None:
    """A folder of which nothing is copied is named once."""
    partly = {parent for path in copied for parent in path.parents}

    def unread(parent: Path) -> list[str]:
        names = []
        for path in sorted(parent.iterdir()):
            name = str(path.relative_to(folder))
            if name in _REASONS:
                report.leave(name, _REASONS[name])
            elif path in partly:
                names += unread(path)
            elif path not in copied and name not in _READ:
                names.append(name + "/" * path.is_dir())
        return names

    if names := unread(folder):
        report.leave("other files", ", ".join(names))


def list_unread_tables(source: BoincDatabase, report: Report) -> None:
    if tables := [table for table in sorted(source.tables - _READ_TABLES) if source.has_rows(table)]:
        report.leave("other tables", ", ".join(tables))
