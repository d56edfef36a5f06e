"""How commands are told which jobs, host or user to act on."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Concatenate

from typer import Argument, Option

from musterd.accounts.admin import find_user_id
from musterd.cli.common import P, T, in_project
from musterd.cli.listing import MAX_ID
from musterd.db.connections import Connection

JobsArgument = Annotated[list[str] | None, Argument(metavar="[JOB]...", help="Names or ids.")]
BatchOption = Annotated[str | None, Option(metavar="B", help="Only the batch with this number or name.")]
OwnerOption = Annotated[str | None, Option(metavar="O", help="Only this owner's.")]
HostArgument = Annotated[int, Argument(min=1, max=MAX_ID, help="A host's id.")]
UserArgument = Annotated[str, Argument(help="An email address or an id.")]


def for_user(
    user: str,
    work: Callable[Concatenate[Connection, int, P], Awaitable[T]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Like `in_project`, with the user's id after the connection."""

    async def with_id(connection: Connection) -> T:
        return await work(connection, await find_user_id(connection, user), *args, **kwargs)

    return in_project(with_id)
