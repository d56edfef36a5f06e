"""Shows, cancels and delivers jobs. To an owner, those of other owners do not exist."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.outputs import ValidatedOutput
from musterd.files.store import FileStore
from musterd.jobs import listing, progress
from musterd.model import api
from musterd.model.views import BatchStatus, EndedJob, JobDetail, Output
from musterd.results import cancel, delivery
from musterd.transfers.send_file import send_file
from musterd.web.api.calls import Call, Refusal

_INLINE_BYTES = 8192
_INLINE_BYTES_PER_PAGE = 8_000_000
_FILE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
}


def _absent(kind: str) -> Refusal:
    return Refusal(HTTPStatus.NOT_FOUND, f"there is no such {kind}")


async def _own_batch(call: Call, connection: Connection) -> tuple[int, int]:
    """The id and size of the batch that the path names."""
    batch_id = progress.as_id(call.request.match_info["batch"]) or 0
    size = await progress.batch_size(connection, batch_id, call.token.owner)
    if size is None:
        raise _absent("batch")
    return batch_id, size


async def _own_job(call: Call, connection: Connection) -> int:
    job_id = progress.as_id(call.request.match_info["job"]) or 0
    if not await listing.has_job(connection, job_id, call.token.owner):
        raise _absent("job")
    return job_id


async def get_status(call: Call) -> api.Status:
    """Count the token's jobs by state."""
    async with call.services.briefly_connected() as connection:
        return api.Status(await progress.count_jobs(connection, owner=call.token.owner))


async def list_batches(call: Call) -> api.BatchPage:
    """List batches, newest first."""
    query = call.query(api.BatchQuery)
    async with call.services.briefly_connected() as connection:
        found = await progress.list_batches(
            connection, None, call.token.owner, before=query.before, limit=query.limit + 1
        )
    page = found[: query.limit]
    return api.BatchPage(page, page[-1].id if page != found else None)


async def get_batch(call: Call) -> BatchStatus:
    """Show a batch's progress."""
    async with call.services.briefly_connected() as connection:
        batch_id, _ = await _own_batch(call, connection)
        for batch in await progress.list_batches(connection, [batch_id]):
            return batch
    raise _absent("batch")


async def list_jobs(call: Call) -> api.JobPage:
    """List a batch's jobs, in the order of their submission."""
    query, services = call.query(api.JobQuery), call.services
    async with services.briefly_connected() as connection:
        batch_id, _ = await _own_batch(call, connection)
        chosen = listing.JobFilter(state=query.state, batches=[batch_id])
        ids = await listing.select_jobs(connection, chosen, query.after, query.limit + 1)
        page = ids[: query.limit]
        jobs = await listing.summarise_jobs(connection, services.project, page, services.clock())
    return api.JobPage(jobs, page[-1] if page != ids else None)


def _with_outputs(files: FileStore, found: list[delivery.JobResult]) -> list[EndedJob]:
    """Small ones come with their content, which spares the caller a request for each."""
    small, room = [], _INLINE_BYTES_PER_PAGE
    for output in (named.output for result in found for named in result.outputs):
        if output.nbytes <= min(_INLINE_BYTES, room):
            small.append(output)
            room -= output.nbytes

    def read(output: ValidatedOutput) -> bytes | None:
        """A damaged one is still listed, so that asking for it gives the error."""
        with suppress(FileNotFoundError):
            content = files.read(output.key, 0, output.nbytes)
            return content if output.matches([content]) else None
        return None

    contents = dict(zip(small, files.each(read, small), strict=True))
    return [
        replace(
            result.job,
            outputs=[
                Output(each.name, each.output.nbytes, contents.get(each.output), each.output.md5)
                for each in result.outputs
            ],
        )
        for result in found
    ]


async def list_results(call: Call) -> api.ResultPage:
    """List a batch's ended jobs in the order that they ended. Following `next` gives each exactly once."""
    query = call.query(api.ResultQuery)
    async with call.services.briefly_connected() as connection:
        batch_id, size = await _own_batch(call, connection)
        ended = sum(one.ended for one in await delivery.fetch_progress(connection, [batch_id]))
        found = await delivery.read_results(connection, batch_id, query.after, query.limit)
    position = found[-1].job.position if found else max(query.after, ended)  # past any that are purged
    results = await asyncio.to_thread(_with_outputs, call.services.files, found)
    return api.ResultPage(results, position if position < size else None)


async def mark_fetched(call: Call) -> api.Fetched:
    """Say that results have been collected, so that retention may delete them."""
    fetched = await call.json(api.Fetched)
    async with call.services.briefly_connected() as connection:
        batch_id, _ = await _own_batch(call, connection)
        ended = sum(one.ended for one in await delivery.fetch_progress(connection, [batch_id]))
        if fetched.position > ended:
            raise MusterdError(f"position {fetched.position} is beyond the last result, which is {ended}")
        await delivery.mark_fetched(connection, batch_id, fetched.position, fetched.after)
        return api.Fetched(sum(one.fetched for one in await delivery.fetch_progress(connection, [batch_id])))


async def cancel_batch(call: Call) -> api.Cancelled:
    """Cancel the jobs of a batch that have not ended."""
    async with call.services.connected_for_long() as connection:
        batch_id, _ = await _own_batch(call, connection)
        return api.Cancelled(await cancel.cancel_batch(connection, batch_id, call.services.clock()))


async def get_job(call: Call) -> JobDetail:
    """Show a job with its tasks."""
    services = call.services
    async with services.briefly_connected() as connection:
        job_id = await _own_job(call, connection)
        job = await listing.describe_job(connection, services.project, job_id, services.clock())
    if job is None:
        raise _absent("job")
    return job


async def cancel_job(call: Call) -> api.Cancelled:
    """Cancel a job, unless it has ended."""
    async with call.services.briefly_connected() as connection:
        job_id = await _own_job(call, connection)
        return api.Cancelled(await cancel.cancel_jobs(connection, [job_id], call.services.clock()))


async def get_output(call: Call) -> web.StreamResponse:
    """Download an output of a job that is done."""
    async with call.services.briefly_connected() as connection:
        result = await delivery.read_result(connection, await _own_job(call, connection))
    for named in result.outputs if result else ():
        if named.name == call.request.match_info["name"]:
            if not await asyncio.to_thread(named.output.is_intact, call.services.files):
                raise Refusal(
                    HTTPStatus.INTERNAL_SERVER_ERROR,
                    f"the output {named.name} of job {named.output.key.job_id} is missing or damaged"
                    " in the project's storage; its operator should run `musterd check`",
                )
            response = await send_file(call.request, call.services.files, named.output.key, _FILE_HEADERS)
            if response is not None:
                return response
    raise _absent("output")
