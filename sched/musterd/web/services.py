"""What every HTTP route can reach, as `request.app[SERVICES]`."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from musterd.accounts.mail import Mailer
from musterd.accounts.password_throttle import Throttle
from musterd.clock import Clock
from musterd.community.site_files import SiteFiles, SiteWatch
from musterd.db.connections import Connection, Pool
from musterd.db.sessions import DATABASE_ERRORS, leased
from musterd.files.store import FileStore
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.transfers.commit_uploads import UploadCommitter
from musterd.transfers.input_cache import InputCache
from musterd.transfers.storage_watch import StorageWatch
from musterd.web.page_cache import PageCache

DATABASE_SECONDS = 20
LONG_CALLS = 2
"""How many may run at once. Each keeps a connection of the pool, which uploads and accounts need too."""
LONG_CALL_WAIT_SECONDS = 600
LONG_CALL_SECONDS = 3600
VISITORS = 2
"""Connections that the public pages and account calls may hold at once, so that uploads find one."""

_HOST = re.compile(r"(?:[A-Za-z0-9._-]{1,150}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")


class DatabaseAway(Exception):
    """The database failed, or did not answer in time."""


@dataclass
class Services:
    project: Project
    pool: Pool
    clock: Clock
    files: FileStore
    keys: Keys
    throttle: Throttle = field(default_factory=Throttle)
    mailer: Mailer = field(default_factory=Mailer)
    page_cache: PageCache = field(default_factory=PageCache)

    def __post_init__(self) -> None:
        database_folder = self.project.database_folder
        self.upload_committer = UploadCommitter(self.briefly_connected, database_folder)
        self.storage_watch = StorageWatch(self.files, database_folder, self.pool, self.clock)
        self.input_cache = InputCache(self.pool)
        self._long_calls = asyncio.Semaphore(LONG_CALLS)
        self._visitors = asyncio.Semaphore(VISITORS)
        self._site = SiteWatch(self.project)

    @property
    def site(self) -> SiteFiles:
        return self._site.current(self.clock())

    @asynccontextmanager
    async def briefly_connected(self) -> AsyncIterator[Connection]:
        """A connection for a few quick statements. Any failure to get them done is `DatabaseAway`."""
        try:
            async with leased(self.pool, DATABASE_SECONDS) as connection:
                yield connection
        except DATABASE_ERRORS as error:
            raise DatabaseAway(type(error).__name__) from error

    @asynccontextmanager
    async def connected_for_visitor(self, seconds: float = DATABASE_SECONDS) -> AsyncIterator[Connection]:
        """Like `briefly_connected`, for callers whom anybody can send. Never take one inside another."""
        try:
            async with (
                asyncio.timeout(seconds) as wait,
                self._visitors,
                leased(self.pool, seconds) as connection,
            ):
                wait.reschedule(None)
                yield connection
        except DATABASE_ERRORS as error:
            raise DatabaseAway(type(error).__name__) from error

    @asynccontextmanager
    async def connected_for_long(self) -> AsyncIterator[Connection]:
        """A connection for work on a whole batch. Time runs out with one of `DATABASE_ERRORS`."""
        async with (
            asyncio.timeout(LONG_CALL_WAIT_SECONDS) as wait,
            self._long_calls,
            leased(self.pool, LONG_CALL_SECONDS) as connection,
        ):
            wait.reschedule(None)
            yield connection

    def master_url(self, host_header: str) -> str:
        """The project's address, ending with a slash. Unless set, it is the one that the host called."""
        server = self.project.settings.server
        if server.master_url:
            return server.master_url
        if _HOST.fullmatch(host_header):
            return f"http://{host_header.lower()}/"
        return f"http://127.0.0.1:{server.port}/"


SERVICES = web.AppKey("services", Services)
