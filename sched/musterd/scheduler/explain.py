"""Runs the scheduler's decision for one host on a slot array of its own, and writes nothing."""

import random

from msgspec.structs import replace

from musterd.accounts import admin
from musterd.accounts.host_registration import account_with_key, known_host
from musterd.boinc.host_state import Account, HostState
from musterd.boinc.request import HeldTask, SchedulerRequest
from musterd.db.connections import Connection
from musterd.dispatch.decide import Dispatcher
from musterd.dispatch.explanation import Explanation, can_run_a_job, explain_decision
from musterd.feeder.refill import Feeder
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.project.policy_watch import PolicyWatch
from musterd.scheduler.catalog_cache import CatalogCache, read_plan_classes
from musterd.scheduler.reads import ExtraReader, Snapshot, read_hosts
from musterd.scheduler.targeted_jobs import find_more_targeted
from musterd_ext.slots import SlotArray

USUAL_SECONDS = 12 * 3600

_SEED = 0


async def explain_host(
    project: Project, connection: Connection, host_id: int, now: float, seconds: float = USUAL_SECONDS
) -> Explanation:
    """As if it were idle, kept its tasks, and asked for `seconds` of work for each processor."""
    request = await admin.load_description(connection, host_id)
    snapshot = await read_hosts(connection, [host_id])
    host = snapshot.hosts[host_id]
    request.held = tuple(HeldTask(name) for name in host.running)
    request.cpu_req_instances = max(1, request.host_info.p_ncpus)
    request.work_req_seconds = request.cpu_req_secs = seconds * request.cpu_req_instances
    for coproc in request.coprocs:
        coproc.req_instances, coproc.req_secs = coproc.count, seconds * coproc.count
    return await _explain(project, connection, request, host, snapshot, now)


async def explain_request(
    project: Project, connection: Connection, request: SchedulerRequest, now: float
) -> Explanation:
    """A request whose key or host is unknown here counts as a new host's first."""
    account = await account_with_key(connection, request.authenticator)
    if account is not None and (host_id := await known_host(connection, request, account["id"])):
        snapshot = await read_hosts(connection, [host_id])
        return await _explain(project, connection, request, snapshot.hosts[host_id], snapshot, now)
    host = HostState(0, Account(0)) if account is None else await admin.new_host_of(connection, account["id"])
    first = replace(request, hostid=0, code_sign_key="", reports=(), held=())
    return await _explain(project, connection, first, host, Snapshot({0: host}, any_targeted=True), now)


async def _explain(
    project: Project,
    connection: Connection,
    request: SchedulerRequest,
    host: HostState,
    snapshot: Snapshot,
    now: float,
) -> Explanation:
    read_plan_classes(project)  # a server would go on with an earlier file, which we cannot know
    # Otherwise "too soon" would hide the real reasons whenever the host has just made a request.
    settings = replace(project.settings.dispatch, min_sendwork_interval=0.0)
    catalog = await CatalogCache(project).refresh(connection, now)
    keys, rng = Keys.load(project.keys_folder), random.Random(_SEED)
    slots = SlotArray.private(project.settings.server.shmem_work_items)
    feeder = Feeder(slots, project.settings, lambda: now, PolicyWatch(project).current)
    dispatcher = Dispatcher(settings, catalog, slots, rng, keys.code_sign_public, keys.rotation_signature)
    reader = ExtraReader(settings)
    await reader.read(connection, snapshot, [(request, host)])
    await find_more_targeted(connection, dispatcher, reader, request, host, now)
    await feeder.run_pass(connection)

    before = dispatcher.preview(dispatcher.decide(request, host, now, claim=False))
    for app_id in slots.waiting_apps():
        for choice in before.choices(app_id):
            if not can_run_a_job(before, choice) and before.scan.ask_feeder([choice.candidate]):
                await feeder.run_pass(connection)
    decision = dispatcher.decide(request, host, now, claim=False)
    return explain_decision(decision, before, await admin.count_waiting(connection))
