"""Validators and assimilators, built in and the project's own."""

import asyncio
import gzip
import json
import time
from pathlib import Path

import psutil
import pytest

from musterd.model.jobs import OutputFile
from musterd.model.result_options import Handling
from musterd.model.task_result import TaskResult
from musterd.model.tasks import Ending, Outcome, Verdict
from musterd.validation.comparisons import same_outputs
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import wait_for

OUT = (OutputFile(open_name="out"),)
VALID, INVALID = Verdict.VALID, Verdict.INVALID

CODE = """
import json, os, time
from pathlib import Path

def validate(result, other):
    print("noise")
    text = Path(result.files["out"]).read_text()
    if text == "hang":
        Path("pid").write_text(str(os.getpid()))
        time.sleep(1000)
    if text == "crash":
        os._exit(9)
    if text == "raise" and not Path("mended").exists():
        raise ValueError("cannot read this")
    return text != "bad" if other is None else text.lower() == Path(other.files["out"]).read_text().lower()

def assimilate(result):
    with open("taken", "a") as log:
        contents = [Path(path).read_text() for path in result.files.values()]
        print(json.dumps([result.job_name, result.state, contents]), file=log)
    while Path("wait").exists():
        time.sleep(0.01)
"""


@pytest.fixture
def jobs(project, connection):
    (project.folder / "science.py").write_text(CODE)

    async def add(count=1, spec=None, **handling):
        app = await add_app(connection, handling=Handling(**handling), outputs=OUT)
        return await add_jobs(connection, app, count, name="j", **spec or {})

    return add


def script(project, name, body):
    path = project.folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


async def step_until(backend, condition):
    deadline = time.monotonic() + 60
    while not await condition():
        assert time.monotonic() < deadline
        await backend.step()
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("one", "other", "bytewise", "numeric"),
    [
        (b"", b"", True, True),
        (b"x=1.0000001, 2e3\n", b"x = 1.0,2000\r\n", False, True),
        (b"1.0D+03 nan inf 1e-12", b"1000 -NaN inf 0", False, True),
        (b"1.001", b"1", False, False),
        (b"nan", b"1", False, False),
        (b"inf", b"1e308", False, False),
        (b"1 2", b"1 2 3", False, False),
        (b"x 1", b"y 1", False, False),
        pytest.param(b" " * (2**20 - 3) + b"1234.5", b"1234.5", False, True, id="across chunks"),
    ],
)
def test_comparisons(tmp_path, one, other, bytewise, numeric):
    for packed in ((), ("out",)):
        results = []
        for number, content in enumerate((one, other)):
            path = tmp_path / str(number)
            path.write_bytes(gzip.compress(content, mtime=number) if packed else content)
            files = {"out": str(path)}
            results.append(TaskResult(job_id=1, job_name="j", batch_id=1, args="", state="", files=files))
        assert same_outputs(*results, packed) == bytewise
        assert same_outputs(*results, packed, (1e-6, 1e-9)) == numeric


@pytest.mark.parametrize(
    ("validator", "verdicts"), [("numeric", [VALID, INVALID, VALID]), ("any", [VALID, VALID])]
)
async def test_built_in_validators(backend, jobs, validator, verdicts):
    [job] = await jobs(spec={"quorum": 2}, validator=validator, tolerance=0.01)
    for host, content in zip(await backend.add_hosts(len(verdicts)), (b"100", b"102", b"99.5"), strict=False):
        await backend.run(job, host, content)
    assert await backend.verdicts(job) == verdicts


async def test_a_rejected_only_result_brings_a_new_task(backend, jobs):
    """BOINC/boinc#1005."""
    [job] = await jobs(validator="science:validate")
    [host] = await backend.add_hosts(1)
    await backend.run(job, host, b"bad")
    await backend.run(job, host, b"good")
    assert await backend.verdicts(job) == [INVALID, VALID]


async def test_a_function_compares_results(backend, jobs):
    [job] = await jobs(spec={"quorum": 2}, validator="science:validate")
    for host, content in zip(await backend.add_hosts(3), (b"no", b"Yes", b"YES"), strict=True):
        await backend.run(job, host, content)
    assert await backend.verdicts(job) == [INVALID, VALID, VALID]


async def test_broken_code_delays_only_its_own_jobs_and_says_why(backend, jobs, connection, project):
    ids = await jobs(4, validator="science:validate", time_limit=1000)
    [host] = await backend.add_hosts(1)
    for job, content in zip(ids, (b"hang", b"crash", b"raise", b"fine"), strict=True):
        await backend.report(await backend.send(job, host), content)
    await step_until(backend, lambda: backend.ending(ids[3]))
    await step_until(backend, lambda: connection.fetchval("SELECT count(error) = 2 FROM chore"))
    assert [row["error"] for row in await connection.fetch("SELECT error FROM chore ORDER BY job_id")] == [
        None,
        "the validator exited with status 9",
        "the validator failed with ValueError: cannot read this (science.py, line 14)",
    ]
    (project.folder / "mended").touch()
    backend.now += 3
    await step_until(backend, lambda: backend.ending(ids[2]))
    assert await backend.verdicts(ids[0]) == [Verdict.PENDING]
    assert await backend.violations() == []
    pid = wait_for(lambda: (path := project.folder / "pid").exists() and path.read_text())
    await backend.restart()
    assert not psutil.pid_exists(int(pid))


async def test_the_time_limit_stops_code_that_hangs(backend, jobs, connection):
    [job] = await jobs(validator="science:validate", time_limit=0.3)
    await backend.run(job, *await backend.add_hosts(1), b"hang")
    assert "time limit of 0.3 s" in await connection.fetchval("SELECT error FROM chore")


async def test_validator_scripts_get_boincs_arguments_and_exit_codes(backend, jobs, project, connection):
    script(
        project, "init", 'echo "$1" > seen; [ -e ready ] || exit 3; grep -q ok "$2" || { echo why; exit 1; }'
    )
    [job] = await jobs(
        spec={"quorum": 2}, validator="script", init_script="init runtime files", compare_script="cmp"
    )
    hosts = await backend.add_hosts(4)
    await backend.run(job, hosts[0], b"bad", elapsed=12.5)
    assert (project.folder / "seen").read_text() == "12.500000\n"
    assert await connection.fetchval("SELECT error FROM chore") == "the validator exited with status 3"
    (project.folder / "ready").touch()
    await backend.settle(3)
    for host, content in zip(hosts[1:], (b"ok 1", b"ok 2", b"ok 1"), strict=True):
        await backend.run(job, host, content)
    assert await backend.verdicts(job) == [INVALID, VALID, INVALID, VALID]
    assert (await backend.tasks(job))[0]["remark"] == "the validator exited with status 1: why"


async def test_an_assimilator_script_hears_of_every_job_until_it_succeeds(backend, jobs, project, connection):
    script(project, "take", '[ -e ready ] && echo "$@" $(cat "$2" 2>/dev/null) >> taken')
    done, failed = await jobs(
        2, {"max_errors": 0}, assimilator="script", assimilate_script="take wu_name files2"
    )
    await backend.restart(purge_after_days=0)
    [host] = await backend.add_hosts(1)
    await backend.run(done, host, b"42")
    await backend.run(failed, host, outcome=Outcome.ERROR)
    assert await connection.fetchval("SELECT count(error) FROM chore") == 2
    (project.folder / "ready").touch()
    await backend.settle(3)
    lines = (project.folder / "taken").read_text().splitlines()
    [answer] = [Path(line.split()[1]) for line in lines if line.startswith("j_0")]
    assert sorted(lines) == [f"--error 2 j_1 {failed} 1", f"j_0 {answer} out 42"]
    assert answer.name == f"{done}_0_0" and not answer.exists()
    await backend.settle()
    assert await connection.fetchval("SELECT count(*) FROM upload") == 0


async def test_a_late_result_during_assimilation_is_credited_and_the_job_taken_once(backend, jobs, project):
    """BOINC/boinc#5707."""
    [job] = await jobs(spec={"quorum": 2, "replicas": 3}, assimilator="science:assimilate")
    tasks = [await backend.send(job, host) for host in await backend.add_hosts(3)]
    (project.folder / "wait").touch()
    for task in tasks[:2]:
        await backend.report(task, b"42")
    await step_until(backend, lambda: asyncio.to_thread((project.folder / "taken").exists))
    await backend.report(tasks[2], b"42")
    for _ in range(10):  # longer than a lease
        backend.now += 6
        await backend.step()
    (project.folder / "wait").unlink()
    await backend.settle(60)
    assert await backend.verdicts(job) == [VALID] * 3
    assert json.loads((project.folder / "taken").read_text()) == ["j_0", "done", ["42"]]


@pytest.mark.parametrize("crash", [False, True])
async def test_an_assimilation_that_was_cut_short_is_repeated(backend, jobs, project, connection, crash):
    [job] = await jobs(assimilator="science:assimilate")
    (project.folder / "wait").touch()
    await backend.report(await backend.send(job, *await backend.add_hosts(1)), b"42")
    taken = project.folder / "taken"
    await step_until(backend, lambda: asyncio.to_thread(lambda: taken.exists() and taken.read_text()))
    lease = await connection.fetchval("SELECT due_at FROM chore")
    await backend.restart()
    if crash:
        await connection.execute("UPDATE chore SET due_at = $1", lease)
    (project.folder / "wait").unlink()
    await backend.settle(21 * crash)
    assert len(taken.read_text().splitlines()) == 2
    assert await backend.ending(job) is Ending.DONE


@pytest.mark.parametrize(("attempts", "verdicts"), [(3, [VALID, INVALID, VALID]), (0, [Verdict.PENDING] * 3)])
async def test_a_result_that_always_breaks_the_validator_is_given_up(backend, jobs, attempts, verdicts):
    [job] = await jobs(spec={"quorum": 2, "replicas": 3}, validator="science:validate")
    await backend.restart(validator_attempts=attempts)
    for host, content in zip(await backend.add_hosts(3), (b"42", b"raise", b"42"), strict=True):
        await backend.report(await backend.send(job, host), content)
    await backend.settle()
    await backend.settle(60)
    assert await backend.verdicts(job) == [Verdict.PENDING] * 3
    await backend.settle(60)
    assert await backend.verdicts(job) == verdicts
    assert await backend.violations() == []


async def test_a_job_that_its_assimilator_never_took_is_not_purged(backend, jobs, connection):
    async def assimilate_with(assimilator):
        change = "UPDATE app SET definition = jsonb_set(definition, '{handling,assimilator}', $1)"
        await connection.execute(change, json.dumps(assimilator))
        for _ in range(2):
            await backend.settle(60)

    [job] = await jobs(assimilator="science:misspelt")
    await backend.restart(purge_after_days=0)
    await backend.run(job, *await backend.add_hosts(1), b"42")
    await assimilate_with("keep")
    await assimilate_with("science:assimilate")
    assert await connection.fetchval("SELECT kept FROM ended_job WHERE job_id = $1", job)
