"""When hosts are told to call again."""

import pytest

from musterd.clock import DAY, HOUR
from musterd.dispatch.polls import poll_interval
from musterd.scheduler.polling import REFRESH_SECONDS
from tests.support.catalog import add_app, add_jobs


@pytest.fixture
async def app(db):
    return await add_app(db)


async def add_hosts(db, count, called_at):
    await db.execute("VACUUM FULL host_state")  # pages that other tests have emptied would thin the sample
    await db.execute(
        "INSERT INTO host_state (host_id, rpc_at) "
        "SELECT (SELECT coalesce(max(host_id), 0) FROM host_state) + 1000000 + n, $2 "
        "FROM generate_series(1, $1) n",
        count,
        called_at,
    )


@pytest.mark.parametrize("hosts", [1, 10, 1000, 10**6, 10**8])
@pytest.mark.parametrize("load", [0, 0.5, 0.9, 2])
def test_polls_stay_within_their_budget(hosts, load):
    assert hosts / poll_interval(hosts, 50, load) <= 50


def test_polls_give_way_under_load():
    assert [poll_interval(10, 50, load) for load in (0, 0.5, 0.75, 1, 2)] == [3, 3, 6, 30, 30]


async def test_a_small_fleet_polls_often_unless_it_has_enough_work(start, db, app):
    host = await (await start()).host()
    assert 3 <= (await host.call(1)).next_rpc_delay <= 3.75
    await add_jobs(db, app)
    [task] = (await host.call(1)).results
    assert 60 <= (await host.call()).next_rpc_delay <= 75
    assert 3 <= (await host.call(0, [task.name])).next_rpc_delay <= 3.75


async def test_the_interval_follows_the_hosts_that_are_in_touch(start, db, app):
    site = await start()
    await add_hosts(db, 30_000, site.now - 60)  # more pages than are sampled
    host = await site.host()
    assert 300 < (await host.call(1)).next_rpc_delay < 1200
    site.now += 2 * HOUR
    assert (await host.call(1)).next_rpc_delay <= 3.75


async def test_a_busy_worker_lengthens_the_interval(start, app):
    site = await start()
    host = await site.host()
    await host.call(1)
    site.now += REFRESH_SECONDS
    site.scheduler._runner.polling.busy_seconds = REFRESH_SECONDS
    assert (await host.call(1)).next_rpc_delay >= 30


@pytest.mark.parametrize("setting", ["nowork_skip=true", "dont_send_jobs=true"])
async def test_hosts_that_skip_the_database_poll_and_count(start, db, app, setting):
    site = await start(setting)
    await add_hosts(db, 1000, site.now - 90 * DAY)
    host = await site.host()
    await host.call(1)
    skipped = await host.call(1)
    assert skipped.userid == 0 and 20 <= skipped.next_rpc_delay <= 26


@pytest.mark.parametrize(
    ("setting", "least", "most"),
    [
        ("max_polls_per_second=0", 0, 0),
        ("ended=true", 0, 0),
        ("next_rpc_delay=77", 77, 77),
        ("min_sendwork_interval=200", 202, 260),
    ],
)
async def test_settings(start, app, setting, least, most):
    host = await (await start(setting)).host()
    assert least <= (await host.call(1)).next_rpc_delay <= most
