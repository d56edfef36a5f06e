"""What the planner learns, with the real scheduler and backend, on the test's clock."""

import math
import time

import pytest

from musterd.clock import DAY, HOUR
from musterd.jobs.plans import load_plans
from musterd.jobs.progress import list_batches
from musterd.learning.planning import plan_batch
from musterd.web.console.queries import batch_progress
from tests.planning.rounds import AN_HOUR, PLENTY, estimates, join, run
from tests.support.scheduler import report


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


@pytest.mark.parametrize(("strangers", "told"), [(1, HOUR), (3, HOUR / 100)])
async def test_among_many_hosts_it_takes_three_strangers_to_change_an_estimate(crowd, strangers, told):
    [honest, *_], first = await join(crowd, 10), await crowd.join()
    hosts = [first] + [await crowd.join(like=first if strangers == 1 else None) for _ in range(2)]
    await crowd.submit(100, fpops=AN_HOUR)
    await run(crowd, hosts, HOUR / 100)
    assert estimates(await honest.call(1)) == [pytest.approx(told, rel=0.01)]


async def test_a_batch_that_cannot_be_planned_does_not_stop_the_others(crowd, monkeypatch, caplog):
    def fail_for_the_first(batch, *rest):
        return plan_batch(batch, *rest) if batch.id > 1 else 1 / 0

    monkeypatch.setattr("musterd.planning.task.plan_batch", fail_for_the_first)
    for _ in range(2):
        await crowd.submit(1)
    await crowd.wait(60)
    plans = await load_plans(crowd.connection, [1, 2])
    assert plans[1].spare == math.inf > plans[2].spare
    assert caplog.text.count("batch 1 could not be planned") == 1


@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.parametrize("has_plan", [False, True])
async def test_an_estimate_that_was_put_right_is_not_corrected_again(crowd, factor, has_plan):
    hosts = await join(crowd, 3)
    await crowd.submit(6, fpops=AN_HOUR * factor, quorum=1, deadline=30 * DAY)
    for _ in range(2):
        await run(crowd, hosts, HOUR)
    await crowd.submit(60, fpops=AN_HOUR, quorum=1)
    await (crowd.wait(10) if has_plan else crowd.site.feed())
    told = estimates(await hosts[0].call(4, **PLENTY))
    assert 4 <= len(told) <= 12
    assert told == [pytest.approx(HOUR, rel=0.01)] * len(told)
    await crowd.wait(10)
    assert [batch.ends_by for batch in await list_batches(crowd.connection)] == [None, None]
