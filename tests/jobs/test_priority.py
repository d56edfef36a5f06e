from functools import partial

import pytest

from musterd.errors import MusterdError
from musterd.feeder import refill
from musterd.feeder.queue_reads import SubqueueReader
from musterd.jobs import priority
from musterd.jobs.owners import change_limits
from musterd.jobs.priority import PriorityTask, continue_change, record_change, set_priority
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import untagged


async def batch_of(connection, job_ids):
    return await connection.fetchval("SELECT batch_id FROM job WHERE id = $1", job_ids[0])


async def priorities(connection):
    return [row[0] for row in await connection.fetch("SELECT -place FROM open_job ORDER BY id")]


async def next_jobs(site, count=2):
    await site.feed()
    reply = await (await site.host()).call(count)
    return [untagged(result.name).removesuffix("_0") for result in reply.results]


async def test_cached_jobs_follow_a_new_priority(start, db, policy):
    app = await add_app(db)
    first, second = [await add_jobs(db, app, 5, name=name) for name in "ab"]
    site = await start(policy)
    await site.feed()
    assert await set_priority(db, 3, batch_ids=[await batch_of(db, second)]) == 5
    assert await next_jobs(site) == ["b_0", "b_1"]
    assert await set_priority(db, 4, job_ids=first[3:]) == 2
    assert await next_jobs(site, 3) == ["a_3", "a_4", "b_2"]


async def test_urgent_jobs_pass_cached_ones_without_a_read_of_those(start, db, monkeypatch):
    app = await add_app(db)
    await add_jobs(db, app, 5, name="usual")
    site = await start()
    await site.feed()
    monkeypatch.setattr(refill, "REWIND_SECONDS", 1e9)
    monkeypatch.setattr(refill._RateLimiter, "is_due", lambda self, seconds, share: seconds < 1e9)
    monkeypatch.setattr(site.feeder, "run_pass", partial(site.feeder.run_pass, thorough=False))
    ends, gaps = [], SubqueueReader.gaps

    def noted(self, connection, positions, *rest):
        ends.extend(place for place, _ in positions.values())
        return gaps(self, connection, positions, *rest)

    monkeypatch.setattr(SubqueueReader, "gaps", noted)
    await add_jobs(db, app, name="soon", priority=1)
    await add_jobs(db, app, name="now", priority=2)
    assert await next_jobs(site, 3) == ["now_0", "soon_0", "usual_0"]
    assert set(ends) == {-1}


async def test_a_batch_gives_way_before_its_rows_are_rewritten(start, db, monkeypatch):
    monkeypatch.setattr(priority, "_CHUNK", 100)
    app = await add_app(db)
    large = await batch_of(db, await add_jobs(db, app, 1000, name="large"))
    await add_jobs(db, app, 2, name="small")
    site = await start("shmem_work_items=64")
    await site.feed()
    await record_change(db, -1, [large])
    await continue_change(db)
    await site.feed()
    assert await next_jobs(site, 3) == ["small_0", "small_1", "large_0"]


async def test_the_backend_finishes_a_change_and_spares_jobs_in_between(backend, connection, monkeypatch):
    monkeypatch.setattr(priority, "_CHUNK", 2)
    app = await add_app(connection)
    ids, [other] = await add_jobs(connection, app, 5), await add_jobs(connection, app)
    batch_id = await batch_of(connection, ids)
    await connection.execute("UPDATE batch SET last_job = $2 WHERE id = $1", batch_id, other + 1)
    await record_change(connection, 7, [batch_id])
    while not await backend.background_tasks[PriorityTask].step():
        pass
    assert await priorities(connection) == [7, 7, 7, 7, 7, 0]


async def test_an_owner_keeps_to_their_own_jobs_and_limit(db):
    app = await add_app(db)
    jobs = [await add_jobs(db, app, owner=owner) for owner in ("ann", "bob")]
    with pytest.raises(MusterdError, match="at most 0; the operator"):
        await set_priority(db, 1, job_ids=jobs[0], owner="ann")
    await change_limits(db, "ann", {"max_priority": 2})
    assert await set_priority(db, 1, job_ids=jobs[0] + jobs[1], owner="ann") == 1
    assert await set_priority(db, 2, batch_ids=[await batch_of(db, each) for each in jobs], owner="ann") == 1
    assert await priorities(db) == [2, 0]


async def test_the_command(musterd, connection):
    await add_jobs(connection, await add_app(connection), 3, name="b")
    assert await musterd.json("priority", "-5", "b_0", "--batch", "b") == {"changed": 3}
    assert (await musterd("priority", "2", "b_1")).out == "Gave 1 job priority 2.\n"
    assert "must be between" in await musterd.refused("priority", 10**10, "b_1")
    assert "--batch" in await musterd.refused("priority", 1)
    assert await priorities(connection) == [-5, 2, -5]
