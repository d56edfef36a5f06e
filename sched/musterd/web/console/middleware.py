"""What every page goes through: authentication, its query, its template and its headers."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, PackageLoader, StrictUndefined

from musterd.errors import MusterdError
from musterd.jobs.progress import as_id
from musterd.web.console.access import is_operator
from musterd.web.console.formatting import FILTERS
from musterd.web.live_state import LIVE
from musterd.web.services import SERVICES, DatabaseAway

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

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(FILTERS)


class Missing(MusterdError):
    pass


class PageRequest:
    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.services = request.app[SERVICES]
        self.live = request.app[LIVE]
        self.project = self.services.project
        self.now = self.services.clock()
        self.connected = self.services.briefly_connected

    @property
    def id(self) -> int:
        return int(self.request.match_info["id"])

    def number(self, name: str, default: int) -> int:
        """A whole number from the query string."""
        number = as_id(self.request.query.get(name, "0"))
        if number is None:
            raise MusterdError(f"`{name}` must be a whole number of at most 18 digits")
        return number or default

    async def render(self, template: str, status: int = HTTPStatus.OK, **values: Any) -> web.Response:
        """Links start with `root`, so they hold under any path that a proxy adds."""
        values |= {
            "root": "../" * self.request.path.removeprefix(PREFIX).count("/") or "./",
            "project": self.project.settings.server.long_name,
            "now": self.now,
        }
        text = await asyncio.to_thread(lambda: _TEMPLATES.get_template(f"{template}.html").render(values))
        body = text.encode(errors="replace")
        return web.Response(
            body=body, status=status, content_type="text/html", charset="utf-8", headers=HEADERS
        )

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
            status = HTTPStatus.NOT_FOUND if isinstance(error, Missing) else HTTPStatus.BAD_REQUEST
            return await page.render("problem", status, title=status.phrase, text=str(error))
        except DatabaseAway:
            status, text = HTTPStatus.SERVICE_UNAVAILABLE, "the database does not answer; the log says more"
            return await page.render("problem", status, title=status.phrase, text=text)

    return handle


def for_operators(handler: PageHandler) -> Handler:
    @functools.wraps(handler)
    async def guarded(page: PageRequest) -> web.StreamResponse:
        if await is_operator(page.request):
            return await handler(page)
        return await page.sign_in_form(page.request.rel_url.raw_path_qs.removeprefix(PREFIX))

    return for_anyone(guarded)
