"""The pages of apps, queues, batches and jobs."""

import asyncio
from typing import Any, get_args

from aiohttp import web

from musterd.apps.catalog import load_apps, load_versions
from musterd.db.connections import Connection
from musterd.diagnostics.job_reasons import job_explainer
from musterd.errors import MusterdError
from musterd.jobs.fair_share_usage import list_shares
from musterd.jobs.listing import JobFilter, describe_job, select_jobs, summarise_jobs
from musterd.jobs.progress import LAST_ID
from musterd.jobs.queues import load_queues
from musterd.model.views import State
from musterd.monitoring.snapshots import LOADS, MAX_LOADS, RUN_TIMES, Load
from musterd.web.console.middleware import Missing, PageRequest
from musterd.web.console.queries import batch_progress

PAGE_ROWS = 50

_STATES: dict[str, State] = {state: state for state in get_args(State)}


async def apps(page: PageRequest) -> web.Response:
    read = page.live.snapshots.read
    loads, times = await asyncio.gather(read(LOADS), read(RUN_TIMES))
    async with page.connected() as connection:
        found, versions = await load_apps(connection), await load_versions(connection)
    return await page.render("apps", apps=found, versions=versions, loads=loads, times=times, idle=Load())


async def queues(page: PageRequest) -> web.Response:
    loads = await page.live.snapshots.read(LOADS)
    async with page.connected() as connection:
        found = list((await load_queues(connection)).values())
        shares = await list_shares(connection, page.project, page.now)
    return await page.render(
        "queues",
        queues=found[:MAX_LOADS],
        shares=sorted(shares, key=lambda row: -row["usage"])[:MAX_LOADS],
        is_cut=max(len(found), len(shares)) > MAX_LOADS,
        loads=loads,
        idle=Load(),
    )


async def batches(page: PageRequest) -> web.Response:
    before = page.number("before", LAST_ID)
    async with page.connected() as connection:
        found = await batch_progress(connection, page.now, before=before, limit=PAGE_ROWS + 1)
    return await page.render("batches", batches=found[:PAGE_ROWS], has_more=len(found) > PAGE_ROWS)


async def batch(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        found = await batch_progress(connection, page.now, before=LAST_ID, limit=1, ids=[page.id])
        if not found:
            raise Missing(f"there is no batch {page.id}; it may have been purged")
        listing = await _list_jobs(page, connection, [page.id])
    return await page.render("batch", batch=found[0], **listing)


async def jobs(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        listing = await _list_jobs(page, connection, None)
    return await page.render("jobs", **listing)


async def _list_jobs(
    page: PageRequest, connection: Connection, batch_ids: list[int] | None
) -> dict[str, Any]:
    state = page.request.query.get("state", "")
    if state and state not in _STATES:
        raise MusterdError(f"`state` must be one of {', '.join(_STATES)}")
    chosen = JobFilter(state=_STATES.get(state), batches=batch_ids)
    ids = await select_jobs(connection, chosen, page.number("after", 0), PAGE_ROWS + 1)
    found = await summarise_jobs(connection, ids[:PAGE_ROWS], job_explainer(page.project, page.now))
    return {"jobs": found, "has_more": len(ids) > PAGE_ROWS, "state": state, "states": _STATES}


async def job(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        found = await describe_job(connection, page.id, job_explainer(page.project, page.now))
    if found is None:
        raise Missing(f"there is no job {page.id}; it may have been purged")
    return await page.render("job", job=found)
