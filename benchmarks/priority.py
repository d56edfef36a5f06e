"""How soon hosts feel a new priority for a large batch, and how long the command takes.

python benchmarks/priority.py [--jobs 1000000]

A large batch stands before a small one. `musterd priority` lowers it, and then raises it again. A host asks
all the while. The time runs from the command's start until five replies in a row come from the right batch.
"""

import subprocess
import time
import urllib.request

from rig import MUSTERD, Rig, options, scratch_rig, spread

from musterd.boinc.request import HostInfo, Report, SchedulerRequest
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request

IN_A_ROW = 5

parser = options(__doc__)
parser.add_argument("--jobs", type=int, default=1_000_000)
arguments = parser.parse_args()


class Host:
    """Reports its task and asks for another."""

    def __init__(self, url: str, key: str) -> None:
        self._url = f"{url}cgi"
        info = HostInfo(host_cpid="0" * 32, p_ncpus=1, p_fpops=1e9, m_nbytes=1e10, d_total=1e12, d_free=1e12)
        asking = {"work_req_seconds": 1, "cpu_req_secs": 1, "cpu_req_instances": 1}
        self._request = SchedulerRequest(
            authenticator=key, host_info=info, major_version=8, platform_name="x86_64-pc-linux-gnu", **asking
        )

    def next_task(self) -> str:
        request = self._request
        with urllib.request.urlopen(self._url, render_request(request)) as answer:
            reply = parse_reply(answer.read())
        request.hostid, request.rpc_seqno = reply.hostid or request.hostid, request.rpc_seqno + 1
        request.reports = tuple(Report(name=result.name, state=5) for result in reply.results)
        return reply.results[0].name if reply.results else ""


def change(rig: Rig, host: Host, priority: int, expected: str) -> tuple[float, float, int]:
    """The seconds until it took effect and until the command ended, and later tasks of the wrong batch."""
    command = [*MUSTERD, "-C", str(rig.project.folder), "priority", str(priority), "--batch", "large"]
    began, streak, effect, wrong = time.monotonic(), 0, 0.0, 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        ended = 0.0
        while not (ended and effect):
            task = host.next_task()
            streak = streak + 1 if task.startswith(expected) else 0
            wrong += bool(effect and task and not streak)
            effect = effect or (time.monotonic() - began) * (streak == IN_A_ROW)
            ended = ended or (time.monotonic() - began) * (process.poll() is not None)
            if process.returncode or time.monotonic() > began + 600:
                raise SystemExit("the priority did not take effect")
            time.sleep(0.02)
    return effect, ended, wrong


with scratch_rig() as rig:
    app = rig.add_app("app", outputs=())
    rig.submit(app, arguments.jobs, name="large")
    rig.submit(app, 20_000, name="small")
    with rig.serving(daily_result_quota=0) as url:
        host = Host(url, rig.key_file.read_text().split()[0])
        runs = [
            (change(rig, host, -1, "small"), change(rig, host, 1, "large")) for _ in range(arguments.runs)
        ]
for direction, found in zip(("lowered", "raised"), zip(*runs, strict=True), strict=True):
    effects, ends, wrong = zip(*found, strict=True)
    print(
        f"{direction}: took effect in {spread(effects, 1)} s, the command ended in {spread(ends, 1)} s,"
        f" later tasks of the wrong batch: {sum(wrong)}"
    )
