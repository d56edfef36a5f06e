"""The master page: people read how to join, and clients find the scheduler. It needs no database."""

import re

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from musterd.web.services import SERVICES

routes = web.RouteTableDef()

_TEMPLATES = Environment(
    loader=PackageLoader("musterd.web"), autoescape=True, undefined=StrictUndefined, auto_reload=False
)
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@routes.get("/")
async def master_page(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    settings = services.project.settings.server
    # Clients refuse an address without a dot.
    host = re.sub(r"^localhost(?=:|$)", "127.0.0.1", request.headers.get("Host", ""))
    page = _TEMPLATES.get_template("master.html").render(
        name=settings.long_name, url=services.master_url(host), is_open=not settings.disable_account_creation
    )
    return web.Response(text=page, content_type="text/html", headers={"Content-Security-Policy": _POLICY})
