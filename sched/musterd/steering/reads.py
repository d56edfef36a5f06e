"""Tells how far jobs have come, and what there is to fetch."""

from msgspec.structs import replace

from musterd.apps.catalog import find_app
from musterd.diagnostics.job_reasons import job_explainer
from musterd.errors import NotFound
from musterd.files.faults import list_faults
from musterd.jobs import listing, progress
from musterd.jobs.references import batches_to_show, find_batches, find_jobs, refuse_shared_names
from musterd.model import routes
from musterd.model.api import BatchPage, JobPage
from musterd.model.views import Counts, JobDetail
from musterd.results import delivery
from musterd.results.trust import caught_hosts
from musterd.steering.caller import Caller
from musterd.steering.replicas import find_differences, read_replicas


async def get_status(caller: Caller, request: routes.StatusRequest) -> routes.Status:
    """Count jobs by state, and list the newest batches."""
    connection, owner = caller.connection, caller.scope(request)
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        ids = None if request.batch is None else await batches_to_show(connection, request.batch, owner)
        status = routes.Status(await progress.count_jobs(connection, ids, owner))
        if request.limit:
            status.batches = await progress.list_batches(connection, ids, owner, limit=request.limit)
        if caller.owner is None:
            status.troubles = await progress.list_code_failures(connection)
            status.storage_faults = await list_faults(connection)
            status.caught_hosts = await caught_hosts(connection, caller.clock())
    return status


async def _batches(caller: Caller, request: routes.BatchRequest) -> list[int] | None:
    owner = caller.scope(request)
    return None if request.batch is None else await find_batches(caller.connection, request.batch, owner)


async def get_counts(caller: Caller, request: routes.BatchRequest) -> Counts:
    """Count a batch's jobs by state. Poll this to wait for it."""
    async with caller.connection.transaction(isolation="repeatable_read", readonly=True):
        ids = await _batches(caller, request)
        return await progress.count_jobs(caller.connection, ids, caller.scope(request))


async def find_batch(caller: Caller, request: routes.NamedBatchRequest) -> BatchPage:
    """Show the batch with this id, or one owner's batches of this name, newest first."""
    ids = await find_batches(caller.connection, request.batch, caller.scope(request))
    return BatchPage(await progress.list_batches(caller.connection, ids), None)


async def search_jobs(caller: Caller, request: routes.JobsRequest) -> JobPage:
    """List jobs, oldest first."""
    connection, owner = caller.connection, caller.scope(request)
    batches = None if request.batch is None else await batches_to_show(connection, request.batch, owner)
    if request.app is not None:
        await find_app(connection, request.app)
    chosen = listing.JobFilter(state=request.state, batches=batches, app=request.app, owner=owner)
    ids = await listing.select_jobs(connection, chosen, request.after, request.limit + 1)
    page = ids[: request.limit]
    jobs = await listing.summarise_jobs(connection, page, job_explainer(caller.project, caller.clock()))
    return JobPage(jobs, page[-1] if page != ids else None)


async def find_job(caller: Caller, request: routes.JobRequest) -> JobDetail:
    """Show a job by its name or id, with its tasks and where their outputs differ."""
    connection = caller.connection
    [job_id] = await find_jobs(connection, [request.job], caller.scope(request))
    job = await listing.describe_job(connection, job_id, job_explainer(caller.project, caller.clock()))
    if job is None:
        raise NotFound(f"the job {request.job} has just been purged")
    replicas = await read_replicas(connection, job_id, [task.replica for task in job.history])
    outputs = {one.number: [named.listed() for named in one.outputs] for one in replicas}
    return replace(
        job,
        history=[replace(task, outputs=outputs.get(task.replica, [])) for task in job.history],
        differences=await find_differences(connection, caller.files, job_id, replicas),
    )


async def plan_fetch(caller: Caller, request: routes.FetchRequest) -> routes.FetchPlan:
    """List the batches that have results, and the outputs so far of broadcasts that have not ended."""
    connection, owner, ids = caller.connection, caller.scope(request), await _batches(caller, request)
    batches = await delivery.fetch_progress(connection, ids, owner)
    await refuse_shared_names(connection, {one.batch_id: request.new * one.fetched for one in batches})
    return routes.FetchPlan(
        [routes.BatchResults(one.batch_id, one.ended, one.fetched) for one in batches],
        [
            routes.OpenBroadcast(one.job_id, one.job_name, [named.listed() for named in one.outputs])
            for one in await delivery.read_broadcasts(connection, ids, owner)
        ],
    )
