"""Quorums, retries and limits, through the database."""

from random import Random

import pytest

from musterd.clock import DAY
from musterd.model.jobs import OutputFile, Target
from musterd.model.launcher import STATUS_FILE
from musterd.model.result_options import Handling
from musterd.model.tasks import Abort, Ending, Outcome, Stage, Verdict
from musterd.results.apply_reports import apply_reports
from musterd.results.cancel import cancel_batch, cancel_jobs, fail_jobs
from musterd.results.deadlines import DeadlineTask
from musterd.validation import report_task
from tests.support.catalog import add_app, add_jobs

OUT = (OutputFile(open_name="out"),)
VALID, INVALID = Verdict.VALID, Verdict.INVALID


async def one_job(connection, handling=None, **spec):
    app = await add_app(connection, handling=handling or Handling())
    return (await add_jobs(connection, app, **spec))[0]


async def test_a_success_ends_its_job_and_credits_host_user_and_team(backend, connection):
    job = await one_job(connection, fpops=86400e9)
    [host] = await backend.add_hosts(1, team="Blue")
    await backend.run(job, host)
    assert await backend.ending(job) is Ending.DONE
    assert await backend.open_job(job) is None
    for table in ("host", "account", "team"):
        total, recent = await connection.fetchrow(f"SELECT total_credit, expavg_credit FROM {table}")
        assert (total, recent) == pytest.approx((200, 200 * 0.6931 / 7), rel=1e-3)


async def test_a_lone_volunteer_retries_up_to_the_limit_and_then_the_job_fails(backend, connection):
    job = await one_job(connection, max_errors=2)
    [host] = await backend.add_hosts(1)
    for _ in range(2):
        await backend.run(job, host, outcome=Outcome.ERROR)
        row = await backend.open_job(job)
        assert (row["unsent"], row["stage"], row["barred"]) == (1, Stage.LAST_RESORT, [])
    await backend.run(job, host, outcome=Outcome.ERROR)
    assert await backend.ending(job) is Ending.TOO_MANY_ERRORS


async def test_a_retry_gains_priority_once_and_avoids_the_host_that_failed(backend, connection):
    await backend.restart(reliable_priority_on_over=7)
    job = await one_job(connection)
    for host in (await backend.add_hosts(3))[:2]:
        await connection.execute("UPDATE open_job SET hr_class = 385, version_id = 1")
        await backend.run(job, host, outcome=Outcome.ERROR)
        row = await backend.open_job(job)
        assert (row["place"], row["reserved_until"]) == (-7, backend.now + DAY)
        assert await backend.send(job, host) is None
        assert (row["hr_class"], row["version_id"]) == (0, 0)


async def test_the_hr_class_stays_while_a_result_waits_for_its_match(backend, connection):
    job = await one_job(connection, quorum=2)
    first, second, _ = await backend.add_hosts(3)
    await connection.execute("UPDATE open_job SET hr_class = 385")
    await backend.run(job, first)
    await backend.run(job, second, outcome=Outcome.ERROR)
    row = await backend.open_job(job)
    assert (row["hr_class"], row["unsent"], len(row["barred"])) == (385, 1, 2)


async def test_a_disagreement_is_settled_by_a_third_host(backend, connection):
    job = await one_job(connection, quorum=2, outputs=OUT)
    hosts = await backend.add_hosts(3)
    await backend.run(job, hosts[0], b"wrong")
    await backend.run(job, hosts[1], b"right")
    assert await backend.verdicts(job) == [Verdict.INCONCLUSIVE] * 2
    await backend.run(job, hosts[2], b"right")
    assert await backend.verdicts(job) == [INVALID, VALID, VALID]
    credits = [task["credit"] for task in await backend.tasks(job)]
    assert credits[0] == 0 < credits[1] == credits[2]


async def test_results_that_never_agree_fail_the_job(backend, connection):
    job = await one_job(connection, quorum=2, max_successes=2, outputs=OUT)
    for host in await backend.add_hosts(3):
        await backend.run(job, host, b"%d" % host)
    assert await backend.ending(job) is Ending.NO_AGREEMENT
    assert await connection.fetchval("SELECT sum(total_credit) FROM host") == 0


async def test_user_aborts_are_not_errors(backend, connection):
    """BOINC/boinc#84 and #361."""
    job = await one_job(connection, quorum=2, max_errors=1)
    outcomes = [Outcome.USER_ABORT, Outcome.USER_ABORT, Outcome.SUCCESS, Outcome.SUCCESS]
    for host, outcome in zip(await backend.add_hosts(4), outcomes, strict=True):
        await backend.run(job, host, outcome=outcome)
    assert await backend.ending(job) is Ending.DONE


async def test_no_task_is_sent_that_could_not_count(backend, connection):
    job = await one_job(connection, quorum=3, max_tasks=4)
    first, *others, _ = await backend.add_hosts(4)
    await backend.send(job, first)
    for host in others:
        await backend.run(job, host, outcome=Outcome.ERROR)
    assert await backend.ending(job) is Ending.TOO_MANY_TASKS
    assert await connection.fetchval("SELECT abort FROM running_task") == Abort.ALWAYS


async def test_a_limit_spares_tasks_that_are_already_out(backend, connection):
    job = await one_job(connection, quorum=2, replicas=4, max_errors=0)
    tasks = [await backend.send(job, host) for host in await backend.add_hosts(4)]
    for task in tasks[:2]:
        await backend.report(task, outcome=Outcome.ERROR)
    await backend.settle()
    assert (await backend.open_job(job))["unsent"] == 0
    for task in tasks[2:]:
        await backend.report(task)
    await backend.settle()
    assert await backend.ending(job) is Ending.DONE


async def test_a_late_result_counts_and_withdraws_the_retry(backend, connection):
    job = await one_job(connection, outputs=OUT)
    first, second = await backend.add_hosts(2)
    late = await backend.send(job, first)
    await backend.settle(1001)
    assert [task["outcome"] for task in await backend.tasks(job)] == [Outcome.NO_REPLY]
    retry = await backend.send(job, second)
    await backend.report(late, b"42")
    await backend.settle()
    assert await backend.ending(job) is Ending.DONE
    assert await connection.fetchval("SELECT abort FROM running_task") == Abort.IF_NOT_STARTED
    await backend.report(retry, b"42")
    await backend.settle()
    assert await backend.verdicts(job) == [VALID, VALID]


async def test_a_missing_or_altered_output_is_invalid_and_retried(backend, connection):
    job = await one_job(connection, outputs=(*OUT, OutputFile(open_name="extra", optional=True)))
    [host] = await backend.add_hosts(1)
    await backend.run(job, host, b"42", upload=False)
    task = await backend.send(job, host)
    await backend.upload(task, 0, b"41")
    await backend.report(task, b"42", upload=False)
    await backend.settle()
    await backend.run(job, host, b"42")
    missing, altered, good = await backend.tasks(job)
    assert "was not uploaded" in missing["remark"]
    assert "MD5" in altered["remark"]
    assert good["verdict"] == VALID


@pytest.mark.parametrize(("nbytes", "ending"), [(2, Ending.DONE), (10**5, None)])
async def test_a_lone_small_output_needs_no_work_item(backend, connection, nbytes, ending):
    job = await one_job(connection, outputs=(OutputFile(open_name="out"),))
    await backend.report(await backend.send(job, *await backend.add_hosts(1)), bytes(nbytes))
    await backend.step(report_task.ReportTask)
    assert await backend.ending(job) is ending
    await backend.settle()
    assert await backend.verdicts(job) == [VALID]


@pytest.mark.parametrize(
    ("status", "ending", "exit_status"),
    [(b"exit 0\n", Ending.DONE, 0), (b"walltime 143\n", Ending.TOO_MANY_ERRORS, 143)],
)
async def test_the_launchers_status_file_is_the_real_outcome(
    backend, connection, status, ending, exit_status
):
    job = await one_job(
        connection, outputs=(OutputFile(open_name=STATUS_FILE, no_validate=True),), max_errors=0
    )
    await backend.run(job, *await backend.add_hosts(1), status)
    assert await backend.ending(job) is ending
    assert (await backend.tasks(job))[0]["exit_status"] == exit_status


async def test_adaptive_replication_spares_trusted_hosts_only(backend, connection):
    app = await add_app(connection, handling=Handling(adaptive_quorum=2))
    first, second = await backend.add_hosts(2)
    *early, last = await add_jobs(connection, app, 11)
    for job in early:
        await backend.run(job, first)
        assert (await backend.open_job(job))["stage"] == Stage.STARTED
        assert await backend.send(job, first) is None
        await backend.run(job, second)
        assert await backend.verdicts(job) == [VALID, VALID]
    assert (await backend.record(first))["streak"] == 10
    await connection.execute("UPDATE host_version SET streak = 1e9, confirmed = 1e9")
    await backend.run(last, first)
    assert await backend.verdicts(last) == [VALID]
    assert (await backend.record(first))["confirmed"] == 10**9


async def test_a_broadcast_credits_every_task_and_ends_only_when_cancelled(backend, connection):
    job = await one_job(connection, broadcast=True, target=Target.EVERYONE, outputs=OUT, max_errors=0)
    hosts = await backend.add_hosts(3)
    await backend.run(job, hosts[0], outcome=Outcome.ERROR)
    for host in hosts[1:]:
        await backend.run(job, host, b"%d" % host)
    assert await backend.verdicts(job) == [Verdict.NONE, VALID, VALID]
    assert await cancel_jobs(connection, [job], backend.now) == 1


async def test_cancelling_aborts_running_tasks_and_leaves_the_rest_alone(backend, connection):
    app = await add_app(connection)
    done, running, waiting, refused = await add_jobs(connection, app, 4)
    [other] = await add_jobs(connection, app)
    [host] = await backend.add_hosts(1)
    await backend.run(done, host)
    task = await backend.send(running, host)
    await fail_jobs(connection, {refused: "too big"}, backend.now)
    assert await cancel_batch(connection, 1, backend.now) == 2
    assert await connection.fetchval("SELECT abort FROM running_task") == Abort.ALWAYS
    await backend.report(task)
    await backend.settle()
    rows = await connection.fetch("SELECT position, job_id, ending FROM ended_job ORDER BY position")
    assert [tuple(row) for row in rows] == [
        (1, done, Ending.DONE),
        (2, refused, Ending.REFUSED),
        (3, running, Ending.CANCELLED),
        (4, waiting, Ending.CANCELLED),
    ]
    assert await backend.verdicts(running) == [Verdict.NONE]
    assert await backend.open_job(other)


@pytest.mark.parametrize("target", [Target.HOST, Target.USER])
async def test_a_job_for_one_host_or_user_waits_for_no_second_opinion(backend, connection, target):
    [host] = await backend.add_hosts(1)
    job = await one_job(connection, Handling(adaptive_quorum=2), target=target, target_id=1)
    await backend.run(job, host)
    assert await backend.ending(job) is Ending.DONE


async def test_a_time_out_that_is_read_after_the_late_report_changes_nothing(backend, connection):
    job = await one_job(connection, outputs=OUT)
    task = await backend.send(job, *await backend.add_hosts(1))
    backend.now += 2000
    await backend.step(DeadlineTask)
    await backend.report(task, b"42")
    time_out = await connection.fetchval("SELECT min(id) FROM ended_task")
    await apply_reports(connection, backend.project.settings, Random(0), backend.now, after=time_out, limit=9)
    await backend.settle()
    assert await backend.verdicts(job) == [VALID]
    assert await backend.violations() == []
