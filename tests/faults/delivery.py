"""Follows jobs from their submission to `musterd fetch`, which must give what the hosts uploaded."""

import asyncio
import hashlib
import io
import secrets

from musterd.files.open import open_files
from musterd.model.small_inputs import small_input
from tests.support.audit import Campaign
from tests.support.commands import MUSTERD
from tests.support.fleet import output_of

_ANSWERS = """
SELECT job.name, task.name FROM task JOIN ended_job USING (job_id) JOIN job ON job.id = job_id
WHERE replica = canonical
"""
_WAITING = "SELECT count(*) FROM open_job WHERE unsent > 0"


class Submissions:
    """A `Campaign` that stores two new inputs for each top-up, and remembers the jobs that were accepted."""

    def __init__(self, campaign, files, waiting):
        self._campaign, self._files, self._waiting, self._last_id = campaign, files, waiting, 0
        self.keys, self.finish, self.names = campaign.keys, campaign.finish, set()

    @classmethod
    async def start(cls, project, connection, waiting):
        return cls(await Campaign.start(project, connection, waiting=waiting), open_files(project), waiting)

    async def top_up(self, connection):
        if await connection.fetchval(_WAITING) < self._waiting / 2:
            content = io.BytesIO(secrets.token_bytes(1800))
            file = await asyncio.to_thread(self._files.add_input, content, "in")
            self._campaign.inputs = inputs = file, small_input(secrets.token_bytes(1000), "row")
            await self._campaign.top_up(connection)
            # A host whose task is overdue may want them after the last job has ended.
            keep = "UPDATE input_file SET keep_until = 'infinity' WHERE name = ANY ($1)"
            await connection.execute(keep, [one.name for one in inputs])
        for job in await connection.fetch(
            "SELECT id, name FROM job WHERE id > $1 ORDER BY id", self._last_id
        ):
            self._last_id = job["id"]
            self.names.add(job["name"])


async def check_delivery(project, connection, history, submitted, destination):
    """The problems, as `audit` gives them, and how many bytes were compared. `submitted` has jobs' names."""
    fetch = await asyncio.create_subprocess_exec(
        *(*MUSTERD, "-C", project.folder, "fetch", destination),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    complaint = (await fetch.communicate())[1].decode()
    answers = dict(await connection.fetch(_ANSWERS))
    delivered = {path.parent.name: path for path in destination.glob("*/*")}
    wrong, nbytes = [], 0
    for job, path in delivered.items():
        content = path.read_bytes()
        nbytes += len(content)
        _, uploaded = history.uploads.get(answers.get(job), (None, None))
        if content != output_of(job) or hashlib.md5(content).hexdigest() != uploaded:
            wrong.append(job)
    problems = {
        "fetch failed": [complaint] if fetch.returncode else [],
        "a submitted job's output was not delivered": sorted(submitted - delivered.keys()),
        "delivered bytes are not those that the answer's host uploaded": wrong,
    }
    return {problem: examples for problem, examples in problems.items() if examples}, nbytes
