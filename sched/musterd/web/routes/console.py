"""The console's routes."""

from pathlib import Path

from aiohttp import web

from musterd.charts import CHART_JS
from musterd.web import console
from musterd.web.console import hosts, overview, sign_in, work
from musterd.web.console.middleware import HEADERS, PREFIX, PageHandler, for_anyone, for_operators

_ID = "{id:[0-9]{1,18}}"
_PAGES: dict[str, PageHandler] = {
    "": overview.overview,
    "figures": overview.figures,
    "apps": work.apps,
    "queues": work.queues,
    "batches": work.batches,
    f"batches/{_ID}": work.batch,
    "jobs": work.jobs,
    f"jobs/{_ID}": work.job,
    "hosts": hosts.hosts,
    f"hosts/{_ID}": hosts.host,
    "search": sign_in.search,
}
_ASSETS = {path.name: path for path in Path(console.__file__).with_name("static").iterdir()}
_ASSETS["chart.js"] = CHART_JS

routes = web.RouteTableDef()
for _path, _page in _PAGES.items():
    routes.get(PREFIX + _path)(for_operators(_page))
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
