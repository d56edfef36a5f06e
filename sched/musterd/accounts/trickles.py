"""Trickle messages: those that wait for a running task, and those that tasks sent."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import Any

from musterd.boinc.request import Trickle
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.task_names import job_names_of

MAX_TRICKLE_BYTES = 65_536
MAX_BYTES_OF_TASK = 2**20
MAX_BYTES_OF_HOST = 16 * 2**20
"""These two limit the received messages that have not been deleted."""
MIN_COUNTED_BYTES = 1024
"""A message counts as at least this size, for its row's overhead."""

# Clients read the message by line, and treat a line with one of these as protocol.
_RESERVED = re.compile(r"</trickle_down>|<result_name>|<time>|[\x00-\x08\x0b-\x1f]")

_HOST_OF_TASK = """
SELECT host_id, r.name, batch_owner AS owner FROM job JOIN running_task r ON job_id = job.id
WHERE job.name = ANY (ARRAY(SELECT full_job_name(unnest($1::text[]))))
    AND $2 IN (r.name, job.name || '_' || replica) ORDER BY r.name
"""
# The client names the message's file by its time in whole seconds, so two for one task must not share one.
_SEND = """
INSERT INTO trickle_down (host_id, task, body, created_at)
SELECT $1, $2, $3, greatest($4, max(created_at) + 1) FROM trickle_down WHERE host_id = $1 AND task = $2
"""
_SIZE = f"greatest(octet_length(body), {MIN_COUNTED_BYTES})"
_STORED = f"SELECT task, sum({_SIZE}) FROM trickle_up WHERE host_id = $1 GROUP BY task"
_IS_NEW = """
SELECT array_agg(NOT EXISTS (
    SELECT FROM trickle_up t WHERE host_id = $1 AND t.written_at = u.written_at
        AND md5(t.task || t.variety || t.body) = md5(u.task || u.variety || u.body) OFFSET 0
) ORDER BY n)
FROM unnest($2::float8[], $3::text[], $4::text[], $5::text[])
    WITH ORDINALITY u (written_at, task, variety, body, n)
"""
_RECEIVE = """
INSERT INTO trickle_up (host_id, received_at, written_at, task, variety, body)
SELECT $1, $2, * FROM unnest($3::float8[], $4::text[], $5::text[], $6::text[]) ON CONFLICT DO NOTHING
"""
_RECEIVED = """
SELECT id, host_id AS host, task, variety, written_at AS written, body AS text FROM trickle_up
WHERE id > $1 AND ($2::text IS NULL OR variety = $2) ORDER BY id LIMIT $3
"""


async def send_trickle(connection: Connection, task: str, text: str, now: float) -> int:
    """Leaves a message for the next request of the host that runs the task, and returns that host's id.

    The task's name may lack its tag.
    """
    body = "".join(f"{line}\n" for line in text.splitlines())
    if len(body.encode(errors="replace")) > MAX_TRICKLE_BYTES:
        raise MusterdError(f"a trickle message may hold at most {MAX_TRICKLE_BYTES} bytes; shorten it")
    if reserved := _RESERVED.search(body):
        raise MusterdError(f"clients cannot take {reserved[0]!r} in a trickle message; leave it out")
    found = await connection.fetch(_HOST_OF_TASK, job_names_of(task), task)
    found = [row for row in found if row["name"] == task] or found
    if not found:
        raise MusterdError(f"no host is running a task {task!r}; `musterd jobs JOB` shows a job's tasks")
    if len(found) > 1:
        candidates = ", ".join(f"{row['name']} of {row['owner']}" for row in found)
        raise MusterdError(f"{task!r} could mean {candidates}; give one of these names")
    host_id: int = found[0]["host_id"]
    await connection.execute(_SEND, host_id, found[0]["name"], body, now)
    return host_id


async def store_trickles(
    connection: Connection, host_id: int, trickles: Iterable[Trickle], now: float
) -> None:
    """Leaves out repeats, and whatever is past the limits."""
    rows = list({(t.time, t.result_name, t.variety, t.text): None for t in trickles})
    if not (rows := rows[: MAX_BYTES_OF_HOST // MIN_COUNTED_BYTES]):
        return
    are_new = await connection.fetchval(_IS_NEW, host_id, *zip(*rows, strict=True))
    used = Counter({row[0]: row[1] for row in await connection.fetch(_STORED, host_id)})
    room, kept = MAX_BYTES_OF_HOST - used.total(), []
    for row in compress(rows, are_new):
        task, size = row[1], max(len(row[3].encode()), MIN_COUNTED_BYTES)
        if size <= min(room, MAX_BYTES_OF_TASK - used[task]):
            used[task] += size
            room -= size
            kept.append(row)
    if kept:
        await connection.execute(_RECEIVE, host_id, now, *zip(*kept, strict=True))


async def received_trickles(
    connection: Connection, *, variety: str | None, after: int, limit: int
) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(_RECEIVED, after, variety, limit)]


async def delete_trickles(connection: Connection, ids: list[int]) -> int:
    rows = await connection.fetch("DELETE FROM trickle_up WHERE id = ANY ($1::bigint[]) RETURNING id", ids)
    return len(rows)
