"""The pages of apps, queues, batches and jobs."""

import asyncio
from typing import Any, get_args

from aiohttp import web

from musterd.apps.catalog import load_apps, load_versions
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.fair_share_usage import list_shares
from musterd.jobs.listing import JobFilter, describe_job, select_jobs, summarise_jobs
from musterd.jobs.progress import LAST_ID
from musterd.jobs.queues import load_queues
from musterd.model.views import State
from musterd.monitoring.snapshots import LOADS, MAX_LOADS, RUN_TIMES, Load
from musterd.web.console.middleware import Missing, Visit
from musterd.web.console.queries import batch_progress

PAGE_ROWS = 50

_STATES: dict[str, State] = {state: state for state in get_args(State)}


async def apps(visit: Visit) -> web.Response:
    read = visit.live.surveyor.read
    loads, times = await asyncio.gather(read(LOADS), read(RUN_TIMES))
    async with visit.connected() as connection:
        found, versions = await load_apps(connection), await load_versions(connection)
    return await visit.page("apps", apps=found, versions=versions, loads=loads, times=times, idle=Load())


async def queues(visit: Visit) -> web.Response:
    loads = await visit.live.surveyor.read(LOADS)
    async with visit.connected() as connection:
        found = list((await load_queues(connection)).values())
        shares = await list_shares(connection, visit.project, visit.now)
    return await visit.page(
        "queues",
        queues=found[:MAX_LOADS],
        shares=sorted(shares, key=lambda row: -row["usage"])[:MAX_LOADS],
        is_cut=max(len(found), len(shares)) > MAX_LOADS,
        loads=loads,
        idle=Load(),
    )


async def batches(visit: Visit) -> web.Response:
    before = visit.number("before", LAST_ID)
    async with visit.connected() as connection:
        found = await batch_progress(connection, visit.now, before=before, limit=PAGE_ROWS + 1)
    return await visit.page("batches", batches=found[:PAGE_ROWS], has_more=len(found) > PAGE_ROWS)


async def batch(visit: Visit) -> web.Response:
    async with visit.connected() as connection:
        found = await batch_progress(connection, visit.now, before=LAST_ID, limit=1, ids=[visit.id])
        if not found:
            raise Missing(f"there is no batch {visit.id}; it may have been purged")
        listing = await _list_jobs(visit, connection, [visit.id])
    return await visit.page("batch", batch=found[0], **listing)


async def jobs(visit: Visit) -> web.Response:
    async with visit.connected() as connection:
        listing = await _list_jobs(visit, connection, None)
    return await visit.page("jobs", **listing)


async def _list_jobs(visit: Visit, connection: Connection, batch_ids: list[int] | None) -> dict[str, Any]:
    state = visit.request.query.get("state", "")
    if state and state not in _STATES:
        raise MusterdError(f"`state` must be one of {', '.join(_STATES)}")
    chosen = JobFilter(state=_STATES.get(state), batches=batch_ids)
    ids = await select_jobs(connection, chosen, visit.number("after", 0), PAGE_ROWS + 1)
    found = await summarise_jobs(connection, visit.project, ids[:PAGE_ROWS], visit.now)
    return {"jobs": found, "has_more": len(ids) > PAGE_ROWS, "state": state, "states": _STATES}


async def job(visit: Visit) -> web.Response:
    async with visit.connected() as connection:
        found = await describe_job(connection, visit.project, visit.id, visit.now)
    if found is None:
        raise Missing(f"there is no job {visit.id}; it may have been purged")
    return await visit.page("job", job=found)
