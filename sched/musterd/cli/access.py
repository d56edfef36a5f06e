"""How the commands about jobs reach their project: through its database, or with `--server` its API."""

import asyncio
import os
import time
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

from musterd.cli.common import T, database_errors, open_project, server_url
from musterd.errors import MusterdError
from musterd.model.routes import Q, R, Route

if TYPE_CHECKING:
    from musterd.client.connection import Connection
    from musterd.steering.caller import Caller

TOKEN_VARIABLE = "MUSTERD_TOKEN"


class LocalAccess:
    def __init__(self, runner: asyncio.Runner, caller: "Caller") -> None:
        self._runner, self.caller = runner, caller

    def run(self, work: Awaitable[T]) -> T:
        """Ctrl-C cancels it."""

        async def awaited() -> T:
            return await work

        with database_errors():
            return self._runner.run(awaited())

    def ask(self, route: Route[Q, R], request: Q) -> R:
        from musterd.steering.handlers import HANDLERS

        reply: R = self.run(HANDLERS[route](self.caller, request))
        return reply


def connect_to_server(url: str) -> "Connection":
    from musterd.client.connection import PATIENCE, Connection

    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        raise MusterdError(f"--server needs a token in {TOKEN_VARIABLE}; `musterd token add` makes one")
    return Connection(url, token, PATIENCE)


@contextmanager
def _open_local() -> Iterator[LocalAccess]:
    import uvloop

    from musterd.db.connections import connect
    from musterd.files.open import open_files
    from musterd.steering.caller import Caller

    project, stack = open_project(), AsyncExitStack()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        with database_errors():
            connection = runner.run(stack.enter_async_context(connect(project)))
        try:
            yield LocalAccess(
                runner, Caller(connection, project, cache(partial(open_files, project)), time.time)
            )
        finally:
            runner.run(stack.aclose())


@contextmanager
def open_access() -> Iterator["LocalAccess | Connection"]:
    url = server_url()
    with _open_local() if url is None else closing(connect_to_server(url)) as access:
        yield access


def ask(route: Route[Q, R], request: Q) -> R:
    with open_access() as access:
        return access.ask(route, request)
