"""Serves the routes at the root, under the master URL's path, and at an imported project's URLs."""

import importlib
import pkgutil
from urllib.parse import unquote, urlsplit

from aiohttp import web

from musterd.settings.server import ServerSettings
from musterd.web import routes
from musterd.web.routes.downloads import download, old_download
from musterd.web.routes.scheduler import schedule
from musterd.web.routes.uploads import file_upload_handler

_ROUTES: list[web.RouteDef] = [
    route
    for module in pkgutil.iter_modules(routes.__path__)
    for route in importlib.import_module(f"{routes.__name__}.{module.name}").routes
]


def mount(app: web.Application, settings: ServerSettings) -> None:
    prefix, uploads = _path(settings.master_url), _path(settings.old_upload_url)
    wanted = [
        web.RouteDef(route.method, start + route.path, route.handler, route.kwargs)
        for start in prefixes(settings)
        for route in _ROUTES
        if not (settings.old_download_url and route.handler is download)
    ]
    wanted += [web.post(_path(url), schedule) for url in settings.old_scheduler_urls]
    wanted.append(web.post("/{prefix:.+}/cgi", schedule))
    if uploads:
        wanted.append(web.post(uploads, file_upload_handler))
    if settings.old_download_url:
        for folder in ("/download", f"{prefix}/download", _path(settings.old_download_url)):
            wanted += [web.get(folder + rest, old_download) for rest in ("/{name}", "/{folders:.+}/{name}")]
    app.add_routes({(route.method, route.path): route for route in wanted}.values())


def prefixes(settings: ServerSettings) -> list[str]:
    return list(dict.fromkeys(("", _path(settings.master_url))))


def _path(url: str) -> str:
    return unquote(urlsplit(url).path).rstrip("/")
