"""The planner with the real scheduler and backend, on the test's clock."""

import time

import pytest
from msgspec.structs import replace

from musterd.clock import DAY, HOUR
from musterd.jobs.progress import list_batches
from musterd.model.tasks import Ending, Stage, Verdict
from musterd.web.console.queries import batch_progress
from tests.support.replies import jobs, said
from tests.support.scheduler import report
from tests.support.volunteers import open_volunteers

AN_HOUR = 3.6e12
"""In fpops, on the tests' hosts."""
PLENTY = {"cpu_req_secs": 20 * DAY, "work_req_seconds": 20 * DAY}


@pytest.fixture
async def crowd(project, pool, connection):
    async with open_volunteers(project, pool, connection) as crowd:
        yield crowd


async def join(crowd, count, **fields):
    return [await crowd.join(vouched=True, **fields) for _ in range(count)]


async def finish(crowd, hosts, seconds, answer=b"right", after=None):
    """The hosts report all that they hold as having run for `seconds`, and the planner hears of it."""
    await crowd.wait(after or seconds + 10)
    for host in hosts:
        times = {"final_elapsed_time": seconds, "final_cpu_time": seconds}
        await host.call(0, [replace(await crowd.upload(name, answer), **times) for name in host.held])
    await crowd.wait()
    await crowd.wait(HOUR)


async def run(crowd, hosts, seconds, **options):
    for host in hosts:
        assert len((await host.call(1)).results) == 1
    await finish(crowd, hosts, seconds, **options)


def estimates(reply):
    """In seconds, as the client works them out."""
    return [workunit.rsc_fpops_est / reply.versions[0].flops for workunit in reply.workunits]


@pytest.mark.parametrize("factor", [0.01, 100])
async def test_three_results_correct_a_wrong_estimate_for_every_host_and_for_that_batch_alone(crowd, factor):
    *early, late = await join(crowd, 4)
    await crowd.submit(7, fpops=AN_HOUR * factor, quorum=1, deadline=30 * DAY)
    assert estimates(await late.call(1)) == [pytest.approx(HOUR * factor)]
    await run(crowd, early, HOUR)
    assert estimates(await late.call(3)) == [pytest.approx(HOUR, rel=0.01)] * 3

    await crowd.submit(4, fpops=AN_HOUR, quorum=1, deadline=300 * DAY)
    await run(crowd, early, HOUR)
    assert estimates(await late.call(1)) == [pytest.approx(HOUR, rel=0.01)]


async def test_tasks_that_are_stopped_at_the_bound_lengthen_it(crowd):
    hosts = await join(crowd, 4)
    await crowd.submit(10, fpops=AN_HOUR / 100, quorum=1)
    for host in hosts[:3]:
        await host.call(1)
    await crowd.wait(HOUR + 60)
    for host in hosts[:3]:
        await host.call(0, [report(name, 197, final_elapsed_time=HOUR + 1) for name in host.held])
    await crowd.wait()
    await crowd.wait(HOUR)
    reply = await hosts[3].call(1)
    assert reply.workunits[0].rsc_fpops_bound / reply.versions[0].flops == pytest.approx(100 * HOUR)


async def test_a_small_batch_is_shared_out_and_a_slow_host_gets_the_next(crowd):
    quick, slow = await join(crowd, 10), await crowd.join(vouched=True, info={"p_fpops": 1e8})
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await run(crowd, quick, HOUR)
    await crowd.submit(40, fpops=AN_HOUR, quorum=1)
    await crowd.wait(10)
    assert 4 <= len((await quick[0].call(4, **PLENTY)).results) <= 8
    assert "other computers will return sooner" in said(await slow.call(1))
    await crowd.submit(1, fpops=AN_HOUR / 100, quorum=1)
    await crowd.wait(10)
    assert estimates(await slow.call(2)) == [pytest.approx(HOUR / 10, rel=0.01)]

    await crowd.wait(DAY)
    await crowd.wait(HOUR)
    assert jobs(await slow.call(1)), "jobs that no quicker host has come for go to any"


async def test_a_stranger_gets_a_task_for_each_processor_until_it_returns_one(crowd):
    await join(crowd, 10)
    stranger = await crowd.join(info={"p_fpops": 3e9})
    await crowd.submit(100, fpops=AN_HOUR / 60, quorum=1)
    await crowd.wait(60)
    assert len((await stranger.call(4, **PLENTY)).results) == 4
    assert "until it reports" in said(await stranger.call(4, **PLENTY))
    await finish(crowd, [stranger], 60)
    assert len((await stranger.call(4, **PLENTY)).results) > 20


async def test_a_host_is_held_to_the_pace_that_it_has_shown(crowd):
    """Both claim to be always on. One takes ten times as long to return a task as to run it."""
    prompt, tardy = await join(crowd, 2)
    await crowd.submit(20, fpops=4 * AN_HOUR, quorum=1, deadline=2 * DAY)
    await run(crowd, [prompt], 4 * HOUR)
    for _ in range(2):
        await run(crowd, [tardy], 4 * HOUR, after=40 * HOUR)
    assert "miss a deadline" in said(await tardy.call(1, estimated_delay=12 * HOUR))
    assert jobs(await prompt.call(1, estimated_delay=12 * HOUR))


async def test_a_silent_hosts_tasks_are_copied_and_the_loser_is_aborted_or_credited(crowd):
    silent = await crowd.join(vouched=True)
    others = [await crowd.join(like=silent) for _ in range(3)]
    ids = await crowd.submit(5, fpops=AN_HOUR)
    await silent.call(2)
    await run(crowd, others, HOUR)
    assert not (await others[0].call(2)).results
    await crowd.wait(2 * HOUR)
    assert [(await crowd.backend.open_job(job))["stage"] for job in ids[:2]] == [Stage.URGENT] * 2
    assert not (await (await crowd.join()).call(2)).results, "a copy is not for a stranger"
    assert len((await others[0].call(2)).results) == 2
    await finish(crowd, others[:1], HOUR)
    assert await crowd.endings() == {Ending.DONE: 5}

    started, queued = silent.held
    reply = await silent.call(0, [await crowd.upload(started, b"another seed")])
    assert [task.name for task in reply.aborts_if_not_started] == [queued]
    await crowd.wait()
    loser, winner = await crowd.backend.tasks(ids[0])
    assert (loser["verdict"], loser["credit"]) == (Verdict.VALID, winner["credit"])
    assert winner["credit"] > 0


async def test_copies_that_are_lost_are_copied_again_ever_more_slowly(crowd):
    [job, *_], waits = await crowd.submit(4, fpops=AN_HOUR, quorum=1), []
    hosts = await join(crowd, 7)
    await hosts[0].call(1)
    await run(crowd, hosts[4:], HOUR)
    for host in hosts[1:5]:
        waits.append(0)
        while not (await crowd.backend.open_job(job))["unsent"]:
            assert waits[-1] < DAY
            waits[-1] += 2 * HOUR
            await crowd.wait(2 * HOUR)
        assert jobs(await host.call(1))
    assert waits[-1] > waits[-2]


async def test_no_copy_exceeds_a_jobs_limit_and_none_is_made_without_learning(crowd):
    [silent] = await join(crowd, 1)
    [limited] = await crowd.submit(1, quorum=1, max_tasks=1)
    [free] = await crowd.submit(1, quorum=1)
    await silent.call(2)
    await crowd.backend.restart(learn=False)
    await crowd.wait(3 * DAY)
    assert [(await crowd.backend.open_job(job))["unsent"] for job in (limited, free)] == [0, 0]
    await crowd.backend.restart()
    await crowd.wait()
    assert [(await crowd.backend.open_job(job))["unsent"] for job in (limited, free)] == [0, 1]


async def test_status_and_the_console_give_the_end_as_a_range(crowd, cli):
    crowd.site.now = crowd.backend.now = time.time()
    hosts, connection = await join(crowd, 3), crowd.connection
    await crowd.submit(30, fpops=AN_HOUR, quorum=1)
    await crowd.wait()
    assert (await list_batches(connection))[0].ends_by is None
    for _ in range(3):
        await run(crowd, hosts, HOUR)
    [batch] = await list_batches(connection)
    assert batch.ends_after < crowd.site.now + 7 * 2 * HOUR < batch.ends_by
    [shown] = await batch_progress(connection, crowd.site.now, None, limit=1)
    assert (shown.ends_after, shown.ends_by) == (batch.ends_after, batch.ends_by)
    assert (await batch_progress(connection, batch.ends_by, None, limit=1))[0].ends_by is None
    assert " h to " in cli("status").stdout

    cli("cancel", "--batch", batch.id)
    assert (await list_batches(connection))[0].ends_by is None
    await crowd.wait()
    assert not await connection.fetch("TABLE batch_plan")
