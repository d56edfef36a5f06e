"""The invariants behind `musterd check`. They hold at every commit; each query lists its violations."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial

import asyncpg
from msgspec import Struct

from musterd.db.connections import Connection
from musterd.files.deletion_lock import deletions_paused
from musterd.files.outputs import ValidatedOutput, decode_outputs, validated_outputs
from musterd.files.store import FileStore, OutputKey
from musterd.files.stray_files import find_strays
from musterd.files.upload_rows import read_contents
from musterd.model.small_inputs import OWN_PREFIX, SHARED_PREFIX
from musterd.model.tasks import Ending, Outcome, Stage, Verdict, WorkKind
from musterd.settings import Settings

EXAMPLES = 5
_PAGE = 1000

_TASKS = """(
    SELECT job_id, replica, user_id FROM task UNION SELECT job_id, replica, user_id FROM running_task
    UNION SELECT job_id, replica, user_id FROM ended_task
) AS tasks"""
_SPEC = "JOIN job_spec spec ON spec.id = job.spec_id"
_DIFFER = "abs({0} - {1}) > 1e-6 * greatest({0}, {1})".format

_USER_CREDIT = "(a.total_credit - least(credit_without_host, 0))"
_HOSTS_CREDIT = "(coalesce(sum(host.total_credit), 0) + greatest(credit_without_host, 0))"

_HOLDING_INPUTS = f"""(
    SELECT id FROM open_job UNION ALL SELECT job_id FROM chore WHERE kind = {WorkKind.DELETE_FILES}
)"""

STRAY_FILE = "the stored input or program belongs to nothing, and goes after a day"
_ONE_PER_USER = "the job is done, but too few different users back its answer"
_RULES = {
    "the job is not either open or ended": """
        SELECT coalesce(job.id, o.id, e.job_id) FROM job FULL JOIN open_job o ON o.id = job.id
        FULL JOIN ended_job e ON e.job_id = job.id AND e.batch_id = job.batch_id
        WHERE job.id IS NULL OR (o.id IS NULL) = (e.job_id IS NULL)""",
    "the job's batch or description is missing": """
        SELECT job.id FROM job LEFT JOIN job_spec spec ON spec.id = spec_id
        LEFT JOIN batch ON batch.id = job.batch_id WHERE spec.id IS NULL OR batch.id IS NULL""",
    "the job is missing, but has tasks or chores": f"""
        SELECT job_id FROM {_TASKS} UNION SELECT job_id FROM chore EXCEPT SELECT id FROM job""",
    "the job is missing, but has uploads": "SELECT job_id FROM upload EXCEPT SELECT id FROM job",
    "the job's tasks are not those that were sent": f"""
        SELECT id FROM open_job LEFT JOIN {_TASKS} ON job_id = id GROUP BY id
        HAVING count(replica) <> sent OR max(replica) <> sent - 1 OR unsent < 0""",
    "the job has a task that is both running and ended": """
        SELECT job_id FROM running_task r JOIN task USING (job_id, replica) WHERE NOT overdue""",
    "the job is stuck, with nothing to send, wait for or validate": f"""
        SELECT id FROM open_job WHERE unsent = 0 AND stage <> {Stage.BLOCKED}
        EXCEPT SELECT job_id FROM running_task WHERE NOT overdue EXCEPT SELECT job_id FROM ended_task
        EXCEPT SELECT job_id FROM task WHERE verdict = {Verdict.PENDING}""",
    "the job waits for other jobs, but nothing will release it": f"""
        SELECT id FROM open_job JOIN job USING (id) WHERE stage = {Stage.BLOCKED} AND batch_id NOT IN (
            SELECT batch_id FROM unexamined_batch UNION
            SELECT d.batch_id FROM batch_dependency d JOIN followed_batch f ON f.batch_id = parent_id
        ) EXCEPT SELECT job_id FROM chore WHERE kind = {WorkKind.COLLECT_INPUTS}""",
    "the job has a result that nothing will validate": f"""
        SELECT job_id FROM task WHERE verdict = {Verdict.PENDING}
        EXCEPT SELECT job_id FROM chore WHERE kind = {WorkKind.VALIDATE}""",
    _ONE_PER_USER: f"""
        SELECT job_id FROM task JOIN job ON job.id = job_id {_SPEC}
        WHERE verdict = {Verdict.VALID} AND definition -> 'target' = 'null'
        GROUP BY job_id HAVING count(DISTINCT user_id) <= max((definition -> 'quorum')::integer) / 2""",
    "the job is done, but too few valid tasks back its answer": f"""
        SELECT e.job_id FROM ended_job e JOIN job ON job.id = e.job_id {_SPEC}
        LEFT JOIN task ON task.job_id = e.job_id AND verdict = {Verdict.VALID} WHERE ending = {Ending.DONE}
        GROUP BY e.job_id HAVING bool_or(replica = canonical) IS NOT TRUE
            OR count(replica) <= max((definition -> 'quorum')::integer) / 2""",
    "the job is not done, but has a valid task": f"""
        SELECT job_id FROM task JOIN job ON job.id = job_id {_SPEC}
        WHERE verdict = {Verdict.VALID} AND NOT (definition -> 'broadcast')::boolean
        EXCEPT SELECT job_id FROM ended_job WHERE ending = {Ending.DONE}""",
    "the job has a task whose outcome, verdict and credit do not fit": f"""
        SELECT job_id FROM task WHERE (verdict <> {Verdict.NONE} AND outcome <> {Outcome.SUCCESS})
            OR (verdict = {Verdict.VALID}) <> (credit > 0)""",
    "the job's valid tasks differ in credit": f"""
        SELECT job_id FROM task JOIN ended_job USING (job_id)
        WHERE verdict = {Verdict.VALID} AND ending = {Ending.DONE}
        GROUP BY job_id HAVING min(credit) <> max(credit)""",
    "the batch's counts are not those of its jobs": f"""
        SELECT batch.id FROM batch LEFT JOIN batch_progress p ON p.batch_id = batch.id
        LEFT JOIN (SELECT batch_id, count(*) AS stored FROM job GROUP BY 1) j ON j.batch_id = batch.id
        LEFT JOIN (
            SELECT batch_id, count(*) AS ended, max(position) AS last,
                count(*) FILTER (WHERE ending = {Ending.DONE}) AS answered
            FROM ended_job GROUP BY 1
        ) e ON e.batch_id = batch.id
        WHERE coalesce(stored, 0) + coalesce(purged, 0) <> jobs OR last > positions
           OR coalesce(ended, 0) <> coalesce(done + failed + cancelled - purged, 0)
           OR answered NOT BETWEEN done - purged AND done""",
    "the user's credit is not that of their hosts": f"""
        SELECT a.id FROM account a LEFT JOIN host ON user_id = a.id GROUP BY a.id
        HAVING {_DIFFER(_USER_CREDIT, _HOSTS_CREDIT)}""",
    "the user has less credit than their tasks earned": """
        SELECT id FROM account JOIN task ON user_id = id GROUP BY id
        HAVING sum(credit) > (total_credit + revoked_credit) * (1 + 1e-6) + 1e-3""",
    "users hold this much more credit than tasks earned": f"""
        SELECT held - earned FROM (SELECT coalesce(sum(total_credit + revoked_credit), 0) AS held
                                   FROM account) a,
        (SELECT credit + (SELECT coalesce(sum(credit), 0) FROM task) AS earned FROM purged_credit) t
        WHERE {_DIFFER("held", "earned")}""",
    "the input's uses are miscounted": f"""
        WITH users AS (
            SELECT spec_id, inputs FROM job WHERE id IN {_HOLDING_INPUTS}
        ), lists AS (
            SELECT inputs, 1 AS jobs FROM users WHERE inputs IS NOT NULL UNION ALL
            SELECT definition -> 'inputs', count(*) FROM users JOIN job_spec ON id = spec_id GROUP BY id
        ), holds AS (
            SELECT (file ->> 'name') COLLATE "C" AS name, jobs FROM lists, jsonb_array_elements(inputs) file
            WHERE NOT file ? 'urls' AND NOT file ->> 'name' ^@ '{OWN_PREFIX}'
            UNION ALL SELECT source, 1 FROM host_transfer WHERE source <> ''
            UNION ALL SELECT 'in_' || digest, 1 FROM archive_chunk WHERE on_server
        ), needed AS (SELECT name, sum(jobs) AS jobs FROM holds GROUP BY 1)
        SELECT name FROM needed FULL JOIN input_file USING (name)
        WHERE coalesce(jobs, 0) <> coalesce(uses, 0) AND (jobs > 0 OR name LIKE 'in\\_%')""",
    "the small input is in use, but missing or changed": f"""
        SELECT name FROM input_file WHERE uses > 0 AND name ^@ '{SHARED_PREFIX}'
        UNION SELECT file ->> 'name' FROM job, jsonb_array_elements(inputs) file
        WHERE id IN {_HOLDING_INPUTS} AND NOT file ? 'urls' AND file ->> 'name' ^@ '{OWN_PREFIX}'
        EXCEPT SELECT name FROM small_input
        WHERE right(name, 24) = substr(encode(sha256(content), 'hex'), 17, 24)""",
    "the small input belongs to nothing, so it will never be deleted": f"""
        SELECT name FROM small_input
        WHERE NOT EXISTS (SELECT FROM input_file f WHERE f.name = small_input.name) AND NOT EXISTS (
            SELECT FROM ({_HOLDING_INPUTS} UNION ALL SELECT unnest(job_ids) FROM input_expiry) owners
            WHERE left(name, 20) = '{OWN_PREFIX}' || lpad(to_hex(id), 16, '0')
        )""",
}
_MISSING_INPUT = "the input or program is in use, but not in storage"
_USED_INPUTS = f"SELECT name FROM input_file WHERE uses > 0 AND NOT name ^@ '{SHARED_PREFIX}'"
_DAMAGED_OUTPUT = "the job's answer is not delivered yet, but a file of it is missing or changed"
_UNDELIVERED = f"""
SELECT job.id, replica, outputs, jsonb_array_length(definition -> 'outputs')
FROM task JOIN job ON job.id = job_id {_SPEC}
LEFT JOIN ended_job e ON e.job_id = job.id LEFT JOIN batch_progress p ON p.batch_id = job.batch_id
WHERE outputs IS NOT NULL
  AND (replica = canonical OR verdict = {Verdict.VALID} AND (definition -> 'broadcast')::boolean)
  AND (e.job_id IS NULL OR kept AND position > fetched AND NOT $1
       OR job.id IN (SELECT job_id FROM chore WHERE kind = {WorkKind.ASSIMILATE}))
"""


class Violation(Struct):
    problem: str
    count: int = 0
    examples: list[int | float | str] = []
    """Ids, or names of files."""

    def add(self, example: int | str) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(example)


async def find_violations(connection: Connection, files: FileStore, settings: Settings) -> list[Violation]:
    """Reads one snapshot, so the project may be serving."""
    async with (
        deletions_paused(connection),
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        await connection.execute("SET LOCAL enable_nestloop = off")  # whatever the statistics say
        found = await broken_rules(connection, settings)
        found += await _check_files(connection, files, settings)
    found.append(strays := Violation(STRAY_FILE))
    async for name in find_strays(connection, files, time.time()):
        strays.add(name)
    return [violation for violation in found if violation.count]


async def broken_rules(connection: Connection, settings: Settings) -> list[Violation]:
    found = []
    for problem, query in _RULES.items():
        if problem == _ONE_PER_USER and not settings.dispatch.one_result_per_user_per_wu:
            continue
        counted = (
            f"SELECT count(*) OVER (), * FROM (SELECT DISTINCT * FROM ({query}) q) d ORDER BY 2 LIMIT $1"
        )
        if rows := await connection.fetch(counted, EXAMPLES):
            found.append(Violation(problem, rows[0][0], [row[1] for row in rows]))
    return found


async def _check_files(connection: Connection, files: FileStore, settings: Settings) -> list[Violation]:
    missing, damaged = Violation(_MISSING_INPUT), Violation(_DAMAGED_OUTPUT)
    async for rows in _pages(connection, _USED_INPUTS):
        names = [row[0] for row in rows]
        for name, stored in zip(names, await asyncio.to_thread(files.each, files.stat, names), strict=True):
            if not stored:
                missing.add(name)
    async for rows in _pages(connection, _UNDELIVERED, settings.lifecycle.purge_unfetched):
        outputs = [validated_outputs(row[0], row[1], decode_outputs(row[2]), row[3]) for row in rows]
        contents = await read_contents(connection, (output.key for of_task in outputs for output in of_task))
        intact = await asyncio.to_thread(files.each, partial(_are_intact, files, contents), outputs)
        for row, is_intact in zip(rows, intact, strict=True):
            if not is_intact:
                damaged.add(row[0])
    return [missing, damaged]


def _are_intact(files: FileStore, contents: dict[OutputKey, bytes], outputs: list[ValidatedOutput]) -> bool:
    return all(output.is_intact(files, contents) for output in outputs)


async def _pages(
    connection: Connection, query: str, *arguments: object
) -> AsyncIterator[list[asyncpg.Record]]:
    cursor = await connection.cursor(query, *arguments)
    while rows := await cursor.fetch(_PAGE):
        yield rows
