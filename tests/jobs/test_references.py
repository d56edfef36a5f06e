"""Commands that change something never guess which job or batch is meant."""

import pytest

from musterd.jobs.submit import submit
from musterd.model.jobs import JobSpec, NewJob, OutputFile
from musterd.results.cancel import fail_jobs
from tests.support.catalog import add_app, add_jobs

STATE = """
SELECT (SELECT array_agg((id, held)::text ORDER BY id) FROM open_job), (SELECT count(*) FROM job)
"""


@pytest.fixture
async def app(connection):
    return await add_app(connection, outputs=(OutputFile(open_name="out"),))


@pytest.fixture
async def sweeps(connection, app):
    """Jobs 1 and 2 are ann's sweep_0 and sweep_1, and 3 and 4 are bob's."""
    for owner in "ann", "bob":
        await add_jobs(connection, app, 2, name="sweep", owner=owner)


async def open_jobs(connection, condition="true"):
    return [
        row[0] for row in await connection.fetch(f"SELECT id FROM open_job WHERE {condition} ORDER BY id")
    ]


async def test_a_name_of_two_owners_is_refused_with_both(musterd, connection, sweeps):
    await fail_jobs(connection, {2: "no", 4: "no"}, 0)
    before = await connection.fetchrow(STATE)
    for command in "cancel", "hold", "release", "retry":
        refusal = await musterd.refused(command, "--batch", "sweep")
        assert "batch 1 (sweep, of ann), batch 2 (sweep, of bob)" in refusal and "--owner" in refusal
        assert "job 1 (sweep_0, of ann), job 3 (sweep_0, of bob)" in await musterd.refused(
            command, 2, "sweep_0"
        )
        assert "no job '1' of bob" in await musterd.refused(command, 1, "--owner", "bob")
        assert "no batch '1' of bob" in await musterd.refused(command, "--batch", 1, "--owner", "bob")
    assert "could mean" in await musterd.refused("jobs", "sweep_0")
    assert await connection.fetchrow(STATE) == before
    assert len((await musterd.json("status", "--batch", "sweep"))["batches"]) == 2


async def test_the_owner_settles_it(musterd, connection, sweeps):
    await musterd("hold", "--batch", "sweep", "--owner", "bob")
    await musterd("release", "sweep_0", "--owner", "bob")
    assert await open_jobs(connection, "held") == [4]
    assert (await musterd.json("jobs", "sweep_0", "--owner", "bob"))["id"] == 3
    await fail_jobs(connection, {2: "no", 4: "no"}, 0)
    for owner in "ann", "bob":
        assert await musterd.json("retry", "sweep_1", "--owner", owner) == {"retried": 1}
    assert await musterd.json("cancel", "--batch", "sweep", "--owner", "ann") == {"cancelled": 2}
    assert await open_jobs(connection) == [3, 4]


async def test_a_name_that_is_another_ones_id_is_refused(musterd, connection, app):
    spec = JobSpec(app_id=app.id)
    await submit(connection, spec, [NewJob(name="2"), NewJob(name="1")], now=0, name="2")
    await add_jobs(connection, app)
    assert "write id:1 or name:2" in await musterd.refused("cancel", "--batch", 2)
    assert "job 1 (2, of operator), job 2 (1, of operator)" in await musterd.refused("cancel", 1)
    await musterd("hold", "name:1")
    await musterd("cancel", "id:1", "--batch", "id:2")
    assert await open_jobs(connection) == await open_jobs(connection, "held") == [2]


async def test_a_node_name_that_is_another_nodes_id_is_refused(musterd, connection, backend):
    for host in 1, 2:
        await backend.add_hosts(1)
        await musterd("node", "add", host, "--name", 3 - host, "--ncpus", 1, "--memory", "1GB")
    assert "node 2 (host 1) or node 1 (host 2)" in await musterd.refused("node", "remove", 1)
    await musterd("node", "remove", "name:1")
    assert await connection.fetchval("SELECT array_agg(host_id) FROM node") == [1]


async def test_fetch_mixes_no_owners_results(musterd, connection, backend, sweeps, tmp_path):
    [host] = await backend.add_hosts(1)
    await backend.run(1, host, b"ann")
    await backend.run(3, host, b"bob")
    assert "could mean" in await musterd.refused("fetch", "all", "--batch", "sweep")
    assert "job 1 (sweep_0, of ann), job 3 (sweep_0, of bob)" in await musterd.refused("fetch", "all")
    assert not (tmp_path / "all").exists()
    assert await connection.fetchval("SELECT sum(fetched) FROM batch_progress") == 0
    for owner in "ann", "bob":
        await musterd("fetch", owner, "--batch", "sweep", "--owner", owner)
        assert (tmp_path / owner / "sweep_0/out").read_text() == owner
