"""The pages of apps, queues, batches and jobs."""

import asyncio
from collections.abc import Sequence
from typing import Any, get_args

from aiohttp import web

from musterd.apps.catalog import load_apps, load_versions
from musterd.db.connections import Connection
from musterd.diagnostics.job_reasons import explain_jobs, job_explainer
from musterd.diagnostics.queue_reasons import explain_queues
from musterd.errors import MusterdError, NotFound
from musterd.jobs.dependencies import load_campaign
from musterd.jobs.fair_share_usage import list_shares
from musterd.jobs.listing import JobFilter, describe_job, has_job, select_jobs, summarise_jobs
from musterd.jobs.progress import LAST_ID
from musterd.model.views import State
from musterd.monitoring.snapshots import LOADS, MAX_LOADS, RUN_TIMES, Load
from musterd.project.queue_policy import policy_in_force
from musterd.queues.policy import Options
from musterd.web.console import queries, stages
from musterd.web.console.middleware import PAGE_ROWS, PageRequest
from musterd.web.console.queries import BatchProgress

_STATES: dict[str, State] = {state: state for state in get_args(State)}


async def apps(page: PageRequest) -> web.Response:
    read = page.live.snapshots.read
    loads, times = await asyncio.gather(read(LOADS), read(RUN_TIMES))
    async with page.connected() as connection:
        found, versions = await load_apps(connection), await load_versions(connection)
    return await page.render("apps", apps=found, versions=versions, loads=loads, times=times, idle=Load())


def _is_fair(options: Options) -> bool:
    return options.fair_share or "fair_share" in options.sort_keys


async def queues(page: PageRequest) -> web.Response:
    loads = await page.live.snapshots.read(LOADS)
    policy, _ = policy_in_force(page.project)
    async with page.connected() as connection:
        found = list((await explain_queues(connection, page.project, page.now)).items())
        shares = await list_shares(connection, page.project, page.now)
    return await page.render(
        "queues",
        queues=found[:MAX_LOADS],
        shares=sorted(shares, key=lambda row: -row["usage"])[:MAX_LOADS],
        is_cut=max(len(found), len(shares)) > MAX_LOADS,
        is_fair=_is_fair(policy.options_at(page.now)),
        is_ever_fair=_is_fair(policy.prime) or _is_fair(policy.non_prime),
        loads=loads,
        idle=Load(),
    )


async def read_batches(
    page: PageRequest,
    connection: Connection,
    *,
    limit: int,
    before: int = LAST_ID,
    ids: Sequence[int] | None = None,
) -> list[BatchProgress]:
    """A batch cannot end while its first or its last job cannot start, so those two stand for it."""
    found = await queries.batch_progress(
        connection, page.now, page.owner, limit=limit, before=before, ids=ids
    )
    samples = [job_id for each in found for job_id in each.samples]
    waits = await explain_jobs(connection, page.project, samples, page.now)
    for each in found:
        own = [waits[job_id] for job_id in each.samples if job_id in waits]
        each.wait = next((wait for wait in own if wait.label), None)
    return found


async def read_batch(page: PageRequest, connection: Connection) -> BatchProgress:
    if not (found := await read_batches(page, connection, limit=1, ids=[page.id])):
        raise NotFound(f"there is no batch {page.id}; it may have been purged")
    return found[0]


async def batches(page: PageRequest) -> web.Response:
    before = page.number("before", LAST_ID)
    async with page.connected() as connection:
        found = await read_batches(page, connection, limit=PAGE_ROWS + 1, before=before)
    return await page.render("batches", batches=found[:PAGE_ROWS], has_more=len(found) > PAGE_ROWS)


async def batch(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        found = await read_batch(page, connection)
        last = await queries.open_job(connection, found.samples[-1]) if found.samples else None
        listing = await _list_jobs(page, connection, [page.id])
        campaign = await _read_campaign(page, connection)
    return await page.render("batch", batch=found, last=last, campaign=campaign, **listing)


async def _read_campaign(page: PageRequest, connection: Connection) -> dict[str, Any] | None:
    if not (links := await load_campaign(connection, page.id)):
        return None
    drawn = await read_batches(page, connection, limit=stages.MAX_DRAWN, ids=stages.nearest(links, page.id))
    by_id = {each.id: each for each in drawn}
    return {
        "rows": stages.lay_out(links, list(by_id)),
        "batches": by_id,
        "links": [link for link in links if link.parent in by_id],
        "is_cut": any(link.batch not in by_id or link.parent not in by_id for link in links),
    }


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
    chosen = JobFilter(state=_STATES.get(state), batches=batch_ids, owner=page.owner)
    ids = await select_jobs(connection, chosen, page.number("after", 0), PAGE_ROWS + 1)
    found = await summarise_jobs(connection, ids[:PAGE_ROWS], job_explainer(page.project, page.now))
    return {"jobs": found, "has_more": len(ids) > PAGE_ROWS, "state": state, "states": _STATES}


async def job(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        is_own = await has_job(connection, page.id, page.owner)
        found = is_own and await describe_job(connection, page.id, job_explainer(page.project, page.now))
        if not found:
            raise NotFound(f"there is no job {page.id}; it may have been purged")
        open_job = await queries.open_job(connection, page.id)
    return await page.render("job", job=found, open_job=open_job)
