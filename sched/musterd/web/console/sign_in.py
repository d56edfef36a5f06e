"""Signing in and out, and the search box."""

import re

from aiohttp import web

from musterd.errors import Forbidden
from musterd.web.console import queries
from musterd.web.console.access import end_session, is_cross_origin, is_forged, open_session
from musterd.web.console.middleware import PageRequest

MAX_SEARCH = 300
FORGED = (
    "that form is not from this session of the console, so nothing was done; go back, reload and try again"
)

# The page that an action's address starts with counts too, for a session that ended under a form.
_OWN_PAGE = re.compile(r"([a-z]+(?:/[0-9]+)?)(?:(\?[\w=&%+.~-]*)|/[a-z]+)?", re.ASCII)


async def sign_in(page: PageRequest) -> web.Response:
    form = await page.form()
    if is_cross_origin(page.request):
        raise Forbidden(FORGED)
    wanted = "".join(match.groups("")) if (match := _OWN_PAGE.fullmatch(form.get("wanted", ""))) else ""
    if cookie := await open_session(page.request, form.get("token", "").strip()):
        return page.go_to(wanted, cookie)
    return await page.sign_in_form(wanted, failed=True)


async def sign_out(page: PageRequest) -> web.Response:
    if is_forged(page.request, (await page.form()).get("csrf", "")):
        raise Forbidden(FORGED)
    return page.go_to("", await end_session(page.request))


async def go_home(page: PageRequest) -> web.Response:
    return page.go_to("")


async def search(page: PageRequest) -> web.Response:
    text, found = page.request.query.get("q", "").strip(), []
    if len(text) <= MAX_SEARCH and text.isprintable():
        async with page.connected() as connection:
            found = await queries.search(connection, text, page.owner)
    if len(found) == 1:
        return page.go_to(found[0][0])
    return await page.render("search", text=text[:MAX_SEARCH], found=found)
