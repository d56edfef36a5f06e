"""Backends that run freely beside each other, while their connections are cut."""

import asyncio
import time
from random import Random

import pytest

from musterd import background
from musterd.admin.check import find_violations
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Outcome
from musterd.results.delivery import read_results
from musterd.server import backend as backend_process
from musterd.server.context import ProcessContext
from tests.support.catalog import add_app, add_jobs

JOBS = 120
CUT = """
SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
"""


async def test_every_job_ends_once_and_a_follower_misses_none(project, connection, backend, monkeypatch):
    monkeypatch.setattr(background, "PAUSE_AFTER_ERROR", 0.05)
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),))
    jobs = await add_jobs(connection, app, JOBS, quorum=2, credit=1.0, max_errors=9, max_successes=9)
    hosts = await backend.add_hosts(10)
    backend.pool = connection  # the one connection that is never cut
    began, random, followed, cuts = time.monotonic(), Random(1), [], 0

    def clock():
        return backend.now + 20 * (time.monotonic() - began)  # so that leases soon run out

    running = [
        asyncio.create_task(backend_process.run(ProcessContext(project, clock, "", None))) for _ in "abc"
    ]
    try:
        while len(followed) < JOBS:
            assert time.monotonic() < began + 120
            for row in await connection.fetch("SELECT id FROM open_job WHERE unsent > 0 LIMIT 30"):
                if task := await backend.send(row["id"], random.choice(hosts)):
                    await backend.report(task, b"42", outcome=Outcome.ERROR if random.random() < 0.1 else 1)
            if followed and cuts < 5:
                cuts += bool(await connection.fetchval(CUT))
            after = followed[-1].position if followed else 0
            followed += [answer.job for answer in await read_results(connection, 1, after, 1000)]
            await asyncio.sleep(0.05)
    finally:
        for task in running:
            task.cancel()
    for task in running:
        with pytest.raises(asyncio.CancelledError):
            await task

    assert cuts
    assert sorted((job.id, job.state) for job in followed) == [(job, "done") for job in jobs]
    assert await connection.fetchval("SELECT sum(total_credit) FROM account") == 2 * JOBS
    assert await find_violations(connection, backend.files, project.settings) == []
