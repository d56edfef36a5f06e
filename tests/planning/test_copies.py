"""Copies of the tasks that hold a batch up."""

import pytest

from musterd.boinc.request import TimeStats
from musterd.clock import DAY, HOUR
from musterd.model.tasks import Ending, Stage, Verdict
from tests.planning.rounds import AN_HOUR, PLENTY, finish, hand_in, join, run
from tests.support.replies import jobs


async def test_a_silent_hosts_tasks_are_copied_and_the_loser_is_aborted_or_credited(crowd):
    await crowd.backend.restart(max_polls_per_second=0)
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


@pytest.mark.parametrize(("hosts_call", "growth"), [(False, (1.2, 2)), (True, (3, 10))])
async def test_lost_copies_are_copied_again_more_slowly_above_all_if_their_hosts_still_call(
    crowd, hosts_call, growth
):
    [job, *_], waits = await crowd.submit(4, fpops=AN_HOUR, quorum=1, deadline=30 * DAY), []
    hosts = await join(crowd, 7)
    await hosts[0].call(1)
    await run(crowd, hosts[4:], HOUR)
    for number, host in enumerate(hosts[1:5], 1):
        waits.append(0)
        while not (await crowd.backend.open_job(job))["unsent"]:
            assert waits[-1] < 30
            waits[-1] += 1
            await crowd.wait(HOUR)
            for holder in hosts[:number] if hosts_call else ():
                await holder.call(0)
        assert jobs(await host.call(1))
    assert growth[0] <= waits[-1] / waits[1] <= growth[1], waits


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


async def test_the_task_of_a_host_that_seems_to_be_off_is_copied_long_before_it_counts_as_lost(crowd):
    """It would take four hours on average. But either it is done in one, or it is off for 18."""
    await crowd.backend.restart(max_polls_per_second=0)
    laptop = await crowd.join(vouched=True, time_stats=TimeStats(on_frac=0.25, active_frac=1.0))
    others = await join(crowd, 3)
    [job, *_] = await crowd.submit(4, fpops=AN_HOUR, quorum=1)
    await laptop.call(1)
    await run(crowd, others, HOUR)
    assert not (await crowd.backend.open_job(job))["unsent"]
    await crowd.wait(HOUR)
    assert (await crowd.backend.open_job(job))["stage"] == Stage.URGENT


async def test_a_copy_that_no_quick_host_comes_for_goes_to_a_slower_one(crowd):
    silent, *quick = await join(crowd, 10)
    slow = await crowd.join(vouched=True, info={"p_fpops": 2e8})
    [job, *_] = await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await silent.call(1)
    await run(crowd, quick, HOUR)
    await crowd.wait(2 * HOUR)
    assert (await crowd.backend.open_job(job))["stage"] == Stage.URGENT
    assert not jobs(await slow.call(1))
    for _ in range(5):
        await crowd.wait(HOUR)
    assert jobs(await slow.call(1))


async def test_in_a_small_fleet_the_end_of_a_long_queue_moves_to_an_idle_host(crowd):
    greedy = await crowd.join(vouched=True)
    await crowd.submit(40, fpops=AN_HOUR / 60, quorum=1)
    await crowd.wait()
    held = jobs(await greedy.call(4, **PLENTY))
    assert len(held) == 40
    idle = await crowd.join(like=greedy)
    await crowd.wait(70)
    await hand_in(crowd, greedy, list(greedy.held)[:4], 60)
    for _ in range(2):
        await crowd.wait(10)
    moved = jobs(await idle.call(4))
    assert len(moved) == 4
    assert set(moved) <= set(held[-16:])
