"""`musterd check` finds planted damage."""

import io

from musterd.admin.check import _RULES, broken_rules
from musterd.clock import DAY
from musterd.model.jobs import OutputFile
from musterd.model.small_inputs import small_input
from musterd.model.tasks import Ending, Outcome
from tests.support.catalog import add_app, add_jobs

# Job 1 is done, job 2 has one result and one running task, and job 3 waits.
DAMAGE = {
    "DELETE FROM open_job WHERE id = 3": "not either open or ended",
    "DELETE FROM job_spec": "description is missing",
    "UPDATE upload SET job_id = job_id + 99": "missing, but has uploads",
    "UPDATE running_task SET job_id = 99": "missing, but has tasks",
    "UPDATE open_job SET sent = 3 WHERE id = 2": "not those that were sent",
    "UPDATE running_task SET replica = 0": "both running and ended",
    "UPDATE open_job SET unsent = 0 WHERE id = 3": "stuck",
    "UPDATE open_job SET unsent = 0, stage = 6 WHERE id = 3": "nothing will release",
    "UPDATE task SET verdict = 1 WHERE job_id = 2": "nothing will validate",
    "UPDATE task SET user_id = 1": "too few different users",
    "UPDATE ended_job SET canonical = 7": "too few valid tasks",
    "UPDATE task SET verdict = 3 WHERE job_id = 2": "not done, but has a valid task",
    "UPDATE task SET credit = 5 WHERE job_id = 2": "do not fit",
    "UPDATE task SET credit = 1 WHERE job_id = 1 AND replica = 0": "differ in credit",
    "UPDATE batch_progress SET done = 2": "batch's counts",
    "UPDATE host SET total_credit = 2 * total_credit": "not that of their hosts",
    "UPDATE account SET total_credit = 0": "less credit",
    "UPDATE account SET total_credit = 2 * total_credit": "more credit than tasks earned",
    "UPDATE input_file SET uses = 1": "miscounted",
    "UPDATE small_input SET content = 'changed'": "missing or changed",
    "INSERT INTO small_input VALUES ('in_j' || repeat('0', 40), '')": "belongs to nothing",
}


async def test_a_job_may_go_back_to_a_user_who_failed_it(backend, connection):
    [job] = await add_jobs(connection, await add_app(connection), quorum=2)
    first, second = await backend.add_hosts(2)
    await backend.run(job, first)
    await backend.run(job, second, outcome=Outcome.ERROR)
    await backend.settle(2 * DAY)
    await backend.run(job, second)
    assert await backend.ending(job) == Ending.DONE
    assert await backend.violations() == []


async def test_every_rule_catches_its_damage(backend, connection, cli):
    file = backend.files.add_input(io.BytesIO(b"input"), "in")
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),))
    await add_jobs(connection, app, 3, quorum=2, inputs=(file, small_input(b"small", "small")))
    first, second = await backend.add_hosts(2)
    for job, host in ((1, first), (1, second), (2, first)):
        await backend.run(job, host, b"42")
    await backend.send(2, second)
    assert cli("check").stdout == "No problems found.\n"

    assert len(DAMAGE) == len(_RULES)
    for damage, problem in DAMAGE.items():
        await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        await connection.execute(damage)
        assert problem in str(await broken_rules(connection, backend.project.settings)), damage
        await connection.execute("ROLLBACK")

    backend.files.delete_input(file.name)
    await connection.execute("UPDATE upload SET content = '43' WHERE job_id = 1")
    result = cli("check", check=False)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        f"the input or program is in use, but not in storage: {file.name}",
        "the job's answer is not delivered yet, but a file of it is missing or changed: 1",
    ]


async def test_files_that_a_host_made_up_are_no_violation(backend, connection):
    [job] = await add_jobs(connection, await add_app(connection))
    await backend.run(job, *await backend.add_hosts(1), b"made up", upload=False)
    assert await backend.ending(job)
    assert await backend.violations() == []
