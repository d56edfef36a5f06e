"""Work for a `Crowd`, and the check of the crowd's history against the database.

campaign = await Campaign.start(project, connection)
async with Crowd(urls, campaign.keys) as crowd:
    await campaign.top_up(connection)  # now and then, between faults
    await campaign.finish(connection)
assert await audit(project, connection, crowd.history) == {}
"""

import asyncio
import hashlib
import io
import time
from collections import Counter, defaultdict

from musterd.accounts.users import create_account
from musterd.admin.check import find_violations
from musterd.files.open import open_files
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Ending, Outcome, Verdict
from tests.support.catalog import add_app, add_jobs
from tests.support.uploads import stored_uploads

SETTINGS = {"daily_result_quota": 0, "retry_elsewhere_seconds": 0}
"""For the servers."""
DEADLINE = 3600.0
CREDIT = 1.0

_UNFINISHED = """
SELECT (SELECT count(*) FROM open_job) + (SELECT count(*) FROM ended_task)
     + (SELECT count(*) FROM running_task) + (SELECT count(*) FROM chore WHERE kind = 1)
"""
_TASKS = """
SELECT task.name, job_id, replica, authenticator, outcome, verdict, credit, stderr,
    canonical
FROM task JOIN job ON job.id = job_id JOIN account ON account.id = user_id LEFT JOIN ended_job USING (job_id)
"""


class Campaign:
    """Users, and an app whose jobs have an input and an output. One job in four needs a quorum of two."""

    def __init__(self, app, input_file, keys, waiting):
        self._app, self.inputs, self.keys, self._waiting = app, (input_file,), keys, waiting

    @classmethod
    async def start(cls, project, connection, users=12, files=None, waiting=400):
        files = files or open_files(project)
        app = await add_app(connection, "audited", outputs=(OutputFile(open_name="out"),))
        accounts = [await create_account(connection, f"u{n}@example.org", now=0.0) for n in range(users)]
        input_file = await asyncio.to_thread(files.add_input, io.BytesIO(b"input\n" * 300), "in")
        campaign = cls(app, input_file, [account.authenticator for account in accounts], waiting)
        await campaign.top_up(connection)
        # A host whose task is overdue may want it after the last job has ended.
        await connection.execute("UPDATE input_file SET keep_until = 'infinity'")
        return campaign

    async def top_up(self, connection, waiting=None):
        """Adds jobs if fewer than half of `waiting` are."""
        waiting = waiting or self._waiting
        if await connection.fetchval("SELECT count(*) FROM open_job WHERE unsent > 0") < waiting / 2:
            spec = {"inputs": self.inputs, "fpops": 1e9, "deadline": DEADLINE, "credit": CREDIT}
            spec |= {"max_errors": 100, "max_tasks": 200, "max_successes": 100, "now": time.time()}
            await add_jobs(connection, self._app, waiting // 8, name="pair", quorum=2, **spec)
            await add_jobs(connection, self._app, waiting * 3 // 8, name="single", **spec)

    async def finish(self, connection, seconds=90):
        """Waits until no work is left, or none has ended for `seconds`. The audit then tells which."""
        least, since = float("inf"), time.monotonic()
        while (left := await connection.fetchval(_UNFINISHED)) and time.monotonic() < since + seconds:
            if left < least:
                least, since = left, time.monotonic()
            await asyncio.sleep(0.2)


async def audit(project, connection, history, files=None):
    """Each promise that was broken, with the tasks or jobs that show it."""
    files = files or open_files(project)
    problems = defaultdict(list)
    tasks = {row["name"]: row for row in await connection.fetch(_TASKS)}
    for problem, name in (
        *history.surprises,
        *_check_tasks(history, tasks),
        *[found async for found in _check_uploads(connection, history, tasks, files)],
        *await _check_totals(connection, tasks),
    ):
        problems[problem].append(name)
    for violation in await find_violations(connection, files, project.settings):
        problems[violation.problem] += violation.examples
    return dict(problems)


def _check_tasks(history, tasks):
    for name, hosts in history.receivers.items():
        if len(hosts) > 1:
            yield "a task went to two hosts", name
        if name not in tasks:
            yield "a task that was sent has no end on record", name
    for name, (key, report) in history.acked.items():
        task = tasks.get(name)
        outcome = Outcome.ERROR if report.exit_status else Outcome.SUCCESS
        if not task or (task["authenticator"], task["outcome"], task["stderr"].strip()) != (
            key,
            outcome,
            report.stderr,
        ):
            yield "an acknowledged result is not stored", name
        elif outcome == Outcome.SUCCESS and (task["verdict"], task["credit"]) != (Verdict.VALID, CREDIT):
            yield "an acknowledged success is not credited", name


async def _check_uploads(connection, history, tasks, files):
    for name, (upload_name, md5) in history.uploads.items():
        job_id, replica = int(upload_name.split("_")[-2]), int(name.rpartition("_")[2])
        contents = await stored_uploads(connection, files, job_id, replica)
        digests = [hashlib.md5(content).hexdigest() for content in contents]
        if digests and md5 not in digests:
            yield "a completed upload is not whole", name
        # It is rightly gone once another task has given the job's answer.
        elif not digests and (name not in tasks or tasks[name]["canonical"] in (None, replica)):
            yield "a completed upload is gone", name


async def _check_totals(connection, tasks):
    not_done = f"SELECT id FROM job EXCEPT SELECT job_id FROM ended_job WHERE ending = {Ending.DONE}"
    found = [("a job is not done", row[0]) for row in await connection.fetch(not_done)]
    valid = Counter(task["authenticator"] for task in tasks.values() if task["verdict"] == Verdict.VALID)
    for user_id, key, credit in await connection.fetch("SELECT id, authenticator, total_credit FROM account"):
        if credit != valid[key] * CREDIT:
            found.append(("a user's credit is not one grant for each valid task", user_id))
    return found
