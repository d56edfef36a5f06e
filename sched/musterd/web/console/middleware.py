"""What every page goes through: authentication, its query or form, its template and its headers."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from musterd.accounts.api_tokens import Token
from musterd.db.sessions import DATABASE_ERRORS
from musterd.diagnostics.queue_reasons import file_notices, pause_notice
from musterd.errors import Forbidden, MusterdError, NotFound
from musterd.jobs.progress import as_id
from musterd.web.console import action_log
from musterd.web.console.access import csrf_token, token_of
from musterd.web.console.formatting import FILTERS
from musterd.web.live_state import LIVE
from musterd.web.services import SERVICES, DatabaseAway
from musterd.web.templating import templates_of

PREFIX = "/console/"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
PAGE_ROWS = 50
MAX_FORM_BYTES = 8192
FORM_SECONDS = 30

_TEMPLATES = templates_of(__package__)
_TEMPLATES.filters.update(FILTERS)


_STATUSES = {NotFound: HTTPStatus.NOT_FOUND, Forbidden: HTTPStatus.FORBIDDEN}


class PageRequest:
    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.services = request.app[SERVICES]
        self.live = request.app[LIVE]
        self.project = self.services.project
        self.now = self.services.clock()
        self.connected = self.services.briefly_connected
        self.token: Token | None = None
        self.outcome: str | None = None
        """Of the action that led here."""

    @property
    def id(self) -> int:
        return int(self.request.match_info["id"])

    @property
    def owner(self) -> str | None:
        """Whose jobs alone it may see and change. None for an operator."""
        assert self.token, "the page is not behind a sign-in"
        return self.token.owner

    @property
    def address(self) -> URL:
        """Within the console, which may itself be under the master URL's path."""
        url = self.request.rel_url
        return URL(url.path.rpartition(PREFIX)[2]).with_query(url.query)

    @property
    def root(self) -> str:
        """Links start with it, so they hold under any path that a proxy adds."""
        return "../" * self.address.path.count("/") or "./"

    def number(self, name: str, default: int) -> int:
        """A whole number from the query string."""
        number = as_id(self.request.query.get(name, "0"))
        if number is None:
            raise MusterdError(f"`{name}` must be a whole number of at most 18 digits")
        return number or default

    async def form(self) -> dict[str, str]:
        if self.request.can_read_body and not 0 < (self.request.content_length or 0) <= MAX_FORM_BYTES:
            raise MusterdError(f"the form must have a stated length of at most {MAX_FORM_BYTES} bytes")
        try:
            async with asyncio.timeout(FORM_SECONDS):
                return dict(parse_qsl((await self.request.read()).decode(errors="replace")))
        except (OSError, web.RequestPayloadError):
            raise MusterdError("the form did not arrive whole") from None

    def go_to(self, page: str, cookie: str = "") -> web.Response:
        headers = {**HEADERS, "Location": self.root + page} | ({"Set-Cookie": cookie} if cookie else {})
        return web.Response(status=HTTPStatus.SEE_OTHER, headers=headers)

    async def render(self, template: str, status: int = HTTPStatus.OK, **values: Any) -> web.Response:
        values |= {
            "root": self.root,
            "project": self.project.settings.server.long_name,
            "now": self.now,
            "learns": self.project.settings.dispatch.learn,
            "token": self.token,
            "is_operator": self.token is not None and self.token.owner is None,
            "csrf": csrf_token(self.request),
            "outcome": self.outcome,
            "status": int(status),
            "is_live": self.request.method == "GET",
        }
        text = await asyncio.to_thread(self._fill, template, values)
        body = text.encode(errors="replace")
        return web.Response(
            body=body, status=status, content_type="text/html", charset="utf-8", headers=HEADERS
        )

    def _fill(self, template: str, values: dict[str, Any]) -> str:
        notices = [pause_notice(self.project)] if self.token else []
        if values["is_operator"]:
            notices += file_notices(self.project)
        return _TEMPLATES.get_template(f"{template}.html").render(values, notices=[*filter(None, notices)])

    async def sign_in_form(self, wanted: str, *, failed: bool = False) -> web.Response:
        response = await self.render("sign_in", HTTPStatus.UNAUTHORIZED, wanted=wanted, failed=failed)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


PageHandler = Callable[[PageRequest], Awaitable[web.StreamResponse]]


def for_anyone(handler: PageHandler) -> Handler:
    @functools.wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        page = PageRequest(request)
        try:
            return await handler(page)
        except MusterdError as error:
            status, text = _STATUSES.get(type(error), HTTPStatus.BAD_REQUEST), str(error)
        except (DatabaseAway, *DATABASE_ERRORS):
            status, text = HTTPStatus.SERVICE_UNAVAILABLE, "the database does not answer; the log says more"
        return await page.render("problem", status, title=status.phrase, text=text)

    return handle


def for_any_token(handler: PageHandler) -> Handler:
    """The handler must keep to `page.owner`."""

    @functools.wraps(handler)
    async def guarded(page: PageRequest) -> web.StreamResponse:
        page.token = await token_of(page.request)
        if page.token is None:
            return await page.sign_in_form(str(page.address))
        if entry := page.number("did", 0):
            async with page.connected() as connection:
                page.outcome = await action_log.outcome_of(connection, entry, page.token)
        return await handler(page)

    return for_anyone(guarded)


def for_operators(handler: PageHandler) -> Handler:
    @functools.wraps(handler)
    async def guarded(page: PageRequest) -> web.StreamResponse:
        if page.owner is not None:
            raise Forbidden(f"this is for operators, and your token is limited to the jobs of {page.owner}")
        return await handler(page)

    return for_any_token(guarded)
