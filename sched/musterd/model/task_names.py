"""The names under which hosts know jobs and tasks.

A job's name is not enough: another owner may use it, and it can be reused after a purge or a restore. So
hosts get it with a random tag. A stored counter would not do, since a restore rolls that back too.
"""

import re
import secrets
from collections.abc import Iterator

# A client needs "projects/<master URL>/<job>-<tag>_<replica>_<job id>_<output>" to fit in 255 bytes.
MAX_NAME_ON_HOSTS = 128

_TAG = re.compile(r"-[0-9a-f]{12}$")


def new_tags() -> Iterator[str]:
    """None can be guessed from another, since an upload's name is all that a size query shows."""
    while True:
        for digits in secrets.token_bytes(6 * 64).hex(" ", 6).split():
            yield f"-{digits}"


def shortened(job_name: str, job_id: int) -> str:
    """For a name that is too long for hosts. The SQL function `full_job_name` undoes it."""
    return f"{job_name[:100]}~~{job_id}"


def without_tag(workunit: str) -> str:
    return _TAG.sub("", workunit)


def job_names_of(task: str) -> list[str]:
    """The names that a task's job may have. A task from BOINC or from version 0.1.0 has no tag."""
    workunit = task.rpartition("_")[0]
    return list({workunit: None, without_tag(workunit): None})
