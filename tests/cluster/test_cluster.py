"""The backend's cluster duty on a real database, with nodes played by hand."""

import asyncio
import logging

import msgspec
import pytest

from musterd.accounts.users import erase_account
from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.clock import DAY
from musterd.cluster import nodes
from musterd.cluster.cycle_task import START_DELAY, WALLTIME_GRACE, ClusterTask
from musterd.diagnostics.job_reasons import explain_jobs
from musterd.errors import MusterdError
from musterd.files.faults import clear_fault, record_fault
from musterd.jobs import fair_share_usage, queues
from musterd.jobs.wait_reasons import time_text
from musterd.model.jobs import OutputFile
from musterd.model.launcher import LAUNCHER_NAME, STATUS_FILE
from musterd.model.tasks import Abort, Ending
from musterd.queues.model import Queue, Reason
from tests.support.backend import Backend
from tests.support.catalog import PLATFORM, add_app, add_jobs, add_version, input_file
from tests.support.requests import nvidia

TIMEOUT = 600


class Cluster:
    """Two nodes, n0 and n1, with 2 CPUs and 4 GB each."""

    def __init__(self, backend, connection, app, hosts):
        self.backend, self.connection, self.app, self.hosts = backend, connection, app, hosts

    async def submit(self, count=1, **fields):
        return await add_jobs(
            self.connection, self.app, count, now=self.backend.now, **{"queue": "c"} | fields
        )

    async def run(self, seconds=1, silent=()):
        """In steps that are short enough for the duty to know that it has been listening."""
        while seconds > 0:
            self.backend.now += min(seconds, 200)
            seconds -= 200
            calling = [host for host in self.hosts if host not in silent]
            await self.connection.execute(
                "UPDATE host_state SET rpc_at = $2 WHERE host_id = ANY ($1)", calling, self.backend.now
            )
            await self.backend.settle()

    async def places(self, ids):
        targets = dict(await self.connection.fetch("SELECT id, target_id FROM open_job"))
        return [self.hosts.index(targets[job_id]) if targets[job_id] else None for job_id in ids]

    async def comments(self, ids):
        comments = await explain_jobs(self.connection, self.backend.project, ids, self.backend.now)
        return [comments[job_id].text if job_id in comments else None for job_id in ids]


@pytest.fixture
async def cluster(project, pool, connection):
    async with Backend(project, pool) as backend:
        hosts = await backend.add_hosts(2)
        request = SchedulerRequest(platform_name=PLATFORM, host_info=HostInfo(p_ncpus=2, m_nbytes=4e9))
        for number, host in enumerate(hosts):
            await connection.execute(
                "UPDATE host_description SET request = $2 WHERE host_id = $1",
                *(host, msgspec.json.encode(request).decode()),
            )
            await nodes.add_node(connection, host, f"n{number}", nodes.NodeSizes(), number)
        await connection.execute("UPDATE host_state SET rpc_at = DEFAULT")
        await queues.add_queue(connection, Queue(name="c", cluster=True))
        yield Cluster(backend, connection, await add_app(connection), hosts)


async def test_b13_running_jobs_keep_their_comments_and_others_change_only_with_the_reason(cluster, caplog):
    caplog.set_level(logging.INFO)
    await cluster.backend.restart(strict_fifo=True, load_balancing=True)
    ids = [*await cluster.submit(2), *await cluster.submit(ncpus=2), *await cluster.submit()]
    await cluster.run()
    assert await cluster.places(ids) == [0, 1, None, None]
    started = [f"started on n{number} at 2027-01-15T08:00:01Z" for number in (0, 1)]
    assert await cluster.comments(ids) == [*started, Reason.NODES_BUSY, Reason.BEHIND]

    versions = "SELECT array_agg(xmin::text ORDER BY job_id) FROM job_comment"
    written, logged = await cluster.connection.fetchval(versions), caplog.messages
    task = await cluster.backend.send(ids[0], cluster.hosts[0])
    await cluster.run()
    await cluster.backend.restart(strict_fifo=True, load_balancing=True)
    await cluster.run()
    assert (await cluster.connection.fetchval(versions), caplog.messages) == (written, logged)
    assert len(logged) == 4

    await cluster.connection.execute("UPDATE queue SET started = false")
    await cluster.run()
    assert await cluster.comments(ids) == [*started, Reason.QUEUE_STOPPED, Reason.QUEUE_STOPPED]

    await cluster.connection.execute("UPDATE queue SET started = true")
    await cluster.backend.report(task)
    await cluster.run()
    assert await cluster.places(ids[1:]) == [1, 0, 1]
    assert await cluster.comments(ids[:1]) == started[:1]


async def test_memory_is_not_overcommitted_and_a_job_too_big_for_any_node_fails(cluster):
    ids, (wide,) = await cluster.submit(3, memory=3e9), await cluster.submit(ncpus=3)
    await cluster.run()
    assert await cluster.places(ids) == [0, 1, None]
    reason = await cluster.connection.fetchval("SELECT reason FROM ended_job WHERE job_id = $1", wide)
    assert reason.startswith("can never run: no node has 3 CPUs")


async def test_a_job_goes_only_to_a_node_that_meets_its_plan_class(cluster):
    db, info = cluster.connection, HostInfo(p_ncpus=2, m_nbytes=4e9)
    with_gpu = msgspec.json.encode(
        SchedulerRequest(platform_name=PLATFORM, host_info=info, coprocs=(nvidia(),))
    )
    await db.execute(
        "UPDATE host_description SET request = $2 WHERE host_id = $1", cluster.hosts[1], with_gpu.decode()
    )
    ids = []
    for plan_class in ("cuda", "docker"):
        cluster.app = await add_app(db, plan_class, [{"plan_class": plan_class}])
        ids += await cluster.submit()
    await cluster.run()
    assert await cluster.places(ids[:1]) == [1]
    reason = await db.fetchval("SELECT reason FROM ended_job WHERE job_id = $1", ids[1])
    assert reason.startswith("can never run") and reason.endswith(f"{PLATFORM} (docker)")


@pytest.mark.parametrize("kind", ["deprecated", "beta"])
async def test_a_job_waits_without_a_node_until_a_version_can_be_sent(cluster, kind):
    usual, cluster.app = cluster.app, await add_app(cluster.connection, kind, [{kind: True}])
    stuck = await cluster.submit(ncpus=2)
    await cluster.run()
    assert await cluster.places(stuck) == [None]
    assert await cluster.comments(stuck) == [Reason.NO_VERSION]

    unusual, cluster.app = cluster.app, usual
    later = await cluster.submit(ncpus=2)
    await cluster.backend.restart(strict_fifo=True)
    await cluster.run()
    assert await cluster.places(stuck + later) == [None, 0]

    await add_version(cluster.connection, unusual, version_num=101)
    await cluster.run()
    assert await cluster.places(stuck) == [1]


async def test_a_test_version_goes_only_to_a_node_that_allows_it(cluster):
    db = cluster.connection
    await db.execute("UPDATE account SET project_prefs = '<venue name=\"lab\"><allow_beta_work/></venue>'")
    await db.execute("UPDATE host SET venue = 'lab' WHERE id = $1", cluster.hosts[1])
    cluster.app = await add_app(db, "new", [{"beta": True}])
    ids = await cluster.submit(3)
    await cluster.run()
    assert await cluster.places(ids) == [1, 1, None]


@pytest.mark.parametrize(
    ("switch", "reason"), [("dont_send_jobs", Reason.NOT_SENDING), ("maintenance", Reason.MAINTENANCE)]
)
async def test_nothing_is_placed_that_could_not_be_sent(cluster, switch, reason):
    await cluster.backend.restart(**{switch: True})
    ids = await cluster.submit()
    await cluster.run()
    assert (await cluster.places(ids), await cluster.comments(ids)) == ([None], [reason])
    await cluster.backend.restart(**{switch: False})
    await cluster.run()
    assert await cluster.places(ids) == [0]


async def test_jobs_with_outputs_are_not_placed_while_uploads_cannot_be_stored(cluster, connection):
    await record_fault(connection, "machine", "1", "No space left on device", 0)
    ids = await cluster.submit(outputs=(OutputFile(open_name="out"),)) + await cluster.submit(outputs=())
    await cluster.run()
    assert await cluster.places(ids) == [None, 0]
    assert await cluster.comments(ids[:1]) == [Reason.STORAGE]
    await clear_fault(connection, "machine", "1")
    await cluster.run()
    assert None not in await cluster.places(ids)


async def test_jobs_past_a_lowered_limit_wait_for_the_next_cycle(cluster, monkeypatch):
    monkeypatch.setattr("musterd.cluster.placements.MAX_CANDIDATES", 1)
    ids = await cluster.submit(2)
    await cluster.run()
    assert await cluster.places(ids) == [0, None]
    await cluster.run()
    assert await cluster.places(ids) == [0, 0]


async def test_the_owner_of_a_node_is_not_erased_from_under_its_jobs(cluster):
    db, ids = cluster.connection, await cluster.submit()
    await cluster.run()
    owner = await db.fetchval("SELECT user_id FROM host WHERE id = $1", cluster.hosts[0])
    with pytest.raises(MusterdError, match="node n0"):
        await erase_account(db, owner, cluster.backend.now)
    await cluster.run(2 * TIMEOUT, silent=cluster.hosts[:1])
    assert await cluster.places(ids) == [1]


async def test_nodes_are_not_given_up_during_maintenance(cluster):
    (job,) = await cluster.submit()
    await cluster.run()
    await cluster.backend.send(job, cluster.hosts[0])
    await cluster.backend.restart(maintenance=True)
    await cluster.run(1.5 * TIMEOUT, silent=cluster.hosts)
    assert await cluster.connection.fetchval("SELECT abort FROM running_task") == Abort.NO


async def test_the_jobs_of_a_dead_node_are_placed_again(cluster):
    ids = await cluster.submit(2)
    await cluster.run()
    await cluster.backend.send(ids[0], cluster.hosts[0])
    await cluster.run(TIMEOUT - 1, silent=cluster.hosts[:1])
    assert await cluster.places(ids) == [0, 0]
    for _ in range(3):
        await cluster.run(2, silent=cluster.hosts[:1])
    assert await cluster.places(ids) == [1, 1]
    assert await cluster.connection.fetchval("SELECT abort FROM running_task") == Abort.ALWAYS
    later = await cluster.submit(2)
    await cluster.run()
    assert await cluster.places(later) == [0, None], "until it reports the abort, the old task has a CPU"


async def test_nodes_are_not_given_up_for_a_silence_of_the_servers(cluster):
    (job,) = await cluster.submit()
    await cluster.run()
    await cluster.backend.send(job, cluster.hosts[0])
    await cluster.connection.execute("UPDATE running_task SET deadline = deadline + $1", 2 * DAY)
    await cluster.backend.settle(DAY)
    await cluster.backend.settle(1)
    assert await cluster.connection.fetchval("SELECT abort FROM running_task") == Abort.NO


async def test_holding_and_draining_take_placements_back(cluster):
    ids = await cluster.submit(2)
    await cluster.run()
    await queues.set_held(cluster.connection, ids[:1], True)
    await nodes.set_draining(cluster.connection, "n0", True)
    with pytest.raises(MusterdError, match="has jobs"):
        await nodes.remove_node(cluster.connection, "n0")
    await cluster.run()
    await cluster.run()
    assert await cluster.places(ids) == [None, 1]
    assert await cluster.comments(ids[:1]) == ["held until it is released"]
    await queues.set_held(cluster.connection, ids, False)
    await cluster.run()
    assert await cluster.places(ids) == [1, 1]
    await nodes.remove_node(cluster.connection, "n0")


async def test_two_backends_take_turns_and_place_each_job_once(cluster):
    ids = await cluster.submit(6)
    await cluster.connection.execute("UPDATE host_state SET rpc_at = $1", cluster.backend.now)
    backend = cluster.backend.background_tasks[ClusterTask].backend
    await asyncio.gather(*(ClusterTask(backend).step() for _ in range(3)))
    assert await cluster.places(ids) == [0, 0, 1, 1, None, None]


async def test_the_server_times_a_job_that_has_no_launcher(cluster):
    (job,) = await cluster.submit(walltime=60)
    await cluster.run()
    await cluster.backend.send(job, cluster.hosts[0])
    await cluster.run(60 + WALLTIME_GRACE)
    assert await cluster.backend.ending(job) is None
    await cluster.run()
    assert await cluster.backend.ending(job) == Ending.REFUSED
    assert await cluster.connection.fetchval("SELECT abort FROM running_task") == Abort.ALWAYS


async def test_b8_usage_is_whole_whatever_the_name_and_survives_a_restart_and_decays(cluster):
    heavy, light = "a_name_of_some_length_1", "a_name_of_some_length_2"
    (first,) = await cluster.submit(owner=heavy)
    await cluster.run()
    await cluster.backend.run(first, cluster.hosts[0], elapsed=1001)
    await cluster.backend.restart(fair_share=True)
    assert await fair_share_usage.load_usage(cluster.connection) == {heavy: 1001}
    ids = [
        *await cluster.submit(2, owner=heavy, nodes=1),
        *await cluster.submit(2, owner=light, nodes=1, walltime=9),
    ]
    await cluster.run()
    assert await cluster.places(ids) == [None, None, 0, 1]
    await cluster.backend.settle(2 * DAY)
    assert await fair_share_usage.load_usage(cluster.connection) == {heavy: 250}


async def test_a_launched_job_is_told_its_walltime(cluster):
    launcher = input_file(
        "l", open_name=LAUNCHER_NAME, main_program=True, executable=True, signature="00\n.\n"
    )
    cluster.app = await add_app(cluster.connection, "script", [{"files": (launcher,)}])
    await cluster.submit(walltime=90, args="-x")
    spec = msgspec.json.decode(await cluster.connection.fetchval("SELECT definition FROM job_spec"))
    assert (spec["args"], spec["outputs"][-1]["open_name"]) == ("--musterd-walltime=90 -x", STATUS_FILE)


async def test_what_a_queue_cannot_do_is_refused(cluster):
    for fields, message in [
        ({"queue": "nope"}, "there is no queue 'nope'"),
        ({"queue": "default", "ncpus": 2}, "need a cluster queue"),
        ({"nodes": 2}, "nodes"),
        ({"quorum": 2}, "runs once"),
    ]:
        with pytest.raises(MusterdError, match=message):
            await cluster.submit(**fields)
    assert await cluster.connection.fetchval("SELECT count(*) FROM job") == 0


async def test_the_commands(cluster, cli):
    cli(
        "queue",
        "add",
        "small",
        "--priority",
        5,
        "--limit",
        "max_running=0",
        "--limit",
        "resources_max.mem=1kb",
    )
    cli("queue", "stop", "default")
    ids = [*await cluster.submit(2, queue="default", owner="ann"), *await cluster.submit(queue="small")]
    cli("hold", ids[0])
    assert await cluster.comments(ids) == [
        "held until it is released",
        Reason.QUEUE_STOPPED,
        f"{Reason.QUEUE_JOBS} (max_running = 0)",
    ]
    default, _, small = cli.json("queue", "list")
    assert (default["started"], default["waiting"], default["held"]) == (False, 1, 1)
    assert (small["priority"], small["limits"]) == (5, {"max_running": 0, "resources_max.mem": 1024})
    assert "Released 1 job." in cli("release", "--owner", "ann").stderr
    assert "no limit 'max_runing'" in cli.refused("queue", "set", "small", "--limit", "max_runing=1")

    cli("node", "set", "n1", "--max-load", 3)
    assert [(node["name"], node["state"], node["max_load"]) for node in cli.json("node", "list")] == [
        ("n0", "down", 2),
        ("n1", "down", 3),
    ]
    assert "there is no host 99" in cli.refused("node", "add", 99)

    (cli.folder / "resource_group").write_text("lab 1 root 30\nann 2 lab 1\n")
    await fair_share_usage.charge(
        cluster.connection, [((await cluster.backend.open_job(ids[0]))["line_id"], 70)]
    )
    assert cli.json("shares") == [
        {"owner": "ann", "group": "lab", "share": 75, "usage": 100, "cpu_seconds": 70},
        {"owner": "operator", "group": "unknown", "share": 25, "usage": 0, "cpu_seconds": 0},
    ]


async def test_backfill_keeps_a_reservation_over_a_restart_and_tells_its_time(cluster):
    await cluster.backend.restart(backfill=True)
    await cluster.submit(ncpus=2, node="n1")
    await cluster.submit(walltime=3600)
    await cluster.run()
    latest = time_text(cluster.backend.now + START_DELAY + 3600)
    wide = await cluster.submit(ncpus=2)
    await cluster.run()
    await cluster.backend.restart(backfill=True)
    urgent = await cluster.submit(ncpus=2, priority=9)
    long, short = await cluster.submit(walltime=3600), await cluster.submit(walltime=600)
    await cluster.run()
    assert await cluster.comments(wide + urgent) == [
        f"{Reason.NODES_BUSY}; it starts by {latest}",
        Reason.NODES_BUSY,
    ]
    assert await cluster.places(long + short) == [None, 0]


async def test_a_job_names_the_reservation_also_once_a_short_one_has_taken_the_room(cluster):
    await cluster.backend.restart(backfill=True)
    await nodes.remove_node(cluster.connection, "n1")
    await cluster.submit(walltime=3600)
    await cluster.run()
    await cluster.submit(ncpus=2)
    long = await cluster.submit(walltime=7200)
    await cluster.run()
    assert await cluster.comments(long) == [Reason.RESERVED]
    short = await cluster.submit(2, walltime=600)
    await cluster.run()
    await cluster.run()
    assert await cluster.places(short) == [0, None]
    assert await cluster.comments(long + short[1:]) == [Reason.RESERVED, Reason.NODES_BUSY]
