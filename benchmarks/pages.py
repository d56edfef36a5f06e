"""How quickly each public page answers in a large project, and what page views cost the scheduler.

python benchmarks/pages.py [pages] [cost] [--users N] [--views-per-second N]
"""

import http.client
import itertools
import random
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from urllib.parse import urlsplit

import msgspec
from rig import HOSTS, LINUX, USERS, Rig, Run, interleave, load_test, options, scratch_rig, spread

from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.community.leaders import rank
from musterd.db.connections import Connection
from musterd.model.apps import App
from musterd.model.tasks import Outcome, Verdict
from musterd.project.keys import Keys
from musterd.web.site.page import cookie_name

MOST_TASKS_PER_SECOND = 8000
SIGNED_IN = 2000
LARGEST = USERS + 1
"""The user with 1,000 hosts and 100,000 tasks, who founded the team with a tenth of all users."""

parser = options(__doc__)
parser.add_argument("parts", nargs="*", default=["pages", "cost"])
parser.add_argument("--users", type=int, default=1_000_000, help="and as many hosts and ended tasks")
parser.add_argument("--views-per-second", type=float, default=50)
arguments = parser.parse_args()

# Half of the users are in a team, and half consent. Past the first 1,000, host N is user N's.
_FILL = f"""
INSERT INTO team (name, created_at, total_credit, expavg_credit, expavg_time, founder_id, description)
SELECT 'Team ' || md5(n::text), 0, random() * 1e9, random() * 1e6, {{now}}, {USERS} + n,
       repeat('Join us. ', 40)
FROM generate_series(1, {{users}} / 20) n;
INSERT INTO account (email, name, authenticator, cross_project_id, created_at, total_credit, expavg_credit,
                     expavg_time, team_id)
SELECT n || '@example.org', 'Volunteer ' || n, md5(n::text), md5(n::text), 0, 1e5 + random() * 1e8,
       random() * 1e5, {{now}},
       CASE WHEN n % 10 = 1 THEN 1 WHEN n % 10 < 5 THEN 1 + n / 20 % ({{users}} / 20) END
FROM generate_series({LARGEST}, {{users}}) n;
INSERT INTO consent (user_id, given, hosts, recorded_at, source)
SELECT id, true, true, 0, 'benchmark' FROM account WHERE id % 2 = 1;
INSERT INTO host (user_id, created_at, total_credit, expavg_credit, expavg_time)
SELECT CASE WHEN n <= 1000 THEN {LARGEST} ELSE n END, 0, random() * 1e8, random() * 1e5, {{now}}
FROM generate_series(1, {{users}}) n;
INSERT INTO host_state (host_id, rpc_at, no_work, no_work_at)
SELECT id, {{now}} - random() * 1e5, 'No tasks are waiting.', {{now}} FROM host;
INSERT INTO host_description SELECT id, user_id, md5(id::text), id, 1e9, '{{description}}' FROM host;
INSERT INTO task (job_id, host_id, user_id, version_id, sent_at, ended_at, credit, peak_flops, elapsed,
                  cpu_time, replica, exit_status, outcome, verdict, stderr, name)
SELECT 1e12 + n, id, user_id, 1, 0, {{now}} - n, 10, 1e9, 3600, 3600, 0, 0, {Outcome.SUCCESS},
       {Verdict.VALID}, '', 'task_' || n
FROM generate_series(1, {{users}}) n JOIN host ON id = 1 + n % CASE WHEN n <= 1e5 THEN 1000 ELSE 30000 END;
INSERT INTO daily_credit
SELECT id, total_credit - n * 1000, floor({{now}} / 86400) - n, n
FROM account, generate_series(0, 59) n WHERE id BETWEEN {LARGEST} AND 1000 + {SIGNED_IN};
INSERT INTO web_session
SELECT sha256(authenticator::bytea), id, {{now}} + 86400
FROM account WHERE id BETWEEN {LARGEST} AND 1000 + {SIGNED_IN};
INSERT INTO news (posted_at, title, html)
SELECT {{now}} - n * 86400, 'News', repeat('<p>We have found something.</p>', 30)
FROM generate_series(1, 500) n;
"""
PAGES = (
    *("", "all_news.php", "all_news.php?offset=480", "signup.php", "login_form.php", "get_passwd.php"),
    *("top_users.php", "top_users.php?sort_by=total_credit&offset=475", "top_hosts.php", "top_teams.php"),
    *("team.php", "team_display.php?teamid=1", "team_display.php?teamid={team}", "team_create_form.php"),
    *("show_user.php?userid={shown}", "home.php", "hosts_user.php", "show_host_detail.php?hostid={host}"),
    *("results.php", "prefs.php", "prefs.php?subset=global", "edit_user_info_form.php"),
)
# Timed, but left out of the steady views: searches are limited for each address, and calls are no pages.
OTHERS = (
    *("team.php?team_name=abc", "team.php?team_name=team", "account_finish.php?auth={key}", "notices.php"),
    *(
        "am_get_info.php?account_key={key}",
        "show_user.php?format=xml&auth={key}",
        "team_lookup.php?team_id=1",
    ),
)


class Visitor:
    """One kept-alive connection, as a proxy has, which asks for any signed-in user."""

    def __init__(self, rig: Rig, url: str, keys: dict[int, str]) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        self._cookie, self._keys = cookie_name(Keys.load(rig.project.keys_folder)), keys
        self.close = self._connection.close

    def milliseconds(self, page: str, user: int) -> float:
        key = self._keys[user]
        path, start = page.format(host=user, shown=user | 1, team=user // 20, key=key), time.perf_counter()
        self._connection.request("GET", f"/{path}", headers={"Cookie": f"{self._cookie}={key}"})
        response = self._connection.getresponse()
        if b"<error>" in response.read() or response.status != 200:
            raise SystemExit(f"{path} failed, with status {response.status}")
        return 1000 * (time.perf_counter() - start)


def fill(rig: Rig) -> dict[int, str]:
    """Returns the keys of those who are signed in, which are their cookies too."""
    info = HostInfo(domain_name="host", p_ncpus=8, p_model="A CPU", os_name="Linux", p_features="f " * 400)
    description = msgspec.json.encode(SchedulerRequest(platform_name=LINUX, host_info=info)).decode()

    async def add(connection: Connection) -> dict[int, str]:
        await connection.execute(
            _FILL.format(now=time.time(), users=arguments.users, description=description)
        )
        await connection.execute("VACUUM ANALYZE")
        start = time.perf_counter()
        await rank(connection, time.time())
        print(f"Ranking, which is done every ten minutes, takes {time.perf_counter() - start:.1f} s")
        await connection.execute("CHECKPOINT")
        return dict(
            await connection.fetch("SELECT id, authenticator FROM account JOIN web_session ON user_id = id")
        )

    return rig.run(add)


def time_pages(visitor: Visitor) -> None:
    print(f"{arguments.users:,} users and hosts; in ms, first for the largest user, then for others:")
    slowest = 0.0
    for page in (*PAGES, *OTHERS):
        first = visitor.milliseconds(page, LARGEST)
        later = [
            visitor.milliseconds(page, 1001 + random.randrange(SIGNED_IN)) for _ in range(arguments.runs)
        ]
        slowest = max(slowest, first, *later)
        print(f"  /{page:<48} {first:5.1f}, then {spread(later, 1)}", flush=True)
    print(f"The slowest answer: {slowest:.0f} ms")


@contextmanager
def viewing(visitors: list[Visitor]) -> Iterator[None]:
    """All pages in turn, at a fixed rate. It takes several visitors, since a busy worker answers late."""
    closed, start, views = threading.Event(), time.monotonic(), itertools.count()
    milliseconds: list[float] = []

    def view(visitor: Visitor) -> None:
        with closing(visitor):
            while not closed.wait(start + (n := next(views)) / arguments.views_per_second - time.monotonic()):
                milliseconds.append(visitor.milliseconds(PAGES[n % len(PAGES)], 1001 + n % SIGNED_IN))

    threads = [threading.Thread(target=view, args=(visitor,)) for visitor in visitors]
    for thread in threads:
        thread.start()
    try:
        yield
        if not all(thread.is_alive() for thread in threads):
            raise SystemExit("a page failed")
    finally:
        closed.set()
        for thread in threads:
            thread.join()
    rate = len(milliseconds) / (time.monotonic() - start)
    print(f"  {rate:.1f} views a second, in {spread(milliseconds)} ms", flush=True)


def measure_cost(rig: Rig, app: App, url: str, keys: dict[int, str]) -> None:
    enough = int(arguments.seconds * MOST_TASKS_PER_SECOND) + HOSTS + 20_000

    def visitors() -> list[Visitor]:
        return [Visitor(rig, url, keys) for _ in range(8)]

    def steady(is_viewed: bool) -> Run:
        if (missing := enough - rig.waiting()) > 0:
            rig.submit(app, missing)
        rig.run(lambda connection: connection.execute("TRUNCATE ended_task"))  # no backend takes them
        with viewing(visitors()) if is_viewed else nullcontext():
            return load_test(url, rig.key_file, "steady", arguments.seconds, "--concurrency=128")

    def used() -> float:
        before = sum(rig.cpu_seconds().values())
        time.sleep(arguments.seconds)
        return (sum(rig.cpu_seconds().values()) - before) / arguments.seconds

    with viewing(visitors()):
        used()  # until every worker has compiled the templates
        viewed = used()
    print(f"The views take {viewed - used():.1%} of one core, by CPU time on the idle server")
    if arguments.runs:
        runs = interleave(
            {"with views": lambda: steady(True), "without": lambda: steady(False)}, arguments.runs
        )
        ratio = statistics.median(a.rate / b.rate for a, b in zip(*runs.values(), strict=True))
        print(f"{arguments.views_per_second:g} views a second cost {1 - ratio:.1%} of the steady rate")


with scratch_rig() as rig:
    app, keys = rig.add_app("app"), fill(rig)
    with rig.serving("--no-backend") as url:
        if "pages" in arguments.parts:
            with closing(Visitor(rig, url, keys)) as visitor:
                time_pages(visitor)
        if "cost" in arguments.parts:
            measure_cost(rig, app, url, keys)
