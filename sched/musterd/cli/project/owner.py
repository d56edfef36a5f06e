"""musterd owner"""

from collections.abc import Mapping
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from musterd.cli.common import JsonOption, in_project, print_listing
from musterd.errors import MusterdError
from musterd.jobs.owners import change_limits, list_limits, reset_limits
from musterd.model.limits import MAX_AMOUNT, MAX_PRIORITY, MAX_TASKS, check_range
from musterd.model.owner_limits import OwnerLimits

command = typer.Typer(help="Set what each owner's tokens may ask for.", no_args_is_help=True)

Owner = Annotated[str, typer.Argument(metavar="OWNER", help="The owner's name.")]

_RANGES = {
    "max_priority": (0, MAX_PRIORITY),
    "max_fpops": (1, MAX_AMOUNT),
    "max_credit": (0, MAX_AMOUNT),
    "max_replicas": (1, MAX_TASKS),
    "max_tasks": (1, MAX_TASKS),
}


def _print(limits: Mapping[str, OwnerLimits], as_json: bool) -> None:
    rows = [{"owner": owner, **asdict(own)} for owner, own in limits.items()]
    for row in () if as_json else rows:
        row["queues"] = ",".join(row["queues"])
    print_listing(rows, as_json, empty="No owners: give one a token with `musterd token add NAME --owner O`.")


@command.command("set")
def set_limits(
    owner: Owner,
    queues: Annotated[
        list[str] | None,
        typer.Option("--queue", metavar="NAME", help="Repeat it; together they replace the earlier list."),
    ] = None,
    max_priority: Annotated[int | None, typer.Option(help="The highest priority of a job.")] = None,
    max_fpops: Annotated[float | None, typer.Option(help="For one job. Credit follows it.")] = None,
    max_credit: Annotated[float | None, typer.Option(help="For a job that states its credit.")] = None,
    max_replicas: Annotated[int | None, typer.Option(help="Also the largest quorum.")] = None,
    max_tasks: Annotated[int | None, typer.Option(help="For one job, with its retries.")] = None,
    targets: Annotated[bool | None, typer.Option(help="Jobs for one host, user, team or node.")] = None,
    broadcast: Annotated[bool | None, typer.Option(help="Jobs that run on every host.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Change an owner's queues or ceilings, for jobs that are submitted from now on."""
    given: dict[str, Any] = {
        "queues": queues or None,
        "max_priority": max_priority,
        "max_fpops": max_fpops,
        "max_credit": max_credit,
        "max_replicas": max_replicas,
        "max_tasks": max_tasks,
        "targets": targets,
        "broadcast": broadcast,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    if not changes:
        raise MusterdError("give something to change, such as --queue NAME or --max-priority 10")
    for name in changes.keys() & _RANGES:
        check_range("--" + name.replace("_", "-"), changes[name], *_RANGES[name])
    limits = in_project(change_limits, owner, changes)
    _print({owner: limits}, as_json)


@command.command("list")
def list_all(as_json: JsonOption = False) -> None:
    """List the owners who have a token or limits of their own."""
    _print(in_project(list_limits), as_json)


@command.command()
def reset(owner: Owner) -> None:
    """Give an owner the default limits again."""
    changed = in_project(reset_limits, owner)
    print(f"{owner} has the default limits {'again' if changed else 'already'}.")
