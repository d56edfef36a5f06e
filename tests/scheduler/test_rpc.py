"""Requests through the scheduler, the feeder and the database."""

from tests.support.catalog import add_app, add_jobs
from tests.support.scheduler import open_site


async def test_a_host_registers_gets_tasks_and_reports_them(project, connection):
    await add_jobs(connection, await add_app(connection), 5, name="job")
    async with open_site(project) as site:
        host = await site.host()
        first = await host.call(2)
        assert first.hostid
        assert list(host.held) == ["job_0_0", "job_1_0"]
        second = await host.call(1, ["job_0_0"])
        assert not second.hostid
        assert list(second.acked) == ["job_0_0"]
        assert list(host.held) == ["job_1_0", "job_2_0"]
    assert await connection.fetchval("SELECT array_agg(outcome) FROM ended_task") == [1]
    assert await connection.fetchval("SELECT array_agg(name ORDER BY name) FROM running_task") == list(
        host.held
    )


async def test_lost_replies_bring_the_same_tasks(project, connection):
    await add_jobs(connection, await add_app(connection), 50, name="job")
    async with open_site(project, "max_jobs_in_progress=[{jobs = 2}]") as site:
        host = await site.host()
        for _ in range(10):
            reply = await host.call(4, lose_reply=True)
            assert sorted(result.name for result in reply.results) == ["job_0_0", "job_1_0"]


async def test_a_runnable_job_is_found_behind_thousands_of_its_lane_that_are_too_big(project, connection):
    app = await add_app(connection)
    await add_jobs(connection, app, 3000, name="big", memory=1.0e9)
    await add_jobs(connection, app, 5, name="small", memory=0.6e9)
    async with open_site(project, "shmem_work_items=100") as site:
        host = await site.host(info={"m_nbytes": 0.8e9})
        await host.call(1)
        assert list(host.held) == ["small_0_0"]
        assert site.feeder_passes <= 2


async def test_replicas_go_to_different_users(project, connection):
    await add_jobs(connection, await add_app(connection), 1, name="job", quorum=2)
    async with open_site(project) as site:
        first = await site.host()
        twin, other = await site.host(first.request.authenticator), await site.host()
        assert len((await first.call(2)).results) == 1
        refused = await twin.call(1)
        assert not refused.results
        assert "already had a task" in refused.messages[0].text
        assert [result.name for result in (await other.call(1)).results] == ["job_0_1"]
