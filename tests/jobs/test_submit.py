import asyncio
import tracemalloc

import pytest
from msgspec.structs import replace

from musterd.apps.catalog import load_apps, load_versions
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.jobs.submit import copies, submit
from musterd.model.jobs import JobSpec, NewJob, OutputFile, Target
from tests.support.catalog import add_app, add_jobs, add_version, input_file

TABLES = ("batch", "batch_name", "job_spec", "job", "open_job", "line", "input_file")


@pytest.fixture
async def app(connection):
    return await add_app(connection)


async def assert_nothing_stored(connection):
    assert [table for table in TABLES if await connection.fetchval(f"SELECT count(*) FROM {table}")] == []


async def test_the_catalog_is_read_back_with_its_ids(connection, app):
    second = await add_version(connection, app, version_num=101)
    assert await load_apps(connection) == [app]
    assert (await load_versions(connection))[1] == second
    with pytest.raises(MusterdError, match=r"1\.01 for x86_64-pc-linux-gnu exists already"):
        await add_version(connection, app, version_num=101)


async def test_a_job_waits_with_its_priority_replicas_target_and_sticky_files(connection, app, backend):
    await backend.add_hosts(1, team="Blue")
    inputs = (input_file("table", sticky=True), input_file("plain"))
    await add_jobs(connection, app, 2, priority=7, quorum=2, inputs=inputs, target=Target.TEAM, target_id=1)
    rows = await connection.fetch("SELECT place, unsent, target, target_id, sticky FROM open_job")
    assert [tuple(row) for row in rows] == [(-7, 2, Target.TEAM, 1, ["table"])] * 2
    assert dict(await connection.fetch("SELECT name, uses FROM input_file")) == {"table": 2, "plain": 2}


async def test_a_name_used_again_numbers_its_jobs_on(connection, app):
    await add_jobs(connection, app, 2, name="run")
    await add_jobs(connection, app, 1, name="run")
    await add_jobs(connection, app, 1)
    names = [row["name"] for row in await connection.fetch("SELECT name FROM job ORDER BY id")]
    assert names == ["run_0", "run_1", "run_2", "app_3_0"]


async def test_jobs_with_needs_of_their_own_share_a_line_that_suits_the_easiest(connection, app):
    spec = JobSpec(app_id=app.id)
    jobs = [NewJob(spec=replace(spec, fpops=fpops)) for fpops in (1.9e9, 1.1e9, 1.5e9, 1.1e9)]
    await submit(connection, spec, jobs, now=0)
    assert await connection.fetchval("SELECT array_agg(fpops) FROM line") == [1.1e9]
    stored = """
        SELECT array_agg((definition->'fpops')::float8 ORDER BY job.id)
        FROM job JOIN job_spec ON job_spec.id = spec_id
    """
    assert await connection.fetchval(stored) == [1.9e9, 1.1e9, 1.5e9, 1.1e9]


async def test_a_large_submission_takes_bounded_memory_and_is_all_or_none(connection, app):
    def jobs():
        yield from (NewJob(args=f"{index:0500}") for index in range(40_000))
        assert tracemalloc.get_traced_memory()[1] < 15_000_000  # the arguments alone are 20 MB
        yield NewJob(name="a b", origin="line 40001")

    written = []
    tracemalloc.start()
    try:
        with pytest.raises(MusterdError, match="line 40001: the job name 'a b' cannot be used"):
            await submit(
                connection, JobSpec(app_id=app.id), jobs(), now=0, name="big", progress=written.append
            )
    finally:
        tracemalloc.stop()
    assert sum(written) > 30_000
    await assert_nothing_stored(connection)


async def test_batches_submitted_at_once_get_ids_and_names_of_their_own(pool, app):
    async def add(name):
        async with pool.acquire() as connection:
            return await add_jobs(connection, app, 10_001, name=name)

    batches = await asyncio.gather(add("a"), add("b"), add("a"))
    assert sorted(job_id for ids in batches for job_id in ids) == list(range(1, 30_004))
    assert await pool.fetchval("SELECT count(*) FROM job WHERE name IN ('a_20001', 'b_10000')") == 2


async def test_a_name_given_twice_is_refused_at_its_second_place(connection, app):
    jobs = [NewJob(name=name, origin=f"line {line}") for line, name in enumerate("abac", 1)]
    with pytest.raises(MusterdError, match="line 3: there is a job named 'a' already"):
        await submit(connection, JobSpec(app_id=app.id), jobs, now=0)
    await assert_nothing_stored(connection)


async def test_an_input_deleted_meanwhile_is_refused(connection, app, tmp_path):
    spec = JobSpec(app_id=app.id, inputs=(input_file("in_" + "0" * 40),))
    with pytest.raises(MusterdError, match="no longer stored"):
        await submit(connection, spec, copies(1), now=0, files=FileStore(tmp_path))
    await assert_nothing_stored(connection)


async def test_what_a_client_could_not_take_is_refused(connection, app):
    refusals = [
        ({"fpops": float("nan")}, "fpops must be between"),
        ({"memory": float("inf")}, "memory must be between"),
        ({"deadline": 0}, "deadline must be between"),
        ({"quorum": 3, "replicas": 2}, "replicas must be between 3"),
        ({"args": "a < b"}, "cannot keep '<'"),
        ({"args": "x " * 100}, "90 words"),
        ({"args": "x" * 100_000}, "65536 bytes"),
        ({"name": "../up"}, "cannot be used"),
        ({"name": "n" * 101}, "the limit is 100"),
        ({"outputs": (OutputFile(open_name="../up"),)}, "relative path"),
        ({"outputs": (OutputFile(open_name="/etc/up"),)}, "relative path"),
        ({"inputs": (input_file("a", open_name="100%"),)}, "relative path"),
        ({"inputs": (input_file("a", open_name="é" * 101),)}, "at most 200 bytes"),
        ({"inputs": (input_file("a"), input_file("b", open_name="a"))}, "two files are named 'a'"),
        ({"inputs": (input_file("a", urls=("http://h/file_upload_handler",)),)}, "download URL"),
        ({"inputs": tuple(input_file(f"f{index}") for index in range(600))}, "the limit is 200000"),
    ]
    for fields, message in refusals:
        with pytest.raises(MusterdError, match=message):
            await add_jobs(connection, app, **fields)
    await assert_nothing_stored(connection)
