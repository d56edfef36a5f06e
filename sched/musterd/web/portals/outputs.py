"""get_output.php, by which a portal downloads the outputs of a job's answer, or a zip file of many."""

import asyncio
import hashlib
import hmac
import io
import logging
import zipfile
from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from musterd.accounts.submitters import keys_of_owner
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.outputs import ValidatedOutput
from musterd.files.upload_rows import read_contents
from musterd.jobs import remote_batches
from musterd.jobs.progress import as_id
from musterd.jobs.remote_batches import JobRow
from musterd.jobs.specs import load_specs
from musterd.model.jobs import boinc_output_name
from musterd.model.task_names import job_names_of
from musterd.results.delivery import read_result
from musterd.web.forms import read_query
from musterd.web.portals.following import jobs_of
from musterd.web.services import SERVICES, DatabaseAway, Services

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
}
_REFUSED = "there is no such job or batch, or auth_str is wrong"

log = logging.getLogger(__name__)

_Named = tuple[str, ValidatedOutput, bytes | None]
"""An output's name as BOINC would give it, and its content if that is in a row."""


async def _is_signed(
    connection: Connection, owner: str, query: Mapping[str, str], subject: str | None
) -> bool:
    """`auth_str` is the MD5 of a key and the subject, or without a subject the key itself."""
    return any(
        hmac.compare_digest(
            (key if subject is None else hashlib.md5(f"{key}{subject}".encode()).hexdigest()).encode(),
            query.get("auth_str", "").encode(),
        )
        for key in await keys_of_owner(connection, owner)
    )


async def _find_job(connection: Connection, query: Mapping[str, str]) -> JobRow:
    subject: str | None
    if query["cmd"] == "workunit_files":
        jobs = await remote_batches.jobs_with_id(connection, as_id(subject := query.get("wu_id", "")) or 0)
    elif query["cmd"] == "result_file":
        jobs = await remote_batches.jobs_named(
            connection, job_names_of(subject := query.get("result_name", ""))
        )
    else:
        jobs, subject = await remote_batches.jobs_named(connection, [query.get("wu_name", "")]), None
    for job in jobs:
        if await _is_signed(connection, job.owner, query, subject):
            if job.canonical is None:
                raise MusterdError(f"the job {job.name} has no validated result")
            return job
    raise MusterdError(_REFUSED)


async def _find_batch(connection: Connection, query: Mapping[str, str]) -> remote_batches.RemoteBatch:
    batch_id = as_id(query.get("batch_id", "")) or 0
    owner = await remote_batches.owner_of(connection, batch_id)
    if not (owner and await _is_signed(connection, owner, query, str(batch_id))):
        raise MusterdError(_REFUSED)
    return await remote_batches.find_remote_batch(connection, owner, batch_id)


async def _outputs(services: Services, job: JobRow, number: int | None = None) -> list[_Named]:
    """All, or the one with that number. Each is checked against what was validated."""
    async with services.briefly_connected() as connection:
        specs = await load_specs(connection, [job.spec_id])
        if job.canonical is None or not (result := await read_result(connection, job.id)):
            return []
        outputs = [each.output for each in result.outputs if number in (None, each.output.key.number)]
        rows = await read_contents(connection, [output.key for output in outputs])
    named = []
    for output in outputs:
        key, declared = output.key, specs[job.spec_id].outputs
        name = boinc_output_name(job.name, job.id, key.replica, key.number, declared[key.number])
        if not await asyncio.to_thread(output.is_intact, services.files, rows):
            raise MusterdError(f"the output {name} is no longer stored, or is damaged")
        named.append((name, output, rows.get(key)))
    return named


async def _content(services: Services, output: ValidatedOutput, row: bytes | None) -> AsyncIterator[bytes]:
    chunks = iter([row]) if row is not None else services.files.chunks(output.key, output.nbytes)
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk


class _Pipe(io.RawIOBase):
    """Holds what `zipfile` has written since it was last taken."""

    def __init__(self) -> None:
        self._held = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._held += data
        return len(data)

    def take(self) -> bytes:
        taken, self._held = bytes(self._held), bytearray()
        return taken


async def _zipped(services: Services, jobs: AsyncIterator[JobRow]) -> AsyncIterator[bytes]:
    with zipfile.ZipFile(pipe := _Pipe(), "w") as archive:
        async for job in jobs:
            for name, output, row in await _outputs(services, job) if job.canonical is not None else ():
                with archive.open(name, "w", force_zip64=output.nbytes >= 2**30) as member:
                    async for chunk in _content(services, output, row):
                        member.write(chunk)
                        yield pipe.take()
    yield pipe.take()


async def _only(job: JobRow) -> AsyncIterator[JobRow]:
    yield job


async def _choose(services: Services, query: Mapping[str, str]) -> tuple[str, AsyncIterator[bytes]]:
    """A file's name and its content."""
    if query.get("cmd") not in ("result_file", "workunit_file", "workunit_files", "batch_files"):
        raise MusterdError("cmd is result_file, workunit_file, workunit_files or batch_files")
    async with services.briefly_connected() as connection:
        if query["cmd"] == "batch_files":
            batch = await _find_batch(connection, query)
            return f"batch_{batch.id}.zip", _zipped(services, jobs_of(services, batch))
        job = await _find_job(connection, query)
    if query["cmd"] == "workunit_files":
        return f"{job.name}.zip", _zipped(services, _only(job))
    if (number := as_id(query.get("file_num", ""))) is not None:
        for name, output, row in await _outputs(services, job, number):
            return name, _content(services, output, row)
    raise MusterdError(f"the job {job.name} has no output with this file_num")


async def get_output(request: web.Request) -> web.StreamResponse:
    """As in BOINC, a refusal is a text that begins with ERROR. A later failure cuts the connection."""
    try:
        name, content = await _choose(request.app[SERVICES], read_query(request))
        first = await anext(content, b"")
    except MusterdError as error:
        return web.Response(text=f"ERROR: {error}\n", headers={"X-Content-Type-Options": "nosniff"})
    except DatabaseAway:
        raise web.HTTPServiceUnavailable(text="ERROR: the database is away; try again later\n") from None
    response = web.StreamResponse(
        headers=_HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
    )
    try:
        await response.prepare(request)
        await response.write(first)
        async for chunk in content:
            await response.write(chunk)
    except (MusterdError, DatabaseAway, OSError) as error:
        if not isinstance(error, ConnectionError):
            log.warning("the download of %s failed: %s", name, error)
        if request.transport:
            request.transport.abort()
    return response
