"""The real scheduler and feeder inside the test's process, on a clock that the test sets."""

import asyncio
import random
import secrets
from contextlib import asynccontextmanager
from unittest.mock import patch

from msgspec.structs import replace

from musterd.accounts.users import create_account
from musterd.boinc.request import HeldTask, HostInfo, Report, SchedulerRequest
from musterd.db.connections import open_pool
from musterd.db.sessions import KeyedSessions
from musterd.feeder.refill import Feeder
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.scheduler import batch
from musterd.scheduler.admission import CONNECTIONS, Scheduler
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request
from musterd_ext.slots import SlotArray
from tests.support.catalog import PLATFORM
from tests.support.replies import untagged

MASTER_URL = b"http://127.0.0.1:8000/"
START = 1_800_000_000.0


def first_request(key, info=None, **fields):
    """A 4-CPU Linux host's request for nothing. `info` changes its HostInfo."""
    host_info = HostInfo(
        host_cpid=secrets.token_hex(16),
        p_ncpus=4,
        p_vendor="GenuineIntel",
        p_model="Intel(R) Xeon(R) CPU",
        p_fpops=1e9,
        m_nbytes=16e9,
        d_total=1e13,
        d_free=1e13,
        os_name="Linux Debian",
        os_version="Debian GNU/Linux 12 [6.1.0|libc 2.36]",
    )
    defaults = {
        "major_version": 8,
        "minor_version": 2,
        "platform_name": PLATFORM,
        "client_cap_plan_class": True,
    }
    return SchedulerRequest(
        authenticator=key, host_info=replace(host_info, **info or {}), **defaults | fields
    )


def report(name, exit_status=0, **fields):
    defaults = {"state": 3 if exit_status else 5, "final_elapsed_time": 100.0, "final_cpu_time": 100.0}
    return Report(name=name, exit_status=exit_status, **defaults | fields)


class Host:
    """Keeps what a client keeps between requests. `post` is an async function from body to reply body."""

    def __init__(self, post, key, info=None, **fields):
        self.post = post
        self.request = first_request(key, info, **fields)
        self.held = {}
        """Task name -> the reply's result."""
        self._tagged = {}

    @property
    def id(self):
        return self.request.hostid

    def body(self, jobs=0, reports=(), **fields):
        """Asks for `jobs` as idle CPUs. A report is a Report, or a name for a success.

        The name of a task that this host was sent may lack its tag.
        """
        reports = tuple(report(each) if isinstance(each, str) else each for each in reports)
        reports = tuple(replace(each, name=self._tagged.get(each.name, each.name)) for each in reports)
        held = tuple(HeldTask(name) for name in self.held if name not in {each.name for each in reports})
        seconds = 1.0 if jobs else 0.0
        asking = {
            "work_req_seconds": seconds,
            "cpu_req_secs": seconds,
            "cpu_req_instances": jobs,
            "held": held,
        }
        return render_request(replace(self.request, reports=reports, **asking | fields))

    async def call(self, jobs=0, reports=(), *, lose_reply=False, **fields):
        body = self.body(jobs, reports, **fields)
        self.request.rpc_seqno += 1
        self.text = await self.post(body)
        reply = parse_reply(self.text)
        if not lose_reply:
            if reply.hostid:
                self.request.hostid, self.request.rpc_seqno = reply.hostid, 0
            self.request.code_sign_key = reply.code_sign_key or self.request.code_sign_key
            self.held = {name: result for name, result in self.held.items() if name not in reply.acked}
            self.held |= {result.name: result for result in reply.results}
            self._tagged |= {untagged(result.name): result.name for result in reply.results}
        return reply


class Site:
    """One machine. The feeder makes a pass only when a request waits for it, or on `feed()`."""

    def __init__(self, project, pool, feeder_pool, seed):
        self.project, self.now, self.feeder_passes = project, START, 0
        self.slots = SlotArray.private(project.settings.server.shmem_work_items)
        self.feeder = Feeder(self.slots, project.settings, self.clock)
        self.sessions, self._feeding = KeyedSessions(feeder_pool, 60), asyncio.Lock()
        keys = Keys.load(project.keys_folder)
        self.scheduler = Scheduler(
            project, pool, self.slots, keys, self.clock, random.Random(seed), self.feed
        )

    def clock(self):
        return self.now

    async def feed(self):
        async with self._feeding, self.sessions.connection() as connection:
            self.feeder_passes += 1
            await self.feeder.run_pass(connection)

    async def post(self, body):
        return await self.scheduler.handle(body, MASTER_URL)

    async def account(self):
        async with self.sessions.connection() as connection:
            return await create_account(connection, f"{secrets.token_hex(6)}@example.org", now=self.now)

    async def host(self, key=None, info=None, **fields):
        """Of a new user, unless `key` is given."""
        return Host(self.post, key or (await self.account()).authenticator, info, **fields)


@asynccontextmanager
async def open_site(project, *overrides, seed=0):
    """`async with open_site(project, "daily_result_quota=8") as site`; then `(await site.host()).call(1)`."""
    project = Project.open(project.folder, overrides)
    async with open_pool(project, CONNECTIONS) as pool, open_pool(project, 8) as feeder_pool:
        site = Site(project, pool, feeder_pool, seed)
        try:
            # However fast the test runs, a request that finds nothing has the feeder look again.
            with patch.object(batch, "_FRESH_QUEUE_SCAN", 0.0):
                yield site
        finally:
            await site.scheduler.close()
            await site.sessions.close()
