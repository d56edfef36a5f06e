from pathlib import Path

import pytest

from musterd.files.store import SMALL_BYTES
from musterd.model.jobs import OutputFile, Target
from musterd.model.submission import DEFAULT_DISK, default_disk
from tests.support.catalog import add_app, small_contents


@pytest.fixture(autouse=True)
async def app(connection):
    return await add_app(connection, outputs=(OutputFile(open_name="out"),))


async def test_every_job_gets_every_file_under_its_own_name(musterd, connection, stored_jobs):
    Path("data").mkdir()
    Path("data/my table.txt").write_text("1 2")
    Path("seeds").write_text("3")
    words = (
        "app",
        "data/my table.txt",
        "seeds",
        "--count",
        2,
        "--name",
        "run",
        "--args",
        "-n 5",
        "--sticky",
        "my*",
    )
    assert await musterd.json("submit", *words) == {"id": 1, "name": "run", "jobs": 2}
    jobs = await stored_jobs()
    assert list(jobs) == ["run_0", "run_1"]
    job = jobs["run_1"]
    assert (job.args, job.outputs) == ("-n 5", (OutputFile(open_name="out"),))
    assert [(file.open_name, file.sticky) for file in job.inputs] == [
        ("my table.txt", True),
        ("seeds", False),
    ]
    assert await small_contents(connection, job.inputs) == [b"1 2", b"3"]


async def test_flags_reach_the_job_and_the_rest_is_set_to_suit(musterd, stored_jobs, backend):
    await backend.add_hosts(3)
    await musterd("submit", "app", "--name", "a", "--fpops", "1e16", "--quorum", 12, "--memory", "2GiB")
    await musterd("submit", "app", "--name", "b", "--broadcast", "--version", "1.00", "--keywords", "1, 4")
    await musterd("submit", "app", "--name", "c", "--target", "user:3", "--deadline", "2h", "--output", "x")
    a, b, c = (await stored_jobs()).values()
    assert (a.fpops_bound, a.memory, a.replicas, a.max_tasks, a.max_successes) == (1e18, 2**31, 12, 21, 17)
    assert (b.broadcast, b.target, b.version_num, b.keywords) == (True, Target.EVERYONE, 100, (1, 4))
    assert (c.target, c.target_id, c.deadline, c.outputs[0].open_name) == (Target.USER, 3, 7200, "x")


def test_the_default_disk_grows_with_the_inputs():
    assert default_disk(0) == default_disk(10**6) == DEFAULT_DISK
    assert 6e9 <= default_disk(2 * 10**9) < 12e9


async def test_a_list_gives_each_job_its_arguments_inputs_and_options(musterd, connection, stored_jobs):
    Path("work").mkdir()
    for name in ("work/1.dat", "work/2.dat", "common"):
        Path(name).write_text(name)
    Path("work/jobs.csv").write_text("name,args,input:in,priority,fpops\nx,-a,1.dat,5,\n,,2.dat,,1e9\n")
    await musterd("submit", "app", "common", "--from", "work/jobs.csv", "--args", "-v", "--name", "n")
    jobs = await stored_jobs()
    described = {
        name: (job.args, [file.open_name for file in job.inputs], job.fpops) for name, job in jobs.items()
    }
    assert described == {"n_x": ("-v -a", ["common", "in"], 1e12), "n_1": ("-v", ["common", "in"], 1e9)}
    assert await connection.fetchval("SELECT array_agg(place ORDER BY id) FROM open_job") == [-5, 0]
    assert await connection.fetchval("SELECT array_agg(uses ORDER BY uses) FROM input_file") == [2]
    assert await small_contents(connection, jobs["n_1"].inputs) == [b"common", b"work/2.dat"]


async def test_a_bad_row_names_its_line_and_submits_nothing(musterd, connection):
    good = "".join(f"job{index},,\n" for index in range(5001))
    for row, message in [
        ("last,,lots", "memory: 'lots' is not a size"),
        ("last,absent.dat,", "cannot store absent.dat: No such file"),
        ("job7,,", "there is a job named 'job7' already"),
        ("last,,-5", "memory must be between 0"),
    ]:
        Path("jobs.csv").write_text(f"name,input,memory\n{good}{row}\n")
        assert f"jobs.csv, line 5003: {message}" in await musterd.refused(
            "submit", "app", "--from", "jobs.csv"
        )
    assert await connection.fetchval("SELECT (SELECT count(*) FROM job) + (SELECT count(*) FROM batch)") == 0


async def test_bad_flags_are_refused(musterd, connection):
    Path("app_program").write_bytes(bytes(SMALL_BYTES + 1))
    for words, message in [
        (("nothing",), "there is no app 'nothing'; the apps are app"),
        (("app", "absent"), "cannot store absent: No such file"),
        (("app", "--count", 0), "the number of jobs must be between 1"),
        (("app", "--fpops", "nan"), "fpops: 'nan' is not a number"),
        (("app", "--fpops", "1e400"), "fpops must be between"),
        (("app", "--fpops", "9", "--fpops-bound", "3"), "fpops_bound is below fpops"),
        (("app", "--quorum", 0), "quorum must be between 1"),
        (("app", "--priority", 2**40), "priority must be between"),
        (("app", "--target", "me"), "is not host:ID"),
        (("app", "--target", "host:5"), "there is no host 5"),
        (("app", "--target", "user:5", "--broadcast"), "there is no user 5"),
        (("app", "--target", "team:5"), "there is no team 5"),
        (("app", "--target", "user:5", "--quorum", 2), "replicas go to different users"),
        (("app", "--target", "host:5", "--replicas", 2), "replicas go to different users"),
        (("app", "--version", "2.0"), "app has no version 2.00; it has 1.00"),
        (("app", "app_program"), "app_program is a file of the app itself"),
        (("app", "--sticky", "x"), "matches no input"),
        (("app", "--count", 2, "--from", "x"), "not both"),
    ]:
        assert message in await musterd.refused("submit", *words)
    assert await connection.fetchval("SELECT count(*) FROM batch") == 0
    assert await connection.fetchval("SELECT array_agg(uses) FROM input_file") == [0]  # so it is deleted
