"""What the console's buttons do. Each action is checked, logged, and followed by its subject's page."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import web
from msgspec import Struct
from msgspec.structs import asdict, replace

from musterd.accounts import bans
from musterd.db.sessions import DATABASE_ERRORS
from musterd.errors import Forbidden, MusterdError, NotFound
from musterd.jobs.progress import LAST_ID
from musterd.jobs.queues import change_queue
from musterd.model.limits import check_name
from musterd.model.routes import PriorityRequest, Selection
from musterd.steering import changes
from musterd.steering.caller import Caller
from musterd.web.console import action_log
from musterd.web.console.access import is_forged
from musterd.web.console.middleware import PAGE_ROWS, PageRequest
from musterd.web.console.sign_in import FORGED
from musterd.web.services import DatabaseAway

R = TypeVar("R")
T = TypeVar("T")

_FOLDERS = {"job": "jobs", "batch": "batches", "host": "hosts", "user": "users"}
# Each gives no row unless it exists and the owner, if there is one, may see it.
_NAMES = {
    "job": "SELECT name FROM job WHERE id = $1 AND ($2::text IS NULL OR batch_owner = $2)",
    "batch": "SELECT name FROM batch WHERE id = $1 AND ($2::text IS NULL OR owner = $2)",
    "host": """
        SELECT coalesce(request #>> '{host_info, domain_name}', '')
        FROM host LEFT JOIN host_description ON host_id = id WHERE id = $1 AND $2::text IS NULL
    """,
    "user": "SELECT name FROM account WHERE id = $1 AND $2::text IS NULL",
}


class Subject(Struct, frozen=True):
    kind: str
    id: int
    name: str
    label: str
    page: str


@dataclass(frozen=True)
class Order:
    """One use of an action."""

    page: PageRequest
    subject: Subject
    form: Mapping[str, str]

    @property
    def selection(self) -> Selection:
        reference = f"id:{self.subject.id}"
        return Selection(jobs=[reference]) if self.subject.kind == "job" else Selection(batch=reference)

    async def steer(self, change: Callable[[Caller, R], Awaitable[T]], request: R) -> T:
        """As the command or the API would, for this token."""
        services = self.page.services
        async with services.connected_for_long() as connection:
            caller = Caller(
                connection, services.project, lambda: services.files, services.clock, self.page.owner
            )
            return await change(caller, request)


@dataclass(frozen=True)
class Action:
    kind: str
    verb: str
    run: Callable[[Order], Awaitable[str]]
    """Returns a sentence about what it did."""
    warning: str = ""
    """With one, its button leads to a page that asks first."""

    @property
    def folder(self) -> str:
        return "queues" if self.kind == "queue" else _FOLDERS[self.kind] + "/{id}"

    @property
    def for_owners(self) -> bool:
        return self.kind in ("job", "batch")

    async def ask(self, page: PageRequest) -> web.Response:
        if not self.warning:  # as after Back, or a reload
            return page.go_to(self.folder.format(**page.request.match_info))
        subject = await self._find(page, {})
        return await page.render(
            "confirm", verb=self.verb.capitalize(), subject=subject, warning=self.warning
        )

    async def perform(self, page: PageRequest) -> web.Response:
        form = await page.form()
        if is_forged(page.request, form.get("csrf", "")) or not page.token:
            raise Forbidden(FORGED)
        subject = await self._find(page, form)
        async with page.connected() as connection:
            entry = await action_log.begin(
                connection, page.token, self.verb, subject.label, subject.page, page.now
            )
        try:
            outcome = await self.run(Order(page, subject, form))
        except MusterdError as error:
            outcome = f"Refused: {error}."
        except (DatabaseAway, *DATABASE_ERRORS):
            outcome = "The database failed part of the way. Try again."
        async with page.connected() as connection:
            await action_log.end(connection, entry, outcome)
        return page.go_to(f"{subject.page}?did={entry}")

    async def _find(self, page: PageRequest, form: Mapping[str, str]) -> Subject:
        if self.kind == "queue":
            check_name("queue", name := form.get("name", ""))
            return Subject(self.kind, 0, name, f"queue {name}", "queues")
        async with page.connected() as connection:
            name = await connection.fetchval(_NAMES[self.kind], page.id, page.owner)
        if name is None:
            raise NotFound(f"there is no {self.kind} {page.id}")
        return Subject(self.kind, page.id, name, f"{self.kind} {page.id}", self.folder.format(id=page.id))


def _counted(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


async def _cancel(order: Order) -> str:
    return f"Cancelled {_counted((await order.steer(changes.cancel, order.selection)).cancelled)}."


async def _retry(order: Order) -> str:
    return f"Retrying {_counted((await order.steer(changes.retry, order.selection)).retried)}."


async def _hold(order: Order) -> str:
    held = await order.steer(changes.hold, order.selection)
    return f"Held {_counted(held.changed)}. Tasks that are out run on."


async def _release(order: Order) -> str:
    return f"Released {_counted((await order.steer(changes.release, order.selection)).changed)}."


async def _set_priority(order: Order) -> str:
    try:
        request = PriorityRequest(
            priority=int(order.form.get("priority", "")[:100]), **asdict(order.selection)
        )
    except ValueError:
        raise MusterdError("a priority must be a whole number") from None
    given = await order.steer(changes.change_priority, request)
    return f"Gave {_counted(given.changed)} the priority {request.priority}."


async def _ban(order: Order) -> str:
    ban = bans.ban_host if order.subject.kind == "host" else bans.ban_user
    async with order.page.services.connected_for_long() as connection:
        freed = await ban(connection, order.subject.id, order.page.now)
    return f"Banned {order.subject.label}, and took back {_counted(freed, 'task')}."


async def _unban(order: Order) -> str:
    async with order.page.connected() as connection:
        if order.subject.kind == "user":
            await bans.unban_user(connection, order.subject.id)
        elif user_id := await bans.unban_host(connection, order.subject.id):
            return f"Unbanned {order.subject.label}, but the ban on user {user_id} still covers it."
    return f"Unbanned {order.subject.label}."


async def _start(order: Order) -> str:
    async with order.page.connected() as connection:
        await change_queue(connection, order.subject.name, lambda queue: replace(queue, started=True))
    return f"Started {order.subject.label}."


async def _stop(order: Order) -> str:
    async with order.page.connected() as connection:
        await change_queue(connection, order.subject.name, lambda queue: replace(queue, started=False))
    return f"Stopped {order.subject.label}. Tasks that are out run on."


_DEPENDANTS = "Running tasks are aborted, and jobs that depend on {} fail. This cannot be undone."
_TASKS = "get no work until the ban is lifted. Tasks in progress go to other hosts, and start again there."

ACTIONS = [
    Action("job", "cancel", _cancel, "It will never run again. " + _DEPENDANTS.format("it")),
    Action(
        "batch",
        "cancel",
        _cancel,
        "Its unfinished jobs will never run. " + _DEPENDANTS.format("them"),
    ),
    *(
        Action(kind, verb, run)
        for kind in ("job", "batch")
        for verb, run in (
            ("retry", _retry),
            ("hold", _hold),
            ("release", _release),
            ("priority", _set_priority),
        )
    ),
    Action("host", "ban", _ban, f"It will {_TASKS}"),
    Action("user", "ban", _ban, f"This user's hosts, present and future, will {_TASKS}"),
    Action("host", "unban", _unban),
    Action("user", "unban", _unban),
    Action("queue", "start", _start),
    Action("queue", "stop", _stop),
]


async def show_log(page: PageRequest) -> web.Response:
    async with page.connected() as connection:
        found = await action_log.list_entries(
            connection, page.owner, page.number("before", LAST_ID), PAGE_ROWS + 1
        )
    return await page.render("log", entries=found[:PAGE_ROWS], has_more=len(found) > PAGE_ROWS)
