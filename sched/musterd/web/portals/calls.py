"""What every call of a portal goes through: its form, its account, and its errors."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote_plus

from aiohttp import BodyPartReader, MultipartReader, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from musterd.accounts.submitters import Submitter, find_submitter
from musterd.boinc.accounts import ErrorNumber
from musterd.boinc.remote_submission import block, fields, whole
from musterd.boinc.xml_files import Element, parse_document, text
from musterd.db.connections import Connection
from musterd.db.sessions import DATABASE_ERRORS
from musterd.errors import MusterdError
from musterd.jobs.remote_batches import JobRow, RemoteBatch, find_remote_batch, jobs_named
from musterd.web.services import SERVICES, DatabaseAway, Services
from musterd.web.xml_calls import xml_response

MAX_REQUEST_BYTES = 64 * 2**20
_UNSIGNED_BYTES = 2**16  # how much of a request is read before its key is checked
_SILENCE_SECONDS = 60
_KEY = re.compile(r"<authenticator>\s*(\w{1,100})\s*</authenticator>", re.ASCII)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    services: Services
    submitter: Submitter
    xml: Element
    files: MultipartReader | None
    """The parts of the form that follow the request."""

    @property
    def owner(self) -> str:
        return self.submitter.owner

    def check_app(self, name: str) -> None:
        if self.submitter.apps is not None and name not in self.submitter.apps:
            raise MusterdError(f"this account may not submit to the app {name[:80]!r}")

    async def batch(self, connection: Connection) -> RemoteBatch:
        batch_id, name = whole(self.xml, "batch_id"), text(self.xml, "batch_name")
        if not (batch_id or name):
            raise MusterdError("give a <batch_id> or a <batch_name>")
        return await find_remote_batch(connection, self.owner, batch_id, name)

    async def jobs(self, connection: Connection, names: list[str]) -> list[JobRow]:
        """To an owner, the jobs of others do not exist."""
        own = {job.name: job for job in await jobs_named(connection, names) if job.owner == self.owner}
        for name in names:
            if name not in own:
                raise MusterdError(f"you have no job {name[:200]!r}")
        return [own[name] for name in names]


Operation = Callable[[Call], Awaitable[str]]
"""Returns the content of the reply's root."""


@contextmanager
def _whole_form() -> Iterator[None]:
    try:
        yield
    except (
        TimeoutError,
        ConnectionError,
        HttpProcessingError,
        web.RequestPayloadError,
        ValueError,
        AssertionError,
    ):
        raise MusterdError("the form did not arrive whole") from None


async def next_part(form: MultipartReader | None) -> BodyPartReader | None:
    with _whole_form():
        async with asyncio.timeout(_SILENCE_SECONDS):
            part = form and await form.next()
    return part if isinstance(part, BodyPartReader) else None


async def chunks(read: Callable[[int], Awaitable[bytes]], limit: int, what: str) -> AsyncIterator[bytes]:
    size = 0
    while True:
        with _whole_form():
            async with asyncio.timeout(_SILENCE_SECONDS):
                chunk = await read(2**16)
        if not chunk:
            return
        if (size := size + len(chunk)) > limit:
            raise MusterdError(f"{what} may have at most {limit:,} bytes")
        yield chunk


async def _submitter(services: Services, key: str) -> Submitter:
    async with services.briefly_connected() as connection:
        submitter = await find_submitter(connection, key)
    if submitter is None:
        raise MusterdError(
            "the <authenticator> is not the key of an account that may submit;"
            " the operator allows one with `musterd submitter add`"
        )
    return submitter


async def _read_request(request: web.Request) -> tuple[bytes, MultipartReader | None]:
    """Only a submitter can make the server hold a large one."""
    form, read = None, request.content.read
    if request.content_type == "multipart/form-data":
        with _whole_form():
            form = await request.multipart()
        if not (part := await next_part(form)) or part.name != "request":
            raise MusterdError("the form must begin with the field `request`")
        read = part.read_chunk  # type: ignore[assignment]
    body = bytearray()
    async for chunk in chunks(read, MAX_REQUEST_BYTES, "a request"):
        if len(body) <= _UNSIGNED_BYTES < len(body) + len(chunk):
            start = (body + chunk).decode(errors="replace")
            key = _KEY.search(start if form else unquote_plus(start))
            await _submitter(request.app[SERVICES], key[1] if key else "")
        body += chunk
    return bytes(body), form


def _parse(body: bytes, is_encoded: bool, operations: Mapping[str, Operation]) -> Element:
    try:
        xml = body.decode()
        if is_encoded:
            xml = parse_qs(xml, errors="strict", max_num_fields=100).get("request", [""])[0]
    except ValueError:
        raise MusterdError("the form must be UTF-8, with the one field `request`") from None
    return parse_document(xml, "the field `request`", *operations, "ping")


def handler(operations: Mapping[str, Operation]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        services, root = request.app[SERVICES], None
        try:
            body, form = await _read_request(request)
            xml = await asyncio.to_thread(_parse, body, form is None, operations)
            if (root := str(xml.tag)) == "ping":
                async with services.briefly_connected() as connection:
                    reply = fields(success=await connection.fetchval("SELECT 1"))
            else:
                submitter = await _submitter(services, text(xml, "authenticator"))
                reply = await operations[root](Call(services, submitter, xml, form))
        except MusterdError as error:
            reply = _error(ErrorNumber.OTHER, _without_folder(str(error), services.project.folder))
        except (DatabaseAway, *DATABASE_ERRORS) as error:
            log.warning("the portal call %s failed: %r", root, error)
            reply = _error(ErrorNumber.PROJECT_DOWN, "the database or storage failed; try again later")
        return xml_response(block(root or "reply", reply).encode())

    return handle


def _without_folder(message: str, folder: Path) -> str:
    """Where the server keeps the project is not a submitter's business."""
    return message.replace(f"{folder}/", "").replace(str(folder), "the project")


def _error(number: ErrorNumber, message: str) -> str:
    return block("error", fields(error_num=int(number), error_msg=message))
