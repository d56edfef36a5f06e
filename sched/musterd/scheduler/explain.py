"""Runs the scheduler's decision for one host on a slot array of its own, and writes nothing."""

import random

from msgspec.structs import replace

from musterd.accounts import admin
from musterd.accounts.host_registration import Refusal, account_with_key, known_host, may_add_host
from musterd.boinc.host_state import Account, HostState
from musterd.boinc.reply import Reply, refusal
from musterd.boinc.request import HeldTask, SchedulerRequest
from musterd.db.connections import Connection
from musterd.dispatch.decide import Decision, Dispatcher
from musterd.dispatch.explanation import Backlog, Explanation, can_run_a_job, explain_decision
from musterd.feeder.refill import Feeder
from musterd.jobs.specs import load_specs
from musterd.jobs.wait_reasons import QueueChecks
from musterd.model.jobs import Target
from musterd.model.tasks import Stage
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.project.policy_watch import PolicyWatch
from musterd.scheduler.admission import MAINTENANCE
from musterd.scheduler.batch import MAX_WAITS
from musterd.scheduler.catalog_cache import CatalogCache, read_plan_classes
from musterd.scheduler.host_lookup import REFUSALS
from musterd.scheduler.reads import ExtraReader, Snapshot, read_hosts
from musterd.scheduler.targeted_jobs import find_more_targeted
from musterd_ext.slots import SlotArray

USUAL_SECONDS = 12 * 3600

_SEED = 0
_GONE = "its user has been erased, so its key is no longer valid"
_ERASED = """
SELECT user_id FROM host JOIN account a ON a.id = user_id WHERE host.id = $1 AND email = 'deleted_' || a.id
"""
# One job stands for its class.
_WAITING = f"""
SELECT app_id, held, blocked, elsewhere, jobs, (SELECT spec_id FROM job WHERE id = first_job) AS spec_id
FROM (
    SELECT line_id, held, stage = {Stage.BLOCKED} AS blocked, count(*) AS jobs, min(id) AS first_job,
           target <> {Target.EVERYONE} AND target_id IS DISTINCT FROM ($1::bigint[])[target] AS elsewhere
    FROM open_job WHERE unsent > 0 OR stage = {Stage.BLOCKED} GROUP BY line_id, held, blocked, elsewhere
) classes JOIN line ON line.id = line_id ORDER BY jobs DESC
"""


def ask_as_if_idle(request: SchedulerRequest, host: HostState, seconds: float = USUAL_SECONDS) -> None:
    """Turns a host's description into a request that keeps its tasks, and asks for `seconds` a processor."""
    request.held = tuple(HeldTask(name) for name in host.running)
    request.cpu_req_instances = max(1, request.host_info.p_ncpus)
    request.work_req_seconds = request.cpu_req_secs = seconds * request.cpu_req_instances
    for coproc in request.coprocs:
        coproc.req_instances, coproc.req_secs = coproc.count, seconds * coproc.count


async def explain_host(
    project: Project, connection: Connection, host_id: int, now: float, seconds: float = USUAL_SECONDS
) -> Explanation:
    if user_id := await connection.fetchval(_ERASED, host_id):  # the host's description went too
        messages = [message.text for message in REFUSALS[Refusal.BAD_KEY].messages]
        return Explanation(host=host_id, user=user_id, tasks=0, messages=messages, versions=[], reason=_GONE)
    request = await admin.load_description(connection, host_id)
    snapshot = await read_hosts(connection, [host_id])
    ask_as_if_idle(request, snapshot.hosts[host_id], seconds)
    return await _explain(project, connection, request, snapshot.hosts[host_id], snapshot, now)


async def explain_request(
    project: Project, connection: Connection, request: SchedulerRequest, now: float
) -> Explanation:
    """A request whose key or host is unknown here counts as a new host's first."""
    account = await account_with_key(connection, request.authenticator)
    if account is not None and (host_id := await known_host(connection, request, account["id"])):
        snapshot = await read_hosts(connection, [host_id])
        return await _explain(project, connection, request, snapshot.hosts[host_id], snapshot, now)
    host, refused = HostState(0, Account(0)), None
    if erased := account is None and await connection.fetchval(_ERASED, request.hostid):
        refused = REFUSALS[Refusal.BAD_KEY]
    elif account is not None:
        host = await admin.new_host_of(connection, account["id"])
        if account["banned_at"] is not None:
            refused = REFUSALS[Refusal.BANNED]
        elif not await may_add_host(connection, account["id"]):
            refused = REFUSALS[Refusal.TOO_MANY_HOSTS]
    first = replace(request, hostid=0, code_sign_key="", reports=(), held=())
    snapshot = Snapshot({0: host}, any_targeted=True)
    found = await _explain(project, connection, first, host, snapshot, now, refused)
    return replace(found, host=request.hostid, user=erased, versions=[], reason=_GONE) if erased else found


async def _explain(
    project: Project,
    connection: Connection,
    request: SchedulerRequest,
    host: HostState,
    snapshot: Snapshot,
    now: float,
    refused: Reply | None = None,
) -> Explanation:
    read_plan_classes(project)  # a server would go on with an earlier file, which we cannot know
    settings = project.settings.dispatch
    catalog = await CatalogCache(project).refresh(connection, now)
    keys, rng = Keys.load(project.keys_folder), random.Random(_SEED)
    slots = SlotArray.private(project.settings.server.shmem_work_items)
    feeder = Feeder(slots, project.settings, lambda: now, PolicyWatch(project).current)
    dispatcher = Dispatcher(settings, catalog, slots, rng, keys.code_sign_public, keys.rotation_signature)
    reader = ExtraReader(settings)
    await reader.read(connection, snapshot, [(request, host)])
    await find_more_targeted(connection, dispatcher, reader, request, host, now)
    await feeder.run_pass(connection)

    short = (
        refusal(MAINTENANCE, 0) if project.settings.server.maintenance else dispatcher.screen(request, now)
    )
    if short := short or (refused and (dispatcher.check_platform(request) or refused)):
        decision = Decision(request, host, short, now)
    else:
        decision = dispatcher.decide(request, host, now, claim=False)
        for _ in range(MAX_WAITS):  # as a request that finds nothing waits for the feeder
            found = decision.selection
            if not (
                decision.starved
                and found
                and found.scan.ask_feeder(found.open_candidates(found.all_choices()))
            ):
                break
            await feeder.run_pass(connection)
            decision = dispatcher.decide(request, host, now, claim=False)

    before = dispatcher.preview(decision)
    for app_id in slots.waiting_apps():  # so that a version's reason does not depend on what is cached
        for choice in before.choices(app_id):
            if not can_run_a_job(before, choice) and before.scan.ask_feeder([choice.candidate]):
                await feeder.run_pass(connection)
    return explain_decision(decision, before, await _backlogs(project, connection, host, now))


async def _backlogs(
    project: Project, connection: Connection, host: HostState, now: float
) -> dict[int, Backlog]:
    rows = await connection.fetch(_WAITING, [host.id, host.account.id, host.account.team_id])
    specs = await load_specs(connection, {row["spec_id"] for row in rows})
    checks, backlogs = await QueueChecks.load(connection, project, now), dict[int, Backlog]()
    for row in rows:
        if (spec := specs.get(row["spec_id"])) is None:  # purged just now
            continue
        backlog, why = backlogs.setdefault(row["app_id"], Backlog()), ""
        if row["held"]:
            why = "held until released"
        elif row["blocked"]:
            why = "waiting for other jobs"
        elif checks.queues[spec.queue].cluster:
            why = f"in {spec.queue}, a cluster queue"
        elif row["elsewhere"]:
            why = "targeted at other hosts"
        elif obstacle := checks.job_obstacle(spec):
            why = f"in {spec.queue}, {obstacle.text.replace('its queue', 'the queue')}"
        if why:
            backlog.withheld[why] = backlog.withheld.get(why, 0) + row["jobs"]
        else:
            backlog.offered += row["jobs"]
    return backlogs
