"""Changes jobs. Every reference is resolved first, so a wrong one changes nothing."""

from collections.abc import AsyncIterator

from musterd.errors import Forbidden, MusterdError
from musterd.jobs.listing import JobFilter, select_jobs
from musterd.jobs.priority import set_priority
from musterd.jobs.queues import count_held_by_operator, set_held
from musterd.jobs.references import find_batches, find_jobs
from musterd.model.api import Cancelled
from musterd.model.routes import Changed, Deleted, DeleteRequest, PriorityRequest, Retried, Selection
from musterd.results.cancel import cancel_batch, cancel_jobs
from musterd.results.retry import retry_jobs
from musterd.retention.delete import count_undelivered, delete_batches
from musterd.steering.caller import Caller

_HOLD_CHUNK = 5000


async def _find(caller: Caller, request: Selection, which: str) -> tuple[list[int], list[int]]:
    """The ids of the jobs and of the batches."""
    if not request.jobs and request.batch is None:
        raise MusterdError(f"name the {which}, or a whole batch with --batch")
    connection, owner = caller.connection, caller.scope(request)
    job_ids = await find_jobs(connection, request.jobs, owner)
    return job_ids, [] if request.batch is None else await find_batches(connection, request.batch, owner)


async def cancel(caller: Caller, request: Selection) -> Cancelled:
    """Cancel jobs or a batch. Jobs that have ended stay as they are."""
    job_ids, batch_ids = await _find(caller, request, "jobs to cancel")
    count = await cancel_jobs(caller.connection, job_ids, caller.clock())
    for batch_id in batch_ids:
        count += await cancel_batch(caller.connection, batch_id, caller.clock())
    return Cancelled(count)


async def _chunks_to_hold(caller: Caller, request: Selection) -> AsyncIterator[list[int]]:
    connection, owner, jobs, batch = caller.connection, caller.scope(request), request.jobs, request.batch
    if (jobs and batch is not None) or (not jobs and batch is None and request.owner is None):
        raise MusterdError("either name jobs, or choose them with --batch or --owner")
    if jobs:
        yield await find_jobs(connection, jobs, owner)
        return
    batch_ids = None if batch is None else await find_batches(connection, batch, owner)
    chosen, after = JobFilter(batches=batch_ids, owner=owner), 0
    while ids := await select_jobs(connection, chosen, after, _HOLD_CHUNK):
        yield ids
        after = ids[-1]


async def _change_hold(caller: Caller, request: Selection, held: bool) -> Changed:
    connection, by_owner, count, kept = caller.connection, caller.owner is not None, 0, 0
    async for ids in _chunks_to_hold(caller, request):
        count += await set_held(connection, ids, held, by_owner=by_owner)
        if by_owner and not held:
            kept += await count_held_by_operator(connection, ids)
    if kept:
        others = f", but you released the {count:,} that you held" if count else ""
        raise Forbidden(f"the operator holds {kept:,} of these jobs and alone can release them{others}")
    return Changed(count)


async def hold(caller: Caller, request: Selection) -> Changed:
    """Keep jobs, a batch or all of an owner's jobs from starting."""
    return await _change_hold(caller, request, held=True)


async def release(caller: Caller, request: Selection) -> Changed:
    """Let held jobs start. An owner cannot release what the operator holds."""
    return await _change_hold(caller, request, held=False)


async def retry(caller: Caller, request: Selection) -> Retried:
    """Run failed jobs again, with the failed jobs that they wait for and those that failed with them."""
    job_ids, batch_ids = await _find(caller, request, "failed jobs to retry")
    count = await retry_jobs(
        caller.connection, caller.files(), job_ids, batch_ids, caller.clock(), owner=caller.owner
    )
    return Retried(count)


async def change_priority(caller: Caller, request: PriorityRequest) -> Changed:
    """Change the priority of jobs or a batch."""
    job_ids, batch_ids = await _find(caller, request, "jobs that get this priority")
    count = await set_priority(
        caller.connection, request.priority, job_ids=job_ids, batch_ids=batch_ids, owner=caller.owner
    )
    return Changed(count)


async def delete(caller: Caller, request: DeleteRequest) -> Deleted:
    """Delete a batch with its jobs and their files."""
    connection = caller.connection
    batch_ids = await find_batches(connection, request.batch, caller.scope(request))
    if not request.force and (undelivered := await count_undelivered(connection, batch_ids)):
        raise MusterdError(
            f"{undelivered:,} of the batch's jobs have not ended or are not fetched; "
            "add --yes (`force` in Python and the API) to lose them"
        )
    return Deleted(await delete_batches(connection, batch_ids, caller.clock(), owner=caller.owner))
