"""Steps the backend's background tasks on the test's clock, with tasks sent and reported by hand."""

import asyncio
import hashlib
from contextlib import nullcontext
from random import Random
from types import SimpleNamespace

import msgspec

from musterd.accounts.host_registration import describe_host
from musterd.accounts.users import create_account
from musterd.admin.check import find_violations
from musterd.background import BackendContext
from musterd.boinc.host_state import Account, HostState, RunningTask, fingerprint
from musterd.boinc.reply import Reply, Task
from musterd.boinc.request import Report, ReportedFile, SchedulerRequest
from musterd.dispatch.decide import Decision
from musterd.dispatch.reports import EndedTask
from musterd.files.open import open_files
from musterd.files.store import OutputKey
from musterd.graphs.collect import CollectTask
from musterd.graphs.follow import GraphTask
from musterd.model.jobs import upload_name
from musterd.model.tasks import Ending, Outcome, Verdict, WorkKind
from musterd.project.folder import Project
from musterd.scheduler.writes import commit_decisions
from musterd.server.backend import BACKGROUND_TASKS
from musterd.settings.dispatch import DispatchSettings
from musterd.validation.work_item_task import WorkItemTask
from tests.support.scheduler import first_request
from tests.support.uploads import store_output

START = 1_800_000_000.0
_DISPATCH = DispatchSettings(one_result_per_user_per_wu=True, report_grace_period=0)

_HOST = """
SELECT user_id, team_id, revision, rpc_seqno, sent_today
FROM host JOIN host_state ON host_id = host.id JOIN account ON account.id = user_id WHERE host.id = $1
"""
_JOB = "SELECT name, broadcast FROM open_job JOIN job USING (id) WHERE id = $1"
_RUNNING = "SELECT * FROM running_task WHERE job_id = $1 AND replica = $2"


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
        graphs = " OR ".join(
            f"({self.background_tasks[each].next_due()}) <= $1" for each in (GraphTask, CollectTask)
        )
        return self.background_tasks[WorkItemTask].busy or await self.pool.fetchval(
            f"{due} OR {graphs}", self.now, WorkKind.DELETE_FILES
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

    async def _commit(self, host_id, **decided):
        """Writes, as the scheduler does, an RPC of this host with these fields of a Decision."""
        is_pool = hasattr(self.pool, "acquire")  # a test may put one connection in its place
        async with self.pool.acquire() if is_pool else nullcontext(self.pool) as connection:
            while True:  # another call of the same host may take the turn
                row = await connection.fetchrow(_HOST, host_id)
                request = SchedulerRequest(rpc_seqno=row["rpc_seqno"] - 1)
                host = HostState(
                    host_id,
                    Account(row["user_id"], team_id=row["team_id"]),
                    revision=row["revision"],
                    fingerprint=fingerprint(request),
                    targeted_jobs=tuple(task.job for task in decided.get("claims", ()) if task.job.broadcast),
                )
                sent_today = msgspec.msgpack.decode(row["sent_today"] or b"\x80")
                decision = Decision(request, host, Reply(), self.now, sent_today, **decided)
                if await commit_decisions(connection, [decision], _DISPATCH):
                    return

    async def send(self, job_id, host_id):
        """A task that is due in 1000 s, or None if the job has none for this host."""
        if not (row := await self.pool.fetchrow(_JOB, job_id)):
            return None
        job = SimpleNamespace(id=job_id, name=row["name"].encode(), broadcast=row["broadcast"])
        terms = {"deadline": self.now + 1000, "estimate": 3600, "peak_flops": 1e9, "bounds": b""}
        task = Task(job, None, 1, hr_class=0, pins_version=False, report_immediately=False, **terms)
        await self._commit(host_id, claims=[task])
        return await self.pool.fetchrow(_RUNNING, job_id, task.replica)

    async def upload(self, task, number, content):
        await store_output(self.pool, self.files, OutputKey(task["job_id"], task["replica"], number), content)

    async def report(self, task, *contents, outcome=Outcome.SUCCESS, elapsed=3600.0, upload=True):
        listed = []
        for number, content in enumerate(contents):
            name = upload_name(task["name"], task["job_id"], number)
            listed.append(ReportedFile(name, len(content), hashlib.md5(content).hexdigest()))
            if upload:
                await self.upload(task, number, content)
        running = RunningTask(*(task[name] for name in RunningTask.__struct_fields__[:6]))
        ended = EndedTask(running, outcome, Report(files=tuple(listed)), elapsed)
        await self._commit(task["host_id"], ended=[ended])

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
