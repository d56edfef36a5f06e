"""Looks past a host's first targeted jobs when it can run none of them. Such jobs bypass the feeder."""

import math

from musterd.boinc.host_state import HostState
from musterd.boinc.reply import Reply
from musterd.boinc.request import SchedulerRequest
from musterd.db.connections import Connection
from musterd.dispatch.decide import Decision, Dispatcher
from musterd.dispatch.feeder_state import Needs
from musterd.dispatch.search import Criteria, Order, Search
from musterd.dispatch.selection import Selection
from musterd.feeder.search import take_step, targeted_scopes, with_job_range
from musterd.model.jobs import Target
from musterd.scheduler.reads import MAX_DIRECT_JOBS, ExtraReader

# Keep the search short: other hosts' requests wait for it.
MOST_SCOPES = 100
MOST_STEPS = 100

_ANY_NEEDS = Needs(0, 0, 0, 0, math.inf)


async def find_more_targeted(
    connection: Connection,
    dispatcher: Dispatcher,
    reader: ExtraReader,
    request: SchedulerRequest,
    host: HostState,
    now: float,
) -> None:
    """Adds what it finds to `host.targeted_jobs`."""
    if host.node or len(host.targeted_jobs) < MAX_DIRECT_JOBS:
        return
    selection = dispatcher.preview(Decision(request, host, Reply(), now))
    if any(selection.candidate_for_targeted(job) for job in host.targeted_jobs):
        return
    searches = await _begin(connection, selection, reader, host)
    for _ in range(MOST_STEPS):
        if not (active := [search for search in searches if search.starts and not search.found]):
            break
        await take_step(connection, active)
    if found := sorted({(place, job_id) for search in searches for job_id, place in search.found.items()}):
        host.targeted_jobs += await reader.jobs(connection, [job_id for _, job_id in found[:MAX_DIRECT_JOBS]])


async def _begin(
    connection: Connection, selection: Selection, reader: ExtraReader, host: HostState
) -> list[Search]:
    targets = {Target.HOST: host.id, Target.USER: host.account.id, Target.TEAM: host.account.team_id}
    scopes: dict[int, tuple[int, ...]] = {}
    for target, target_id in targets.items():
        if target_id:
            scopes |= await targeted_scopes(connection, target, target_id, MOST_SCOPES)
    searches = []
    for job in await reader.jobs(connection, list(scopes)):
        if job.queue in selection.chooser.catalog.closed_queues:
            continue
        for candidate in selection.open_candidates(selection.choices(job.app_id)):
            if refill := selection.scan.refill_like(candidate, job):
                criteria = await with_job_range(connection, Criteria.of(refill))
                searches.append(
                    Search(scopes[job.id], criteria, _ANY_NEEDS, MAX_DIRECT_JOBS, orders=[Order.BY_NEEDS])
                )
    return searches
