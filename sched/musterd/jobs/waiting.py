"""Reads open jobs in the form that dispatch works with."""

from collections.abc import Sequence

import asyncpg

from musterd.boinc.workunits import DispatchJob, JobTemplate
from musterd.db.connections import Connection
from musterd.model.jobs import decode_inputs, decode_spec
from musterd.model.task_names import MAX_NAME_ON_HOSTS, new_tags, shortened

COLUMNS = """
    o.id, -o.place, o.stage, o.hr_class, o.version_id, nullif(o.barred, '{}'),
    job.spec_id, job.name, job.args, job.inputs
"""
"""Of `open_job o JOIN job`. A query puts one column of its own before them."""

_MAX_TEMPLATES = 5000
_SPECS = """
SELECT s.id, s.definition, app.name, s.batch_id, batch.created_at
FROM job_spec s JOIN batch ON batch.id = ANY (ARRAY[s.batch_id]) JOIN app ON app.id = batch.app_id
WHERE s.id = ANY ($1::bigint[])
"""


class JobReader:
    def __init__(self) -> None:
        self._templates: dict[int, JobTemplate] = {}

    async def jobs(
        self, connection: Connection, rows: Sequence[asyncpg.Record]
    ) -> list[tuple[int, DispatchJob]]:
        """Each row's first column, and its job."""
        templates = await self._load(connection, {row[7] for row in rows})
        found, tags = [], new_tags()
        for own, job_id, priority, stage, hr, version, barred, spec, name, args, inputs in rows:
            if template := templates.get(spec):
                job = template.job(
                    job_id,
                    (name if len(name) <= MAX_NAME_ON_HOSTS else shortened(name, job_id)) + next(tags),
                    priority,
                    stage,
                    hr,
                    version,
                    tuple(barred) if barred else (),
                    args,
                    decode_inputs(inputs) if inputs else (),
                )
                found.append((own, job))
        return found

    async def _load(self, connection: Connection, spec_ids: set[int]) -> dict[int, JobTemplate]:
        if len(self._templates) > _MAX_TEMPLATES:
            self._templates = {}
        templates = self._templates
        if missing := spec_ids - templates.keys():
            for spec_id, definition, *facts in await connection.fetch(_SPECS, list(missing)):
                templates[spec_id] = JobTemplate(decode_spec(definition), *facts)
        return templates
