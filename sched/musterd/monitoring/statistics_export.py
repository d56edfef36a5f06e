"""Writes the files that statistics sites download, in the form of BOINC's `db_dump`."""

import gzip
import os
from contextlib import suppress
from pathlib import Path
from typing import get_args

from musterd.accounts.consent import count_restrictions
from musterd.apps.catalog import load_apps
from musterd.background import BackgroundTask
from musterd.boinc.accounts import elements, enclosed
from musterd.clock import HOUR
from musterd.file_locks import try_lock
from musterd.monitoring.statistics_rows import Table, credited, totals
from musterd.project.folder import Project

FILE_NAMES = ("user.gz", "host.gz", "team.gz", "user_deleted.gz", "host_deleted.gz", "tables.xml")
PAGE = 500
MAX_INTERVAL = 60.0

_MARK = "restrictions"
_HEAD = b'<?xml version="1.0" encoding="utf-8"?>\n'


def export_folder(project: Project) -> Path:
    return project.run_folder / "stats"


def is_current(folder: Path, restrictions: int) -> bool:
    """Whether the files were written with consent, and nobody has withdrawn any since."""
    with suppress(FileNotFoundError):
        return (folder / _MARK).read_text() == str(restrictions)
    return False


class StatisticsTask(BackgroundTask):
    async def step(self) -> float:
        folder, now = export_folder(self.backend.project), self.backend.clock()
        interval = self.settings.monitoring.stats_export_hours * HOUR
        async with self.backend.connection() as connection:
            restrictions = await count_restrictions(connection)
        if not (interval and is_current(folder, restrictions)):
            for name in (_MARK, *FILE_NAMES):
                (folder / name).unlink(missing_ok=True)
        if not interval:
            return MAX_INTERVAL
        tables = folder / "tables.xml"
        if (
            all((folder / name).exists() for name in FILE_NAMES)
            and 0 <= (age := now - tables.stat().st_mtime) < interval
        ):
            return min(interval - age, MAX_INTERVAL)
        draft = folder / "draft"
        draft.mkdir(parents=True, exist_ok=True)
        if lock := try_lock(draft / "lock"):  # otherwise another machine is exporting
            with lock:
                await self._export(draft, now)
                (draft / _MARK).write_text(str(restrictions))
                for name in (*FILE_NAMES, _MARK):  # sites watch tables.xml, which goes after the lists
                    os.replace(draft / name, folder / name)
        return min(interval, MAX_INTERVAL)

    async def _export(self, draft: Path, now: float) -> None:
        await self._export_totals(now, draft / "tables.xml")  # first, so that the lists hold all it counts
        for table in get_args(Table):
            await self._export_table(table, draft / f"{table}.gz")
        os.utime(draft / "tables.xml", (int(now), int(now)))

    async def _export_table(self, table: Table, path: Path) -> None:
        (tag, underscore, deleted), after = table.partition("_"), 0
        root = f"{tag}s{underscore}{deleted}".encode()
        with gzip.open(path, "wb", compresslevel=6) as file:
            file.write(_HEAD + b"<%b>\n" % root)
            while True:
                async with self.backend.pool.acquire() as connection:
                    rows = await credited(connection, table, after, PAGE)
                if not rows:
                    break
                file.write(b"".join(enclosed(tag, elements(row.items())) for row in rows))
                after = rows[-1]["id"]
            file.write(b"</%b>\n" % root)

    async def _export_totals(self, now: float, path: Path) -> None:
        async with self.backend.pool.acquire() as connection:
            figures = {"update_time": int(now), **await totals(connection)}
            names = [app.title or app.name for app in await load_apps(connection) if not app.deprecated]
        apps = enclosed("applications", *(enclosed("application", elements([("name", n)])) for n in names))
        path.write_bytes(_HEAD + enclosed("tables", elements(figures.items()), apps))
