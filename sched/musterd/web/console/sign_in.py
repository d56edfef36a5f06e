"""Signing in and out, and the search box."""

import asyncio
import re
from http import HTTPStatus
from urllib.parse import parse_qsl

from aiohttp import web

from musterd.errors import MusterdError
from musterd.jobs.progress import as_id
from musterd.web.console import queries
from musterd.web.console.access import end_session, open_session
from musterd.web.console.middleware import HEADERS, PageRequest

MAX_FORM_BYTES = 8192
MAX_SEARCH = 300
FORM_SECONDS = 30

_OWN_PAGE = re.compile(r"[a-z]+(/[0-9]+)?(\?[\w=&%+.~-]*)?", re.ASCII)


def _go_to(page: str, cookie: str = "") -> web.Response:
    headers = {**HEADERS, "Location": f"./{page}"} | ({"Set-Cookie": cookie} if cookie else {})
    return web.Response(status=HTTPStatus.SEE_OTHER, headers=headers)


async def _read_form(request: web.Request) -> dict[str, str]:
    if not 0 < (request.content_length or 0) <= MAX_FORM_BYTES:
        raise MusterdError(f"the form must have a stated length of 1 to {MAX_FORM_BYTES} bytes")
    try:
        async with asyncio.timeout(FORM_SECONDS):
            return dict(parse_qsl((await request.read()).decode(errors="replace")))
    except (OSError, web.RequestPayloadError):
        raise MusterdError("the form did not arrive whole") from None


async def sign_in(page: PageRequest) -> web.Response:
    form = await _read_form(page.request)
    wanted = form["wanted"] if _OWN_PAGE.fullmatch(form.get("wanted", "")) else ""
    if cookie := await open_session(page.request, form.get("token", "").strip()):
        return _go_to(wanted, cookie)
    return await page.sign_in_form(wanted, failed=True)


async def sign_out(page: PageRequest) -> web.Response:
    return _go_to("", await end_session(page.request))


async def go_home(page: PageRequest) -> web.Response:
    return _go_to("")


async def search(page: PageRequest) -> web.Response:
    text, found = page.request.query.get("q", "").strip(), []
    if len(text) <= MAX_SEARCH and text.isprintable():
        async with page.connected() as connection:
            found = await queries.search(connection, text, as_id(text))
    if len(found) == 1:
        return _go_to(found[0][0])
    return await page.render("search", text=text[:MAX_SEARCH], found=found)
