"""Limits decide how many jobs run, never which comes next."""

import asyncio
import random
from functools import partial

import pytest
from msgspec.structs import replace

from musterd.feeder import refill
from musterd.jobs import queues
from musterd.project.policy_watch import PolicyWatch
from musterd.queues.model import Limits, Queue, Resources, Running
from tests.queues.cycles import Cycle, job
from tests.queues.test_volunteers import running  # noqa: F401
from tests.support.catalog import add_app

LIMITS = {
    "max_running=2": Limits(max_running=2),
    "max_user_run=1": Limits(max_user_run=1),
    "max_group_run=2": Limits(max_group_run=2),
    "resources_available.ncpus=2": Limits(resources_available=Resources(ncpus=2)),
    "resources_available.mem=1000000000": Limits(resources_available=Resources(mem=1e9)),
    "resources_max.mem=500000000": Limits(resources_max=Resources(mem=5e8)),
}


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("of_queue", [False, True])
async def test_volunteers_get_what_the_cycle_would_start(running, limit, of_queue):  # noqa: F811
    """Jobs arrive and tasks end while a host keeps asking for more than the limit allows."""
    rng, waiting, started = random.Random(limit), [], {}
    order = rng.choice(["high_priority_first", "no_sort", "low_priority_first", "largest_memory_first"])
    async with running(f"sort_by={order}", *([] if of_queue else [limit])) as live:
        own = LIMITS[limit] if of_queue else Limits()
        await queues.add_queue(live.connection, Queue(name="B", priority=1, limits=own))
        await queues.change_queue(live.connection, "default", lambda queue: replace(queue, limits=own))
        known = list((await queues.load_queues(live.connection)).values())
        policy = PolicyWatch(live.site.project).current()
        for step in range(5):
            for number in range(10 if step == 0 else 2):
                wants = {
                    "queue": rng.choice(["default", "B"]),
                    "owner": rng.choice(["ann", "bob"]),
                    "priority": rng.choice([0, 1, 5]),
                }
                memory = rng.choice([1e8, 4e8, 9e8])
                await live.submit(f"j{step}x{number}", memory=memory, **wants)
                waiting.append(job(f"j{step}x{number}", mem=memory, **wants))
            ended = rng.sample(sorted(started), min(len(started), rng.randint(1, 2)))
            await live.host.call(0, [task for task in live.host.held if task.partition("_")[0] in ended])
            started = {name: each for name, each in started.items() if name not in ended}
            busy = [Running(each.queue, each.owner, 1, each.mem, 1) for each in started.values()]
            expected = Cycle(policy, waiting, known, running=busy).order.split()
            assert await live.take(99, report=False) == expected
            started |= {each.name: each for each in waiting if each.name in expected}
            waiting = [each for each in waiting if each.name not in started]


def batches(reply):
    return [result.name.partition("_")[0] for result in reply.results]


async def test_room_that_comes_while_a_host_waits_goes_to_the_best_job(running):  # noqa: F811
    async with running("max_running=1") as live:
        for priority in range(4):
            await live.submit(f"p{priority}", priority=priority)
        assert await live.take(1) == ["p3"]
        other, waits, freed = await live.site.host(), asyncio.Event(), asyncio.Event()
        run_pass = live.site.feeder.run_pass

        async def pass_after_the_report(connection):
            waits.set()
            await freed.wait()
            await run_pass(connection)

        live.site.feeder.run_pass = pass_after_the_report
        asking = asyncio.create_task(other.call(1))
        await waits.wait()
        await live.host.call(0, list(live.host.held))
        freed.set()
        assert batches(await asking) == ["p2"]


async def test_a_host_that_cannot_run_the_best_jobs_does_not_demote_them_for_others(running):  # noqa: F811
    async with running("max_running=1") as live:
        await live.submit("large", 3, memory=2e9, priority=1)
        await live.submit("small", 3, memory=1e8)
        small = await live.site.host(info={"m_nbytes": 1e9})
        for host, name in [(small, "small"), (live.host, "large")] * 2:
            assert await live.take(1, host) == [name]
            await host.call(0, list(host.held))


async def test_the_line_that_is_read_first_does_not_take_the_room(running, monkeypatch):  # noqa: F811
    """In a running server, which ranks afresh only now and then."""
    monkeypatch.setattr(refill, "RANK_SECONDS", 1e9)
    monkeypatch.setattr(refill._RateLimiter, "is_due", lambda _, seconds, share: seconds < 1e9)
    async with running("max_running=1") as live:
        live.site.feeder.run_pass = partial(live.site.feeder.run_pass, thorough=False)
        await live.site.feed()
        for name, priority in ("low", 0), ("high", 2), ("middle", 1):
            await live.submit(name, app=await add_app(live.connection, name), priority=priority)
        for name in "high", "middle", "low":
            assert await live.take(1) == [name]
            await live.host.call(0, list(live.host.held))


@pytest.mark.parametrize(
    ("policy", "first"),
    [("round_robin=true", "ab"), ("fair_share=true by_queue=false", "ab ba"), ("max_starve=60", "b")],
)
async def test_turns_and_starvation_hold_when_jobs_run_one_at_a_time(running, policy, first):  # noqa: F811
    async with running("max_running=1", *policy.split()) as live:
        await queues.add_queue(live.connection, Queue(name="B"))
        await live.submit("b", 9, owner="bob", queue="B", now=live.site.now - 61)
        await live.submit("a", 9, owner="ann")
        sent = ""
        for _ in range(8):
            sent += "".join(await live.take(9, report=False))
            await live.host.call(0, list(live.host.held))
        assert len(sent) == 8
        turns = first.split()
        assert all(sent[n : n + len(turns[0])] in turns for n in range(0, 8, len(turns[0])))
