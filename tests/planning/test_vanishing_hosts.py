"""The load tester's hosts against a real server."""

import asyncio
import time

import pytest

from musterd.accounts.users import create_account
from musterd.jobs.progress import count_jobs
from musterd.synthetic.fleet import Fleet, Group
from musterd.synthetic.load.plan import Pace, Phase, Plan, Workload
from musterd.synthetic.load.shard_pool import ShardPool
from musterd.synthetic.sim.work import REFERENCE_FLOPS
from tests.support.catalog import add_app, add_jobs

JOBS, HOSTS, DEADLINE = 600, 20, 7200
_LEFT_BEHIND = """
SELECT count(*), max(e.ended_at - r.sent_at) FROM running_task r JOIN ended_job e USING (job_id)
WHERE (SELECT rpc_at FROM host_state WHERE host_id = r.host_id) < e.ended_at - 3
"""


@pytest.mark.slow
async def test_others_finish_a_vanished_hosts_tasks_long_before_their_deadline(serve, connection):
    keys = [(await create_account(connection, f"{n}@example.org", now=0)).authenticator for n in range(HOSTS)]
    app = await add_app(connection)
    await add_jobs(connection, app, JOBS, fpops=REFERENCE_FLOPS, deadline=DEADLINE, now=time.time())
    fleet = Fleet(groups=(Group(cpus=2), Group(cpus=2, vanish=0.3, weight=0.3)))
    plan = Plan(url=serve().url, keys=tuple(keys), fleet=fleet, hosts=HOSTS, workload=Workload.FLEET)
    give_up = time.monotonic() + DEADLINE / 20
    with ShardPool(plan) as hosts:
        while (await count_jobs(connection)).done < JOBS:
            assert time.monotonic() < give_up
            await asyncio.to_thread(hosts.run, Phase(pace=Pace.OPEN, seconds=1, rate=20, concurrency=8))
    left_behind, longest_wait = await connection.fetchrow(_LEFT_BEHIND)
    print(f"{left_behind} tasks were left behind; their jobs ended within {longest_wait:.0f} s of sending")
    assert left_behind >= 5
    assert longest_wait < DEADLINE / 20
