"""What every public page goes through: its session, its form's token, its errors and its template.

Pages are rendered on the worker's event loop, since a thread would hold the same interpreter lock for longer.
So each has a bounded number of rows.
"""

import hmac
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import asyncpg
from aiohttp import web
from aiohttp.typedefs import Handler
from multidict import MultiDict

from musterd.accounts import web_sessions
from musterd.accounts.api_tokens import secret_digest
from musterd.accounts.password_throttle import Throttled
from musterd.accounts.users import Account
from musterd.clock import DAY
from musterd.db.sessions import DATABASE_ERRORS
from musterd.errors import MusterdError
from musterd.model.durations import duration
from musterd.project.keys import Keys
from musterd.web.console.formatting import size
from musterd.web.forms import read_form, read_query
from musterd.web.services import DatabaseAway
from musterd.web.templating import templates_of
from musterd.web.xml_calls import CALLS_PER_MINUTE, Call

SESSION_SECONDS = int(30 * DAY)
SOURCE = "the project's pages"
"""Of a consent."""
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self' data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_VISITOR = "visitor-"
"""Starts a cookie that is no session, and only ties forms to one browser."""
_COOKIE = re.compile(f"({_VISITOR})?[0-9a-f]{{32}}")
# Only these texts can follow a redirect, so that a link cannot put words on the page.
_DONE = {
    "saved": "Saved.",
    "preferences": "Saved. Each computer gets the change at its next call, or when you press Update there.",
    "mail": "Check your mail. A message is on its way, and its link works for two hours.",
    "new-email": "Unless that address has an account, a link is on its way to it. It works for two hours.",
    "reset": "If an account has that address, a link is on its way to it. It works for two hours.",
    "signed-up": "If that address had no account, it has one now. Sign in with your password.",
    "attached": "Your account is ready. Sign in to choose your name, and whether your credit is published.",
    "password": "Your password has been changed, and other browsers have been signed out.",
    "email": "Your email address has been changed.",
    "deleted": "Your account has been deleted. Remove the project from BOINC on your computers too.",
}

_TEMPLATES = templates_of(__package__)
_TEMPLATES.globals.clear()  # each render copies them
_TEMPLATES.filters.update(
    duration=duration,
    size=size,
    credit=lambda value: f"{value:,.2f}" if 0 < value < 100 else f"{value:,.0f}",
    date=lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%d %b %Y}".lstrip("0"),
)


class Missing(MusterdError):
    pass


def cookie_name(keys: Keys) -> str:
    """Browsers share cookies between ports, and so between the projects of one machine."""
    return f"volunteer_{secret_digest(keys.upload_secret.hex()).hex()[:8]}"


def sentence(text: object) -> str:
    return f"{str(text)[:1].upper()}{str(text)[1:]}."


class Page(Call):
    def __init__(self, request: web.Request, form: MultiDict[str]) -> None:
        super().__init__(request, read_query(request))
        self.form, self.site = form, self.services.site
        self.has_mail = bool(self.settings.volunteers.smtp_host)
        self.error, self.status = "", HTTPStatus.OK
        self.visitor: asyncpg.Record | None = None
        """The user who is signed in, once `find_visitor` has run."""
        self._cookie_name = cookie_name(self.services.keys)
        sent = request.cookies.get(self._cookie_name, "")
        self._cookie = self._sent_cookie = sent if _COOKIE.fullmatch(sent) else ""
        self.done = _DONE.get(self.query.get("done", ""), "")

    @property
    def user(self) -> asyncpg.Record:
        assert self.visitor
        return self.visitor

    @property
    def has_session(self) -> bool:
        """Without asking the database, so it may have ended."""
        return self._cookie.isalnum()

    @property
    def is_for_client(self) -> bool:
        return self.request.headers.get("User-Agent", "").startswith("BOINC client")

    @asynccontextmanager
    async def one_connection(self) -> AsyncIterator[None]:
        """Taking a connection costs as much as a statement. The block must wait for nothing else."""
        lend = self.connected
        async with lend() as connection:
            self.connected = lambda *_: nullcontext(connection)
            try:
                yield
            finally:
                self.connected = lend

    async def find_visitor(self) -> asyncpg.Record | None:
        if self.has_session:
            async with self.connected() as connection:
                self.visitor = await web_sessions.session_user(connection, self._cookie, self.now)
            if self.visitor is None:
                self._cookie = ""
        return self.visitor

    async def sign_in(self, account: Account) -> None:
        await self.sign_out()
        async with self.connected() as connection:
            self._cookie = await web_sessions.open_session(connection, account, self.now + SESSION_SECONDS)

    async def sign_out(self) -> None:
        if self.has_session:
            async with self.connected() as connection:
                await web_sessions.end_session(connection, self._cookie)
        self._cookie = ""

    def form_token(self) -> str:
        self._cookie = self._cookie or _VISITOR + secrets.token_hex(16)
        return secret_digest(f"form {self._cookie}").hex()[:32]

    def is_forged(self) -> bool:
        """A neighbouring site can set our cookie, but the browser then says that the form is not ours."""
        is_foreign = self.request.headers.get("Sec-Fetch-Site", "") in ("cross-site", "same-site")
        return is_foreign or not hmac.compare_digest(
            self.field("form_token").encode(), self.form_token().encode()
        )

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def render(self, template: str, **values: Any) -> web.Response:
        text = _TEMPLATES.get_template(f"{template}.html").render(values, page=self)
        return self.response(self.status, text.encode(errors="replace"))

    def redirect(self, target: str, **query: object) -> web.Response:
        """All pages are in one folder, so a relative address holds under any path that a proxy adds."""
        response = self.response(HTTPStatus.SEE_OTHER, b"")
        response.headers["Location"] = f"{target}?{urlencode(query)}" if query else target
        return response

    def problem(self, status: HTTPStatus, text: object) -> web.Response:
        self.status, self.error = status, sentence(text)
        return self.render("problem")

    def response(self, status: int, body: bytes) -> web.Response:
        response = web.Response(
            body=body, status=status, content_type="text/html", charset="utf-8", headers=HEADERS
        )
        if self._cookie != self._sent_cookie:
            origins = self.master_url, self.request.headers.get("Origin", "")
            secure = "; Secure" if any(origin.startswith("https:") for origin in origins) else ""
            response.headers["Set-Cookie"] = (
                f"{self._cookie_name}={self._cookie}; Max-Age={SESSION_SECONDS if self._cookie else 0}"
                f"; HttpOnly; SameSite=Lax{secure}"
            )
        return response


View = Callable[[Page], Awaitable[web.StreamResponse]]


def cached(show: Callable[[Page], Awaitable[web.Response]]) -> View:
    """For a page that has no form, and nothing of its visitor."""

    async def view(page: Page) -> web.Response:
        cache, request = page.services.page_cache, page.request
        key = secret_digest(
            f"{page.has_session} {page.is_for_client} {request.raw_path} {request.headers.get('Host')}"
        )
        if body := cache.get(key, page.now):
            return page.response(HTTPStatus.OK, body)
        response = await show(page)
        if isinstance(response.body, bytes):
            cache.put(key, response.body, page.now)
        return response

    return view


def page_handler(
    show: View, act: View | None = None, *, is_private: bool = False, shows_people: bool = False
) -> Handler:
    """`act` takes a POST. If it refuses, `show` gives the form again, with the reason."""

    async def serve(page: Page) -> web.StreamResponse:
        needs_login = is_private or (shows_people and page.settings.volunteers.require_login)
        if needs_login and not await page.find_visitor():
            return page.redirect("login_form.php", next=page.request.rel_url.raw_path_qs.rpartition("/")[2])
        if act is None or page.request.method != "POST":
            return await show(page)
        try:
            page.services.throttle.count_call(f"{CALLS_PER_MINUTE} {page.caller}", page.now, CALLS_PER_MINUTE)
            if page.is_forged():
                text = "this form has expired, or your browser refuses cookies; open the page again"
                return page.problem(HTTPStatus.FORBIDDEN, text)
            return await act(page)
        except Missing:
            raise
        except MusterdError as error:
            page.status, page.error = HTTPStatus.BAD_REQUEST, sentence(error)
        except Throttled as error:
            page.status, page.error = HTTPStatus.TOO_MANY_REQUESTS, f"Too many attempts: {error}."
        return await show(page)

    async def handle(request: web.Request) -> web.StreamResponse:
        page = Page(request, await read_form(request))
        try:
            only_reads = is_private and page.has_session and request.method != "POST"
            async with page.one_connection() if only_reads else nullcontext():
                return await serve(page)
        except MusterdError as error:
            return page.problem(
                HTTPStatus.NOT_FOUND if isinstance(error, Missing) else HTTPStatus.BAD_REQUEST, error
            )
        except Throttled as error:
            return page.problem(HTTPStatus.TOO_MANY_REQUESTS, f"too many requests: {error}")
        except (DatabaseAway, *DATABASE_ERRORS):
            return page.problem(HTTPStatus.SERVICE_UNAVAILABLE, "the project is busy or down; try again soon")

    return handle
