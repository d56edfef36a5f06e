"""The real scheduler, feeder and backend together, on one clock, with hosts that run their tasks at once."""

import hashlib
from contextlib import asynccontextmanager

from musterd.accounts.users import create_account
from musterd.boinc.request import ReportedFile
from musterd.jobs import submit
from musterd.model.jobs import OutputFile
from musterd.model.submission import JobOptions, VersionedApp, make_spec
from musterd.model.tasks import Ending
from tests.support.backend import Backend
from tests.support.catalog import add_app
from tests.support.scheduler import open_site, report


class Volunteers:
    def __init__(self, site, backend, connection, app):
        self.site, self.backend, self.connection, self.app = site, backend, connection, app
        self._users = 0

    async def submit(self, count=1, **options):
        """As `musterd submit` does. Returns the jobs' ids."""
        spec = make_spec(VersionedApp(self.app, ()), "operator", JobOptions(**options))
        batch = await submit.submit(self.connection, spec, submit.copies(count), now=self.site.now)
        return list(range(batch.first_job, batch.last_job + 1))

    async def join(self, like=None, vouched=False, **fields):
        """A host that has called once: of a new user, or of the user of the host `like`."""
        if like:
            key = like.request.authenticator
        else:
            self._users += 1
            email = f"{self._users}@example.org"
            key = (await create_account(self.connection, email, now=0, vouched=vouched)).authenticator
        host = await self.site.host(key, **fields)
        await host.call()
        return host

    async def wait(self, seconds=0.0):
        self.site.now += seconds
        await self.backend.settle(seconds)
        await self.site.feed()

    async def work(self, host, jobs=1, answer=b"right", exit_status=0):
        """Gets tasks and reports them. Returns how many it got."""
        names = [result.name for result in (await host.call(jobs)).results]
        reports = [
            report(name, exit_status) if exit_status else await self.upload(name, answer) for name in names
        ]
        await host.call(0, reports)
        await self.wait()
        return len(names)

    async def crash(self, host, jobs=1):
        return await self.work(host, jobs, exit_status=1)

    async def upload(self, name, answer=b"right"):
        task = await self.connection.fetchrow("SELECT * FROM running_task WHERE name = $1", name)
        await self.backend.upload(task, 0, answer)
        md5 = hashlib.md5(answer).hexdigest()
        file = ReportedFile(name=f"{name}_{task['job_id']}_0", nbytes=len(answer), md5_cksum=md5)
        return report(name, files=(file,))

    async def endings(self):
        rows = await self.connection.fetch("SELECT ending, count(*) FROM ended_job GROUP BY ending")
        return {Ending(ending): count for ending, count in rows}


@asynccontextmanager
async def open_volunteers(project, pool, connection):
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),))
    async with open_site(project) as site, Backend(project, pool) as backend:
        yield Volunteers(site, backend, connection, app)
        assert await backend.violations() == []
