"""The console's routes."""

from pathlib import Path

from aiohttp import web

from musterd.charts import CHART_JS
from musterd.web import console
from musterd.web.console import actions, hosts, overview, sign_in, work
from musterd.web.console.middleware import (
    HEADERS,
    PREFIX,
    PageHandler,
    for_any_token,
    for_anyone,
    for_operators,
)

_ID = "{id:[0-9]{1,18}}"
_JOB_PAGES: dict[str, PageHandler] = {
    "": overview.overview,
    "batches": work.batches,
    f"batches/{_ID}": work.batch,
    "jobs": work.jobs,
    f"jobs/{_ID}": work.job,
    "search": sign_in.search,
    "log": actions.show_log,
}
_OPERATOR_PAGES: dict[str, PageHandler] = {
    "figures": overview.figures,
    "apps": work.apps,
    "queues": work.queues,
    "hosts": hosts.hosts,
    f"hosts/{_ID}": hosts.host,
    "users": hosts.users,
    f"users/{_ID}": hosts.user,
}
_ASSETS = {path.name: path for path in Path(console.__file__).with_name("static").iterdir()}
_ASSETS["chart.js"] = CHART_JS

routes = web.RouteTableDef()
for _guard, _pages in (for_any_token, _JOB_PAGES), (for_operators, _OPERATOR_PAGES):
    for _path, _page in _pages.items():
        routes.get(PREFIX + _path)(_guard(_page))
for _action in actions.ACTIONS:
    _guard = for_any_token if _action.for_owners else for_operators
    _path = f"{PREFIX}{_action.folder.format(id=_ID)}/{_action.verb}"
    routes.post(_path)(_guard(_action.perform))
    routes.get(_path)(_guard(_action.ask))
routes.get(f"{PREFIX}sign-in")(for_anyone(sign_in.go_home))
routes.post(f"{PREFIX}sign-in")(for_anyone(sign_in.sign_in))
routes.post(f"{PREFIX}sign-out")(for_anyone(sign_in.sign_out))


@routes.get(PREFIX.rstrip("/"))
async def add_slash(request: web.Request) -> web.Response:
    raise web.HTTPFound(PREFIX.lstrip("/"))


@routes.get(PREFIX + "static/{name}")
async def asset(request: web.Request) -> web.FileResponse:
    if request.match_info["name"] not in _ASSETS:
        raise web.HTTPNotFound
    return web.FileResponse(
        _ASSETS[request.match_info["name"]], headers=HEADERS | {"Cache-Control": "no-cache"}
    )
