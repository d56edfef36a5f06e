"""Shows, cancels and delivers jobs. To an owner, those of other owners do not exist."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import asdict, replace

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.outputs import ValidatedOutput
from musterd.files.store import SMALL_BYTES, FileStore, OutputKey
from musterd.files.upload_rows import is_in_row, read_contents
from musterd.jobs import listing, progress
from musterd.model import api, routes
from musterd.model.views import BatchStatus, EndedJob, JobDetail
from musterd.results import cancel, delivery
from musterd.steering import reads, replicas
from musterd.transfers.send_content import send_content
from musterd.transfers.send_file import send_file
from musterd.web.api.calls import Call, Refusal

_INLINE_FILE_BYTES = 8192
_INLINE_BYTES_PER_PAGE = 8_000_000
_OF_HOST = re.compile(r"host_([0-9]{1,18})/(.+)")
FILE_HEADERS = {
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


async def list_batches(call: Call) -> api.BatchPage:
    """List batches, newest first."""
    query = call.query(routes.BatchesRequest)
    async with call.services.briefly_connected() as connection:
        owner = call.caller(connection).scope(query)
        ids = None if query.name is None else await progress.batches_named(connection, query.name)
        found = await progress.list_batches(
            connection, ids, owner, before=query.before, limit=query.limit + 1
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
    query = call.query(api.JobQuery)
    async with call.services.briefly_connected() as connection:
        batch_id, _ = await _own_batch(call, connection)
        request = routes.JobsRequest(batch=f"id:{batch_id}", **asdict(query))
        return await reads.search_jobs(call.caller(connection), request)


def _fit_page(found: list[delivery.JobResult]) -> tuple[list[delivery.JobResult], list[ValidatedOutput]]:
    """The results that fit in a page along with their small outputs, and those outputs."""
    small: list[ValidatedOutput] = []
    room = _INLINE_BYTES_PER_PAGE
    for position, result in enumerate(found):
        for named in result.outputs:
            output = named.output
            if output.nbytes <= (SMALL_BYTES if is_in_row(output.key) else _INLINE_FILE_BYTES):
                if output.nbytes <= room:
                    small.append(output)
                    room -= output.nbytes
                elif position:
                    return found[:position], small
    return found, small


def _with_outputs(
    files: FileStore,
    found: list[delivery.JobResult],
    small: list[ValidatedOutput],
    rows: dict[OutputKey, bytes],
) -> list[EndedJob]:
    """Small ones come with their content. A damaged one has none, so that asking for it gives the error."""

    def read(output: ValidatedOutput) -> bytes | None:
        with suppress(FileNotFoundError):
            return files.read(output.key, 0, output.nbytes)
        return None

    in_files = [output for output in small if not is_in_row(output.key)]
    stored = rows | dict(zip((output.key for output in in_files), files.each(read, in_files), strict=True))
    contents = {
        output.key: content
        for output in small
        if (content := stored.get(output.key)) is not None and output.matches([content])
    }
    return [
        replace(
            result.job,
            outputs=[each.listed(contents.get(each.output.key)) for each in result.outputs],
        )
        for result in found
    ]


async def list_results(call: Call) -> api.ResultPage:
    """List a batch's ended jobs in the order that they ended. Following `next` gives each exactly once."""
    query = call.query(api.ResultQuery)
    async with call.services.briefly_connected() as connection:
        batch_id, size = await _own_batch(call, connection)
        known = await delivery.fetch_progress(connection, [batch_id])
        ended, last = (known[0].ended, known[0].last) if known else (0, size)
        found, small = _fit_page(await delivery.read_results(connection, batch_id, query.after, query.limit))
        rows = await read_contents(connection, (output.key for output in small))
    position = found[-1].job.position if found else max(query.after, ended)  # past any that are purged
    results = await asyncio.to_thread(_with_outputs, call.services.files, found, small, rows)
    return api.ResultPage(results, position if position < last else None)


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
    async with call.services.briefly_connected() as connection:
        request = routes.JobRequest(job=f"id:{await _own_job(call, connection)}")
        return await reads.find_job(call.caller(connection), request)


async def cancel_job(call: Call) -> api.Cancelled:
    """Cancel a job, unless it has ended."""
    async with call.services.briefly_connected() as connection:
        job_id = await _own_job(call, connection)
        return api.Cancelled(await cancel.cancel_jobs(connection, [job_id], call.services.clock()))


def _named(outputs: Iterable[delivery.NamedOutput], name: str) -> ValidatedOutput:
    for each in outputs:
        if each.name == name:
            return each.output
    raise _absent("output")


async def get_output(call: Call) -> web.StreamResponse:
    """Download an output of a job that is done, or of a broadcast."""
    name = call.request.match_info["name"]
    async with call.services.briefly_connected() as connection:
        job_id = await _own_job(call, connection)
        if result := await delivery.read_result(connection, job_id):
            output = _named(result.outputs, name)
        elif of_host := _OF_HOST.fullmatch(name):
            found = await replicas.read_broadcast_reply(connection, job_id, int(of_host[1]))
            output = _named((each for one in found for each in one.outputs), of_host[2])
        else:
            raise _absent("output")
        rows = await read_contents(connection, [output.key])
    return await _send(call, name, output, rows)


async def get_task_output(call: Call) -> web.StreamResponse:
    """Download an output of one of a job's tasks, such as one that disagreed with another."""
    name, replica = call.request.match_info["name"], progress.as_id(call.request.match_info["replica"])
    async with call.services.briefly_connected() as connection:
        job_id = await _own_job(call, connection)
        found = await replicas.read_replicas(connection, job_id, [] if replica is None else [replica])
        output = _named((each for one in found for each in one.outputs), name)
        rows = await read_contents(connection, [output.key])
    return await _send(call, name, output, rows)


async def _send(
    call: Call, name: str, output: ValidatedOutput, rows: dict[OutputKey, bytes]
) -> web.StreamResponse:
    if not await asyncio.to_thread(output.is_intact, call.services.files, rows):
        raise Refusal(
            HTTPStatus.INTERNAL_SERVER_ERROR,
            f"the output {name} of job {output.key.job_id} is missing or damaged"
            " in the project's storage; its operator should run `musterd check`",
        )
    if rows:
        return send_content(call.request, rows[output.key], output.md5, FILE_HEADERS)
    response = await send_file(call.request, call.services.files, output.key, FILE_HEADERS)
    if response is None:
        raise _absent("output")
    return response
