"""How quickly each console page answers in a large project, and what an open console costs under load.

python benchmarks/console.py [pages] [cost] [--jobs N] [--hosts N]
"""

import http.client
import json
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from urllib.parse import urlsplit

import msgspec
from rig import HOSTS, LINUX, USERS, Rig, Run, interleave, load_test, options, scratch_rig, spread

from musterd.accounts.api_tokens import add_token
from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.db.connections import Connection
from musterd.model.tasks import Ending, Outcome, Verdict

MOST_TASKS_PER_SECOND = 8000

parser = options(__doc__)
parser.add_argument("parts", nargs="*", default=["pages", "cost"])
parser.add_argument("--jobs", type=int, default=1_000_000)
parser.add_argument("--hosts", type=int, default=100_000)
parser.add_argument("--batches", type=int, default=100)
arguments = parser.parse_args()

# The first 40% of the jobs have ended, one in 10,000 as a failure; the next 20% are running.
_AGEING = f"""
INSERT INTO host (user_id, created_at, total_credit, expavg_credit, expavg_time)
SELECT 1 + n % {USERS}, {{now}}, 1000, 10, {{now}} FROM generate_series(1, {{hosts}}) n;
INSERT INTO host_state (host_id, rpc_at) SELECT id, {{now}} FROM host;
INSERT INTO host_description SELECT id, user_id, md5(id::text), id, 1e9, '{{description}}' FROM host;
INSERT INTO task
SELECT id, 1 + id % {{hosts}}, 1 + (1 + id % {{hosts}}) % {USERS}, 1, {{now}} - 7200, {{now}} - 3600,
       1, 1e9, 3600, 3600, 0, 0, {Outcome.SUCCESS}, {Verdict.VALID}, 'Finished normally.'
FROM job WHERE id <= {{ended}};
INSERT INTO ended_job
SELECT id, batch_id, row_number() OVER (PARTITION BY batch_id ORDER BY id), {{now}} - 3600,
       CASE WHEN id % 10000 > 0 THEN 0 END,
       CASE WHEN id % 10000 > 0 THEN {Ending.DONE} ELSE {Ending.TOO_MANY_ERRORS} END
FROM job WHERE id <= {{ended}};
INSERT INTO batch_progress
SELECT batch_id, count(canonical), count(*) - count(canonical) FROM ended_job GROUP BY batch_id;
DELETE FROM open_job WHERE id <= {{ended}};
UPDATE open_job SET unsent = 0, sent = 1, stage = 1 WHERE id <= {{sent}};
INSERT INTO running_task
SELECT id, 1 + id % {{hosts}}, 1 + (1 + id % {{hosts}}) % {USERS}, line_id, 1, {{now}}, {{now}} + 86400,
       1e9, 3600, 0, 0, false, name || '_0'
FROM open_job JOIN job USING (id) WHERE id <= {{sent}};
"""


class Visitor:
    """One kept-alive connection, with an operator's token."""

    def __init__(self, url: str, token: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        self._headers = {"Authorization": f"Bearer {token}"}
        self.close = self._connection.close

    def get(self, path: str) -> bytes:
        self._connection.request("GET", f"/{path}", headers=self._headers)
        response = self._connection.getresponse()
        if response.status not in (200, 303):
            raise SystemExit(f"{path}: {response.status} {response.reason}")
        return response.read()

    def milliseconds(self, path: str) -> float:
        start = time.perf_counter()
        self.get(path)
        return 1000 * (time.perf_counter() - start)


def new_token(rig: Rig) -> str:
    return rig.run(lambda connection: add_token(connection, "benchmark", None, time.time()))


def fill(rig: Rig, ended: int, sent: int) -> None:
    apps = [rig.add_app(f"app{number}") for number in range(4)]
    for batch in range(arguments.batches):
        rig.submit(apps[batch % 4], arguments.jobs // arguments.batches, owner=f"owner{batch % 10}")
    info = HostInfo(
        domain_name="host", p_ncpus=8, p_fpops=1e9, m_nbytes=16e9, d_total=1e12, p_features="f " * 400
    )
    request = SchedulerRequest(major_version=8, platform_name=LINUX, host_info=info)
    values = {
        "now": time.time(),
        "hosts": arguments.hosts,
        "description": msgspec.json.encode(request).decode(),
    }

    async def age(connection: Connection) -> None:
        await connection.execute(_AGEING.format(ended=ended, sent=sent, **values))
        await connection.execute("VACUUM ANALYZE")

    rig.run(age)


def time_pages(url: str, token: str, ended: int, sent: int) -> None:
    states = ("waiting", "running", "done", "failed", "cancelled")
    last, busy = arguments.batches, arguments.batches // 2
    pages = ["", "figures", "apps", "queues", "batches", "batches/1", f"batches/{busy}", f"batches/{last}"]
    pages += [f"batches/{busy}?state={state}" for state in states]
    pages += ["jobs", f"jobs?after={arguments.jobs - 100}", *(f"jobs?state={state}" for state in states)]
    pages += [f"jobs/{job}" for job in (ended - 1, sent, sent + 1)]
    pages += ["hosts", f"hosts?after={arguments.hosts - 100}", "users/7", "hosts/7", "hosts/7?explain"]
    paths = [f"console/{page}" for page in (*pages, "search?q=app1_77")]
    print(f"{arguments.jobs:,} jobs, {sent - ended:,} of them running, and {arguments.hosts:,} hosts; in ms:")
    slowest = 0.0
    with closing(Visitor(url, token)) as visitor:
        for path in (*paths, "metrics", "server_status.php?xml=1"):
            first, *later = [visitor.milliseconds(path) for _ in range(1 + arguments.runs)]
            slowest = max(slowest, first, *later) if path in paths else slowest
            print(f"  /{path:<40} first {first:5.0f}, then {spread(later)}", flush=True)
    print(f"The slowest answer of any console page: {slowest:.0f} ms")


def measure_pages() -> None:
    ended, sent = arguments.jobs * 4 // 10, arguments.jobs * 6 // 10
    with scratch_rig() as rig:
        fill(rig, ended, sent)
        token = new_token(rig)
        with rig.serving() as url:
            while not (rig.project.run_folder / "stats/tables.xml").exists():
                time.sleep(0.1)
            time_pages(url, token, ended, sent)


@contextmanager
def open_console(url: str, token: str) -> Iterator[None]:
    """Asks what the overview's script asks, as often. The browser itself belongs on another machine."""
    closed = threading.Event()

    def watch() -> None:
        since, second = 0, 0
        with closing(Visitor(url, token)) as visitor:
            while not closed.wait(min(second, 1)):
                if second % 2 == 0:
                    visitor.get("console/")
                points = json.loads(visitor.get(f"console/figures?since={since}"))["traffic"]
                since, second = points[-1]["at"] if points else since, second + 1

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
        if not watcher.is_alive():
            raise SystemExit("the console stopped answering")
    finally:
        closed.set()
        watcher.join()


def measure_cost() -> None:
    with scratch_rig() as rig:
        app, token = rig.add_app("app"), new_token(rig)
        enough = int(arguments.seconds * MOST_TASKS_PER_SECOND) + HOSTS + 20_000
        with rig.serving("--no-backend") as url:

            def steady(is_watched: bool) -> Run:
                if (missing := enough - rig.waiting()) > 0:
                    rig.submit(app, missing)
                # With the backend off, reports would pile up, and each run would have more to count.
                rig.run(lambda connection: connection.execute("TRUNCATE ended_task"))
                with open_console(url, token) if is_watched else nullcontext():
                    return load_test(url, rig.key_file, "steady", arguments.seconds, "--concurrency=128")

            runs = interleave(
                {"console open": lambda: steady(True), "closed": lambda: steady(False)}, arguments.runs
            )
            ratio = statistics.median(a.rate / b.rate for a, b in zip(*runs.values(), strict=True))
            print(f"An open console costs {1 - ratio:.1%} of the steady rate")
            print(f"and {_cpu_share(rig, url, token):.1%} of one core, by CPU time on the idle server")


def _cpu_share(rig: Rig, url: str, token: str) -> float:
    def used() -> float:
        before = sum(rig.cpu_seconds().values())
        time.sleep(arguments.seconds)
        return (sum(rig.cpu_seconds().values()) - before) / arguments.seconds

    with open_console(url, token):
        watched = used()
    return watched - used()


for part in arguments.parts:
    {"pages": measure_pages, "cost": measure_cost}[part]()
