"""What statistics sites read: the server's status, and the export of users, hosts and teams."""

import asyncio
import math
import time

from aiohttp import web
from lxml.builder import E
from lxml.etree import _Element, tostring

from musterd.accounts.consent import count_restrictions
from musterd.apps.catalog import load_apps
from musterd.clock import DAY, HOUR
from musterd.lifecycle.credit import CREDIT_PER_FPOP
from musterd.model.apps import App
from musterd.model.tasks import WorkKind
from musterd.monitoring.snapshots import JOBS, LOADS, PEOPLE, RUN_TIMES, Jobs, Load, Loads, People, RunTime
from musterd.monitoring.statistics_export import FILE_NAMES, export_folder, is_current
from musterd.web.live_state import LIVE
from musterd.web.routes.monitoring import FEEDER_SECONDS
from musterd.web.services import SERVICES, DatabaseAway

STALLED_BACKEND_SECONDS = 600.0

routes = web.RouteTableDef()


@routes.get("/server_status.php")
async def server_status(request: web.Request) -> web.Response:
    """The same with and without `xml=1`."""
    live = request.app[LIVE]
    read = live.snapshots.read_recent
    try:
        jobs, loads, people, times = await asyncio.gather(
            read(JOBS), read(LOADS), read(PEOPLE), read(RUN_TIMES)
        )
        async with request.app[SERVICES].briefly_connected() as connection:
            apps = [app for app in await load_apps(connection) if not app.deprecated]
    except DatabaseAway:
        raise _unavailable("the database is away") from None
    if not (jobs and loads and people and times):
        raise _unavailable("the figures are being counted")
    daemons = {
        "scheduler": True,
        "feeder": time.monotonic() - live.slots.queues_scanned_at < FEEDER_SECONDS,
        "backend": jobs.value.inbox_seconds < STALLED_BACKEND_SECONDS,
    }
    by_app = (_app(app, loads.value.apps.get(app.name, Load()), times.value.get(app.id)) for app in apps)
    status = E.server_status(
        E.daemon_status(*(_daemon(*daemon) for daemon in daemons.items())),
        E.database_file_states(*_totals(jobs.value, loads.value, people.value), E.tasks_by_app(*by_app)),
    )
    body = tostring(status, pretty_print=True, xml_declaration=True, encoding="utf-8")
    return web.Response(body=body, content_type="text/xml", charset="utf-8")


def _unavailable(why: str) -> web.HTTPException:
    return web.HTTPServiceUnavailable(text=f"{why}; try again in a minute\n", headers={"Retry-After": "60"})


def _items(**values: object) -> list[_Element]:
    return [E(tag, str(value)) for tag, value in values.items()]


def _daemon(command: str, is_running: bool) -> _Element:
    return E.daemon(
        *_items(host="musterd", command=command, status="running" if is_running else "not running")
    )


def _totals(jobs: Jobs, loads: Loads, people: People) -> list[_Element]:
    users, hosts = people.users, people.hosts
    return _items(
        results_ready_to_send=loads.total.unsent,
        results_in_progress=loads.total.running,
        workunits_waiting_for_validation=jobs.inbox + jobs.work_items[WorkKind.VALIDATE],
        workunits_waiting_for_assimilation=jobs.work_items[WorkKind.ASSIMILATE],
        workunits_waiting_for_deletion=jobs.work_items[WorkKind.DELETE_FILES],
        results_waiting_for_deletion=0,  # a job's inputs and outputs go in one step
        transitioner_backlog_hours=f"{jobs.inbox_seconds / HOUR:.4f}",
        users_with_recent_credit=users.with_recent_credit,
        users_with_credit=users.with_credit,
        users_registered_in_past_24_hours=users.new_today,
        hosts_with_recent_credit=hosts.with_recent_credit,
        hosts_with_credit=hosts.with_credit,
        hosts_registered_in_past_24_hours=hosts.new_today,
        current_floating_point_speed=f"{users.recent_credit / DAY / CREDIT_PER_FPOP / 1e9:.2f}",
    )


def _app(app: App, load: Load, times: RunTime | None) -> _Element:
    element = E.app(*_items(id=app.id, name=app.name, unsent=load.unsent, in_progress=load.running))
    if times:
        mean, least, most = (
            math.ceil(each / HOUR * 100) / 100 for each in (times.mean, times.least, times.most)
        )
        element.extend(_items(avg_runtime=mean, min_runtime=least, max_runtime=most, users=times.users))
    return element


@routes.get("/stats/")
async def export_index(request: web.Request) -> web.Response:
    _require_export(request, "tables.xml")
    links = "".join(f'<li><a href="{name}">{name}</a></li>' for name in FILE_NAMES)
    return web.Response(
        text=f"<!doctype html><title>Statistics</title><ul>{links}</ul>", content_type="text/html"
    )


@routes.get("/stats/{name}")
async def export_file(request: web.Request) -> web.FileResponse:
    name = request.match_info["name"]
    _require_export(request, name)
    content_type = "application/gzip" if name.endswith(".gz") else "text/xml"
    services = request.app[SERVICES]
    folder = export_folder(services.project)
    try:
        async with services.briefly_connected() as connection:
            restrictions = await count_restrictions(connection)
    except DatabaseAway:
        raise _unavailable("the database is away") from None
    if not is_current(folder, restrictions):
        raise _unavailable("the export is being written")
    # A proxy's copy must not outlive a withdrawal.
    return web.FileResponse(
        folder / name, headers={"Content-Type": content_type, "Cache-Control": "no-cache"}
    )


def _require_export(request: web.Request, name: str) -> None:
    if name not in FILE_NAMES or not request.app[SERVICES].project.settings.monitoring.stats_export_hours:
        raise web.HTTPNotFound
