"""An idle server leaves the database alone, and still hears of work without having to look for it."""

import asyncio
import math
import time
from contextlib import asynccontextmanager

import asyncpg
import pytest

from musterd.feeder import refill
from musterd.jobs.queues import add_queue
from musterd.model.tasks import Ending, Outcome
from musterd.queues.model import Queue
from musterd.scheduler.meter import BATCHES
from musterd.server import backend as backend_process
from musterd.server import feeder, waker
from musterd.server.context import ProcessContext
from musterd_ext.slots import SlotArray
from tests.support.catalog import add_app, add_jobs


@pytest.fixture
def context(project, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(feeder, "IDLE_AFTER_SECONDS", 0.3)
    SlotArray.create(path := str(tmp_path / "slots"), 100)
    return ProcessContext(project, lambda: backend.now, path, None)


@asynccontextmanager
async def running(context, monkeypatch):
    """Runs a feeder and a backend, and gives the list of their statements."""
    statements, connect = [], asyncpg.connect

    async def logged(*arguments, **options):
        connection = await connect(*arguments, **options)
        connection.add_query_logger(lambda record: statements.append(record.query))
        return connection

    monkeypatch.setattr(asyncpg, "connect", logged)
    tasks = [asyncio.create_task(process.run(context)) for process in (feeder, backend_process)]
    try:
        yield statements
        assert not any(task.done() for task in tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.01)


async def until_quiet(statements):
    """Until two heartbeats in a row have no other statement between them."""
    start = len(statements)

    async def is_quiet():
        return len(statements) > start + 1 and all("INTO feeder" in each for each in statements[-2:])

    await until(is_quiet)


async def test_an_idle_server_runs_a_handful_of_statements(connection, backend, context, monkeypatch):
    await add_queue(connection, Queue(name="nodes", cluster=True))
    jobs = await add_jobs(connection, await add_app(connection), 5)
    await backend.send(jobs[0], *await backend.add_hosts(1))
    async with running(context, monkeypatch) as statements:
        await until_quiet(statements)
        statements.clear()
        began = time.monotonic()
        await asyncio.sleep(3)
        assert 0 < len(statements) / (time.monotonic() - began) <= 7, statements


async def test_jobs_reports_and_deadlines_wake_it(connection, backend, context, monkeypatch):
    monkeypatch.setattr(refill, "IDLE_SCAN_SECONDS", 1e9)
    monkeypatch.setattr(waker, "QUIET_SECONDS", math.inf)
    app, [host] = await add_app(connection), await backend.add_hosts(1)
    slots = SlotArray.open(context.slots_path)
    context.counters.take_row()
    async with running(context, monkeypatch) as statements:
        await until_quiet(statements)
        scanned_at = slots.queues_scanned_at
        reported, late = await add_jobs(connection, app, 2, quorum=1)

        async def has_scanned():
            return slots.queues_scanned_at > scanned_at

        await until(has_scanned)

        await until_quiet(statements)
        await backend.send(late, host)
        await backend.report(await backend.send(reported, host))
        context.counters.add(BATCHES, 1)  # as a worker does
        await until(lambda: backend.ending(reported))
        assert await backend.ending(reported) is Ending.DONE

        await until_quiet(statements)
        backend.now += 1001
        await until(lambda: backend.tasks(late))
        assert [task["outcome"] for task in await backend.tasks(late)] == [Outcome.NO_REPLY]
