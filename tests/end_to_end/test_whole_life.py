"""Jobs from submission to purge, through the real scheduler, feeder and backend."""

import hashlib
import io
from collections import Counter
from contextlib import asynccontextmanager
from random import Random

import pytest

from musterd.boinc.request import ReportedFile
from musterd.clock import DAY, HOUR
from musterd.files.upload_rows import read_contents
from musterd.model.jobs import OutputFile
from musterd.model.result_options import Handling
from musterd.model.tasks import Ending, Outcome, Verdict
from musterd.results.cancel import cancel_jobs
from musterd.results.delivery import mark_fetched, read_results
from musterd.server.backend import BACKGROUND_TASKS
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import untagged
from tests.support.scheduler import open_site, report

OUT = (OutputFile(open_name="out"),)
ABORTED_BY_USER = 203


@asynccontextmanager
async def whole_project(backend, seed=0, **settings):
    """The site runs on the backend's clock."""
    await backend.restart(**settings)
    async with open_site(backend.project, *(f"{k}={v}" for k, v in settings.items()), seed=seed) as site:

        async def post(body, post=site.post):
            site.now = backend.now
            await site.feed()
            return await post(body)

        site.post = post
        yield site


def right_answer(job_name):
    return f"the answer to {job_name}".encode()


async def computed(backend, result, content=None, *, upload=True):
    """Stores a task's output, and returns its report."""
    content = content or right_answer(untagged(result.wu_name))
    [name] = (file.file_name for file in result.files)
    replica, job_id, _ = map(int, name.split("_")[-3:])
    if upload:
        await backend.upload({"job_id": job_id, "replica": replica}, 0, content)
    return report(result.name, files=(ReportedFile(name, len(content), hashlib.md5(content).hexdigest()),))


class Volunteer:
    """Misbehaves in one way, half of the time."""

    HABITS = ("honest", "cheat", "fail", "abort", "skip upload", "vanish", "reset", "late", "repeat")

    def __init__(self, host, habit, backend, random):
        self.host, self.habit, self._backend, self._random = host, habit, backend, random
        self._finished = {}
        self._away_until = 0.0
        self.acknowledged = set()

    async def act(self):
        if self._backend.now < self._away_until:
            return
        habit = self.habit if self._random.random() < 0.5 else "honest"
        if habit in ("late", "vanish") and self.host.held:
            self._away_until = self._backend.now + (1.5 * DAY if habit == "late" else float("inf"))
            return
        if habit == "reset":
            self.host.held.clear()
        for name, result in self.host.held.items():
            if name not in self._finished and self._random.random() < 0.7:
                self._finished[name] = await self._compute(result, habit)
        reports = [self._finished[name] for name in self.host.held if name in self._finished]
        if habit == "repeat":
            reports = [*self._finished.values(), *reports]
        reply = await self.host.call(2, reports, lose_reply=habit == "repeat")
        self.acknowledged.update(reply.acked)

    async def _compute(self, result, habit):
        if habit in ("fail", "abort"):
            return report(result.name, 1 if habit == "fail" else ABORTED_BY_USER)
        lie = b"%d" % self._random.getrandbits(64) if habit == "cheat" else None
        return await computed(self._backend, result, lie, upload=habit != "skip upload")


async def submit_mixed_jobs(backend, connection):
    shared = backend.files.add_input(io.BytesIO(b"shared"), "in")
    plain = await add_app(connection, "plain", outputs=OUT, handling=Handling(accelerate=True))
    adaptive = await add_app(connection, "adaptive", outputs=OUT, handling=Handling(adaptive_quorum=2))
    common = {"deadline": DAY, "inputs": (shared,), "credit": 1.0}
    return [
        *await add_jobs(connection, plain, 25, name="pair", quorum=2, **common),
        *await add_jobs(connection, plain, 10, name="spare", quorum=2, replicas=3, **common),
        *await add_jobs(connection, plain, 10, name="tight", quorum=2, max_errors=0, max_tasks=3, **common),
        *await add_jobs(connection, plain, 10, name="single", **common),
        *await add_jobs(connection, adaptive, 10, name="adaptive", **common),
    ]


@pytest.mark.parametrize("seed", range(2))
async def test_unreliable_hosts_get_every_job_ended_rightly_and_credited_once(backend, connection, seed):
    random = Random(seed)
    jobs = await submit_mixed_jobs(backend, connection)
    async with whole_project(backend, seed) as site:
        volunteers = [Volunteer(await site.host(), habit, backend, random) for habit in 2 * Volunteer.HABITS]
        for turn in range(2000):
            if not await connection.fetchval("SELECT count(*) FROM open_job"):
                break
            backend.now += random.uniform(0, HOUR)
            await random.choice(volunteers).act()
            await backend.step(*random.sample(BACKGROUND_TASKS, 2))
            if turn % 40 == 20:
                await cancel_jobs(connection, [random.choice(jobs)], backend.now)
                assert await backend.violations() == []
        else:
            pytest.fail("some jobs never ended")
        for volunteer in volunteers:
            await volunteer.act()
    await backend.settle(2 * DAY)
    assert await backend.violations() == []

    ended = [answer for batch in range(1, 6) for answer in await read_results(connection, batch, 0, 100)]
    assert sorted(answer.job.id for answer in ended) == jobs
    for answer in ended:
        if answer.job.state == "done" and answer.job.name.startswith(("pair", "spare", "tight")):
            key = answer.outputs[0].output.key
            assert await read_contents(connection, [key]) == {key: right_answer(answer.job.name)}
    assert sum(answer.job.state == "done" for answer in ended) > 45

    tasks = await connection.fetch("SELECT * FROM task")
    valid = Counter(task["host_id"] for task in tasks if task["verdict"] == Verdict.VALID)
    assert dict(await connection.fetch("SELECT id, total_credit FROM host WHERE total_credit > 0")) == valid
    reported = {task["name"] for task in tasks if task["outcome"] != Outcome.NO_REPLY}
    assert set().union(*(volunteer.acknowledged for volunteer in volunteers)) <= reported
    assert {task["outcome"] for task in tasks} >= {Outcome.ERROR, Outcome.NO_REPLY, Outcome.USER_ABORT}
    assert {task["verdict"] for task in tasks} >= {Verdict.VALID, Verdict.INVALID}


@pytest.mark.parametrize("fault", ["error", "time-out"])
async def test_a_faulty_host_gets_one_task_a_day_until_it_does_well(backend, connection, fault):
    """BOINC/boinc#6724."""
    await add_jobs(connection, await add_app(connection), 50, deadline=DAY)
    async with whole_project(backend, daily_result_quota=8) as site:
        host = await site.host(info={"p_ncpus": 1})
        hungry = {"cpu_req_secs": 1e6, "work_req_seconds": 1e6}
        assert len((await host.call(1, **hungry)).results) == 8
        if fault == "error":
            await host.call(0, [report(name, 1) for name in host.held])
        await backend.settle(DAY + 1)
        host.held.clear()
        assert len((await host.call(1, **hungry)).results) == 1
        backend.now += 100
        await host.call(0, list(host.held))
        await backend.settle(DAY)
        assert len((await host.call(1, **hungry)).results) == 2


@pytest.mark.parametrize("boundary", [2**31, 2**32])
async def test_ids_past_32_bits_go_from_submission_to_purge(backend, connection, boundary):
    """BOINC/boinc#4276."""
    for (sequence,) in await connection.fetch("SELECT oid FROM pg_class WHERE relkind = 'S'"):
        await connection.execute("SELECT setval($1::oid, $2)", sequence, boundary - 2)
    file = backend.files.add_input(io.BytesIO(b"input"), "in")
    apps = [await add_app(connection, name, outputs=OUT) for name in "ab"]
    jobs = [job for app in apps for job in await add_jobs(connection, app, 2, quorum=2, inputs=(file,))]
    async with whole_project(backend) as site:
        for outcome in ("fail", "succeed", "succeed"):
            host = await site.host()
            results = (await host.call(4)).results
            backend.now += 100
            await host.call(
                0, [report(r.name, 1) if outcome == "fail" else await computed(backend, r) for r in results]
            )
            await backend.settle()
        assert (await host.call()).user_total_credit > 0
    assert min(jobs) < boundary <= min(host.id, max(jobs))
    assert [await backend.ending(job) for job in jobs] == [Ending.DONE] * 4
    for batch in (boundary - 1, boundary):
        await mark_fetched(connection, batch, 2)
    for _ in range(3):
        await backend.settle(31 * DAY)
    assert (
        await connection.fetchval("SELECT count(*) FROM (SELECT FROM batch UNION SELECT FROM upload) t") == 0
    )
    assert [path for path in backend.project.files_folder.rglob("*") if path.is_file()] == []
    assert await backend.violations() == []


async def test_absurdly_quick_results_leave_the_time_limit_above_an_hour(backend, connection):
    """BOINC/boinc#1184."""
    await add_jobs(connection, await add_app(connection), 21)
    async with whole_project(backend) as site:
        host = await site.host()
        await host.call(1)
        for _ in range(20):
            backend.now += 1
            await backend.settle()
            reply = await host.call(
                1, [report(name, final_elapsed_time=1, final_cpu_time=1) for name in host.held]
            )
    assert (await backend.record(host.id))["speed_samples"] == 19
    [job], [version] = reply.workunits, reply.versions
    assert job.rsc_fpops_bound / version.flops > HOUR
