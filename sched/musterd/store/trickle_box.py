"""The operator's side of trickle messages: those that wait for a running task, and those that tasks sent."""

import re
from typing import Any

from musterd.errors import MusterdError
from musterd.protocol.task_names import job_names_of
from musterd.store.database import Connection

MAX_TRICKLE_BYTES = 65_536

# Clients read the message by line, and take a line with one of these for their own.
_RESERVED = re.compile(r"</trickle_down>|<result_name>|<time>|[\x00-\x08\x0b-\x1f]")

_HOST_OF_TASK = """
SELECT host_id, r.name, batch_owner AS owner FROM job JOIN running_task r ON job_id = job.id
WHERE job.name = ANY ($1) AND $2 IN (r.name, job.name || '_' || replica) ORDER BY r.name
"""
# The client names the message's file by its time in whole seconds, so two for one task must not share one.
_SEND = """
INSERT INTO trickle_down (host_id, task, body, created_at)
SELECT $1, $2, $3, greatest($4, max(created_at) + 1) FROM trickle_down WHERE host_id = $1 AND task = $2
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


async def received_trickles(
    connection: Connection, *, variety: str | None, after: int, limit: int
) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(_RECEIVED, after, variety, limit)]


async def delete_trickles(connection: Connection, ids: list[int]) -> int:
    rows = await connection.fetch("DELETE FROM trickle_up WHERE id = ANY ($1::bigint[]) RETURNING id", ids)
    return len(rows)
