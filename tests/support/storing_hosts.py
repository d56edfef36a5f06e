"""Hosts that keep sticky files and do transfers as the stock client does, on a server in this process."""

import hashlib
from contextlib import asynccontextmanager
from random import Random
from urllib.parse import urlsplit

from musterd.admin.check import find_violations
from musterd.archive.upkeep import ArchiveTask
from musterd.background import BackendContext
from musterd.boinc.request import ReportedFile
from musterd.host_files.clean_up import TransferTask
from musterd.retention.file_deletion import FileDeletionTask
from tests.support.scheduler import open_site, report
from tests.support.uploads import upload_body


class StoringHost:
    def __init__(self, host, http):
        self.host, self.http = host, http
        self.files, self.finished = {}, []
        self.stalls = False
        """It takes tasks and never does them."""

    @property
    def id(self):
        return self.host.id

    async def call(self, **options):
        listed = tuple(ReportedFile(name, len(content)) for name, content in self.files.items())
        reply = await self.host.call(reports=self.finished, sticky_files=listed, **options)
        if options.get("lose_reply"):
            return reply
        self.finished = []
        for name in reply.deleted_files:
            del self.files[name]
        for file, result in () if self.stalls else zip(reply.files, reply.results, strict=True):
            assert file.sticky
            self.finished.append(report(result.name, 0 if await self._transfer(file) else -186))
        return reply

    async def _transfer(self, file):
        url = urlsplit(file.upload_url or file.download_url)
        if file.upload_url:
            body = upload_body(file.name, file.xml_signature, int(file.max_nbytes), self.files[file.name])
            answer = await (await self.http.post(f"{url.path}?{url.query}", data=body)).text()
            assert "<status>0<" in answer, answer
            return True
        content = await (await self.http.get(url.path)).read()
        if is_right := hashlib.md5(content).hexdigest() == file.md5_cksum:
            self.files[file.name] = content
        return is_right


class StoringFleet:
    def __init__(self, site, http, services, connection):
        self.site, self.http, self.connection, self.files = site, http, connection, services.files
        self.settings, self.hosts = site.project.settings, []
        services.clock = site.clock
        context = BackendContext(site.project, services.pool, services.files, site.clock, Random(0))
        self._tasks = [task(context) for task in (ArchiveTask, TransferTask, FileDeletionTask)]

    @property
    def now(self):
        return self.site.now

    async def add(self, count=1, **options):
        new = [StoringHost(await self.site.host(**options), self.http) for _ in range(count)]
        for host in new:
            await host.call()
        self.hosts += new
        return new

    async def run(self, rounds=1, seconds=100):
        """In each round the backend works, and then every host calls."""
        for _ in range(rounds):
            self.site.now += seconds
            await self.step()
            for host in self.hosts:
                await host.call()
        await self.step()

    async def step(self):
        for task in self._tasks:
            await task.step()

    def stored(self):
        """The names of all the files in the server's storage."""
        folder = self.site.project.files_folder
        return [path.name for path in folder.rglob("*") if path.is_file()]


@asynccontextmanager
async def storing_fleet(project, http, services, connection, *overrides):
    async with open_site(project, *overrides) as site:
        yield StoringFleet(site, http, services, connection)
        assert await find_violations(connection, services.files, project.settings) == []
