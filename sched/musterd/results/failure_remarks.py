"""Says why tasks have failed, from what their launchers and clients wrote to stderr."""

import re
from collections.abc import Sequence

from musterd.db.connections import Connection
from musterd.db.transactions import execute_each
from musterd.lifecycle.model import Task
from musterd.model.launcher import read_failure
from musterd.printable import printable
from musterd.results.repository import StoredJob

_STDERR = """
SELECT job_id, replica, left(stderr, 4096), right(stderr, 4096) FROM task
WHERE job_id = ANY ($1) AND remark IS NULL AND stderr <> ''
"""
_REMARK = """
UPDATE task SET remark = $3, stderr = left(stderr, length(stderr) - $4) WHERE job_id = $1 AND replica = $2
"""
# A client names an output as it is uploaded, which ends with its number.
_FILE_ERROR = re.compile(r"<file_name>[^<]*_([0-9]{1,4})</file_name>\s*<error_code>(-161|-131)\b")
_FILE_FAULTS = {"-161": "is missing", "-131": "is larger than its limit"}


async def explain_failures(connection: Connection, failed: Sequence[tuple[StoredJob, Task]]) -> None:
    """Gives a remark to each of these tasks, which are in `task`, if its stderr holds a reason.

    The launcher's line is then cut off, so that stderr ends with the program's own last words.
    """
    tasks = {(job.id, task.replica): (job, task) for job, task in failed}
    remarks = []
    for job_id, replica, start, end in await connection.fetch(_STDERR, [job.id for job, _ in failed]):
        if (job_id, replica) in tasks:
            job, task = tasks[job_id, replica]
            if reason := _reason(job, start, end):
                task.remark = printable(reason)
                kept = end.rstrip().rpartition("\n")[0] if read_failure(end) else end
                remarks.append((job_id, replica, task.remark, len(end) - len(kept)))
    await execute_each(connection, _REMARK, remarks)


def _reason(job: StoredJob, start: str, end: str) -> str | None:
    if failure := read_failure(end):
        return failure.reason
    match = _FILE_ERROR.search(start) or _FILE_ERROR.search(end)
    if match and "upload failure" in match.string and int(match[1]) < len(job.spec.outputs):
        return f"its output {job.spec.outputs[int(match[1])].open_name} {_FILE_FAULTS[match[2]]}"
    return None
