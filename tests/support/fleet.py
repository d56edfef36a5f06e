"""Synthetic hosts that download, upload and report through any trouble, and remember what they were told."""

import asyncio
import hashlib
import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp
from msgspec.structs import replace

from musterd.boinc.request import HeldTask, ReportedFile
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request
from tests.support.replies import untagged
from tests.support.scheduler import first_request, report
from tests.support.uploads import size_query, upload_body

BUFFER = 4
"""Tasks that a host likes to hold."""
_TROUBLE = (aiohttp.ClientError, OSError)


def output_of(job_name):
    """Every host computes the same bytes. One output in ten is long enough to be streamed and resumed."""
    rng = random.Random(job_name)
    return rng.randbytes(rng.randrange(70_000, 90_000) if rng.random() < 0.1 else rng.randrange(1, 3000))


@dataclass
class History:
    """The hosts' side of the story, by task name."""

    receivers: dict = field(default_factory=lambda: defaultdict(set))
    """The numbers of the hosts that were sent it."""
    uploads: dict = field(default_factory=dict)
    """Those that the server called complete: the upload's name, and the MD5."""
    acked: dict = field(default_factory=dict)
    """The account key and the report. Its stderr is unique."""
    surprises: list = field(default_factory=list)
    """(problem, task): what a host can tell by itself to be wrong."""
    counts: Counter = field(default_factory=Counter)


class Crowd:
    """`async with Crowd(urls, keys) as crowd` runs the hosts. Each exchange goes to any of `urls`.

    The hosts follow the stock client, but wait `pause` seconds where it would wait minutes. Now and then one
    fails a task, loses a reply, breaks an upload off, or forgets its tasks.
    """

    def __init__(self, urls, keys, *, hosts=24, seed=0, pause=0.1, patience=10.0):
        self.urls, self.pause, self.history = list(urls), pause, History()
        self._patience = patience
        self._hosts = [
            _Host(self, n, keys[n % len(keys)], random.Random(f"{seed} {n}")) for n in range(hosts)
        ]

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=self._patience),
        )
        self._tasks = [asyncio.create_task(host.live()) for host in self._hosts]
        return self

    async def __aexit__(self, *exception):
        for task in self._tasks:
            task.cancel()
        endings = await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._session.close()
        for ending in endings:
            if isinstance(ending, Exception):
                raise ending

    async def progress(self, acks, seconds=90):
        """Returns once so many more reports have been acknowledged. Raises TimeoutError."""
        goal = len(self.history.acked) + acks
        async with asyncio.timeout(seconds):
            while len(self.history.acked) < goal:
                await asyncio.sleep(0.02)

    async def exchange(self, rng, path, body=None):
        """The status and the body, or (0, b"") if no answer came."""
        method = "GET" if body is None else "POST"
        with suppress(*_TROUBLE):
            async with self._session.request(method, rng.choice(self.urls) + path, data=body) as response:
                return response.status, await response.read()
        self.history.counts["unanswered"] += 1
        return 0, b""


@dataclass
class _Task:
    job: str
    inputs: list
    output: object
    tried: bool = False
    report: object = None


class _Host:
    def __init__(self, crowd, number, key, rng):
        self._crowd, self._history, self._number, self._rng = crowd, crowd.history, number, rng
        info = {"domain_name": f"host{number}", "ip_addr": "192.0.2.1", "host_cpid": rng.randbytes(16).hex()}
        self._request = first_request(key, info)
        self._tasks = {}

    async def live(self):
        while True:
            if self._rng.random() < 0.005:  # the volunteer resets the project
                self._tasks.clear()
            await self._call()
            for name, task in self._tasks.items():
                if task.report is None and self._rng.random() < 0.8:
                    task.report = await self._run(name, task)
            await asyncio.sleep(self._crowd.pause * self._rng.uniform(0.5, 1.5))

    async def _call(self):
        reports = {name: task.report for name, task in self._tasks.items() if task.report}
        held = tuple(HeldTask(name) for name in self._tasks if name not in reports)
        idle = max(0, BUFFER - len(held))
        asking = {"work_req_seconds": min(idle, 1), "cpu_req_secs": min(idle, 1), "cpu_req_instances": idle}
        body = render_request(replace(self._request, reports=tuple(reports.values()), held=held, **asking))
        self._request.rpc_seqno += 1
        status, text = await self._crowd.exchange(self._rng, "cgi", body)
        if status != 200 or self._rng.random() < 0.01:
            return
        reply = parse_reply(text)
        self._history.counts["down" if reply.project_is_down else "replies"] += 1
        if reply.project_is_down:
            return
        if reply.hostid:
            self._request.hostid, self._request.rpc_seqno = reply.hostid, 0
        self._request.code_sign_key = reply.code_sign_key or self._request.code_sign_key
        for name in reply.acked:
            self._history.acked[name] = self._request.authenticator, reports[name]
            del self._tasks[name]
        for order in reply.aborts:
            self._history.surprises.append(
                ("the server has written off a task that its host holds", order.name)
            )
        self._accept(reply)

    def _accept(self, reply):
        files = {file.name: file for file in reply.files}
        jobs = {job.name: job for job in reply.workunits}
        for result in reply.results:
            self._history.receivers[result.name].add(self._number)
            if result.name in self._history.acked:
                self._history.surprises.append(("an acknowledged task was sent again", result.name))
            if result.name not in self._tasks:
                inputs = [files[ref.file_name] for ref in jobs[result.wu_name].files]
                self._tasks[result.name] = _Task(
                    untagged(result.wu_name), inputs, files[result.files[0].file_name]
                )

    async def _run(self, name, task):
        """The report, or None if a transfer has to be tried again."""
        stderr = f"run {self._rng.randbytes(8).hex()}"
        if not task.tried and self._rng.random() < 0.02:
            return report(name, 1, stderr=stderr)
        while task.inputs:
            file = task.inputs[-1]
            status, content = await self._crowd.exchange(self._rng, "download/" + file.name)
            if status == 0 or status >= 500:
                return None
            if hashlib.md5(content).hexdigest() != file.md5_cksum:
                self._history.surprises.append(("an input was missing or damaged", name))
            task.inputs.pop()
        content = output_of(task.job)
        status = await self._upload(task, content)
        if status < 0:
            self._history.surprises.append(("a well-formed upload was refused for good", name))
            return report(name, -161, stderr=stderr)
        if status > 0:
            self._history.counts["uploads put off"] += 1
            return None
        md5 = hashlib.md5(content).hexdigest()
        self._history.uploads[name] = task.output.name, md5
        file = ReportedFile(name=task.output.name, nbytes=len(content), md5_cksum=md5)
        return report(name, stderr=stderr, files=(file,))

    async def _upload(self, task, content):
        """The handler's status: 0 is done, 1 is later, -1 is never."""
        file, offset, is_first = task.output, 0, not task.tried
        path = urlsplit(file.upload_url).path.rpartition("/")[2]
        task.tried = True
        if not is_first:
            _, text = await self._crowd.exchange(self._rng, path, size_query(file.name))
            if not (size := re.search(rb"<file_size>(\d+)", text)):
                return 1
            if (offset := int(size[1])) == len(content):
                return 0
            self._history.counts["uploads resumed"] += offset > 0
        body = upload_body(file.name, file.xml_signature, int(file.max_nbytes), content, offset=offset)
        if is_first and len(content) > 10_000:
            body = body[: -self._rng.randrange(1, len(content))]
        _, text = await self._crowd.exchange(self._rng, path, body)
        status = re.search(rb"<status>(-?\d+)", text)
        return int(status[1]) if status else 1
