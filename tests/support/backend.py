"""Steps the backend's duties on a clock that the test sets, with tasks sent and reported by hand."""

import asyncio
import hashlib
from random import Random

import msgspec

from musterd.accounts.host_registration import describe_host
from musterd.accounts.users import create_account
from musterd.admin.check import find_violations
from musterd.background import BackendContext
from musterd.files.open import open_files
from musterd.files.store import OutputKey
from musterd.model.jobs import upload_name
from musterd.model.tasks import Ending, Outcome, Verdict, WorkKind
from musterd.project.folder import Project
from musterd.server.backend import BACKGROUND_TASKS
from musterd.validation.work_item_task import WorkItemTask
from tests.support.scheduler import first_request

START = 1_800_000_000.0

_SEND = """
WITH claimed AS (
    UPDATE open_job SET unsent = unsent - (NOT broadcast)::integer, sent = sent + 1,
        stage = greatest(stage, 1), barred = barred || host.user_id
    FROM host WHERE open_job.id = $1 AND host.id = $2 AND unsent > 0
        AND NOT barred && ARRAY[host.user_id, -host.id]
    RETURNING user_id, line_id, sent - 1 AS replica, broadcast
), noted AS (
    INSERT INTO broadcast_sent SELECT $1, $2 FROM claimed WHERE broadcast
)
INSERT INTO running_task (job_id, host_id, user_id, line_id, version_id, sent_at, deadline, peak_flops,
                          estimate, replica, name)
SELECT $1, $2, user_id, line_id, 1, $3, $3::float8 + 1000, 1e9, 3600, replica, name || '_' || replica
FROM claimed, job WHERE job.id = $1 RETURNING job_id, replica, name
"""
_CARRIED = "job_id, host_id, user_id, line_id, version_id, sent_at, deadline, peak_flops, estimate, replica"
_REPORT = f"""
WITH reported AS (DELETE FROM running_task WHERE job_id = $1 AND replica = $2 RETURNING {_CARRIED})
INSERT INTO ended_task ({_CARRIED}, ended_at, outcome, elapsed, outputs)
SELECT *, $3, $4, $5, $6 FROM reported
"""


class Backend:
    """`async with Backend(project, pool) as backend`."""

    def __init__(self, project, pool, seed=0):
        self.pool = pool
        self.now = START
        self.files = open_files(project)
        self.project = project
        self._random = Random(seed)
        self._start()

    def _start(self):
        backend = BackendContext(self.project, self.pool, self.files, lambda: self.now, self._random)
        self.background_tasks = {
            background_task: background_task(backend) for background_task in BACKGROUND_TASKS
        }

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for background_task in self.background_tasks.values():
            await background_task.close()

    async def restart(self, **settings):
        await self.__aexit__()
        self.project = Project.open(
            self.project.folder, [f"{k}={str(v).lower()}" for k, v in settings.items()]
        )
        self._start()

    async def step(self, *background_tasks):
        for background_task in background_tasks or BACKGROUND_TASKS:
            await self.background_tasks[background_task].step()

    async def settle(self, seconds=0.0):
        """Moves the clock on, then works until nothing is due."""
        self.now += seconds
        await self.step()
        while await self._has_work():
            await asyncio.sleep(0.002)
            await self.step()

    async def _has_work(self):
        due = (
            "SELECT EXISTS (SELECT FROM ended_task UNION SELECT FROM chore WHERE due_at <= $1 AND kind < $2)"
        )
        return self.background_tasks[WorkItemTask].busy or await self.pool.fetchval(
            due, self.now, WorkKind.DELETE_FILES
        )

    async def add_hosts(self, count, team=""):
        """Each of another user."""
        ids = []
        async with self.pool.acquire() as connection:
            for _ in range(count):
                email = f"{await connection.fetchval('SELECT count(*) FROM account')}@example.org"
                account = await create_account(connection, email, now=self.now, team=team)
                add = "INSERT INTO host (user_id, created_at) VALUES ($1, $2) RETURNING id"
                ids.append(await connection.fetchval(add, account.id, self.now))
                await connection.execute(
                    "INSERT INTO host_state (host_id, rpc_at) VALUES ($1, $2)", ids[-1], self.now
                )
                await describe_host(connection, ids[-1], account.id, first_request(account.authenticator))
        return ids

    async def send(self, job_id, host_id):
        """A task that is due in 1000 s, or None if the job has none for this host."""
        return await self.pool.fetchrow(_SEND, job_id, host_id, self.now)

    def upload(self, task, number, content):
        path = self.files.path(OutputKey(task["job_id"], task["replica"], number))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    async def report(self, task, *contents, outcome=Outcome.SUCCESS, elapsed=3600.0, upload=True):
        listed = []
        for number, content in enumerate(contents):
            name = upload_name(task["name"], task["job_id"], number)
            listed.append((name, len(content), hashlib.md5(content).hexdigest()))
            if upload:
                self.upload(task, number, content)
        outputs = msgspec.msgpack.encode(listed) if listed else None
        await self.pool.execute(_REPORT, task["job_id"], task["replica"], self.now, outcome, elapsed, outputs)

    async def run(self, job_id, host_id, *contents, **report):
        """Sends a task, reports it and settles."""
        task = await self.send(job_id, host_id)
        assert task, f"job {job_id} has no task for host {host_id}"
        await self.report(task, *contents, **report)
        await self.settle()

    async def violations(self):
        async with self.pool.acquire() as connection:
            return await find_violations(connection, self.files, self.project.settings)

    async def ending(self, job_id):
        ending = await self.pool.fetchval("SELECT ending FROM ended_job WHERE job_id = $1", job_id)
        return ending and Ending(ending)

    async def open_job(self, job_id):
        return await self.pool.fetchrow("SELECT * FROM open_job WHERE id = $1", job_id)

    async def tasks(self, job_id):
        return await self.pool.fetch("SELECT * FROM task WHERE job_id = $1 ORDER BY replica", job_id)

    async def verdicts(self, job_id):
        return [Verdict(task["verdict"]) for task in await self.tasks(job_id)]

    async def record(self, host_id):
        return await self.pool.fetchrow("SELECT * FROM host_version WHERE host_id = $1", host_id)
