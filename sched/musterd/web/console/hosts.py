"""The pages of hosts and users."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from musterd.accounts.admin import list_hosts, list_users
from musterd.db.connections import connect
from musterd.db.sessions import DATABASE_ERRORS
from musterd.dispatch.explanation import Explanation
from musterd.errors import MusterdError, NotFound
from musterd.project.folder import Project
from musterd.scheduler.explain import USUAL_SECONDS, explain_host
from musterd.web.console.middleware import PAGE_ROWS, PageRequest
from musterd.web.console.queries import describe_host, describe_user, user_names
from musterd.web.services import DATABASE_SECONDS, DatabaseAway

# An explanation fills a slot array of its own, which would hold up the worker's requests.
_EXPLAINER = ThreadPoolExecutor(max_workers=1, thread_name_prefix="explain")


async def hosts(page: PageRequest) -> web.Response:
    if user_id := page.number("user", 0):
        return page.go_to(f"users/{user_id}")
    async with page.connected() as connection:
        found = await list_hosts(connection, user_id=None, after=page.number("after", 0), limit=PAGE_ROWS + 1)
        names = await user_names(connection, [each["user"] for each in found])
    return await page.render("hosts", hosts=found[:PAGE_ROWS], has_more=len(found) > PAGE_ROWS, names=names)


async def users(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        found = await list_users(connection, after=page.number("after", 0), limit=PAGE_ROWS + 1)
    return await page.render("users", users=found[:PAGE_ROWS], has_more=len(found) > PAGE_ROWS)


async def user(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        if (found := await describe_user(connection, page.id)) is None:
            raise NotFound(f"there is no user {page.id}")
        own = await list_hosts(
            connection, user_id=page.id, after=page.number("after", 0), limit=PAGE_ROWS + 1
        )
    return await page.render("user", user=found, hosts=own[:PAGE_ROWS], has_more=len(own) > PAGE_ROWS)


async def host(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        found = await describe_host(connection, page.id)
    if found is None:
        raise NotFound(f"there is no host {page.id}")
    explanation, obstacle = None, ""
    if "explain" in page.request.query:
        try:
            explanation = await asyncio.get_running_loop().run_in_executor(
                _EXPLAINER,
                lambda: asyncio.run(_explain(page.project, page.id, page.now)),
            )
        except MusterdError as error:
            obstacle = str(error)
    return await page.render(
        "host", host=found, explanation=explanation, obstacle=obstacle, asked_seconds=USUAL_SECONDS
    )


async def _explain(project: Project, host_id: int, now: float) -> Explanation:
    try:
        async with asyncio.timeout(DATABASE_SECONDS), connect(project) as connection:
            return await explain_host(project, connection, host_id, now)
    except DATABASE_ERRORS as error:
        raise DatabaseAway(type(error).__name__) from error
