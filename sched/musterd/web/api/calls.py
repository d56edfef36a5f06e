"""What every call to the API goes through: its token, its query and body, and its errors."""

import asyncio
import hashlib
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import wraps
from http import HTTPStatus
from typing import Any, BinaryIO, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from musterd.accounts.api_tokens import Token, find_token
from musterd.db.connections import Connection
from musterd.db.sessions import DATABASE_ERRORS
from musterd.errors import Forbidden, MusterdError, NotFound
from musterd.model.api import Problem
from musterd.model.routes import RETRY, Route, Selection
from musterd.steering.caller import Caller
from musterd.web.services import SERVICES, DatabaseAway, Services

MAX_JSON_BYTES = 1_000_000
_SILENCE_SECONDS = 60
_FEW_JOBS = 1000

T = TypeVar("T")

log = logging.getLogger(__name__)


class Refusal(MusterdError):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class Call:
    request: web.Request
    services: Services
    token: Token

    def caller(self, connection: Connection) -> Caller:
        services = self.services
        return Caller(connection, services.project, lambda: services.files, services.clock, self.token.owner)

    def query(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(dict(self.request.query), kind, strict=False)
        except msgspec.ValidationError as error:
            raise MusterdError(f"the query: {error}") from None

    async def json(self, kind: type[T]) -> T:
        return decode(await self.body(MAX_JSON_BYTES), kind, "the body")

    async def body(self, limit: int) -> bytes:
        return b"".join([chunk async for chunk in self._chunks(limit)])

    @asynccontextmanager
    async def spooled_body(self, limit: int) -> AsyncIterator[tuple[BinaryIO, bytes]]:
        """The whole body on disk, and its digest. So a slow sender keeps nothing waiting in the database."""
        digest = hashlib.sha256()
        with tempfile.TemporaryFile(dir=self.services.project.files_folder) as file:
            async for chunk in self._chunks(limit):
                digest.update(chunk)
                await asyncio.to_thread(file.write, chunk)
            file.seek(0)
            yield file, digest.digest()

    async def _chunks(self, limit: int) -> AsyncIterator[bytes]:
        size = 0
        while max(size, self.request.content_length or 0) <= limit:
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    chunk = await self.request.content.readany()
            except (TimeoutError, ConnectionError, HttpProcessingError, web.RequestPayloadError):
                raise MusterdError("the body did not arrive whole") from None
            if not chunk:
                return
            size += len(chunk)
            yield chunk
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"this body may have at most {limit} bytes")


@dataclass(frozen=True)
class Endpoint:
    """A route, with what its description needs. The type `bytes` stands for a file's content."""

    method: str
    path: str
    handler: Callable[[Call], Awaitable[Any]]
    returns: type
    query: type | None = None
    body: type | None = None

    async def serve(self, request: web.Request) -> web.StreamResponse:
        services = request.app[SERVICES]
        try:
            result = await self.handler(Call(request, services, await _authenticate(request, services)))
        except Refusal as refusal:
            return problem(refusal.status, str(refusal))
        except NotFound as error:
            return problem(HTTPStatus.NOT_FOUND, str(error))
        except Forbidden as error:
            return problem(HTTPStatus.FORBIDDEN, str(error))
        except MusterdError as error:
            return problem(HTTPStatus.BAD_REQUEST, str(error))
        except (DatabaseAway, *DATABASE_ERRORS) as error:
            log.warning("API call %s failed: %r", self.handler.__name__, error)
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, "the database or storage failed; try again later")
        return result if isinstance(result, web.StreamResponse) else json_response(result)


def shared_endpoint(route: Route[Any, Any], handler: Callable[[Caller, Any], Awaitable[Any]]) -> Endpoint:
    """Serves a call that local commands make too."""

    @wraps(handler)
    async def serve(call: Call) -> Any:
        request = call.query(route.request) if route.method == "GET" else await call.json(route.request)
        is_few = (
            isinstance(request, Selection) and request.batch is None and 0 < len(request.jobs) <= _FEW_JOBS
        )
        is_long = route is RETRY or (route.method == "POST" and not is_few)  # a retry revives dependants too
        async with (
            call.services.connected_for_long if is_long else call.services.briefly_connected
        )() as connection:
            return await handler(call.caller(connection), request)

    given = (route.request, None) if route.method == "GET" else (None, route.request)
    return Endpoint(route.method, route.path, serve, route.reply, *given)


async def _authenticate(request: web.Request, services: Services) -> Token:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(
            HTTPStatus.UNAUTHORIZED, "send `Authorization: Bearer TOKEN`; `musterd token add` makes one"
        )
    async with services.briefly_connected() as connection:
        token = await find_token(connection, secret.strip())
    if token is None:
        raise Refusal(HTTPStatus.UNAUTHORIZED, "the token is unknown or has been revoked")
    return token


def decode(content: bytes, kind: type[T], origin: str) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise MusterdError(f"{origin}: {error}") from None


def json_response(value: object, status: int = HTTPStatus.OK) -> web.Response:
    headers = {"Cache-Control": "no-store"}
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json", headers=headers
    )


def problem(status: HTTPStatus, text: str) -> web.Response:
    response = json_response(Problem(text), status)
    if status is HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
