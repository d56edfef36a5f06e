"""What every HTTP route can reach, as `request.app[SERVICES]`."""

import re
from dataclasses import dataclass

from aiohttp import web

from musterd.clock import Clock
from musterd.store.database import Pool
from musterd.store.files import FileStore
from musterd.store.keys import Keys
from musterd.store.project import Project

_HOST = re.compile(r"(?:[A-Za-z0-9._-]{1,150}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")


@dataclass
class Services:
    project: Project
    pool: Pool
    clock: Clock
    files: FileStore
    keys: Keys

    def master_url(self, host_header: str) -> str:
        """The project's address, ending with a slash. Unless set, it is the one that the host called."""
        server = self.project.settings.server
        if server.master_url:
            return server.master_url
        if _HOST.fullmatch(host_header):
            return f"http://{host_header.lower()}/"
        return f"http://127.0.0.1:{server.port}/"


SERVICES = web.AppKey("services", Services)
