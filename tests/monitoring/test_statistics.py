import asyncio
import gzip
import hashlib
import time

import pytest
from lxml import etree

from musterd.accounts.consent import record_consent
from musterd.accounts.users import erase_account
from musterd.clock import HOUR
from musterd.monitoring.snapshots import CACHE_FACTOR, Topic, load_snapshot, take_snapshot
from musterd.monitoring.statistics_export import FILE_NAMES, PAGE, StatisticsTask, export_folder
from tests.support.backend import Backend
from tests.support.catalog import add_app, add_jobs
from tests.support.web import eventually, fetch, new_host

ODD = "Zoë <b>&\x01\uffff"


def fields(element):
    return {child.tag: child.text for child in element}


def exported(project, table):
    return etree.fromstring(gzip.decompress((export_folder(project) / f"{table}.gz").read_bytes()))


async def agree(connection, user_id):
    await record_consent(connection, user_id, given=True, hosts=True, source="a test", now=0)


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


async def test_statistics_sites_read_the_status_and_the_export(connection, serve):
    await add_jobs(connection, await add_app(connection, "sieve", title="A & B"), 10, credit=2000.0)
    server = serve(stats_export_hours=0.0001)
    host = await new_host(
        server, connection, "zoe@example.org", ODD, domain_name="private", ip_addr="10.1.2.3"
    )
    await (await new_host(server, connection, "idle@example.org")).call()
    await connection.execute("INSERT INTO team (name, created_at) VALUES ($1, 5)", ODD)
    await connection.execute("UPDATE account SET team_id = 1")
    await agree(connection, 1)
    await host.call(3)
    await host.call(0, list(host.held)[:1])

    async def with_credit():
        answer = await fetch(f"{server.url}stats/tables.xml")
        return b"<total_credit>2000." in answer.body and b"<nteams_total>1" in answer.body and answer.body

    tables = etree.fromstring(await eventually(with_credit))
    assert fields(tables).items() >= {"nusers_total": "1", "nhosts_total": "1", "nteams_total": "1"}.items()
    assert abs(int(tables.findtext("update_time")) - time.time()) < 300
    assert tables.findtext("applications/application/name") == "A & B"
    rows = {}
    for table in "user", "host", "team":
        answer = await fetch(f"{server.url}stats/{table}.gz")
        assert "Content-Encoding" not in answer.headers
        text = gzip.decompress(answer.body)
        assert not any(
            secret.encode() in text for secret in ("zoe@", "private", "10.1.2.3", host.request.authenticator)
        )
        root = etree.fromstring(text)
        [rows[table]] = map(fields, root.findall(table))
        assert (root.tag, rows[table]["total_credit"]) == (f"{table}s", "2000.000000")
    cpid = await connection.fetchval("SELECT cross_project_id FROM account WHERE id = 1")
    assert (
        rows["user"].items()
        >= {"name": "Zoë <b>&", "teamid": "1", "cpid": md5(f"{cpid}zoe@example.org")}.items()
    )
    assert rows["host"]["host_cpid"] == md5(f"{host.request.host_info.host_cpid}zoe@example.org")
    assert rows["host"].items() >= {"userid": "1", "ncpus": "4", "p_vendor": "GenuineIntel"}.items()
    assert "host.gz" in (await fetch(f"{server.url}stats/")).text
    assert (await fetch(f"{server.url}stats/..%2F..%2Fmusterd.toml")).status == 404

    status = etree.fromstring((await fetch(f"{server.url}server_status.php?xml=1")).body)
    states = fields(status.find("database_file_states"))
    expected = {"results_ready_to_send": "7", "results_in_progress": "2", "users_with_credit": "1"}
    expected |= {"hosts_with_recent_credit": "1", "hosts_registered_in_past_24_hours": "2"}
    assert states.items() >= expected.items()
    speed = float(rows["user"]["expavg_credit"]) / 200
    assert float(states["current_floating_point_speed"]) == pytest.approx(speed, abs=0.01)
    app = fields(status.find("database_file_states/tasks_by_app/app"))
    assert app.items() >= {"name": "sieve", "unsent": "7", "in_progress": "2", "users": "1"}.items()
    assert status.xpath("daemon_status/daemon/status/text()") == ["running"] * 3

    server.stop()
    assert (await fetch(f"{serve(stats_export_hours=0).url}stats/user.gz")).status == 404


async def test_the_export_is_whole_and_written_once_an_hour(project, pool):
    add = (
        "INSERT INTO team (name, created_at, total_credit) SELECT n, 0, 1 FROM generate_series($1::int, $2) n"
    )

    async with Backend(project, pool) as backend:
        await pool.execute(add, 1, 2 * PAGE + 1)
        await backend.step(StatisticsTask)
        assert exported(project, "team").xpath("team/id/text()") == [str(n + 1) for n in range(2 * PAGE + 1)]
        await pool.execute(add, 0, 0)
        for seconds, count in (HOUR - 1, 2 * PAGE + 1), (1, 2 * PAGE + 2):
            backend.now += seconds
            await backend.step(StatisticsTask)
            assert len(exported(project, "team")) == count


async def test_a_deleted_user_leaves_the_export(project, pool, connection):
    async with Backend(project, pool) as backend:
        await backend.add_hosts(2)
        await pool.execute("UPDATE account SET total_credit = 5; UPDATE host SET total_credit = 5")
        for user_id in 1, 2:
            await agree(connection, user_id)
        await backend.step(StatisticsTask)
        await erase_account(connection, 1, backend.now)
        await backend.step(StatisticsTask)
    assert [exported(project, table).xpath("*/id/text()") for table in ("user", "host")] == [["2"], ["2"]]


async def test_users_and_hosts_are_exported_only_with_consent(project, pool, cli):
    async def published():
        await backend.step(StatisticsTask)
        return [exported(project, table).xpath("*/id/text()") for table in ("user", "host")]

    async with Backend(project, pool) as backend:
        await backend.add_hosts(3, team="Owls")
        for table in "account", "host", "team":
            await pool.execute(f"UPDATE {table} SET total_credit = 5")
        assert await published() == [[], []]
        assert exported(project, "team").xpath("*/name/text()") == ["Owls"]
        totals = fields(etree.parse(export_folder(project) / "tables.xml").getroot())
        assert (totals["nusers_total"], totals["nhosts_total"], totals["total_credit"]) == (
            "3",
            "3",
            "15.000000",
        )

        cli("consent", "give", 1, "--source", "a letter")
        cli("consent", "give", 2, "--source", "the forum", "--no-hosts")
        assert await published() == [[], []]  # nothing was taken back, so the files wait for their hour
        backend.now += 3600
        assert await published() == [["1", "2"], ["1"]]
        cli("consent", "withdraw", "0@example.org")
        assert await published() == [["2"], []]
    history = cli.json("consent", "list", 1)
    assert [(row["given"], row["source"]) for row in history] == [(True, "a letter"), (False, "the operator")]
    assert all(abs(row["recorded_at"] - time.time()) < 600 for row in history)


async def test_files_from_before_consent_or_a_withdrawal_are_not_served(project, pool, connection, serve):
    export_folder(project).mkdir(parents=True)
    for name in FILE_NAMES:
        (export_folder(project) / name).write_bytes(gzip.compress(b"everybody"))
    server = serve("--no-backend")

    async def statuses():
        return {(await fetch(f"{server.url}stats/{name}")).status for name in FILE_NAMES}

    assert await statuses() == {503}
    # The flag is for a project's terms of use.
    form = f"email_addr=al@example.org&passwd_hash={'f' * 32}&user_name=Al&consent_flag=1&source=BAM"
    assert b"<authenticator>" in (await fetch(f"{server.url}create_account.php?{form}")).body
    await connection.execute("UPDATE account SET total_credit = 5")
    async with Backend(project, pool) as backend:
        backend.now = time.time()
        await backend.step(StatisticsTask)
    assert await statuses() == {200} and len(exported(project, "user")) == 0
    for given, status in (False, 200), (True, 200), (False, 503):
        await record_consent(connection, 1, given=given, hosts=False, source="a test", now=0)
        assert await statuses() == {status}


async def test_no_name_is_made_from_an_address(connection, cli):
    cli("user", "add", "ada.lovelace@example.org")
    cli("user", "add", "bo@example.org", "--name", "Bo (BO@example.org)")
    cli("user", "add", "cy@example.org", "--name", "Cy")
    assert [user["name"] for user in cli.json("user", "list")] == ["Volunteer 1", "Volunteer 2", "Cy"]
    cli("user", "rename", 1, "Ada")
    assert "email address" in cli.refused("user", "rename", 1, "ada.lovelace@example.org")
    assert await connection.fetchval("SELECT name FROM account WHERE id = 1") == "Ada"


async def test_a_snapshot_is_taken_by_one_process_and_kept_for_many_times_its_cost(pool):
    async def count(connection, now, earlier):
        await asyncio.sleep(0.05)
        return (earlier or 0) + 1

    topic = Topic("slow", int, 0.1, count)

    async def take(now):
        async with pool.acquire() as connection:
            await take_snapshot(connection, topic, now)
            return await load_snapshot(connection, topic)

    await asyncio.gather(take(1000), take(1000), take(1000))
    snapshot = await take(1000 + 0.04 * CACHE_FACTOR)
    assert (snapshot.value, snapshot.taken_at) == (1, 1000)
    assert (await take(snapshot.due_at)).value == 2
