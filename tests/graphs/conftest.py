import hashlib

import pytest

from musterd.files.store import SMALL_BYTES
from musterd.model.jobs import OutputFile, decode_inputs
from musterd.model.tasks import Outcome, Stage
from musterd.results.retry import retry_jobs
from tests.support.catalog import add_app, small_contents

LARGE = b"x" * (SMALL_BYTES + 1)


class Campaign:
    """Runs jobs by name, on a backend with one host. The app `a` writes the file `a.out`, and so on."""

    def __init__(self, backend, connection, host, apps):
        self.backend, self.connection, self.host, self.apps = backend, connection, host, apps

    async def id(self, name):
        return await self.connection.fetchval("SELECT id FROM job WHERE name = $1", name)

    async def finish(self, name, *contents):
        await self.backend.run(await self.id(name), self.host, *contents or [name.encode()])

    async def fail(self, name):
        await self.backend.run(await self.id(name), self.host, outcome=Outcome.ERROR)

    async def retry(self, *names):
        ids = [await self.id(name) for name in names]
        count = await retry_jobs(self.connection, self.backend.files, ids, [], self.backend.now)
        await self.backend.settle()
        return count

    async def sendable(self):
        await self.backend.settle()
        query = f"SELECT name FROM open_job JOIN job USING (id) WHERE stage <> {Stage.BLOCKED} AND unsent > 0"
        return sorted(row[0] for row in await self.connection.fetch(query))

    async def failures(self):
        await self.backend.settle()
        query = "SELECT name, reason FROM ended_job JOIN job ON id = job_id WHERE ending > 2"
        return dict(await self.connection.fetch(query))

    async def inputs(self, name):
        """What a host would download for it, beyond its spec's."""
        files = decode_inputs(
            await self.connection.fetchval("SELECT inputs FROM job WHERE name = $1", name) or "[]"
        )
        found = {}
        for file, small in zip(files, await small_contents(self.connection, files), strict=True):
            content = self.backend.files.path(file.name).read_bytes() if small is None else small
            assert (file.nbytes, file.md5) == (len(content), hashlib.md5(content).hexdigest())
            found[file.open_name] = content
        return found


@pytest.fixture
async def campaign(backend, connection):
    apps = {}
    for name in "abc":
        outputs = (OutputFile(open_name=f"{name}.out", optional=True),)
        apps[name] = await add_app(connection, name, outputs=outputs)
    [host] = await backend.add_hosts(1)
    await connection.execute("UPDATE account SET vouched = true")
    yield Campaign(backend, connection, host, apps)
    await backend.settle()
    assert await backend.violations() == []


@pytest.fixture
def submit(musterd, campaign):
    """`submit("b", "--each", "a")` makes the batch b of the app b."""
    return lambda app, *flags: musterd("submit", app, "--name", app, "--max-errors", 0, *flags)
