"""Writes an imported project, in one transaction."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.dispatch.needs import needs_key
from musterd.errors import MusterdError
from musterd.files.input_uses import hold_inputs
from musterd.files.upload_rows import expect_unlisted_files
from musterd.importer.batches import ImportedBatch
from musterd.jobs.job_classes import JobClassFinder
from musterd.model.apps import App, AppVersion
from musterd.model.jobs import InputFile, JobSpec
from musterd.model.limits import MAX_AMOUNT, MAX_PRIORITY, MAX_TASKS
from musterd.model.tasks import Ending, Stage, WorkKind

Record = dict[str, object]
"""A row, by column."""

_SPARE_FILE_SECONDS = 60 * DAY  # for files that only hosts' old tasks may still ask for
_NO_LIMITS = {
    "max_priority": MAX_PRIORITY,
    "max_fpops": MAX_AMOUNT,
    "max_credit": MAX_AMOUNT,
    "max_replicas": MAX_TASKS,
    "max_tasks": MAX_TASKS,
    "targets": True,
}
_REMEMBERED_SPECS = 10_000
_TABLES = """team, account, consent, terms_consent, deletion, daily_credit, web_session, leader_board,
    host, host_state, host_description, host_version, node, app, app_version,
    version_record, batch, batch_name, batch_progress, submission_key, job_spec, job, line, open_job,
    waiting_file, running_task, ended_task, task, ended_job, chore, input_file, old_upload, old_download,
    upload, discarded_output, failed_job, deleted_app, old_task, submitter, remote_batch"""
_FOOTPRINT = """
SELECT concat_ws(' ', (SELECT count(*) FROM account), (SELECT coalesce(sum(revision), 0) FROM host_state),
    (SELECT count(*) FROM app_version), (SELECT count(*) FROM batch),
    nullif((SELECT count(*) FROM archive_file) + (SELECT count(*) FROM host_transfer), 0))
"""
_UNUSED = "0 0 0 0"
_MERGED = """
WITH added AS (
    INSERT INTO host (id, user_id, merged_into, created_at)
    SELECT old.id, user_id, coalesce(merged_into, host.id), created_at
    FROM unnest($1::bigint[], $2::bigint[]) old (id, successor) JOIN host ON host.id = successor
    ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO host_state (host_id) SELECT id FROM added RETURNING host_id
"""
_BALANCE = """
UPDATE account SET credit_without_host = total_credit - hosted
FROM (SELECT a.id, coalesce(sum(host.total_credit), 0) AS hosted
      FROM account a LEFT JOIN host ON user_id = a.id GROUP BY a.id) h
WHERE h.id = account.id AND total_credit <> hosted;
UPDATE purged_credit
SET credit = (SELECT coalesce(sum(total_credit), 0) FROM account)
    - (SELECT coalesce(sum(credit), 0) FROM task);
UPDATE running_task r SET host_id = merged_into FROM host WHERE id = r.host_id AND merged_into IS NOT NULL
"""


class ImportedJob(Struct, kw_only=True):
    id: int
    name: str
    batch: ImportedBatch
    spec: JobSpec
    args: str
    inputs: tuple[InputFile, ...]
    priority: int
    hr_class: int = 0
    version_id: int = 0
    sent: int = 0
    unsent: int = 0
    barred: list[int] = []
    canonical: int | None = None
    """The replica of its canonical result, if it has one."""
    delivered: bool = False
    running: list[Record] = []
    unjudged: list[Record] = []
    history: list[Record] = []
    uploads: list[Record] = []
    old_tasks: list[Record] = []


class _Batch(Struct):
    id: int
    name: str
    owner: str
    app_id: int
    first_job: int
    last_job: int = 0
    jobs: int = 0
    done: int = 0


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class ImportWriter:
    def __init__(self, connection: Connection, now: float, earlier_apps: Mapping[str, str]) -> None:
        self._connection, self._now, self._earlier_apps = connection, now, earlier_apps
        self._job_classes = JobClassFinder(connection)
        self._apps: dict[int, App] = {}
        self._batches: dict[int, _Batch] = {}
        self._specs: dict[tuple[int, JobSpec], tuple[int, int]] = {}

    async def copy(self, table: str, records: Sequence[Record]) -> None:
        if records:
            columns = list(records[0])
            rows = [[record[column] for column in columns] for record in records]
            await self._connection.copy_records_to_table(table, records=rows, columns=columns)

    async def add_merged_hosts(self, successors: Mapping[int, int]) -> None:
        """Each round adds those whose successor is there by now."""
        while await self._connection.fetch(_MERGED, list(successors), list(successors.values())):
            pass

    async def add_apps(self, apps: Iterable[App]) -> None:
        """An app that was there before keeps the validator and assimilator that it was given."""
        for app in apps:
            if earlier := self._earlier_apps.get(app.name):
                handling = msgspec.json.decode(earlier, type=App).handling
                quorum = app.handling.adaptive_quorum or handling.adaptive_quorum
                handling = msgspec.structs.replace(handling, adaptive_quorum=quorum)
                app = msgspec.structs.replace(app, handling=handling)
            self._apps[app.id] = app
            await self.copy("app", [{"id": app.id, "name": app.name, "definition": _json(app)}])

    async def add_versions(self, versions: Iterable[AppVersion]) -> None:
        columns = ("id", "app_id", "platform", "version_num", "plan_class")
        rows = [
            {name: getattr(each, name) for name in columns} | {"definition": _json(each)} for each in versions
        ]
        await self.copy("app_version", rows)

    async def add_downloads(self, stored_names: Mapping[str, str], permanent: Iterable[str]) -> None:
        """Call it before `add_jobs` for the same files."""
        await self._connection.execute(
            "INSERT INTO old_download SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING",
            list(stored_names),
            list(stored_names.values()),
        )
        uses = dict.fromkeys(stored_names.values(), 0) | dict.fromkeys(permanent, 1)
        await hold_inputs(self._connection, uses, self._now + _SPARE_FILE_SECONDS)

    async def add_jobs(self, jobs: Iterable[ImportedJob]) -> None:
        """They come in the order of their ids."""
        names = ("job", "open_job", "ended_job", "chore", "running_task", "ended_task", "task", "old_upload")
        tables: dict[str, list[Record]] = {name: [] for name in (*names, "old_task")}
        uses: Counter[str] = Counter()
        for job in jobs:
            batch = self._batches.setdefault(
                job.batch.id, _Batch(job.batch.id, job.batch.name, job.batch.owner, job.spec.app_id, job.id)
            )
            batch.jobs, batch.last_job = batch.jobs + 1, job.id
            spec_id, line_id = await self._store_spec(batch.id, job.spec)
            inputs = _json(job.inputs) if job.inputs else None
            tables["job"].append(
                {
                    "id": job.id,
                    "batch_id": batch.id,
                    "spec_id": spec_id,
                    "name": job.name,
                    "args": job.args,
                    "inputs": inputs,
                    "batch_owner": batch.owner,
                }
            )
            if job.canonical is None:
                tables["open_job"].append(_open_job(job, line_id))
                uses.update(file.name for file in job.inputs if not file.urls)
            else:
                self._end(job, batch, tables)
            tables["running_task"] += (task | {"line_id": line_id} for task in job.running)
            tables["ended_task"] += (task | {"line_id": line_id} for task in job.unjudged)
            tables["task"] += job.history
            tables["old_upload"] += job.uploads
            tables["old_task"] += job.old_tasks
        for table, records in tables.items():
            await self.copy(table, records)
        await hold_inputs(self._connection, uses, self._now)

    async def lift_limits(self, owners: Sequence[str]) -> None:
        """BOINC does not limit what a submitter's job may ask for. Limits that the operator has set stay."""
        add = "INSERT INTO owner_limits SELECT unnest($1::text[]), $2 ON CONFLICT DO NOTHING"
        await self._connection.execute(add, owners, _json(_NO_LIMITS))

    async def keep_ids_above(self, table: str, last_id: int) -> None:
        await self._connection.execute(f"SELECT setval('{table}_id_seq', $1::bigint + 1, false)", last_id)

    async def finish(self) -> None:
        for batch in self._batches.values():
            row = msgspec.structs.asdict(batch) | {"created_at": self._now}
            if done := row.pop("done"):
                await self.copy("batch_progress", [{"batch_id": batch.id, "done": done}])
            await self.copy("batch", [row])
        await self.keep_ids_above("app", max(self._apps, default=0))
        await self._connection.execute(_BALANCE)
        await self._connection.execute(f"DELETE FROM boinc_import; INSERT INTO boinc_import {_FOOTPRINT}")

    def _end(self, job: ImportedJob, batch: _Batch, tables: dict[str, list[Record]]) -> None:
        batch.done += 1
        is_fetched = self._apps[batch.app_id].handling.kept
        tables["ended_job"].append(
            {
                "job_id": job.id,
                "batch_id": batch.id,
                "position": batch.done,
                "ended_at": self._now,
                "canonical": job.canonical,
                "ending": Ending.DONE,
                "kept": is_fetched and not job.delivered,
            }
        )
        if not (is_fetched or job.delivered):
            tables["chore"].append(
                {"job_id": job.id, "app_id": batch.app_id, "due_at": self._now, "kind": WorkKind.ASSIMILATE}
            )

    async def _store_spec(self, batch_id: int, spec: JobSpec) -> tuple[int, int]:
        """Returns the ids of the spec and of its job class."""
        if (batch_id, spec) not in self._specs:
            if len(self._specs) >= _REMEMBERED_SPECS:
                self._specs.clear()
            spec_id = await self._connection.fetchval(
                "INSERT INTO job_spec (batch_id, definition) VALUES ($1, $2) RETURNING id",
                batch_id,
                _json(spec),
            )
            self._specs[batch_id, spec] = spec_id, await self._job_classes.class_for(spec)
        return self._specs[batch_id, spec]


def _open_job(job: ImportedJob, line_id: int) -> Record:
    return {
        "id": job.id,
        "line_id": line_id,
        "version_id": job.version_id,
        "place": -job.priority,
        "hr_class": job.hr_class,
        "stage": Stage.STARTED if job.sent else Stage.FRESH,
        "unsent": job.unsent,
        "sent": job.sent,
        "target": job.spec.target,
        "target_id": None if job.spec.target is None else job.spec.target_id,
        "barred": job.barred,
        "needs": needs_key(job.spec),
        "sticky": [file.name for file in job.inputs if file.sticky] or None,
    }


@asynccontextmanager
async def importing(connection: Connection, now: float, *, whole: bool) -> AsyncIterator[ImportWriter]:
    """Replaces an earlier import, but nothing that has happened since. Files alone replace only files."""
    async with connection.transaction():
        await connection.execute(f"LOCK {_TABLES}")
        expected = await connection.fetchval("SELECT footprint FROM boinc_import") or _UNUSED
        if not whole and expected != _UNUSED:
            raise MusterdError("this project has been imported whole: run the import without --files-only")
        if await connection.fetchval(_FOOTPRINT) != expected:
            raise MusterdError(
                "this project has users, versions, jobs, files for hosts or calls from hosts of its own,"
                " which an import would erase; import into a new folder"
            )
        earlier_apps = {row[0]: row[1] for row in await connection.fetch("SELECT name, definition FROM app")}
        await connection.execute(f"TRUNCATE {_TABLES} CASCADE")
        await connection.execute("DELETE FROM news WHERE imported")
        writer = ImportWriter(connection, now, earlier_apps)
        yield writer
        await writer.finish()
        await expect_unlisted_files(connection)
    await connection.execute("ANALYZE job, open_job, running_task, account, host, host_state")
