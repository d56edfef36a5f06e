"""musterd queue"""

import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import typer
from msgspec.structs import replace

from musterd.cli.common import JsonOption, open_project, print_listing, with_connection
from musterd.db.connections import Connection
from musterd.diagnostics.queue_reasons import explain_queues
from musterd.errors import MusterdError
from musterd.jobs import queues
from musterd.queues.model import Limits, Queue, Resources
from musterd.settings.units import parse_size

command = typer.Typer(help="Make, list, stop and start queues.", no_args_is_help=True)

_LIMIT_NAMES = (
    "max_running",
    "max_user_run",
    "max_group_run",
    *(
        f"{table}.{name}"
        for table in ("resources_available", "resources_max")
        for name in Resources.__struct_fields__
    ),
)
_MAX = 10**9
NameArgument = Annotated[str, typer.Argument(help="The queue's name.")]
PriorityOption = Annotated[int | None, typer.Option(min=-_MAX, max=_MAX, help="Higher is served first.")]
LimitOption = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="NAME=VALUE",
        help=f"One of {', '.join(_LIMIT_NAMES)}; `none` lifts it. May be repeated.",
    ),
]


def _limit_value(name: str, text: str) -> float | None:
    if text.lower() == "none":
        return None
    if name.endswith(".mem"):
        return parse_size(text, pbs=True)
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise ValueError(f"write {name}=N with a whole number, or {name}=none")
    return int(text)


def _changed(queue: Queue, priority: int | None, limits: list[str] | None) -> Queue:
    values: dict[str, Any] = msgspec.to_builtins(queue.limits)
    for limit in limits or ():
        name, _, text = (part.strip() for part in limit.partition("="))
        if name not in _LIMIT_NAMES:
            raise MusterdError(f"--limit: there is no limit {name!r}; use one of {', '.join(_LIMIT_NAMES)}")
        table, _, key = name.rpartition(".")
        try:
            (values.setdefault(table, {}) if table else values)[key] = _limit_value(name, text)
        except ValueError as error:
            raise MusterdError(f"--limit: {error}") from None
    priority = queue.priority if priority is None else priority
    return replace(queue, priority=priority, limits=msgspec.convert(values, Limits))


def _change(name: str, change: Callable[[Queue], Queue]) -> None:
    with_connection(open_project(), lambda connection: queues.change_queue(connection, name, change))


@command.command()
def add(
    name: NameArgument,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Run its jobs on nodes, not on volunteers.")
    ] = False,
    priority: PriorityOption = None,
    limits: LimitOption = None,
) -> None:
    """Make a queue."""
    queue = _changed(Queue(name=name, cluster=cluster), priority, limits)
    with_connection(open_project(), lambda connection: queues.add_queue(connection, queue))


@command.command("set")
def set_queue(name: NameArgument, priority: PriorityOption = None, limits: LimitOption = None) -> None:
    """Change a queue's priority or limits."""
    _change(name, lambda queue: _changed(queue, priority, limits))


@command.command()
def stop(name: NameArgument) -> None:
    """Start no more of a queue's jobs. It still takes submissions."""
    _change(name, lambda queue: replace(queue, started=False))


@command.command()
def start(name: NameArgument) -> None:
    """Let a stopped queue's jobs start again."""
    _change(name, lambda queue: replace(queue, started=True))


def _flat(limits: Limits) -> dict[str, float]:
    flat: dict[str, float] = {}
    for name, value in msgspec.to_builtins(limits).items():
        flat |= (
            {f"{name}.{key}": each for key, each in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


@command.command("list")
def list_queues(as_json: JsonOption = False) -> None:
    """List queues, in the server's order."""
    project = open_project()

    async def read(connection: Connection) -> list[dict[str, object]]:
        counts = await queues.count_by_queue(connection)
        return [
            {
                "name": queue.name,
                "kind": "cluster" if queue.cluster else "volunteer",
                "priority": queue.priority,
                "started": queue.started,
                **dict(zip(("waiting", "held", "running"), counts.get(queue.name, (0, 0, 0)), strict=True)),
                "limits": _flat(queue.limits)
                if as_json
                else " ".join(f"{name}={value:.0f}" for name, value in _flat(queue.limits).items()) or None,
                "comment": wait and wait.text,
            }
            for queue, wait in (await explain_queues(connection, project, time.time())).items()
        ]

    print_listing(with_connection(project, read), as_json)
