"""Batches keep their ids, which scripts, plan classes and portals know them by, and their submitters."""

from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec import Struct

from musterd.accounts.submitters import default_owner
from musterd.importer.boinc_database import RETIRED, BoincDatabase
from musterd.importer.report import Report
from musterd.model.apps import App


class ImportedBatch(Struct, frozen=True):
    id: int
    name: str
    owner: str
    awaited: bool
    """Its submitter has yet to retire it, and may still ask for any of its outputs."""


class Batches:
    def __init__(
        self, source: BoincDatabase, apps: dict[int, App], users: Container[int], report: Report
    ) -> None:
        self._source, self._apps, self._report = source, apps, report
        self._submitters = {row.user_id: row for row in source.submitters() if row.user_id in users}
        self._remote = {
            row.id: row
            for row in source.batches()
            if row.user_id in self._submitters and row.app_id in apps and row.state != RETIRED
        }
        self._made: dict[tuple[int, int], ImportedBatch] = {}
        self._app_of = {row.id: row.app_id for row in self._remote.values()}
        self.last_id = source.last_batch()

    def of(self, app: App, number: int) -> ImportedBatch:
        """One of ours has one app, and an id from 1."""
        if (app.id, number) not in self._made:
            remote = None
            if number > 0 and self._app_of.setdefault(number, app.id) == app.id:
                batch_id, remote = number, self._remote.get(number)
            else:
                batch_id = self.last_id = self.last_id + 1
                if number:
                    why = f"another app has that id, so it is batch {batch_id}, except to scripts"
                    self._report.leave_row("the id of batch", f"{number} of {app.name}", why)
            owner = default_owner(remote.user_id) if remote else "operator"
            self._made[app.id, number] = ImportedBatch(
                batch_id, f"boinc_{app.name}_{number}", owner, bool(remote)
            )
        return self._made[app.id, number]

    @property
    def owners(self) -> list[str]:
        return list(map(default_owner, self._submitters))

    def tables(self) -> Iterator[tuple[str, list[dict[str, object]]]]:
        allowed = defaultdict(list)
        for row in self._source.submitters_apps():
            if row.app_id in self._apps:
                allowed[row.user_id].append(self._apps[row.app_id].name)
        for user_id, row in self._submitters.items():
            if row.quota or getattr(row, "max_jobs_in_progress", 0):
                self._report.leave_row(
                    "the quota of submitter", user_id, "use a queue's limits or fair share"
                )
        self._report.imported["submitters"] = len(self._submitters)
        yield (
            "submitter",
            [
                {
                    "user_id": user_id,
                    "owner": default_owner(user_id),
                    "apps": None if row.submit_all else allowed[user_id],
                    "own_hosts": bool(row.seti_id),  # where BOINC keeps that choice
                }
                for user_id, row in self._submitters.items()
            ],
        )
        yield (
            "remote_batch",
            [
                {name: getattr(row, name) for name in ("id", "name", "state", "expire_time")}
                | {
                    "owner": default_owner(row.user_id),
                    "app": self._apps[row.app_id].name,
                    "created_at": row.create_time,
                }
                for row in self._remote.values()
            ],
        )
