"""A user's computers and their tasks."""

import asyncpg
import msgspec
from aiohttp import web

from musterd.accounts.admin import set_user_venue
from musterd.accounts.own_computers import own_host, own_hosts, recent_tasks, set_own_venue
from musterd.boinc.preferences import checked_venue, project_preferences
from musterd.boinc.request import SchedulerRequest
from musterd.dispatch.client_checks import ClientChecks
from musterd.model.tasks import Outcome, Resource, Verdict
from musterd.web.site.page import Missing, Page
from musterd.web.site.preferences import venue_names

PAGE = 10
TASKS_OF_ONE, TASKS_OF_EACH = 20, 5

_OUTCOMES = {
    Outcome.SUCCESS: "Finished, but not needed",
    Outcome.ERROR: "Failed",
    Outcome.NO_REPLY: "Missed its deadline",
    Outcome.LOST: "Lost by the computer",
    Outcome.USER_ABORT: "Aborted on the computer",
    Outcome.PROJECT_ABORT: "No longer needed",
}
_VERDICTS = {
    Verdict.PENDING: "Waiting to be checked",
    Verdict.INCONCLUSIVE: "Waiting for another result",
    Verdict.VALID: "Valid",
    Verdict.INVALID: "Invalid",
}
_decode = msgspec.json.Decoder(SchedulerRequest).decode


def described(host: asyncpg.Record) -> SchedulerRequest:
    return _decode(host["request"] or "{}")


def _state(task: asyncpg.Record) -> str:
    if task["outcome"] is None:
        return "In progress"
    state = _VERDICTS.get(task["verdict"]) or _OUTCOMES.get(task["outcome"], "Ended")
    return f"{state} with status {task['exit_status']}" if task["outcome"] == Outcome.ERROR else state


def _obstacle(page: Page, checks: ClientChecks, host: asyncpg.Record, request: SchedulerRequest) -> str:
    """What is known now. The scheduler stores none of these, since it refuses early or is never asked."""
    if host["banned"] or page.user["banned_at"] is not None:
        return "This computer is banned from the project."
    message, is_refused = checks.check(request, page.now)
    if message and is_refused and request.client_version:
        return message.text
    if page.settings.dispatch.dont_send_jobs:
        return "This project is not sending tasks at the moment."
    if Resource.CPU in project_preferences(page.user["project_prefs"], host["venue"]).refused:
        return "Your preferences turn off its CPU, so it gets only tasks for a GPU."
    return ""


def _computers(page: Page, hosts: list[asyncpg.Record]) -> list[dict[str, object]]:
    checks = ClientChecks(page.settings.dispatch)
    return [
        {"row": host, "request": request, "obstacle": _obstacle(page, checks, host, request)}
        for host in hosts
        for request in [described(host)]
    ]


async def computers(page: Page) -> web.Response:
    skip = page.number("offset")
    async with page.connected() as connection:
        hosts = await own_hosts(connection, page.user["id"], PAGE + 1, skip)
    return page.render(
        "computers",
        computers=_computers(page, hosts[:PAGE]),
        following=skip + PAGE if len(hosts) > PAGE else 0,
        venues=venue_names(page.user, page.user["venue"]),
    )


async def set_default_venue(page: Page) -> web.Response:
    async with page.connected() as connection:
        await set_user_venue(connection, page.user["id"], checked_venue(page.field("venue")))
    return page.redirect("hosts_user.php", done="saved")


async def computer(page: Page) -> web.Response:
    async with page.connected() as connection:
        if not (host := await own_host(connection, page.user["id"], page.number("hostid"))):
            raise Missing("you have no such computer")
        found = await recent_tasks(connection, page.user["id"], [host["id"]], TASKS_OF_ONE)
    (shown,) = _computers(page, [host])
    return page.render(
        "computer", **shown, tasks=found, state=_state, venues=venue_names(page.user, host["venue"])
    )


async def set_venue(page: Page) -> web.Response:
    host_id, venue = page.number("hostid"), checked_venue(page.field("venue"))
    async with page.connected() as connection:
        if not await set_own_venue(connection, page.user["id"], host_id, venue):
            raise Missing("you have no such computer")
    return page.redirect("show_host_detail.php", hostid=host_id, done="preferences")


async def tasks(page: Page) -> web.Response:
    if page.number("hostid"):
        return page.redirect("show_host_detail.php", hostid=page.number("hostid"))
    async with page.connected() as connection:
        hosts = await own_hosts(connection, page.user["id"], PAGE // 2)
        found = await recent_tasks(connection, page.user["id"], [host["id"] for host in hosts], TASKS_OF_EACH)
    return page.render("tasks", hosts=hosts, tasks=found, state=_state)
