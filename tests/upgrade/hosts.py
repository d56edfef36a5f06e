"""Hosts whose state is plain data, so that they can outlive the release that they first called."""

import hashlib
import random
import re
import urllib.request
from dataclasses import dataclass, field

from musterd.boinc.request import HeldTask, ReportedFile
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request
from tests.support.replies import untagged
from tests.support.scheduler import first_request, report
from tests.support.uploads import size_query, upload_body

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def exchange(url, body=None):
    with _DIRECT.open(url, body, timeout=60) as response:
        return response.read()


def output_of(job):
    """Only a large upload can be resumed."""
    return random.Random(job).randbytes(8) * (20_000 if job.startswith("half") else 2)


@dataclass
class Host:
    name: str
    key: str
    id: int = 0
    calls: int = 0
    code_sign_key: str = ""
    tasks: dict = field(default_factory=dict)
    """By name: the job, the MD5s of its program and inputs, and each output's name, certificate and limit."""

    def call(self, url, jobs=0, reports=(), **fields):
        info = {"domain_name": self.name, "host_cpid": hashlib.md5(self.name.encode()).hexdigest()}
        request = first_request(
            self.key,
            info | {"ip_addr": "192.0.2.1"},
            hostid=self.id,
            rpc_seqno=self.calls,
            code_sign_key=self.code_sign_key,
            work_req_seconds=min(jobs, 1),
            cpu_req_secs=min(jobs, 1),
            cpu_req_instances=jobs,
            reports=tuple(reports),
            held=tuple(HeldTask(name) for name in self.tasks.keys() - {each.name for each in reports}),
            **fields,
        )
        reply = parse_reply(exchange(f"{url}cgi", render_request(request)))
        self.id, self.calls = (reply.hostid, 0) if reply.hostid else (self.id, self.calls + 1)
        self.code_sign_key = reply.code_sign_key or self.code_sign_key
        for name in reply.acked:
            del self.tasks[name]
        files = {file.name: file for file in reply.files}
        for result in reply.results:
            # A version with today's launcher names its outputs by number.
            names = {"musterd_output_0": "out", "musterd_output_1": "musterd_status"}
            outputs = {names.get(ref.open_name, ref.open_name): files[ref.file_name] for ref in result.files}
            self.tasks[result.name] = {
                "job": untagged(result.wu_name),
                "downloads": {file.name: file.md5_cksum for file in reply.files if file.download_url},
                "outputs": {
                    name: [file.name, file.xml_signature, int(file.max_nbytes)]
                    for name, file in outputs.items()
                },
            }
        return reply

    def held_bytes(self, url, task, output="out"):
        answer = exchange(f"{url}file_upload_handler", size_query(self.tasks[task]["outputs"][output][0]))
        return int(re.search(rb"<file_size>(\d+)", answer)[1])

    def upload(self, url, task, output="out", leave_out=0):
        """Sends what the server lacks, as a client does. Returns the handler's status."""
        content, offset = self._content(task, output), self.held_bytes(url, task, output)
        if offset == len(content):
            return 0
        body = upload_body(*self.tasks[task]["outputs"][output], content, offset=offset)
        answer = exchange(f"{url}file_upload_handler", body[: len(body) - leave_out])
        return int(re.search(rb"<status>(-?\d+)", answer)[1])

    def finish(self, url, task):
        for name, md5 in self.tasks[task]["downloads"].items():
            assert hashlib.md5(exchange(f"{url}download/{name}")).hexdigest() == md5
        files = []
        for output, (name, *_) in self.tasks[task]["outputs"].items():
            assert self.upload(url, task, output) == 0
            content = self._content(task, output)
            files.append(
                ReportedFile(name=name, nbytes=len(content), md5_cksum=hashlib.md5(content).hexdigest())
            )
        reply = self.call(url, reports=[report(task, files=tuple(files))])
        assert task not in self.tasks, reply

    def _content(self, task, output):
        """On a node, the launcher adds an output that holds the program's exit status."""
        return output_of(self.tasks[task]["job"]) if output == "out" else b"exit 0\n"
