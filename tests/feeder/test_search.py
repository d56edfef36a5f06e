"""The search for jobs that a host can run, against a plain filter."""

import random
from unittest.mock import patch

from musterd.dispatch import search as searching
from musterd.dispatch.feeder_state import Needs
from musterd.dispatch.search import LAST_ID, Criteria, Search
from musterd.feeder.search import take_step, with_job_range
from musterd.jobs import submit
from musterd.model.jobs import JobSpec, NewJob
from tests.support.catalog import add_app


def amount(rng, least):
    """Often one of a few values, so that limits are met exactly."""
    return least * rng.choice([1, 1.25, 1.5, rng.uniform(1, 1.9)])


def random_spec(rng, app, **fields):
    needs = {name: amount(rng, 1024) for name in ("memory", "disk", "fpops", "deadline")}
    needs |= {name: rng.choice([0, amount(rng, 1024)]) for name in ("bandwidth", "walltime")}
    needs["deadline"] = max(needs["deadline"], 2 * needs["walltime"])  # as admission would raise it
    return JobSpec(app_id=app.id, **needs, **fields)


async def test_a_search_finds_what_a_plain_filter_does(db):
    rng, app, jobs = random.Random(1), await add_app(db), []
    for _ in range(3):
        specs = [random_spec(rng, app) for _ in range(30)]
        new = [NewJob(spec=rng.choice(specs), priority=rng.randrange(-2, 3)) for _ in range(80)]
        batch = await submit.submit(db, specs[0], new, now=0)
        for job_id, job in enumerate(new, batch.first_job):
            barred = [rng.randrange(-4, 5) or 9 for _ in range(rng.choice([0, 1, 2, 3, 14]))]
            jobs.append((job_id, barred, batch.id, job))
    await db.executemany(
        "UPDATE open_job SET line_id = 0, stage = 1, barred = $2 WHERE id = $1", [job[:2] for job in jobs]
    )
    outcomes = set()
    for _ in range(60):
        room = Criteria(
            **{name: amount(rng, 1024) for name in ("memory", "disk", "bandwidth")},
            delay=rng.choice([float("-inf"), 500.0]),
            seconds_per_fpop=rng.uniform(0.2, 0.8),
            priority_limit=rng.choice([LAST_ID, 1, -1]),
            walltime=rng.choice([float("inf"), amount(rng, 1024)]),
            bars=(rng.randrange(1, 5), -rng.randrange(1, 5)),
            min_job=rng.choice([0, rng.choice(jobs)[0]]),
            max_batch=rng.choice([LAST_ID, rng.choice(jobs)[2]]),
        )
        expected = {
            job_id: -job.priority
            for job_id, barred, batch_id, job in jobs
            if job.spec.memory <= room.memory and job.spec.disk <= room.disk
            if job.spec.bandwidth <= room.bandwidth and (job.spec.walltime or float("inf")) <= room.walltime
            if room.delay + job.spec.fpops * room.seconds_per_fpop <= job.spec.deadline
            if job.priority < room.priority_limit and not set(barred) & set(room.bars)
            if job_id >= room.min_job and batch_id <= room.max_batch and job_id % 7
        }
        outcomes.add(bool(expected))
        room = await with_job_range(db, room)
        # Each order alone, in short steps, and never content with what it has found.
        with patch.multiple(searching, _STEP_ENTRIES=2, _FIRST_IN_TURN=9, _STEPS_AFTER_A_FIND=10**6):
            for order in searching.Order:
                search = Search(
                    (0, 1, 0, 0), room, Needs(0, 0, 0, 0, 1e9), 10**6, orders=[order],
                    is_known=lambda job_id: job_id % 7 == 0,
                    cursor=(0, jobs[100][0]) if order is order.IN_TURN else None,
                )  # fmt: skip
                while search.starts:
                    await take_step(db, [search])
                assert search.found == expected, order
    assert outcomes == {False, True}
