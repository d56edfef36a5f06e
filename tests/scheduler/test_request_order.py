"""What a request meets before any job is looked at."""

import asyncio
import re

import pytest

from musterd.accounts import admin
from musterd.accounts.trickles import received_trickles, send_trickle
from musterd.apps.key_rotation import rotate_code_key
from musterd.boinc.host_state import md5_hex
from musterd.boinc.request import Preferences, ReportedFile, Trickle
from musterd.clock import DAY, HOUR
from musterd.cluster.nodes import NodeSizes, add_node
from musterd.dispatch.limits import quota_day
from musterd.model.jobs import Target
from musterd.project.keys import Keys
from musterd.scheduler import admission
from tests.support.catalog import PLATFORM, add_app, add_jobs
from tests.support.replies import host_preferring, jobs, known_host, notices, said, short
from tests.support.scheduler import START, open_site

NAMED = {"domain_name": "den", "ip_addr": "10.0.0.5"}


@pytest.fixture
async def app(db):
    app = await add_app(db)
    await add_jobs(db, app, 20, name="job")
    return app


async def rpcs_stored(db):
    return await db.fetchval("SELECT coalesce(sum(revision), 0) FROM host_state")


@pytest.mark.parametrize(
    ("setting", "change", "words"),
    [
        ("min_core_client_version=80000", {"major_version": 7}, "needs BOINC 8.0.0"),
        ("ban_os=Darwin", {"os_name": "Darwin"}, "system Darwin"),
        ("ban_cpu=Duron", {"p_model": "Duron"}, "processor GenuineIntel Duron"),
    ],
)
async def test_a_refused_host_gets_no_work_but_may_report(start, db, app, setting, change, words):
    host = await (await start(setting)).host()
    await host.call(1)
    for name, value in change.items():
        setattr(host.request if hasattr(host.request, name) else host.request.host_info, name, value)
    brief = await host.call(1)
    assert (brief.userid, brief.request_delay, await rpcs_stored(db)) == (0, DAY, 1)
    full = await host.call(1, list(host.held))
    assert short(full.acked) == ["job_0_0"] and not full.results
    assert words in notices(brief) and words in notices(full)


async def test_the_advance_warning_comes_with_work(start, app):
    deadline = f"min_core_client_upgrade_deadline={START + 5 * DAY}"
    reply = await (await (await start("min_core_client_version_announced=900", deadline)).host()).call(1)
    assert reply.results and "In 5 days" in said(reply) and not notices(reply)


async def test_a_banned_host_gets_a_short_reply(start, db, app):
    host = await (await start()).host()
    await host.call(1)
    await admin.set_banned(db, host.id, True)
    reply = await host.call(1, list(host.held))
    assert (reply.acked, reply.results, reply.request_delay) == ([], [], DAY)
    await admin.set_banned(db, host.id, False)
    assert short((await host.call(1, list(host.held))).acked) == ["job_0_0"]


async def test_a_wrong_key_is_refused(start, app):
    reply = await (await (await start()).host("0" * 32)).call(1)
    assert (reply.results, reply.hostid, reply.request_delay) == ([], 0, HOUR)
    assert "key" in notices(reply)


async def test_a_paused_project_takes_reports_and_sends_nothing(start, app):
    host = await (await start()).host()
    await host.call(1)
    host.post = (await start("dont_send_jobs=true", "ended=true", "next_rpc_delay=77")).post
    reply = await host.call(1, list(host.held))
    assert reply.acked and not reply.results and "not sending" in said(reply)
    assert reply.ended and reply.next_rpc_delay == 77


async def test_a_paused_project_still_hears_from_its_nodes(start, db, app):
    node = await known_host(await start())
    await add_node(db, node.id, "n1", NodeSizes(), 0)
    site = await start("dont_send_jobs=true")
    node.post = site.post
    for _ in range(2):
        site.now += 10
        assert (await node.call()).next_rpc_delay == 10
        assert await db.fetchval("SELECT rpc_at FROM host_state") == site.now


async def test_dont_send_work(start, app):
    assert not (await (await (await start()).host()).call(1, dont_send_work=True)).results


async def test_nowork_skip_leaves_the_database_alone(start, db):
    app = await add_app(db)
    site = await start("nowork_skip=true")
    host = await known_host(site)
    skipped = await host.call(1)
    assert (skipped.userid, await rpcs_stored(db)) == (0, 1)
    assert said(skipped) == "No tasks are waiting."
    await add_jobs(db, app, name="job")
    await site.feed()
    assert jobs(await host.call(1)) == ["job_0"]


async def test_nowork_skip_does_not_hide_a_targeted_job(start, db):
    app = await add_app(db)
    site = await start("nowork_skip=true")
    host = await known_host(site)
    await add_jobs(db, app, 2, name="mine", target=Target.HOST, target_id=host.id)
    site.now += 61
    assert jobs(await host.call(1)) + jobs(await host.call(1)) == ["mine_0", "mine_1"]


async def test_one_request_of_a_host_at_a_time(start, db, app, monkeypatch):
    monkeypatch.setattr(admission, "LOCK_SECONDS", 60.0)
    host = await known_host(await start())
    waits = "SELECT true FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
    async with db.transaction():  # another worker, in the middle of this host's commit
        await db.execute("UPDATE host_state SET revision = revision + 1")
        call = asyncio.create_task(host.call(1))
        while not (call.done() or await db.fetchval(waits)):
            await asyncio.sleep(0.01)
    busy = await call
    assert (busy.results, busy.userid, busy.request_delay) == ([], 0, 60)
    assert jobs(await host.call(1)) == ["job_0"]


async def test_min_sendwork_interval(start, app):
    site = await start("min_sendwork_interval=200")
    host = await site.host()
    assert (await host.call(1)).request_delay == 202
    site.now += 199
    early = await host.call(1, list(host.held))
    assert early.acked and not early.results and "too recent" in said(early)
    site.now += 200
    assert (await host.call(1)).results


def test_each_host_starts_its_quota_day_at_a_time_of_its_own():
    def first_hour(host_id):
        return next(hour for hour in range(1, 25) if quota_day(host_id, hour * HOUR) > quota_day(host_id, 0))

    assert len({first_hour(host_id) for host_id in range(1, 200)}) == 24


async def test_platforms(start, db):
    await add_jobs(db, await add_app(db, versions=[{"platform": "i686-pc-linux-gnu"}]), 5)
    site = await start()
    alternative = await (await site.host(alt_platforms=("i686-pc-linux-gnu",))).call(1)
    assert alternative.results[0].platform == "i686-pc-linux-gnu"
    assert f"has no version for {PLATFORM}" in said(await (await site.host()).call(1))
    unknown = await (await site.host(platform_name="vax")).call(1, ["job_0_0"])
    assert "vax" in notices(unknown) and (unknown.acked, unknown.request_delay) == ([], DAY)


async def test_a_host_that_lost_its_id_is_known_by_its_cpid_unless_its_hardware_differs(start, app):
    site = await start()
    host = await known_host(site)
    key, cpid = host.request.authenticator, {"host_cpid": host.request.host_info.host_cpid}
    assert (await known_host(site, key, cpid)).id == host.id
    assert (await known_host(site, key, cpid | {"p_ncpus": 64})).id != host.id
    assert (await known_host(site, None, cpid)).id != host.id


async def test_hosts_that_arrive_together_are_told_apart_as_if_they_came_in_turn(start, db, app):
    site = await start()
    old = await known_host(site, info=NAMED)
    key, same_cpid = old.request.authenticator, {"host_cpid": old.request.host_info.host_cpid}
    await db.execute("UPDATE account SET venue = 'work'")
    twice, twin = {"host_cpid": "f" * 32}, NAMED | {"domain_name": "twin"}
    infos = [same_cpid, NAMED, twice, twice, twin, twin, *[None] * 6]
    hosts = [await site.host(key, info) for info in infos]
    strangers = [await site.host("0" * 32), await site.host(key, platform_name="vax")]
    await asyncio.gather(*(host.call() for host in hosts + strangers))
    assert [host.id for host in strangers] == [0, 0]
    # Of two requests of one host at a time, one is sent away.
    new_ids = {host.id for host in hosts} - {0, old.id}
    assert len(new_ids) == 8 and {hosts[0].id, hosts[1].id} <= {0, old.id}
    stored = "SELECT id, venue FROM host JOIN host_description ON id = host_id WHERE id <> $1"
    assert dict(await db.fetch(stored, old.id)) == dict.fromkeys(new_ids, "work")
    assert await db.fetchval("SELECT count(DISTINCT xmin::text) FROM host WHERE id <> $1", old.id) == 1
    assert (await known_host(site, key, {"host_cpid": hosts[-1].request.host_info.host_cpid})).id == hosts[
        -1
    ].id


async def test_a_fresh_installation_is_known_by_its_name_and_gets_its_tasks_back(start, app):
    site = await start()
    host = await site.host(info=NAMED)
    await host.call(2)
    again = await site.host(host.request.authenticator, NAMED)
    await again.call(1)
    assert (again.id, list(again.held)) == (host.id, list(host.held))
    assert (
        await known_host(site, host.request.authenticator, NAMED, allow_multiple_clients=True)
    ).id != host.id


async def test_a_copied_host_gets_an_id_of_its_own(start, app):
    site = await start()
    host = await known_host(site, info=NAMED)
    await host.call()
    await host.call(1)
    info = {"host_cpid": host.request.host_info.host_cpid, "domain_name": "copy", "ip_addr": "10.0.0.6"}
    copy = await known_host(site, host.request.authenticator, info, hostid=host.id)
    assert copy.id != host.id
    reply = await host.call()
    assert not (reply.hostid or reply.aborts)


async def test_the_id_of_another_users_host_gives_nothing_of_it(start, db, app):
    site = await start()
    owner = await site.host()
    await owner.call(1)
    stranger = await site.host(hostid=owner.id, rpc_seqno=99)
    reply = await stranger.call(0, list(owner.held))
    assert reply.hostid not in (0, owner.id)
    assert await db.fetchval("SELECT array_agg(host_id) FROM running_task") == [owner.id]


async def test_a_merged_host_follows_its_successor_and_keeps_its_tasks(start, db, app):
    site = await start()
    old = await site.host()
    await old.call(1)
    new = await known_host(site, old.request.authenticator)
    await admin.merge_hosts(db, old.id, new.id)
    reply = await old.call()
    assert reply.hostid == new.id and not reply.aborts


async def test_a_loop_of_merged_hosts_ends_in_a_new_host(start, db, app):
    host = await known_host(await start())
    looped = host.id
    await db.execute("UPDATE host SET merged_into = id")
    assert (await host.call(1)).results and host.id != looped


async def test_a_weak_key_gets_work_but_changes_nothing_of_the_account(start, db, app):
    site = await start()
    account = await site.account()
    changes = {
        "cross_project_id": "c" * 32,
        "global_preferences": "<mod_time>5</mod_time>",
        "global_prefs_source_email_hash": md5_hex(await db.fetchval("SELECT email FROM account")),
    }
    stored = "SELECT cross_project_id = repeat('c', 32), global_prefs <> '' FROM account"
    weak = await site.host(account.weak_authenticator, **changes)
    assert (await weak.call(1)).results and (await weak.call(1)).results
    assert tuple(await db.fetchrow(stored)) == (False, False)
    assert account.authenticator.encode() not in weak.text
    await known_host(site, account.authenticator, **changes)
    assert tuple(await db.fetchrow(stored)) == (True, True)


async def test_the_code_key_is_sent_once_and_follows_a_rotation(project, connection):
    async with open_site(project) as site:
        host = await site.host()
        old = (await host.call(1)).code_sign_key
        assert old and not (await host.call(1)).code_sign_key
    await rotate_code_key(connection, project.keys_folder)
    keys = Keys.load(project.keys_folder)
    await add_jobs(connection, await add_app(connection), 5)
    async with open_site(project) as site:
        host.post = site.post
        reply = await host.call(1)
        assert reply.results and reply.code_sign_key.strip() == keys.code_sign_public.strip()
        assert keys.rotation_signature(old, 80200).encode() in host.text
        unknown = await (await site.host(code_sign_key="1024\nabcd\n.")).call(1)
        assert not unknown.results and "add it again" in notices(unknown)


async def test_global_preferences_travel_to_the_users_other_hosts(start, db, app):
    site = await start()
    first = await known_host(site)
    xml = '<mod_time>5</mod_time><venue name="work"><disk_min_free_gb>1e6</disk_min_free_gb></venue>'
    email_hash = (await first.call()).email_hash
    await first.call(global_preferences=xml, global_prefs_source_email_hash=email_hash)
    second = await site.host(first.request.authenticator)
    reply = await second.call(1)
    assert reply.results and "<disk_min_free_gb>1e6" in reply.global_preferences
    assert not (await second.call(working_preferences=Preferences(mod_time=5))).global_preferences
    await admin.set_host_venue(db, second.id, "work")
    at_work = await second.call(1)
    assert at_work.host_venue == "work" and "disk space" in notices(at_work)


async def test_project_preferences_are_sent_and_a_new_host_takes_its_users_venue(start, db, app):
    site = await start()
    first = await host_preferring(site, db, '<venue name="work">\n<no_cpu>1</no_cpu>\n</venue>\n')
    await admin.set_user_venue(db, first.user_id, "work")
    reply = await first.call(1)
    assert reply.results and "<no_cpu>1</no_cpu>" in reply.project_preferences
    assert "your preferences exclude" in said(await (await site.host(first.request.authenticator)).call(1))


async def test_sticky_files_that_match_a_pattern_are_deleted(start, app):
    host = await (await start("file_delete_regex=^old_")).host()
    reply = await host.call(sticky_files=(ReportedFile("old_grid"), ReportedFile("new_grid")))
    assert reply.deleted_files == ["old_grid"]


async def test_logs_are_asked_for_and_kept(start, db, app):
    host = await (await start("request_time_stats_log=true", "request_job_log=true")).host()
    first = await host.call()
    assert first.send_time_stats_log and first.send_job_log
    second = await host.call(time_stats_log="100 power_on\n", job_log="100 ue 1 nm a\n")
    assert second.send_job_log == START
    await host.call(time_stats_log="200 power_off\n")
    lines = (await admin.load_host_log(db, host.id, "time_stats")).splitlines()
    assert [line for line in lines if line] == ["100 power_on", "200 power_off"]
    assert "nm a" in await admin.load_host_log(db, host.id, "job")


async def test_trickles_go_both_ways_once(start, db, app):
    site = await start()
    host, other = await site.host(), await known_host(site)
    await host.call(1)
    up = (Trickle(*host.held, 5, "progress", "<done>0.5</done> & more"),)
    assert (await host.call(trickles=up)).message_ack and (await host.call(trickles=up)).message_ack
    (stored,) = await received_trickles(db, variety="progress", after=0, limit=9)
    assert (stored["host"], stored["text"].strip()) == (host.id, "<done>0.5</done> & more")

    await send_trickle(db, "job_0_0", "<stop/>", site.now)
    await send_trickle(db, "job_0_0", "again", site.now)
    assert not (await other.call()).trickles_down
    down = (await host.call()).trickles_down
    assert "<stop/>" in down[0] and "again" in down[1]
    assert len({re.search(r"<time>(\d+)", message)[1] for message in down}) == 2
    assert not (await host.call()).trickles_down
