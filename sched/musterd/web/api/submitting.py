"""Takes inputs and batches."""

import asyncio
import hmac
import itertools
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from typing import BinaryIO

from musterd.accounts.api_tokens import lock_key, record_key
from musterd.apps.catalog import find_offer
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.free_space import require_database_room
from musterd.files.input_uses import hold_inputs
from musterd.files.small_inputs import add_upload
from musterd.files.store import SMALL_BYTES, input_name
from musterd.graphs.submit import Parents, submit_stage
from musterd.jobs.batch_writer import refusal
from musterd.jobs.owners import load_limits
from musterd.jobs.progress import list_batches
from musterd.jobs.submit import copies
from musterd.model.api import JSON_LINES, KEY_HEADER, Submission, Upload
from musterd.model.jobs import InputFile, JobSpec, NewJob
from musterd.model.limits import check_name
from musterd.model.owner_limits import OwnerLimits
from musterd.model.small_inputs import small_input
from musterd.model.submission import JobEntry, JobMaker, entry_inputs
from musterd.model.views import BatchStatus
from musterd.web.api.calls import MAX_JSON_BYTES, Call, Refusal, decode

MAX_INPUT_BYTES = 8 * 2**30
MAX_SUBMISSION_BYTES = 4 * 2**30

_KEY = re.compile(r"[ -~]{1,200}")
_UPLOAD_ID = re.compile(r"((\w+)-([0-9a-f]{32})-([0-9]{1,18}))-([0-9a-f]{32})", re.ASCII)


def _sign(secret: bytes, payload: str) -> str:
    return hmac.new(secret, f"input {payload}".encode(), "sha256").hexdigest()[:32]


def uploaded_file(secret: bytes, upload_id: str) -> InputFile:
    match = _UPLOAD_ID.fullmatch(upload_id)
    if not match or not hmac.compare_digest(match[5], _sign(secret, match[1])):
        raise MusterdError(f"{upload_id[:150]!r} is not the id of an upload; post the file to inputs first")
    return InputFile(name=match[2], md5=match[3], nbytes=int(match[4]))


async def upload_input(call: Call) -> Upload:
    """Store an input file."""
    nbytes = call.request.content_length
    file = await (_store_small if nbytes is not None and nbytes <= SMALL_BYTES else _store_large)(call)
    # The id signs the size and MD5: hosts would keep false ones, and fail other owners' jobs too.
    payload = f"{file.name}-{file.md5}-{file.nbytes}"
    return Upload(f"{payload}-{_sign(call.services.keys.upload_secret, payload)}", file.nbytes)


async def _store_small(call: Call) -> InputFile:
    file = small_input(await call.body(SMALL_BYTES))
    require_database_room(call.services.project.database_folder)
    async with call.services.briefly_connected() as connection:
        await add_upload(connection, file, call.services.clock())
    return file


async def _store_large(call: Call) -> InputFile:
    services = call.services

    async def hold(name: str) -> None:
        async with services.briefly_connected() as connection:
            await hold_inputs(connection, {name: 0}, services.clock())

    async with call.spooled_body(MAX_INPUT_BYTES) as (body, digest):
        await hold(input_name(digest))  # so that retention knows of it, whatever becomes of this call
        file = await asyncio.to_thread(services.files.add_input, body)
    await hold(file.name)  # its day of grace starts now
    return file


def body_lines(body: BinaryIO) -> Iterator[tuple[str, bytes]]:
    for number, line in enumerate(iter(partial(body.readline, MAX_JSON_BYTES + 1), b""), 1):
        if len(line) > MAX_JSON_BYTES:
            raise MusterdError(f"line {number} is longer than {MAX_JSON_BYTES} bytes")
        if not line.strip():
            raise MusterdError(f"line {number} is empty")
        yield f"line {number}", line


def _read_submission(body: BinaryIO, streamed: bool) -> tuple[Submission, Iterator[tuple[str, JobEntry]]]:
    lines = body_lines(body) if streamed else iter([("the body", body.read())])
    origin, first = next(lines, ("the body", b""))
    submission = decode(first, Submission, origin)
    return submission, itertools.chain(
        ((f"jobs[{index}]", entry) for index, entry in enumerate(submission.jobs)),
        ((origin, decode(line, JobEntry, origin)) for origin, line in lines),
    )


def owner_of(call: Call, named: str | None) -> str:
    if call.token.owner is not None and named not in (None, call.token.owner):
        raise Refusal(HTTPStatus.FORBIDDEN, f"this token submits only as {call.token.owner}")
    owner = named or call.token.owner or "operator"
    check_name("owner", owner)
    return owner


def _permitted(jobs: Iterable[NewJob], maker: JobMaker, limits: OwnerLimits) -> Iterator[NewJob]:
    checked: tuple[JobSpec, int] | None = None
    for job in jobs:
        spec, priority = job.spec or maker.spec, maker.priority if job.priority is None else job.priority
        if checked != (spec, priority):
            if excess := limits.excess(spec, priority):
                raise Refusal(HTTPStatus.FORBIDDEN, str(refusal(job, excess)))
            checked = spec, priority
        yield job


async def _store(
    call: Call,
    connection: Connection,
    owner: str,
    submission: Submission,
    entries: Iterator[tuple[str, JobEntry]],
) -> int:
    find_input = partial(uploaded_file, call.services.keys.upload_secret)
    shared = submission.shared or JobEntry()
    if shared.name:
        raise MusterdError("jobs cannot share a name; name the batch instead")
    if submission.count is not None and next(entries, None):
        raise MusterdError("give count or jobs, not both")
    inputs = entry_inputs(shared, find_input)
    maker = JobMaker(await find_offer(connection, submission.app), owner, shared, inputs, submission.name)
    parents = Parents(submission.after, submission.each, submission.gather, submission.even_if_failed)
    jobs: Iterable[NewJob] | None = None
    if submission.count is not None:
        jobs = copies(submission.count)
    elif (first := list(itertools.islice(entries, 1))) or not parents.each:
        jobs = (maker.job(entry, origin, find_input) for origin, entry in itertools.chain(first, entries))
    limits = None if call.token.owner is None else await load_limits(connection, owner)
    batch = await submit_stage(
        connection,
        maker,
        jobs,
        parents,
        now=call.services.clock(),
        name=submission.name,
        files=call.services.files,
        database_folder=call.services.project.database_folder,
        permitted=lambda jobs: jobs if limits is None else _permitted(jobs, maker, limits),
    )
    return batch.id


async def store_once(
    call: Call, connection: Connection, owner: str, digest: bytes, store: Callable[[], Awaitable[int]]
) -> int:
    """In a transaction. Returns the id of the batch that `store` makes, or made under the call's key."""
    if (key := call.request.headers.get(KEY_HEADER)) is None:
        return await store()
    if not _KEY.fullmatch(key):
        raise MusterdError(f"an {KEY_HEADER} has 1 to 200 printable ASCII characters")
    if earlier := await lock_key(connection, owner, key):
        if earlier.digest != digest:
            raise Refusal(HTTPStatus.CONFLICT, f"batch {earlier.batch_id} has this key and other jobs")
        return earlier.batch_id
    await record_key(connection, owner, key, digest, batch_id := await store())
    return batch_id


async def submit_batch(call: Call) -> BatchStatus:
    """Submit a batch, all or none. Repeated under one Idempotency-Key, it gives the same batch."""
    streamed = call.request.content_type == JSON_LINES
    async with call.spooled_body(MAX_SUBMISSION_BYTES if streamed else MAX_JSON_BYTES) as (body, digest):
        submission, entries = _read_submission(body, streamed)
        owner = owner_of(call, submission.owner)
        async with call.services.connected_for_long() as connection, connection.transaction():
            store = partial(_store, call, connection, owner, submission, entries)
            return (
                await list_batches(connection, [await store_once(call, connection, owner, digest, store)])
            )[0]
